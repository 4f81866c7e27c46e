"""Writes in place, to an argument or to a value of the formula's own.

What follows a write reads the new value from the graph, and not from memory, so the two can share a kernel. Only a
write at positions that data decides has to happen before anything can read its result.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from opgen.frontend import indexing
from opgen.frontend.casts import converted, rounded_to
from opgen.frontend.numbers import lift, tensor
from opgen.frontend.pointwise import operate
from opgen.frontend.trace import IndexUse, current
from opgen.frontend.value import UNIT, Adjoint, FormulaError, Storage, Value, axes_of, passed_on
from opgen.frontend.views import aligned, derived, refreshed, spread, whole_rows
from opgen.ir.dtypes import FLOAT32
from opgen.ir.index import ONE, Axis, Index, Loaded, index
from opgen.ir.node import TRUE, Buffer, Node, before, constant, load, position, walk, where
from opgen.ir.program import Store, whole


def write(target: Value, source: object, adds: bool = False) -> None:
    trace, storage = current(), target.storage
    for other in (other for other in storage.kin if other is not storage):
        if other.argument:
            advice = "write `y = y * 2`, or `.clone()`"
            raise FormulaError(f"in some calls this is `{other.argument}` itself, and in others a copy; {advice}")
        other.is_doubtful = True
    old = refreshed(target.base or target)
    if any(view.inverse is not None and set(axes_of(view.dimensions)) - set(view.inverse) for view in target.views):
        raise FormulaError("elements of an expanded tensor share memory, so it cannot be written to")
    trace.pin(*(old.dimensions if storage.argument else ()), *(item for item in target.dimensions if adds))
    value = _fitted(lift(source), target)
    mask = target.selection.condition if target.selection else TRUE
    places = [_through(target, position(item.axis or 0)).detail for item in old.dimensions]
    if all(view.inverse is not None for view in target.views):
        assert not adds
        new = _overwritten(old, target, value, mask)
        if storage.argument and not trace.is_functional:
            _defer(old, new, Store(load(_next_version(storage), places), value.node, target.axes, mask))
    else:
        new = _scattered(old, places, target.axes, value, mask, adds)
    storage.current = replace(new, strength=old.strength, selection=old.selection, storage=storage)


def _fitted(value: Value, target: Value) -> Value:
    """The source may stretch to the target, and not the target to the source."""
    trace, (dimensions, _, _) = current(), aligned([target, value])
    if len(dimensions) - len(target.dimensions) > (value.hidden if not target.hidden else 0):
        raise FormulaError("the values have more dimensions than where they are written")
    if value.selection and not target.selection:
        whole_rows(value)
    padded = (*[UNIT] * (len(dimensions) - len(target.dimensions)), *target.dimensions)
    for own, wide in zip(padded, dimensions, strict=True):
        if not own.axis:
            trace.require(trace.own_size(wide), ONE, is_equality=True)
            trace.pin(wide)
    trace.match(padded, dimensions)
    return spread(value, target.dimensions)


def _through(target: Value, node: Node) -> Node:
    """A node along the axes of the target's base, read along the target's."""
    for view in target.views:
        node = current().substitute(node, view.positions)
    return node


def _kept(old: Value, value: Value) -> Node:
    """The value as the storage would give it back: rounded for an argument, and else held as it is."""
    if old.storage.argument or not old.dtype.is_floating:
        return rounded_to(value, old.dtype)
    return converted(value, FLOAT32)


def _overwritten(old: Value, target: Value, value: Value, mask: Node) -> Value:
    substitute, node, region = current().substitute, _kept(old, value), mask
    for view in reversed(target.views):
        assert view.inverse is not None
        node, region = substitute(node, view.inverse), substitute(region, view.inverse) & view.covers
    operands: list[tuple[Value, Adjoint | None]] = [
        (value, lambda gradient: where(mask, _through(target, gradient), 0)),
        (old, None if region is TRUE else lambda gradient: where(region, 0, gradient)),
    ]
    return derived(where(region, node, _kept(old, old)), old.dimensions, old.dtype, operands)


def _next_version(storage: Storage) -> Buffer:
    buffer: Buffer = current().tensors[storage.argument].node.detail
    return replace(buffer, version=storage.version + 1)


def _defer(old: Value, new: Value, store: Store) -> None:
    pending = old.storage.pending
    if store.place.axes >= set(store.axes) and all(_are_apart(store, other) for other in pending):
        pending.append(store)
    else:
        pending[:] = [Store(whole(store.buffer, [item.axis for item in old.dimensions]), new.node, old.axes)]


def _are_apart(first: Store, second: Store) -> bool:
    """Whether, along some dimension, all that one writes comes before all that the other does."""
    others = {axis: index(Axis(axis.size, axis.ordinal + len(first.axes) + len(second.axes))) for axis in second.axes}
    theirs = [current().substitute(at, others).detail for at in second.place.operands]
    return any(TRUE in (before(a, b), before(b, a)) for a, b in zip(first.place.positions, theirs, strict=True))


def flush(storage: Storage) -> None:
    if storage.pending:
        current().effects.extend(storage.pending)
        storage.pending, storage.version = [], storage.version + 1


def _scattered(
    old: Value, places: Sequence[Index], axes: tuple[Axis, ...], value: Value, mask: Node, adds: bool
) -> Value:
    trace, storage, own = current(), old.storage, [item.axis for item in old.dimensions]
    if storage.argument and not trace.is_functional:
        flush(storage)
        buffer = _next_version(storage)
        storage.version += 1
    else:
        buffer = _copy_of(_kept(old, old), own, old, "updated")
    if adds:
        addends = converted(value, trace.held(old.dtype))
        indexing.add_rows(buffer, places, axes, addends, mask, accumulates=True)
    else:
        _expect_distinct(places)
        if mask is TRUE:  # along an axis that the places leave out, a store would add up
            repeats = (axis for axis in axes if axis not in load(buffer, places).axes)
            mask = reduce(Node.__and__, (before(axis, 1) for axis in repeats), TRUE)
        trace.effects.append(Store(load(buffer, places), value.node, axes, mask, overwrites=True))
    positions = {axis: at for axis, at in zip(own, places, strict=True) if axis}

    def to_old(gradient: Node) -> Node:
        rest = _copy_of(gradient, own, old, "unwritten")
        trace.effects.append(Store(load(rest, places), constant(0), axes, mask, overwrites=True))
        return whole(rest, own)

    operands: list[tuple[Value, Adjoint | None]] = [
        (value, lambda gradient: where(mask, trace.substitute(gradient, positions), 0)),
        (old, passed_on if adds else to_old),
    ]
    return derived(whole(buffer, own), old.dimensions, old.dtype, operands)


def _copy_of(node: Node, axes: Sequence[Axis | None], like: Value, word: str) -> Buffer:
    buffer = current().temporary(word, node.dtype, [item.size for item in like.dimensions])
    current().effects.append(Store(whole(buffer, axes), node, like.axes))
    return buffer


def _expect_distinct(places: Sequence[Index]) -> None:
    """Torch does not say which of two writes to one place wins, so tests must not ask."""
    uses = current().index_uses
    picks = [atom.node for at in places for atom in at.atoms if isinstance(atom, Loaded)]
    for name in {node.detail.name for node in walk(picks) if node.is_load}.intersection(uses):
        uses[name] = IndexUse(uses[name].size, is_distinct=True)


def update(target: Value, result: object) -> Value:
    """`x.add_(y)`, once `x + y` is known."""
    trace, dtype = current(), lift(result).dtype
    own, given = target.dtype.levels, dtype.levels
    if min(given) > max(own):
        raise FormulaError("in place, an integer tensor takes no floating result, and a bool tensor no number")
    if max(given) > min(own) and dtype is not target.dtype:
        trace.casts.setdefault((dtype, target.dtype), f"the dtype of `{trace.subject}` does not fit its tensor")
    return copy_(target, result)


def copy_(input: object, src: object) -> Value:
    write(target := tensor(input), src)
    return refreshed(target)


def _source(src: object, index: object) -> Value:
    return indexing.cut_to(lift(src), tensor(index))


def scatter_(input: object, dim: object, index: object, src: object = None, value: object = None) -> Value:
    write(indexing.along(input, dim, index, is_written=True), _source(value if src is None else src, index))
    return refreshed(tensor(input))


def scatter_add_(input: object, dim: object, index: object, src: object) -> Value:
    write(indexing.along(input, dim, index), _source(src, index), adds=True)
    return refreshed(tensor(input))


def index_copy_(input: object, dim: object, index: object, source: object) -> Value:
    write(indexing.picked_along(input, dim, index), source)
    return refreshed(tensor(input))


def index_add_(input: object, dim: object, index: object, source: object, *, alpha: object = 1) -> Value:
    write(indexing.picked_along(input, dim, index), operate("multiply", source, alpha), adds=True)
    return refreshed(tensor(input))
