"""Operators that change their arguments, and the other calls that a formula allows, inside torch."""

import pytest
import wider_operators


@pytest.fixture(scope="module")
def workspace(shared_project):
    return wider_operators.generate(shared_project, "cpu", "cambricon")


@pytest.mark.parametrize(
    ("platform", "topic"),
    [
        ("cpu", "written_arguments"),
        ("cambricon", "written_arguments"),
        ("cpu", "wider_calls"),
        ("cpu", "sharded_writes"),
    ],
)
def test_behaviour(workspace, platform, topic):
    workspace.run_tests(platform, topic)


def test_verify_passes_a_custom_backward_and_a_statistic_without_a_gradient(workspace):
    checks = workspace.verify("own_scale", "centre", "--platform", "cpu")
    assert all(
        " 0 with gradients" not in checks[name, "cpu", "kernel_level"]["detail"] for name in ("own_scale", "centre")
    )


def test_verify_sees_damage_to_a_cache_that_is_within_the_tolerance(project, opgen):
    spec = "name: first\nformula: cache[:1] = row\ntensors: {cache: 'float[rows, width]', row: 'float[width]'}\n"
    project.write("specs/first.yaml", spec + "dtypes: [float32]\nplatforms: {cpu: {kernel: custom}}\n")
    kernel = "def forward(target, cache, row):\n    cache.add_(1).sub_(1)\n    cache[:1] = row\n"
    project.write("specs/first/cpu.py", kernel)
    opgen("generate")

    detail = project.verify("first", status=1)["first", "cpu", "kernel_level"]["detail"]

    assert "elements of `cache` that the reference leaves alone" in detail
