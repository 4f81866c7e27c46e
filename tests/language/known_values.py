"""Calls that compilers and kernels are known to get wrong, each with its right value."""

from math import inf, nan

import pytest
from kernels import Compiled  # first, since it sets torch and the runtime up

# isort: split
import torch
from comparison import as_list, can_save, device_of
from oracle import execute
from torch import bfloat16, float16, tensor

from opgen_runtime import Unsupported

CROSS_ENTROPY = """
kept = target != -100
x = logits.float()
picked = x.gather(-1, where(kept, target, 0)[:, None])[:, 0]
losses = where(kept, x.logsumexp(-1) - picked, 0.0)
losses, losses.sum() / kept.sum()
"""
ROWS = {"table": "float[entries, width]", "ids": "int[tokens]", "rows": "float[tokens, width]"}


class Function:
    """A formula's kernel, called with tensors on the host. The arguments of its first call give its schema."""

    def __init__(self, dialect, text, **declared):
        self.dialect, self.text, self.declared, self.kernel = dialect, text, declared, None

    def _moved(self, values):
        return [item.to(device_of(self.kernel), copy=True) if torch.is_tensor(item) else item for item in values]

    def __call__(self, **arguments):
        types = {float: "float", int: "int", torch.Tensor: "Tensor"}
        parameters = ", ".join(f"{types[type(item)]} {name}" for name, item in arguments.items())
        declared = {name: text for name, text in self.declared.items() if name in arguments}
        self.kernel = self.kernel or Compiled(self.text, declared, parameters).kernel(*self.dialect)
        self.given, moved = list(arguments.values()), self._moved(arguments.values())
        self.after = dict(zip(arguments, moved, strict=True))
        results = [item.cpu() for item in as_list(self.kernel.forward(*moved))]
        return results[0] if len(results) == 1 else results

    def gradients(self, *incoming):
        needs = tuple(item.is_floating_point() for item in self.given if torch.is_tensor(item))
        found = self.kernel.backward(needs, *self._moved([*incoming, *self.given]))
        return [item if item is None else item.cpu() for item in found]


@pytest.fixture(params=[("torch", 0), ("plain", 0), ("warps", 0), ("unmasked", 0)], ids=lambda item: item[0])
def formula(request):
    return lambda text, block=0, **declared: Function((request.param[0], block), text.strip(), **declared)


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual.cpu().double(), tensor(expected).double(), rtol=0, atol=tolerance, equal_nan=True)


def test_integers_are_exact(formula):
    times = {"t": tensor([1800000050]), "u": tensor([1800000000])}
    assert_close(formula("x * exp(-(t - u) / 60)")(x=torch.ones(1), **times), [0.4346])
    assert_close(formula("where(ids == p, 0.0, x)")(ids=tensor([2**24 + 1]), x=tensor([5.0]), p=2**24), [5])
    assert formula("n * 3 + 1, n // 7, sum(n)")(n=tensor([2**60 + 1]))[1].item() == (2**60 + 1) // 7


def test_number_is_rounded_to_the_tensor_that_it_is_compared_with(formula):
    assert_close(formula("where(x == -10000.0, 0.0, x)")(x=tensor([-10000.0], dtype=bfloat16)), [0])


def test_arithmetic_on_numbers_is_in_double(formula):
    assert_close(formula("x / (1 - beta ** step)")(x=torch.ones(1), beta=0.9999, step=1), [10000], 1e-2)


def test_promotion(formula):
    results = formula("n * -0.5, s + (1 - n) * -10000.0, s * (n * 2) + 2.0")(n=tensor([1]), s=torch.ones(1).half())
    assert [result.dtype for result in results] == [torch.float32, torch.float32, float16]


def test_unused_result_gives_no_gradient(formula):
    (function := formula("x * w, x + 1"))(x=torch.ones(2), w=torch.full((2,), inf))
    of_x, of_w = function.gradients(None, torch.ones(2))
    assert of_x.tolist() == [1, 1] and of_w is None


def test_clamp_between_equal_bounds(formula):
    (function := formula("clamp(x, lo, hi)"))(x=tensor([0.0]), lo=tensor([1.0]), hi=tensor([1.0]))
    assert function.gradients(torch.ones(1))[1].item() == 0


def test_power_of_a_half_is_a_root(formula):
    result = formula("x ** p")(x=tensor([-inf, -0.0]), p=0.5)
    assert result[0].isnan() and result[1] == 0 and result[1].signbit()


