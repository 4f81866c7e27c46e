"""The shipped operators beside torch's own, for the tests that need an NVIDIA GPU.

As a script, it runs every call over awkward shapes, for compute-sanitizer to watch.
"""

import importlib
import sys
from pathlib import Path

import pytest
import torch
from torch.nn import functional

OUTPUT = Path(__file__).resolve().parents[2] / "generated"
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

REFERENCES = {
    "silu_mul": lambda x, y: functional.silu(x) * y,
    "swiglu": lambda x: functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "softmax": lambda x: x.softmax(-1),
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "add_rms_norm": lambda x, y, weight: (functional.rms_norm(x + y, weight.shape, weight, 1e-6), x + y),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "embedding": torch.embedding,
    "type_as": lambda x, other: x.type_as(other),
    "contiguous": lambda x: x.contiguous(),
}


def ours(name):
    if str(OUTPUT) not in sys.path:
        sys.path.insert(0, str(OUTPUT))
    return getattr(importlib.import_module(f"ops.{name}"), name)


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def inputs_of(name, rows, columns):
    whole, vector = (rows, columns), (columns,)
    if name == "embedding":  # a few ids are frequent, as in text
        return [normal(*whole), (rows ** torch.rand(333, device="cuda")).long() - 1]
    if name == "type_as":
        return [normal(*whole), normal(1, dtype=torch.float32)]
    if name == "contiguous":
        return [normal(columns, rows).t()]
    shapes = {
        "silu_mul": [whole, vector],
        "swiglu": [(rows, 2 * columns)],
        "softmax": [whole],
        "rms_norm": [whole, vector],
        "add_rms_norm": [whole, whole, vector],
        "layer_norm": [whole, vector, vector],
    }
    return [normal(*shape) for shape in shapes[name]]


def with_gradients(function, inputs):
    """The results, and then the gradients for an incoming one that depends on nothing but the position."""
    inputs = [item.detach().requires_grad_(item.is_floating_point()) for item in inputs]
    results = function(*inputs)
    results = list(results) if isinstance(results, tuple) else [results]
    incoming = [(torch.arange(item.numel(), device="cuda") % 7 - 3).view(item.shape).to(item.dtype) for item in results]
    leaves = [item for item in inputs if item.requires_grad]
    gradients = torch.autograd.grad(results, leaves, incoming, allow_unused=True)
    return [item.detach() for item in (*results, *gradients) if item is not None]


def widened(inputs):
    return [item.double() if item.is_floating_point() else item for item in inputs]


def assert_close(actual, exact):
    """Within one step of bfloat16, and float32's error in a sum that cancels."""
    scale = float(exact.nan_to_num(0, 0, 0).abs().max())
    torch.testing.assert_close(actual.double(), exact.double(), rtol=2**-7, atol=1e-5 * scale, equal_nan=True)


def check(name, inputs):
    found, wanted = with_gradients(ours(name), inputs), with_gradients(REFERENCES[name], widened(inputs))
    for actual, exact in zip(found, wanted, strict=True):
        assert_close(actual, exact)


if __name__ == "__main__":
    for shape in [(37, 100), (3, 5000), (3, 20001)]:
        for operator in REFERENCES:
            with_gradients(ours(operator), inputs_of(operator, *shape))
        ours("dropout")(normal(*shape), 0.5, True)
    with_gradients(ours("embedding"), inputs_of("embedding", 1501, 37))  # so long a table is cleared first
    torch.cuda.synchronize()
    print("every kernel ran")
