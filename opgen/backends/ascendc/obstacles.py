"""What in a formula the vector unit cannot compute, in the words of whoever wrote it."""

import math
from collections.abc import Sequence

from opgen.backends.ascendc.functions import COMPUTABLE
from opgen.frontend.formula import Formula
from opgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Kind
from opgen.ir.node import Node, uncast, walk
from opgen.ir.program import Program, Sort, Store
from opgen.translation import Phrase

_LONGEST_COUNT = 2**20  # the most columns that the runtime serves in a call with an integer result
ON_MASKS = {"bitwise_and": "both", "bitwise_or": "either", "bitwise_xor": "not_equal"}
_EXACT_IN_FLOAT32 = 2**24
_STORED = ("float16", "bfloat16", "float32", "bool")
_SPELLINGS = {
    **{"top": "topk", "floor_divide": "//", "remainder": "%", "shift_left": "<<", "shift_right": ">>"},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
}
_STRUCTURAL = ("constant", "parameter", "index", "load", "cast", "exact_divide")
_NO_LARGER = ("cast", "where", "negate", "abs", "relu", "maximum", "minimum", "amax", "amin", "exact_divide")


class Obstacle(Exception):
    """Its phrase goes on from "the formula"."""

    def __init__(self, reason: Phrase) -> None:
        super().__init__(reason)
        self.reason = reason


def check_signature(formula: Formula) -> None:
    variant = formula.variants[0]
    if formula.written:
        raise Obstacle(Phrase("changes `{name}` in place", name=formula.written[0]))
    if len(formula.variants) > 1 or len(variant.tensors) < len(formula.tensors):
        raise Obstacle(Phrase("branches on `{name}`", name=next(iter(variant.choices)).rstrip("?")))


def check_program(program: Program) -> None:
    """Of a forward. Its gradient needs nothing more."""
    for effect in program.effects:
        if isinstance(effect, Sort):
            raise Obstacle(Phrase("uses `{name}`", name="sort"))
    for node in program.nodes:
        if node.operation not in (*COMPUTABLE, *_STRUCTURAL) and not (_is_the_hosts(node) or _joins_masks(node)):
            raise Obstacle(Phrase("uses `{name}`", name=_SPELLINGS.get(node.operation, node.operation)))
    if any(not isinstance(effect, Store) or effect.buffer.role != "result" for effect in program.effects) or any(
        node.operation == "index" and node.operands for node in program.nodes
    ):
        raise Obstacle(Phrase("indexes with a tensor, or writes into a value"))
    _check_dtypes(program)


def _is_the_hosts(node: Node) -> bool:
    return node.is_host and all(item.operation != "index" for item in walk([node]))


def _joins_masks(node: Node) -> bool:
    """Whether it is `&`, `|` or `^` of tensors that a call may give as bool."""
    sides = map(uncast, node.operands)
    return node.operation in ON_MASKS and all(
        side.operation in ON_MASKS or (side.is_load and Kind.BOOL in side.dtype.kind) for side in sides
    )


def _check_dtypes(program: Program) -> None:
    operands = {operand for node in program.nodes for operand in node.operands}
    for node in (node for node in program.nodes if not node.is_host):
        dtype = node.dtype
        if node.is_load and (dtype.kind is Kind.INTEGER or (dtype.rule == "fixed" and dtype.name not in _STORED)):
            raise Obstacle(
                Phrase("takes `{name}`, which is neither a 16- or 32-bit float nor a mask", name=node.detail.name)
            )
        if node.operation != "cast" or dtype in (FLOAT32, FLOAT64) or dtype.rule == "held":
            continue
        source = node.operands[0].dtype
        is_promotion = dtype in (INT32, INT64) or dtype.rule not in ("fixed", "argument")
        if is_promotion and Kind.FLOAT not in source.kind | dtype.kind:
            continue
        if dtype.rule == "fixed" and dtype.name not in _STORED:
            raise Obstacle(Phrase("converts to {dtype}", dtype=dtype.name))
        if node in operands or any(store.value is node and store.buffer.dtype is not dtype for store in program.stores):
            raise Obstacle(Phrase("rounds a value before its end"))
    for store in program.stores:
        if Kind.FLOAT not in store.buffer.dtype.kind and _largest(store.value) > _EXACT_IN_FLOAT32:
            raise Obstacle(Phrase("gives integers that float32 may not hold"))


def _largest(root: Node) -> float:
    """A bound on an integer that is made of conditions, and on every step towards it."""
    bounds: dict[Node, float] = {}
    for node in walk([root], lambda node: () if node.dtype is BOOL else node.operands):
        bounds[node] = 1 if node.dtype is BOOL else _bound(node, [bounds[operand] for operand in node.operands])
    return max(bounds.values())


def _bound(node: Node, operands: Sequence[float]) -> float:
    match node.operation:
        case "constant":
            return float(abs(node.detail))
        case "index":
            return math.inf if node.axes else _LONGEST_COUNT
        case "sum":
            return operands[0] * _LONGEST_COUNT
        case "add" | "subtract":
            return sum(operands)
        case "multiply":
            return math.prod(operands)
    return max(operands) if node.operation in _NO_LARGER else math.inf
