"""verify outlives what it tests, and takes no silence for a pass."""

import os
import time

import pytest

DISASTERS = {
    "crashes": ("import ctypes; ctypes.string_at(0)", "crashed with SIGSEGV"),
    "hangs": ("import time; time.sleep(3600)", "hung, with no progress for 2 s"),
    "exits": ("import os; os._exit(0)", "exited with code 0 before its end"),
    "quits": ("raise SystemExit(0)", "exited with code 0 before its end"),
    "floods": ("print('{\"passed\": true}\\n' * 100000); raise ValueError('no')", "ValueError: no"),
}
STUBS = {
    "kernel_level": ("return {'ok': True, 'cases': 0}", "no case and no hit"),
    "op_level": ("import pytest; pytest.skip('no chip')", "Skipped"),
    "framework_level": ("return None", "did not report success"),
}


@pytest.fixture(scope="module")
def checks(shared_project):
    project = shared_project
    for name in (*DISASTERS, "stubbed"):
        project.write(f"specs/{name}.yaml", f"name: {name}\nformula: x + 1\ndtypes: [float32]\nplatforms: [cpu]\n")
    project.opgen("generate")
    for name, (statement, _) in DISASTERS.items():
        path = f"generated/ops/{name}/kernel/cpu.py"
        note = f"import os; open({str(project.root / 'processes')!r}, 'a').write(f'{{os.getpid()}} ')"
        project.write(path, f"{project.read(path)}\n\ndef forward(x):\n    {note}\n    {statement}\n")
    for level, (statement, _) in STUBS.items():
        project.write(f"generated/ops/stubbed/test/{level}.py", f"def run(profile):\n    {statement}\n")
    return project.verify("--timeout", 2, status=1)


@pytest.mark.parametrize("name", DISASTERS)
def test_a_kernel_that_takes_its_process_down_fails_each_check_that_calls_it(checks, name):
    for check in ("kernel_level", "op_level", "framework_level", "golden", "performance"):
        assert checks[name, "cpu", check]["status"] == "fail"
        assert DISASTERS[name][1] in checks[name, "cpu", check]["detail"]
    assert checks[name, None, "platform_docs"]["status"] == "pass"


@pytest.mark.parametrize("name", ["crashes", "hangs", "quits"])
def test_it_says_on_which_case_and_at_which_line(checks, name):
    detail = checks[name, "cpu", "kernel_level"]["detail"]
    assert "-float32-" in detail
    assert f"ops/{name}/kernel/cpu.py:" in detail


@pytest.mark.parametrize("level", STUBS)
def test_a_level_that_ran_nothing_is_no_pass(checks, level):
    assert checks["stubbed", "cpu", level]["status"] == "fail"
    assert STUBS[level][1] in checks["stubbed", "cpu", level]["detail"]


def test_the_other_checks_still_run(checks):
    assert [checks["stubbed", "cpu", check]["status"] for check in ("golden", "performance")] == ["pass", "pass"]


def test_no_process_is_left_running(checks, shared_project):
    def is_running(process):
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return False
        return True

    deadline = time.monotonic() + 10
    while running := list(filter(is_running, map(int, shared_project.read("processes").split()))):
        assert time.monotonic() < deadline, running
        time.sleep(0.1)
