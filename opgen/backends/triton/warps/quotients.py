"""A GPU's quick division may leave a whole quotient just short, which shows if its fraction is then cut off."""

from opgen.ir.dtypes import FLOAT32, Kind
from opgen.ir.node import Node, apply
from opgen.ir.rewriting import rebuild


def rounded_before_steps(node: Node) -> Node:
    """A rule for `rewrite`."""
    is_step = node.operation in ("floor", "ceil", "trunc") or (
        node.operation == "cast" and Kind.FLOAT not in node.dtype.kind
    )
    if (
        is_step
        and (quotient := node.operands[0]).operation == "divide"
        and quotient.dtype is FLOAT32
        and not node.is_host
    ):
        return rebuild(node, [apply("divide_rounded", *quotient.operands)])
    return node
