"""Whether a compiler may contract a formula's products and sums into fused multiply-adds.

A fused sum sees its product unrounded. So `x * x - y * y` is not 0 where x equals y, and `amax(s) - s` can be negative
for a product `s`: a root of either is NaN. Added to a plain input, a product that nothing compares only gains accuracy.
"""

from collections.abc import Iterator, Sequence

from opgen.ir.dtypes import BOOL
from opgen.ir.node import Node, uncast, walk

_END_IN_A_PRODUCT = ("multiply", "divide", "exp", "log", "sin", "cos", "erf")


def may_contract(roots: Sequence[Node]) -> bool:
    nodes = walk(roots)
    compared = set(walk(node for node in nodes if node.dtype is BOOL or node.operation in ("amax", "amin")))
    return not any(not _is_input(other) or product in compared for product, other in _added_products(nodes))


def centres_a_product(roots: Sequence[Node]) -> bool:
    """As the gradient of `(x - mean(x)) * w` does, which is 0 for a row of one element."""
    pairs = ((product, _unscaled(other)) for product, other in _added_products(walk(roots)))
    return any(total.operation == "sum" and _unsigned(total.operands[0]) is product for product, total in pairs)


def _added_products(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Each with the other term of its sum."""
    for node in nodes:
        if node.operation in ("add", "subtract"):
            left, right = map(_unsigned, node.operands)
            yield from (pair for pair in ((left, right), (right, left)) if pair[0].operation in _END_IN_A_PRODUCT)


def _unscaled(node: Node) -> Node:
    own = [operand for operand in node.operands if not operand.is_host]
    return _unscaled(_unsigned(own[0])) if node.operation in ("multiply", "divide") and len(own) == 1 else node


def _is_input(node: Node) -> bool:
    """A temporary may hold a maximum of the products."""
    source = uncast(node)
    return source.is_host or (source.is_load and not source.detail.is_dense)


def _unsigned(node: Node) -> Node:
    while node.operation == "negate" or (node.operation == "cast" and node.operands[0].dtype.is_either):
        node = node.operands[0]
    return node
