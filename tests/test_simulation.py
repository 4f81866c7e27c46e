"""`opgen simulate`, and what `verify` says when simulation is impossible."""

import json
import signal

import pytest
from conftest import REPOSITORY

NEW_OP = ("new-op", "gate", "--formula", "x * sigmoid(y)", "--dtype", "float32", "--platform", "cambricon")


def test_stand_ins_behave_as_a_chip_does(project):
    project.run_tests("cambricon", "interpreter")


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