def test_small_whole_powers_of_a_number_are_exact(formula):
    assert [formula("x ** p")(x=tensor([-3.0]), p=power).item() for power in (1.0, 2.0, 3.0)] == [-3, 9, -27]


def test_truncated_quotient_and_its_remainder(formula):
    both = formula('div(x, y, rounding_mode="trunc"), fmod(x, y)')
    assert both(x=tensor([1.0, -1.0]), y=tensor([0.1]))[0].tolist() == [10, -10]
    results = both(x=tensor([-128, 7, 5], dtype=torch.int8), y=tensor([3, -2, -128], dtype=torch.int8))
    assert [result.tolist() for result in results] == [[-42, -3, 0], [-2, 1, 5]]


def test_integers_are_converted_before_a_function_computes(formula):
    assert formula("add(x, y, alpha=100)")(x=tensor([1], dtype=torch.int32), y=tensor([99], dtype=torch.int8)) == 9901
    assert formula("logit(x)")(x=tensor([5], dtype=torch.uint8)).isnan()


def test_fill_leaves_other_integers_exact(formula):
    filled = formula("x.masked_fill(x < 0, p)")(x=tensor([2**60 + 1, -1]), p=2.5)
    assert filled.tolist() == [2**60 + 1, 2]


@pytest.mark.parametrize("value", [0.1, 0.0, 256, 2**32])
def test_what_fills_truth_values_is_true_unless_it_is_zero(formula, value):
    x, mask = tensor([False, True, False]), tensor([True, True, False])
    found = formula("x.masked_fill(mask > 0, value)")(x=x, mask=mask, value=tensor(value))
    assert found.view(torch.uint8).tolist() == [bool(value), bool(value), False]


def test_layer_norm_of_equal_values(formula):
    assert not formula("layer_norm(x, x.shape[-1:])")(x=torch.full((768,), 3000.7)).any()


def test_rope_of_part_of_a_head(formula):
    text = "a, b, rest = x.split([half, half, width - 2 * half], -1)\ncat([a * c - b * s, b * c + a * s, rest], -1)"
    angles = tensor([1, 0.1, 0.01])
    rope = formula(text, x="float[..., width]", c="float[half]", s="float[half]")
    expected = [-2.8256, 1.4908, 2.9399, 3.0027, 5.1747, 6.0297, 7, 8]
    assert_close(rope(x=torch.arange(1.0, 9), c=angles.cos(), s=angles.sin()), expected)


def test_cross_entropy_ignores_rows(formula):
    function = formula(CROSS_ENTROPY, logits="float[tokens, classes]", target="int64[tokens]")
    logits = tensor([[1.0, 2, 3], [1, 0, -1], [0, 0, 0]])
    assert_close(function(logits=logits, target=tensor([-100, 0, 2]))[0], [0, 0.4076, 1.0986])
    assert_close(function.gradients(tensor([0.0, 2, 3]), None)[0], [[0, 0, 0], [-0.6695, 0.4895, 0.1801], [1, 1, -2]])
    assert function(logits=logits, target=torch.full((3,), -100))[1].isnan()
    assert not function.gradients(None, tensor(1.0))[0].any()


def test_quantisation_rounds_once_and_to_even(formula):
    x = tensor([0.5, 1.5, 2.5, -1.5, 126.7, 127.6, -200])
    assert formula("x.round().clamp(-127, 127).to(int8)")(x=x).tolist() == [0, 2, 2, -2, 127, 127, -127]
    assert formula("x.to(float8_e4m3fn)")(x=tensor([400.2, 272.16, 136.002])).float().tolist() == [416, 288, 144]
    scaled = formula("scale = amax(abs(x)).clamp(min=1e-10) / 127\n(x / scale).round().to(int8), scale")
    values, scale = scaled(x=torch.zeros(2, 5))
    assert not values.any() and scale.isfinite().all()


def test_padding_slot_is_not_written(formula):
    function = formula("used = ids >= 0\ntable[ids[used]] = rows[used]", **ROWS)
    function(table=torch.zeros(4, 2), ids=tensor([2, -1, 0]), rows=tensor([[1.0, 1], [2, 2], [3, 3]]))
    assert function.after["table"].tolist() == [[3, 3], [0, 0], [1, 1], [0, 0]]


@pytest.mark.parametrize("block", [0, 4])
def test_topk_of_what_is_no_number(formula, block):
    values, indices = formula("x.topk(3)", block)(x=tensor([[-inf] * 5, [1, nan, 3, nan, inf]]))
    assert indices.tolist() == [[0, 1, 2], [1, 3, 4]]
    assert_close(values, [[-inf] * 3, [nan, nan, inf]])
    assert formula("x.topk(1, largest=False).indices", block)(x=tensor([nan, 2, 1, nan, inf])).item() == 2


