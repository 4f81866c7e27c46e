"""Seeded random formulas, and their check against torch in float64.

The expected values come from evaluating the formula's text with torch's own functions, so they share nothing with
opgen's parser, derivative or reference. Run as a script beside a device, this checks the operators of a workspace.
"""

import importlib
import json
import os
import random
import sys
from pathlib import Path

UNARY = ["abs", "exp", "expm1", "sin", "cos", "erf", "tanh", "sigmoid", "relu", "silu", "gelu", "softplus"]
POSITIVE = ["log", "log1p", "sqrt", "rsqrt", "reciprocal"]
REDUCTIONS = ["sum", "mean", "amax", "amin"]
WIDTHS = [1, 3, 9, 18, 33, 100, 257]
LEADING = [(), (1,), (5,), (2, 3), (3, 1, 2), (2, 2, 2, 3)]


def draw_formula(seed):
    """The text of a formula, and its tensors. Each step stays of ordinary size, so float32 can follow it."""
    generator = random.Random(seed)
    tensors = ["x", "y", "z"][: generator.randint(1, 3)]
    values, lines = list(tensors), []
    if generator.random() < 0.15:
        lines.append("x_low, x_high = chunk(x, 2)")
        values = ["x_low", "x_high", *tensors[1:]]
    leaves = list(values)
    for step in range(generator.randint(1, 5)):
        a, b, c = values[-1], generator.choice(values), generator.choice(leaves)
        number = round(generator.uniform(0.3, 1.7), 2)
        forms = [
            f"{a} {generator.choice('+-*')} {c}",
            f"{a} / ({b} * {b} + {number})",
            f"{generator.choice(UNARY)}({number} * tanh({a}) - {c} * 0.5)",
            f"{generator.choice(POSITIVE)}({a} * {a} + scale)",
            f"{generator.choice(['minimum', 'maximum'])}({a}, {c} * {number})",
            f"clamp({a}, -{number}, scale) + {c}",
            f"where({c} > {number - 1:.3f}1, {a}, -{b})",
            f"pow(abs({c}) + 0.5, tanh({a})) - sigmoid({b}) ** {generator.choice([2, 3, -1, 0.5, 1.5])}",
            f"{a} * tanh({generator.choice(REDUCTIONS)}({c} * sigmoid({b})) * 0.1 + 0.5)",
            f"{c} - mean({a}) + {generator.choice(REDUCTIONS[1:])}({b} + {c} * {number})",
        ]
        lines.append(f"v{step} = {generator.choice(forms)}")
        values.append(f"v{step}")
    results = [f"{values[-1]} * scale + " + " * ".join(f"sin({leaf})" for leaf in leaves)]
    if generator.random() < 0.2:
        results[0] = f"{generator.choice(REDUCTIONS)}({results[0]})"
    if generator.random() < 0.2:
        results.append(" + ".join([generator.choice(values), *leaves]))
    return "; ".join([*lines, ", ".join(results)]), tensors, len(results)


def write_specs(root, seeds, platform, settings):
    """`settings` are tried in turn, so that some operators get tiles too small for a whole row."""
    (root / "specs").mkdir(exist_ok=True)
    for seed in seeds:
        text, tensors, count = draw_formula(seed)
        arguments = ", ".join(f"Tensor {name}" for name in tensors)
        spec = {
            "name": f"drawn_{seed}",
            "schema": f"drawn_{seed}({arguments}, float scale=0.75) -> ({', '.join(['Tensor'] * count)})",
            "formula": text,
            "platforms": {platform: settings[seed % len(settings)]},
        }
        (root / "specs" / f"drawn_{seed}.yaml").write_text(json.dumps(spec))


def evaluate(text, arguments):
    import torch

    names = {name: getattr(torch.nn.functional, name, None) or getattr(torch, name) for name in UNARY + POSITIVE}
    names |= {name: lambda x, name=name: getattr(torch, name)(x, -1, keepdim=True) for name in REDUCTIONS}
    names |= {name: getattr(torch, name) for name in ("minimum", "maximum", "clamp", "where", "pow")}
    names |= {"chunk": lambda x, count: x.chunk(count, -1), **arguments}
    *assignments, result = text.split("; ")
    exec("\n".join(assignments), names)
    return eval(f"({result},)", names)


