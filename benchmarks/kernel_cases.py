"""The calls that kernels.py times, and how each library makes them."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch.nn import functional

Function = Callable[..., Any]
EPS = 1e-6
DROPPED = 0.1
EXPERTS = 8
USUAL_TARGET = 0.9
HOST_TARGET = 2.0  # for the geometric mean of the small calls
ODD_SHAPES = [(524288, 100), (16384, 5000), (2048, 50257)]


def lazy(path: str) -> Function:
    """`module:attribute`, imported on the first call, so that a missing library costs only its own column."""
    found: list[Function] = []

    def call(*arguments: Any, **options: Any) -> Any:
        if not found:
            module, _, name = path.partition(":")
            item = getattr(importlib.import_module(module), name)
            found.append(getattr(item, "apply", item))
        return found[0](*arguments, **options)

    return call


def paired(forward: Function, backward: Function) -> Function:
    """Autograd for kernels that FlagGems registers one by one. `forward` also returns what `backward` needs."""

    class Paired(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *arguments: Any) -> Any:
            result, *saved = forward(*arguments)
            context.save_for_backward(result, *saved, *arguments)
            return result

        @staticmethod
        def backward(context: Any, grad: torch.Tensor) -> Any:
            return backward(grad, *context.saved_tensors)

    return Paired.apply


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x, weight.shape, weight, EPS)


def add_rms_norm(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    total = x + residual
    return rms_norm(total, weight), total


def swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, value = x.chunk(2, -1)
    return functional.silu(gate) * value


def rope(x: torch.Tensor, table: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
    cos, sin = table[at].unsqueeze(1).chunk(2, -1)
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def add_rms_norm_quant(x: torch.Tensor, residual: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    total = x + residual
    return *per_token_quant(rms_norm(total.float(), weight.float())), total


def rope_of_both(q: torch.Tensor, k: torch.Tensor, *rest: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return rope(q, *rest), rope(k, *rest)


def gems_rope(q: torch.Tensor, k: torch.Tensor, table: torch.Tensor, at: torch.Tensor) -> Any:
    return gems.apply_rotary_pos_emb(q, k, *table.chunk(2, -1), at)


def qk_norm_rope(q: torch.Tensor, k: torch.Tensor, *rest: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return rope_of_both(rms_norm(q, rest[0]), rms_norm(k, rest[1]), *rest[2:])


def per_token_quant(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def group_quant(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    groups = x.float().unflatten(-1, (-1, 128))
    scale = groups.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 448
    return (groups / scale).clamp(-448, 448).flatten(-2).to(torch.float8_e4m3fn), scale.squeeze(-1)


def cache_write(*tensors: torch.Tensor) -> None:
    """Without the mask for padding, which would make eager wait for the device."""
    key, value, keys, values, slots = tensors
    keys[slots], values[slots] = key, value


def gems_cache_write(*tensors: torch.Tensor) -> None:
    key, value, keys, values, slots = tensors
    paged = (cache.unflatten(0, (-1, 16)) for cache in (keys, values))
    gems.reshape_and_cache_flash(key, value, *paged, slots, "auto", slots, slots)  # it reads no scale


def with_caches(write: Function) -> Function:
    return lambda *tensors: write(*tensors) or tensors[2:4]


def moe_gate(logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    weights, experts = logits.float().softmax(-1).topk(EXPERTS)
    return weights / weights.sum(-1, keepdim=True), experts.int()


def gems_moe_gate(logits: torch.Tensor) -> list[torch.Tensor]:
    if logits.requires_grad:
        raise NotImplementedError("it has no backward")
    outputs = [logits.new_empty(len(logits), EXPERTS, dtype=dtype) for dtype in (torch.float32, torch.int, torch.int)]
    gems.topk_softmax(*outputs, logits, True)
    return outputs[:2]


def ours(name: str, *extra: Any) -> Function:
    function = lazy(f"ops.{name}:{name}")
    return lambda *tensors: function(*tensors, *extra)


def liger(module: str, name: str, *extra: Any) -> Function:
    function = lazy(f"liger_kernel.ops.{module}:Liger{name}Function")
    return lambda *tensors: function(*tensors, *extra)


class FlagGems:
    def __getattr__(self, name: str) -> Function:
        setattr(self, name, lazy(f"flag_gems:{name}"))
        return getattr(self, name)


gems = FlagGems()

# Inductor compiles the `eager` function. FlagGems' add_rms_norm is left out, since it overwrites its inputs.
LIBRARIES: Mapping[str, Mapping[str, Function]] = {
    "silu_mul": {
        "ours": ours("silu_mul"),
        "eager": lambda x, y: functional.silu(x) * y,
        "FlagGems": gems.silu_and_mul,
        "Liger": liger("swiglu", "SiLUMul"),
    },
    "swiglu": {
        "ours": ours("swiglu"),
        "eager": swiglu,
        "FlagGems": paired(lambda x: [gems.swiglu(x)], lambda grad, out, x: gems.dswiglu(grad, x)),
        "Liger": liger("swiglu", "FusedGateUpSiLUMul"),
    },
    "softmax": {
        "ours": ours("softmax"),
        "eager": lambda x: torch.softmax(x, -1),
        "FlagGems": paired(
            lambda x: [gems.softmax(x, -1)], lambda grad, out, x: gems.softmax_backward(grad, out, -1, x.dtype)
        ),
        "Liger": liger("softmax", "Softmax"),
    },
    "rms_norm": {
        "ours": ours("rms_norm", EPS),
        "eager": rms_norm,
        "FlagGems": lambda x, weight: gems.rms_norm(x, weight.shape, weight, EPS),
        "Liger": liger("rms_norm", "RMSNorm", EPS, 0.0, "llama", False, None),
    },
    "add_rms_norm": {
        "ours": ours("add_rms_norm", EPS),
        "eager": add_rms_norm,
        "Liger": liger("fused_add_rms_norm", "FusedAddRMSNorm", EPS, 0.0, "llama", False),
    },
    "layer_norm": {
        "ours": ours("layer_norm", EPS),
        "eager": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias, EPS),
        "FlagGems": paired(
            lambda x, weight, bias: gems.layer_norm(x, weight.shape, weight, bias, EPS),
            lambda grad, out, mean, scale, x, weight, bias: gems.layer_norm_backward(
                grad, x, weight.shape, mean, scale, weight, bias, [True] * 3
            ),
        ),
        "Liger": liger("layer_norm", "LayerNorm", EPS),
    },
    "embedding": {
        "ours": ours("embedding"),
        "eager": lambda table, ids: torch.embedding(table, ids),
        "FlagGems": paired(
            lambda table, ids: [gems.embedding(table, ids)],
            lambda grad, out, table, ids: (gems.embedding_backward(grad, ids, len(table)), None),
        ),
        "Liger": liger("experimental.embedding", "Embedding"),
    },
    "type_as": {
        "ours": ours("type_as"),
        "eager": lambda x, other: x.type_as(other),
        "FlagGems": lambda x, other: gems.to_copy(x, dtype=other.dtype),
    },
    "contiguous": {"ours": ours("contiguous"), "eager": lambda x: x.contiguous(), "FlagGems": gems.contiguous},
    "dropout": {
        "ours": ours("dropout", DROPPED, True),
        "eager": lambda x: torch.native_dropout(x, DROPPED, True),
        "FlagGems": lambda x: gems.dropout(x, DROPPED, True),
    },
    "rope_cached": {"ours": ours("rope_cached"), "eager": rope},
    "add_rms_norm_quant": {"ours": ours("add_rms_norm_quant"), "eager": add_rms_norm_quant},
    "kv_cache_write": {
        "ours": with_caches(ours("kv_cache_write")),
        "eager": with_caches(cache_write),
        "FlagGems": with_caches(gems_cache_write),
    },
    "moe_gate": {"ours": ours("moe_gate", EXPERTS), "eager": moe_gate, "FlagGems": gems_moe_gate},
    "rope": {"ours": ours("rope"), "eager": rope_of_both, "FlagGems": gems_rope},
    "qk_norm_rope": {"ours": ours("qk_norm_rope"), "eager": qk_norm_rope},
    "per_token_quant": {"ours": ours("per_token_quant"), "eager": per_token_quant},
    "rms_norm_quant": {
        "ours": ours("rms_norm_quant"),
        "eager": lambda x, w: per_token_quant(rms_norm(x.float(), w.float())),
    },
    "group_quant": {
        "ours": ours("group_quant"),
        "eager": group_quant,
        "FlagGems": lambda x: gems.per_token_group_quant_fp8(x, 128),
    },
    "best": {"ours": ours("best"), "eager": lambda x: x.argmax(-1), "FlagGems": lambda x: gems.argmax(x, -1)},
    "running": {"ours": ours("running"), "eager": lambda x: x.cumsum(-1), "FlagGems": lambda x: gems.cumsum(x, 1)},
    "total": {"ours": ours("total"), "eager": lambda x: x.sum(0), "FlagGems": lambda x: gems.sum_dim(x, [0])},
    "group_norm_silu": {
        "ours": ours("group_norm_silu"),
        "eager": lambda x, weight, bias: functional.silu(functional.group_norm(x, 32, weight, bias)),
    },
    # Liger's computes the gradient in its forward, over the logits.
    "cross_entropy": {
        "ours": ours("cross_entropy"),
        "eager": lambda logits, target: functional.cross_entropy(logits.float(), target),
        "FlagGems": gems.cross_entropy_loss,
    },
}


# Of the operators that the catalogue lacks.
SPECS: Mapping[str, Mapping[str, Any]] = {
    "rms_norm_quant": {
        "formula": "y = x.float() * rsqrt(mean(x.float() ** 2) + 1e-6) * weight\n"
        "scale = amax(abs(y)).clamp(min=1e-10) / 127\n"
        "(y / scale).round().clamp(-127, 127).to(int8), scale"
    },
    "best": {"formula": "x.argmax(-1)"},
    "running": {"formula": "x.cumsum(-1)"},
    "total": {"tensors": {"x": "float[rows, width]"}, "formula": "x.sum(0)"},
    "group_norm_silu": {
        "schema": "group_norm_silu(Tensor x, Tensor weight, Tensor bias, int groups=32) -> Tensor",
        "tensors": {
            "x": "float[images, groups*members, height, width]",
            "weight": "float[groups*members]",
            "bias": "float[groups*members]",
        },
        "formula": "h = F.layer_norm(x.float().view(images, groups, -1), (members * height * width,)).view(x.shape)\n"
        "F.silu(h * weight[:, None, None] + bias[:, None, None]).to(x.dtype)",
    },
}


@dataclass(frozen=True)
class Case:
    operator: str
    label: str
    inputs: Callable[[], list[torch.Tensor]] = field(repr=False)
    target: float = USUAL_TARGET  # the least that the best peer's time over ours may be
    backward: bool = False
    leaves: int | None = None  # how many of the inputs get a gradient, if not all the floating ones
    with_forward: bool = False  # whether a backward's time includes that
    on_host: bool = False  # whether the host's time counts, and not the device's
    title: str = ""
    own_spec: Mapping[str, Any] | None = None
    own_libraries: Mapping[str, Function] | None = None

    @property
    def name(self) -> str:
        direction = " with its backward" if self.with_forward else " backward" * self.backward
        return f"{self.title or self.operator}{direction}, {self.label}{', on the host' * self.on_host}"

    @property
    def spec(self) -> Mapping[str, Any] | None:
        return self.own_spec or SPECS.get(self.operator)

    @property
    def libraries(self) -> Mapping[str, Function]:
        return self.own_libraries or LIBRARIES[self.operator]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def rows(operator: str, count: int, width: int, target: float = USUAL_TARGET, backward: bool = False) -> Case:
    whole, vector = (count, width), (width,)
    shapes = {
        "silu_mul": [whole, whole],
        "swiglu": [(count, 2 * width)],
        "rms_norm": [whole, vector],
        "add_rms_norm": [whole, whole, vector],
        "layer_norm": [whole, vector, vector],
        "add_rms_norm_quant": [whole, whole, vector],
        "rms_norm_quant": [whole, vector],
    }.get(operator, [whole])
    return Case(operator, f"{count}×{width} bf16", lambda: [normal(*shape) for shape in shapes], target, backward)


def lookup(
    count: int, width: int, size: int, target: float = USUAL_TARGET, backward: bool = False, zipf: bool = False
) -> Case:
    def inputs() -> list[torch.Tensor]:
        ids = torch.randint(size, (count,), device="cuda")
        if zipf:  # as in text: the frequency of an id is inverse to its rank
            ids = (size ** torch.rand(count, device="cuda")).long() - 1
        return [normal(size, width, dtype=torch.float16), ids]

    return Case("embedding", f"{count}{' Zipf' * zipf} ids × {width}, {size} rows fp16", inputs, target, backward)


def square() -> torch.Tensor:
    return normal(8192, 8192, dtype=torch.float16)


def rotation(tokens: int, heads: int, backward: bool = False) -> Case:
    def inputs() -> list[torch.Tensor]:
        return [normal(tokens, heads, 128), normal(4096, 128), torch.arange(tokens, device="cuda") % 4096]

    return Case("rope_cached", f"{tokens}×{heads}×128 bf16", inputs, backward=backward, leaves=1)


def caching(tokens: int) -> Case:
    def inputs() -> list[torch.Tensor]:
        tensors = [normal(count, 8, 128) for count in (tokens, tokens, 65536, 65536)]
        return [*tensors, torch.randperm(65536, device="cuda")[:tokens]]

    return Case("kv_cache_write", f"{tokens}×8×128 bf16", inputs)


def routing(tokens: int, backward: bool = False) -> Case:
    inputs = partial(normal, tokens, 128, dtype=torch.float32)
    return Case("moe_gate", f"{tokens}×128 fp32, top {EXPERTS}", lambda: [inputs()], backward=backward)


def loss(tokens: int, classes: int, backward: bool = False) -> Case:
    def inputs() -> list[torch.Tensor]:
        return [normal(tokens, classes), torch.randint(classes, (tokens,), device="cuda")]

    return Case("cross_entropy", f"{tokens}×{classes} bf16", inputs, backward=backward)


def both_rotated(operator: str, tokens: int, target: float) -> Case:
    def inputs() -> list[torch.Tensor]:
        weights = [normal(128), normal(128)] * (operator == "qk_norm_rope")
        at = torch.arange(tokens, device="cuda") % 4096
        return [normal(tokens, 32, 128), normal(tokens, 8, 128), *weights, normal(4096, 128), at]

    return Case(operator, f"{tokens}×(32+8)×128 bf16", inputs, target)


def of_tokens(tokens: int) -> Iterator[Case]:
    """The steps of serving that are as short as their tokens are few."""
    yield from (both_rotated("rope", tokens, 1.2), both_rotated("qk_norm_rope", tokens, 1.45))
    for operator, target in (("per_token_quant", 1.0), ("rms_norm_quant", 1.25), ("group_quant", 0.98)):
        yield rows(operator, tokens, 7168, target)
    yield from (replace(routing(tokens), target=1.5), replace(caching(tokens), target=1.0))


def beyond_rows() -> Iterator[Case]:
    yield from of_tokens(16384)
    yield replace(loss(4096, 128256, backward=True), with_forward=True, target=1.3)
    yield replace(rows("best", 64, 151936, 1.8), title="argmax")
    yield replace(rows("running", 16384, 4096, 0.98), title="cumsum")
    yield replace(rows("total", 16384, 4096, 1.1), title="sum over rows")
    images = [(32, 512, 64, 64), (512,), (512,)]
    yield Case("group_norm_silu", "32×512×64×64 bf16", lambda: [normal(*shape) for shape in images], 1.15)


def cases() -> Iterator[Case]:
    yield rows("silu_mul", 8192, 14336, 0.99)
    yield lookup(131072, 128, 32000)
    yield lookup(16384, 4096, 128256, 1.0)
    yield lookup(16384, 4096, 128256, backward=True)
    yield Case("type_as", "8192² fp16 → fp32", lambda: [square(), normal(1, dtype=torch.float32)])
    yield Case("contiguous", "8192² fp16 transposed", lambda: [square().t()], 1.05)
    yield Case("dropout", "8192² fp16 with mask", lambda: [square()], 1.05)
    yield rows("rms_norm", 16384, 4096, 1.0)
    yield rows("softmax", 16384, 4096)
    yield rows("softmax", 1024, 128256, 1.05)
    for operator in ("layer_norm", "add_rms_norm", "swiglu"):
        yield rows(operator, 16384, 4096)
    yield rows("silu_mul", 8192, 14336, backward=True)
    for operator in ("rms_norm", "softmax", "layer_norm", "add_rms_norm", "swiglu"):
        yield rows(operator, 16384, 4096, backward=True)
    yield lookup(16384, 4096, 128256, backward=True, zipf=True)
    yield lookup(131072, 100, 32000)
    for shape in ODD_SHAPES:
        yield from (rows(operator, *shape) for operator in ("rms_norm", "softmax", "layer_norm", "swiglu"))
        yield from (rows(operator, *shape, backward=True) for operator in ("rms_norm", "softmax", "layer_norm"))
    yield from (rows("add_rms_norm_quant", 16384, 4096), rows("add_rms_norm_quant", 8192, 7168))
    yield from (rotation(16384, 32), rotation(16384, 32, True), routing(16384, True), loss(2048, 128256))


def small_cases() -> Iterator[Case]:
    yield from (replace(case, target=1.0, on_host=True) for case in of_tokens(8))
    yield replace(rows("rms_norm", 8, 4096, 0.8, backward=True), with_forward=True, on_host=True)


@cache
def chosen(words: tuple[str, ...] = ()) -> list[Case]:
    """Those whose name holds one of the words, or all."""
    listed = [*beyond_rows(), *small_cases(), *cases()]
    return [case for case in listed if not words or any(word in case.name for word in words)]
