"""A row gather as a CANN operator."""

from dataclasses import dataclass

from opgen.backends.ascendc.interface import CannOperator, CannTensor
from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import entry_name
from opgen.frontend.formula import Formula
from opgen.ir.dtypes import INT64, Kind
from opgen.ir.index import Loaded, index
from opgen.ir.node import Node, position, where
from opgen.ir.program import Check
from opgen.recipes.operator import Operator
from opgen.translation import Phrase


@dataclass(frozen=True)
class RowGather:
    table: str
    indices: str
    wraps: bool  # whether a negative index counts from the end


def as_gather(formula: Formula) -> RowGather | None:
    """If all that it does is to store whole rows of a matrix, from the positions that one tensor lists."""
    program = formula.variants[0].forward
    if len(formula.variants) > 1 or len(program.stores) != 1 or len(formula.tensors) != 2 or formula.written:
        return None
    store, rows = program.stores[0], program.stores[0].value
    if not (rows.is_load and len(rows.positions) == 2 and isinstance(picked := rows.positions[0].atom, Loaded)):
        return None
    listed = [node for node in program.nodes if node.is_load and node is not rows]
    if len(listed) != 1 or not store.axes or not all(isinstance(item, Check) for item in program.effects[:-1]):
        return None
    table, indices, walked = rows.detail, listed[0].detail, tuple(map(index, store.axes))
    is_whole = (*listed[0].positions, rows.positions[1]) == walked == store.place.positions
    is_whole = is_whole and (*indices.sizes, table.sizes[1]) == store.buffer.sizes
    is_table = table.dtype.rule == "argument" and Kind.FLOAT in table.dtype.kind and not table.stretches
    plain = next(
        (node for node in program.nodes if _is_plain(node, listed[0]) and node.dtype is picked.node.dtype), None
    )
    if not (is_whole and is_table and plain and store.buffer.dtype is table.dtype):
        return None
    wraps = picked.node is not plain
    if wraps and picked.node is not where(plain < 0, plain + position(table.sizes[0]), plain):
        return None
    return RowGather(table.name, indices.name, wraps)


def _is_plain(node: Node, indices: Node) -> bool:
    """Whether it is those integers, perhaps widened."""
    is_widened = node.operation == "cast" and node.operands[0] is indices and node.dtype is INT64
    return indices.dtype.kind is Kind.INTEGER and (node is indices or is_widened)


def operators(operator: Operator) -> list[CannOperator]:
    table = CannTensor("table", Phrase("Two dimensions."))
    indices = CannTensor("indices", Phrase("Rows of the table. Any other value stops the kernel."), ("int64", "int32"))
    out = CannTensor("out", Phrase("The shape of the indices, and then the table's width."))
    gather = CannOperator(
        folder="ascendc",
        stem=operator.name,
        entry=entry_name(operator),
        recipe="gather",
        inputs=(table, indices),
        outputs=(out,),
        footprint=Footprint(inputs=1),
        kernel={},
        fields=["int64_t tableRows;"],
        headers=["op_host/common/gather_launch.h"],
    )
    return [gather]
