"""Reductions that only a long row has: they save a pass over it, or let programs share it."""

from collections.abc import Collection

from opgen.ir.dtypes import FLOAT32
from opgen.ir.index import Axis
from opgen.ir.node import Node, equal, is_nan, make, position, reduction, uncast


def in_parts(lanes: Collection[Axis], node: Node) -> Node:
    """A rule for `rewrite`. Each part of a row scans its own values, and adds the sum of the `preceding` parts."""
    if node.operation == "cumsum" and node.detail in lanes:
        return reduction("preceding", node.operands[0], node.detail) + node
    return node


def combined(node: Node) -> Node:
    """A rule for `rewrite`. A `spread` is the sum of the squares of the distances from the mean."""
    match node:
        case Node("sum", [Node("multiply", [Node("subtract", [values, mean]) as distance, other])]):
            if distance is other and node.dtype is FLOAT32 and _is_mean(mean, values, node):
                return make("spread", [values], FLOAT32, node.detail)
        case Node("amin", [Node("where", [Node("either", [Node("equal", [values, best]), _]) as hit, at, size])]):
            is_place = at is position(node.detail) and size is position(node.detail.size)
            is_best = best.operation in ("amax", "amin") and (best.operands[0], best.detail) == (values, node.detail)
            if is_place and is_best and hit is equal(values, best) | is_nan(values):
                return make(f"arg{best.operation[1:]}", [values], node.dtype, node.detail)
    return node


def _is_mean(mean: Node, values: Node, along: Node) -> bool:
    match mean:
        case Node("divide" | "divide_rounded", [Node("sum", [summed]) as total, count]):
            return summed is values and total.detail == along.detail and uncast(count) is position(along.detail.size)
    return False
