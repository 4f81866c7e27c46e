"""The expression graph that every kernel language lowers.

Nodes are interned, so an expression that occurs twice is one node, and `is` compares whole subgraphs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from weakref import WeakValueDictionary

REDUCTIONS = ("sum", "mean", "amax", "amin")
CONDITIONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "both", "either")


class Level(IntEnum):
    """How many values a node has."""

    SCALAR = 0
    ROW = 1
    ELEMENT = 2


@dataclass(frozen=True, eq=False)
class Node:
    """An operation on `operands`, or a leaf: `constant`, `scalar`, `columns`, `tensor` or `gradient`."""

    operation: str
    operands: tuple[Node, ...]
    level: Level
    name: str = ""  # the argument that a `scalar` or a `tensor` reads
    value: float = 0.0  # of a `constant`
    index: int = 0  # the piece of a `tensor`, or the result that a `gradient` belongs to
    pieces: int = 1  # how many pieces `chunk` cuts the last dimension of a `tensor` into

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    @property
    def is_reduction(self) -> bool:
        return self.operation in REDUCTIONS

    @property
    def is_condition(self) -> bool:
        return self.operation in CONDITIONS

    @property
    def is_load(self) -> bool:
        return self.operation in ("tensor", "gradient")

    def __repr__(self) -> str:
        return f"<{self.operation} {self.value if self.is_constant else self.name}>"

    def __add__(self, other: Operand) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Node:
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Node:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Node:
        return apply("multiply", self, other)

    def __rmul__(self, other: Operand) -> Node:
        return apply("multiply", other, self)

    def __truediv__(self, other: Operand) -> Node:
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return apply("divide", other, self)

    def __neg__(self) -> Node:
        return apply("negate", self)

    def __lt__(self, other: Operand) -> Node:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Node:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Node:
        return apply("greater", self, other)

    def __ge__(self, other: Operand) -> Node:
        return apply("greater_equal", self, other)

    def __and__(self, other: Node) -> Node:
        return apply("both", self, other)

    def __or__(self, other: Node) -> Node:
        return apply("either", self, other)


Operand = Node | float

_INTERNED: WeakValueDictionary[object, Node] = WeakValueDictionary()


def _intern(node: Node) -> Node:
    # The value's text keeps 0.0 apart from -0.0, and makes NaN equal itself.
    key = (node.operation, node.operands, node.level, node.name, repr(node.value), node.index, node.pieces)
    return _INTERNED.setdefault(key, node)


def constant(value: float) -> Node:
    return _intern(Node("constant", (), Level.SCALAR, value=float(value)))


def scalar(name: str) -> Node:
    return _intern(Node("scalar", (), Level.SCALAR, name=name))


def tensor(name: str, piece: int = 0, pieces: int = 1) -> Node:
    return _intern(Node("tensor", (), Level.ELEMENT, name=name, index=piece, pieces=pieces))


def gradient(result: int, level: Level) -> Node:
    """The gradient that arrives for one result."""
    return _intern(Node("gradient", (), level, index=result))


COLUMNS = _intern(Node("columns", (), Level.SCALAR))


def apply(operation: str, *operands: Operand) -> Node:
    """A reduction runs over all the columns, also when its operand is the same in each of them."""
    nodes = tuple(item if isinstance(item, Node) else constant(item) for item in operands)
    level = Level.ROW if operation in REDUCTIONS else max(node.level for node in nodes)
    return _intern(Node(operation, nodes, level))


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise)


def equal(left: Operand, right: Operand) -> Node:
    return apply("equal", left, right)


def is_nan(value: Node) -> Node:
    return apply("not_equal", value, value)


def walk(roots: Iterable[Node], follow: Callable[[Node], Sequence[Node]] = lambda node: node.operands) -> list[Node]:
    """Each node that `follow` reaches from `roots`, once, and after its operands."""
    ordered: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        operand = next((item for item in pending if item not in ordered), None)
        if operand is not None:
            stack.append((operand, iter(follow(operand))))
            continue
        stack.pop()
        if node is not None:
            ordered[node] = None
    return list(ordered)


def rewrite(roots: Sequence[Node], rule: Callable[[Node], Node]) -> dict[Node, Node]:
    """Map each node to what `rule` makes of it, once its operands have been rewritten."""
    rewritten: dict[Node, Node] = {}
    for node in walk(roots):
        operands = [rewritten[operand] for operand in node.operands]
        rewritten[node] = rule(apply(node.operation, *operands) if operands else node)
    return rewritten
