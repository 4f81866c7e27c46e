"""The calls that kernels.py times, and how each library makes them."""

import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.nn import functional

Function = Callable[..., Any]
EPS = 1e-6
DROPPED = 0.1
EXPERTS = 8
ADDED_TARGET = 0.9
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
    normalised = rms_norm(total.float(), weight.float())
    scale = normalised.abs().amax(-1, keepdim=True).clamp(min=1e-10) / 127
    return (normalised / scale).round().clamp(-127, 127).to(torch.int8), scale, total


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
    # Liger's computes the gradient in its forward, over the logits.
    "cross_entropy": {
        "ours": ours("cross_entropy"),
        "eager": lambda logits, target: functional.cross_entropy(logits.float(), target),
        "FlagGems": gems.cross_entropy_loss,
    },
}


@dataclass(frozen=True)
class Case:
    operator: str
    label: str
    inputs: Callable[[], list[torch.Tensor]] = field(repr=False)
    target: float = ADDED_TARGET  # the least that the best peer's time over ours may be
    backward: bool = False
    leaves: int | None = None  # how many of the inputs get a gradient, if not all the floating ones

    @property
    def name(self) -> str:
        return f"{self.operator}{' backward' * self.backward}, {self.label}"

    @property
    def is_headline(self) -> bool:
        return self.target != ADDED_TARGET


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda")


def rows(operator: str, count: int, width: int, target: float = ADDED_TARGET, backward: bool = False) -> Case:
    whole, vector = (count, width), (width,)
    shapes = {
        "silu_mul": [whole, whole],
        "swiglu": [(count, 2 * width)],
        "softmax": [whole],
        "rms_norm": [whole, vector],
        "add_rms_norm": [whole, whole, vector],
        "layer_norm": [whole, vector, vector],
        "add_rms_norm_quant": [whole, whole, vector],
    }[operator]
    return Case(operator, f"{count}×{width} bf16", lambda: [normal(*shape) for shape in shapes], target, backward)


def lookup(
    count: int, width: int, size: int, target: float = ADDED_TARGET, backward: bool = False, zipf: bool = False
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


def cases() -> Iterator[Case]:
    yield rows("silu_mul", 8192, 14336, 0.99)
    yield lookup(131072, 128, 32000, 1.15)
    yield lookup(16384, 4096, 128256, 1.0)
    yield lookup(16384, 4096, 128256, 2.5, backward=True)
    yield Case("type_as", "8192² fp16 → fp32", lambda: [square(), normal(1, dtype=torch.float32)], 1.1)
    yield Case("contiguous", "8192² fp16 transposed", lambda: [square().t()], 1.05)
    yield Case("dropout", "8192² fp16 with mask", lambda: [square()], 1.15)
    yield rows("rms_norm", 16384, 4096, 1.0)
    yield rows("softmax", 16384, 4096, 1.15)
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
    yield from (rows("add_rms_norm_quant", 16384, 4096), rows("add_rms_norm_quant", 8192, 7168), caching(16384))
    for backward in (False, True):
        yield from (rotation(16384, 32, backward), routing(16384, backward), loss(2048, 128256, backward))


def small_cases() -> Iterator[Case]:
    """Here the target is the most that our host time over eager's may be."""
    yield rows("silu_mul", 8, 1024, 1.5)
    yield lookup(1024, 128, 32000, 2.0)