@pytest.mark.parametrize("width", [24, 300])
def test_row_does_not_depend_on_its_batch(formula, width):
    x = torch.randn(13, width, generator=torch.Generator().manual_seed(0))
    function = formula("x.softmax(-1), x * rsqrt(mean(x * x))", block=128)
    for alone, among in zip(function(x=x[5:6]), function(x=x), strict=True):
        assert torch.equal(alone[0], among[5]) or device_of(function.kernel) == "cpu"  # torch's own depends on it


@pytest.mark.parametrize(
    "text",
    [
        "table[ids] * rows",
        "rows.gather(0, ids.long()[:, None]) + table[0]",
        "table[ids] = rows",
        "table.index_add_(0, ids, rows)",
        "table.scatter_(0, ids.long()[:, None], rows)",
    ],
)
def test_bad_index_is_an_error_and_no_stray_access(formula, text):
    function = formula(text, **ROWS)
    for bad in (4, -5, 2**32, -(2**63)):  # the simulator words a stray access otherwise
        with pytest.raises(IndexError, match=r"^index out of range"):
            function(table=torch.zeros(4, 2), ids=tensor([0, bad, 1]), rows=torch.ones(3, 2))


def test_sums_into_one_place_are_float32_and_repeat(formula):
    """In bfloat16, a running sum of ones stops at 256."""
    table, ids, rows = torch.zeros(3, 2, dtype=bfloat16), torch.ones(384).long(), torch.ones(384, 2, dtype=bfloat16)
    (function := formula("table.index_add_(0, ids, rows)", **ROWS))(table=table, ids=ids, rows=rows)
    assert function.after["table"][1].tolist() == [384, 384]
    (function := formula("table[ids] + table[0]", **ROWS))(table=table, ids=ids)
    assert function.gradients(rows)[0].tolist() == [[384, 384], [384, 384], [0, 0]]
    function(table=table.float(), ids=torch.arange(384) % 3)
    noise = torch.randn(384, 2)
    assert torch.equal(function.gradients(noise)[0], function.gradients(noise)[0])


def test_sorts_and_scatters_of_new_sizes_share_a_plan(formula, monkeypatch):
    from opgen_runtime.launch.program import Program

    plans, plan = [], Program._plan
    monkeypatch.setattr(Program, "_plan", lambda *arguments: plans.append(1) or plan(*arguments))
    ordering, adding = formula("x.sort(-1)[0]"), formula("table.index_add_(0, ids, rows)", **ROWS)
    for count in range(35, 47, 2):
        x, ids, table = torch.randn(2, count), torch.arange(count) % 5, torch.randn(5, 2)
        assert torch.equal(ordering(x=x), x.sort(-1)[0])
        adding(table=table, ids=ids, rows=x.t())
        torch.testing.assert_close(adding.after["table"].cpu(), table.index_add(0, ids, x.t()))
    assert len(plans) <= 4


def test_empty_tensors_whose_dimensions_do_not_merge(formula):
    x = torch.ones(2, 0, 7, 7)
    assert formula("x.topk(2).indices | i, x.sum(-1) - y")(x=x, i=x[..., :2].int(), y=torch.ones(7))[1].shape == (
        2,
        0,
        7,
    )


@pytest.mark.parametrize("text", ["{}.sum(-1)", "{}[:, 1:].sum(-1)", "({}.sum(-1, True) + y @ y.T)[:, 0]"])
def test_a_weighted_sum_of_nothing_is_zero(formula, text):
    weighted = formula(text.format("(x.softmax(-1) * y)"), **dict.fromkeys("xy", "float[rows, width]"))
    assert weighted(x=torch.ones(3, 0), y=torch.ones(3, 0)).tolist() == [0, 0, 0]


def test_the_best_one_of_a_single_row(formula):
    assert formula("x.topk(1)[0] * 2", x="float[width]")(x=tensor([1.0, 5, 3])).tolist() == [10]


def test_shape_has_no_dimension_that_the_tensor_lacks(formula):
    assert formula("x.sum(-1).cumsum(-1)[..., None] + (x * 2).view(*x.shape)")(x=torch.ones(4)).shape == (4,)


def test_dtypes_that_would_give_another_value_than_torch(formula):
    with pytest.raises(Unsupported, match="must be declared"):
        formula("(p + q) * 2")(p=tensor([True]), q=tensor([True]))
    with pytest.raises(Unsupported, match="does not fit"):
        formula("x += y")(x=tensor([1]), y=tensor([0.5]))


