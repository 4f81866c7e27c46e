"""Kernels whose tiles have 32 elements. `test_triton_passes.py` has the specs."""

import importlib
import math

import pytest
import torch
from standin import DEVICE, assert_close, draw, exact, only_on
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, ReduceOps

from opgen_runtime.launch import row_tiles, sorting
from opgen_runtime.launch.warps import flat, launches
from opgen_runtime.target import Tiling

REFERENCES = {
    "soft": lambda x: x.softmax(-1),
    "log_soft": lambda x: x.log_softmax(-1),
    "log_total": lambda x: peak(x) + (x - peak(x)).exp().sum(-1, keepdim=True).log(),
    "shifted": lambda x: (x - peak(x)).exp(),
    "shifted_total": lambda x: (x - peak(x)).exp().sum(-1, keepdim=True),
    "weighted": lambda x, y: (x.softmax(-1) * y).sum(-1, keepdim=True),
    "crossed": lambda x, y: (y - peak(x)).exp().sum(-1, keepdim=True),
    "offset": lambda x, y: (x - peak(x) + y).exp().sum(-1, keepdim=True),
    "scaled": lambda x, y, w: torch.rms_norm(x + y, x.shape[-1:], eps=0.5) * w,
    "centred": lambda x, w: torch.layer_norm(x, w.shape, w, eps=0.5),
    "gated": lambda x, w: torch.where(x.sum(-1, keepdim=True) > 0, x * w, x * x),
    "relative": lambda x, y: (x / peak(x)).sum(-1, keepdim=True) * y,
    "biased": lambda x, w: x * w,
    "lookup": torch.embedding,
}
SHIFTED = ["soft", "log_soft", "log_total", "shifted", "shifted_total", "weighted", "crossed"]


def peak(x):
    return x.amax(-1, keepdim=True)


def operator(name):
    return getattr(importlib.import_module(f"ops.{name}"), name)


def compare(name, *inputs):
    """The result and every gradient, beside float64's."""
    inputs = [item.requires_grad_(item.is_floating_point()) for item in inputs]
    wide = [exact(item) if item.requires_grad else item.cpu() for item in inputs]
    out, expected = operator(name)(*inputs), REFERENCES[name](*wide)
    assert_close(out, expected)
    grad = draw(*out.shape, seed=9)
    out.backward(grad)
    expected.backward(exact(grad))
    for item, reference in zip(inputs, wide, strict=True):
        if item.requires_grad:
            assert_close(item.grad, reference.grad)


@pytest.fixture(autouse=True)
def few_threads(monkeypatch):
    """So that each has several elements of even these tiles."""
    monkeypatch.setattr(Tiling, "warp", property(lambda tiling: 2, lambda tiling, threads: None))


@pytest.fixture(autouse=True)
def masked_sums(monkeypatch):
    """The kernels that both loaded under a mask and summed, which P800 gets wrong."""
    faulty, seen = [], set()

    def noting(owner, name, event, happens):
        original = getattr(owner, name)

        def call(self, *arguments, **options):
            if happens(*arguments):
                seen.add(event)
            return original(self, *arguments, **options)

        monkeypatch.setattr(owner, name, call)

    def launch(self, *arguments, run=GridExecutor.__call__, **options):
        seen.clear()
        run(self, *arguments, **options)
        if seen == {"masked", "sum"}:
            faulty.append(self.fn.__name__)

    noting(InterpreterBuilder, "create_masked_load", "masked", lambda pointers, mask, *rest: not mask.data.all())
    noting(ReduceOps, "sum", "sum", lambda values: True)
    monkeypatch.setattr(GridExecutor, "__call__", launch)
    return faulty


@pytest.mark.parametrize("name", SHIFTED)
@pytest.mark.parametrize("width", [20, 75, 76])
def test_a_maximum_that_grows_from_chunk_to_chunk(name, width):
    x = draw(2, width) + torch.linspace(0, 8, width).to(DEVICE)
    compare(name, *[x, draw(2, width, seed=1)][: REFERENCES[name].__code__.co_argcount])


@pytest.mark.parametrize("name", SHIFTED)
@pytest.mark.parametrize("width", [20, 75])
def test_nan_and_infinity_anywhere_in_a_row(name, width):
    x = torch.randn(6, width, generator=torch.Generator().manual_seed(0))
    x[0, :-2] = x[1] = -math.inf
    x[2, -1], x[3, 0], x[4, -3] = math.nan, math.nan, math.inf
    x[5, :-1] -= 1000  # so that what was summed before the last element rescales to nothing
    inputs = [x.to(DEVICE), draw(6, width, seed=1)][: REFERENCES[name].__code__.co_argcount]
    expected = REFERENCES[name](*(item.cpu() for item in inputs))
    torch.testing.assert_close(operator(name)(*inputs).cpu(), expected, equal_nan=True)


