"""The columns that a tile of rows can see, so that a sweep leaves out the others, and masks only at the edges."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import add, neg, sub

from opgen.ir.dtypes import FLOAT32, INT64, Kind
from opgen.ir.functions import FUNCTIONS
from opgen.ir.index import Axis, Index, Loaded, index
from opgen.ir.node import Node, apply, cast, pointwise, position
from opgen.ir.program import Layout
from opgen.schedule.products.layouts import sides_of

_FAR = 1 << 24  # sums of a few smaller offsets fit in 32 bits
_ON_POSITIONS: dict[str, Callable[..., Index]] = {"add": add, "subtract": sub, "negate": neg}
# A comparison holds where `sign * (right - left) - least` is not negative.
_GAPS = {"less": (1, 1), "less_equal": (1, 0), "greater": (-1, 1), "greater_equal": (-1, 0)}


@dataclass(frozen=True)
class Limit:
    """A row's first column that counts, or the one after its last."""

    condition: Node
    truth: bool  # of the condition, for the columns that count
    is_stop: bool
    column: Index
    rises: bool  # with the row


def in_positions(node: Node) -> Node:
    """A rule for `rewrite`: a mask's arithmetic on positions needs no 64 bits, and a distance is two comparisons."""
    match node:
        case Node("add" | "subtract" | "negate", operands) if node.dtype is INT64 and node.axes:
            if all(map(_is_position, operands)):
                return position(_ON_POSITIONS[node.operation](*(index(item.detail) for item in operands)))
        case Node("cast", [Node("abs", [Node("index") as gap])]) if node.dtype is FLOAT32:
            return apply("abs", cast(gap, FLOAT32))
        case Node(operation, [Node("abs", [Node("index") as gap]), reach]) if operation in _GAPS:
            first, second = (apply(operation, side, reach) for side in (gap, position(-gap.detail)))
            return first & second if operation.startswith("less") else first | second
    return node


def _is_position(node: Node) -> bool:
    return node.operation in ("index", "constant") and all(abs(step) < _FAR for _, step in index(node.detail).terms)


def limits_of(totals: Sequence[Node], layout: Layout) -> Iterator[Limit]:
    weights = {sides_of(total)[0]: -math.inf if total.operation == "amax" else 0 for total in totals}
    nodes, row = pointwise(list(weights)), layout.rows[0]
    for condition in (node for node in nodes if node.operation in _GAPS and layout.column in node.axes):
        left, right = (_linear(operand, {*layout.rows, layout.column}) for operand in condition.operands)
        for truth in (True, False) if left and right else ():
            assert left and right
            known = _known(nodes, condition, not truth)
            if any(known.get(node) != neutral for node, neutral in weights.items()):
                continue
            sign, least = _GAPS[condition.operation]
            gap = (right - left) * sign - least
            gap = gap if truth else -gap - 1
            step, slope = (dict(gap.terms).get((axis,), 0) for axis in (layout.column, row))
            rest = gap - index(layout.column) * step
            if abs(step) == 1 and (rest - index(row) * slope).axes.isdisjoint([*layout.rows, layout.column]):
                yield Limit(condition, truth, step < 0, rest + 1 if step < 0 else -rest, slope * step < 0)


def _linear(node: Node, moving: set[Axis]) -> Index | None:
    """What is the same for the whole tile counts as one unknown."""
    if node.dtype.kind is not Kind.INTEGER:
        return None
    if node.operation in ("index", "constant"):
        return index(node.detail) if _is_position(node) else None
    if node.axes.isdisjoint(moving):
        return index(Loaded(node))
    operands = [_linear(item, moving) for item in node.operands if node.operation in _ON_POSITIONS]
    is_known = node.dtype is INT64 and operands and all(operands)
    return _ON_POSITIONS[node.operation](*operands) if is_known else None


def _known(nodes: Sequence[Node], condition: Node, truth: bool) -> dict[Node, float]:
    """The values that follow, if all the others are finite."""
    known: dict[Node, float] = {condition: truth}
    for node in (node for node in nodes if node is not condition and not node.bound):
        match node.operation, [known.get(operand) for operand in node.operands]:
            case "constant", _:
                known[node] = node.detail
            case "where", [choice, chosen, other] if choice is not None or chosen == other:
                value = chosen if choice else other
                known |= {} if value is None else {node: value}
            case ("multiply" | "both", [0, _] | [_, 0]) | ("divide", [0, None]) | ("cast", [0]):
                known[node] = 0
            case "either", [1, _] | [_, 1]:
                known[node] = 1
            case ("add", [value, None] | [None, value]) | ("subtract", [value, None]) if value == -math.inf:
                known[node] = -math.inf
            case "cast", [value] if value is not None and (node.dtype.is_floating or value == 1):
                known[node] = value
            case operation, operands if operation in FUNCTIONS and None not in operands:
                with suppress(ArithmeticError, ValueError):
                    known[node] = FUNCTIONS[operation].evaluate(*operands)
    return known
