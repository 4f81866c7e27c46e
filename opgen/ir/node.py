"""The values that a kernel computes.

A node has one value at each position along its axes. Nodes are interned, so an expression that occurs twice is one
node, and `is` compares whole graphs. Operands have the same dtype, since the front end has inserted every cast.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from opgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Dtype
from opgen.ir.index import Axis, Index, Loaded, Whole, index, is_nonnegative
from opgen.ir.interning import interned, living

# `sample` is any one of the values. The last four are those of `combiners.py`.
REDUCTIONS = ("sum", "prod", "amax", "amin", "sample", "spread", "argmax", "argmin", "preceding")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
_LOGIC = ("both", "either", "opposite")

Key = tuple[str, str]  # a buffer's name and role


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: Dtype
    sizes: tuple[Index, ...]
    role: str = "temporary"  # or `argument`, `incoming`, `result`, `gradient` or `saved`
    stretches: bool = False  # whether a call may broadcast it to those sizes
    version: int = 0  # how often an argument has been written before it is read

    @property
    def word(self) -> str:
        """A gradient has the name of its tensor."""
        return f"grad_{self.name}" if self.role == "gradient" else self.name

    @property
    def key(self) -> Key:
        """What all the versions of one tensor share."""
        return self.name, self.role

    @property
    def is_dense(self) -> bool:
        """Whether we allocate it, and so know its strides."""
        return self.role not in ("argument", "incoming")


class Ranking(NamedTuple):
    """Of a `top`, which is the position along `axis` of the value that ranks at each `place`."""

    axis: Axis
    place: Axis
    largest: bool


@dataclass(frozen=True, eq=False)
class Node:
    """`detail` depends on the operation.

    | operation            | detail      | operands                          |
    |----------------------|-------------|-----------------------------------|
    | constant, parameter  | value, name |                                   |
    | index                | Index       | the loaded positions in it        |
    | load                 | Buffer      | an `index` for each dimension     |
    | a reduction, cumsum  | Axis        | the values                        |
    | top                  | Ranking     | the values                        |
    | dot                  | Role        | the factors of a product's term   |
    | random               | Axis set    | the key                           |
    | rounded              | Dtype       | a number, to round as it would    |
    | limit                | Dtype, name |                                   |

    A load outside its buffer touches no memory, and gives anything.
    """

    operation: str
    operands: tuple[Node, ...]
    dtype: Dtype
    detail: Any
    axes: frozenset[Axis]
    is_host: bool  # whether it is known before a launch
    loads: frozenset[Node]  # that it depends on

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    @property
    def is_load(self) -> bool:
        return self.operation == "load"

    @property
    def is_reduction(self) -> bool:
        return self.operation in REDUCTIONS

    @property
    def is_gathered(self) -> bool:
        """Whether it is a position that data decides."""
        return self.operation == "index" and bool(self.operands)

    @property
    def bound(self) -> Axis | None:
        """The axis along which it reads its operand as a whole."""
        if isinstance(self.detail, Ranking):
            return self.detail.axis
        return self.detail if self.is_reduction or self.operation == "cumsum" else None

    @property
    def order(self) -> Axis | None:
        """The axis along which a scan or a ranking gives its values."""
        if isinstance(self.detail, Ranking):
            return self.detail.place
        return self.detail if self.operation == "cumsum" else None

    @property
    def positions(self) -> tuple[Index, ...]:
        """Of a load."""
        return tuple(operand.detail for operand in self.operands)

    def __repr__(self) -> str:
        return f"<{self.operation} {getattr(self.detail, 'name', self.detail) or ''}>"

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

    def __invert__(self) -> Node:
        return apply("opposite", self)


Operand = Node | float
Labels = dict[Node, str]  # the names that a formula's author gave to values

_NO_AXES: frozenset[Axis] = frozenset()


def make(operation: str, operands: Sequence[Node], dtype: Dtype, detail: Any = None) -> Node:
    # A constant's text keeps 0.0 apart from -0.0, and makes NaN equal itself.
    key = (operation, *operands, dtype, repr(detail) if operation == "constant" else detail)
    node: Node | None = living(key)
    if node is not None:
        return node
    axes = detail.axes if operation == "index" else _NO_AXES.union(*(operand.axes for operand in operands))
    if operation in REDUCTIONS:
        axes -= {detail}
    elif operation == "top":
        axes = axes - {detail.axis} | {detail.place}
    elif operation in ("cumsum", "random"):
        axes |= detail if operation == "random" else {detail}
    is_host = not axes and all(operand.is_host for operand in operands) and _suits_host(operation, dtype)
    is_host = is_host and not (operation == "index" and operands)  # the host spells only the sizes in a position
    return interned(key, Node(operation, tuple(operands), dtype, detail, axes, is_host, loads_of(operands)))


def loads_of(roots: Iterable[Node]) -> frozenset[Node]:
    """Those among the roots too. Most nodes share the set of an operand."""
    found = frozenset[Node]()
    for root in roots:
        own = root.loads | {root} if root.is_load else root.loads
        found = found if own <= found else own if found <= own else found | own
    return found


def _suits_host(operation: str, dtype: Dtype) -> bool:
    """The host computes as Python does, in double. It can also hand a number over in a dtype that needs no rounding."""
    if operation in ("load", "random", "top", *REDUCTIONS):
        return False
    if operation in ("constant", "cast"):
        return dtype in (FLOAT32, FLOAT64, INT32, INT64, BOOL) or dtype.rule == "held" or operation == "constant"
    return dtype in (FLOAT64, INT64, BOOL)


def constant(value: float, dtype: Dtype = FLOAT32) -> Node:
    return make("constant", (), dtype, (bool if dtype is BOOL else float if dtype.is_floating else int)(value))


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def parameter(name: str, dtype: Dtype) -> Node:
    return make("parameter", (), dtype, name)


def position(value: Whole) -> Node:
    """A size or a position, as a value."""
    value = index(value)
    return make("index", [atom.node for atom in value.atoms if isinstance(atom, Loaded)], INT64, value)


def load(buffer: Buffer, positions: Iterable[Whole]) -> Node:
    return make("load", list(map(position, positions)), buffer.dtype, buffer)


def cast(node: Node, dtype: Dtype) -> Node:
    if node.dtype is dtype:
        return node
    if node.operation == "index" and node.detail.constant is not None:
        node = constant(node.detail.constant, INT64)
    if dtype is BOOL:
        return constant(node.detail, BOOL) if node.is_constant else apply("not_equal", node, 0)
    if node.is_constant and (dtype in (FLOAT32, FLOAT64) or not (dtype.is_floating or node.dtype.is_floating)):
        return constant(node.detail + 0, dtype)
    if node.operation == "negate" and node.dtype.is_either and dtype is FLOAT32:
        return -cast(node.operands[0], dtype)
    return make("cast", [node], dtype)


def uncast(node: Node) -> Node:
    while node.operation == "cast":
        node = node.operands[0]
    return node


def apply(operation: str, *operands: Operand, dtype: Dtype | None = None) -> Node:
    """An operation on each element. A number takes the dtype of the nodes beside it."""
    values = operands[1:] if operation == "where" else operands
    like = dtype or next((item.dtype for item in values if isinstance(item, Node)), FLOAT32)
    nodes = [item if isinstance(item, Node) else constant(item, like) for item in operands]
    return _known(operation, nodes) or make(operation, nodes, BOOL if operation in (*COMPARISONS, *_LOGIC) else like)


def _known(operation: str, operands: Sequence[Node]) -> Node | None:
    """What needs no computing, NaN and infinity included."""
    first, last = operands[0], operands[-1]
    match operation:
        case "multiply" | "divide" | "pow" if last.is_constant and last.detail == 1:
            return first
        case "multiply" if first.is_constant and first.detail == 1:
            return last
        case "negate" | "opposite" if first.operation == operation:
            return first.operands[0]
        case "opposite" if first.is_constant:
            return constant(not first.detail, BOOL)
        case "where" if first.is_constant or operands[1] is last:
            return operands[1] if first.detail else last
        case "where" if operands[1].operation == "where" and operands[1].operands[0] is first:
            return make("where", [first, operands[1].operands[1], last], operands[1].dtype)
        case "both" | "either" if first.is_constant or last.is_constant or first is last:
            known, other = (first, last) if first.is_constant else (last, first)
            return other if known.detail == (operation == "both") else known
        case "less" | "equal" if first.operation == last.operation == "index":
            gap = last.detail - first.detail
            if operation == "less":
                return TRUE if is_nonnegative(gap - 1) else FALSE if is_nonnegative(-gap) else None
            return TRUE if first is last else FALSE if is_nonnegative(gap - 1) or is_nonnegative(-gap - 1) else None
    return None


def where(condition: Node, chosen: Operand, otherwise: Operand) -> Node:
    return apply("where", condition, chosen, otherwise)


def equal(left: Operand, right: Operand) -> Node:
    return apply("equal", left, right)


def is_nan(value: Node) -> Node:
    return apply("not_equal", value, value)


def before(left: Whole, right: Whole) -> Node:
    return position(left) < position(right)


def within(positions: Iterable[Index], sizes: Iterable[Index]) -> Node:
    """Whether a place lies inside a buffer. What is sure anyway is left out."""
    tests = (test for at, size in zip(positions, sizes, strict=True) for test in (before(-1, at), before(at, size)))
    return reduce(Node.__and__, tests, TRUE)


def reduction(operation: str, values: Node, axis: Axis) -> Node:
    """It runs over the whole axis, also when the values are the same all along it."""
    return make(operation, [values], values.dtype, axis)


def random_bits(key: Node, axes: Iterable[Axis]) -> Node:
    """31 bits for each position, in no promised order."""
    return make("random", [key], INT32, frozenset(axes))


def depths_of(roots: Iterable[Node]) -> dict[Node, int]:
    """For each node, how many reductions, scans and rankings have to end one after another to give it."""
    depths: dict[Node, int] = {}
    for node in walk(roots):
        depths[node] = max((depths[operand] for operand in node.operands), default=0) + (node.bound is not None)
    return depths


def walk(roots: Iterable[Node], follow: Callable[[Node], Sequence[Node]] = lambda node: node.operands) -> list[Node]:
    """Each node that `follow` reaches from `roots`, once, and after its operands."""
    ordered: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, pending = stack[-1]
        for operand in pending:
            if operand not in ordered:
                stack.append((operand, iter(follow(operand))))
                break
        else:
            stack.pop()
            if node is not None:
                ordered[node] = None
    return list(ordered)


def walk_along(roots: Iterable[Node], axis: Axis) -> list[Node]:
    """As `walk`, but not into a value that is the same all along the axis."""
    return walk(roots, lambda node: node.operands if axis in node.axes else ())


def pointwise(roots: Iterable[Node]) -> list[Node]:
    """The values that these are made of, down to the reductions and not into them."""
    return walk(roots, lambda node: () if node.bound else node.operands)


def outermost_binders(roots: Iterable[Node]) -> list[Node]:
    """The reductions, scans and rankings in these values that are inside no other."""
    return [node for node in pointwise(roots) if node.bound]


def computed_among(operands: Iterable[Node]) -> list[Node]:
    """A position is spelt out where it is used, so the values in it stand for it."""
    return [node for item in operands for node in (item.operands if item.operation == "index" else [item])]
