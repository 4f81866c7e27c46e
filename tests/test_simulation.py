"""`opgen simulate`, and what `verify` says when simulation is impossible."""

import ctypes
import json
import signal

import pytest
from conftest import REPOSITORY

from opgen.sim import build

NEW_OP = ("new-op", "gate", "--formula", "x * sigmoid(y)", "--dtype", "float32", "--platform", "cambricon")


def test_stand_ins_behave_as_a_chip_does(project):
    project.run_tests("cambricon", "interpreter")


def test_models_and_torchs_own_libraries_run_on_a_stand_in(project):
    project.run_tests("ascend910b", "libraries")


@pytest.mark.parametrize("damage", [lambda content: content[:3000], lambda content: bytes(len(content))])
def test_a_damaged_library_in_the_cache_is_built_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (source := tmp_path / "answer.cpp").write_text('extern "C" int answer() { return 42; }')
    library = build.shared_library("answer", b"", [str(source)])
    whole = library.read_bytes()
    library.write_bytes(damage(whole))
    assert build.shared_library("answer", b"", [str(source)]).read_bytes() == whole
    source.unlink()
    assert ctypes.CDLL(build.shared_library("answer", b"", [str(source)])).answer() == 42


def test_damaged_golden_data_is_made_again(project, opgen):
    opgen("new-op", "gate", "--formula", "x * y", "--dtype", "float32", "--platform", "cpu")
    script = """
        from pathlib import Path
        from opgen_runtime.checks.golden import check_golden
        from opgen_runtime.checks.subject import Subject

        folder = Path("generated/ops/gate").resolve()
        subject, index = Subject.at(folder, "cpu"), folder / "goldendata/index.json"
        assert check_golden(subject)["ok"]
        data, whole = next(folder.glob("goldendata/data/*.pt")), index.read_bytes()
        for path, content in [(index, whole[:50]), (index, b"\\xff"), (index, b"[]"), (data, data.read_bytes()[:99])]:
            path.write_bytes(content)
            assert check_golden(subject)["ok"] and index.read_bytes() == whole
    """
    project.simulate("cpu", script)


def test_the_headers_are_found_where_conda_keeps_them(tmp_path, monkeypatch):
    folder = tmp_path / "lib/python3/site-packages/torch"
    for path in (folder / "lib", folder / "include", tmp_path / "include/ATen"):
        path.mkdir(parents=True)
    for name in ("libc10.so", "libtorch_cpu.so"):
        (tmp_path / "lib" / name).touch()
        (folder / "lib" / name).symlink_to(f"../../../../{name}")
    (folder / "version.py").touch()
    (tmp_path / "include/ATen/answer.h").write_text('extern "C" int answer() { return 42; }')
    (source := tmp_path / "device.cpp").write_text("#include <ATen/answer.h>")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(build, "torch_folder", lambda: folder)
    monkeypatch.setattr(build, "_DEVICE_SOURCE", source)
    assert ctypes.CDLL(build.device_library()).answer() == 42


@pytest.mark.parametrize(("platform", "device"), [("cpu", "cpu"), ("ascend910", "npu")])
def test_it_is_python_with_the_device_and_the_output_folder(project, opgen, platform, device):
    opgen(*NEW_OP)
    project.write("my tools/neighbour.py", "")
    project.write(
        "my tools/script.py",
        """
        import json, os, sys
        import neighbour, ops

        print(json.dumps([__name__, sys.argv, os.environ["OPGEN_DEVICE"], os.getcwd()]))
        print("to stderr", file=sys.stderr)
        sys.exit(7)
        """,
    )
    arguments = ["my tools/script.py", "--help", "two words", "--", "-p", ""]
    result = project.opgen("simulate", platform, *arguments, status=7)
    assert json.loads(result.stdout) == ["__main__", arguments, device, str(project.root)]
    assert result.stderr == "to stderr\n"


def test_an_exception_and_a_signal_end_it_as_they_end_python(project):
    assert project.simulate("cpu", "1 / 0", status=1).stderr.endswith("ZeroDivisionError: division by zero\n")
    project.simulate("cpu", "import os; os.kill(os.getpid(), 15)", status=-signal.SIGTERM)


def failures_of(project, environment):
    """The JSON is all that standard output holds, or it would not parse."""
    report = json.loads(project.opgen("verify", "--json", status=1, environment=environment).stdout)
    assert (report["format"], report["ok"]) == (1, False)
    assert all({"op", "platform", "check", "status", "evidence", "detail"} <= set(check) for check in report["checks"])
    return {check["check"]: check["detail"] for check in report["checks"] if check["status"] == "fail"}


def test_a_missing_compiler_is_named_with_its_cure(project, opgen, tmp_path_factory):
    opgen(*NEW_OP)
    environment = {"CXX": "no-such-compiler", "XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}
    failures = failures_of(project, environment)
    assert {"kernel_level", "op_level", "framework_level", "golden"} <= set(failures)
    assert all("install g++, or set CXX" in detail for detail in failures.values())
    result = project.simulate("cambricon", "pass", status=1, environment=environment)
    assert "install g++" in result.stderr and "Traceback" not in result.stderr


def test_missing_triton_is_named_with_its_cure(project, opgen, tmp_path_factory):
    opgen(*NEW_OP)
    noisy = tmp_path_factory.mktemp("without_triton")
    (noisy / "triton.py").write_text("print('noise')\nraise ModuleNotFoundError('no triton', name='triton')\n")
    failures = failures_of(project, {"PYTHONPATH": f"{noisy}:{REPOSITORY}"})
    assert {"kernel_level", "op_level", "framework_level", "golden"} <= set(failures)
    assert all("pip install" in detail and "Traceback" not in detail for detail in failures.values()), failures
