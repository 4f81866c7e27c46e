"""The shipped row operators against torch's own, on both the short-row and the long-row path."""

import pytest

PRELUDE = """
    import math, os, torch
    import torch.nn.functional as F
    from ops.add_rms_norm import add_rms_norm
    from ops.layer_norm import layer_norm
    from ops.rms_norm import rms_norm
    from ops.softmax import softmax
    from ops.swiglu import swiglu

    device = os.environ["OPGEN_DEVICE"]
    torch.manual_seed(0)


    def compare(ours, theirs, *values, backward=True):
        mine = [value.to(device, copy=True).requires_grad_() for value in values]
        wide = [value.double().requires_grad_() for value in values]
        result, exact = ours(*mine), theirs(*wide)
        pairs = [(result, exact)]
        if backward:
            grad = torch.randn(exact.shape)
            gradients = torch.autograd.grad(result, mine, grad.to(device))
            pairs += zip(gradients, torch.autograd.grad(exact, wide, grad.double()))
        for index, (found, wanted) in enumerate(pairs):
            scale = float(wanted.detach().nan_to_num(0, 0, 0).abs().max()) if wanted.numel() else 0
            noise = 1e-4 if index and wanted.shape[-1] <= 3 else 0  # such a gradient is almost all cancellation
            allowed = {"rtol": 1e-4, "atol": 1e-5 * scale + noise}
            torch.testing.assert_close(found.cpu().double(), wanted, equal_nan=True, **allowed)
"""
PLATFORMS = ["cpu", "cambricon", "p800-kunlunxin", "ascend950"]


@pytest.mark.parametrize(
    "platform", [pytest.param(name, marks=[pytest.mark.extended] * (name == "ascend950")) for name in PLATFORMS]
)
def test_rows_of_any_length_with_nan_and_infinity(repository, platform):
    script = """
    for columns in (0, 1, 3, 5000, 1_048_577):
        x, weight, bias = torch.randn(1 if columns > 5000 else 3, columns), torch.randn(columns), torch.randn(columns)
        compare(softmax, lambda x: x.softmax(-1), x, backward=columns <= 5000)
        compare(rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), x, weight)
        if columns <= 5000:
            compare(layer_norm, lambda x, w, b: F.layer_norm(x, w.shape, w, b), x, weight, bias)
            compare(swiglu, lambda x: F.silu(x[:, :columns]) * x[:, columns:], torch.randn(3, 2 * columns))
            both = lambda x, residual, w: F.rms_norm(x + residual, w.shape, w, 1e-6) + x + residual
            compare(lambda *values: sum(add_rms_norm(*values)), both, x, x * 2, weight)

    for columns in (5, 40_001):
        x = torch.randn(5, columns)
        x[0, 1], x[1, -1], x[2, 0], x[3] = math.nan, math.inf, -math.inf, -math.inf
        compare(softmax, lambda x: x.softmax(-1), x, backward=False)

    # NaN lies just past each row, and every value is negative, so padding that leaked would show either way.
    padded = torch.tensor([[-5.0, -6, -7, math.nan]] * 2).to(device)[:, :3]
    torch.testing.assert_close(softmax(padded).cpu(), padded.cpu().softmax(-1))
    assert softmax(torch.tensor(3.0).to(device)).item() == 1

    # The squares overflow float16, and a thousand ones overflow bfloat16's precision.
    large = torch.full((1, 8), 300.0, dtype=torch.float16).to(device)
    assert rms_norm(large, torch.ones_like(large[0])).cpu().tolist() == [[1] * 8]
    weight = torch.ones(4, dtype=torch.bfloat16).to(device).requires_grad_()
    rms_norm(torch.ones(1000, 4, dtype=torch.bfloat16).to(device), weight).sum().backward()
    assert weight.grad.cpu().tolist() == [1000] * 4
    """
    repository.simulate(platform, PRELUDE + script)


@pytest.mark.parametrize("platform", ["cpu", "cambricon"])
def test_reductions_as_results_and_second_derivatives(project, platform):
    project.opgen("new-op", "totals", "--formula", "sum(x), mean(x)", "-p", platform)
    project.opgen("new-op", "extremes", "--formula", "amax(x) - amin(x * y)", "-p", platform)
    project.opgen("new-op", "narrow", "--formula", "x * sum(scale)", "-p", platform)
    script = """
    import math, os, pytest, torch
    from ops.extremes import extremes
    from ops.narrow import narrow
    from ops.totals import totals

    def on_device(values):
        return torch.as_tensor(values, dtype=torch.float32).to(os.environ["OPGEN_DEVICE"]).requires_grad_()

    total, mean = totals(on_device(torch.empty(2, 0)))
    assert total.tolist() == [[0], [0]] and mean.isnan().tolist() == [[True], [True]]
    with pytest.raises(IndexError):
        extremes(on_device(torch.empty(2, 0)), on_device(torch.empty(2, 0)))
    assert math.isnan(extremes(on_device([1, math.nan, 2]), on_device([1, 1, 1])).item())

    # A column of one is summed once, not once for each column of its neighbour.
    assert narrow(on_device([[1, 2, 3]]), on_device([[5]])).tolist() == [[5, 10, 15]]

    x, y, grad = on_device([[3, 3, 1, -2]]), on_device([[1, 1, 1, 2]]), on_device([[1]]).detach()
    first = torch.autograd.grad(extremes(x, y), (x, y), grad)
    assert [item.tolist() for item in first] == [[[0.5, 0.5, 0, -2]], [[0, 0, 0, 2]]] and grad.item() == 1

    (slope,) = torch.autograd.grad(extremes(x, x).sum(), x, create_graph=True)
    assert slope.tolist() == [[0.5, 0.5, -2, 0]]
    assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [[0, 0, -2, 0]]
    """
    project.simulate(platform, script)