@pytest.mark.parametrize("shape", [(7, 5), (7, 40), (2, 3, 33)])
def test_a_shared_weight_gets_each_row_once(monkeypatch, shape):
    for module in (row_tiles, launches):  # so that few rows already make tall tiles and looping programs
        monkeypatch.setattr(module, "PARTIAL_SUMS", 2)
    x = draw(*shape) if len(shape) == 2 else draw(3, 2, 33).transpose(0, 1)
    compare("scaled", x, draw(*shape, seed=1), draw(shape[-1], seed=2))
    for name in ("centred", "gated"):
        compare(name, x.detach(), draw(shape[-1], seed=2))


@pytest.mark.parametrize("weight", [(7, 40), (7, 1)])
def test_long_rows_whose_gradients_need_no_sum_over_rows(weight):
    compare("scaled", draw(7, 40), draw(7, 40, seed=1), draw(*weight, seed=2))


def test_an_offset_that_cancels_the_shift_does_not_overflow_before_the_maximum_is_known():
    x = torch.full((1, 75), -100.0).index_fill(1, torch.tensor(74), 0).to(DEVICE)
    assert operator("offset")(x, -x).item() == 75


def test_a_sum_that_its_author_scaled_does_not_overflow_in_the_backward():
    compare("relative", (draw(2, 75).abs() + 1) * 1e37, draw(2, 75, seed=1))


def test_leaves_that_share_one_stored_gradient_accumulate_apart():
    x, y, w = (draw(*shape, seed=seed, requires_grad=True) for seed, shape in enumerate([(3, 8), (3, 8), (8,)]))
    operator("scaled")(x, y, w).sum().backward()
    before = y.grad.clone()
    x.sum().backward()
    assert torch.equal(y.grad, before)
    assert_close(x.grad, exact(before) + 1)


@pytest.mark.parametrize("rows", [7, 900])
def test_a_frequent_index_is_summed_in_runs(rows):
    ids = torch.tensor([0] * 5 + [1] * 100 + [2] * 23 + [4] * 64 + [5] * 31)
    shuffled = ids[torch.randperm(len(ids), generator=torch.Generator().manual_seed(0))]
    compare("lookup", draw(rows, 3), shuffled.to(DEVICE))


@only_on("cuda")
@pytest.mark.parametrize("rows", [5, 300])
@pytest.mark.parametrize("count", [1, 15, 16, 32, 47, 63, 64])
def test_indices_are_sorted_across_chunks(monkeypatch, rows, count):
    monkeypatch.setattr(sorting, "_CHUNK_BITS", 4)
    monkeypatch.setattr(sorting, "_MOST_CHUNKS", 4)
    ids = (rows ** torch.rand(count, generator=torch.Generator().manual_seed(count))).long() - 1
    ids[-1] = rows - 1
    compare("lookup", draw(rows, 3), ids.to(DEVICE))


@only_on("cuda")
@pytest.mark.parametrize("width", [1, 3, 8, 17, 19, 20, 21, 24, 28, 31, 32])
@pytest.mark.parametrize("narrow", [0, 32], ids=["whole", "folded"])
def test_a_row_that_ends_anywhere_in_its_tile(monkeypatch, width, narrow):
    monkeypatch.setattr(flat, "NARROW_ROW", narrow)
    monkeypatch.setattr(flat, "_STRIP_THREADS", 1)
    monkeypatch.setattr(flat, "_SHORTEST_STRIP", 16)
    rows = 3 + bool(narrow)  # a plan is kept for each shape
    compare("soft", draw(rows, width))
    compare("centred", draw(rows, width), draw(width, seed=1))


@only_on("p800-kunlunxin")
@pytest.mark.parametrize("shape", [(5, 3), (3, 40), (2, 96), (1, 1)])
def test_no_kernel_sums_after_a_masked_load(masked_sums, shape):
    compare("soft", draw(*shape))
    compare("scaled", draw(*shape), draw(*shape, seed=1), draw(shape[-1], seed=2))
    compare("biased", draw(*shape), draw(shape[-1], seed=2))
    assert not masked_sums


@only_on("cuda")
def test_other_chips_do_sum_after_a_masked_load(masked_sums):
    compare("soft", draw(5, 3))
    assert masked_sums == ["soft_forward", "soft_backward"]
