"""Reading at positions that data decides, and the sums that are their gradient."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import prod

from opgen.frontend import reshapes, shapes, slices
from opgen.frontend.numbers import as_index, as_size, lift, place_of, tensor
from opgen.frontend.trace import IndexUse, advice, current
from opgen.frontend.value import UNIT, Dimension, FormulaError, Selection, Strength, Value, View, axes_of
from opgen.frontend.views import (
    aligned,
    common_dimensions,
    copied,
    distinct,
    rearranged,
    spread,
    total,
    viewed,
    whole_rows,
)
from opgen.ir.dtypes import BOOL, FLOAT32, INT64, UINT8, Kind
from opgen.ir.index import ONE, Axis, Index, Loaded, fresh_axis, index
from opgen.ir.node import FALSE, TRUE, Buffer, Node, cast, equal, load, position, where, within
from opgen.ir.program import IndexCheck, Scatter, Store, whole


def subscript(value: Value, key: object) -> Value:
    """`value[key]`, sharing the value's storage even where torch would copy, so that it can also be written to."""
    items = [_as_item(item) for item in (key if isinstance(key, tuple) else (key,))]
    if sum(item is ... for item in items) > 1:
        raise FormulaError("an index has one `...` at most")
    masks = [item for item in items if isinstance(item, Value) and item.dtype is BOOL]
    if masks:
        return _masked(value, items, masks[0])
    if ... not in items and value.hidden:
        name = min(value.leading)
        raise FormulaError(f"the rank of `{name}` is open, so start the index with `...`; or {advice(name)}")
    items = items if ... in items else [*items, ...]
    cut, used = items.index(...), sum(item is not None for item in items) - 1
    if cut and value.hidden:
        raise FormulaError(f"only `...` can stand for the leading dimensions; {advice(min(value.leading))}")
    current().deepen(value, used)
    if used > len(value.dimensions):
        raise FormulaError(f"there are {used} indices for {len(value.dimensions)} dimensions")
    current().require_rank(value, used)
    items[cut : cut + 1] = [slice(None)] * (len(value.dimensions) - used)
    place, picks = 0, dict[int, Value]()
    for item in items:
        if item is None:
            value = rearranged(value, [*value.dimensions[:place], UNIT, *value.dimensions[place:]])
        elif isinstance(item, slice):
            value = slices.by_slice(whole_rows(value), place, item) if item != slice(None) else value
        elif isinstance(item, Index):
            value, place = slices.selected(whole_rows(value), place, item), place - 1
        else:
            assert isinstance(item, Value)
            picks[place] = item
        place += 1
    return _picked(value, picks, wraps=True) if picks else value


def _as_item(item: object) -> object:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, tuple):
        raise FormulaError("an index is a number, a slice or a tensor; for a list of them, `stack` the slices")
    value = lift(item)
    if value.strength is Strength.NUMBER and value.node.operation != "parameter":
        return as_size(value)
    if value.dtype is UINT8:
        raise FormulaError("torch takes a uint8 index for a mask; write `.bool()` for that, or `.long()` for positions")
    return value if value.dtype is BOOL else _integers(value)


def _integers(value: Value) -> Value:
    current().narrow(value, Kind.INTEGER)
    if value.dtype.kind is not Kind.INTEGER:
        raise FormulaError("an index is an integer; `.long()` makes one")
    return value


def _masked(value: Value, items: Sequence[object], mask: Value) -> Value:
    if items[0] is not mask or any(item is not ... and item != slice(None) for item in items[1:]):
        raise FormulaError("a mask stands alone in its brackets; for more, use `where(mask, ...)`")
    trace, mask = current(), whole_rows(tensor(mask))
    if bool(value.hidden) != bool(mask.hidden) or (not value.hidden and len(mask.dimensions) > len(value.dimensions)):
        raise FormulaError("a mask covers a tensor's first dimensions, so declare both under `tensors`")
    # An undeclared mask that has nothing to do with the tensor is taken to have its rank.
    is_related = mask.leading <= trace.declared.keys() or mask.leading & value.leading
    padding = [UNIT] * (len(value.explicit) - len(mask.explicit)) if is_related else []
    sides = [whole_rows(value), rearranged(mask, [*mask.dimensions, *padding])]
    dimensions, (value, wide), _ = aligned(sides)
    for side in sides:
        trace.match(side.dimensions, dimensions)
    selection = Selection(cast(wide.node, BOOL), frozenset(axes_of(dimensions[: len(dimensions) - len(padding)])))
    same = View(dimensions, {}, {axis: index(axis) for axis in value.axes})
    return replace(viewed(value, same, lambda gradient: where(selection.condition, gradient, 0)), selection=selection)


