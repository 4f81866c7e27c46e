"""Formulas with matrix products: a table of forms, and seeded random ones."""

import random
import re
from dataclasses import dataclass, field

import torch

MATRICES = {"x": "float[rows, depth]", "w": "float[columns, depth]"}
BYTES = {"x": "int8[rows, depth]", "w": "int8[columns, depth]"}
HEADS = dict.fromkeys("qkv", "float[batch, heads, tokens, width]")
GROUPED = {
    "q": "float[batch, heads, queries, width]",
    "k": "float[batch, key_heads, keys, width]",
    "v": "float[batch, key_heads, keys, value_width]",
}
SHARED = "k = k.repeat_interleave(heads // key_heads, 1)\nv = v.repeat_interleave(heads // key_heads, 1)\n"
SIZES = {"rows": 19, "depth": 37, "columns": 21, "half": 11, "batch": 2, "tokens": 35, "width": 16, "value_width": 24}
SIZES |= {"heads": 6, "key_heads": 2, "queries": 19, "keys": 37}


@dataclass(frozen=True)
class Form:
    text: str
    tensors: dict[str, str]
    is_declared: bool = True
    sizes: dict[str, int] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)

    @property
    def parameters(self):
        return ", ".join([*(f"Tensor {name}" for name in self.tensors), *(f"int {name}" for name in self.numbers)])


def arguments_of(form, dtype=torch.float32):
    sizes, generator, found = SIZES | form.sizes, torch.Generator().manual_seed(0), {}
    for name, text in form.tensors.items():
        kind, listed = re.fullmatch(r"(\w+)\[(.*)\]", text).groups()
        shape = [eval(size, {}, sizes) for size in listed.split(",") if size]
        values = torch.randn(shape, generator=generator)
        if kind.startswith("float"):
            found[name] = (values / 2).to(dtype if kind == "float" else getattr(torch, kind))
        else:
            low, high = {"bool": (0, 2), "int8": (-128, 128)}.get(kind, (0, 19))
            found[name] = torch.randint(low, high, shape, generator=generator).to(getattr(torch, kind))
    return found | form.numbers


def _undeclared(text, **tensors):
    return Form(text, {name: f"float[{sizes}]" for name, sizes in tensors.items()}, is_declared=False)


