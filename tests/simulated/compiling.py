"""Operators under torch.compile and torch's global settings. Eager torch, with nothing registered, is the reference."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from catalogue import OVERRIDES, registered
from standin import assert_close, draw, tensor

from ops.decay import decay
from ops.rms_norm import rms_norm
from ops.silu_mul import silu_mul
from ops.swiglu import swiglu
from ops.total import total


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


def results_and_gradients(function, *inputs):
    leaves = [item.detach().requires_grad_(item.is_floating_point()) for item in inputs]
    result = function(*leaves)
    result.square().sum().backward()
    return [result, *(leaf.grad for leaf in leaves if leaf.requires_grad)]


def assert_alike(observed, expected):
    for actual, wanted in zip(observed, expected, strict=True):
        assert_close(actual, wanted)


def uses_overrides(weight, ids):
    rows = F.embedding(ids, weight).t().contiguous().clone()[None, None]
    attended = F.scaled_dot_product_attention(rows, rows, rows).type_as(ids.half()).float()
    return torch.empty_like(rows).copy_(attended).sum() + weight.sum() + weight.detach().sum()


def test_gradients_are_native_inside_a_registration_and_after_it():
    inputs = draw(3, 4), tensor([1, 1, 2])
    expected = results_and_gradients(uses_overrides, *inputs)
    for _ in range(2):
        with registered(*OVERRIDES):
            assert_alike(results_and_gradients(inside := compiled(uses_overrides), *inputs), expected)
            with torch.inference_mode():
                assert_close(inside(*inputs), expected[0])
        assert_alike(results_and_gradients(inside, *inputs), expected)
        torch.compiler.reset()
        assert_alike(results_and_gradients(compiled(uses_overrides), *inputs), expected)
        torch.compiler.reset()


DATA_DEPENDENT = {
    "rows": lambda call, x, mask: call["silu_mul"](x[mask], x[mask]),
    "two selections": lambda call, x, mask: call["silu_mul"](x[mask], x[mask.flip(0)]),
    "transposed": lambda call, x, mask: call["silu_mul"](x[mask].t(), x[0, :, None]),
    "columns": lambda call, x, mask: call["silu_mul"](x[:, mask].t(), x[:, mask].t()),
    "both": lambda call, x, mask: call["silu_mul"](x[mask][:, mask], x[0, mask]),
    "normalised rows": lambda call, x, mask: call["rms_norm"](x[mask], x[0]),
    "normalised columns": lambda call, x, mask: call["rms_norm"](x[:, mask], x[0, mask]),
    "pieces": lambda call, x, mask: call["swiglu"](x[:, mask.repeat(2).nonzero()[:, 0] % 4]),
    "a result for each row": lambda call, x, mask: call["total"](x[:, mask]),
}
OURS = {"total": total, "silu_mul": silu_mul, "rms_norm": rms_norm, "swiglu": swiglu}
TORCHS = {
    "total": lambda x: (x * x).sum(-1, keepdim=True),
    "silu_mul": lambda x, y: F.silu(x) * y,
    "rms_norm": lambda x, weight: x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight,
    "swiglu": lambda x: F.silu(x[:, : x.shape[1] // 2]) * x[:, x.shape[1] // 2 :],
}


@pytest.mark.parametrize("name", DATA_DEPENDENT)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)  # which `fullgraph` does not imply in torch 2.9
def test_sizes_may_depend_on_data(name):
    ours, torchs = compiled(partial(DATA_DEPENDENT[name], OURS)), partial(DATA_DEPENDENT[name], TORCHS)
    for mask in ([1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]):
        inputs = draw(4, 4), tensor(mask, torch.bool)
        assert_alike(results_and_gradients(ours, *inputs), results_and_gradients(torchs, *inputs))


def test_integers_turn_into_the_default_dtype_of_the_moment():
    steps = tensor([0, 1, 2])
    try:
        for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float32):
            torch.set_default_dtype(dtype)
            assert decay(steps).dtype == dtype
            assert_close(decay(steps), torch.exp(-steps.cpu()))
    finally:
        torch.set_default_dtype(torch.float32)
