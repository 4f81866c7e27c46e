"""Other shapes for the same elements: slices, reshapes and permutations, joins, and new tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from math import prod

from opgen.frontend.numbers import as_size, lift, number, place_of, tensor
from opgen.frontend.pointwise import common_dtype, converted, to
from opgen.frontend.trace import IsMatrix, advice, current, new_dimensions
from opgen.frontend.value import UNIT, Dimension, FormulaError, Operand, Strength, Value, View, axes_of
from opgen.frontend.views import common_dimensions, copied, derived, rearranged, spread, viewed, whole_rows
from opgen.ir.dtypes import BOOL, DEFAULT, INT64, Dtype, Kind
from opgen.ir.index import ONE, ZERO, Axis, Index, index, is_nonnegative, least
from opgen.ir.node import TRUE, Node, before, cast, equal, position, where

_MOST_PIECES = 64


@dataclass(frozen=True)
class Leading:
    """All the leading dimensions, as one item of a shape."""

    value: Value

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        return self.value.dimensions[: self.value.hidden]


def shape(input: object) -> tuple[Leading | Dimension, ...]:
    value = whole_rows(tensor(input))
    return (Leading(value), *value.explicit) if value.hidden else value.explicit


def size(input: object, dim: object = None) -> object:
    value = tensor(input)
    if dim is None:
        return shape(value)
    dimension = whole_rows(value).dimensions[place_of(value, dim)]
    current().require_rank(value, 1)
    return number(lift(dimension).node)


def numel(input: object) -> Operand:
    return number(position(current().count(whole_rows(tensor(input)).dimensions)))


def rank(input: object) -> int:
    return len(_ranked(tensor(input)).dimensions)


def _ranked(value: Value) -> Value:
    if value.hidden:
        raise FormulaError(f"this depends on the rank of `{min(value.leading)}`; {advice(min(value.leading))}")
    return value


def _listed(items: Sequence[object]) -> Sequence[object]:
    """`f(a, b)` and `f((a, b))` are the same."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple) else items


def _with(dimensions: Sequence[Dimension], place: int, *items: Index | Dimension) -> tuple[Dimension, ...]:
    return new_dimensions([*dimensions[:place], *items, *dimensions[place + 1 :]])


def sliced(value: Value, place: int, start: Index, count: Index, step: int = 1) -> Value:
    old = value.dimensions[place]
    current().pin(old)
    current().require_rank(value, 1)
    dimensions = _with(value.dimensions, place, count)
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
        return sliced(value, place, whole * (only < 0) + only, ONE)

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
    return rearranged(kept, _with(kept.dimensions, place))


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
    for place in [place_of(value, dim) for dim in _listed(dims)]:
        whole = value.dimensions[place].size
        value = sliced(value, place, whole - 1, whole, -1)
    return derived(value.node, value.dimensions, value.dtype, [(value, lambda gradient: gradient)])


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
    return _pieces(value, place, [each] * (count and _counted(count)) + [rest] * (rest != ZERO))


def unbind(input: object, dim: object = 0) -> tuple[Value, ...]:
    value = whole_rows(tensor(input))
    place = place_of(value, dim)
    return tuple(selected(value, place, index(at)) for at in range(_counted(value.dimensions[place].size.constant)))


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
    value = _ranked(whole_rows(tensor(input)))
    order = [place_of(value, dim) for dim in _listed(dims)]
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


def _sizes(items: Sequence[object]) -> list[Index | Dimension]:
    if any(isinstance(item, Leading) for item in items[1:]):
        raise FormulaError("the leading dimensions come first")
    sizes: list[Index | Dimension] = []
    for item in items:
        # After the leading dimensions, one that a call may lack has to stay what it is.
        follows = bool(sizes) and all(isinstance(size, Dimension) and size != item for size in sizes)
        if isinstance(item, Dimension) and item.is_optional and follows:
            sizes.append(item)
        else:
            sizes += item.dimensions if isinstance(item, Leading) else [as_size(item)]
    return sizes


def _size(item: Index | Dimension) -> Index:
    return item.size if isinstance(item, Dimension) else item


def _reshaped(value: Value, items: list[Index | Dimension]) -> Value:
    trace, old = current(), value.dimensions
    kept = [item for item in items if isinstance(item, Dimension)]
    trace.pin(*(item for item in old if item not in kept), *(item for item in kept if item not in old))
    left, unknown = [item.size for item in old], [place for place, item in enumerate(items) if item == -ONE]
    if len(unknown) > 1:
        raise FormulaError("only one size can be -1")
    known = [_size(item) for item in items if item != -ONE]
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
        positions |= unravelled(raveled(after), before_)
        inverse |= unravelled(raveled(before_), after)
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


