"""What is known of positions wherever a value counts. A `cat` works out each piece everywhere, and picks one."""

from collections.abc import Iterable, Iterator, Sequence

from opgen.ir.index import ZERO, Axis, Derived, Index, is_nonnegative
from opgen.ir.node import Node, walk
from opgen.schedule.groups import Equalities

Facts = frozenset[Index]  # none of them is negative


def facts_of(roots: Sequence[Node]) -> dict[Node, Facts]:
    """For each node, those that hold in all its uses."""
    found = dict.fromkeys(roots, Facts())
    for node in reversed(walk(roots)):
        shared = Facts(fact for fact in found[node] if fact.axes.isdisjoint([node.bound, node.order]))
        for place, operand in enumerate(node.operands):
            is_branch = node.operation == "where" and place > 0
            facts = shared.union(_told_by(node.operands[0], place == 1)) if is_branch else shared
            found[operand] = facts & found.get(operand, facts)
    return found


def _told_by(condition: Node, truth: bool) -> Iterator[Index]:
    match condition:
        case Node("less", [Node("index") as left, Node("index") as right]):
            yield right.detail - left.detail - 1 if truth else left.detail - right.detail
        case Node("both", operands) if truth:
            yield from (fact for operand in operands for fact in _told_by(operand, True))


def _told_by_sizes(axes: Iterable[Axis]) -> Iterator[Index]:
    """An axis of `x[1:]` has `n - min(1, n)` positions. Where it has any, that minimum is 1."""
    for axis in axes:
        for atom in (atom for atom in axis.size.atoms if isinstance(atom, Derived) and atom.operation == "min"):
            if (whole := axis.size + atom) in (atom.left, atom.right):
                yield atom - (atom.left + atom.right - whole)


def is_surely_within(position: Index, size: Index, facts: Facts, equal: Equalities) -> bool:
    """A group's number is compared through the position that was divided, since the facts speak of that."""

    def holds(gap: Index) -> bool:
        return any(is_nonnegative(gap - fact) for fact in (ZERO, *facts, *_told_by_sizes(gap.axes)))

    if holds(position) and any(holds(end - 1 - position) for end in (size, equal.get(size, size))):
        return True
    return any(
        is_surely_within((position - atom) * atom.right + atom.left, size * atom.right, facts, equal)
        for atom in position.atoms
        if isinstance(atom, Derived) and atom.operation == "//" and atom.left.axes and ((atom,), 1) in position.terms
    )