TABLE = {
    "bias and gelu": _undeclared("gelu(x @ w.T + b)", x="batch, rows, depth", w="columns, depth", b="columns"),
    "gated": _undeclared("silu(x @ w.T) * (x @ u.T)", x="batch, rows, depth", w="columns, depth", u="columns, depth"),
    "a vector on the left": _undeclared("linear(x, w)", x="depth", w="columns, depth"),
    "broadcast batches": _undeclared("a @ b", a="batch, 1, rows, depth", b="key_heads, depth, columns"),
    "batches of a pair": _undeclared(
        "tanh(a @ b) * (a @ c.mT)", a="batch, rows, depth", b="batch, depth, columns", c="batch, columns, depth"
    ),
    "a matrix and a vector": Form("x @ v", {"x": "float[rows, depth]", "v": "float[depth]"}),
    "one size throughout": Form("tanh(a @ b) @ a", dict.fromkeys("ab", "float[rows, rows]")),
    "halves": Form(
        "gate, up = linear(x, w).chunk(2, -1)\nsilu(gate) * up",
        {"x": "float[batch, rows, depth]", "w": "float[2*half, depth]"},
    ),
    "after a norm": Form("rms_norm(x, [depth], g, 1e-6) @ w.T", MATRICES | {"g": "float[depth]"}),
    "a router": Form("p, experts = (x @ w.T).softmax(-1).topk(2)\np / sum(p), experts", MATRICES),
    "a maximum of its own": Form(
        "z = (x.flatten(0, 1) @ w.T).view(batch, rows, columns) + b\n(z - z.amax(-1, True)).logsumexp(-1)",
        {"x": "float[batch, rows, depth]", "w": MATRICES["w"], "b": "float[columns]"},
        sizes={"rows": 3, "depth": 33, "columns": 33},
    ),
    "a whole MLP": _undeclared(
        "linear(silu(linear(x, w).type_as(x)) * linear(x, u), d)",
        x="batch, rows, depth",
        w="columns, depth",
        u="columns, depth",
        d="depth, columns",
    ),
    "a residual": Form("x + linear(relu(linear(x, w)), u)", MATRICES | {"u": "float[depth, columns]"}),
    "gathered rows": Form("w[at] @ x.T", MATRICES | {"at": "int64[tokens]"}),
    "int8": Form("(x.float() @ w.float().T) * s[:, None]", BYTES | {"s": "float[rows]"}),
    "int32 sums": Form("torch._int_mm(x, w.T), x.long() @ w.long().T", BYTES, sizes={"depth": 1100}),
    "wide integers": Form("x @ w.T", {name: text.replace("int8", "int64") for name, text in BYTES.items()}),
    "int8 weights": Form("x @ (w.to(x.dtype) * s[:, None]).T", MATRICES | {"w": BYTES["w"], "s": "float[columns]"}),
    "float8": Form(
        "(x.float() @ w.float().T) * s",
        {name: text.replace("int8", "float8_e4m3fn") for name, text in BYTES.items()} | {"s": "float[]"},
    ),
    "in place": Form("y += x.clone() @ w.T\nx.mul_(2)", MATRICES | {"y": "float[rows, columns]"}),
    "attention": Form("(q @ k.mT / math.sqrt(width)).softmax(-1) @ v", HEADS, sizes={"heads": 2}),
    "undeclared attention": _undeclared(
        "softmax(q @ k.mT / 4, -1) @ v", **dict.fromkeys("qkv", "batch, tokens, width")
    ),
    "causal, with more keys": Form(
        SHARED + "s = (q @ k.mT / 4).masked_fill(arange(keys) > arange(queries)[:, None] + keys - queries, -math.inf)\n"
        "s.float().softmax(-1).to(v.dtype) @ v",
        GROUPED,
        sizes={"queries": 3, "keys": 7},
    ),
    "a capped window": Form(
        SHARED + "s = 5 * tanh(q @ k.mT / 20)\nage = arange(queries)[:, None] + keys - queries - arange(keys)\n"
        "(where((age >= 0) & (age < window), s, -math.inf).softmax(-1) @ v).transpose(1, 2).flatten(2)",
        GROUPED,
        sizes={"batch": 1, "heads": 2, "key_heads": 1, "queries": 40, "keys": 130},
        numbers={"window": 90},
    ),
    "ALiBi": Form(
        "(q @ k.mT / 4 - slopes[:, None, None] * abs(arange(tokens)[:, None] - arange(tokens))).softmax(-1) @ v",
        HEADS | {"slopes": "float[heads]"},
        sizes={"heads": 2},
    ),
    "a bias": Form("(q @ k.mT / 4 + b).softmax(-1) @ v", HEADS | {"b": "float[tokens, tokens]"}, sizes={"heads": 1}),
    "rows that see nothing": Form(
        "F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)",
        GROUPED | {"seen": "bool[queries, keys]"},
        sizes={"keys": 2},
    ),
    "dropped weights": Form(
        "((q @ k.mT / 4).softmax(-1) * kept) @ v", HEADS | {"kept": "bool[tokens, tokens]"}, sizes={"heads": 1}
    ),
    "returned weights": Form("p = (q @ k.mT / 4).softmax(-1)\np @ v, p", HEADS, sizes={"heads": 1}),
    "with its logsumexp": Form("s = q @ k.mT / 4\ns.softmax(-1) @ v, s.logsumexp(-1)", HEADS, sizes={"heads": 1}),
    "decoding": Form(SHARED + "(q @ k.mT / 4).softmax(-1) @ v", GROUPED, sizes={"batch": 1, "queries": 1, "keys": 600}),
    "a loss": Form("F.cross_entropy((x @ w.T).float(), at)", MATRICES | {"at": "int64[rows]"}, sizes={"columns": 600}),
    "a smoothed loss": Form(
        "F.cross_entropy((x @ w.T).float(), at, label_smoothing=0.1)",
        MATRICES | {"at": "int64[rows]"},
        sizes={"columns": 600},
    ),
    "a capped loss": Form(
        "F.cross_entropy(30 * tanh(linear(x, w, b) / 30), at)",
        MATRICES | {"b": "float[columns]", "at": "int64[rows]"},
        sizes={"columns": 600},
    ),
    "packed heads": Form(
        "q, k, v = x.view(batch, tokens, 3, heads, width).permute(2, 0, 3, 1, 4).unbind(0)\n"
        "out = F.scaled_dot_product_attention(q, k, v, is_causal=True) * gates[:, None, None]\n"
        "out.transpose(1, 2).flatten(2)",
        {"x": "float[batch, tokens, 3*heads*width]", "gates": "float[heads]"},
        sizes={"heads": 2, "width": 24},
    ),
    "a vector and a matrix": Form(
        "silu(u @ x) * tanh(u @ w.T)", MATRICES | {"x": "float[depth, columns]", "u": "float[depth]"}
    ),
}

