"""Tensors that a formula makes: from a number, from positions, or by joining others."""

from dataclasses import replace
from functools import partial
from itertools import accumulate

from opgen.frontend.casts import common_dtype, converted, to
from opgen.frontend.numbers import as_size, lift, place_of, tensor
from opgen.frontend.reshapes import unsqueeze
from opgen.frontend.shapes import listed, size_of, sizes_in, with_dimension, without
from opgen.frontend.slices import sliced
from opgen.frontend.trace import current, new_dimensions
from opgen.frontend.value import FormulaError, Strength, Value
from opgen.frontend.views import common_dimensions, derived, whole_rows
from opgen.ir.dtypes import BOOL, DEFAULT, INT64, Dtype, Kind
from opgen.ir.index import ZERO, index
from opgen.ir.node import Node, before, cast, position, where


def full(size: object, fill_value: object, dtype: object = None, device: object = None) -> Value:
    fill = lift(fill_value)
    if fill.strength is not Strength.NUMBER:
        raise FormulaError("this fills with a number; `expand` repeats a tensor")
    sizes = sizes_in(listed([size]))
    for each in map(size_of, sizes):
        current().require(ZERO, each)
    blank = Value(fill.node, new_dimensions(sizes), DEFAULT if fill.dtype.is_floating else fill.dtype)
    return to(blank, dtype or blank.dtype)


def full_like(input: object, fill_value: object, dtype: object = None) -> Value:
    value = whole_rows(tensor(input))
    return replace(full((), fill_value, dtype or value.dtype), dimensions=value.dimensions, arguments=value.arguments)


def arange(start: object, end: object = None, step: object = 1, dtype: object = None, device: object = None) -> Value:
    first, stop = (ZERO, as_size(start)) if end is None else (as_size(start), as_size(end))
    if not isinstance(step, int) or step < 1:
        raise FormulaError("a step is a positive whole number that is written in the formula")
    current().require(first, stop)
    (dimension,) = new_dimensions([(stop - first + step - 1) // step])
    counted = Value(position(first + index(dimension.axis or 0) * step), (dimension,), INT64)
    return to(counted, dtype) if dtype else counted


def cat(tensors: object, dim: object = 0) -> Value:
    if not isinstance(tensors, tuple) or not tensors:
        raise FormulaError("this takes a list of tensors")
    trace, values = current(), [whole_rows(tensor(item)) for item in tensors]
    for value in values:
        trace.deepen(value, max(len(other.explicit) for other in values))
    place = place_of(values[0], dim) - len(values[0].dimensions)
    if len({(bool(value.hidden), len(value.explicit)) for value in values}) > 1:
        raise FormulaError("the tensors differ in rank")
    others = common_dimensions([replace(value, dimensions=without(value.dimensions, place)) for value in values])
    sizes = [value.dimensions[place].size for value in values]
    dimensions = with_dimension(others, len(others) + place, sum(sizes, ZERO))
    dtype, along = common_dtype(values), index(dimensions[place].axis or 0)
    is_moved = len({(value.dtype, value.node.dtype) for value in values}) == 1
    node, operands = None, []
    for value, end, count in reversed(list(zip(values, accumulate(sizes), sizes, strict=True))):
        trace.pin(value.dimensions[place])
        trace.require_rank(value, -place)
        trace.match(without(value.dimensions, place), others)
        pairs = list(zip(value.dimensions, dimensions, strict=True))
        for old, new in (pair for pair in pairs if pair is not pairs[place] and pair[1].axis and not pair[0].axis):
            trace.require(old.size, new.size, is_equality=True)
        shifts = [end - count if pair is pairs[place] else ZERO for pair in pairs]
        forward = {
            old.axis: index(new.axis or 0) - at for (old, new), at in zip(pairs, shifts, strict=True) if old.axis
        }
        back = {new.axis: index(old.axis or 0) + at for (old, new), at in zip(pairs, shifts, strict=True) if new.axis}
        piece = trace.substitute(value.node if is_moved else _held(value, dtype), forward)
        node = piece if node is None else where(before(along, end), piece, node)
        operands.append((value, partial(trace.substitute, positions=back)))
    assert node
    return derived(node, dimensions, dtype, operands)


def _held(value: Value, dtype: Dtype) -> Node:
    return cast(value.node, BOOL) if dtype.kind is Kind.BOOL else converted(value, current().held(dtype))


def stack(tensors: object, dim: object = 0) -> Value:
    return cat(tuple(unsqueeze(item, dim) for item in tensors) if isinstance(tensors, tuple) else tensors, dim)


def pad(input: object, pad: object, mode: object = "constant", value: object = None) -> Value:
    result = whole_rows(tensor(input))
    if mode != "constant" or not isinstance(pad, tuple) or len(pad) % 2:
        raise FormulaError("this pads with a constant, by two sizes for each dimension")
    for dim, amounts in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        place, sizes = place_of(result, -dim), list(map(as_size, amounts))
        first, last = (min(size.constant or 0, 0) for size in sizes)  # a negative number cuts
        if first or last:
            current().require(ZERO, left := result.dimensions[place].size + first + last)
            result = sliced(result, place, index(-first), left)
        blank = full_like(result, 0 if value is None else value)
        sides = [
            replace(blank, dimensions=with_dimension(result.dimensions, place, size - cut))
            for size, cut in zip(sizes, (first, last), strict=True)
        ]
        for side in sides:
            current().require(ZERO, side.dimensions[place].size, verdict="assume")
        parts = [sides[0], result, sides[1]]
        result = cat(tuple(part for part in parts if part is result or part.dimensions[place].size != ZERO), -dim)
    return result


def filled(fill: int, *size: object, dtype: object = None, device: object = None) -> Value:
    return full(tuple(listed(size)), float(fill), dtype)
