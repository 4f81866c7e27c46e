"""`verify --case`: the loop of fixing a custom kernel."""

import shlex

import pytest

KERNEL = """
def forward(target, x):
    if x.numel() == 35 or x.numel() == 77:
        raise ValueError("cannot")
    return x * 2
"""
SPEC = """
name: twice
schema: twice(Tensor x) -> Tensor
recipe: reference
dtypes: [float32]
platforms: {cpu: {kernel: custom}}
cases: {shapes: [[5, 7], [7, 11]]}
"""


def test_the_command_of_a_failure_reruns_its_case_alone_and_says_when_the_copy_is_stale(project):
    project.write("specs/twice/reference.py", "def reference(x):\n    return 2 * x\n")
    project.write("specs/twice/cpu.py", KERNEL)
    project.write("specs/twice.yaml", SPEC)
    project.opgen("generate")
    detail = project.verify(status=1)["twice", "cpu", "kernel_level"]["detail"]
    options = shlex.split(detail.partition("to reproduce: ")[2].strip("`"))[2:]
    assert options[-2] == "--case"

    size = 35 if "5x7" in options[-1] else 77
    project.edit("specs/twice/cpu.py", f"== {size}", "< 0")
    stale = project.verify(*options, status=1)
    assert "run `opgen generate`" in stale["twice", None, "drift"]["detail"]
    assert stale["twice", "cpu", "kernel_level"]["detail"] == detail

    project.opgen("generate")
    fixed = project.verify(*options)  # though the other case still fails
    assert fixed["twice", "cpu", "kernel_level"]["detail"].startswith("1 cases")
    assert "did you mean" in project.opgen("verify", "--case", options[-1] + "x", status=2).stderr


@pytest.mark.parametrize("option", ["--record", "--update-baseline", "--require=device", "--markdown"])
def test_one_case_is_never_evidence(opgen, option):
    assert "one case is no checklist" in opgen("verify", "--case", "any", option, status=2)
