"""Rewrites that keep every result, NaN and infinity included."""

import math
from collections.abc import Container, Sequence

from opgen.formula.functions import FUNCTIONS
from opgen.formula.graph import Node, constant, rewrite

_ONE = constant(1)


def fold(node: Node) -> Node:
    """Compute what is known at generation. Raises ArithmeticError or ValueError for a constant such as `1 / 0`."""
    operands = node.operands
    if not operands or node.is_reduction:
        return node
    if all(operand.is_constant for operand in operands):
        return constant(FUNCTIONS[node.operation].evaluate(*(operand.value for operand in operands)))
    first, last = operands[0], operands[-1]
    match node.operation:
        case "multiply" | "divide" | "pow" if last is _ONE:
            return first
        case "multiply" if first is _ONE:
            return last
        case "negate" if first.operation == "negate":
            return first.operands[0]
        case "where" if first.is_constant:
            return operands[1] if first.value else last
        case "both" | "either" if first.is_constant or last.is_constant:
            known, other = (first, last) if first.is_constant else (last, first)
            return other if bool(known.value) == (node.operation == "both") else known
    return node


def _fold_or_keep(node: Node) -> Node:
    try:
        return fold(node)
    except (ArithmeticError, ValueError):
        # Only rules make such constants, as `log(base)` of a constant base.
        return constant(-math.inf if node.operation == "log" and node.operands[0].value == 0 else math.nan)


def expand(roots: Sequence[Node], available: Container[str]) -> dict[Node, Node]:
    """Map each node to one that uses only the `available` operations."""

    def rule(node: Node) -> Node:
        node = _fold_or_keep(node)
        if not node.operands or node.operation in available:
            return node
        expansion = FUNCTIONS[node.operation].expansion
        if expansion is None:
            raise NotImplementedError(f"`{node.operation}` has neither a row in this language's table nor an expansion")
        expanded = expansion(*node.operands)
        return rewrite([expanded], rule)[expanded]

    return rewrite(roots, rule)
