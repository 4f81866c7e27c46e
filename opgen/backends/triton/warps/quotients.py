"""A GPU's quick division may leave a whole quotient just short, which shows if its fraction is then cut off."""

from opgen.ir.dtypes import FLOAT32, Kind
from opgen.ir.node import Node, apply
from opgen.ir.program import Program


def with_rounded_quotients(program: Program) -> Program:
    """In all their uses, since `q - floor(q)` must not be negative."""
    quotients = {node.operands[0] for node in program.nodes if _cuts_a_quotient(node)}
    return program.rewritten(lambda node: apply("divide_rounded", *node.operands), only=quotients)


def _cuts_a_quotient(node: Node) -> bool:
    is_whole = node.operation == "cast" and Kind.FLOAT not in node.dtype.kind
    if node.is_host or not (is_whole or node.operation in ("floor", "ceil", "trunc")):
        return False
    return node.operands[0].operation == "divide" and node.operands[0].dtype is FLOAT32
