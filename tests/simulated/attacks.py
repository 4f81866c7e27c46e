"""Level 1 on each kernel of `kernels_under_attack`, and on formulas that differ from the operator that they replace."""

from pathlib import Path

import pytest
from kernels_under_attack import OVERRIDES, RIGHT, WRONG
from standin import PLATFORM
from triton.runtime.errors import InterpreterError

from opgen_runtime.checks.kernel_level import check_kernel
from opgen_runtime.checks.selection import only
from opgen_runtime.checks.subject import Subject


def check(name):
    return check_kernel(Subject.at(Path.cwd() / "generated/ops" / name, PLATFORM))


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
