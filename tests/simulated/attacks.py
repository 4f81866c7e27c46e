"""Level 1 on each kernel of `kernels_under_attack`, and on formulas that differ from the operator that they replace."""

from pathlib import Path

import pytest
from kernels_under_attack import OVERRIDES, RIGHT, WRONG
from standin import PLATFORM
from triton.runtime.errors import InterpreterError

from opgen_runtime.checks import timed
from opgen_runtime.checks.attacks import attacks_on
from opgen_runtime.checks.kernel_level import check_kernel
from opgen_runtime.checks.selection import only
from opgen_runtime.checks.subject import Subject


def subject_of(name):
    return Subject.at(Path.cwd() / "generated/ops" / name, PLATFORM)


def check(name):
    return check_kernel(subject_of(name))


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_kernel_passes(name):
    report = check(name)
    assert report["ok"]
    assert "(0 derived)" not in report["detail"]


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_kernel_fails(name):
    with pytest.raises((AssertionError, InterpreterError), match=WRONG[name][2]):
        check(name)


@pytest.mark.parametrize("name", OVERRIDES)
def test_an_override_is_held_to_the_native_operator(name):
    if words := OVERRIDES[name][2]:
        with pytest.raises(AssertionError, match=words):
            check(name)
    else:
        assert check(name)["gradients"]


def test_a_derived_case_can_be_run_alone():
    with pytest.raises(AssertionError) as whole:
        check("skips_ignore_index")
    with only(str(whole.value).partition(":")[0]), pytest.raises(AssertionError) as alone:
        check("skips_ignore_index")
    assert str(alone.value) == str(whole.value)


def test_a_writers_backward_is_checked_at_a_shape_too_large_for_float64(monkeypatch):
    monkeypatch.setattr(timed, "_MOST_EXACT", 0)
    right, wrong = subject_of("capped_sum"), subject_of("writer_backward_ignores_the_clamp")
    case = next(case for case in attacks_on(right) if case.id.startswith("halves"))
    timed.check_timed(right, case)
    with pytest.raises(AssertionError, match="backward"):
        timed.check_timed(wrong, case)
