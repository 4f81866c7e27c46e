"""The products and the attention that products.py times: chosen ones, and others that are drawn from a seed."""

import math
import random
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import torch
from kernel_cases import Case, Function, lazy, normal
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

PRODUCT_PEERS, ATTENTION_PEERS = ("eager", "Inductor", "max-autotune"), ("FlexAttention", "FlagGems")
_WINDOW, _CAP = 512, 30.0

# Each formula, the tensors after x and w, and what torch is given.
_PRODUCTS: dict[str, tuple[str, str, Function]] = {
    "linear_gelu": ("gelu(x @ w.T + b)", "b", lambda x, w, b: functional.gelu(functional.linear(x, w, b))),
    "gated_pair": ("silu(x @ w.T) * (x @ u.T)", "u", lambda x, w, u: functional.silu(x @ w.T) * (x @ u.T)),
    "linear_residual": ("x @ w.T + r", "r", lambda x, w, r: x @ w.T + r),
    "squared_relu": ("relu(x @ w.T) ** 2", "", lambda x, w: functional.relu(x @ w.T) ** 2),
    "plain_linear": ("x @ w.T", "", lambda x, w: x @ w.T),
}
_MATRICES = {"x": "rows, depth", "w": "columns, depth", "u": "columns, depth", "b": "columns", "r": "rows, columns"}
_HEADS = {"q": "batch, heads, queries, width", **dict.fromkeys("kv", "batch, key_heads, keys, width")}
_ATTENTION = """k, v = k.repeat_interleave(heads // key_heads, 1), v.repeat_interleave(heads // key_heads, 1)
age = arange(queries)[:, None] + keys - queries - arange(keys)
s = q @ k.mT * width ** -0.5
where({seen}, {scores}, -math.inf).softmax(-1).to(v.dtype) @ v"""
# What a query sees and its scores, from `s`, a key's `age`, the `head` and the `heads`. Torch evaluates the same text.
_VARIANTS = {
    "causal": ("age >= 0", "s"),
    "full": ("age > -keys - queries", "s"),
    "window": (f"(age >= 0) & (age < {_WINDOW})", "s"),
    "capped": ("age >= 0", f"{_CAP} * torch.tanh(s / {_CAP})"),
    "capped_window": (f"(age >= 0) & (age < {_WINDOW})", f"{_CAP} * torch.tanh(s / {_CAP})"),
    "alibi": ("age >= 0", "s - torch.exp2((head + 1) * (-8 / heads)) * age"),
}


def _spec(formula: str, shapes: dict[str, str]) -> dict[str, Any]:
    return {"tensors": {name: f"float[{sizes}]" for name, sizes in shapes.items()}, "formula": formula}


def _ours(name: str) -> Function:
    return lazy(f"ops.{name}:{name}")


def product(name: str, rows: int, depth: int, columns: int, target: float, **options: Any) -> Case:
    formula, others, eager = _PRODUCTS[name]
    shapes = {"x": (rows, depth), "w": (columns, depth), "u": (columns, depth), "b": (columns,), "r": (rows, columns)}

    def inputs() -> list[torch.Tensor]:
        return [normal(*shapes[item]) * (depth**-0.5 if item in "wu" else 1) for item in f"xw{others}"]

    libraries = {"eager": eager, "ours": _ours(name)}
    if options.pop("is_tuned", False):
        libraries["max-autotune"] = torch.compile(eager, dynamic=False, mode="max-autotune-no-cudagraphs")
    spec = _spec(formula, {item: _MATRICES[item] for item in f"xw{others}"})
    label = f"{rows}×{depth}×{columns}"
    return Case(name, label, inputs, target, own_spec=spec, own_libraries=libraries, **options)


