"""Run beside the stand-in by test_ascend_kernels.py, in its workspace: the generated C++ against torch in float64."""

import importlib
import math
import random
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

MODEL = torch.npu.ascendc_model
PLATFORM = MODEL.chip["soc"]
DTYPES = [torch.float16, torch.bfloat16, torch.float32]
SHAPES = [(1, 1), (70, 1), (2, 9), (3, 5, 18), (0, 9), (301, 33), (150, 130), (7, 1000), (3, 7001), (2, 20011)]
CORES = [1, 3, 8, 40, 48]


def rows(function):
    return lambda x: function(x, -1, keepdim=True)


def layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + 1e-2) * weight + bias


REFERENCES = {
    "silu_mul": lambda x, y: F.silu(x) * y,
    "normalise": layer_norm,
    "extremes": lambda x: (x.softmax(-1), rows(torch.amax)(x) - rows(torch.amin)(x) + rows(torch.sum)(x)),
    "gated": lambda x, y: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1] + y,
}


def kernel(name):
    """The platform's module, so that no call can go round the C++."""
    return importlib.import_module(f"ops.{name}.kernel.{PLATFORM}")


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_close(actual, exact, dtype, terms=1):
    assert (actual.dtype, actual.shape) == (dtype, exact.shape)
    finite = exact[exact.isfinite()].abs()
    floor = 2e-5 * float(finite.mean() if finite.numel() else 0) + (2e-6 * terms**0.5 if terms > 1 else 0) + 1e-7
    tolerance = {"rtol": torch.finfo(dtype).eps / 2 + 2e-5, "atol": floor}
    torch.testing.assert_close(actual.cpu().double(), exact, equal_nan=True, **tolerance)


def check(name, values, dtype, needs=None):
    needs = needs or [True] * len(values)
    theirs = [value.double().requires_grad_() for value in values]
    ours = [value.to("npu") for value in values]
    expected = as_tuple(REFERENCES[name](*theirs))
    for actual, exact in zip(as_tuple(kernel(name).forward(*ours)), expected, strict=True):
        assert_close(actual, exact.detach(), dtype, values[0].shape[-1] if name != "silu_mul" else 1)
    incoming = [(torch.rand(result.shape) - 0.5).to(dtype) for result in expected]
    wanted = torch.autograd.grad(expected, theirs, [grad.double() for grad in incoming])
    gradients = kernel(name).backward(tuple(needs), *(grad.to("npu") for grad in incoming), *ours)
    for needed, value, actual, exact in zip(needs, values, gradients, wanted, strict=True):
        if needed:
            assert_close(actual, exact, value.dtype, max(values[0].numel() / max(value.numel(), 1), 100))
        else:
            assert actual is None
    return gradients


@pytest.fixture(autouse=True)
def same_draws_and_chip():
    torch.manual_seed(0)
    cores, ub_size = MODEL.cores, MODEL.ub_size
    yield
    MODEL.cores, MODEL.ub_size = cores, ub_size


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", REFERENCES)
def test_shapes_dtypes_and_core_counts(name, shape):
    generator = random.Random(f"{name} {shape} {PLATFORM}")
    others = {"silu_mul": 1, "normalise": 2, "extremes": 0, "gated": 1}[name]
    first = (*shape[:-1], 2 * shape[-1]) if name == "gated" else shape
    for dtype in DTYPES:
        MODEL.cores = generator.choice(CORES)
        partial = [generator.choice([1, size]) for size in shape]
        shapes = [generator.choice([shape, shape[-1:], (*shape[:-1], 1), (), partial]) for _ in range(others)]
        values = [(torch.rand(size) * 4 - 2).to(dtype) for size in (first, *shapes)]
        check(name, values, dtype, [generator.random() < 0.8 for _ in values])


@pytest.mark.parametrize("other", [(70, 300), (300,), (70, 1), ()], ids=str)
@pytest.mark.parametrize("width", [1, 60], ids=["short", "long"])
def test_each_broadcast_on_each_path_sums_in_a_fixed_order(other, width):
    x = torch.rand(70 if width == 1 else 3, 300 * width).bfloat16()
    y = torch.rand([{70: len(x), 300: x.shape[1]}.get(size, size) for size in other]).bfloat16()
    runs = []
    for _ in range(2):
        torch.manual_seed(1)
        runs.append(check("silu_mul", [x, y], torch.bfloat16)[1].cpu())
    assert torch.equal(*runs)


def test_a_gradient_of_many_rows_is_summed_in_float32():
    x, ones = torch.ones(5000, 16, dtype=torch.bfloat16, device="npu"), torch.ones(16).bfloat16().to("npu")
    MODEL.cores = 1
    assert (kernel("normalise").backward((False, False, True), x, x, ones, ones)[2].cpu() == 4992).all()


def test_a_row_of_a_million_columns():
    check("extremes", [torch.rand(1, 1048577) * 4 - 2], torch.float32)


