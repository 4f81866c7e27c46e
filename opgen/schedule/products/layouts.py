"""The two schedules that a matrix unit runs, and which values fit each.

| Schedule | A program takes                                                             | For                      |
|----------|-----------------------------------------------------------------------------|--------------------------|
| product  | a tile of rows by columns, and walks the summed axis                        | any product              |
| sweep    | a tile of rows, and walks the columns of a product that it never stores     | attention, and logsumexp |

A sweep reduces each tile of scores as it comes, or multiplies it with another matrix. The backward of attention is two
more sweeps: one for the queries, and one with the keys as its rows.
"""

import math
from collections.abc import Sequence, Set

from opgen.ir.dtypes import FLOAT32
from opgen.ir.index import Axis
from opgen.ir.node import Node, apply, equal, loads_of, pointwise, uncast, walk, where
from opgen.ir.products import Contraction, Role, contraction_of, invertible, is_product
from opgen.ir.program import Layout, memory_order


def layout_of(node: Node, order: Sequence[Axis], packs: bool) -> Layout | None:
    """`order` is that of the axes in memory. With `packs`, a tile's rows may run over several axes."""
    if sweep := _sweep(node, order, packs):
        return sweep
    found = contraction_of(node)
    if not (found and found.is_of_matrices):
        return None
    column = [axis for axis in order if axis in found.left.axes ^ found.right.axes][-1]
    near, far = found.with_first(column)
    rows = [axis for axis in order if axis in far.axes - near.axes]
    rows = rows if packs else rows[-1:]
    return Layout(tuple(axis for axis in order if axis not in (*rows, column)), tuple(rows), column)


def _sweep(node: Node, order: Sequence[Axis], packs: bool) -> Layout | None:
    if node.operation not in ("sum", "amax") or node.dtype is not FLOAT32:
        return None
    weights, values = sides_of(node)
    product, scores = contraction_of(node), next(iter(scores_in(weights)), None)
    if scores is None or (product and (scores.role is Role.LOGITS or not product.is_of_matrices)):
        return None
    summed, shared = product.axes if product else (node.detail,), values.axes if values else frozenset()
    along = _tokens_last(set(summed) & (scores.left.axes ^ scores.right.axes), scores, weights)
    if not along:
        return None
    near, far = scores.with_first(along[-1])
    *others, row = (None, *_tokens_last((far.axes - near.axes - shared) & node.axes, scores, weights))
    if row is None:
        return None
    # The position comes first, so that a tile's rows see much the same keys.
    rows = (row, *filter(None, others if packs and scores.role is Role.SCORES else ()))
    width = [axis for axis in order if axis in shared - weights.axes][-1:]
    batch = tuple(axis for axis in order if axis not in (*rows, *width))
    return Layout(batch, rows, along[-1], tuple(axis for axis in summed if axis != along[-1]), scores.role)


def _tokens_last(axes: Set[Axis], scores: Contraction, weights: Node) -> list[Axis]:
    """Tiles run along the tokens, even where the heads of a group lie closer in memory.

    Those share a dimension with the keys' heads, and it is tokens whose positions a mask compares.
    """
    sides, both = [scores.left, scores.right], scores.left.axes & scores.right.axes
    positions = (at for place in loads_of(sides) for at in place.positions)
    members = {axis for at in positions if at.axes & both for axis in at.axes}
    values = walk([weights], lambda node: () if node.bound or node.is_load else node.operands)
    counted = {axis for node in values if node.operation == "index" for axis in node.axes}
    return sorted(memory_order(axes, sides), key=lambda axis: (axis not in members, axis in counted))


def scores_in(weights: Node) -> list[Contraction]:
    """Those that are summed over more than a width, such as over the heads, are stored."""
    found = (contraction_of(node) for node in pointwise([weights]) if is_product(node))
    return [item for item in found if item and item.role is not Role.PLAIN and len(item.axes) == 1]


def divides_scores(node: Node) -> bool:
    """By a single value. With warps that is a product with its inverse, and exact quotients are another operation."""
    return node.operation == "divide" and node.dtype is FLOAT32 and not node.operands[1].axes and bool(scores_in(node))


def with_invertible_divisor(node: Node) -> Node:
    """A rule for `rewrite`."""
    return apply("divide", *invertible(*node.operands)) if divides_scores(node) else node


def sides_of(total: Node) -> tuple[Node, Node | None]:
    """Of what a sweep accumulates: what it makes of the scores, and any matrix that this is multiplied with."""
    if not (found := contraction_of(total)):
        return total.operands[0], None
    return (found.left, found.right) if scores_in(found.left) else (found.right, found.left)


def is_accumulated(node: Node, layout: Layout, axes: Sequence[Axis]) -> bool:
    """Whether a launch with this layout can give it to a store over these axes."""
    own = layout_of(node, [axis for axis in axes if axis in node.axes], packs=True) if node.bound else None
    if own is None or own.is_sweep != layout.is_sweep or (layout.column in node.axes and layout.is_sweep):
        return False
    if not layout.is_sweep:
        return node.axes == set(axes) and is_tiled(node, layout)
    is_like = (own.column, set(own.serial), own.role) == (layout.column, set(layout.serial), layout.role)
    return is_like and set(own.rows) >= set(layout.rows) and (node.axes == set(axes) or not sides_of(node)[1])


def is_tiled(node: Node, layout: Layout) -> bool:
    """Whether it is a product with the layout's rows on one side, and its columns on the other."""
    if not (found := contraction_of(node)) or layout.column in found.axes or set(layout.rows) & set(found.axes):
        return False
    near, far = found.with_first(layout.column)
    rows = set(layout.rows)
    return layout.column in near.axes - far.axes and rows <= far.axes and rows.isdisjoint(near.axes)


def shift_of(total: Node) -> tuple[Node, Node] | None:
    """The maximum along its own axis that an accumulator's weights are exponentials below, and how they spell it.

    Such a sum is rescaled as that maximum grows.
    """
    match uncast(sides_of(total)[0]):
        case Node("exp", [Node("multiply", [Node("subtract", [scores, shift]), Node("constant")])]):
            pass
        case Node("exp", [Node("subtract", [scores, shift])]):
            pass
        case _:
            return None
    maximum = shift.operands[-1] if shift.operation == "where" else shift
    is_own = maximum.operation == "amax" and maximum.operands[0] is scores and maximum.detail == total.detail
    is_single = total.operation == "sum" and total.operands[0].operation != "sum"
    return (maximum, shift) if is_own and is_single and shift in (maximum, guarded(maximum)) else None


def guarded(maximum: Node) -> Node:
    """Until a row has met a score that it sees, there is nothing to subtract."""
    return where(equal(maximum, -math.inf), 0, maximum)
