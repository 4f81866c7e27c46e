"""Copies and gathers of arbitrary bits, and sums in float64. `test_exactness.py` has the specs."""

import pytest
import torch
from standin import DEVICE

from opgen.naming import DTYPES
from ops.copy_ import copy_
from ops.dropout import dropout
from ops.embedding import embedding

ALL = [getattr(torch, name) for name in DTYPES]


def any_bits(dtype, *shape):
    """NaN of every payload and subnormal numbers among them."""
    bits = torch.randint(256, (*shape[:-1], shape[-1] * dtype.itemsize), generator=torch.Generator().manual_seed(0))
    return (bits % 2 if dtype == torch.bool else bits).to(torch.uint8).view(dtype)


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    assert torch.equal(*(item.cpu().contiguous().view(torch.uint8) for item in (actual, expected)))


@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_a_copy_and_a_gather_keep_every_bit(dtype):
    source, indices = any_bits(dtype, 37, 67), torch.tensor([[36, 0], [5, 5]])
    for view in (lambda item: item, torch.t):
        destination = torch.empty(view(source).shape, dtype=dtype, device=DEVICE)
        assert_same_bits(copy_(destination, view(source.to(DEVICE))), view(source))
    assert_same_bits(embedding(source.to(DEVICE), indices.to(DEVICE)), source[indices])


@pytest.mark.parametrize("source_dtype", ALL, ids=str)
def test_a_cast_rounds_as_torch_does(source_dtype):
    source = any_bits(source_dtype, 512)
    for dtype in (
        item for item in ALL if item.is_floating_point or not source.is_floating_point() or item == torch.bool
    ):
        found, expected = copy_(torch.empty(512, dtype=dtype, device=DEVICE), source.to(DEVICE)).cpu(), source.to(dtype)
        is_nan = expected.double().isnan()
        assert torch.equal(found.double().isnan(), is_nan), dtype
        assert_same_bits(found[~is_nan], expected[~is_nan])


def test_float64_gradients_and_scales_stay_float64():
    table = torch.zeros(2, 3, dtype=torch.float64, device=DEVICE, requires_grad=True)
    grad = torch.full((70, 3), 1 + 2.0**-40, dtype=torch.float64)
    embedding(table, torch.ones(70, dtype=torch.int64).to(DEVICE)).backward(grad.to(DEVICE))
    assert table.grad.tolist() == [[0] * 3, [70 * (1 + 2.0**-40)] * 3]

    result, mask = dropout(grad.to(DEVICE), 0.3, True)
    assert_same_bits(result, grad * mask.cpu() * (1 / (1 - 0.3)))
