"""The cases that verify derives: wrong kernels fail on them, and right ones that round differently do not."""

import runpy
from pathlib import Path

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
