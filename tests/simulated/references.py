"""The reference recipe and delegate kernels. `test_reference_recipe.py` has the specs."""

import pytest
import torch
from standin import MODES, assert_close, draw, exact

from ops.absent import absent
from ops.flipped import register_a1 as register_flipped
from ops.product import product
from ops.running import running
from ops.swish import swish

CALLS = []


@torch.library.custom_op("vendor::swish", mutates_args=())
def vendor_swish(x: torch.Tensor) -> torch.Tensor:
    CALLS.append("forward")
    return torch.nn.functional.silu(x)


@torch.library.custom_op("vendor::swish_backward", mutates_args=())
def vendor_swish_backward(grad: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    CALLS.append("backward")
    return torch.ops.aten.silu_backward(grad, x)


def compare(function, reference, *inputs):
    wide = [exact(item) for item in inputs]
    out, expected = function(*inputs), reference(*wide)
    assert_close(out, expected)
    gradients = torch.autograd.grad(out.square().sum(), inputs), torch.autograd.grad(expected.square().sum(), wide)
    for gradient, wanted in zip(*gradients, strict=True):
        assert_close(gradient, wanted)


def test_a_reference_takes_optional_tensors_keywords_and_defaults():
    x, bias = draw(3, 5, requires_grad=True), draw(5, seed=1, requires_grad=True)
    compare(lambda x: running(x)[0], lambda x: x.cumsum(-1).roll(1, -1), x)
    compare(lambda x, bias: running(x, bias, steps=2)[0], lambda x, bias: (x + bias).cumsum(-1).roll(2, -1), x, bias)
    compare(lambda x: running(x)[1], torch.t, x)


def test_a_view_that_a_reference_returns_becomes_a_new_tensor():
    for x in (draw(3, 5), draw(5)):
        out = running(x)[1]
        assert out.is_contiguous() and out.data_ptr() != x.data_ptr()


def test_a_reference_works_under_transforms_and_on_meta():
    x = draw(4, 5)
    assert_close(torch.vmap(running)(x)[0], exact(x).cumsum(-1).roll(1, -1))
    assert_close(torch.func.grad(lambda x: running(x)[0].sum())(x), torch.arange(5.0, 0, -1).expand(4, 5))
    assert [out.shape for out in running(x.to("meta"))] == [(4, 5), (5, 4)]


@pytest.mark.parametrize("mode", MODES)
def test_a_reference_may_call_the_operator_that_it_overrides(mode):
    x, counter = draw(3, 5, requires_grad=True), {}
    with register_flipped(counter=counter), mode():
        out = x.flip(0)
    assert counter == {"n": 1}
    assert out.requires_grad == (mode is torch.enable_grad)
    assert_close(out, exact(x).flip(0))


def test_a_delegate_without_a_backward_is_differentiated_through_its_formula():
    compare(product, torch.mul, draw(5, 3).t().requires_grad_(), draw(5, requires_grad=True))
    compare(product, torch.mul, draw(3, requires_grad=True), torch.tensor(2.0, requires_grad=True))


def test_a_delegate_calls_the_operators_that_it_names():
    compare(swish, torch.nn.functional.silu, draw(3, 5, requires_grad=True))
    assert CALLS == ["forward", "backward"]


def test_a_delegate_that_torch_lacks_is_named():
    with pytest.raises((RuntimeError, AttributeError), match=r"vendor.*absent"):
        absent(draw(3))
