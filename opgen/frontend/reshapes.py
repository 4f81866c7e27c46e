"""The same elements in another shape or order, or repeated."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod

from opgen.frontend.numbers import as_size, place_of, tensor
from opgen.frontend.shapes import listed, rank, size_of, sizes_in, with_known_rank
from opgen.frontend.slices import selected
from opgen.frontend.trace import IsMatrix, current, new_dimensions
from opgen.frontend.value import UNIT, Dimension, FormulaError, Value, View, axes_of
from opgen.frontend.views import common_dimensions, copied, rearranged, spread, viewed, whole_rows
from opgen.ir.dtypes import BOOL
from opgen.ir.index import ONE, ZERO, Axis, Index
from opgen.ir.node import TRUE


def unsqueeze(input: object, dim: object) -> Value:
    value = tensor(input)
    place = place_of(value, dim, extra=1)
    return rearranged(value, [*value.dimensions[:place], UNIT, *value.dimensions[place:]])


def squeeze(input: object, dim: object = None) -> Value:
    value = whole_rows(tensor(input))
    if dim is None:
        raise FormulaError("which dimensions are 1 depends on the call, so name the one to drop, as in `squeeze(-1)`")
    whole = value.dimensions[place := place_of(value, dim)].size
    if whole.constant not in (None, 1):
        return value
    current().require(whole, ONE, is_equality=True)  # a result's rank cannot depend on the call
    return selected(value, place, ZERO)


def permute(input: object, *dims: object) -> Value:
    value = with_known_rank(whole_rows(tensor(input)))
    order = [place_of(value, dim) for dim in listed(dims)]
    if sorted(order) != list(range(len(value.dimensions))):
        raise FormulaError(f"name each of the {len(value.dimensions)} dimensions once")
    return rearranged(value, [value.dimensions[place] for place in order])


def reversed_dimensions(input: object) -> Value:
    """`T`, which torch means for matrices."""
    value = tensor(input)
    name, *others = sorted(value.leading) or [""]
    if name and not others and name not in current().declared and len(value.explicit) == current().depth(name):
        raise IsMatrix(name)
    return permute(value, *reversed(range(rank(value))))


def transpose(input: object, dim0: object, dim1: object) -> Value:
    value = whole_rows(tensor(input))
    first, second, dimensions = place_of(value, dim0), place_of(value, dim1), list(value.dimensions)
    dimensions[first], dimensions[second] = dimensions[second], dimensions[first]
    moved = [replace(item, is_optional=item.is_optional and first == second) for item in dimensions]
    return rearranged(value, [*dimensions[: min(first, second)], *moved[min(first, second) :]])


def _reshaped(value: Value, items: list[Index | Dimension]) -> Value:
    trace, old = current(), value.dimensions
    kept = [item for item in items if isinstance(item, Dimension)]
    trace.pin(*(item for item in old if item not in kept), *(item for item in kept if item not in old))
    left, unknown = [item.size for item in old], [place for place, item in enumerate(items) if item == -ONE]
    if len(unknown) > 1:
        raise FormulaError("only one size can be -1")
    known = [size_of(item) for item in items if item != -ONE]
    for common in list(known):
        if common in left:
            left.remove(common)
            known.remove(common)
    if unknown:
        trace.require(ONE, prod(known, start=ONE))
        items[unknown[0]] = trace.divide(prod(left, start=ONE), prod(known, start=ONE))
    else:
        trace.require(prod(left, start=ONE), prod(known, start=ONE), is_equality=True)
    new = new_dimensions(items)
    positions, inverse = dict[Axis, Index](), dict[Axis, Index]()
    for before_, after in _runs(axes_of(old), axes_of(new)):
        positions |= _unravelled(_ravelled(after), before_)
        inverse |= _unravelled(_ravelled(before_), after)
    return viewed(value, View(new, positions, inverse))


def _runs(old: Sequence[Axis], new: Sequence[Axis]) -> list[tuple[Sequence[Axis], Sequence[Axis]]]:
    """The shortest runs of axes on each side that hold the same elements."""
    for step in (1, -1):
        totals = [list(accumulate((axis.size for axis in side[::step]), Index.__mul__)) for side in (old, new)]
        for count, elements in enumerate(totals[0][:-1], 1):
            if elements in totals[1][:-1]:
                first, second = count * step, (totals[1].index(elements) + 1) * step
                return [*_runs(old[:first], new[:second]), *_runs(old[first:], new[second:])]
    return [(old, new)]


def _ravelled(axes: Sequence[Axis]) -> Index:
    offset = ZERO
    for axis in axes:
        offset = offset * axis.size + axis
    return offset


def _unravelled(offset: Index, axes: Sequence[Axis]) -> dict[Axis, Index]:
    positions = {}
    for axis in axes[:0:-1]:
        offset, positions[axis] = offset // axis.size, offset % axis.size
    return positions | dict.fromkeys(axes[:1], offset)


def _unambiguous(items: list[Index | Dimension]) -> list[Index | Dimension]:
    """Beside a size of 0, torch cannot tell what -1 stands for."""
    if -ONE in items:
        current().require(ONE, prod((size_of(item) for item in items if item != -ONE), start=ONE), verdict="assume")
    return items


def view(input: object, *shape: object) -> Value:
    return _reshaped(whole_rows(tensor(input)), _unambiguous(sizes_in(listed(shape))))


def flatten(input: object, start_dim: object = 0, end_dim: object = -1) -> Value:
    value = whole_rows(tensor(input))
    if not value.dimensions or (start_dim, end_dim) == (0, -1):
        return _reshaped(value, [-ONE])
    first, last = 0 if start_dim == 0 else place_of(value, start_dim), place_of(value, end_dim)
    if first > last:
        raise FormulaError("`start_dim` cannot come after `end_dim`")
    return _reshaped(value, [*value.dimensions[:first], -ONE, *value.dimensions[last + 1 :]])


def unflatten(input: object, dim: object, sizes: object) -> Value:
    value = whole_rows(tensor(input))
    place = place_of(value, dim)
    current().require_rank(value, 1)
    return _reshaped(
        value, [*value.dimensions[:place], *_unambiguous(sizes_in(listed([sizes]))), *value.dimensions[place + 1 :]]
    )


def expand(input: object, *sizes: object) -> Value:
    value = whole_rows(tensor(input))
    items = sizes_in(listed(sizes))
    wanted = Value(TRUE, new_dimensions(ONE if item == -ONE else item for item in items), BOOL)
    if not (value.hidden or len(value.dimensions) <= len(items)):
        raise FormulaError(f"there are {len(value.dimensions)} dimensions, and only {len(items)} sizes")
    return spread(value, common_dimensions([wanted, value]))


def _repeated(value: Value, place: int, count: object, is_inside: bool) -> Value:
    """`place` counts from the end."""
    current().require(ZERO, size := as_size(count))
    current().require_rank(value, -place)
    cut = len(value.dimensions) + place + is_inside
    dimensions = new_dimensions([*value.dimensions[:cut], size, *value.dimensions[cut:]])
    return flatten(spread(unsqueeze(value, place - 1 + is_inside), dimensions), place - 1, place)


def repeat(input: object, *repeats: object) -> Value:
    value, counts = with_known_rank(whole_rows(tensor(input))), listed(repeats)
    if len(counts) < len(value.dimensions):
        raise FormulaError(f"there are {len(value.dimensions)} dimensions, and only {len(counts)} counts")
    value = rearranged(value, [*[UNIT] * (len(counts) - len(value.dimensions)), *value.dimensions])
    for place, count in enumerate(counts, -len(counts)):
        value = _repeated(value, place, count, is_inside=False)
    return copied(value)


def repeat_interleave(input: object, repeats: object, dim: object = None) -> Value:
    value = flatten(input) if dim is None else whole_rows(tensor(input))
    return copied(_repeated(value, place_of(value, dim or 0) - len(value.dimensions), repeats, is_inside=True))
