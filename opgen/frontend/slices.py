"""Views of a part of one dimension."""

from collections.abc import Sequence
from itertools import accumulate

from opgen.frontend.numbers import as_size, place_of, tensor
from opgen.frontend.shapes import listed, with_dimension
from opgen.frontend.trace import current
from opgen.frontend.value import FormulaError, Value, View, axes_of, passed_on
from opgen.frontend.views import derived, rearranged, viewed, whole_rows
from opgen.ir.index import ONE, ZERO, Index, index, is_nonnegative, least
from opgen.ir.node import TRUE, before, equal, position

_MOST_PIECES = 64


def sliced(value: Value, place: int, start: Index, count: Index, step: int = 1) -> Value:
    old = value.dimensions[place]
    current().pin(old)
    current().require_rank(value, 1)
    dimensions = with_dimension(value.dimensions, place, count)
    new, offset = dimensions[place].axis, index(old.axis or 0) - start
    covers = before(-1, offset) & before(offset, count * step) if step > 0 else TRUE
    if step > 1:
        covers &= equal(position((index(old.axis or 0) + start * (step - 1)) % step), position(0))
    positions = {old.axis: start + index(new or 0) * step} if old.axis else {}
    inverse = {axis: index(axis) for axis in axes_of(dimensions)} | ({new: offset // step} if new else {})
    return viewed(value, View(dimensions, positions, inverse, covers))


def by_slice(value: Value, place: int, part: slice) -> Value:
    """As Python slices: a negative bound counts from the end, and either may lie past it."""
    whole, step = value.dimensions[place].size, 1 if part.step is None else part.step
    if not isinstance(step, int) or step < 1:
        raise FormulaError("a step is a positive whole number that is written in the formula; `flip` reverses")
    if whole.constant is None and (only := _only_place(part, step)) is not None:
        # So that `x[:, :1]` broadcasts. Its size is 1 in all calls but those that leave it empty.
        current().require(index(max(only + 1, -only)), whole, verdict="assume")
        return sliced(value, place, whole + only if only < 0 else index(only), ONE)

    def bound(item: object, default: Index) -> tuple[Index, Index]:
        """As it is where the slice has any elements, and inside the dimension."""
        at = default if item is None else as_size(item)
        if at == ZERO or not is_nonnegative(-at):
            current().require(ZERO, at, verdict="assume")
            return at, least(at, whole)
        if any(getattr(atom, "name", "") in current().parameters for atom in at.atoms):  # -0 is the start
            return (whole * least(-at, ONE) - least(-at, whole),) * 2
        current().require(ONE, -at, verdict="assume")
        return (whole - least(-at, whole),) * 2

    (start, first), (_, stop) = bound(part.start, ZERO), bound(part.stop, whole)
    if (start, stop, step) == (ZERO, whole, 1):
        return value
    return sliced(value, place, start, (stop - least(first, stop) + step - 1) // step, step)


def _only_place(part: slice, step: int) -> int | None:
    """That of the one element which a slice takes of any dimension that is long enough."""
    start, stop = part.start or 0, 0 if part.stop is None else part.stop
    if not (isinstance(start, int) and isinstance(stop, int)) or (start < 0) != (part.stop is None or stop < 0):
        return None
    return start if 0 < stop - start <= (step if start >= 0 else 1) else None


def selected(value: Value, place: int, at: Index) -> Value:
    whole = value.dimensions[place].size
    at = whole + at if is_nonnegative(-at - 1) else at
    current().require(ZERO, at)
    current().require(at + 1, whole)
    kept = sliced(value, place, at, ONE)
    return rearranged(kept, with_dimension(kept.dimensions, place))


def narrow(input: object, dim: object, start: object, length: object) -> Value:
    value = whole_rows(tensor(input))
    place, first, count = place_of(value, dim), as_size(start), as_size(length)
    first += value.dimensions[place].size if is_nonnegative(-first - 1) else 0
    current().require(ZERO, first)
    current().require(ZERO, count)
    current().require(first + count, value.dimensions[place].size)
    return sliced(value, place, first, count)


def flip(input: object, *dims: object) -> Value:
    value = whole_rows(tensor(input))
    for place in [place_of(value, dim) for dim in listed(dims)]:
        whole = value.dimensions[place].size
        value = sliced(value, place, whole - 1, whole, -1)
    return derived(value.node, value.dimensions, value.dtype, [(value, passed_on)])


def _pieces(value: Value, place: int, sizes: Sequence[Index]) -> tuple[Value, ...]:
    starts = accumulate(sizes, initial=ZERO)
    return tuple(sliced(value, place, start, count) for start, count in zip(starts, sizes, strict=False))


def _counted(count: object) -> int:
    if not isinstance(count, int) or not 0 < count <= _MOST_PIECES:
        raise FormulaError(f"the number of pieces must be known when generating, and from 1 to {_MOST_PIECES}")
    return count


def chunk(input: object, chunks: object, dim: object = 0) -> tuple[Value, ...]:
    value, count = whole_rows(tensor(input)), _counted(chunks)
    whole = value.dimensions[place := place_of(value, dim)].size
    if whole.constant:
        return split(value, -(-whole.constant // count), dim)
    current().expect_multiple(whole, count)
    each = (whole + count - 1) // count
    if each * count != whole:  # the last is shorter, and torch would leave out one that is empty
        current().require(each * (count - 1) + least(whole, ONE), whole)
    return _pieces(value, place, [each] * (count - 1) + [whole - each * (count - 1)])


def split(input: object, split_size_or_sections: object, dim: object = 0) -> tuple[Value, ...]:
    value = whole_rows(tensor(input))
    whole = value.dimensions[place := place_of(value, dim)].size
    if isinstance(split_size_or_sections, tuple):
        sizes = list(map(as_size, split_size_or_sections))
        for each in sizes:
            current().require(ZERO, each)
        current().require(sum(sizes, ZERO), whole, is_equality=True)
        return _pieces(value, place, sizes)
    each = as_size(split_size_or_sections)
    if each == ZERO or (count := (whole // each).constant) is None:
        raise FormulaError("the number of pieces depends on the call; list their sizes, or use `chunk`")
    rest = whole - each * count
    full = [each] * _counted(count) if count else []
    return _pieces(value, place, full if rest == ZERO else [*full, rest])


def unbind(input: object, dim: object = 0) -> tuple[Value, ...]:
    value = whole_rows(tensor(input))
    place = place_of(value, dim)
    return tuple(selected(value, place, index(at)) for at in range(_counted(value.dimensions[place].size.constant)))
