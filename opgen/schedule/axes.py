"""Programs with fewer axes, for tiles that can walk any strides."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import partial
from math import prod

from opgen.ir.index import ONE, ZERO, Atom, Axis, Index, Symbol, fresh_axis, index
from opgen.ir.node import Buffer, Node, load, make, outermost_binders, position, reduction, walk
from opgen.ir.program import Effect, Fusable, IndexCheck, Program, Store, sizes_of
from opgen.ir.rewriting import Substitution, rewrite
from opgen.schedule.nests import Launch, Nest


def with_joined_reductions(program: Program, leading: Collection[str]) -> Program:
    """A reduction over several dimensions runs along one axis, and so takes one launch.

    The sums that make up a gradient stay apart, since the launch that computes their terms can add them up.
    """
    labels = dict(program.labels)
    substitute, apart = Substitution(labels), {index(Symbol(name)) for name in leading}

    def joined(outer: Node) -> Node:
        if not outer.is_reduction or (inner := outer.operands[0]).operation != outer.operation:
            return outer
        axes, values = {outer.detail, inner.detail}, inner.operands[0]
        is_plain = not any(node.bound and axes & node.axes for node in walk([values]))
        if not is_plain or len(axes) < 2 or any(axis.size in apart for axis in axes):
            return outer
        both, size = fresh_axis(outer.detail.size * inner.detail.size, values.axes), inner.detail.size
        positions = {outer.detail: index(both) // size, inner.detail: index(both) % size}
        return reduction(outer.operation, substitute(values, positions), both)

    def peeled(effect: Fusable) -> list[Node]:
        sums = [effect.nodes[-1]]
        while isinstance(effect, Store) and effect.buffer.role == "gradient" and sums[-1].operation == "sum":
            sums.append(sums[-1].operands[0])
        return sums

    fusable = [effect for effect in program.effects if isinstance(effect, Fusable)]
    found = rewrite([node for effect in fusable for node in (*effect.nodes, peeled(effect)[-1])], joined, labels)

    def rewritten(effect: Effect) -> Effect:
        if not isinstance(effect, Store):
            return effect.mapped(found.__getitem__) if isinstance(effect, IndexCheck) else effect
        *sums, values = peeled(effect)
        values = found[values]
        for total in reversed(sums):
            values = reduction("sum", values, total.detail)
        return replace(effect.mapped(found.__getitem__), value=values)

    return Program(tuple(_along_reductions(rewritten(item), substitute) for item in program.effects), labels)


def _along_reductions(effect: Effect, substitute: Substitution) -> Effect:
    """A store over the dimensions that one of its reductions runs along takes the same lane, and so the same launch."""
    if (
        not isinstance(effect, Store)
        or effect.buffer.role != "result"
        or any(node.order for node in walk(effect.nodes))
    ):
        return effect
    lanes = {(node.axes, node.detail) for node in outermost_binders(effect.nodes)}
    if len(lanes) != 1:
        return effect
    ((outer, lane),) = lanes
    inner = effect.axes[len(outer) :]
    if len(inner) < 2 or outer != set(effect.axes[: len(outer)]) or prod(sizes_of(inner), start=ONE) != lane.size:
        return effect
    positions = dict[Axis, Index]()
    for place, axis in enumerate(inner):
        step = prod(sizes_of(inner[place + 1 :]), start=ONE)
        positions[axis] = index(lane) // step % axis.size
    joined = effect.mapped(partial(substitute, positions=positions))
    return replace(joined, axes=(*effect.axes[: len(outer)], lane))


def without_sizes(program: Program, names: Collection[str]) -> Program:
    """For calls in which these sizes are 1. It must have nothing but stores and checks."""
    units = {index(Symbol(name)) for name in names}

    def replacement(atom: Atom) -> Index | None:
        return ZERO if isinstance(atom, Axis) and atom.size in units else ONE if index(atom) in units else None

    def kept(axes: Iterable[Axis]) -> tuple[Axis, ...]:
        return tuple(axis for axis in axes if axis.size not in units)

    def resized(buffer: Buffer) -> Buffer:
        return replace(buffer, sizes=tuple(ONE if size in units else size for size in buffer.sizes))

    def rule(node: Node) -> Node:
        if node.operation == "index":
            return position(node.detail.replace(replacement))
        if node.is_load:
            return load(resized(node.detail), node.positions)
        if node.operation == "random":
            return make("random", node.operands, node.dtype, frozenset(kept(node.detail)))
        return node.operands[0] if node.is_reduction and node.detail.size in units else node

    def rewritten(effect: Effect) -> Effect:
        assert isinstance(effect, Fusable)
        if isinstance(effect, Store):
            effect = replace(effect, place=load(resized(effect.buffer), effect.place.positions))
        return replace(effect, axes=kept(effect.axes))

    moved = program.rewritten(rule)
    return Program(tuple(map(rewritten, moved.effects)), moved.labels)


def walks_as_rows(launches: Iterable[Launch], size: Index) -> bool:
    """Whether a caller's tensor is read and written along a dimension of this size only as the rows of a launch."""
    for nest in launches:
        if not isinstance(nest, Nest):
            return False
        serial = {node.bound for node in nest.nodes if node.bound}
        rows = [axis for axis in nest.outer if axis.size == size and axis not in serial]
        for place in nest.places:
            pairs = zip(place.positions, place.detail.sizes, strict=True)
            is_ours = place.detail.is_dense and not place.detail.stretches
            if not is_ours and any(own == size and (at.atom not in rows or len(rows) > 1) for at, own in pairs):
                return False
    return True
