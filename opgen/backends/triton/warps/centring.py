"""A row's mean without the shift by its first element, in the calls that need none.

The shift makes the mean of equal values exact. But its load is too short to run ahead with the row's, and so holds up a
chip with warps. Float32 adds up a few thousand equal 16-bit values exactly, so a well rounded division is enough.
"""

from dataclasses import replace

from opgen.ir import dtypes
from opgen.ir.dtypes import FLOAT64
from opgen.ir.node import Node, apply, cast, make, position, uncast, walk, where
from opgen.ir.program import Program


def with_rare_shifts(program: Program) -> Program:
    means = {node: shift for node in program.nodes if (shift := _shift_of(node))}
    stored = walk(store.value for store in program.stores if store.buffer.role == "temporary")
    # A sum in memory is apart from its division, and must be shifted as the values that it is taken from are.
    if not means or any(node.operation == "sample" for node in stored):
        return program
    exact = program.rewritten(lambda node: apply("divide_rounded", *node.operands), only=means)
    rare = {shift: where(_sums_exactly(shift), 0, shift) for shift in means.values()}
    labels = exact.labels | {choice.operands[0]: "sums_exactly" for choice in rare.values()}
    return replace(exact, labels=labels).rewritten(lambda node: rare.get(node, node))


def _shift_of(mean: Node) -> Node | None:
    match mean:
        case Node("divide", [Node("sum", [Node("subtract", [values, Node("sample") as shift])]), _]):
            return shift if uncast(values).is_load and shift.operands[0] is values else None
    return None


def _sums_exactly(shift: Node) -> Node:
    epsilon = make("limit", (), FLOAT64, (dtypes.floating(uncast(shift.operands[0]).dtype), "eps"))
    return cast(position(shift.detail.size), FLOAT64) <= epsilon * 2**23
