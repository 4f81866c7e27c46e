"""Whether a compiler may contract a formula's products and sums into fused multiply-adds.

A fused sum sees its product unrounded. So `x * x - y * y` is not 0 where x equals y, and `amax(s) - s` can be negative
for a product `s`: a root of either is NaN. Added to a plain input, a product that nothing compares only gains accuracy.
"""

from collections.abc import Sequence

from opgen.ir.dtypes import BOOL
from opgen.ir.node import Node, uncast, walk

_END_IN_A_PRODUCT = ("multiply", "divide", "exp", "log", "sin", "cos", "erf")


def may_contract(roots: Sequence[Node]) -> bool:
    nodes = walk(roots)
    compared = set(walk(node for node in nodes if node.dtype is BOOL or node.operation in ("amax", "amin")))
    sums = [tuple(map(_unsigned, node.operands)) for node in nodes if node.operation in ("add", "subtract")]
    return not any(
        product.operation in _END_IN_A_PRODUCT and (not _is_input(other) or product in compared)
        for terms in sums
        for product, other in (terms, terms[::-1])
    )


def _is_input(node: Node) -> bool:
    """A temporary may hold a maximum of the products."""
    source = uncast(node)
    return source.is_host or (source.is_load and not source.detail.is_dense)


def _unsigned(node: Node) -> Node:
    while node.operation == "negate" or (node.operation == "cast" and node.operands[0].dtype.is_either):
        node = node.operands[0]
    return node