def _written_out(variant: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    heads, queries, keys = q.shape[1], q.shape[2], k.shape[2]
    k, v = (item.repeat_interleave(heads // item.shape[1], 1) for item in (k, v))
    count = partial(torch.arange, device=q.device)
    names = {"age": count(queries)[:, None] + keys - queries - count(keys), "head": count(heads)[:, None, None]}
    names |= {"s": (q @ k.mT).float() * q.shape[-1] ** -0.5, "heads": heads, "queries": queries, "keys": keys}
    seen, scores = (function(**names) for function in _functions(variant))
    return torch.where(seen, scores, -math.inf).softmax(-1).to(v.dtype) @ v


@cache
def _functions(variant: str) -> list[Function]:
    head = "lambda age, queries, keys, s=0, head=0, heads=0: "
    return [eval(head + text, {"torch": torch}) for text in _VARIANTS[variant]]


def _flex(variant: str, heads: int, queries: int, keys: int) -> Function:
    (seen, scores), compiled, shift = _functions(variant), torch.compile(flex_attention, dynamic=False), keys - queries

    @cache
    def mask() -> Any:
        return create_block_mask(lambda _, head, i, j: seen(i + shift - j, queries, keys), None, None, queries, keys)

    def modified(s: torch.Tensor, _: torch.Tensor, head: torch.Tensor, i: torch.Tensor, j: torch.Tensor) -> Any:
        return scores(i + shift - j, queries, keys, s, head, heads)

    return lambda q, k, v: compiled(q, k, v, modified, None if variant == "full" else mask(), enable_gqa=True)


def attention(variant: str, sizes: tuple[int, ...], target: float, **options: Any) -> Case:
    """The sizes are the batch, the heads, the key heads, the queries, the keys and the width."""
    (batch, heads, key_heads, queries, keys, width), name = sizes, f"{variant}_attention"
    seen, scores = _VARIANTS[variant]
    text = _ATTENTION.format(seen=seen, scores=scores.replace("head +", "arange(heads)[:, None, None] +"))
    text = text.replace(f"where({seen}, s, -math.inf)", "s") if variant == "full" else text
    libraries = {"eager": partial(_written_out, variant), "FlexAttention": _flex(variant, heads, queries, keys)}
    if variant == "causal" and queries == keys:
        libraries["eager"] = partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    if options.pop("with_gems", False):
        libraries["FlagGems"] = partial(lazy("flag_gems:scaled_dot_product_attention"), is_causal=True, enable_gqa=True)

    def inputs() -> list[torch.Tensor]:
        return [normal(batch, heads, queries, width), *(normal(batch, key_heads, keys, width) for _ in "kv")]

    label, libraries["ours"] = f"{batch}×{heads}/{key_heads}×{queries}×{keys}×{width}", _ours(name)
    return Case(name, label, inputs, target, own_spec=_spec(text, _HEADS), own_libraries=libraries, **options)


def _chosen() -> Iterator[Case]:
    for rows, target in ((8192, 0.95), (16, 1.1)):
        yield from (product(name, rows, 4096, 14336, target, is_tuned=True) for name in ("linear_gelu", "gated_pair"))
    sizes = (4, 32, 8, 4096, 4096, 128)
    yield attention("causal", sizes, 1.2, with_gems=True)
    yield attention("causal", sizes, 1.1, backward=True, with_forward=True)


def _drawn(draw: random.Random, place: int) -> Case:
    direction = dict.fromkeys(("backward", "with_forward"), draw.random() < 0.35)
    if place % 2:
        rows = round(2 ** draw.uniform(0, 13.5))
        depth, columns = (draw.choice([8, 64, 128, 256]) for _ in range(2))
        depth, columns = (max(round(2 ** draw.uniform(9, 13.5) / step), 1) * step for step in (depth, columns))
        return product(draw.choice(list(_PRODUCTS)), rows, depth, columns, 0.85, **direction)
    key_heads, keys = draw.choice([1, 2, 4, 8]), round(2 ** draw.uniform(9, 12.3))
    heads, queries = key_heads * draw.choice([1, 2, 4, 8]), keys if draw.random() < 0.75 else draw.choice([1, 4, 200])
    batch = max(min(draw.choice([2, 4, 16, 64]), (1 << 28) // (heads * max(queries, 256) * keys)), 1)
    sizes = batch, heads, key_heads, queries, keys, draw.choice([64, 64, 80, 128, 128, 128, 256])
    return attention(draw.choice(list(_VARIANTS)), sizes, 1.0, **direction if queries > 4 else {})


@cache
def listed(seed: int, count: int, has_chosen: bool) -> list[Case]:
    draw = random.Random(seed)
    return [*(_chosen() if has_chosen else ()), *(_drawn(draw, place) for place in range(count))]