def raveled(axes: Sequence[Axis]) -> Index:
    offset = ZERO
    for axis in axes:
        offset = offset * axis.size + axis
    return offset


def unravelled(offset: Index, axes: Sequence[Axis]) -> dict[Axis, Index]:
    positions = {}
    for axis in axes[:0:-1]:
        offset, positions[axis] = offset // axis.size, offset % axis.size
    return positions | dict.fromkeys(axes[:1], offset)


def _unambiguous(items: list[Index | Dimension]) -> list[Index | Dimension]:
    """Beside a size of 0, torch cannot tell what -1 stands for."""
    if -ONE in items:
        current().require(ONE, prod((_size(item) for item in items if item != -ONE), start=ONE), verdict="assume")
    return items


def view(input: object, *shape: object) -> Value:
    return _reshaped(whole_rows(tensor(input)), _unambiguous(_sizes(_listed(shape))))


def flatten(input: object, start_dim: object = 0, end_dim: object = -1) -> Value:
    value = whole_rows(tensor(input))
    if not value.dimensions or (start_dim, end_dim) == (0, -1):
        return _reshaped(value, [-ONE])
    first, last = 0 if start_dim == 0 else place_of(value, start_dim), place_of(value, end_dim)
    return _reshaped(value, [*value.dimensions[:first], -ONE, *value.dimensions[last + 1 :]])


def unflatten(input: object, dim: object, sizes: object) -> Value:
    value = whole_rows(tensor(input))
    place = place_of(value, dim)
    current().require_rank(value, 1)
    return _reshaped(
        value, [*value.dimensions[:place], *_unambiguous(_sizes(_listed([sizes]))), *value.dimensions[place + 1 :]]
    )


def full(size: object, fill_value: object, dtype: object = None, device: object = None) -> Value:
    fill = lift(fill_value)
    if fill.strength is not Strength.NUMBER:
        raise FormulaError("this fills with a number; `expand` repeats a tensor")
    sizes = _sizes(_listed([size]))
    for each in map(_size, sizes):
        current().require(ZERO, each)
    blank = Value(fill.node, new_dimensions(sizes), DEFAULT if fill.dtype.is_floating else fill.dtype)
    return to(blank, dtype or blank.dtype)


def full_like(input: object, fill_value: object, dtype: object = None) -> Value:
    value = whole_rows(tensor(input))
    return replace(full((), fill_value, dtype or value.dtype), dimensions=value.dimensions, arguments=value.arguments)


def expand(input: object, *sizes: object) -> Value:
    value = whole_rows(tensor(input))
    items = _sizes(_listed(sizes))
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
    value, counts = _ranked(whole_rows(tensor(input))), _listed(repeats)
    if len(counts) < len(value.dimensions):
        raise FormulaError(f"there are {len(value.dimensions)} dimensions, and only {len(counts)} counts")
    value = rearranged(value, [*[UNIT] * (len(counts) - len(value.dimensions)), *value.dimensions])
    for place, count in enumerate(counts, -len(counts)):
        value = _repeated(value, place, count, is_inside=False)
    return copied(value)


def repeat_interleave(input: object, repeats: object, dim: object = None) -> Value:
    value = flatten(input) if dim is None else whole_rows(tensor(input))
    return copied(_repeated(value, place_of(value, dim or 0) - len(value.dimensions), repeats, is_inside=True))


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
    dimensions = _with(others, len(others) + place, sum(sizes, ZERO))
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


def without(dimensions: Sequence[Dimension], place: int) -> tuple[Dimension, ...]:
    return tuple(UNIT if at == place else item for at, item in enumerate(dimensions, -len(dimensions)))


def stack(tensors: object, dim: object = 0) -> Value:
    return cat(tuple(unsqueeze(item, dim) for item in tensors) if isinstance(tensors, tuple) else tensors, dim)


def pad(input: object, pad: object, mode: object = "constant", value: object = None) -> Value:
    result = whole_rows(tensor(input))
    if mode != "constant" or not isinstance(pad, tuple) or len(pad) % 2:
        raise FormulaError("this pads with a constant, by two sizes for each dimension")
    for dim, amounts in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        place, blank = place_of(result, -dim), full_like(result, 0 if value is None else value)
        sides = [replace(blank, dimensions=_with(result.dimensions, place, as_size(amount))) for amount in amounts]
        for side in sides:
            current().require(ZERO, side.dimensions[place].size, verdict="assume")
        parts = [sides[0], result, sides[1]]
        result = cat(tuple(part for part in parts if part is result or part.dimensions[place].size != ZERO), -dim)
    return result


def filled(fill: int, *size: object, dtype: object = None, device: object = None) -> Value:
    return full(tuple(_listed(size)), float(fill), dtype)