@pytest.mark.parametrize("columns", [3, 200, 20011])
def test_nan_and_infinity_are_torchs(columns):
    x = torch.rand(6, columns) - 8
    x[4, :-1] = -math.inf  # whole chunks, which come before the maximum
    x[5, :-1] -= 1000
    for row, value in enumerate([math.nan, math.inf, -math.inf]):
        x[row, -1] = value
    x[3] = -math.inf
    for actual, exact in zip(kernel("extremes").forward(x.to("npu")), REFERENCES["extremes"](x.double()), strict=True):
        assert_close(actual, exact, torch.float32)


def test_mixed_dtypes_round_once():
    check("silu_mul", [torch.rand(5, 33).half(), torch.rand(33)], torch.float32)
    check("silu_mul", [torch.rand(5, 33).half(), torch.tensor(1.0004, dtype=torch.float32)], torch.float16)


def test_a_rank_above_aclnns_limit():
    check("silu_mul", [torch.rand([2] * 10), torch.rand([2, 1] * 5)], torch.float32)


def test_the_tile_follows_the_ub_that_the_chip_reports():
    MODEL.ub_size = 20 << 10
    check("silu_mul", [torch.rand(9, 5000), torch.rand(5000)], torch.float32)
    MODEL.ub_size = 9 << 10
    with pytest.raises(RuntimeError, match="too little UB"):
        kernel("silu_mul").forward(*torch.rand(2, 8).to("npu"))


def test_composed_functions_keep_their_relative_error():
    sizes = torch.logspace(-30, 38, 4000)
    zeros = torch.arange(1, 2000) * (math.pi / 2)
    x = torch.cat([torch.linspace(-7, 7, 3001), zeros, sizes, -sizes, torch.tensor([math.inf, math.nan, 0.0])])
    sine, cosine, error = (result.cpu().double() for result in kernel("waves").forward(x.to("npu")))
    plain = x.abs() <= 1e5
    for actual, exact in ((sine, x.double().sin()), (cosine, x.double().cos())):
        torch.testing.assert_close(actual[plain], exact[plain], rtol=1e-5, atol=0)
        torch.testing.assert_close(actual, exact, rtol=0, atol=2e-6, equal_nan=True)
    torch.testing.assert_close(error, x.double().erf(), rtol=1e-5, atol=0, equal_nan=True)


def test_names_that_cpp_has_and_conditions_of_every_level():
    first, second, mask = torch.rand(70, 9) - 0.5, torch.rand(9), torch.rand(70, 1) > 0.3
    for scale in (-0.5, 2.0):
        actual = kernel("awkward").forward(first.to("npu"), second.to("npu"), mask.to("npu"), scale, 3)
        chosen = torch.where(first.sum(-1, keepdim=True) > 0, first, second).double()
        exact = torch.where(mask, chosen, 3 - math.exp(scale)) * (1 if scale > 0 else second.double())
        assert_close(actual, exact, torch.float32)


@pytest.mark.parametrize("width", [1, 9, 18, 7001, 70001])
def test_a_gather_is_exact(width):
    for dtype, index, count, cores in [
        (torch.float16, torch.int64, 5, 48),
        (torch.int64, torch.int32, 2, 3),
        (torch.bool, torch.int64, 1, 8),
    ]:
        MODEL.cores = cores
        table = torch.randint(0, 2 if dtype == torch.bool else 999, (11, width)).to(dtype)
        indices = torch.randint(0, 11, (count, 70 if width < 100 else 2), dtype=index)
        assert torch.equal(kernel("pick").forward(table.to("npu"), indices.to("npu")).cpu(), table[indices])


@pytest.mark.parametrize("index", [-1, 3, 1 << 40])
def test_a_bad_index_is_an_error_on_the_host_and_in_the_kernel(index):
    table, indices = torch.ones(3, 5).half(), torch.tensor([0, index])
    with pytest.raises(IndexError):
        kernel("pick").forward(table.to("npu"), indices.to("npu"))
    outputs = [torch.empty(2, 5).half(), torch.empty(0, dtype=torch.int32)]
    with pytest.raises(RuntimeError, match="trapped"):
        MODEL.load(Path("generated/ops/pick/ascendc").resolve())([table, indices], [], outputs)


@pytest.mark.parametrize(
    ("shapes", "reason"),
    [
        ([(2, 3), (4,), (2, 3)], "do not broadcast"),
        ([(2, 3, 4, 5), (2, 1, 4, 1), (2, 3, 4, 5)], "expand one first"),
        ([(2, 3), (2, 3), (2, 2)], "size of its result"),
    ],
)
def test_the_tiling_refuses_a_call_that_would_overrun(shapes, reason):
    *inputs, out = map(torch.zeros, shapes)
    with pytest.raises(RuntimeError, match=reason):
        MODEL.load(Path("generated/ops/silu_mul/ascendc").resolve())(inputs, [], [out])


@pytest.mark.parametrize("folder", ["silu_mul/ascendc", "gated/ascendc_grad", "awkward/ascendc", "pick/ascendc"])
def test_the_generated_unit_tests_pass(folder):
    outcomes = dict(MODEL.unit_tests(Path("generated/ops", folder).resolve()))
    assert len(outcomes) >= 4
    assert not any(outcomes.values()), outcomes
