"""Reading a value at other positions, and lining several values up as broadcasting does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from opgen.frontend.trace import current
from opgen.frontend.value import (
    UNIT,
    Adjoint,
    Dimension,
    FormulaError,
    Selection,
    Strength,
    Value,
    View,
    axes_of,
    passed_on,
)
from opgen.ir.dtypes import Dtype, Kind
from opgen.ir.index import ONE, Axis, fresh_axis, index
from opgen.ir.node import TRUE, Node, reduction, where


def derived(
    node: Node,
    dimensions: tuple[Dimension, ...],
    dtype: Dtype,
    operands: Sequence[tuple[Value, Adjoint | None]],
    strength: Strength | None = None,
    selection: Selection | None = None,
) -> Value:
    """A new tensor. It is as strong as its strongest operand, unless `strength` says otherwise."""
    flowing = [(value, adjoint) for value, adjoint in operands if adjoint and value.is_differentiable]
    return Value(
        node,
        dimensions,
        dtype,
        max(value.strength for value, _ in operands) if strength is None else strength,
        frozenset[str]().union(*(value.arguments for value, _ in operands)),
        tuple(flowing) if Kind.FLOAT in dtype.kind else (),
        selection=selection,
    )


def whole_rows(value: Value) -> Value:
    if value.selection:
        raise FormulaError("a mask picks a number of rows that only the data knows; use `where(mask, ...)` instead")
    return value


def total(node: Node, axes: Iterable[Axis]) -> Node:
    for axis in reversed(list(axes)):
        node = reduction("sum", node, axis)
    return node


def viewed(value: Value, view: View, adjoint: Adjoint | None = None) -> Value:
    """It shares the value's storage."""
    substitute = current().substitute

    def gathered(gradient: Node) -> Node:
        assert view.inverse is not None
        summed = total(gradient, (axis for axis in axes_of(view.dimensions) if axis not in view.inverse))
        return where(view.covers, substitute(summed, view.inverse), 0)

    selection = value.selection and Selection(
        substitute(value.selection.condition, view.positions),
        frozenset[Axis]().union(*(view.positions.get(axis, index(axis)).axes for axis in value.selection.axes)),
    )
    node = substitute(value.node, view.positions)
    result = derived(node, view.dimensions, value.dtype, [(value, adjoint or gathered)], selection=selection)
    return replace(result, storage=value.storage, base=value.base or value, views=(*value.views, view))


def rearranged(value: Value, dimensions: Sequence[Dimension]) -> Value:
    """The same axes in another order, or with other dimensions of size 1."""
    return viewed(value, View(tuple(dimensions), {}, {axis: index(axis) for axis in value.axes}))


def copied(value: Value, may_alias: bool = False) -> Value:
    """The same elements in storage of their own. With `may_alias`, torch would copy them only in some calls."""
    result = derived(value.node, value.dimensions, value.dtype, [(value, passed_on)], selection=value.selection)
    if may_alias:
        result.storage.kin = value.storage.kin = value.storage.kin or [value.storage]
        result.storage.kin.append(result.storage)
    return result


def refreshed(value: Value) -> Value:
    """As it is after the writes to its storage."""
    latest = value.storage.current
    if value.storage.is_doubtful:
        raise FormulaError("in some calls a write above has changed this too, and in others not; `.clone()` it before")
    if latest is None or latest is (value.base or value):
        return value
    for view in value.views:
        latest = viewed(latest, view)
    return latest


def spread(value: Value, dimensions: tuple[Dimension, ...]) -> Value:
    """The value on `dimensions`, which line up with its own from the end."""
    if value.dimensions == dimensions or value.strength is Strength.NUMBER:
        return value
    pairs = [(old.axis, new.axis) for old, new in zip_longest(value.dimensions[::-1], dimensions[::-1], fillvalue=UNIT)]
    positions = {old: index(new or 0) for old, new in pairs if old}
    inverse = {new: index(old) for old, new in pairs if old and new}
    return viewed(value, View(dimensions, positions, inverse, TRUE))


def meet(dimensions: Sequence[Dimension]) -> Dimension:
    """What dimensions broadcast to. The axis is that of one of them."""
    trace, real = current(), [item for item in dimensions if item.axis]
    is_optional = all(item.is_optional for item in dimensions)
    if not real:
        return replace(UNIT, is_optional=is_optional)
    stretching, rigid = [item for item in real if item.sources], [item for item in real if not item.sources]
    trace.merge(source for item in stretching for source in item.sources)
    chosen = (rigid or stretching)[0]
    cure = "; if a tensor has the size 1 there, declare it so under `tensors`" * bool(stretching)
    for item in real:
        if item.size != chosen.size:
            if item.sources and rigid:
                trace.bind(item, chosen.size)
            trace.require(item.size, chosen.size, is_equality=True, verdict="assume", cure=cure)
    sources = frozenset() if rigid else frozenset().union(*(item.sources for item in stretching))
    return Dimension(chosen.size, chosen.axis if chosen.size != ONE or sources else None, sources, is_optional)


def common_dimensions(values: Sequence[Value]) -> tuple[Dimension, ...]:
    trace, count = current(), max(len(value.explicit) for value in values)
    for value in values:
        trace.deepen(value, count)
    trace.merge((name, None) for value in values for name in value.leading)
    ordered = sorted(values, key=lambda value: -len(value.axes))  # so that the fewest need their axes renamed
    dimensions: list[Dimension] = []
    for place in range(-max(len(value.dimensions) for value in values), 0):
        dimensions.append(meet([value.dimensions[place] for value in ordered if len(value.dimensions) >= -place]))
    return distinct(dimensions)


def distinct(dimensions: Iterable[Dimension], taken: Iterable[Axis | None] = ()) -> tuple[Dimension, ...]:
    """With another axis wherever one is taken."""
    items, used, result = list(dimensions), list(taken), []
    for item in items:
        if item.axis and item.axis in used:
            item = replace(item, axis=fresh_axis(item.size, [*used, *(other.axis for other in items)]))
        used.append(item.axis)
        result.append(item)
    return tuple(result)


def aligned(values: Sequence[Value]) -> tuple[tuple[Dimension, ...], list[Value], Selection | None]:
    """The dimensions that the values broadcast to, the values on those, and the rows that they all select."""
    dimensions = common_dimensions(values)
    lined_up = [spread(value, dimensions) for value in values]
    selections = {value.selection for value in lined_up if value.selection}
    selection = next(iter(selections), None)
    others = [value for value in lined_up if not value.selection]
    if selection and (len(selections) > 1 or any(value.node.axes & selection.axes for value in others)):
        raise FormulaError("one mask must pick the rows on both sides, as in `cache[slots[used]] = key[used]`")
    return dimensions, lined_up, selection
