"""New operators under torch.compile."""

import pytest

SCRIPT = """
    import os, sys, torch
    from ops.add_rms_norm import add_rms_norm, register_a1
    from ops.layer_norm import layer_norm
    from ops.silu_mul import silu_mul
    from ops.softmax import softmax
    from ops.swiglu import swiglu

    device = os.environ["OPGEN_DEVICE"]
    torch.manual_seed(0)

    def new(*shape):
        return torch.randn(shape).to(device).requires_grad_()

    x, weight, transposed = new(3, 8), new(8), new(8, 3).detach().t().requires_grad_()
    # The check of the autograd registration is not implemented for PrivateUse1.
    checks = ["test_schema", "test_faketensor", "test_aot_dispatch_dynamic"]
    checks += ["test_autograd_registration"] * (device == "cpu")
    for name, arguments in [("silu_mul", (transposed, weight)), ("add_rms_norm", (x, transposed, weight))]:
        operator = getattr(torch.ops.opgen, name).default
        torch.library.opcheck(operator, arguments, test_utils=checks)
    on_meta = silu_mul(transposed.to("meta"), weight.to("meta"))
    assert silu_mul(transposed, weight).stride() == on_meta.stride() == (transposed * weight).stride()

    def model(x, residual, weight):
        normed, hidden = add_rms_norm(x, residual, weight, eps=1e-3)
        return swiglu(layer_norm(silu_mul(hidden.t(), normed.t()).t(), weight, weight)), softmax(hidden)

    def run(function, *inputs):
        results = function(*inputs)
        gradients = torch.autograd.grad(sum(item.square().sum() for item in results), inputs)
        return [item.cpu() for item in (*results, *gradients)]

    counter = {}
    register_a1(counter=counter, platform=sys.argv[1])
    compiled = torch.compile(model, fullgraph=True, backend=sys.argv[2])
    torch.testing.assert_close(run(compiled, x, transposed, weight), run(model, x, transposed, weight))
    assert counter == {"n": 2}, counter
"""


@pytest.mark.parametrize(("platform", "backend"), [("cpu", "inductor"), ("cambricon", "aot_eager")])
def test_compiles_whole_with_its_backward(repository, platform, backend):
    repository.simulate(platform, SCRIPT, platform, backend)
