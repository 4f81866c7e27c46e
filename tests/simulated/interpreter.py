"""The stand-ins themselves. These are the canaries for a new version of Triton or torch."""

import copy
import io
import operator
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from standin import DEVICE, assert_close, assert_equal, draw, tensor
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import interpreter_semantic

SIZE = 256


@triton.jit
def cast(source, destination, size: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(destination + offsets, tl.load(source + offsets))


@triton.jit
def arithmetic(left, right, destination, size: tl.constexpr, operation: tl.constexpr):
    offsets = tl.arange(0, size)
    tl.store(destination + offsets, operation(tl.load(left + offsets), tl.load(right + offsets)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_a_cast_to_bfloat16_has_the_bits_of_torchs(dtype):
    edges = [3.14, 1.00390625, 1.01171875, 259, 1.999, 1e-40, 3.4e38, torch.inf, -torch.inf, torch.nan]
    values = 300 * draw(SIZE)
    values[: len(edges)] = tensor(edges)
    source, out = values.to(dtype), draw(SIZE, dtype=torch.bfloat16)
    cast[(1,)](source, out, SIZE)
    assert_equal(out, source.cpu().bfloat16())


@pytest.mark.parametrize("operation", [operator.add, operator.mul, operator.lt, lambda left, right: -left * 2.0])
def test_bfloat16_arithmetic_has_the_bits_of_torchs(operation):
    left, right, out = (draw(SIZE, dtype=torch.bfloat16, seed=seed) for seed in range(3))
    arithmetic[(1,)](left, right, out, SIZE, operation)
    assert_equal(out, operation(left.cpu(), right.cpu()))


@triton.jit
def total(source, destination, size: tl.constexpr):
    tl.store(destination, tl.sum(tl.load(source + tl.arange(0, size))))


def test_a_sum_in_bfloat16_adds_values_and_not_bits():
    out = draw(1, dtype=torch.bfloat16)
    total[(1,)](tensor([1.5, -4, 8, 0.25]).bfloat16(), out, 4)
    assert out.item() == 5.75


@pytest.mark.parametrize("grid", [(65536,), (8192, 8), (0,), lambda options: (65536,)])
def test_a_grid_that_the_chip_refuses_is_refused(grid):
    with pytest.raises(RuntimeError, match="grid"):
        cast[grid](draw(1), draw(1), 1)


def test_a_tensor_that_the_chip_cannot_read_is_refused():
    with pytest.raises(ValueError, match="CPU tensor"):
        cast[(1,)](torch.zeros(1), draw(1), 1)
    with pytest.raises(TypeError, match="float64"):
        cast[(1,)](draw(1), destination=draw(1, dtype=torch.float64), size=1)


@triton.jit
def number_programs(destination, start):
    tl.store(destination + tl.program_id(0), start + tl.program_id(0))


def test_threads_may_launch_one_kernel_at_once():
    def launch(start):
        number_programs[(SIZE,)](out := draw(SIZE), start)
        return out

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(launch, range(0, 8 * SIZE, SIZE)))
    assert_equal(torch.cat(results), torch.arange(8 * SIZE))


def test_the_device_has_the_vendors_names_and_the_real_keys():
    import torch_mlu  # noqa: F401

    assert (DEVICE, torch.mlu.is_available(), torch.zeros(1).mlu().is_mlu) == ("mlu", True, True)
    assert "MLU590" in torch.mlu.get_device_name(0)
    assert torch._C._dispatch_keys(draw(1)).has(torch.DispatchKey.AutogradPrivateUse1)


def test_a_model_with_tied_weights_trains_copies_and_saves_as_on_the_host():
    torch.manual_seed(0)
    host = torch.nn.Sequential(torch.nn.Embedding(7, 4), torch.nn.LayerNorm(4), torch.nn.Linear(4, 7))
    host[2].weight = host[0].weight
    model = copy.deepcopy(copy.deepcopy(host).to(DEVICE))
    for network in (host, model):
        network(torch.arange(5, device=network[0].weight.device)).square().sum().backward()
    assert model[2].weight is model[0].weight
    assert_close(model[0].weight.grad, host[0].weight.grad)
    torch.save(model.state_dict(), saved := io.BytesIO())
    saved.seek(0)
    assert_equal(torch.load(saved)["0.weight"], host[0].weight)


def test_a_load_or_store_outside_the_tensors_is_refused():
    with pytest.raises(
        InterpreterError, match=r"cast reads out of bounds: at offset 3 of the 3 elements under `source`"
    ):
        cast[(1,)](draw(3), draw(4), 4)
    with pytest.raises(InterpreterError, match="writes out of bounds"):
        cast[(1,)](draw(4), draw(3), 4)
    whole = draw(4)
    cast[(1,)](whole[:1], out := draw(4, seed=1), 4)  # a view may stand for the address that it starts at
    assert_equal(out, whole)


@triton.jit
def add_down(source, out, ROWS: tl.constexpr):
    column = tl.arange(0, 2)
    tl.store(out + column, tl.sum(tl.load(source + tl.arange(0, ROWS)[:, None] * 2 + column[None, :]), 0))


def test_a_tall_tile_is_summed_as_a_tree():
    source, out = torch.full((8192, 2), 0.1).to(DEVICE), torch.empty(2).to(DEVICE)
    add_down[(1,)](source, out, 8192)
    torch.testing.assert_close(out.cpu(), torch.full((2,), 819.2), rtol=1e-6, atol=0)


def test_equal_constants_keep_their_types_and_signs():
    """The front end's work on a call is remembered, unless the call names its semantic."""

    def bits(number, **options):
        def operation(left, right):
            return left.__mul__(number, **options).to(tl.int32, bitcast=True)

        arithmetic[(1,)](left, left, out := torch.empty_like(left), 1, operation)
        return out.item()

    left = tensor([2**24 + 1], torch.int32)
    for number in (1, 1.0, True, 0, 0.0, -0.0):
        assert bits(number) == bits(number, _semantic=interpreter_semantic)


@pytest.mark.parametrize(
    ("operation", "words"),
    [
        (lambda left, right: left + tl.arange(0, 8), "incompatible dimensions"),
        (lambda left, right: left + tl.arange(0, 3), "power of 2"),
        (lambda left, right: tl.exp(left.to(tl.float16)), "Expected dtype"),
    ],
)
def test_what_tritons_front_end_refuses_is_refused_every_time(operation, words):
    for _ in range(2):
        arithmetic[(1,)](draw(4), draw(4), draw(4), 4, lambda left, right: tl.exp(left) + tl.arange(0, 4))
        with pytest.raises(InterpreterError, match=words):
            arithmetic[(1,)](draw(4), draw(4), draw(4), 4, operation)


def test_a_builtin_is_refused_outside_a_launch():
    cast[(1,)](draw(4), draw(4), 4)
    with pytest.raises(ValueError, match=r"triton\.jit"):
        tl.arange(0, 4)
