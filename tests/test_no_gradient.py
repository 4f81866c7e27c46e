"""`no_gradient`: arguments that are constants to autograd."""

import pytest

SPEC = "name: {}\nformula: x * scale + x * x\nno_gradient: {}\ndtypes: [float32]\nplatforms: {}\n"
KERNEL = """
def forward(target, x, scale):
    return x * scale + x * x

def backward(target, needs, grad, x, scale):
    assert not needs[1]
    return (grad * (scale + 2 * x)).sum_to_size(x.shape), None
"""


def test_the_argument_gets_none_in_every_mode_and_the_operator_verifies(project, opgen):
    project.write("specs/generated_.yaml", SPEC.format("generated_", "scale", "[cpu]"))
    project.write("specs/own.yaml", SPEC.format("own", "[scale]", "{cpu: {kernel: custom}}"))
    project.write("specs/own/cpu.py", KERNEL)
    opgen("generate")
    script = """
        import torch
        from ops.generated_ import generated_
        from ops.own import own

        for function in (generated_, own, torch.compile(own, backend="aot_eager", fullgraph=True)):
            x, scale = (torch.full((2,), value, requires_grad=True) for value in (1.0, 3.0))
            function(x, scale).sum().backward()
            assert x.grad.tolist() == [5, 5] and scale.grad is None
        assert not own(x.detach(), scale).requires_grad
        assert torch.func.jvp(own, (x, scale), (torch.ones(2), torch.ones(2)))[1].tolist() == [5, 5]
        (first,) = torch.autograd.grad(own(x, scale).sum(), x, create_graph=True)
        assert torch.autograd.grad(first.sum(), scale, allow_unused=True) == (None,)
    """
    project.simulate("cpu", script)
    project.verify("own")


@pytest.mark.parametrize(
    ("name", "extra", "words"),
    [
        ("[x, scal]", "", "f.yaml:3:18: unknown tensor argument `scal`; did you mean `scale`?"),
        ("scale", "schema: f(Tensor x, float scale) -> Tensor", "unknown tensor argument `scale`"),
        ("scale", "schema: aten::mul(Tensor x, Tensor scale) -> Tensor", "has the native operator's gradients"),
    ],
)
def test_only_a_new_operators_tensors_can_be_named(project, opgen, name, extra, words):
    project.write("specs/f.yaml", SPEC.format("f", name, "[cpu]") + extra)
    assert words in opgen("generate", status=2)
