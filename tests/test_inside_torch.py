"""Operators among torch's other parts: its compiler, its caches and DTensor."""

import pytest

OVERRIDES = "clone contiguous copy_ type_as dropout embedding empty_like empty_strided detach item _local_scalar_dense"
PLATFORMS = ("--platform", "cpu", "--platform", "cambricon")


@pytest.fixture(scope="module")
def workspace(shared_project):
    project, ports = shared_project, "platforms: {cpu: , cambricon: }\n"
    project.write("specs/total.yaml", f"name: total\nformula: sum(x * x)\n{ports}")
    project.write("specs/decay.yaml", f"name: decay\nformula: exp(-steps)\n{ports}")
    schema = "leading(Tensor x, int rows=1) -> Tensor"
    project.write("specs/leading.yaml", f"name: leading\nschema: {schema}\nrecipe: reference\n{ports}")
    project.write("specs/leading/reference.py", "def reference(x, rows=1):\n    return 2 * x[:rows]\n")
    shipped = (*OVERRIDES.split(), "sdpa", "sdpa_math", "silu_mul", "rms_norm", "add_rms_norm", "swiglu")
    project.opgen("add-platform", *shipped, *PLATFORMS)
    project.opgen("generate")
    return project


@pytest.mark.parametrize(("platform", "topic"), [("cpu", "sharded"), ("cambricon", "compiling")])
def test_behaviour(workspace, platform, topic):
    workspace.run_tests(platform, topic)


def test_inductors_cache_does_not_outlive_a_regeneration(project, opgen):
    """Only products are traced, so Inductor has no C++ to build."""
    script = """
        import torch
        from torch._dynamo.utils import counters
        from ops.project import project

        x, weight = torch.ones(1, 2, requires_grad=True), torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        for _ in range(2):
            torch.compiler.reset()
            result = torch.compile(lambda x: project(x, weight))(x)
            print(torch.autograd.grad(result, x, torch.ones(1, 2))[0].tolist())
        assert counters["aot_autograd"]["autograd_cache_hit"], "the cache is not in use"
    """
    spec = "name: project\nschema: project(Tensor x, Tensor weight) -> Tensor\nrecipe: reference\nplatforms: [cpu]\n"
    project.write("specs/project.yaml", spec)
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(project.root / "cache"), "TORCHINDUCTOR_VEC_ISA_OK": "0"}

    def gradients(product):
        project.write("specs/project/reference.py", f"def reference(x, weight):\n    return {product}\n")
        opgen("generate")
        return project.simulate("cpu", script, environment=environment).stdout

    assert gradients("x @ weight") == "[[3.0, 7.0]]\n" * 2
    assert gradients("x @ weight.t()") == "[[4.0, 6.0]]\n" * 2
