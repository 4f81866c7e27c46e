"""The faults that tiled kernels are known for. `test_kernels.py` has the specs."""

import math
import random
from contextlib import contextmanager

import pytest
import torch
from standin import DEVICE, DTYPES, assert_close, assert_equal, draw, exact, tensor
from torch.nn import functional
from triton.runtime.interpreter import GridExecutor

from ops.capped import capped
from ops.embedding import embedding
from ops.lookup import lookup
from ops.scaled import scaled
from ops.silu_mul import silu_mul

HOST_AND_DEVICE = pytest.mark.parametrize("device", ["cpu", DEVICE], ids=["torch", "triton"])
PROGRAMS = 3  # in the specs of `capped` and `lookup`, whose tiles have 16 elements


def silu_times(x, y):
    return functional.silu(x) * y


@pytest.fixture
def launches(monkeypatch):
    """The number of programs, and the current device, of each launch."""
    seen, run = [], GridExecutor.__call__

    def launch(self, *arguments, **options):
        seen.append((math.prod(self.grid), getattr(torch, DEVICE).current_device()))
        return run(self, *arguments, **options)

    monkeypatch.setattr(GridExecutor, "__call__", launch)
    return seen


def compare(function, reference, *inputs, grad=None):
    """The result and the gradient of each floating input, beside float64's."""
    inputs = [item.detach().requires_grad_(item.is_floating_point()) for item in inputs]
    wide = [exact(item) if item.requires_grad else item.cpu() for item in inputs]
    out, expected = function(*inputs), reference(*wide)
    assert_close(out, expected)
    grad = draw(*out.shape, dtype=out.dtype, seed=9).to(out.device) if grad is None else grad
    found = torch.autograd.grad(out, [item for item in inputs if item.requires_grad], grad)
    wanted = torch.autograd.grad(expected, [item for item in wide if item.requires_grad], exact(grad))
    for gradient, expectation in zip(found, wanted, strict=True):
        assert_close(gradient, expectation)
    return out


@pytest.mark.parametrize(("x", "y"), [((301,), (301,)), ((37, 5), (5,)), ((3, 70), (3, 1)), ((4, 3, 19), (4, 1, 19))])
def test_a_capped_grid_still_covers_every_element(launches, x, y):
    for seed in (1, 2):  # the second call has a plan already
        compare(capped, silu_times, draw(*x, seed=seed), draw(*y))
    assert max(programs for programs, _ in launches) in range(2, PROGRAMS + 1)


@pytest.mark.parametrize(("rows", "width", "count"), [(20, 3, 70), (3, 70, 4)])
def test_a_capped_grid_still_gathers_every_row(launches, rows, width, count):
    indices = torch.randint(rows, (count,), generator=torch.Generator().manual_seed(0)).to(DEVICE)
    compare(lookup, lambda indices, table: table[indices], indices, draw(rows, width))
    assert max(programs for programs, _ in launches) in range(2, PROGRAMS + 1)


def test_more_rows_than_the_chip_has_programs():
    x, indices = draw(65537, 2), torch.arange(131072).remainder(7).to(DEVICE)
    assert_close(silu_mul(x, x[0]), silu_times(exact(x), exact(x)[0]))
    assert_equal(embedding(x, indices), x.cpu()[indices.cpu()])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(2, 9), (3, 126), (5, 1), (2, 3, 17), (8193,)])
def test_tails_are_right_with_nan_just_past_each_row(shape, dtype):
    padded = torch.full((*shape[:-1], shape[-1] + 1), torch.nan, dtype=dtype).to(DEVICE)
    x = padded[..., :-1].copy_(draw(*shape, dtype=dtype))
    compare(silu_mul, silu_times, x, draw(shape[-1], dtype=dtype, seed=1))


def strided(shape, chooser, device):
    """A tensor that broadcasts to `shape`, with its dimensions permuted, sliced and expanded at random."""
    shape = [size if chooser.random() < 0.8 else 1 for size in shape[chooser.choice([0, 0, 1]) :]]
    order = chooser.sample(range(len(shape)), len(shape))
    out = draw(*(2 * shape[axis] + 1 for axis in order), seed=chooser.randrange(99)).to(device)
    out = out.permute([order.index(axis) for axis in range(len(shape))])
    for axis, size in enumerate(shape):
        step = chooser.choice([0, 1, 1, 2])
        out = out[(slice(None),) * axis + (slice(1, 1 + max(step * size, 1), step or 1),)]
    return out.expand(shape)


@HOST_AND_DEVICE
@pytest.mark.parametrize("seed", range(20))
def test_any_strides_and_broadcasts(seed, device):
    chooser = random.Random(seed)
    shape = [chooser.randint(1, 4) for _ in range(chooser.randint(1, 5))]
    x, y = strided(shape, chooser, device), strided(shape, chooser, device)
    compare(silu_mul, silu_times, x, y)


@HOST_AND_DEVICE
def test_a_result_has_the_layout_that_torch_gives_it_and_that_tracing_expects(device):
    channels_last = draw(2, 3, 4, 5).to(device, memory_format=torch.channels_last)
    for x in (channels_last, draw(3, 4).to(device).t(), draw(5, 5).to(device)[::2]):
        on_meta = torch.empty_strided(x.shape, x.stride(), device="meta")
        assert silu_mul(x, x).stride() == silu_mul(on_meta, on_meta).stride() == (on_meta * on_meta).stride()


