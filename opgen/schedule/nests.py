"""The space that an effect is computed in, and the values that do not fit there.

A launch walks rows, which are independent, and takes each row in tiles along one or more lanes. A reduction along a
lane gives a value of the row. One along any other axis is a serial loop that each element runs. Whatever is neither
goes through memory, from a launch of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from opgen.ir.index import Axis
from opgen.ir.node import TRUE, Node, walk
from opgen.ir.program import Check, HasEffects, Store, memory_order

Fusable = Store | Check


@dataclass(frozen=True)
class Space:
    outer: tuple[Axis, ...]
    lane: Axis | None

    @cached_property
    def row(self) -> frozenset[Axis]:
        return frozenset(self.outer)


@dataclass(frozen=True)
class Nest(HasEffects):
    """Effects that share a launch."""

    outer: tuple[Axis, ...]
    effects: Sequence[Fusable]

    def lane_of(self, effect: Fusable) -> Axis | None:
        return next((axis for axis in effect.axes if axis not in self.outer), None)

    def is_serial(self, node: Node) -> bool:
        return node.is_reduction and not node.axes <= set(self.outer)

    @cached_property
    def binders(self) -> list[Node]:
        """What reads a row along a whole lane."""
        return [node for node in self.nodes if node.bound and not self.is_serial(node)]

    @cached_property
    def lanes(self) -> tuple[Axis, ...]:
        places = [node.order for node in self.binders]
        found = [*(node.bound for node in self.binders), *places, *map(self.lane_of, self.effects)]
        return tuple(dict.fromkeys(filter(None, found)))

    def may_sum(self, store: Store) -> bool:
        """Whether a call can make it the same for every row, so that the rows are added up as they are computed."""
        lane, buffer = self.lane_of(store), store.buffer
        is_whole = [at.atom for at in store.place.positions if at.axes] == [*self.outer, lane] == list(store.axes)
        is_whole = is_whole and [size for size in buffer.sizes if size.constant != 1] == [a.size for a in store.axes]
        return is_summed(store) or (buffer.role == "gradient" and buffer.stretches and is_whole and bool(self.outer))


def is_summed(store: Store) -> bool:
    return store.buffer.is_dense and not store.place.axes >= set(store.axes) and store.mask is TRUE and _is_flat(store)


def _is_flat(store: Store) -> bool:
    return all(at.constant == 0 or at.atom in store.axes for at in store.place.positions)


def _outermost(roots: Sequence[Node]) -> list[Node]:
    return [node for node in walk(roots, lambda node: () if node.bound else node.operands) if node.bound]


def _runs_along_memory(reduction: Node) -> bool:
    return memory_order([*reduction.axes, reduction.detail], reduction.operands)[-1] == reduction.bound


def _column_sum(node: Node) -> tuple[Node, list[Axis]] | None:
    """The values and the axes of a sum that leaves nothing but the innermost axis."""
    values, axes = node, list[Axis]()
    while values.operation == "sum" and len(node.axes) == 1 and node.dtype.is_floating:
        if _runs_along_memory(values):
            break
        values, axes = values.operands[0], [*axes, values.detail]
    is_sum = axes and memory_order([*node.axes, *axes], [values])[-1] in node.axes
    return (values, axes) if is_sum else None


def as_summed(effect: Fusable) -> Fusable:
    """A whole buffer of column sums, as a store that adds up the rows."""
    if not isinstance(effect, Store) or not effect.buffer.is_dense or effect.buffer.stretches:
        return effect
    found = _column_sum(effect.value)
    sizes = [size for size in effect.buffer.sizes if size.constant != 1]
    if not found or effect.mask is not TRUE or not _is_flat(effect) or sizes != [axis.size for axis in effect.axes]:
        return effect
    return replace(effect, value=found[0], axes=(*found[1], *effect.axes)) if len(effect.axes) == 1 else effect


def space_of(effect: Fusable, apart: set[Node]) -> Space:
    """The one in which most of its values fit. Those `apart` are in memory anyway."""
    axes = effect.axes

    def along(lane: Axis | None) -> Space:
        return Space(tuple(axis for axis in axes if axis != lane), lane)

    if isinstance(effect, Store) and is_summed(effect):
        return along(axes[-1])
    binders = [node for node in _outermost(effect.nodes) if node not in apart and not _column_sum(node)]
    for node in binders:
        if not node.is_reduction and node.axes == set(axes):
            return along(node.order)
    reductions = [node for node in binders if node.is_reduction]
    if any(node.axes == set(axes) and (len(axes) < 2 or _runs_along_memory(node)) for node in reductions):
        return along(None)
    for node in reductions:
        if (
            len(node.axes) == len(axes) - 1
            and node.axes < set(axes)
            and axes[-1] in node.axes
            and _runs_along_memory(node)
        ):
            return along(*set(axes) - node.axes)
    return along(axes[-1] if axes else None)


def misfits(effect: Fusable, space: Space, apart: set[Node]) -> Iterator[Node]:
    """The values that a launch over this space cannot compute, or would compute many times over."""
    waiting: list[tuple[Node, Axis | None, bool]] = [(node, space.lane, False) for node in effect.nodes]
    seen = set(waiting)
    while waiting:
        node, lane, in_serial = waiting.pop()
        fits_tile = lane is not None and node.axes == space.row | {lane} and not in_serial
        if node in apart:
            fits = False
        elif node.is_reduction and node.axes == space.row:
            fits, lane, in_serial = not _column_sum(node) or effect.nodes[-1] is node, node.detail, False
        elif node.is_reduction:
            fits, in_serial = fits_tile and not _column_sum(node) and not _runs_along_memory(node), True
        elif node.bound:
            fits, lane = fits_tile and node.order == lane, node.bound
        else:
            fits = True
        if not fits:
            yield node
            continue
        fresh = [item for item in ((operand, lane, in_serial) for operand in node.operands) if item not in seen]
        seen.update(fresh)
        waiting += fresh
