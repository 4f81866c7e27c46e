"""Matrix products. A `dot` is a multiplication that a matrix unit may do, and a product is a sum of those."""

from dataclasses import dataclass
from enum import Enum

from opgen.ir.dtypes import FLOAT32, INT32, Kind
from opgen.ir.index import Axis
from opgen.ir.node import Node, apply, before, cast, make, reduction, walk, where

WIDEST_HEAD = 256  # attention holds whole heads in a tile
_TINY = 2.0**-100


class Role(Enum):
    """Of a `dot`. All but the first stand under a softmax, and are computed again instead of being stored."""

    PLAIN = "plain"
    SCORES = "scores"  # whose softmax goes into another product
    LOGITS = "logits"


class Kept(Enum):
    """What the front end has put in a temporary, so that a backward finds it again under any view."""

    PRODUCT = "product"
    STATISTIC = "statistic"  # the maximum or the total of a softmax over a product
    ATTENTION = "attention"
    ROW = "row"  # what attention's backward works out once for each query
    GRADIENT = "gradient"  # that attention's backward has summed, where a view or a formula takes it on


@dataclass(frozen=True)
class Contraction:
    left: Node
    right: Node
    axes: tuple[Axis, ...]
    role: Role

    @property
    def is_of_matrices(self) -> bool:
        """Whether each side has an axis of its own, along which the other is reused."""
        return bool(self.left.axes - self.right.axes and self.right.axes - self.left.axes)

    def with_first(self, axis: Axis) -> tuple[Node, Node]:
        """The side that has this axis, and the other."""
        return (self.left, self.right) if axis in self.left.axes else (self.right, self.left)


def dot(left: Node, right: Node, role: Role = Role.PLAIN) -> Node:
    """It is exact, whatever the dtypes of its factors."""
    return make("dot", [left, right], INT32 if left.dtype.kind is Kind.INTEGER else FLOAT32, role)


def contraction_of(node: Node) -> Contraction | None:
    term, axes = node, list[Axis]()
    while term.operation == "sum" and term.detail not in axes:
        term, axes = term.operands[0], [*axes, term.detail]
    if term.operation != "dot" or not axes or not all(operand.axes >= set(axes) for operand in term.operands):
        return None
    return Contraction(term.operands[0], term.operands[1], tuple(axes), term.detail)


def factors_of(product: Node) -> Contraction:
    found = contraction_of(product)
    assert found, f"{product} is no product"
    return found


def is_product(node: Node) -> bool:
    return bool((found := contraction_of(node)) and found.is_of_matrices)


def narrowest(factor: Node) -> Node:
    """A factor before the casts that change no value. A matrix unit is faster on that."""
    while factor.operation == "cast":
        source = factor.operands[0].dtype
        is_wider = factor.dtype.is_floating and "float8" not in factor.dtype.name
        is_byte = source.name in ("int8", "float8_e4m3fn", "float8_e5m2")
        if not ((is_byte and is_wider) or factor.dtype is FLOAT32 or factor.dtype.rule == "held"):
            break
        factor = factor.operands[0]
    return factor


def invertible(values: Node, divisor: Node) -> tuple[Node, Node]:
    """The same quotient, with a single divisor whose inverse is finite. Both are scaled if a call makes it tiny."""
    if _is_never_tiny(divisor):
        return values, divisor
    boost = where(apply("abs", divisor) < _TINY, 2.0**64, 1.0)
    match values:  # a factor that is there already takes it at no cost
        case Node("multiply", [rest, factor]) if not factor.axes:
            return rest * (factor * boost), divisor * boost
        case Node("divide", [rest, other]) if not other.axes and _is_never_tiny(other):
            return rest * (boost / other), divisor * boost
    return values * boost, divisor * boost


def _is_never_tiny(number: Node) -> bool:
    """But for 0, whose inverse does what a division by it does."""
    match number:
        case Node("constant"):
            return not 0 < abs(number.detail) < _TINY
        case Node("cast" | "sqrt", [source]):
            return _is_never_tiny(source)
        case Node("pow", [base, Node("constant") as power]) if 0 < power.detail <= 1:
            return _is_never_tiny(base)
        case Node("multiply", [Node("constant") as factor, other] | [other, Node("constant") as factor]):
            return abs(factor.detail) >= 1 and _is_never_tiny(other)
    return Kind.FLOAT not in number.dtype.kind


def with_sums_at_dots(node: Node) -> Node:
    """A rule for `rewrite`. A gradient's sums take several terms as one, and each product needs a sum of its own."""
    if node.operation != "sum":
        return node
    values = node.operands[0]

    def summed(item: Node) -> Node:
        return with_sums_at_dots(reduction("sum", item, node.detail))

    match values:
        case Node("dot", [left, right]) if node.detail not in left.axes & right.axes:
            fixed, moving = (right, left) if node.detail in left.axes else (left, right)
            fixed = where(before(0, node.detail.size), cast(fixed, node.dtype), 0)  # an empty mean's is infinite
            return fixed * reduction("sum", cast(moving, node.dtype), node.detail)
        case Node("add", [left, right]) if _has_terms(values, node.detail):
            return summed(left) + summed(right)
        case Node("where", [condition, chosen, other]) if condition.is_host and _has_terms(values, node.detail):
            return where(condition, summed(chosen), other if other.is_constant and not other.detail else summed(other))
    return node


def _has_terms(values: Node, axis: Axis) -> bool:
    terms = walk([values], lambda node: node.operands if node.operation in ("add", "where", "sum") else ())
    return any(node.operation == "dot" and all(axis in item.axes for item in node.operands) for node in terms)


def as_multiplication(node: Node) -> Node:
    """A rule for `rewrite`, for the terms that no matrix unit takes."""
    if node.operation != "dot":
        return node
    left, right = (cast(narrowest(item), node.dtype) for item in node.operands)
    return left * right
