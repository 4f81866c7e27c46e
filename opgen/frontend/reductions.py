"""What reads a whole dimension: reductions, running sums, and rankings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from opgen.frontend import indexing, reshapes, shapes, slices
from opgen.frontend.casts import as_floating, converted, to
from opgen.frontend.numbers import as_size, lift, number, place_of, tensor
from opgen.frontend.pointwise import condition, operate
from opgen.frontend.pointwise import where as choose
from opgen.frontend.trace import current
from opgen.frontend.value import UNIT, Dimension, FormulaError, Operand, Strength, Value, passed_on
from opgen.frontend.views import copied, derived, whole_rows
from opgen.ir import dtypes
from opgen.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, Dtype
from opgen.ir.index import ONE, ZERO, Axis, Index, fresh_axis
from opgen.ir.node import Node, Ranking, apply, cast, equal, is_nan, make, position, reduction, where
from opgen.ir.program import Sort, whole


class Ranked(NamedTuple):
    values: Value
    indices: Value


def _shared_by_ties(gradient: Node, result: Node, values: Node, axes: Sequence[Axis]) -> Node:
    chosen = ties = where(equal(values, result), 1, 0)
    for axis in axes:
        ties = reduction("sum", ties, axis)
    return gradient / ties * chosen


def _of_the_others(gradient: Node, result: Node, values: Node, axes: Sequence[Axis]) -> Node:
    is_zero = equal(values, 0)
    zeros, rest = where(is_zero, 1, 0), where(is_zero, 1, values)
    for axis in axes:
        zeros, rest = reduction("sum", zeros, axis), reduction("prod", rest, axis)
    return gradient * where(equal(zeros, 0), result / values, where(is_zero & equal(zeros, 1), rest, 0))


_ADJOINTS: dict[str, Callable[[Node, Node, Node, Sequence[Axis]], Node]] = {
    "sum": lambda gradient, result, values, axes: gradient,
    "prod": _of_the_others,
    "amax": _shared_by_ties,
    "amin": _shared_by_ties,
}


def _places(value: Value, dim: object) -> list[int]:
    if dim is None or dim == ():
        return list(range(len(value.dimensions)))
    if not value.dimensions and dim in (0, -1):
        return []
    places = [place_of(value, item) for item in (dim if isinstance(dim, tuple) else (dim,))]
    if len(set(places)) < len(places):
        raise FormulaError("a dimension is named twice")
    return sorted(places)


def _remaining(value: Value, places: Sequence[int], keepdim: object) -> tuple[Dimension, ...]:
    if _flag(keepdim, "keepdim") and 0 in places:
        shapes.with_known_rank(value)
    unit = [replace(UNIT, is_optional=item.is_optional) if keepdim else None for item in value.dimensions]
    return tuple(filter(None, (unit[at] if at in places else item for at, item in enumerate(value.dimensions))))


def _accumulated_in(dtype: Dtype) -> Dtype:
    return FLOAT32 if current().held(dtype) is FLOAT32 else dtypes.held(dtypes.summed(dtype))


def reduce(operation: str, input: object, dim: object = None, keepdim: object = False) -> Value:
    """Over the stretched sizes, so a sum may count an element several times."""
    trace, value = current(), whole_rows(tensor(input))
    places, dtype = _places(value, dim), value.dtype
    held = _accumulated_in(dtype)
    for dimension in filter(trace.is_stretched, (value.dimensions[place] for place in places)):
        trace.require(trace.own_size(dimension), trace.full_size(dimension), verdict="assume")
    axes = [axis for place in reversed(places) if (axis := value.dimensions[place].axis)]
    node = values = cast(converted(value, held), held)
    for axis in axes:
        node = reduction(operation, node, axis)

    def adjoint(gradient: Node) -> Node:
        return _ADJOINTS[operation](gradient, cast(node, FLOAT32), cast(values, FLOAT32), axes)

    if operation in ("sum", "prod"):
        dtype = dtypes.summed(dtype)
        if held is FLOAT32:
            trace.hold_as_float(dtype)
    return derived(
        node, _remaining(value, places, keepdim), dtype, [(value, adjoint if operation in _ADJOINTS else None)]
    )


def _unselected(input: object, dim: object) -> Value:
    """Zeros in the rows that a mask leaves out, for a sum over everything."""
    value = tensor(input)
    if not value.selection or dim is not None:
        return value
    return tensor(choose(_mask_of(value), replace(copied(value), selection=None), 0))


def _mask_of(value: Value) -> Value:
    assert value.selection
    return Value(value.selection.condition, value.dimensions, BOOL, Strength.WEAK)


def sum_(input: object, dim: object = None, keepdim: object = False, *, dtype: object = None) -> Operand:
    trace, value = current(), _unselected(input if dtype is None else to(input, dtype), dim)
    result: Operand = reduce("sum", value, dim, keepdim)
    reduced = [value.dimensions[place] for place in _places(value, dim)]
    for copies in dict.fromkeys(trace.copies(item) for item in reduced if trace.is_stretched(item)):
        result = _divided(tensor(result), copies)
    return result if dtype is None else replace(tensor(result), dtype=tensor(to(input, dtype)).dtype)


def _divided(total: Value, copies: Index) -> Value:
    """Exactly, for integers too."""
    divisor = cast(position(copies), total.node.dtype)
    node = apply("divide" if total.node.dtype is FLOAT32 else "exact_divide", total.node, divisor)
    return derived(node, total.dimensions, total.dtype, [(total, lambda gradient: gradient / cast(divisor, FLOAT32))])


def mean(input: object, dim: object = None, keepdim: object = False, *, dtype: object = None) -> Operand:
    value = as_floating(input if dtype is None else to(input, dtype))
    if value.selection and dim is None:
        return operate("divide", sum_(value), sum_(_mask_of(value)))
    count = ONE
    for place in _places(value, dim):
        count *= value.dimensions[place].size
    return operate("divide", reduce("sum", value, dim, keepdim), number(position(count)))


def prod(input: object, dim: object = None, keepdim: object = False, *, dtype: object = None) -> Value:
    value = tensor(input if dtype is None else to(input, dtype))
    current().pin(*(value.dimensions[place] for place in _places(value, dim)))
    result = reduce("prod", value, dim, keepdim)
    return result if dtype is None else replace(result, dtype=value.dtype)


def extreme(
    operation: str, input: object, dim: object = None, keepdim: object = False, *, verdict: str = "assume"
) -> Value:
    trace, value = current(), tensor(input)
    for place in _places(value, dim):
        trace.require(ONE, trace.full_size(value.dimensions[place]), verdict=verdict)
    result = reduce(operation, value, dim, keepdim)
    return replace(result, node=cast(result.node, BOOL)) if value.dtype is BOOL else result


def truth(operation: str, input: object, dim: object = None, keepdim: object = False) -> Value:
    """`any` is the greatest of zeros and ones, and `all` the least."""
    result = reduce(operation, to(condition(tensor(input)), INT32), dim, keepdim)
    holds = replace(result, node=result.node > 0, dtype=BOOL, strength=Strength.WEAK)
    return to(holds, UINT8) if tensor(input).dtype is UINT8 else holds  # as torch has it


def place_of_extreme(operation: str, input: object, dim: object = None, keepdim: object = False) -> Value:
    """The first of equal values. NaN beats every number."""
    value = tensor(input) if dim is not None else reshapes.flatten(input)
    places = _places(value, -1 if dim is None else dim)
    if len(places) != 1:
        raise FormulaError("this takes one dimension")
    along, best = value.dimensions[places[0]], extreme(operation, value, -1 if dim is None else dim, keepdim)
    current().pin(along)
    node = position(0)
    if along.axis:
        values = cast(converted(value, best.node.dtype), best.node.dtype)
        hits = equal(values, best.node) | is_nan(values) if best.dtype is not BOOL else equal(values, best.node)
        first = where(hits, cast(position(along.axis), INT64), position(along.size))
        node = reduction("amin", first, along.axis)
    dimensions = (UNIT,) * shapes.rank(input) if dim is None and keepdim else best.dimensions
    return derived(node, dimensions, INT64, [(value, None)], Strength.TENSOR)


def greatest_or_least(operation: str, input: object, dim: object = None, keepdim: object = False) -> object:
    """`max` and `min`, of two values, of everything, or along a dimension."""
    if isinstance(dim, Value | float) or lift(input).strength is Strength.NUMBER:
        if keepdim is not False:
            raise FormulaError("this compares two values; for more, write `max(max(a, b), c)`")
        return operate({"amax": "maximum", "amin": "minimum"}[operation], input, dim)
    if dim is None:
        return extreme(operation, input)
    value, best = tensor(input), extreme(operation, input, dim, keepdim)
    picks = place_of_extreme(operation, value, dim, keepdim)
    along = position(value.dimensions[place_of(value, dim)].axis or 0)
    chosen = partial(where, equal(along, picks.node), otherwise=0)
    return Ranked(derived(best.node, best.dimensions, best.dtype, [(value, chosen)]), picks)


def cumsum(input: object, dim: object, *, dtype: object = None) -> Value:
    trace, value = current(), whole_rows(tensor(input if dtype is None else to(input, dtype)))
    along = value.dimensions[place_of(value, dim)]
    trace.pin(along)
    summed = dtypes.summed(value.dtype) if dtype is None else value.dtype
    held = _accumulated_in(value.dtype)
    node, axis = cast(converted(value, held), held), along.axis
    if axis is None:
        return derived(node, value.dimensions, summed, [(value, passed_on)])
    reverse = partial(trace.substitute, positions={axis: axis.size - 1 - axis})

    def from_the_end(gradient: Node) -> Node:
        return reverse(make("cumsum", [reverse(gradient)], FLOAT32, axis))

    return derived(make("cumsum", [node], held, axis), value.dimensions, summed, [(value, from_the_end)])


def _flag(value: object, name: str) -> bool:
    if not isinstance(value, bool):
        raise FormulaError(f"`{name}` is True or False")
    return value


def _keys(value: Value) -> Node:
    return converted(value, current().held(value.dtype))


def topk(input: object, k: object, dim: object = -1, largest: object = True, sorted: object = True) -> Ranked:
    trace, value, count = current(), whole_rows(tensor(input)), as_size(k)
    along = value.dimensions[place := place_of(value, dim)]
    trace.require(ZERO, count)
    trace.require(count, along.size)
    trace.require_rank(value, 1)
    # A minimum is NaN if any value is, whereas NaN ranks last among the smallest.
    if count == along.size or not along.axis or (count == ONE and largest is True):
        ranked = greatest_or_least("amax", value, dim, True) if count == ONE else sort(value, dim, largest)
        assert isinstance(ranked, Ranked)
        return Ranked(*(slices.narrow(item, dim, 0, k) for item in ranked))
    rank = fresh_axis(count, value.axes)
    node = make("top", [_keys(value)], INT64, Ranking(along.axis, rank, _flag(largest, "largest")))
    shape = (*value.dimensions[:place], Dimension(count, rank), *value.dimensions[place + 1 :])
    picks = derived(node, shape, INT64, [(value, None)], Strength.TENSOR)
    picks = slices.narrow(picks, dim, 0, 1) if count == ONE else picks
    return Ranked(indexing.fresh(indexing.along(value, dim, picks, "few")), picks)


def sort(input: object, dim: object = -1, descending: object = False, stable: object = True) -> Ranked:
    trace, value = current(), whole_rows(tensor(input))
    along, node = value.dimensions[place_of(value, dim)], position(0)
    if along.axis:
        axes = [*(axis for axis in value.axes if axis != along.axis), along.axis]
        keys = trace.stored(_keys(value), axes, "keys").detail
        order = trace.temporary("order", INT64, keys.sizes)
        trace.effects.append(Sort(order, keys, _flag(descending, "descending")))
        node = whole(order, axes)
    picks = derived(node, value.dimensions, INT64, [(value, None)], Strength.TENSOR)
    return Ranked(indexing.fresh(indexing.along(value, dim, picks, "permutation")), picks)


def last_dimensions(normalized_shape: object) -> tuple[int, ...]:
    count = len(normalized_shape) if isinstance(normalized_shape, tuple) else 1
    if isinstance(normalized_shape, tuple) and any(isinstance(item, shapes.Leading) for item in normalized_shape):
        raise FormulaError("say how many dimensions are normalised, as in `x.shape[-1:]`")
    return tuple(range(-count, 0))


def count_along(input: object, dim: object) -> Operand:
    value = tensor(input)
    return number(position(current().count(value.dimensions[place] for place in _places(value, dim))))
