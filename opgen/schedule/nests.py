"""The space that an effect is computed in, and the values that do not fit there.

A launch walks rows, which are independent, and takes each row in tiles along one or more lanes. A reduction along a
lane gives a value of the row. One along any other axis is a serial loop that each element runs. Whatever is neither
goes through memory, from a launch of its own.

With `tall` tiles, whose rows may be neighbours in memory, a lane need not run along memory. So a reduction over any
axis gets a lane.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from opgen.ir.index import Axis, Derived, Index, symbols_of
from opgen.ir.node import TRUE, Labels, Node, outermost_binders, walk_along
from opgen.ir.program import Effect, Fusable, HasEffects, Product, Scatter, Sort, Store, memory_order
from opgen.ir.rewriting import rewrite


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

    def rewritten(self, rule: Callable[[Node], Node], labels: Labels) -> "Nest":
        found = rewrite(self.roots, rule, labels)
        return Nest(self.outer, [effect.mapped(found.__getitem__) for effect in self.effects])

    def may_sum(self, store: Store, tall: bool = False) -> bool:
        """Whether a call can make it the same for every row, so that the rows are added up as they are computed."""
        lane, buffer = self.lane_of(store), store.buffer
        is_whole = [at.atom for at in store.place.positions if at.axes] == list(store.axes)
        is_whole = is_whole and (set(store.axes) == {*self.outer, lane} if tall else store.axes == (*self.outer, lane))
        is_whole = is_whole and [size for size in buffer.sizes if size.constant != 1] == [a.size for a in store.axes]
        return is_summed(store) or (buffer.role == "gradient" and buffer.stretches and is_whole and bool(self.outer))


Launch = Nest | Sort | Scatter | Product


def effects_of(item: Effect | Nest) -> Sequence[Effect]:
    return item.effects if isinstance(item, Nest) else [item]


def is_summed(store: Store) -> bool:
    return store.buffer.is_dense and not store.place.axes >= set(store.axes) and store.mask is TRUE and _is_flat(store)


def _is_flat(store: Store) -> bool:
    return all(at.constant == 0 or at.atom in store.axes for at in store.place.positions)


def _runs_along_memory(reduction: Node) -> bool:
    """One over several dimensions does if the last of them is a tensor's last."""
    lasts = [node.positions[-1] for node in reduction.loads if node.operands]
    units = [atoms[0] for at in lasts for atoms, factor in at.terms if factor == len(atoms) == 1]
    if any(isinstance(atom, Derived) and atom.operation == "%" and atom.left.atom == reduction.bound for atom in units):
        return True
    return memory_order([*reduction.axes, reduction.detail], reduction.operands)[-1] == reduction.bound


def _suits_lane(reduction: Node, tall: bool) -> bool:
    """A serial loop does better over a few values that are gathered, or that the formula counts."""
    is_gathered = any(node.is_gathered for node in walk_along([reduction.operands[0]], reduction.detail))
    return _runs_along_memory(reduction) or (tall and reduction.detail.size.constant is None and not is_gathered)


def _column_sum(node: Node, tall: bool = False) -> tuple[Node, list[Axis]] | None:
    """The values and the axes of a sum that leaves nothing but the innermost axis, unless a lane can take it."""
    if tall:
        return None
    values, axes = node, list[Axis]()
    while values.operation == "sum" and len(node.axes) == 1 and node.dtype.is_floating:
        if _runs_along_memory(values):
            break
        values, axes = values.operands[0], [*axes, values.detail]
    is_sum = axes and memory_order([*node.axes, *axes], [values])[-1] in node.axes
    return (values, axes) if is_sum else None


def _terms(total: Node, kept: Sequence[Axis]) -> tuple[Node, tuple[Axis, ...]] | None:
    """The values and all the axes of a sum, if a launch over those can add it up. One along a row is a reduction."""
    values, summed = total, list[Axis]()
    while values.operation == "sum" and values.dtype.is_floating and values.detail not in (*kept, *summed):
        values, summed = values.operands[0], [*summed, values.detail]
    axes = memory_order([*kept, *summed], [values])
    return (values, axes) if summed and summed != [axes[-1]] and axes[-1] in (*summed, *kept[-1:]) else None


