"""The cases that verify derives: wrong kernels fail on them, and right ones that round differently do not."""

import runpy
import shlex
from pathlib import Path

import pytest

KERNELS = runpy.run_path(Path(__file__).with_name("simulated") / "kernels_under_attack.py")


def write_custom(project, name, spec, dtypes, kernel, reference):
    rest = f"dtypes: [{dtypes}]\nplatforms: {{cambricon: {{kernel: custom}}}}\n"
    project.write(f"specs/{name}.yaml", f"name: {name}\n{rest}{spec.format(name=name)}\n")
    project.write(f"specs/{name}/cambricon.py", KERNELS["HEAD"] + "\n" + kernel)
    if reference:
        project.write(f"specs/{name}/reference.py", reference)


def test_wrong_kernels_fail_and_right_ones_pass(project):
    for name, parts in KERNELS["RIGHT"].items():
        write_custom(project, name, *parts)
    for name, (origin, edits, _) in KERNELS["WRONG"].items():
        spec, dtypes, kernel, reference = KERNELS["RIGHT"][origin]
        for old, new in edits:
            assert old in kernel
            kernel = kernel.replace(old, new)
        write_custom(project, name, spec, dtypes, kernel, reference)
    for name, (schema, formula, _) in KERNELS["OVERRIDES"].items():
        rest = "dtypes: [float32]\nplatforms: {cambricon: {kernel: torch}}\n"
        project.write(f"specs/{name}.yaml", f"name: {name}\nschema: aten::{schema}\nformula: {formula}\n{rest}")
    project.opgen("generate")
    project.run_tests("cambricon", "attacks")


@pytest.mark.parametrize("rows", [700, 9000], ids=["in_float64", "on_the_device"])
def test_a_timed_shape_is_checked_before_it_is_timed(project, opgen, rows):
    rest = f"platforms: {{cpu: {{kernel: custom}}}}\nbench: {{shapes: [[{rows}, 1000]]}}\n"
    project.write("specs/twice.yaml", f"name: twice\nformula: x * 2\ndtypes: [float32]\n{rest}")
    project.write("specs/twice/cpu.py", f"def forward(target, x):\n    return x * (2 * (x.shape != ({rows}, 1000)))\n")
    opgen("generate")

    detail = project.verify(status=1)["twice", "cpu", "performance"]["detail"]
    options = shlex.split(detail.partition("to reproduce: ")[2].strip("`"))[2:]
    assert "elements are wrong" in detail
    assert options[-2] == "--case"
    alone = project.verify(*options, status=1)
    assert [(name, check["detail"]) for (*_, name), check in alone.items()] == [("performance", detail)]

    project.write("specs/twice/cpu.py", "def forward(target, x):\n    return x + x\n")
    opgen("generate")
    assert project.verify(*options)["twice", "cpu", "performance"]["detail"].startswith("1 cases are right")