def checked_position(picks: Value, size: Index, wraps: bool, is_distinct: bool = False) -> Index:
    """Where the picks point, once they have been checked. With `wraps`, a negative one counts from the end."""
    trace, node = current(), picks.node
    for name in picks.arguments:
        if trace.tensors[name].dtype.kind is Kind.INTEGER:
            known = trace.index_uses.setdefault(name, IndexUse(size))
            trace.index_uses[name] = replace(known, is_distinct=known.is_distinct or is_distinct)
    at = as_index(node, with_parameters=False)
    if at is None or within([at], [size]) is not TRUE:
        if wraps:
            node = cast(node, INT64)
            node = where(node < 0, node + position(size), node)
            trace.labels.setdefault(node, "index")
        at = index(Loaded(node))
        unused = ~picks.selection.condition if picks.selection else FALSE
        trace.effects.append(IndexCheck(unused | within([at], [size]), picks.axes))
    return at


def _picked(value: Value, picks: Mapping[int, Value], wraps: bool) -> Value:
    """Torch's advanced indexing: the picks broadcast, and stand where they were if they are neighbours."""
    trace, places = current(), sorted(picks)
    rest = [item for place, item in enumerate(whole_rows(value).dimensions) if place not in picks]
    first = places[0] if places[-1] - places[0] < len(places) else 0
    dimensions = distinct(common_dimensions(list(picks.values())), (item.axis for item in rest))
    if (first and dimensions and dimensions[0].is_leading) or (not first and value.hidden):
        raise FormulaError("two sets of leading dimensions would meet; declare the tensors under `tensors`")
    _, lined_up, selection = aligned([spread(item, dimensions) for item in picks.values()])
    positions = dict[Axis, Index]()
    for place, item in zip(picks, lined_up, strict=True):
        trace.pin(old := value.dimensions[place])
        at = checked_position(item, old.size, wraps)
        positions |= {old.axis: at} if old.axis else {}
    view = View((*rest[:first], *dimensions, *rest[first:]), positions, None)
    result = gathered(value, view, selection.condition if selection else TRUE)
    arguments = result.arguments.union(*(item.arguments for item in picks.values()))
    return replace(result, selection=selection, arguments=arguments)


def gathered(value: Value, view: View, mask: Node = TRUE, form: str = "", averages: Node = FALSE) -> Value:
    places = [view.positions.get(item.axis, index(item.axis)) if item.axis else index(0) for item in value.dimensions]
    adjoint = partial(scattered, value.dimensions, places, axes_of(view.dimensions), mask, form, averages)
    return viewed(value, view, adjoint)


def fresh(value: Value) -> Value:
    """What indexing by data reads is a copy."""
    if all(view.inverse is not None for view in value.views) and not value.selection:
        return value
    is_lower = len(value.dimensions) < len((value.base or value).dimensions)
    is_single = is_lower and not any(at.axes for at in value.views[-1].positions.values())
    return copied(value, may_alias=is_single)  # torch takes one index for a number


def cut_to(value: Value, picks: Value, but: int = 0) -> Value:
    """`gather` and `scatter` leave out what lies past the index's own sizes. `but` counts from the end."""
    for place in range(-min(len(value.explicit), len(picks.explicit)), 0):
        if place != but and not (own := picks.dimensions[place]).sources and own.size != value.dimensions[place].size:
            value = slices.narrow(value, place, 0, own)
    return value


def along(
    input: object, dim: object, picks: object, form: str = "", is_written: bool = False, broadcasts: bool = False
) -> Value:
    """`gather`. The forms `few` and `permutation` say that the picks are valid and differ.

    With `broadcasts`, it is `take_along_dim`, in which a negative pick also counts from the end.
    """
    trace, value, chosen = current(), whole_rows(tensor(input)), whole_rows(_integers(tensor(picks)))
    place = place_of(value, dim) - len(value.dimensions)
    trace.deepen(chosen, len(value.explicit))
    trace.deepen(value, len(chosen.explicit))
    if (bool(value.hidden), len(value.explicit)) != (bool(chosen.hidden), len(chosen.explicit)):
        raise FormulaError("the index needs as many dimensions as the tensor, so declare both or neither")
    trace.require_rank(chosen, int(not form))
    value = value if broadcasts else cut_to(value, chosen, but=place)
    trace.pin(old := value.dimensions[place])
    beside = [replace(item, dimensions=shapes.without(item.dimensions, place)) for item in (value, chosen)]
    dimensions = list(common_dimensions(beside))
    for side in beside:
        trace.match(side.dimensions, dimensions)
    dimensions[place] = distinct([chosen.dimensions[place]], (item.axis for item in dimensions))[0]
    chosen = spread(chosen, tuple(dimensions))
    at = index(Loaded(chosen.node)) if form else checked_position(chosen, old.size, broadcasts, is_written)
    pairs = zip(value.dimensions, dimensions, strict=True)
    positions = {item.axis: at if item is old else index(new.axis or 0) for item, new in pairs if item.axis}
    result = gathered(value, View(tuple(dimensions), positions, None), form=form)
    return replace(result, arguments=result.arguments | chosen.arguments)


