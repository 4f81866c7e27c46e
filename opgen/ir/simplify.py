"""A program in the operations that a language has. Every result stays as it is, NaN and infinity included."""

import math
from collections.abc import Callable, Container, Sequence

from opgen.ir.functions import FUNCTIONS
from opgen.ir.node import Node, constant, walk
from opgen.ir.program import Program
from opgen.ir.rewriting import rebuild

_NOUNS = {"abs": "magnitude", "pow": "power", "clamp": "clamped", "clamp_min": "raised", "clamp_max": "lowered"}


def fold(node: Node) -> Node:
    """Compute what is known at generation. Raises ArithmeticError or ValueError for a constant such as `1 / 0`."""
    if node.operation not in FUNCTIONS or not all(operand.is_constant for operand in node.operands):
        return node
    return constant(FUNCTIONS[node.operation].evaluate(*(operand.detail for operand in node.operands)), node.dtype)


def _fold_or_spoil(node: Node) -> Node:
    try:
        return fold(node)
    except (ArithmeticError, ValueError):
        # Only rules make such constants, as `log(base)` of a constant base.
        return constant(-math.inf if node.operation == "log" and node.operands[0].detail == 0 else math.nan)


def expand(program: Program, available: Container[str], own: Callable[[Node], Node] | None = None) -> Program:
    """`own` is a language's rule for the operations that it has. What the host computes is only folded."""
    done: dict[Node, Node] = {}
    nouns: dict[Node, str] = {}

    def follow(node: Node) -> Sequence[Node]:
        return () if node in done else node.operands

    def lowered(root: Node) -> Node:
        for node in walk([root], follow):
            if node not in done:
                done[node] = rule(rebuild(node, [done[operand] for operand in node.operands]))
                done.setdefault(done[node], done[node])
        return done[root]

    def rule(node: Node) -> Node:
        node = done.get(node) or _fold_or_spoil(node)
        function = FUNCTIONS.get(node.operation)
        if node in done or node.is_host:
            return node
        if function is None or node.operation in available:
            return own(node) if own else node
        if function.expansion is None:
            raise NotImplementedError(f"`{node.operation}` has neither a row in this language's table nor an expansion")
        expanded = lowered(function.expansion(*node.operands))
        if expanded not in node.operands:  # what `sigmoid(x)` expands into is still called `sigmoid`
            nouns[expanded] = _NOUNS.get(node.operation, node.operation)
        return expanded

    expanded = program.rewritten(lowered)
    return Program(expanded.effects, nouns | expanded.labels)
