"""The functions and methods that a formula may call, under torch's names and with torch's parameters."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opgen.frontend import (
    autocast,
    casts,
    indexing,
    new_tensors,
    pointwise,
    products,
    reductions,
    reshapes,
    shapes,
    slices,
    writes,
)
from opgen.frontend.numbers import lift, number, tensor
from opgen.frontend.pointwise import operate
from opgen.frontend.value import FormulaError, Operand, Strength, Value
from opgen.frontend.views import copied
from opgen.ir.dtypes import BOOL, FLOAT64, INT64, Dtype, Kind, fixed
from opgen.ir.node import apply, cast, make
from opgen.ir.simplify import fold
from opgen.naming import words

Callee = Callable[..., Any]


def _unary(operation: str, input: object) -> Operand:
    return operate(operation, input)


def _binary(operation: str, input: object, other: object) -> Operand:
    return operate(operation, input, other)


def _logical(operation: str, input: object, other: object) -> Operand:
    return pointwise.logical(operation, input, other)


def _extreme(operation: str, input: object, dim: object = None, keepdim: object = False) -> Value:
    return reductions.extreme(operation, input, dim, keepdim)


def _copy(input: object) -> Value:
    return copied(tensor(input))


def _may_copy(function: Callee, input: object, *arguments: object) -> Value:
    """Torch gives a view where the strides allow one."""
    return copied(function(input, *arguments), may_alias=True)


def _cast(name: str, input: object) -> Value:
    return casts.to(input, fixed(name))


def _to_number(dtype: Dtype, x: object) -> Operand:
    """Python's `float`, `int` and `bool`."""
    if isinstance(x, str) and dtype is FLOAT64:
        try:
            return float(x)
        except ValueError:
            raise FormulaError(f"{x!r} is no number") from None
    value = lift(x)
    if value.strength is not Strength.NUMBER:
        raise FormulaError("a tensor's value is known only to the kernel; keep it a tensor, as in `x.float()`")
    node = fold(apply("trunc", value.node)) if dtype is INT64 and value.dtype is FLOAT64 else value.node
    if node.is_constant and dtype is INT64 and not math.isfinite(node.detail):
        raise FormulaError(f"{node.detail} is no whole number")
    return int(node.detail) if node.is_constant and dtype is INT64 else number(cast(node, dtype))


@dataclass(frozen=True)
class DtypeLimits:
    """What `finfo` and `iinfo` give."""

    dtype: Dtype

    def attribute(self, name: str) -> Operand:
        if name not in ("max", "min", *("eps", "tiny") * (Kind.FLOAT in self.dtype.kind)):
            raise FormulaError("a dtype's limits are `max` and `min`, and a floating one's also `eps` and `tiny`")
        return number(make("limit", (), FLOAT64 if self.dtype.kind is not INT64.kind else INT64, (self.dtype, name)))


def _limits(kind: Kind, dtype: object) -> DtypeLimits:
    if not isinstance(dtype, Dtype) or kind not in dtype.kind:
        raise FormulaError("`finfo` takes a floating dtype, such as `x.dtype`, and `iinfo` one such as `int8`")
    return DtypeLimits(dtype)


def _refuse(message: str) -> None:
    raise FormulaError(message)


def _length(sized: object) -> object:
    if isinstance(sized, tuple) and not any(isinstance(item, shapes.Leading) for item in sized):
        return len(sized)
    return shapes.size(sized[0].value if isinstance(sized, tuple) else sized, 0)


