"""Fewer passes over a long row: `sum(a * r + b * s)` need not wait for r and s if they are values of the row.

That moves a rounding, and can turn an infinity into NaN, so it is done only to gradients.
"""

from functools import reduce

from opgen.ir.index import Axis
from opgen.ir.node import Labels, Node, constant, depths_of, reduction
from opgen.schedule.nests import Nest

_MOST_TERMS = 4  # each takes an accumulator
_DEEPEST = 4
_LINEAR = ("add", "negate", "multiply")


def with_early_sums(nest: Nest, labels: Labels) -> Nest:
    if any(store.buffer.role != "gradient" for store in nest.stores):
        return nest
    return nest.rewritten(_early, labels)


def _early(total: Node) -> Node:
    if total.operation != "sum" or not total.dtype.is_floating:
        return total
    terms = _terms(total.operands[0], total.detail, _passes(total) - 2, _DEEPEST)
    split = reduce(Node.__add__, (factor * reduction("sum", values, total.detail) for factor, values in terms))
    return split if len(terms) <= _MOST_TERMS and _passes(split) < _passes(total) else total


def _terms(node: Node, axis: Axis, passes: int, depth: int) -> list[tuple[Node, Node]]:
    """Each is a factor that is the same all along the axis, and values that wait for few enough `passes`."""
    is_open = depth and node.operation in _LINEAR and axis in node.axes and _passes(node) > passes
    inner = [_terms(operand, axis, passes, depth - 1) for operand in node.operands] if is_open else []
    match node.operation, inner:
        case "add", [left, right]:
            return left + right
        case "negate", [terms]:
            return [(-factor, values) for factor, values in terms]
        case "multiply", [left, right]:
            for scale, terms in zip(node.operands, (right, left), strict=True):
                if axis not in scale.axes:
                    return [(factor * scale, values) for factor, values in terms]
    return [(constant(1), node)]


def _passes(root: Node) -> int:
    return depths_of([root])[root]
