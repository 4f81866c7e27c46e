"""Calls drawn from a seed: a formula, a layout for each operand, a dtype, a size, and a direction."""

import math
import random
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from kernel_cases import LIBRARIES, Case, ours

# For each tensor: whether it is as large as the first, or one row.
_CATALOGUE = {
    "silu_mul": "xx",
    "swiglu": "x",
    "softmax": "x",
    "rms_norm": "xw",
    "add_rms_norm": "xxw",
    "layer_norm": "xww",
}
_UNARY = ["torch.tanh({})", "torch.erf({})", "torch.sin({})", "torch.sigmoid({})", "F.gelu({})", "F.silu({})"]
_UNARY += ["torch.relu({})", "({}).square()", "F.gelu({}, approximate='tanh')", "({}).clamp(-1.5, 1.5)"]
_BINARY = ["({} + {})", "({} * {})", "({} - 0.5 * {})", "({0} * torch.sigmoid({1}))"]
_ENDINGS = [
    *("h.sum({0})", "h.mean({0})", "h.amax({0})", "h.var({0})", "h.logsumexp({0})"),
    "h * torch.rsqrt(h.square().mean({0}, keepdim=True) + 1e-6)",
    "h - h.mean({0}, keepdim=True)",
    *("h.softmax({0})", "h.log_softmax({0})"),
]
_WIDTHS = [64, 80, 128, 256, 768, 1024, 2048, 3072, 4096, 5120, 7168, 14336, 32000, 50257, 128256, 151936]
_COUNTS = [2, 3, 4, 8, 12, 16, 32, 56, 64]  # of heads, channels or batches
_DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
_SMALLEST, _LARGEST = 12, 27  # the logarithms of a call's elements; the largest moves a gigabyte


@dataclass(frozen=True)
class Operand:
    shape: tuple[int, ...]
    order: tuple[int, ...]  # of its dimensions in memory, outermost first
    cut: int | None = None  # the dimension along which it is the middle third of a larger tensor

    def make(self, dtype: torch.dtype, device: str) -> torch.Tensor:
        sizes = [self.shape[axis] * (3 if axis == self.cut else 1) for axis in self.order]
        tensor = torch.randn(sizes, dtype=dtype, device=device).permute(*map(self.order.index, range(len(sizes))))
        return tensor if self.cut is None else tensor.narrow(self.cut, self.shape[self.cut], self.shape[self.cut])

    def __str__(self) -> str:
        order = " in order " + "".join(map(str, self.order)) if list(self.order) != sorted(self.order) else ""
        return "×".join(map(str, self.shape)) + order + (f" cut along {self.cut}" if self.cut is not None else "")


def _shape(draw: random.Random) -> tuple[int, ...]:
    elements = int(2 ** draw.uniform(_SMALLEST, _LARGEST))
    kind = draw.choices(["model", "odd", "long"], [15, 4, 1])[0]
    if kind == "long":
        return (rows := draw.choice([1, 2, 4]), elements // rows // 64 * 64)
    widths = [width for width in _WIDTHS if width <= elements]
    width = draw.choice(widths) if kind == "model" else int(2 ** draw.uniform(3, math.log2(min(elements, 20000))))
    rest, leading = elements // width, []
    for _ in range(draw.randrange(3)):
        leading.append(draw.choice([count for count in _COUNTS if count <= rest] or [1]))
        rest //= leading[-1]
    leading.append(rest // 16 * 16 if rest > 16 and draw.random() < 0.7 else rest)  # the tokens
    draw.shuffle(leading)
    return (*leading, width)


def _operand(draw: random.Random, shape: tuple[int, ...], may_broadcast: bool) -> Operand:
    if may_broadcast and draw.random() < 0.6:
        shape = tuple(size if draw.random() < 0.5 else 1 for size in shape)
    order, cut = list(range(len(shape))), None
    match draw.choices(["dense", "permuted", "channels last", "sliced"], [10, 4, 2, 3])[0]:
        case "permuted":
            draw.shuffle(order)
        case "channels last" if len(shape) > 2:
            order.append(order.pop(1))
        case "sliced":
            cut = draw.randrange(1, len(shape))
    return Operand(shape, tuple(order), cut)


def _formula(draw: random.Random, names: str) -> str:
    def maybe(text: str) -> str:
        return draw.choice(_UNARY).format(text) if draw.random() < 0.4 else text

    text = names[0]
    for name in names[1:]:
        text = maybe(draw.choice(_BINARY).format(maybe(text), name))
    if draw.random() < 0.4:
        return f"h = {draw.choice(_UNARY).format(text) if len(names) == 1 else text}\nh"
    ending = draw.choice(_ENDINGS)
    dimensions = draw.choices([-1, -2, (-2, -1)], [5, 4, "softmax" not in ending])[0]
    return f"h = {maybe(text) if len(names) == 1 else text}\n{ending.format(dimensions)}"


def _in_torch(formula: str, names: str) -> Any:
    statement, result = formula.splitlines()
    scope = {"torch": torch, "F": torch.nn.functional}
    exec(f"def formula({', '.join(names)}):\n    {statement}\n    return {result}", scope)
    return scope["formula"]


def _inputs(operands: list[Operand], dtype: torch.dtype, device: str) -> list[torch.Tensor]:
    return [operand.make(dtype, device) for operand in operands]


def _case(seed: int, place: int, device: str) -> Case:
    draw = random.Random(f"{seed}/{place}")
    shape, dtype, backward = _shape(draw), draw.choices(list(_DTYPES), [2, 1, 1])[0], draw.random() < 0.4
    if draw.random() < 0.4:
        operator, kinds = draw.choice(list(_CATALOGUE.items()))
        shape = (*shape[:-1], shape[-1] + shape[-1] % 2 * (operator == "swiglu"))
        operands = [Operand(shape[-1:], (0,)) if kind == "w" else _operand(draw, shape, False) for kind in kinds]
        title, spec, libraries = operator, None, LIBRARIES[operator]
    else:
        names, operator = "xyz"[: draw.randint(1, 3)], f"drawn_{place}"
        formula = _formula(draw, names)
        operands = [_operand(draw, shape, name != "x") for name in names]
        title = formula.removesuffix("\nh").replace("\n", "; ").replace("torch.", "").replace("F.", "")
        schema = f"{operator}({', '.join(f'Tensor {name}' for name in names)}) -> Tensor"
        spec = {"schema": schema, "formula": formula}
        libraries = {"ours": ours(operator), "eager": _in_torch(formula, names)}
    label = f"{' and '.join(map(str, operands))} {_DTYPES[dtype]}"
    inputs = partial(_inputs, operands, dtype, device)
    return Case(operator, label, inputs, backward=backward, title=f"`{title}`", own_spec=spec, own_libraries=libraries)


@cache
def drawn(seed: int, count: int, device: str = "cuda") -> list[Case]:
    return [_case(seed, place, device) for place in range(count)]
