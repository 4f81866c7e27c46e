"""New graphs from old ones: by a rule for each node, or by reading a value at other positions."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from opgen.ir.functions import APPROXIMATED
from opgen.ir.index import Atom, Axis, Index, Loaded, fresh_axis, index
from opgen.ir.node import Labels, Node, Ranking, apply, cast, make, position, walk

Positions = Mapping[Axis, Index]
LONGEST_INDEX = 48  # atoms
_MOST_COPIED = 160  # nodes


class Copy(NamedTuple):
    original: Node
    positions: Positions  # along each of its axes

    @classmethod
    def of_itself(cls, node: Node) -> "Copy":
        return cls(node, {axis: index(axis) for axis in node.axes})


def rebuild(node: Node, operands: Sequence[Node], positions: Positions | None = None) -> Node:
    """The same operation on other operands."""
    if node.operation == "index":
        moved = dict(zip(node.operands, operands, strict=True))

        def replacement(atom: Atom) -> Index | None:
            if isinstance(atom, Loaded):
                return index(Loaded(moved[atom.node]))
            return (positions or {}).get(atom) if isinstance(atom, Axis) else None

        return position(node.detail.replace(replacement))
    if tuple(operands) == node.operands:
        return node
    if node.operation == "cast":
        return cast(operands[0], node.dtype)
    if node.detail is not None:
        return make(node.operation, operands, node.dtype, node.detail)
    return apply(node.operation, *operands, dtype=node.dtype)


def rewrite(
    roots: Iterable[Node],
    rule: Callable[[Node], Node],
    labels: Labels | None = None,
    only: Container[Node] | None = None,
) -> dict[Node, Node]:
    """Map each node to what `rule` makes of it, once its operands have been rewritten. Labels follow their nodes."""
    rewritten: dict[Node, Node] = {}
    for node in walk(roots):
        rebuilt = rebuild(node, [rewritten[operand] for operand in node.operands]) if node.operands else node
        rewritten[node] = rule(rebuilt) if only is None or node in only else rebuilt
        _inherit(labels, node, rewritten[node])
    return rewritten


def with_nodes(roots: Iterable[Node], others: Mapping[Node, Node], labels: Labels | None = None) -> dict[Node, Node]:
    """Map each node to what it is once some have given way to others."""
    known = dict(others)
    for node in walk(roots, lambda node: () if node in others else node.operands):
        if node not in known:
            known[node] = rebuild(node, [known[operand] for operand in node.operands])
        _inherit(labels, node, known[node])
    return known


def _inherit(labels: Labels | None, old: Node, new: Node) -> None:
    if labels and old in labels:
        labels.setdefault(new, labels[old])


def _is_unwieldy(root: Node, reached: Sequence[Node], positions: Positions) -> bool:
    """Each reading copies a value's graph, or nests its positions, so a chain of them would double at every step."""
    moved = [node for node in reached if not node.axes.isdisjoint(positions)]
    longest = max((node.detail.length for node in moved if node.operation == "index"), default=0)
    return longest > LONGEST_INDEX or (len(moved) > _MOST_COPIED and not root.is_load)


class Substitution:
    """Reads values at other positions: each axis in `positions` stands for that expression."""

    def __init__(self, labels: Labels, spill: Callable[[Node], Node] | None = None) -> None:
        """A scan or a ranking can be read only in its own order, so `spill` puts it in memory and gives a load.

        So it does with a value that is too large to be worked out again.
        """
        self._labels = labels
        self._spill = spill
        self._known: dict[object, dict[Node, Node]] = {}
        self.copies: dict[Node, Copy] = {}  # of the reductions and approximated functions that it has read

    def __call__(self, root: Node, positions: Positions) -> Node:
        positions = {axis: at for axis, at in positions.items() if at.atom != axis}
        known = self._known.setdefault(frozenset(positions.items()), {})
        changing = frozenset(positions).union(*(at.axes for at in positions.values()))

        def is_special(node: Node) -> bool:
            return node.bound in changing or node.order in changing

        def follow(node: Node) -> Sequence[Node]:
            return () if node in known or node.axes.isdisjoint(positions) or is_special(node) else node.operands

        reached = walk([root], follow)
        if self._spill and root.operation != "index" and root not in known and _is_unwieldy(root, reached, positions):
            return self(self._spill(root), positions)
        for node in reached:
            if node in known:
                continue
            if node.axes.isdisjoint(positions):
                known[node] = node
            elif is_special(node):
                known[node] = self._rebound(node, positions)
            else:
                known[node] = rebuild(node, [known[operand] for operand in node.operands], positions)
            _inherit(self._labels, node, known[node])
            self._note(known[node], node, positions)
        return known[root]

    def _note(self, copy: Node, source: Node, positions: Positions) -> None:
        is_rounded = source.bound or source.operation in APPROXIMATED
        if self._spill and is_rounded and copy.operation == source.operation and copy not in self.copies:
            original, earlier = self.copies.setdefault(source, Copy.of_itself(source))
            moved = {axis: self(position(at), positions).detail for axis, at in earlier.items()}
            self.copies.setdefault(copy, Copy(original, moved))

    def _rebound(self, node: Node, positions: Positions) -> Node:
        """The axis that the node runs along is its own, and may need a name that the new positions do not use."""
        assert node.bound
        order = node.order
        inner = {axis: positions.get(axis, index(axis)) for axis in node.axes - {order}}
        taken = frozenset().union(*(at.axes for at in inner.values()))
        renamed = positions.get(order, index(order)).atom if order else None
        if order and (not isinstance(renamed, Axis) or renamed.size != order.size or renamed in taken):
            assert self._spill
            return self(self._spill(node), positions)
        axis = fresh_axis(node.bound.size, taken) if node.bound in taken else node.bound
        axis = renamed if node.operation == "cumsum" and isinstance(renamed, Axis) else axis
        outer = {key: at for key, at in positions.items() if key not in (node.bound, order)}
        values = self(node.operands[0], {**outer, node.bound: index(axis)})
        if axis != node.bound and node.operation != "cumsum" and node.bound not in values.axes:
            values, axis = self(values, {axis: index(node.bound)}), node.bound  # the clash has been simplified away
        if node.operation == "top" and isinstance(renamed, Axis):
            return make("top", [values], node.dtype, Ranking(axis, renamed, node.detail.largest))
        return make(node.operation, [values], node.dtype, axis)
