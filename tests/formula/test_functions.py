"""Every function has torch's meaning: near zero, far out, at NaN and infinity, and in its gradient."""

import json

import pytest

UNARY = ["abs", "exp", "expm1", "sin", "cos", "erf", "tanh", "sigmoid", "relu", "silu", "gelu", "softplus"]
POSITIVE = ["log", "log1p", "sqrt", "rsqrt", "reciprocal"]
ONE_TENSOR = [
    *(f"{name}(x)" for name in UNARY + POSITIVE),
    "gelu(x, approximate='tanh')",
    *(f"{name}(x)" for name in ("atan", "asinh", "erfc")),
    *(f"{name}(x / 4)" for name in ("asin", "acos", "atanh")),
    "acosh(x * 8)",
    *(f"x ** {exponent}" for exponent in (0, 2, 3, -2, 0.5, -0.5, 1.5, 17)),
    "2 ** x",
    "log(abs(x) + 1e-38)",
    "where(x > 0, x, float('-inf'))",
    "clamp(x, min=-1)",
    "clamp(x, -1, 2)",
    "maximum(0, x)",
    "1 / -x",
]
TWO_TENSORS = ["maximum(x, y)", "minimum(x, y)", "pow(x, y)", "x / y", "where(x <= y, x, y)", "clamp(x, max=y)"]
TWO_TENSORS += [f"{name}(x, y)" for name in ("atan2", "copysign", "hypot", "logaddexp")]

SCRIPT = """
    import json, math, os, sys, torch
    from ops.single import single
    from ops.pair import pair

    device = os.environ["OPGEN_DEVICE"]
    names = {**vars(torch), **vars(torch.nn.functional)}
    names["float"] = float
    names["maximum"] = lambda a, b: torch.maximum(torch.as_tensor(a, dtype=b.dtype), b)
    sizes = [1e-30, 1e-12, 1e-6, 1e-3, 0.05, 0.099, 0.101, 0.19, 0.21, 0.24, 0.26, 0.5, 0.9, 1, 2, 3, 4.5, 11, 22, 60]
    special = [0.0, -0.0, math.inf, -math.inf, math.nan]
    points = torch.tensor([*sizes, *(-size for size in sizes), *special, 1e4, -1e4])
    few = torch.tensor([*special, 1, -1, 2, -2, 0.5, -0.5, 3, -3])


    def compare(operator, texts, **arguments):
        ours = [value.to(device, copy=True).requires_grad_() for value in arguments.values()]
        for text, result in zip(texts, operator(*ours), strict=True):
            wide = {name: value.double().requires_grad_() for name, value in arguments.items()}
            exact = eval(text, names, wide)
            # gelu's tail is 1 + erf(x) for erf near -1, which cancels in torch's own float32 too.
            floor = 1e-6 * (arguments["x"] < -1) * text.startswith("gelu") + 1e-37
            close = (result.cpu() - exact).abs() <= 1e-5 * exact.abs() + floor
            for other in (exact.float(), eval(text, names, dict(arguments))):
                close |= (result.cpu() == other) | (result.cpu().isnan() & other.isnan())
            assert close.all(), (text, [value[~close] for value in arguments.values()], result.cpu()[~close])
            yield text, result, exact, ours, list(wide.values())


    list(compare(single, json.loads(sys.argv[1]), x=points))
    list(compare(pair, json.loads(sys.argv[2]), x=few.repeat(len(few)), y=few.repeat_interleave(len(few))))

    # Ties, bounds and kinks included. All are inside every function's domain.
    x, y = torch.tensor([0.25, 1, 1, 2, 3]), torch.tensor([2, 1, 0, 0.5, 3])
    checked = [*compare(single, json.loads(sys.argv[1]), x=x), *compare(pair, json.loads(sys.argv[2]), x=x, y=y + 0.5)]
    for text, result, exact, ours, wide in [*checked, *compare(pair, json.loads(sys.argv[2]), x=x, y=x)]:
        found = torch.autograd.grad(result.sum(), ours, retain_graph=True)
        for gradient, wanted in zip(found, torch.autograd.grad(exact.sum(), wide), strict=True):
            torch.testing.assert_close(gradient.cpu().double(), wanted, rtol=2e-5, atol=1e-6, msg=text)
"""


@pytest.mark.parametrize("platform", ["cpu", "cambricon", "ascend910b"])
def test_functions_match_torch(project, platform):
    for name, texts in (("single", ONE_TENSOR), ("pair", TWO_TENSORS)):
        project.opgen("new-op", name, "--formula", ", ".join(texts), "--dtype", "fp32", "--platform", platform)

    project.simulate(platform, SCRIPT, json.dumps(ONE_TENSOR), json.dumps(TWO_TENSORS))


def test_constants_at_the_ends_of_the_range(project):
    formula = "where(x > 0, x, -1e39), clamp(x, max=1e39), 0 ** x, where(x > 0, 0.1, 0.2)"
    project.opgen("new-op", "ends", "--formula", formula, "--dtype", "fp32", "-p", "cpu", "-p", "cambricon")
    script = """
    import math, pytest, torch
    from ops.ends import ends
    from ops.ends.reference import ends_reference

    x = torch.tensor([-2.0, 0, 3])
    for device in ("cpu", "mlu"):
        results = [result.tolist() for result in ends(x.to(device))]
        assert results[:3] == [[-math.inf, -math.inf, 3], [-2, 0, 3], [math.inf, 1, 0]], results
    assert torch.func.vmap(ends)(torch.ones(0, 3))[0].shape == (0, 3)
    wide = ends_reference(x.double())
    assert wide[0][0] == -1e39 and wide[3].tolist() == pytest.approx([0.2, 0.2, 0.1])
    """
    project.simulate("cambricon", script)


def test_a_floored_quotient_has_a_reference_that_verify_can_differentiate(project):
    formula = "x * (x // 0.3) + x.floor_divide(2)"
    project.opgen("new-op", "steps", "--formula", formula, "--dtype", "float32", "--platform", "cpu")
    assert "0 failed" in project.opgen("verify").stdout
