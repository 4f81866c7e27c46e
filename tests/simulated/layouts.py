"""Layouts, broadcasts and long rows, beside float64. `test_layouts.py` has the specs.

They also run on a real GPU. Beside the stand-in, the chip's figures shrink so that short rows take the same paths.
"""

import importlib
import math
import random
from dataclasses import replace

import pytest
import torch
import triton
import triton.language as tl
from standin import DEVICE, assert_close, assert_equal, draw, exact
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

from opgen_runtime.launch import layout
from opgen_runtime.launch.launcher import Launch
from opgen_runtime.launch.program import Program
from opgen_runtime.launch.warps import looped
from opgen_runtime.launch.warps.walk import pair_of

IS_REAL = DEVICE == "cuda"
LONG = 300_000 if IS_REAL else 700  # elements, of a row that programs share
REFERENCES = {
    "gate": lambda x, y, z: x * y.sigmoid() + z,
    "gated_total": lambda x, y, z: (x * y.sigmoid() + z).tanh().logsumexp(-1),
    "joined": torch.add,
    "norm": lambda x, w: x * (x.square().mean(-1, keepdim=True) + 0.5).rsqrt() * w,
    "soft": lambda x: x.softmax(-1),
    "soft_down": lambda x, w: (x * w).softmax(-2),
    "total": lambda x: x.sum(-1),
    "total_down": lambda x: x.sum(-2),
    "total_of_all": torch.sum,
    "area_total": lambda x, y: (x * y).sum((-2, -1)),
    "spread": lambda x: x.var(-1),
    "spread_of_two": lambda x: functional.layer_norm(x, x.shape[-2:]),
    "channel_bias": lambda x, w: x * w[:, None, None],
    "halves": lambda x, w: torch.cat([(x * w).chunk(2, -1)[1], -(x * w).chunk(2, -1)[0]], -1),
    "group_norm": lambda x, w, unit: functional.group_norm(x.contiguous(), len(unit), w) + 0 * unit.sum(),
}


def operator(name):
    module = importlib.import_module(f"ops.{name}.kernel.cuda")
    if not IS_REAL and module.TARGET.tiling.warp > 2:
        small = {"block": 64, "capacity": 128, "longest_sweep": 64, "cached_row": 1024, "elements_per_warp": 16}
        tilings = {"tiling": module.TARGET.tiling, "backward_tiling": module.TARGET.backward_tiling}
        module.TARGET = replace(module.TARGET, **{key: replace(item, warp=2, **small) for key, item in tilings.items()})
    return getattr(importlib.import_module(f"ops.{name}"), name)


def laid_out(shape, order, seed=0):
    """With its dimensions in that order in memory, outermost first."""
    return draw(*(shape[axis] for axis in order), seed=seed).permute(*map(list(order).index, range(len(shape))))


def compare(name, *inputs):
    inputs = [item.detach().requires_grad_() for item in inputs]
    wide = list(map(exact, inputs))
    out, expected = operator(name)(*inputs), REFERENCES[name](*wide)
    grad = draw(*out.shape, seed=9) if out.dim() else draw(1, seed=9)[0]
    found = [out, *torch.autograd.grad(out, inputs, grad)]
    for actual, wanted in zip(found, [expected, *torch.autograd.grad(expected, wide, exact(grad))], strict=True):
        assert_close(actual, wanted, rtol=1e-4, atol=2e-5 * max(float(wanted.detach().abs().max()), 1e-3))


