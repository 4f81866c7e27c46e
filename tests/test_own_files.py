"""The files beside a spec: helpers, one kernel for two chips, starters, and errors that point into them."""

import re

import pytest

SPEC = """
name: {name}
schema: {name}(Tensor x) -> Tensor
recipe: reference
dtypes: [float32]
platforms: {{{platforms}}}
cases: {{shapes: [[5, 7]]}}
"""
REFERENCE = "def reference(x):\n    return 2 * x\n"
TRITON = """
import torch
import triton
import triton.language as tl

from .tiles import doubled


@triton.jit
def kernel(x, out, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, doubled(tl.load(x + offsets, mask=offsets < count)), mask=offsets < count)


def forward(target, x):
    out = torch.empty_like(x, memory_format=torch.contiguous_format)
    kernel[(triton.cdiv(x.numel(), 256),)](x.contiguous(), out, x.numel(), BLOCK=256)
    return out
"""
SLOW = "from ..reference import reference\n\ndef forward(target, x):\n    return reference(x)\n"
TILES = "import triton\nimport triton.language as tl\n\n\n@triton.jit\ndef doubled(value):\n    {}\n"


def write_operator(project, name, platforms, **files):
    listed = ", ".join(f"{platform}: {{kernel: custom}}" for platform in platforms)
    project.write(f"specs/{name}.yaml", SPEC.format(name=name, platforms=listed))
    for module, text in ({"reference": REFERENCE} | files).items():
        project.write(f"specs/{name}/{module}.py", text)


def test_helpers_are_packaged_however_they_are_imported_and_one_file_serves_two_chips(project, opgen):
    shared = """
        "名字"; import math, platform, numbers_ as first  # `platform` is Python's
        from . import cpu_only, reference as definition
        from .library.steps import (
            SECOND,  # a comment
        ); THIRD = 1
        from reference import reference

        def forward(target, x):
            from .platform import ONE
            assert platform.system() and definition.reference is reference
            return x * first.FIRST * SECOND * THIRD * ONE * cpu_only.ONE

        def backward(target, needs, grad, x):
            return (grad * 7,)
    """
    files = {"numbers_": "FIRST = 3", "platform": "ONE = 1", "cpu_only": "from platform_ import *", "unused": "("}
    files |= {"platform_": "ONE = 1", "library/steps": "from ..numbers_ import FIRST\nSECOND = FIRST + 2"}
    write_operator(project, "odd", ["cpu", "mlu"], cambricon=shared, cpu="from .cambricon import *", **files)
    opgen("generate")
    script = """
        import torch
        from ops.odd import odd

        for device in ("cpu", "mlu"):
            x = torch.ones(1).to(device).requires_grad_()
            odd(x).backward()
            print(odd(x).item(), x.grad.item())
    """
    assert project.simulate("cambricon", script).stdout.split() == ["15.0", "7.0"] * 2

    project.edit("specs/odd/numbers_.py", "3", "4")
    assert "custom_numbers_.py" in opgen("generate", "--check", status=1)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"cpu": "from .tiles import forward", "tiles": "A = 1\ndef forward(:"}, "tiles.py:2:13: this does not parse"),
        ({"cpu": "from tiles import forward", "tiles": "A = 1\ndef forward(x): ..."}, "tiles.py:2:1: a custom kernel"),
        ({"cpu": "A = 1\nimport library.steps", "library/steps": ""}, "cpu.py:2:1: write this as `from .library"),
        ({"reference": "def reference(x)\n"}, "reference.py:1:17: this does not parse"),
        ({"reference": "from .tiles import A", "tiles": ""}, "reference.py:1:1: the reference is also loaded"),
    ],
)
def test_generating_reports_a_fault_in_the_users_file(project, opgen, files, words):
    write_operator(project, "twice", ["cpu"], **files)
    assert f"specs/twice/{words}" in opgen("generate", status=2)


@pytest.fixture(scope="module")
def checks(shared_project):
    project = shared_project
    helpers = {"tiles": TILES.format("return value * 2"), "slow/__init__": "", "slow/whole": SLOW}
    write_operator(project, "right", ["mlu"], cambricon=f"from .slow import whole\n{TRITON}", **helpers)
    write_operator(project, "in_triton", ["mlu"], cambricon=TRITON, tiles=TILES.format("return tl.twice(value)"))
    write_operator(project, "compiled", ["mlu"], cambricon=TRITON, tiles=TILES.format("return (lambda: value * 2)()"))
    write_operator(project, "asserts", ["mlu"], cambricon="import os\ndef forward(target, x):\n    assert 0, 'no'")
    write_operator(project, "crashes", ["mlu"], cambricon="import ctypes\ndef forward(*all):\n    ctypes.string_at(0)")
    write_operator(project, "defined", ["mlu"], reference="def reference(x):\n    return x.twice()")
    write_operator(project, "untouched", ["mlu"])
    project.opgen("generate")
    project.write("specs/asserts/cambricon.py", "# not generated yet\n" + project.read("specs/asserts/cambricon.py"))
    return project.verify(status=1)


@pytest.mark.parametrize(
    ("name", "check", "place"),
    [
        ("in_triton", "kernel_level", "tiles.py:7"),
        ("compiled", "compile", "tiles.py:7"),
        ("asserts", "op_level", "cambricon.py:4"),
        ("crashes", "golden", "cambricon.py:3"),
        ("defined", "kernel_level", "reference.py:2"),
    ],
)
def test_verify_reports_a_fault_in_the_users_file(checks, name, check, place):
    assert re.search(rf"at specs/{name}/{place}\b", checks[name, "cambricon", check]["detail"])


def test_a_triton_kernel_with_a_helper_passes_and_is_no_starter(checks):
    own = [check for key, check in checks.items() if key[0] == "right"]
    assert [check for check in own if check["status"] == "fail" or "starter" in check["detail"]] == []


def test_a_starter_is_called_one_everywhere(checks, shared_project):
    words = "still its starter, which only calls the reference"
    assert checks["untouched", "cambricon", "kernel_level"]["status"] == "pass"
    assert words in checks["untouched", "cambricon", "kernel_level"]["detail"]
    assert words in shared_project.read("generated/ops/untouched/README.md")
    assert f"untouched on cambricon: the custom kernel is {words}" in shared_project.opgen("list").stdout
    for name in ("README.md", "REPORT.md", "PLATFORM.md"):
        assert "custom (starter)" in shared_project.read(f"generated/ops/untouched/{name}")


@pytest.mark.parametrize(
    ("platform", "kind", "file", "comment"),
    [("cambricon", "triton", "cambricon.py", "#"), ("ascend910b", "ascendc", "ascendc/op_kernel/twice.h", "//")],
)
def test_a_copy_of_a_generated_kernel_is_a_starter_until_its_code_changes(
    project, opgen, platform, kind, file, comment
):
    opgen("new-op", "twice", "--formula", "2 * x", "-p", platform)
    opgen("add-platform", "twice", "-p", platform, "--kernel", "custom")
    opgen("generate", "--check")
    path = f"specs/twice/{file}"
    project.write(path, f"{comment} mine\n{project.read(path)}")
    assert f"a copy of the generated `{kind}` kernel" in opgen("list")

    project.edit(path, "2.0", "2.5")
    assert "starter" not in opgen("list")
