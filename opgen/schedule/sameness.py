"""A value that is computed twice may be rounded in two ways, and then does not equal itself."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from opgen.ir.dtypes import Kind
from opgen.ir.node import COMPARISONS, Buffer, Node, walk
from opgen.ir.program import Effect, Fusable, Store

_KEEP_ZERO = ("cast", "negate", "abs", "multiply", "divide")

Version = tuple[Node, object]  # a value, and what tells its computations apart


class Placed(NamedTuple):
    effect: Fusable
    loaded: Collection[Node]  # those of its values that it reads from a temporary
    own: Node | None  # the value that it is the temporary of

    def operands(self, node: Node) -> Sequence[Node]:
        return () if node in self.loaded else node.operands


def as_they_stand(effects: Iterable[Effect]) -> list[Placed]:
    return [Placed(effect, (), None) for effect in effects if isinstance(effect, Fusable)]


def depends_on_order(node: Node) -> bool:
    """Launches add a row up in different orders."""
    return node.operation in ("sum", "prod", "cumsum") and Kind.FLOAT in node.dtype.kind


def in_each_effect(node: Node, effect: int) -> list[Version]:
    return [(node, effect)] if depends_on_order(node) else []


def compared_twice(effects: Sequence[Placed], own_versions: Callable[[Node, int], Iterable[Version]]) -> set[Node]:
    """The values of which the two sides of a comparison have different versions, as in `p == p.amax(0)`."""
    if not (comparisons := _comparisons(walk(node for placed in effects for node in placed.effect.nodes))):
        return set()
    stored, found = dict[Node | Buffer, frozenset[Version]](), set[Node]()
    for number, placed in enumerate(effects):
        (effect, loaded, own), versions = placed, dict[Node, frozenset[Version]]()
        for node in walk(effect.nodes, placed.operands):
            if node in loaded:
                versions[node] = stored.get(node, frozenset())
                continue
            if node.is_load:
                sides = [stored.get(node.detail, frozenset())]
            else:
                sides = [versions[operand] for operand in node.operands]
            if node in comparisons:
                left, right = ({value for value, _ in side} for side in sides)
                found |= left & right & {value for value, _ in sides[0] ^ sides[1]}
            versions[node] = frozenset(own_versions(node, number)).union(*sides)
        if isinstance(effect, Store):
            stored[effect.buffer] = versions[effect.value] | stored.get(effect.buffer, frozenset())
            stored |= {own: stored[effect.buffer]} if own else {}
    return found


def _comparisons(nodes: Sequence[Node]) -> set[Node]:
    """With the differences that are compared, as in `(a - b) / 2 > 0`."""
    found = set(filter(_compares, nodes))
    tests = (node for node in nodes if node.operation in (*COMPARISONS, "sign"))
    operands = (operand for node in tests for operand in node.operands)
    tested = walk(operands, lambda node: node.operands if node.operation in _KEEP_ZERO else ())
    return found | {node for node in tested if node.operation == "subtract" and Kind.FLOAT in node.dtype.kind}


def _compares(node: Node) -> bool:
    """The distance from an extreme must not change its sign either."""
    is_distance = node.operation == "subtract" and any(item.operation in ("amax", "amin") for item in node.operands)
    return is_distance or (node.operation in COMPARISONS and Kind.FLOAT in node.operands[0].dtype.kind)
