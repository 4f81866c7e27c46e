"""Formulas with products under `torch.autocast`, beside torch running the same text."""

import importlib
import os
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

DEVICE = os.environ["OPGEN_DEVICE"]
X, W, B, Y, HEADS = (5, 16), (8, 16), (8,), (5, 8), (1, 2, 5, 16)
TWINS = {
    "layer": (lambda x, w, b: F.gelu(F.linear(x, w, b)), X, W, B),
    "onto_residual": (lambda y, x, w: y + x @ w.T, Y, X, W),
    "added_twice": (lambda y, x, w: torch.addmm(y, x, w.T) + y, Y, X, W),
    "added_once": (lambda y, x, w: torch.addmm(y, x, w.T), Y, X, W),
    "rounded_factor": (lambda x, gain, w: (x * gain) @ w.T, X, (16,), W),
    "attend": (lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v, HEADS, HEADS, HEADS),
}


def operator(name):
    return getattr(importlib.import_module(f"ops.{name}"), name)


def tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(DEVICE).requires_grad_() for shape in shapes]


def step(function, arguments):
    with torch.autocast(DEVICE, torch.bfloat16):
        result = function(*arguments)
    return [item.cpu() for item in (result, *torch.autograd.grad(result.square().sum(), arguments))]


def assert_alike(ours, theirs):
    for found, expected in zip(ours, theirs, strict=True):
        assert_close(found, expected, rtol=0, atol=0.03 * expected.abs().max().item())


@pytest.mark.parametrize("name", TWINS)
def test_dtypes_values_and_gradients_are_torchs(name):
    twin, *shapes = TWINS[name]
    arguments = tensors(*shapes)
    assert_alike(step(operator(name), arguments), step(twin, arguments))
    assert_close(operator(name)(*arguments), twin(*arguments), rtol=1e-4, atol=1e-4)


def test_activations_in_16_bits_meet_float32_weights_also_when_compiled():
    x, w, b = tensors(X, W, B)
    expected = step(TWINS["layer"][0], arguments := [x.bfloat16(), w, b])
    assert_alike(step(operator("layer"), arguments), expected)
    assert_alike(step(torch.compile(operator("layer"), backend="aot_eager", fullgraph=True), arguments), expected)


def test_what_is_more_than_a_factor_keeps_its_bits():
    y, x, w, gain = tensors(Y, X, W, (16,))
    with torch.autocast(DEVICE, torch.bfloat16):
        on_nothing, computed = operator("onto_residual")(y, x * 0, w), operator("computed_factor")(x, gain, w)
        wide = operator("only_float32")(x, w)
    assert torch.equal(on_nothing, y)
    assert_close(computed, (x * gain) @ w.bfloat16().float().T, rtol=1e-4, atol=1e-4)
    assert_close(wide, x @ w.T, rtol=1e-4, atol=1e-4)


def test_a_call_that_runs_the_reference_may_have_a_computed_factor():
    arguments = [item.detach().div(4).requires_grad_() for item in tensors(*[(1, 1, 5, 300)] * 3)]
    expected = step(lambda q, k, v: (q * 0.25 @ k.mT).softmax(-1) @ v, arguments)
    assert_alike(step(operator("scaled_queries"), arguments), expected)


def second_derivative(function, *arguments):
    (slope,) = torch.autograd.grad(function(*arguments).square().sum(), arguments[1], create_graph=True)
    return torch.autograd.grad(slope.square().sum(), arguments)


def forward_mode(function, *arguments):
    return torch.func.jvp(function, arguments, arguments)


def transformed(function, *arguments):
    return torch.func.grad(lambda *given: function(*given).square().sum(), tuple(range(len(arguments))))(*arguments)


def batched(function, *arguments):
    return [torch.vmap(function)(*(torch.stack([item, -item]) for item in arguments))]


def per_sample(function, *arguments):
    return torch.vmap(partial(transformed, function))(*(torch.stack([item, -item]) for item in arguments))


DERIVED = [second_derivative, forward_mode, transformed, batched, per_sample]


@pytest.mark.parametrize("derive", DERIVED)
@pytest.mark.parametrize("name", ["layer", "onto_residual", "attend"])
def test_transforms_and_second_derivatives(derive, name):
    twin, *shapes = TWINS[name]
    functions, arguments = map(torch.autocast(DEVICE, torch.bfloat16), (operator(name), twin)), tensors(*shapes)
    # Under vmap, torch's own `linear` adds its bias in float32.
    assert_alike(*([item.cpu().float() for item in derive(function, *arguments)] for function in functions))


@pytest.mark.parametrize("derive", DERIVED)
@pytest.mark.parametrize("writes", [False, True])
def test_the_reference_takes_factors_of_two_dtypes(derive, writes):
    @torch.autocast(DEVICE, torch.bfloat16)
    def ours(y, *rest):
        if not writes:
            return y + operator("computed_factor")(*rest)
        operator("accumulated")(total := y.clone(), *rest)
        return total

    theirs = torch.autocast(DEVICE, torch.bfloat16)(lambda y, x, gain, w: y + (x * gain) @ w.T)
    arguments = tensors(Y, X, (16,), W)
    assert_alike(*([item.cpu() for item in derive(function, *arguments)] for function in (ours, theirs)))