_UNARY = words("""
    abs ceil cos erf exp expm1 floor log log1p reciprocal relu round rsqrt sigmoid sign silu sin sqrt tanh trunc
""")
_BINARY = {
    **{name: name for name in ("maximum", "minimum", "remainder", "floor_divide")},
    **{"mul": "multiply", "true_divide": "divide", "eq": "equal", "ne": "not_equal"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
}
_BITWISE = {"bitwise_left_shift": "shift_left", "bitwise_right_shift": "shift_right"}
_CASTS = {"float": "float32", "half": "float16", "int": "int32", "long": "int64", "short": "int16", "byte": "uint8"}

FUNCTIONS: dict[str, Callee] = {
    **{name: partial(_unary, name) for name in _UNARY},
    **{name: partial(_binary, operation) for name, operation in _BINARY.items()},
    **{name: partial(pointwise.bitwise, name) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")},
    **{name: partial(pointwise.bitwise, operation) for name, operation in _BITWISE.items()},
    **{f"logical_{name}": partial(_logical, word) for name, word in (("and", "both"), ("or", "either"))},
    **{name: partial(_extreme, name) for name in ("amax", "amin")},
    **{name: partial(reductions.greatest_or_least, f"a{name}") for name in ("max", "min")},
    **{f"arg{name}": partial(reductions.place_of_extreme, f"a{name}") for name in ("max", "min")},
    **{name: getattr(pointwise, name) for name in words("clamp detach gelu")},
    **{name: getattr(reductions, name) for name in words("cumsum mean prod sort topk")},
    **{name: getattr(indexing, name) for name in words("gather index_select take_along_dim")},
    **{name: getattr(new_tensors, name) for name in words("arange cat full full_like pad stack")},
    **{name: getattr(slices, name) for name in words("chunk flip narrow split unbind")},
    **{name: getattr(reshapes, name) for name in words("permute repeat_interleave squeeze transpose")},
    **{name: getattr(reshapes, name) for name in words("unflatten unsqueeze")},
    "_int_mm": products.integer_matmul,
    "all": partial(reductions.truth, "amin"),
    "any": partial(reductions.truth, "amax"),
    "bitwise_not": pointwise.inverted,
    "clamp_max": lambda input, max: pointwise.clamp(input, max=max),
    "clamp_min": lambda input, min: pointwise.clamp(input, min=min),
    "clip": pointwise.clamp,
    "clone": _copy,
    "concat": new_tensors.cat,
    "finfo": partial(_limits, Kind.FLOAT),
    "flatten": lambda input, start_dim=0, end_dim=-1: _may_copy(reshapes.flatten, input, start_dim, end_dim),
    "iinfo": partial(_limits, Kind.INTEGER),
    "logical_not": lambda input: pointwise.logical("opposite", input),
    "logical_xor": partial(_logical, "not_equal"),
    "matmul": products.matmul,
    "neg": partial(_unary, "negate"),
    "numel": shapes.numel,
    "ones": partial(new_tensors.filled, 1),
    "pow": lambda input, exponent: operate("pow", input, exponent),
    "reshape": lambda input, *shape: _may_copy(reshapes.view, input, *shape),
    "sum": reductions.sum_,
    "where": lambda condition, input, other: pointwise.where(condition, input, other),
    "zeros": partial(new_tensors.filled, 0),
}
# What is no function of torch's.
BUILT_IN: dict[str, Callee] = {
    **{name: partial(_to_number, dtype) for name, dtype in (("float", FLOAT64), ("int", INT64), ("bool", BOOL))},
    "len": _length,
}
METHODS: dict[str, Callee] = {
    **{name: partial(_cast, dtype) for name, dtype in (_CASTS | {"bfloat16": "bfloat16", "bool": "bool"}).items()},
    **{name: getattr(writes, name) for name in words("copy_ index_add_ index_copy_ scatter_ scatter_add_")},
    "contiguous": lambda input: copied(tensor(input), may_alias=True),
    "dim": shapes.rank,
    "expand": reshapes.expand,
    "repeat": reshapes.repeat,
    "size": shapes.size,
    "to": casts.to_device,
    "type": casts.to,
    "view": reshapes.view,
    "where": lambda input, condition, other: pointwise.where(condition, input, other),
}
# Of the prelude's functions, torch has these only as methods, and of all functions, the others only as functions.
ONLY_METHODS = words("expand_as fill new_full new_ones new_zeros reshape_as type_as view_as zero")
NO_METHODS = words("""
    arange cat concat cross_entropy elu embedding empty_like fill finfo full full_like gelu glu hardsigmoid hardswish
    hardtanh iinfo layer_norm leaky_relu linear logsigmoid mish normalize one_hot ones ones_like pad relu6 rms_norm
    scaled_dot_product_attention silu softplus softsign stack zero zeros zeros_like _int_mm
""")
# These also have a method that writes its result in place, with `_` after the name.
IN_PLACE = words("""
    acos acosh asin asinh atan atan2 atanh copysign erfc fmod hypot
    abs add addcdiv addcmul bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil
    clamp clamp_max clamp_min clip cos cosh cumsum div erf exp exp2 expm1 fill floor floor_divide frac lerp log log10
    log1p log2 logical_and logical_not logical_or logical_xor logit masked_fill mul nan_to_num neg pow reciprocal relu
    remainder round rsqrt sigmoid sign sin sinh sqrt square sub tan tanh tril triu true_divide trunc zero
""")
# With one argument, and with no `torch.` before them, these work on the last dimension and keep it.
SHORT_FORMS: dict[str, Callee] = {
    "sum": lambda input: reductions.sum_(_rows(input), -1, True),
    "mean": lambda input: reductions.mean(_rows(input), -1, True),
    "amax": lambda input: reductions.extreme("amax", _rows(input), -1, True, verdict="unless_empty"),
    "amin": lambda input: reductions.extreme("amin", _rows(input), -1, True, verdict="unless_empty"),
}
PRIVATE: dict[str, Callee] = {
    "_as_bias": autocast.as_bias,
    "_is_of_products": products.is_of_products,
    "_as_softmax": products.as_softmax,
    "_attended": products.attended,
    "_by_kind": pointwise.by_kind,
    "_checked": indexing.checked,
    "_count": reductions.count_along,
    "_embedding": indexing.embedding,
    "_filling": casts.filling,
    "_floating": casts.as_floating,
    "_is": lambda item, other: item == other,
    "_is_number": lambda item: lift(item).strength is Strength.NUMBER,
    "_is_whole": lambda input: Kind.FLOAT not in tensor(input).dtype.kind,
    "_largest": lambda input, dim: replace(reductions.reduce("amax", input, dim, True), operands=()),
    "_last": reductions.last_dimensions,
    "_masked": products.masked,
    "_random_bits": pointwise.random_bits_like,
    "_refuse": _refuse,
    "_sample": lambda input, dim: reductions.reduce("sample", input, dim, dim is not None),
    "_softplus": partial(_unary, "softplus"),
    "_statistic": products.statistic,
    "_typed_as": casts.typed_as,
    "_widened": casts.widened,
    "_with_slopes": pointwise.with_slopes,
}
# What people try, and what to write instead.
INSTEAD = {
    **dict.fromkeys(words("einsum tensordot"), "write it with `@` and `transpose`"),
    **dict.fromkeys(words("item tolist numpy"), "a tensor's value is known only to the kernel; keep it a tensor"),
    **dict.fromkeys(words("masked_select nonzero unique"), "only the data knows its size; use `where(mask, ...)`"),
    **dict.fromkeys(words("dropout rand rand_like randn randn_like"), "pass the random values in as a tensor"),
    **dict.fromkeys(words("cpu cuda"), "a kernel's tensors stay on their device; leave it out"),
    "_scaled_mm": "write `(a.float() @ b.float()) * scale_a * scale_b`, which multiplies the narrow values",
    "cumprod": "for positive values, write `x.log().cumsum(-1).exp()`",
    "double": "kernels hold floating values in float32, so write `.float()`",
    "group_norm": "write `F.layer_norm` of `x.unflatten(1, (groups, -1))`, and then `.flatten(1, 2)`",
    "index_fill": "write `y = x.clone(); y[..., index] = value`",
    "movedim": "write `permute` or `transpose`",
    "roll": "write `cat([x[..., -1:], x[..., :-1]], -1)`",
    "tensor": "pass it in as an argument, or build it from `arange` and `full`",
}


def _rows(input: object) -> Value:
    if lift(input).strength is Strength.NUMBER:
        raise FormulaError("only a tensor has a last dimension to reduce")
    return tensor(input)
