"""The derived backward, beside finite differences of the forward."""

import pytest
from evaluation import Machine, drawn, variant_of

from opgen.ir.program import Scatter

STEP = 1e-6
FORMULAS = [
    *(f"{name}(x - 0.3)" for name in ("exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos")),
    *(f"{name}(x - 1.2)" for name in ("abs", "erf", "tanh", "sigmoid", "relu", "silu", "gelu", "softplus", "mish")),
    "gelu(x, approximate='tanh') / y ** x",
    "maximum(x, y) * minimum(x, w) + clamp(x, w, y) + x % y",
    "where(x > y, x * w, -y)",
    "x * rsqrt(mean(x * x) + 0.1) * w",
    "x.softmax(-1) * y, x.log_softmax(0), x.logsumexp(-1)",
    "x.var(-1), layer_norm(x, [width], w)",
    "x.prod(-1) + x.amax(-1) - x.min(-1).values, x.sum(0) * x.mean()",
    "x.cumsum(-1) * y",
    "x.topk(2).values, x.sort().values * y",
    "a, b = pair.chunk(2, -1); cat([a * b, -a], -1)",
    "stack([pair[:, ::2] * pair[:, 1::2], pair[:, 1::2]], -1).flatten(1)",
    "x[:, 1:] * x[:, :-1], x.flip(0) * x, pad(x, (1, 2))",
    "square * square.T, x.T.reshape(-1) * y.view(-1)",
    "(x[..., None] * square).sum(-2)",
    "table[ids] * x, table[ids // 2]",
    "x.gather(-1, ids[:, None]) * y",
    "x += y * x; x * 2",
    "x[:, :2] = exp(y[:, :2]); x * x",
    "table[ids] = x * y; table * table",
    "table.index_add_(0, ids // 2, x * x)",
]


@pytest.mark.parametrize("text", FORMULAS)
def test_each_gradient_is_the_slope_of_the_forward(text):
    variant = variant_of(text)
    inputs = drawn([variant.forward, variant.backward])
    outputs = [
        *((name, "result") for name in variant.result_names[: len(variant.results)]),
        *((name, "argument") for name in variant.written),
    ]

    def loss(name, place, step):
        moved = inputs[name, "argument"] | {place: inputs[name, "argument"][place] + step}
        memory = Machine(inputs | {(name, "argument"): moved}).run(variant.forward).memory
        weights = [inputs[incoming, "incoming"] for incoming in variant.incoming_names]
        return sum(weight[at] * memory[key][at] for key, weight in zip(outputs, weights, strict=True) for at in weight)

    gradients = Machine(inputs).run(variant.backward).memory
    for name in (name for name, value in variant.tensors.items() if value.is_leaf):
        slopes = {at: (loss(name, at, STEP) - loss(name, at, -STEP)) / (2 * STEP) for at in inputs[name, "argument"]}
        assert gradients[name, "gradient"] == pytest.approx(slopes, rel=1e-5, abs=1e-6), name


def test_a_gradient_comes_only_from_the_results_that_its_tensor_reaches():
    assert variant_of("x * y, x + w.detach(), y > 0").reach == {"x": {0, 1}, "y": {0}}


@pytest.mark.parametrize(
    ("text", "has_share"), [("e = exp(x - amax(x)); e / sum(e)", False), ("exp(x - amax(x))", True)]
)
def test_nothing_flows_through_a_shift_that_cancels(text, has_share):
    comparisons = [node for node in variant_of(text).backward.nodes if node.operation == "equal"]
    assert bool(comparisons) == has_share


@pytest.mark.parametrize(
    ("text", "sorts"),
    [("table[ids]", True), ("x.gather(-1, ids[:, None])", False), ("x[:, 1:]", False), ("x.topk(2).values", False)],
)
def test_only_rows_that_may_collide_are_sorted(text, sorts):
    assert any(isinstance(effect, Scatter) for effect in variant_of(text).backward.effects) == sorts