def gather(input: object, dim: object, index: object) -> Value:
    return fresh(along(input, dim, index))


def take_along_dim(input: object, indices: object, dim: object) -> Value:
    return fresh(along(input, dim, indices, broadcasts=True))


def picked_along(input: object, dim: object, picks: object) -> Value:
    value = tensor(input)
    return _picked(value, {place_of(value, dim): _integers(tensor(picks))}, wraps=False)


def index_select(input: object, dim: object, index: object) -> Value:
    picks = tensor(index)
    return fresh(picked_along(input, dim, picks if len(picks.dimensions) == 1 else reshapes.flatten(picks)))


def embedding(input: object, weight: object, padding_idx: object, scale_grad_by_freq: object) -> Value:
    """As aten's, in which a negative `padding_idx` means none."""
    table, rows = tensor(weight), picked_along(weight, 0, input)
    view = rows.views[-1]
    at = next(iter(view.positions.values()), index(0))
    mask = TRUE if padding_idx is None else ~equal(position(at), cast(lift(padding_idx).node, INT64))
    result = gathered(table, view, mask, averages=cast(lift(scale_grad_by_freq).node, BOOL))
    return fresh(replace(result, arguments=rows.arguments))


def scattered(
    dimensions: Sequence[Dimension],
    places: Sequence[Index],
    axes: Sequence[Axis],
    mask: Node,
    form: str,
    averages: Node,
    values: Node,
) -> Node:
    """A tensor of `dimensions`, in which each element is the sum of the `values` whose `places` point to it."""
    trace, own = current(), [item.axis for item in dimensions]
    kept = {at.atom: axis for at, axis in zip(places, own, strict=True) if axis and isinstance(at.atom, Axis)}
    others = [axis for axis in axes if axis not in kept]
    if averages is FALSE and (form == "few" or not others):
        taken = list(own)
        for axis in others:
            taken.append(fresh_axis(axis.size, taken))
        moves = {old: index(new) for old, new in (*kept.items(), *zip(others, taken[len(own) :], strict=True)) if new}
        moved = partial(trace.substitute, positions=moves)
        hits = [equal(moved(position(at)), position(axis or 0)) for at, axis in zip(places, own, strict=True)]
        chosen = where(reduce(Node.__and__, hits, moved(mask)), moved(values), 0)
        return total(chosen, filter(None, taken[len(own) :]))
    buffer = trace.temporary("scattered", FLOAT32, [item.size for item in dimensions])
    if form == "permutation":
        trace.effects.append(Store(load(buffer, places), values, tuple(axes)))
    else:
        add_rows(buffer, places, axes, values, mask, accumulates=False, averages=averages)
    return whole(buffer, own)


def add_rows(
    buffer: Buffer,
    places: Sequence[Index],
    axes: Sequence[Axis],
    values: Node,
    mask: Node,
    accumulates: bool,
    averages: Node = FALSE,
) -> None:
    trace, rank, row = current(), 0, list[Axis]()
    for at, size in reversed(list(zip(places, buffer.sizes, strict=True))):
        elsewhere = mask.axes.union(*(other.axes for other in places[: len(places) - rank - 1]))
        if isinstance(at.atom, Axis) and at.atom.size == size and at.atom not in elsewhere:
            row.insert(0, at.atom)
        elif size != ONE or at.constant != 0:
            break
        rank += 1
    count, outer = len(places) - rank, [axis for axis in axes if axis not in row]
    key = sum(
        (at * prod(buffer.sizes[place + 1 : count], start=ONE) for place, at in enumerate(places[:count])), index(0)
    )
    keys = trace.stored(
        where(mask & within(places[:count], buffer.sizes[:count]), position(key), -1), outer, "keys"
    ).detail
    source = values.operands[0] if values.operation == "cast" and values.dtype is FLOAT32 else values
    is_there = source.is_load and not source.detail.stretches
    if not (is_there and [at.atom for at in source.positions] == [*outer, *row] and _spans(source)):
        source = trace.stored(values, [*outer, *row], "addends")
    trace.effects.append(Scatter(buffer, keys, source.detail, rank, accumulates, averages))


def _spans(node: Node) -> bool:
    pairs = zip(node.positions, node.detail.sizes, strict=True)
    return all(isinstance(at.atom, Axis) and at.atom.size == size for at, size in pairs)


def checked(input: object, size: object) -> Value:
    checked_position(picks := _integers(tensor(input)), as_size(size), wraps=False)
    return picks