class Computing(TorchDispatchMode):
    """Notes the operators of torch's that move data."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.seen += [] if "empty" in str(function) or "promote" in str(function) else [str(function)]
        return function(*arguments, **options or {})


def assert_only_kernels(name, *inputs):
    backend, grad = importlib.import_module(f"ops.{name}.kernel.cuda"), torch.ones_like(operator(name)(*inputs))
    with Computing() as computing:
        backend.forward(*inputs)
        backend.backward((True,) * len(inputs), grad, *inputs)
    assert not computing.seen


@pytest.mark.parametrize("seed", range(8))
def test_any_order_and_broadcast_of_six_dimensions_needs_no_operator_of_torch(seed):
    chance, shape = random.Random(seed), (2, 3, 2, 2, 3, 8 + seed % 2)
    shapes = [shape, *(tuple(size if chance.random() < 0.6 else 1 for size in shape) for _ in range(2))]
    x, y, z = (laid_out(item, chance.sample(range(6), 6), place) for place, item in enumerate(shapes))
    for name, inputs in (("gate", (x, y, z)), ("norm", (x, y)), ("soft_down", (x, y))):
        compare(name, *inputs)
        assert_only_kernels(name, *inputs)


@pytest.mark.parametrize("other", [(), (40,), (3, 1, 40), (1, 50, 40), (3, 50, 1), (3, 1, 1), (1, 50, 1)])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_the_gradient_of_each_broadcast(other, order):
    x, y = laid_out((3, 50, 40), order), draw(math.prod(other), seed=1).view(other)
    compare("gate", x, y, draw(40, seed=2))
    compare("norm", x, y)


@pytest.mark.parametrize("other", [(1, 40), (7, 1)])
def test_a_small_gradient_is_summed_in_one_launch(other, monkeypatch):
    x, y, planned, start = draw(7, 40), draw(*other, seed=1), [], Launch.__init__
    monkeypatch.setattr(Launch, "__init__", lambda *arguments: planned.append(start(*arguments)))
    compare("gate", x, y, draw(7, 40, seed=2))
    assert len(planned) == 2  # with the forward's


@pytest.mark.parametrize("shape", [(2, 3, 8), (2, 3, 6), (2, 3, LONG // 32 * 8)])
def test_a_broadcast_inside_a_row_of_two_dimensions(shape):
    compare("area_total", draw(*shape), draw(3, 1, seed=1))


def test_tensors_whose_strides_are_each_others_in_reverse():
    """Compiled by Triton 3.6, they can come to share one copy of `layout.offset`."""
    x, y, z = draw(3, 15, 2048 if IS_REAL else 48), draw(3, 1, 1, seed=1), draw(1, 15, 1, seed=2)
    compare("gated_total", x, y, z)
    compare("gated_total", x, z, y)


@triton.jit
def store_number(out_pointer, pair):
    tl.store(out_pointer, layout.number(pair))


@pytest.mark.parametrize("number", [0, 5, 24, 2**30, 2**31 - 8, 2**31, 2**31 + 4096, 2**33 + 8])
def test_a_kernel_reads_a_size_of_any_width(number):
    out = torch.zeros(1, dtype=torch.int64, device=DEVICE)
    store_number[(1,)](out, pair_of(number, 8))
    assert out.item() == number


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["dense", "channels last"])
@pytest.mark.parametrize("area", [(4, 8), (3, 5)])
def test_declared_operands(order, area):
    x, w = laid_out((2, 6, *area), order), draw(6, seed=1)
    compare("channel_bias", x, w)
    assert_only_kernels("channel_bias", x, w)
    compare("group_norm", x, w, draw(2))
    compare("spread_of_two", x)
    compare("halves", x.movedim(1, -1), w)


@pytest.mark.parametrize("name", ["soft", "total", "spread", "total_of_all"])
@pytest.mark.parametrize("columns", [LONG, LONG // 3 + 1])
def test_rows_that_programs_share(name, columns):
    compare(name, draw(2, columns) + 3)
    compare(name, laid_out((20, columns // 8), (1, 0)) + 3)


def test_reductions_along_a_strided_dimension():
    compare("total_down", draw(2, LONG // 4, 20))
    compare("soft_down", draw(LONG // 4, 20), draw(20, seed=1))


def test_a_part_of_nothing_but_minus_infinity_spoils_no_row():
    x = torch.randn(3, LONG, generator=torch.Generator().manual_seed(0))
    x[0, :-1], x[1], x[2, LONG // 2] = -math.inf, -math.inf, math.nan
    assert_close(operator("soft")(x.to(DEVICE)), x.softmax(-1))


def test_a_variance_in_one_pass_keeps_its_digits():
    x = draw(2, LONG)
    x[0] += 5000
    x[1, 0] = 1e4  # the shift by the first element is then far from the mean
    assert_close(operator("spread")(x), exact(x).var(-1), rtol=2e-5, atol=0)


@pytest.mark.parametrize("columns", [LONG, LONG // 7])
def test_the_first_extreme_wins_and_nan_beats_all(columns):
    x = torch.randint(-3, 4, (6, columns), generator=torch.Generator().manual_seed(0)).float()
    x[1, -1], x[2, [5, columns - 9]], x[3], x[4] = 9, math.nan, -math.inf, 0.0
    x[4, ::2] = -0.0
    for values in (x, x[[0, 1, 5]].long()):
        largest, least = operator("best")(values.to(DEVICE))
        assert_equal(largest, values.argmax(-1))
        assert_equal(least, values.argmin(-1))


@pytest.mark.parametrize("name", ["soft", "spread", "norm"])
@pytest.mark.parametrize(
    "columns", [15, 24, 100, 129, 300, 768, 1026, 2000, 5000, 40000, LONG] if IS_REAL else [24, 100, LONG]
)
def test_the_bits_of_a_row_do_not_depend_on_its_batch(name, columns):
    x, rest = draw(30_000_000 // columns if IS_REAL else 5, columns), [draw(columns, seed=1)] * (name == "norm")
    whole = operator(name)(x, *rest)
    for rows in (1, 3):
        assert torch.equal(operator(name)(x[-rows:].clone(), *rest), whole[-rows:])


@pytest.mark.parametrize("columns", [100, 300, 700, 1026, 5000] if IS_REAL else [24, 50, 128])
def test_the_gradient_of_a_row_beside_a_weight_does_not_depend_on_its_batch(columns):
    x, incoming = (draw(3000 if IS_REAL else 9, columns, seed=seed) for seed in (0, 2))
    weight = draw(columns, seed=1).requires_grad_()

    def gradient(rows):
        own = x[-rows:].clone().requires_grad_()
        return torch.autograd.grad(operator("norm")(own, weight), (own, weight), incoming[-rows:].clone())[0]

    whole = gradient(len(x))
    for rows in (1, 3):
        assert torch.equal(gradient(rows), whole[-rows:])


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("columns", [23, 80, 256, 473, 1024] if IS_REAL else [23, 32])
def test_a_tiny_call_takes_more_programs_and_gives_the_same_bits(columns, is_transposed, monkeypatch):
    shape, heights, start = (3000 if IS_REAL else 24, 8, columns), [], Launch.__init__
    x, y = draw(*shape), laid_out(shape, (0, 2, 1) if is_transposed else (0, 1, 2), 1)

    def noting(launch, *arguments):
        start(launch, *arguments)
        heights.append(launch.options["ROWS"])

    monkeypatch.setattr(Launch, "__init__", noting)
    whole, alone = operator("norm")(x, y), operator("norm")(x[-1:], y[-1:])
    assert heights[0] > heights[1] or (IS_REAL and heights[0] == heights[1])
    assert torch.equal(alone, whole[-1:])
    assert_close(alone, REFERENCES["norm"](exact(x[-1:]), exact(y[-1:])))


@pytest.mark.parametrize("shape", [(2, 40, 24), (2, 40, LONG // 4)], ids=["resident", "in passes"])
def test_a_transposed_operand_changes_hands(shape):
    x, y = draw(*shape), laid_out(shape, (0, 2, 1), 1)
    compare("gated_total", x, y, draw(shape[-1], seed=2))


def test_programs_that_share_the_threads_of_a_row_give_its_bits(monkeypatch):
    x, stripes, start = draw(300 if IS_REAL else 3, 100_000 if IS_REAL else 200), [], Launch.__init__

    def noting(launch, *arguments):
        start(launch, *arguments)
        stripes.append(launch.options["STRIPES"])

    monkeypatch.setattr(looped, "_SLOW_ROW", 0)
    monkeypatch.setattr(Launch, "__init__", noting)
    x[-1, :150] = -math.inf
    whole, alone = operator("soft")(x), operator("soft")(x[-1:].clone())
    assert stripes[0] == 1 < stripes[1]
    assert torch.equal(alone, whole[-1:])
    assert_close(alone, exact(x[-1:]).softmax(-1))


@pytest.mark.parametrize("columns", [24, 200, LONG])
def test_extremes_keep_nan(columns):
    x = torch.randn(4, columns, generator=torch.Generator().manual_seed(0))
    x[0, 0], x[1, -1], x[2] = math.nan, math.nan, -math.inf
    for values in (x, x.T.contiguous().T):
        for found, wanted in zip(operator("extremes")(values.to(DEVICE)), (x.amax(-1), x.amin(-1)), strict=True):
            assert_close(found, wanted, rtol=0, atol=0)


def test_tensors_that_run_in_three_directions():
    x, y = laid_out((3, 32, 5, 12), (3, 0, 2, 1)), laid_out((3, 32, 5, 12), (1, 0, 3, 2), 1)
    compare("gate", x, y, draw(32, 1, 1, seed=2))
    compare("norm", x, y)


@pytest.mark.parametrize("shape", [(37, 5, 16), (37, 5, 19)])
def test_two_directions_of_which_one_or_none_is_a_multiple_of_a_sector(shape):
    compare("soft_down", laid_out(shape, (2, 1, 0)), draw(1, seed=1))


def test_a_gradient_that_equals_the_incoming_one_is_not_copied():
    x, y, grad = draw(3, 8, requires_grad=True), draw(8, requires_grad=True), draw(3, 8, seed=1)
    found = torch.autograd.grad(operator("joined")(x, y), (x, y), grad)
    assert found[0].data_ptr() == grad.data_ptr()
    assert_close(found[1], exact(grad).sum(0))


@pytest.mark.parametrize("name", ["total", "total_down", "total_of_all"])
@pytest.mark.parametrize("shape", [(5, 8), (2, 3, 5, 8), (3, 1, 1)])
def test_the_gradient_of_a_sum_is_a_view_unless_a_leaf_could_keep_it(name, shape):
    x = draw(*shape, requires_grad=True)
    out = operator(name)(x)
    grad = draw(out.numel() + 1, seed=1)[1:].view(out.shape[::-1]).permute([*range(out.dim())][::-1])
    (found,) = torch.autograd.grad(out, x, grad)
    assert_close(found, torch.autograd.grad(REFERENCES[name](wide := exact(x)), wide, exact(grad))[0])
    assert (found.data_ptr() == grad.data_ptr()) == (out.numel() < x.numel())


def test_equal_gradients_stay_apart_where_torchs_do():
    x, y, w = draw(8, requires_grad=True), draw(8, requires_grad=True), draw(2, 4, seed=1)
    for _ in range(3):  # each leaf keeps the first gradient's memory, and adds to it
        operator("apart")(x=x.view(2, 4), y=y.view(2, 4), w=w).sum().backward()
    assert_close(x.grad, 3 * exact(w).flatten())


def test_a_backward_is_seen_by_what_starts_to_watch_after_the_forward():
    x, w, grad = draw(3, 8, requires_grad=True), draw(8, seed=1), draw(3, 8, seed=2)
    out, wide = operator("norm")(x, w), exact(x)
    (expected,) = torch.autograd.grad(REFERENCES["norm"](wide, exact(w)), wide, exact(grad))

    def backward(incoming):
        return torch.autograd.grad(out, x, incoming, retain_graph=True)[0]

    assert_close(make_fx(backward)(torch.ones_like(grad))(grad), expected)
    with forward_ad.dual_level():
        assert_close(forward_ad.unpack_dual(backward(forward_ad.make_dual(w.expand(3, 8).clone(), grad)))[1], expected)


def test_a_count_past_32_bits(monkeypatch):
    """The interpreter would take hours to add so many ones, so there each row is given its sum."""
    rows, columns, start = 3 * 2**14, 2**16, Launch.start

    def with_known_rows(launch, grid, operands, *rest):
        is_first = "forward_1" in launch.kernel.__name__
        return operands[1].fill_(columns) if is_first else start(launch, grid, operands, *rest)

    if not IS_REAL:
        monkeypatch.setattr(Launch, "start", with_known_rows)
    ones = torch.ones(columns, device=DEVICE).expand(rows, columns)
    assert importlib.import_module("ops.mean_of_all").mean_of_all(ones).item() == pytest.approx(1, rel=1e-4)


def test_functions_keep_their_accuracy():
    roots = torch.arange(0, 90_000, 301, dtype=torch.float64) * math.pi / 2  # of the waves, also the library's far ones
    sizes = [torch.logspace(-30, 30, 200), torch.linspace(0, 6, 700), torch.linspace(6, 87, 100), roots.float()]
    sizes = torch.cat([*sizes, torch.tensor([math.inf, math.nan])])
    x, functions = torch.cat([sizes, -sizes]), (torch.tanh, torch.erf, torch.sigmoid, torch.sin, torch.cos)
    for found, function in zip(operator("waves")(x.to(DEVICE)), functions, strict=True):
        assert_close(found, function(x.double()), rtol=1e-5, atol=1e-38)
        at_zero, wanted = found.cpu()[x == 0], function(x[x == 0])
        assert torch.equal(at_zero, wanted)
        assert torch.equal(at_zero.signbit(), wanted.signbit())
        assert found.nan_to_num().abs().max() == 1


def test_the_rest_of_a_division_is_exact():
    sizes = torch.tensor([0, 1e-44, 1.2e-38, 3e-20, 0.1, 1, 5, 5.34375, 8388609, 7e19, 3e38, math.inf, math.nan])
    x, y = torch.cartesian_prod(*[torch.cat([sizes, -sizes])] * 2).T.contiguous()
    floored, truncated, quotient = operator("rests")(x.to(DEVICE), y.to(DEVICE))
    # In float32, the CPU's own kernels overflow on the way.
    assert_equal(floored, x.double() % y.double())
    assert_equal(truncated, x.double().fmod(y.double()))
    assert_close(quotient, x.double() // y.double(), rtol=1e-6, atol=0)
    assert [quotient[(x == top) & (y == bottom)].item() for top, bottom in [(5, 0.1), (8388609, 1)]] == [49, 8388609]


def test_a_whole_quotient_is_not_cut_to_the_one_below():
    y = torch.arange(1, 2000, device=DEVICE) / 16
    for whole in (1, 3, 7):
        assert all(found.eq(whole).all() for found in operator("cut")(y * whole, y))


def test_new_token_counts_share_a_plan_and_are_still_checked(monkeypatch):
    plans, plan = [], Program._plan
    monkeypatch.setattr(Program, "_plan", lambda *arguments: plans.append(1) or plan(*arguments))
    x, w = draw(2, 70, 48), draw(48, seed=1)
    for tokens in range(30, 70):
        assert_close(operator("norm")(x[:, :tokens], w), REFERENCES["norm"](exact(x[:, :tokens]), exact(w)))
    assert len(plans) <= 6
    with pytest.raises(RuntimeError):
        operator("norm")(x[:, :50], draw(49, 48))
