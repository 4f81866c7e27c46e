"""What a caller relies on in dropout, which is everything but the bits."""

import pytest
import torch
from catalogue import direct, registered
from standin import DEVICE, DTYPES, MODES, assert_close, draw, tensor
from torch.utils.checkpoint import checkpoint

GENERATOR = torch if DEVICE == "cpu" else getattr(torch, DEVICE)


@pytest.fixture(autouse=True)
def counter():
    with registered("dropout") as counters:
        yield counters["dropout"]
    assert "fallback" not in counters["dropout"]


def dropped(x, p=0.5):
    """On the CPU `F.dropout` takes another route."""
    return torch.native_dropout(x, p, True)[0] if DEVICE == "cpu" else torch.nn.functional.dropout(x, p)


def mask_after(seed):
    torch.manual_seed(seed)
    return dropped(torch.ones(256, device=DEVICE)).cpu()


def test_the_seed_decides_the_mask_and_each_call_advances_it(counter):
    first, second = mask_after(1234), dropped(torch.ones(256, device=DEVICE)).cpu()
    assert torch.equal(first, mask_after(1234))
    assert not torch.equal(first, second) and not torch.equal(first, mask_after(1235))
    assert counter == {"n": 4}


@pytest.mark.skipif(DEVICE != "cuda", reason="the host's generator itself keeps only 32 bits")
def test_all_64_bits_of_the_seed_count():
    assert not torch.equal(mask_after(1), mask_after(2**32 + 1))


def test_a_restored_state_repeats_the_mask_and_later_draws():
    x, state = draw(300), GENERATOR.get_rng_state()
    untouched = torch.rand(9, device=DEVICE)
    GENERATOR.set_rng_state(state)
    first = dropped(x), torch.rand(9, device=DEVICE)
    GENERATOR.set_rng_state(state)
    assert all(map(torch.equal, first, (dropped(x), torch.rand(9, device=DEVICE))))
    assert not torch.equal(first[1], untouched)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [torch.native_dropout, direct("dropout")])
def test_backward_uses_the_forward_mask(function, dtype):
    x = draw(33, 20, dtype=dtype, requires_grad=True)
    out, mask = function(x.t(), 0.2, True)
    out.sum().backward()
    assert 450 < mask.sum() < 600
    assert_close(out, x.t().double() * mask * 1.25)
    assert_close(x.grad.t(), mask * 1.25)


def test_checkpointing_draws_the_same_mask_again(counter):
    x = torch.ones(500, device=DEVICE, requires_grad=True)
    out = checkpoint(dropped, x, use_reentrant=True)
    out.sum().backward()
    assert torch.equal(x.grad, out) and counter == {"n": 2}


@pytest.mark.parametrize("mode", MODES)
def test_a_dropped_nan_stays_nan(mode, counter):
    with mode():
        assert dropped(tensor([torch.nan] * 64)).isnan().all()
    assert counter == {"n": 1}
