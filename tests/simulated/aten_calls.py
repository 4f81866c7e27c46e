"""Overrides from the table, on calls that OpInfo's samples leave out. Each is held to the same call on the CPU."""

from contextlib import suppress

import pytest
import torch
import torch.nn.functional as F
from standin import DEVICE, MODES, draw

import ops

BIG = 2**60 + 1  # which no float holds


@pytest.fixture
def counter():
    counter = {}
    with ops.register_all(counter=counter, exclude=["aten_to_copy"]):
        yield counter


def long(*values):
    return torch.tensor(values)


def randn(*shape):
    return draw(*shape).cpu()


CALLS = {
    "a whole number keeps integers exact": (lambda x: x.add(3, alpha=5), long(BIG, -BIG)),
    "a floating number makes them floating": (lambda x: x + 0.5, long(1, 2)),
    "a number is not rounded to 16 bits": (lambda x: x.add_(1e-3, alpha=1000), randn(5).half()),
    "a number does not widen a scalar": (lambda x: x + 0.5, randn().half()),
    "narrow integers are widened first": (lambda x, y: x.add(y, alpha=100), long(1, 2).int(), long(99, -7).char()),
    "bytes of both signs": (lambda x, y: x + y, long(200).byte(), long(100).char()),
    "a quotient is truncated after rounding": (lambda x: x.div(0.1, rounding_mode="trunc"), torch.tensor([1.0, -1])),
    "large integers divide exactly": (lambda x: x.div(-3, rounding_mode="trunc"), long(BIG, -(2**63))),
    "a comparison rounds its number": (lambda x: x == 0.1, torch.tensor([0.1, 0.2]).half()),
    "a comparison rounds a scalar": (lambda x, y: x == y, torch.tensor([0.1, 0.2]).half(), torch.tensor(0.1)),
    "a mask is filled with a number": (lambda x: x.fill_(1.0), long(0, 1).bool()),
    "a number to the power of a mask": (lambda x: torch.ops.aten.pow.Scalar(6, x), long(0, 1).bool()),
    "a comparison in place": (lambda x: x.eq_(2.5), long(2, 3)),
    "a fill leaves integers exact": (lambda x, mask: x.masked_fill(mask, 2.5), long(BIG, 1), long(0, 1).bool()),
    "a fill through a view": (lambda x: (x[:, 1::2].fill_(7), x), randn(3, 6)),
    "in place, from itself": (lambda x: x.add_(x), randn(4, 5).t()),
    "in place, from another part": (lambda x: (x[:, :2].add_(x[:, 2:]), x), randn(3, 4)),
    "dimensions that do not merge": (lambda x: x.sum((0, 2)), randn(3, 4, 5)),
    "a sum in another dtype": (lambda x: x.sum(0, dtype=torch.int32), long(1, 0, 1).bool()),
    "channels last": (lambda x: x.sigmoid().softmax(1), randn(2, 3, 4, 5).to(memory_format=torch.channels_last)),
    "two normalised dimensions": (lambda x, w: F.layer_norm(x, (4, 5), w), randn(3, 4, 5), randn(4, 5)),
    "a long list": (lambda x, y: torch.cat([x, y] * 9, 1), randn(2, 3, 2), randn(2, 1, 2)),
    "signed zeros": (lambda x, y: x.atan2(y), torch.tensor([0.0, -0.0, 0.0]), torch.tensor([-0.0, -1, 0])),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CALLS)
def test_a_call_is_served_as_on_the_cpu(name, mode, counter):
    function, *tensors = CALLS[name]
    with mode():
        expected = function(*(item.clone() for item in tensors))
        actual = function(*(item.to(DEVICE) for item in tensors))

    assert counter.get("n") and not counter.get("fallback"), counter
    torch.testing.assert_close(actual, expected, check_device=False, check_stride=True)


def test_a_write_counts_one_version_and_autograd_sees_it(counter):
    leaf = draw(4, requires_grad=True)
    saved = leaf.sigmoid()
    saved.add_(1)

    assert saved._version == 1 and counter["n"] == 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward(torch.ones_like(saved))


def test_results_are_no_views_and_gradients_are_native(counter):
    ours, native = draw(3, 4, 5, requires_grad=True), randn(3, 4, 5).requires_grad_()
    results = [F.gelu(x[..., 1:4] + 2).softmax(0).max(1).values.sum(0) for x in (ours, native)]
    for result in results:
        assert not result._is_view() and not result._version
        result.square().sum().backward()

    torch.testing.assert_close(ours.grad.cpu(), native.grad)


def test_memory_that_is_shared_in_part_is_left_to_the_native_kernel(counter):
    x = draw(6)
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:1].expand(3).add_(draw(3))
    with suppress(RuntimeError):  # the stand-in's own kernel does not look
        torch.add(x[:5], 1, out=x[1:])
    with suppress(RuntimeError):  # torch's takes it, and the stand-in cannot copy the result back
        torch.threshold_(x[:3].expand(2, 3), 0, -9)

    assert counter["fallback"] == 3 and "n" not in counter


def test_an_index_out_of_range_is_torchs_error(counter):
    with pytest.raises(RuntimeError, match="index 7 is out of bounds"):
        draw(2, 3).scatter_(1, long([7], [0]).to(DEVICE), 1.0)


def test_transforms_reach_the_kernel(counter):
    x = draw(3, 4)
    slopes = torch.func.vmap(torch.func.grad(lambda row: (row + 2).sigmoid().sum(0)))(x)

    assert counter["n"] >= 3
    gate = (x.cpu() + 2).sigmoid()
    torch.testing.assert_close(slopes.cpu(), gate * (1 - gate))


def test_closing_restores_every_overload():
    counter, x = {}, draw(3)
    ops.register_all(counter=counter).close()
    x.add_(1), torch.add(x, x, out=x), x.sum()

    assert not counter