@pytest.mark.parametrize(
    "other", [tensor([200], dtype=torch.uint8), tensor(100, dtype=torch.uint8), tensor(100)], ids=str
)
def test_undeclared_integers_that_would_wrap_elsewhere_are_left_to_torch(formula, other):
    with pytest.raises(Unsupported, match="declared under `tensors`"):
        formula("(x * y) // 3")(x=tensor([100], dtype=torch.int8), y=other)


@pytest.mark.parametrize(
    "scores",
    [
        "(x / 0.7).softmax(-1)",
        "x.log_softmax(-1)",
        "x.sigmoid()",
        "silu(x) * 3 + 1",
        "x / x.norm(dim=-1, keepdim=True)",
    ],
)
@pytest.mark.parametrize("third", ["p.topk(3).values[:, -1:]", "p.sort(descending=True).values[:, 2, None]"])
def test_a_threshold_that_is_one_of_the_values_keeps_that_value(formula, scores, third):
    x = torch.randn(60, 21, generator=torch.Generator().manual_seed(0))
    kept, above = formula(f"p = {scores}\nthird = {third}\np >= third, p > third", x="float[rows, width]")(x=x)
    assert kept.sum(-1).tolist() == [3] * 60 and above.sum(-1).tolist() == [2] * 60


@pytest.mark.parametrize("block", [0, 16])
def test_a_value_that_two_launches_need_equals_itself(formula, block):
    x = torch.randn(5, 75, generator=torch.Generator().manual_seed(0))
    text = "p = x.softmax(-1)\nrunning = p.cumsum(-1)\np == p.amax(0), running >= running[:, -1:], sqrt(p.amax(0) - p)"
    is_peak, is_last, distances = formula(text, block, x="float[rows, width]")(x=x)
    assert is_peak.any(0).all() and is_last[:, -1].all() and (distances.amin(0) == 0).all()

    peaks = formula("x.softmax(-1).amax(0)", block, x="float[rows, width]")
    expected = torch.autograd.grad(x.requires_grad_().softmax(-1).amax(0), x, incoming := torch.arange(75.0))
    peaks(x=x.detach())
    torch.testing.assert_close(peaks.gradients(incoming)[0], expected[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("width", [24, 48])
def test_the_largest_of_a_group_equals_itself_in_another_layout(formula, width):
    x = torch.randn(6, width, generator=torch.Generator().manual_seed(0))
    groups = "g = (x - x.mean(-1, True)).unflatten(-1, (-1, 2))\n"
    text = groups + "(g == g.amax(-1, True)).flatten(-2)[1:].sum(-1)"
    assert formula(text, x="float[m, n]")(x=x).tolist() == [width // 2] * 5

    text = groups + "h = (g / (g.abs().amax(-1, True) + 1)).flatten(-2).unflatten(0, (2, -1))\n"
    text += "(h * rsqrt(h.var(1, keepdim=True, unbiased=False) + 1)).flatten(0, 1)"
    scaled, wide = formula(text, x="float[m, n]"), x.double().requires_grad_()
    (expected,) = torch.autograd.grad(execute(text, {"x": wide}, {}), wide, x.flip(0).double())
    scaled(x=x)
    assert_close(scaled.gradients(x.flip(0))[0], expected.tolist())


@pytest.mark.parametrize(
    "text",
    [
        "F.pad(x[:, 1:], (0, 1)).cumsum(0).amax(0)",
        "F.layer_norm(x, (n,)).amax()",
        "(x.t() @ x / 6).softmax(-1).t().flip(-1).amax(-1)",
    ],
)
@pytest.mark.parametrize("dialect", [("plain", 16), ("warps", 8), ("warps", 16)], ids=str)
def test_the_backward_finds_the_forwards_extreme(text, dialect):
    x = torch.randn(6, 44, generator=torch.Generator().manual_seed(0))
    kernel = Compiled(text, {"x": "float[m, n]"}, "Tensor x").kernel(*dialect)
    options = {"saved": {}} if can_save(kernel) else {}
    moved, wide = x.to(device_of(kernel)), x.double().requires_grad_()
    (expected,) = torch.autograd.grad(execute(text, {"x": wide}, {"n": 44}).sum(), wide)

    out = kernel.forward(moved, **options)

    assert_close(kernel.backward((True,), torch.ones_like(out), moved, **options)[0], expected.tolist())