@HOST_AND_DEVICE
def test_expanded_and_sliced_gradients_are_read_in_place_and_left_alone(device):
    x, y, wide = (draw(3, width, seed=seed).to(device) for seed, width in enumerate((7, 7, 14)))
    before = wide.clone()
    for grad in (wide[0, 0].expand(3, 7), wide[:, ::2]):
        compare(silu_mul, silu_times, x, y, grad=grad)
    assert_equal(wide, before)


@HOST_AND_DEVICE
def test_a_result_and_its_gradient_share_memory_with_nothing(device):
    x, grad = draw(3, 7).to(device).requires_grad_(), draw(3, 7).to(device)
    out = scaled(x, 1.0)
    gradients = [torch.autograd.grad(out, x, grad, retain_graph=True)[0] for _ in range(2)]
    assert len({item.data_ptr() for item in (x, grad, out, *gradients)}) == 5


@pytest.mark.parametrize("shape", [(0,), (1, 0), (0, 3), (10, 0)])
def test_an_empty_tensor_launches_nothing(launches, shape):
    assert compare(silu_mul, silu_times, draw(*shape), draw(shape[-1])).shape == shape
    assert compare(embedding, lambda table, indices: table[indices], draw(4, 3), draw(*shape).long()).shape == (
        *shape,
        3,
    )
    assert launches == []


@HOST_AND_DEVICE
def test_nan_and_infinity_come_out_as_in_torch(device):
    values = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0, -0.0, 100.0, -100.0, 3e38, -3e38])
    x, y = values[:, None], values[[0, 1, 2, 3, 5]]
    assert_close(silu_mul(x.to(device), y.to(device)), x * x.sigmoid() * y)


@HOST_AND_DEVICE
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (((4,), torch.float16), ((4,), torch.bfloat16)),
        (((4,), torch.bfloat16), ((1,), torch.float32)),
        (((4,), torch.bfloat16), ((), torch.float32)),
        (((4,), torch.bfloat16), ((), torch.float64)),
        (((), torch.float16), ((), torch.float32)),
        (((4,), torch.float16), ((4,), torch.int64)),
        (((4,), torch.float16), ((4,), torch.bool)),
    ],
)
def test_dtypes_promote_as_in_torch(x, y, device):
    x, y = ((3 * draw(*shape)).to(device, dtype) for shape, dtype in (x, y))
    assert compare(silu_mul, silu_times, x, y).dtype == torch.result_type(x, y)


def test_scalars_from_the_host_keep_the_tensors_dtype():
    x = draw(64, dtype=torch.bfloat16)
    assert compare(silu_mul, silu_times, x, torch.tensor(0.5, dtype=torch.float64)).dtype == torch.bfloat16
    assert scaled(x, 0.5).dtype == scaled(x, 2).dtype == torch.bfloat16
    assert_equal(scaled(tensor([1, 3], torch.int32), 0.5), torch.tensor([0.5, 1.5]))


def test_a_float64_result_is_refused_rather_than_cut_to_float32():
    with pytest.raises(RuntimeError, match="float64 is not supported"):
        silu_mul(draw(4, dtype=torch.bfloat16), draw(1, dtype=torch.float64))


@HOST_AND_DEVICE
def test_bfloat16_is_rounded_once_to_the_nearest_even(device):
    one = torch.ones(1, dtype=torch.bfloat16).to(device)
    rounded = [scaled(one, factor).item() for factor in (3.14, 1.00390625, 1.01171875, 259, 1.999)]
    assert rounded == [3.140625, 1.0, 1.015625, 260, 2.0]


@HOST_AND_DEVICE
@pytest.mark.parametrize("shape", [(8,), (1, 1), ()])
def test_a_broadcast_bfloat16_gradient_grows_past_256(device, shape):
    x = torch.full((1024, 8), 32.0, dtype=torch.bfloat16).to(device)  # where silu(x) is x
    y = torch.ones(shape, dtype=torch.bfloat16).to(device).requires_grad_()
    silu_mul(x, y).sum().backward()
    assert_equal(y.grad, torch.full(shape, 32.0 * x.numel() / y.numel()))


def test_bad_calls_are_errors():
    with pytest.raises(RuntimeError, match=r"a \(3\) must match the size of tensor b \(4\)"):
        silu_mul(draw(2, 3), draw(4))
    with pytest.raises(RuntimeError, match="two devices"):
        silu_mul(draw(3), torch.zeros(3))


def test_offsets_past_32_bits_reach_the_right_row():
    """The 4 GiB are only address space, since just three rows are touched. An offset that wraps crashes."""
    rows = draw(3, 8, dtype=torch.float16)
    far = torch.empty_strided((3, 8), (2**30, 1), dtype=torch.float16, device=DEVICE).copy_(rows)
    compare(silu_mul, silu_times, far, rows, grad=far)
    compare(silu_mul, silu_times, rows.t().contiguous(), far.t())
    compare(embedding, lambda table, indices: table[indices], far, tensor([2, 0, 2], torch.int32), grad=far)


def test_a_launch_is_on_the_tensors_device_and_the_current_one_is_put_back(launches, monkeypatch):
    current = [1]

    @contextmanager
    def on_device(device):
        current.append(getattr(device, "index", device))
        yield
        current.pop()

    monkeypatch.setattr(getattr(torch, DEVICE), "device", on_device)
    monkeypatch.setattr(getattr(torch, DEVICE), "current_device", lambda: current[-1])
    compare(silu_mul, silu_times, draw(11, 13), draw(11, 13))
    compare(embedding, lambda table, indices: table[indices], draw(11, 13), tensor([1, 2]))
    assert {device for _, device in launches} == {0}
    assert current == [1]
