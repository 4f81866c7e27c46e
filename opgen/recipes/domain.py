"""Ranges for test inputs that keep a formula finite and away from its poles."""

import random
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, islice, product

from opgen.frontend.formula import Formula
from opgen.ir.dtypes import Dtype, Kind
from opgen.ir.functions import FUNCTIONS, REDUCERS
from opgen.ir.node import Node
from opgen.ir.program import Program

Range = tuple[float, float]

_CANDIDATES: list[Range] = [(-3, 3), (0.25, 3), (0.125, 0.875), (-3, -0.25), (4, 8), (-8, -4), (16, 32), (128, 256)]
_LARGEST_VALUE = 6e4  # a little under the largest float16
_MOST_ATTEMPTS = 300
_ROWS, _COLUMNS = 24, 4


def safe_ranges(formula: Formula, given: Mapping[str, Range], scalars: Mapping[str, float]) -> dict[str, Range]:
    """A range for each tensor that `given` lacks: the first choice that sampling finds no fault with."""
    free = [name for name in formula.tensors if name not in given]
    for choice in islice(_choices(len(free)), _MOST_ATTEMPTS):
        ranges = {**given, **dict(zip(free, choice, strict=True))}
        if is_safe(formula, ranges, scalars):
            return ranges
    return {**given, **dict.fromkeys(free, _CANDIDATES[1])}


def _choices(count: int) -> Iterable[tuple[Range, ...]]:
    yield from ((candidate,) * count for candidate in _CANDIDATES[:3])
    for width in range(2, len(_CANDIDATES) + 1):
        yield from (choice for choice in product(_CANDIDATES[:width], repeat=count) if _CANDIDATES[width - 1] in choice)


def is_safe(formula: Formula, ranges: Mapping[str, Range], scalars: Mapping[str, float]) -> bool:
    """Positions are ignored: each load draws a few values, which stand for a row along any axis."""
    return all(_is_safe(variant.forward, ranges, scalars) for variant in formula.variants)


def _is_safe(program: Program, ranges: Mapping[str, Range], scalars: Mapping[str, float]) -> bool:
    draw = random.Random(0).random
    signs: dict[Node, bool] = {}
    stored = {store.buffer: store.value for store in program.stores if store.buffer.role == "temporary"}
    for _ in range(_ROWS):
        row: dict[Node, list[float]] = {}
        for node in program.nodes:
            if node.is_load:
                low, high = map(float, ranges.get(node.detail.name, (0, 1)))  # Python's integers would grow without end
                # Faults gather at the ends of a range, so half of the samples lie there.
                drawn = [low + (high - low) * min(max(2 * draw() - 0.5, 0), 1) for _ in range(_COLUMNS)]
                row[node] = row.get(stored.get(node.detail, node)) or [_as(node.dtype, value) for value in drawn]
                continue
            try:
                row[node] = _evaluate(node, [row[operand] for operand in node.operands], scalars)
            except (ArithmeticError, ValueError, TypeError):
                return False
            if not node.is_host and (pole := getattr(FUNCTIONS.get(node.operation), "pole", None)):
                sides = map(pole, *(row[operand] for operand in node.operands))
                if any(signs.setdefault(node, side > 0) != (side > 0) for side in sides):
                    return False
        results = [store.value for store in program.stores if store.buffer.role != "temporary"]
        if not all(
            abs(value) < _LARGEST_VALUE for node in results if Kind.FLOAT in node.dtype.kind for value in row[node]
        ):
            return False
    return True


def _as(dtype: Dtype, value: float) -> float:
    return value if Kind.FLOAT in dtype.kind else int(value)


def _evaluate(node: Node, operands: Sequence[list[float]], scalars: Mapping[str, float]) -> list[float]:
    match node.operation:
        case "constant" | "parameter":
            return [
                _as(node.dtype, scalars.get(node.detail, 1)) if node.operation == "parameter" else node.detail
            ] * _COLUMNS
        case "index" | "top" | "random" | "limit":
            return list(range(_COLUMNS)) if node.axes else [_COLUMNS] * _COLUMNS
        case "cast" | "rounded":
            return [_as(node.dtype, value) for value in operands[0]]
        case "cumsum":
            return list(accumulate(operands[0]))
        case operation if node.is_reduction:
            return [REDUCERS[operation](operands[0])] * _COLUMNS
    return list(map(FUNCTIONS[node.operation].evaluate, *operands))