def strided(values, generator, device):
    """The same values on the device, in a random layout with NaN in its gaps."""
    import torch

    order = generator.sample(range(values.dim()), values.dim()) if generator.random() < 0.4 else range(values.dim())
    step, padding = generator.choice([(1, 0), (1, 0), (1, 3), (2, 0)])
    permuted = values.permute(*order)
    storage = torch.full((*permuted.shape[:-1], permuted.shape[-1] * step + padding), torch.nan, dtype=values.dtype)
    storage[..., : permuted.shape[-1] * step : step] = permuted
    back = sorted(range(values.dim()), key=list(order).__getitem__)
    return storage.to(device)[..., : permuted.shape[-1] * step : step].permute(*back).detach()


def assert_close(label, actual, exact, dtype, floor):
    """Half a unit in the last place, and float32's own error in proportion to the values."""
    import torch

    assert (actual.shape, actual.dtype) == (exact.shape, dtype), f"{label}: {actual.dtype} of shape {actual.shape}"
    allowed = (torch.finfo(dtype).eps / 2 + 3e-5) * exact.abs() + 5e-5 * exact.abs().mean() + floor
    error = (actual.detach().cpu().double() - exact).abs()
    assert (error <= allowed).all(), f"{label}: off by {float((error / allowed).max()):.3g} times the allowance"
    return bool((exact.abs() > allowed).any())


def check(seed, device, calls):
    """Returns how many of the comparisons a result of zeros would have failed, and how many there were."""
    import torch

    text, tensors, _ = draw_formula(seed)
    package = importlib.import_module(f"ops.drawn_{seed}")
    generator, verdicts, counter = random.Random(seed), [], {}
    torch.manual_seed(seed)
    registration = package.register_a1(counter=counter, platform=sys.argv[1])
    for _ in range(calls):
        dtype = generator.choice([torch.float16, torch.bfloat16, torch.float32, torch.float32])
        shape = (*generator.choice(LEADING), generator.choice(WIDTHS))
        shapes = [(*shape[:-1], shape[-1] * (2 if "chunk" in text else 1))]
        for _ in tensors[1:]:
            shapes.append(generator.choice([shape, shape, shape[-1:], [generator.choice([1, size]) for size in shape]]))
        values = [(torch.rand(size) * 4 - 2).to(dtype) for size in shapes]
        ours = [strided(value, generator, device).requires_grad_() for value in values]
        theirs = [value.double().requires_grad_() for value in values]
        label = f"seed {seed}, `{text}`, {dtype}, shapes {shapes}"
        results = getattr(package, f"drawn_{seed}")(*ours)
        results = results if isinstance(results, tuple) else (results,)
        expected = evaluate(text, {**dict(zip(tensors, theirs, strict=True)), "scale": 0.75})
        incoming = [(torch.rand(result.shape) * 2 - 1).to(dtype) for result in expected]
        gradients = torch.autograd.grad(results, ours, [strided(grad, generator, device) for grad in incoming])
        wanted = torch.autograd.grad(expected, theirs, [grad.double() for grad in incoming])
        for result, exact in zip(results, expected, strict=True):
            verdicts.append(assert_close(label, result, exact.detach(), dtype, 2e-6 * shape[-1] ** 0.5))
        for name, gradient, exact in zip(tensors, gradients, wanted, strict=True):
            terms = max(torch.Size(shape).numel() / exact.numel(), shape[-1])
            verdicts.append(assert_close(f"{label}, gradient of {name}", gradient, exact, dtype, 2e-6 * terms**0.5))
    registration.close()
    return sum(verdicts), len(verdicts), counter.get("n", 0)


if __name__ == "__main__":
    seeds = sorted(int(path.stem.removeprefix("drawn_")) for path in Path("specs").glob("drawn_*.yaml"))
    rows = [check(seed, os.environ["OPGEN_DEVICE"], int(sys.argv[2])) for seed in seeds]
    print(json.dumps(dict(zip(("biting", "comparisons", "served"), map(sum, zip(*rows, strict=True)), strict=True))))
