"""One logit of each row, taken from the sweep that the row's softmax makes anyway.

Worked out on its own it would have other bits than it has in the total, and a probability could then pass 1.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from opgen.ir.dtypes import INT32
from opgen.ir.index import Axis, Index, Loaded, index
from opgen.ir.node import Buffer, Node, cast, equal, loads_of, position, reduction, walk, where, within
from opgen.ir.program import Effect, Fusable, Program, Store, sizes_of, whole
from opgen.ir.rewriting import Substitution, with_nodes
from opgen.naming import Scope


class Pick(NamedTuple):
    place: Node  # the load of a product that it comes from
    value: Node
    store: Store  # of the statistic that stands for the value


def picks_of(program: Program, logits: Collection[Buffer], statistics: Collection[Buffer], scope: Scope) -> list[Pick]:
    nodes, found = set(program.nodes), list[Pick]()
    maxima = [store.value for store in program.stores if store.buffer in statistics and store.value.operation == "amax"]
    for place in _loads(program.roots, logits):
        for value, total in _as_sums(place, maxima):
            if value in nodes and all(value is not pick.value for pick in found):
                axes = tuple(dict.fromkeys(axis for at in place.positions for axis in sorted(at.axes, key=str)))
                buffer = Buffer(scope.claim("picked"), total.dtype, sizes_of(axes))
                found.append(Pick(place, value, Store(whole(buffer, axes), total, axes)))
                break
    return found


def _as_sums(place: Node, maxima: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Each value that a formula may have gathered there, and the same as a sum along its row. The scores come first."""
    substitute = Substitution({})
    for maximum in maxima:
        classes = maximum.detail
        for row in _loads([maximum], [place.detail]):
            moves = _moves(row, place)
            chosen = moves.get(classes, index(classes)).atom
            if not isinstance(chosen, Loaded) or classes in place.axes or substitute(row, moves) is not place:
                continue
            is_chosen = equal(cast(position(classes), INT32), cast(chosen.node, INT32))
            for whole_row in (maximum.operands[0], row):
                scores = substitute(whole_row, moves | {classes: index(classes)})
                if scores.axes == place.axes | {classes} and not any(map(_is_gathered, _loads([scores], [row.detail]))):
                    yield substitute(whole_row, moves), reduction("sum", where(is_chosen, scores, 0), classes)


def with_picks(program: Program, picks: Sequence[Pick]) -> Program:
    """A backward may read a pick at other positions, which may lie past the rows that it has."""
    labels, effects = program.labels | {pick.store.value: "picked" for pick in picks}, list[Effect]()
    substitute, loads = Substitution({}), {pick.value: pick.store.place for pick in picks}
    for place, value, store in picks:
        for other in filter(_is_gathered, _loads(program.roots, [place.detail])):
            moved, picked = (substitute(node, _moves(place, other)) for node in (value, store.place))
            loads.setdefault(moved, where(within(picked.positions, store.buffer.sizes), picked, moved))
    for effect in program.effects:
        if isinstance(effect, Fusable):
            effect = effect.mapped(with_nodes(effect.nodes, loads, labels).__getitem__)
            read = {node.detail for node in loads_of(effect.nodes)}
            effects += [pick.store for pick in picks if pick.store.buffer in read and pick.store not in effects]
        effects.append(effect)
    return Program(tuple(effects), labels)


def _loads(roots: Iterable[Node], buffers: Collection[Buffer]) -> list[Node]:
    return [node for node in walk(roots) if node.is_load and node.detail in buffers]


def _is_gathered(place: Node) -> bool:
    return any(at.is_gathered for at in place.operands)


def _moves(old: Node, new: Node) -> dict[Axis, Index]:
    """What the axes of one load of a buffer stand for in another."""
    pairs = zip(old.positions, new.positions, strict=True)
    return {axis: moved - (at - axis) for at, moved in pairs for axis in at.axes if not (at - axis).axes}
