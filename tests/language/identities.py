"""A computed value equals itself, wherever a formula reads it. No tolerance can show that, so these are exact.

IDENTITIES says how many are drawn.
"""

# ruff: noqa: E501

import os
import random
import re

import pytest
from kernels import Compiled  # first, since it sets torch and the runtime up

# isort: split
import torch
from comparison import as_list, can_save, device_of
from oracle import execute

VALUES = """
x.softmax(-1); x.softmax(-2); x.softmax(0); (x * y).softmax(-1) * y; x.log_softmax(-1); x.softmax(-1) + y.softmax(1)
x.sigmoid(); F.gelu(x) * y + x; tanh(x * y); F.softplus(x) + erf(y); x * sigmoid(x) + sigmoid(x); x.abs() ** 1.3 + sin(y)
F.layer_norm(x, (n,)); F.layer_norm(x, (m, n)); F.rms_norm(x, (n,)) * y; x / x.std(-1, keepdim=True); x / y.abs().sum()
x - x.mean(1, keepdim=True); x.var(1, keepdim=True) + y; x * x.logsumexp(-1, True); x * (1 + y / 9).prod(-1, True)
x.cumsum(-1); x.cumsum(1); x.softmax(-1).cumsum(-1) * y; x.softmax(-1).sum(1, True) * y; x.sigmoid() / x.sigmoid().sum(-1, True)
x.unflatten(-1, (2, -1)).softmax(-1).flatten(-2); x.reshape(b, 2, -1).softmax(-1).view(b, m, n)
F.layer_norm(x.unflatten(-1, (2, -1)), (n // 2,)).flatten(-2) + y; exp(x - amax(x)) * y / sum(exp(x - amax(x)))
x @ y.mT; (x @ y.mT / 4).softmax(-1); (x.mT @ y / 4).log_softmax(1); F.gelu(x @ y.mT) - (x @ y.mT).mean(-1, True)
"""
TRUTHS = """
(v == v.amax({d}, True)).any({d}); (v <= v.amin({d}, True)).any({d}); (v == v.amax()).any(); v.amax({d}).amax() == v.amax()
(v >= v.topk(2, {d}).values.narrow({d}, 1, 1)).sum({d}) >= 2; (v > v.topk(2, {d}).values.narrow({d}, 1, 1)).sum({d}) < 2
(v == v.sort({d}).values.narrow({d}, 1, 1)).any({d}); (v == v.gather({d}, v.argmax({d}, True))).any({d})
(v == v.narrow({d}, 1, 1)).any({d}); (v.amax({d}, True) - v).amin({d}) == 0; v.flatten()[v.argmax()] == v.amax()
v.topk(2, {d}).values.narrow({d}, 0, 1) == v.amax({d}, True); cat([v, v], {d}).narrow({d}, 1, 1) == v.narrow({d}, 1, 1)
"""
# The gradient of each goes to where a value equals the extreme.
EXTREMES = """
v.amax({d}); v.abs().amax(); v.amin(({d}, {e})); v.flatten(1).amax(-1); v.transpose({d}, {e}).flip(-1).amax(-1)
v.narrow({d}, 1, 2).amax({e}); v / v.abs().amax({d}, True); cat([v, v * 0.5], {d}).amax({e})
"""
DIALECTS = [("torch", 0), ("plain", 0), ("plain", 16), ("warps", 0), ("warps", 8), ("warps", 16), ("unmasked", 16)]
SEEDS = range(int(os.environ.get("IDENTITIES", 28)))


def drawn(seed, endings):
    """The text, its kernel, and its tensors."""
    chance = random.Random(seed)
    value, ending = (chance.choice(re.split("; |\n", table.strip())) for table in (VALUES, endings))
    text = f"v = {value}\n{ending}".format(**dict(zip("de", chance.sample(range(3), 2), strict=True)))
    shape = [3, 3, 6]
    shape[chance.choice([0, 1, 2, 2])] = chance.choice([10, 22, 38])
    generator = torch.Generator().manual_seed(seed)
    tensors = {name: torch.randn(shape, generator=generator) for name in "xy" if re.search(rf"\b{name}\b", text)}
    parameters = ", ".join(f"Tensor {name}" for name in tensors)
    compiled = Compiled(text, dict.fromkeys(tensors, "float[b, m, n]"), parameters)
    return text, compiled.kernel(*DIALECTS[seed % len(DIALECTS)]), tensors


@pytest.mark.parametrize("seed", SEEDS)
def test_a_comparison(seed):
    text, kernel, tensors = drawn(seed, TRUTHS)
    (holds,) = as_list(kernel.forward(*(item.to(device_of(kernel)) for item in tensors.values())))
    assert holds.all(), text


@pytest.mark.parametrize("seed", SEEDS)
def test_the_gradient_of_an_extreme(seed):
    text, kernel, tensors = drawn(seed, EXTREMES)
    wide = {name: item.double().requires_grad_() for name, item in tensors.items()}
    out = execute(text, wide, dict(zip("bmn", tensors["x"].shape, strict=True)))
    incoming = torch.rand(out.shape, generator=torch.Generator().manual_seed(seed)) + 1
    moved = [item.to(device_of(kernel)) for item in tensors.values()]
    options = {"saved": {}} if can_save(kernel) and seed % 3 else {}

    kernel.forward(*moved, **options)
    found = kernel.backward((True,) * len(moved), incoming.to(device_of(kernel)), *moved, **options)

    wanted = torch.autograd.grad(out, list(wide.values()), incoming.double())
    largest = max(1.0, *(float(item.abs().max()) for item in wanted))  # some are 0 only by cancellation
    torch.testing.assert_close([item.cpu().double() for item in found], wanted, rtol=0, atol=1e-3 * largest, msg=text)
