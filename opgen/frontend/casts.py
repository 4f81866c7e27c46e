"""Torch's promotion, and the casts that a formula writes or implies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from opgen.frontend.numbers import lift, tensor
from opgen.frontend.trace import current
from opgen.frontend.value import FormulaError, Strength, Value
from opgen.frontend.views import copied
from opgen.ir import dtypes
from opgen.ir.dtypes import BOOL, DEFAULT, FLOAT32, FLOAT64, INT64, Dtype, Kind
from opgen.ir.node import Node, cast, make


def common_dtype(values: Sequence[Value]) -> Dtype:
    """Torch's promotion, in which a weak value counts as a number."""
    trace, strong = current(), [value for value in values if value.strength is Strength.TENSOR]
    kind = max((value.dtype.kind.value for value in values if value not in strong), default=Kind.BOOL.value)
    if not strong:
        return {Kind.BOOL: BOOL, Kind.INTEGER: INT64, Kind.FLOAT: DEFAULT}[Kind(kind)]
    dtype, rank = strong[0].dtype, trace.rank(strong[0])
    for value in strong[1:]:
        dtype = dtypes.promote(dtype, value.dtype, rank, trace.rank(value))
        rank = dtypes.either(rank, trace.rank(value))
    return {Kind.BOOL: dtype, Kind.INTEGER: dtypes.numeric(dtype), Kind.FLOAT: dtypes.floating(dtype)}[Kind(kind)]


def converted(value: Value, held: Dtype) -> Node:
    """The value's node, ready for arithmetic in `held`."""
    node = value.node
    if node.dtype.is_either and not node.is_host:
        node = cast(node, node.dtype if node.dtype.rule == "held" else current().held(node.dtype))
        return node if held.is_either and node.dtype.is_either else cast(node, held)
    return cast(node, held)


def rounded_to(value: Value, dtype: Dtype) -> Node:
    """The value's node, in `dtype` itself."""
    node = value.node
    if node.dtype is dtype:
        return node
    if node.is_constant and node.detail not in (0, 1) and dtype.kind == Kind.INTEGER | Kind.BOOL:
        return make("cast", [node], dtype)  # only a call shows whether it becomes 1
    return cast(cast(node, dtypes.held(dtype)) if node.is_host and dtype is not BOOL else node, dtype)


def to_device(input: object, *targets: object, dtype: object = None, device: object = None) -> Value:
    """The method `to`. A tensor's `device` is None here, since a kernel has only one."""
    wanted = [item for item in (*targets, dtype, device) if item is not None]
    if len(wanted) > 1 or device is not None:
        raise FormulaError("this takes one dtype, and no device but a tensor's own, as in `x.device`")
    return to(input, *wanted) if wanted else tensor(input)


def to(input: object, dtype: object) -> Value:
    value = tensor(input)
    dtype = dtype.dtype if isinstance(dtype, Value) else dtype
    if not isinstance(dtype, Dtype):
        raise FormulaError("this takes a dtype, such as `int8`, `torch.float32` or `x.dtype`")
    if dtype is FLOAT64:
        raise FormulaError("kernels hold floating values in float32, so write `.float()`")
    if value.is_differentiable and dtype.rule == "argument" and dtype is not value.dtype:
        current().narrow(replace(value, dtype=dtype), Kind.FLOAT)  # or only a call would show if a gradient passes
    node = converted(value, FLOAT32) if dtype is FLOAT32 else rounded_to(value, dtype)
    differs = not dtype.kind & value.dtype.kind or (dtype.rule == value.dtype.rule == "fixed" and dtype != value.dtype)
    same = copied(value, may_alias=not differs)
    strength = Strength.WEAK if dtype is BOOL else Strength.TENSOR
    operands = same.operands if Kind.FLOAT in dtype.kind else ()
    if dtype.name.startswith("float8") and dtype.rule == "fixed":
        operands = tuple((source, partial(_as_float8, dtype)) for source, _ in operands)
    return replace(same, node=node, dtype=dtype, strength=strength, operands=operands)


def _as_float8(dtype: Dtype, gradient: Node) -> Node:
    """In torch a gradient has its tensor's dtype. With so few bits that is another value, and a small one is 0."""
    is_rounded = gradient.operation == "cast" and gradient.operands[0].dtype is dtype
    return gradient if is_rounded else cast(cast(gradient, dtype), FLOAT32)


def as_floating(input: object) -> Value:
    """For the functions that torch has only for floating tensors."""
    value = tensor(input)
    current().hold_as_float(value.dtype)
    return replace(copied(value), node=converted(value, FLOAT32), dtype=common_dtype([value, lift(1.0)]))


def typed_as(input: object, other: object) -> Value:
    """Another dtype for a result to have, with no rounding before then."""
    value, dtype = copied(tensor(input)), tensor(other).dtype
    return replace(value, dtype=dtype) if Kind.FLOAT in dtype.kind else to(value, dtype)


def held_like(item: object, like: object) -> Value:
    value, dtype = lift(item), tensor(like).dtype
    held = current().held(dtype)
    node = converted(value, FLOAT32) if held is FLOAT32 else cast(value.node, held)
    return replace(copied(value), node=node, dtype=dtype, strength=Strength.TENSOR)


def filling(item: object, like: object) -> object:
    """What fills a tensor takes its kind, so that a floating value does not round the tensor's integers."""
    if isinstance(item, int | float):
        is_whole = isinstance(item, float) and item.is_integer() and abs(item) < 2**31 and str(item) != "-0.0"
        return int(item) if is_whole else item
    value, dtype = lift(item), tensor(like).dtype
    if Kind.BOOL in dtype.kind and Kind.INTEGER in dtype.kind and value.strength is not Strength.NUMBER:
        # Only a call shows whether it fills truth values, which are held as integers: 0.1 then has to become 1.
        return held_like(replace(copied(value), node=rounded_to(value, dtype)), like)
    is_needed = Kind.FLOAT in value.dtype.kind and Kind.INTEGER in dtype.kind
    return held_like(item, like) if is_needed else item


def widened(item: object, *others: object) -> object:
    """Torch converts all the integers of a function first, so a product of some must not wrap in a narrower dtype."""
    values = list(map(lift, (item, *others)))
    dtype = common_dtype(values)
    is_needed = values[0].strength is Strength.TENSOR and Kind.INTEGER in dtype.kind and dtype is not values[0].dtype
    return replace(copied(values[0]), node=cast(values[0].node, current().held(dtype))) if is_needed else item
