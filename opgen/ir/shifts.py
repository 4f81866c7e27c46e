"""What follows from the usual way to keep `exp` finite, which is to subtract the row's maximum first.

The shift often cancels, so no gradient flows through it. The sum of the shifted exponentials is at least 1, so it is
safe to invert and to take out of other sums. And such a sum can be taken in the same pass that finds the maximum.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from opgen.ir.dtypes import FLOAT32
from opgen.ir.index import Axis, symbols_of
from opgen.ir.node import Node, apply, constant, outermost_binders, position, reduction, walk, walk_along, where
from opgen.ir.program import Program

_DEEPEST_SPLIT = 6  # products share their factors, so the paths through them double at every level
_KEEPS_NAN = frozenset({"add", "subtract", "multiply", "divide", "negate", "exp", "log", "sqrt", "rsqrt", "sum"})


class _Response(NamedTuple):
    """When the shift grows by t, a value v becomes v + slope·t, or v·exp(rate·t)."""

    slope: float = 0.0
    rate: float = 0.0


_UNMOVED = _Response()


def _responses(roots: Iterable[Node], shift: Node) -> dict[Node, _Response | None]:
    """None stands for a value that changes in any other way."""
    found: dict[Node, _Response | None] = {}
    for node in walk(roots):
        known = [response for operand in node.operands if (response := found[operand]) is not None]
        if node is shift:
            found[node] = _Response(slope=1)
        else:
            found[node] = _respond(node, known) if len(known) == len(node.operands) else None
    return found


def _respond(node: Node, operands: Sequence[_Response]) -> _Response | None:
    if all(operand == _UNMOVED for operand in operands):
        return _UNMOVED
    first, last = operands[0], operands[-1]
    sign = -1 if node.operation in ("subtract", "divide") else 1
    slides, scales = not (first.rate or last.rate), not (first.slope or last.slope)
    match node.operation:
        case "add" | "subtract" if first.rate == last.rate:
            return _Response(first.slope + sign * last.slope, first.rate)
        case "multiply" | "divide" if scales:
            return _Response(rate=first.rate + sign * last.rate)
        case "cast" if node.dtype is FLOAT32:
            return first
        case "negate":
            return _Response(-first.slope, first.rate)
        case "exp" if slides:
            return _Response(rate=first.slope)
        case "log" if scales:
            return _Response(slope=first.rate)
        case "sum" if scales:
            return first
    return None


def cancels(shift: Node, results: Sequence[Node]) -> bool:
    """Whether the results would be the same for any other value of `shift`."""
    responses = _responses(results, shift)
    return shift in responses and all(responses[result] == _UNMOVED for result in results)


def _shifted(maximum: Node) -> Node:
    return maximum.operands[0] - maximum


def _normaliser(maximum: Node) -> Node:
    """Between 1 and the number of columns, or else NaN."""
    return reduction("sum", apply("exp", _shifted(maximum)), maximum.detail)


def _is_normaliser(node: Node) -> bool:
    match node:
        case Node("sum", [Node("exp", [Node("subtract", [_, Node("amax") as maximum])])]):
            return _normaliser(maximum) is node
    return False


def may_drop_nan(extreme: Node, results: Sequence[Node]) -> bool:
    """Whether a NaN among the operands of `extreme` reaches every result that depends on it in any case."""
    spoilt, dependent = {_normaliser(extreme)}, {extreme}
    for node in walk(results):
        if not dependent.isdisjoint(node.operands):
            dependent.add(node)
        if node.operation in _KEEPS_NAN and not spoilt.isdisjoint(node.operands):
            spoilt.add(node)
    return spoilt.issuperset(dependent.intersection(results))


def invert_normalisers(node: Node) -> Node:
    """A rule for `rewrite`: divide by a normaliser once a row."""
    # Also for a single value, which must have the bits that it has among the others of its row.
    if node.operation == "divide" and _is_normaliser(divisor := node.operands[1]):
        return node.operands[0] * (1 / divisor)
    return node


def with_hoisted_normalisers(program: Program) -> Program:
    """That rule, and one that keeps the inverses out of sums, which then need not wait."""
    outputs = [item.sizes for item in program.written if item.role not in ("temporary", "saved")]

    def rule(node: Node) -> Node:
        if node.operation != "sum":
            return invert_normalisers(node)
        rest, factors = _split(node.operands[0], node.detail)
        total, size = prod(factors, start=reduction("sum", rest, node.detail)), node.detail.size
        # The inverse of an empty row's is infinite, which shows in an output that has elements all the same.
        is_along_row = {*symbols_of([size])} & {*symbols_of(item.detail.size for item in outermost_binders(factors))}
        may_show = is_along_row and not all(size in sizes for sizes in outputs)
        return where(position(size) > 0, total, 0) if may_show else total

    return program.rewritten(rule)


def _split(product: Node, axis: Axis, depth: int = 0) -> tuple[Node, list[Node]]:
    """A product without its inverted normalisers, and those."""
    if depth > _DEEPEST_SPLIT or axis not in product.axes or product.operation not in ("multiply", "negate"):
        return product, []
    if product.operation == "negate":
        rest, inner = _split(product.operands[0], axis, depth + 1)
        return (rest, [-inner[0], *inner[1:]]) if inner else (product, [])
    kept, factors = [], []
    for operand in product.operands:
        is_inverse = operand.operation == "divide" and operand.operands[0] is constant(1)
        if is_inverse and axis not in operand.axes and _is_normaliser(operand.operands[1]):
            factors.append(operand)
        else:
            rest, inner = _split(operand, axis, depth + 1)
            kept.append(rest)
            factors += inner
    return kept[0] * kept[1] if len(kept) == 2 else kept[0], factors


def running_maximum(total: Node) -> Node | None:
    """The maximum, if there is one, while whose growth this sum can be kept up to date by rescaling."""
    if total.operation != "sum":
        return None
    reached = walk_along(total.operands, total.detail)
    of_row = [item for item in reached if total.detail not in item.axes and outermost_binders([item])]
    if len(of_row) != 1 or (maximum := of_row[0]).operation != "amax" or maximum.detail != total.detail:
        return None
    # Only `exp(x - amax(x))` is sure to stay within 1 while the maximum is too small, so all else must be a multiple
    # of it. In `exp(x - amax(x) + y)`, y may have been meant to cancel the shift.
    responses, shifted = _responses([total], maximum), _shifted(maximum)
    moved = [item for item in (*reached, total) if responses[item] != _UNMOVED and item not in (maximum, shifted)]
    return maximum if moved and all(responses[item] == _Response(rate=-1) for item in moved) else None