# Each keeps its value's shape. `h` is [batch, rows, depth], and `z` [batch, rows, columns].
_BEFORE = ("h * g", "tanh(h)", "h.flip(-1)", "h - h.mean(-1, True)", "h.cumsum(-2) / 4", "h + h.sum(0)", "h[:1] + h")
_PRODUCTS = (
    *("h @ w.T", "linear(h, w, b)", "(w @ h.mT).mT", "(h @ w.T) * sigmoid(h @ u.T)", "h @ (w * g + u).T", "h @ each"),
    *("(h.flatten(0, 1) @ w.T).view(batch, rows, columns)", "(h @ cat([w, u]).T)[..., 1 : columns + 1]"),
    *("h[..., 1:] @ w[:, :-1].T", "torch.baddbmm(b, h, each, beta=0.5, alpha=2)", "relu(h @ w.T) @ w @ u.T / 8"),
)
_AFTER = (
    *("gelu(z)", "z + b", "z.softmax(-1)", "z.log_softmax(-2)", "z - z.amax(-1, True)", "z.tril(2)", "z * z.sum()"),
    *("z.flip(-2) + z", "z.cumsum(-1)", "z.softmax(-1) @ w @ u.T", "z - z.logsumexp(-1, True)", "z.sort(-1).values"),
)
_ENDINGS = ("z", "z.mT", "z.sum(-1)", "z.mean()", "z.logsumexp(-1)", "z.flatten(1)", "z, z.sum(0)", "z[:, ::2]", "z, h")
_FACTORS = {"x": "batch, rows, depth", "w": "columns, depth", "u": "columns, depth", "each": "batch, depth, columns"}
_FACTORS |= {"g": "depth", "b": "columns"}

# `i` and `j` are a query's and a key's position. Every query sees its own key.
_SCORES = ("s / 4", "s * -0.3", "3 * tanh(s / 9)", "s + bias", "s - 0.1 * (i - j).abs()", "s * slopes[:, None, None]")
_SEEN = (
    *("j <= i", "i - j < window", "abs(i - j) <= window", "j > i - window", "~(j > i + 2)", "(j <= i) | (j < 5)"),
    *("(j < lengths[:, None, None, None]) | (i == j)", "(j < lengths[:, None, None, None] + i + 1)", "2 * j <= 2 * i"),
    *("i // 8 == j // 8", "(bias > -0.5) | (i == j)", "i + window >= j"),
)
_MASKS = (
    "where({}, s, -math.inf)",
    "s.masked_fill(~({}), -math.inf)",
    "s + where({}, 0.0, -math.inf)",
    "where({}, s, -1e9)",
)
_WEIGHTS = (
    "s.softmax(-1)",
    "softmax(s, -1, dtype=float32).to(q.dtype)",
    "s.softmax(-1).nan_to_num()",
    "s.softmax(3) * 2",
)
_RESULTS = ("p @ v", "(p @ v).transpose(1, 2)", "tanh(p @ v) + q", "p @ v, p @ k", "(p @ v).sum(1)", "p @ (v * 2) @ o")
_RESULTS += (
    "(p @ v).transpose(1, 2).flatten(2)",
    "(p @ v).flatten(2)[..., 1:]",
    "(p[..., None] * v[:, :, None]).sum(3)",
)
_ATTENDING = HEADS | {"bias": "float[tokens, tokens]", "slopes": "float[heads]", "lengths": "int64[batch]"}
_ATTENDING |= {"o": "float[width, columns]"}


def draw_form(seed):
    draw = random.Random(seed)
    sizes = {name: draw.choice([2, 3, 16, 17, 33, 70]) for name in ("rows", "depth", "columns", "width")}
    sizes |= {"batch": draw.choice([1, 2]), "heads": draw.choice([1, 2]), "tokens": draw.choice([2, 17, 64, 97, 140])}
    if seed % 2:
        lines = ["h = x", *(f"h = {step}" for step in draw.sample(_BEFORE, draw.randrange(3)))]
        lines += [f"z = {draw.choice(_PRODUCTS)}", *(f"z = {step}" for step in draw.sample(_AFTER, draw.randrange(3)))]
        lines.append(draw.choice(_ENDINGS))
        tensors = {name: f"float[{shape}]" for name, shape in _FACTORS.items()}
    else:
        lines = ["i, j = arange(tokens)[:, None], arange(tokens)", f"s = {draw.choice(['q', '(q * 0.5)'])} @ k.mT"]
        lines += [f"s = {step}" for step in draw.sample(_SCORES, draw.randrange(3))]
        lines += [f"s = {draw.choice(_MASKS).format(seen)}" for seen in draw.sample(_SEEN, draw.randrange(3))]
        lines += [f"p = {draw.choice(_WEIGHTS)}", draw.choice(_RESULTS)]
        tensors = _ATTENDING
    text = "\n".join(lines)
    names = set(re.findall(r"\w+", text))
    numbers = {"window": draw.choice([1, 20, 70, 2**62])} if "window" in names else {}
    return Form(text, {name: item for name, item in tensors.items() if name in names}, sizes=sizes, numbers=numbers)
