"""A generated package needs only torch, and works as a package, as scripts and loaded by path."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture(scope="module")
def delivered(shared_project, tmp_path_factory):
    """The output folder alone, somewhere else."""
    shared_project.opgen("new-op", "gate", "--formula", "x * sigmoid(y)", "--dtype", "fp32", "-p", "cpu", "-p", "mlu")
    shared_project.opgen("add-platform", "embedding", "-p", "cpu")
    return shutil.move(shared_project.root / "generated", tmp_path_factory.mktemp("some where") / "delivered")


def python(folder, *arguments, status=0, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    command = [sys.executable, *(textwrap.dedent(str(item)) for item in arguments)]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def test_import_needs_only_torch_and_touches_no_device(delivered):
    script = """
        import sys
        import torch

        def probe(*arguments):
            raise AssertionError("a device was probed")

        torch.cuda.is_available = torch.cuda.device_count = torch.cuda.init = probe
        before, path = set(sys.modules), list(sys.path)
        from ops.embedding import embedding, register_a1
        from ops.gate import gate, register_a1

        packages = {name.partition(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names)
        assert packages <= {"ops", "opgen_runtime", "torch"}, packages
        assert sys.path == path
        assert torch.ops.opgen.gate(torch.ones(1), torch.zeros(1)).item() == 0.5
    """
    assert python(delivered, "-W", "error", "-c", script).stdout == ""


def test_torch_is_imported_before_triton(delivered):
    script = """
        import sys

        order = []
        sys.addaudithook(lambda event, arguments: event == "import" and order.append(arguments[0]))
        import ops.gate.kernel.cambricon

        assert order.index("torch") < order.index("triton")
    """
    python(delivered, "-c", script)


def test_an_old_torch_is_a_clear_error(delivered):
    script = "import torch; torch.__version__ = type(torch.__version__)('2.7.1'); import ops.gate"
    assert "need torch 2.9 or later" in python(delivered, "-c", script, status=1).stderr


def test_files_load_by_path_beside_someone_elses_ops_and_define_the_operator_once(delivered, project):
    project.write("ops/__init__.py", "theirs = True\n")
    script = """
        import importlib.util, sys
        import ops, torch

        def load(name):
            spec = importlib.util.spec_from_file_location("loaded", f"{sys.argv[1]}/ops/{name}.py")
            spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
            return module

        counters = [{}, {}, {}]
        for name, counter in zip(["gate", "gate", "embedding"], counters):
            load(f"{name}/register").register_a1("CPU", counter)
        x = torch.randn(3, 4)
        torch.testing.assert_close(torch.ops.opgen.gate(x, x), load("gate/reference").gate_reference(x, x))
        torch.embedding(x, torch.tensor([1]))
        assert counters == [{}, {"n": 1}, {"n": 1}]
        assert load("gate/kernel/platform").dispatch_key_for("mlu") == "AutogradPrivateUse1"
        assert load("gate/test/op_level").run("cpu")["ok"]
        assert sys.modules["ops"].theirs

        del sys.modules["ops"]
        sys.path.insert(0, sys.argv[1])
        from ops.gate import gate, register_a1

        with register_a1("CPU", counter := {}):
            gate(x, x)
        assert counter == {"n": 1}
    """
    python(project.root, "-c", script, delivered)


def test_a_script_runs_from_its_own_folder_with_the_argument_before_the_variable(delivered):
    result = python(delivered / "ops/gate", "example.py", "cpu", GATE_PROFILE="cambricon")
    assert result.stdout.count("PASS") == 3


def test_a_script_without_its_chip_fails_and_says_how_to_simulate(delivered, tmp_path):
    result = python(tmp_path, delivered / "ops/gate/test/kernel_level.py", status=1, GATE_PROFILE="mlu")
    assert "opgen simulate cambricon" in result.stderr and "Traceback" not in result.stderr


def test_the_facade_as_a_script_does_not_hide_pythons_platform_module(delivered, tmp_path):
    assert python(tmp_path, delivered / "ops/gate/kernel/platform.py").stderr == ""


def test_pytest_collects_each_level_once(delivered):
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider"]
    listed = python(delivered.parent, *command, "--collect-only").stdout
    for operator in ("gate", "embedding"):
        for level in ("kernel_level", "op_level", "framework_level"):
            assert listed.count(f"ops/{operator}/test/{level}.py::test_{level}\n") == 1
    assert "3 passed" in python(delivered / "ops/gate", *command).stdout