def summed_parts(effect: Fusable, dimensions: Collection[Index]) -> set[Node]:
    """The sums over a caller's `dimensions` that a gradient is made of. The launch of their terms can add them up."""
    if not isinstance(effect, Store) or effect.buffer.role != "gradient" or is_summed(effect):
        return set()
    names = set(symbols_of(dimensions))

    def is_dimension(size: Index) -> bool:
        return size in dimensions or (size.constant is None and names.issuperset(symbols_of([size])))

    sums = (node for node in outermost_binders(effect.nodes) if node.axes == set(effect.axes))
    found = {node: terms[1] for node in sums if (terms := _terms(node, effect.axes))}
    return {node for node, axes in found.items() if all(is_dimension(a.size) for a in axes if a not in node.axes)}


def as_summed(effect: Fusable, tall: bool = False, is_part: bool = False) -> Fusable:
    """A whole buffer of column sums, or with tall tiles one of `summed_parts`, as a store that adds up the rows."""
    if not isinstance(effect, Store) or not effect.buffer.is_dense or effect.buffer.stretches:
        return effect
    sizes = [size for size in effect.buffer.sizes if size.constant != 1]
    if effect.mask is not TRUE or not _is_flat(effect) or sizes != [axis.size for axis in effect.axes]:
        return effect
    if tall:
        terms = _terms(effect.value, effect.axes) if is_part else None
        return replace(effect, value=terms[0], axes=terms[1]) if terms else effect
    if not (found := _column_sum(effect.value)):
        return effect
    return replace(effect, value=found[0], axes=(*found[1], *effect.axes)) if len(effect.axes) == 1 else effect


def space_of(effect: Fusable, apart: set[Node], tall: bool = False, strides: bool = True) -> Space:
    """The one in which most of its values fit. Those `apart` are in memory anyway.

    With `strides`, the reduction of each column of a matrix takes a lane, which steps through memory.
    """
    axes = effect.axes

    def along(lane: Axis | None) -> Space:
        return Space(tuple(axis for axis in axes if axis != lane), lane)

    if isinstance(effect, Store) and is_summed(effect):
        return along(axes[-1])
    binders = [node for node in outermost_binders(effect.nodes) if node not in apart and not _column_sum(node, tall)]
    for node in binders:
        if not node.is_reduction and node.axes == set(axes):
            return along(node.order)
    reductions = [node for node in binders if node.is_reduction]
    is_few = len(axes) <= (1 if strides else 0)
    if any(node.axes == set(axes) and (is_few or _suits_lane(node, tall)) for node in reductions):
        return along(None)
    tall = tall and not any(node.axes == set(axes[:-1]) for node in reductions)
    for node in reductions:
        if (
            len(node.axes) == len(axes) - 1
            and node.axes < set(axes)
            and axes[-1] in node.axes
            and _suits_lane(node, tall)
        ):
            return along(*set(axes) - node.axes)
    return along(axes[-1] if axes else None)


def misfits(effect: Fusable, space: Space, apart: set[Node], tall: bool = False, holds: bool = False) -> Iterator[Node]:
    """The values that a launch over this space cannot compute, or would compute many times over.

    With `holds`, a serial loop over the places of a ranking can read them from the tile that has them all.
    """
    waiting: list[tuple[Node, Axis | None, Axis | None]] = [(node, space.lane, None) for node in effect.nodes]
    seen = set(waiting)
    while waiting:
        node, lane, serial = waiting.pop()
        fits_tile = lane is not None and node.axes == space.row | {lane} and not serial
        if node in apart:
            fits = False
        elif node.is_reduction and node.axes == space.row:
            fits, lane, serial = not _column_sum(node, tall) or effect.nodes[-1] is node, node.detail, None
        elif node.is_reduction:
            is_lane = _suits_lane(node, tall) if len(node.axes) < 2 else _runs_along_memory(node)
            fits, serial = fits_tile and not _column_sum(node, tall) and not is_lane, node.detail
        elif holds and node.operation == "top" and node.order == serial and node.axes == space.row | {serial}:
            fits, lane, serial = True, node.bound, None
        elif node.bound:
            fits, lane = fits_tile and node.order == lane, node.bound
        else:
            fits = True
        if not fits:
            yield node
            continue
        fresh = [item for item in ((operand, lane, serial) for operand in node.operands) if item not in seen]
        seen.update(fresh)
        waiting += fresh
