"""Ranges for test inputs that keep a formula finite and away from its poles."""

import random
from collections.abc import Iterable, Mapping
from itertools import islice, product

from opgen.formula.functions import FUNCTIONS
from opgen.formula.graph import Level, Node, walk
from opgen.formula.model import Formula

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
    draw = random.Random(0).random
    nodes = walk(formula.results)
    signs: dict[Node, bool] = {}
    for _ in range(_ROWS):
        row: dict[Node, list[float]] = {}
        for node in nodes:
            if node.operation == "tensor":
                low, high = map(float, ranges[node.name])  # Python's integers would grow without end
                # Faults gather at the ends of a range, so half of the samples lie there.
                row[node] = [low + (high - low) * min(max(2 * draw() - 0.5, 0), 1) for _ in range(_COLUMNS)]
                continue
            try:
                row[node] = _evaluate(node, row, scalars)
            except (ArithmeticError, ValueError):
                return False
            if node.level is Level.SCALAR:
                continue
            if pole := FUNCTIONS[node.operation].pole:
                sides = map(pole, *(row[operand] for operand in node.operands))
                if any(signs.setdefault(node, side > 0) != (side > 0) for side in sides):
                    return False
        if not all(abs(value) < _LARGEST_VALUE for result in formula.results for value in row[result]):
            return False
    return True


def _evaluate(node: Node, row: Mapping[Node, list[float]], scalars: Mapping[str, float]) -> list[float]:
    if not node.operands:
        return [float(scalars.get(node.name, node.value))] * _COLUMNS
    evaluate = FUNCTIONS[node.operation].evaluate
    operands = [row[operand] for operand in node.operands]
    return [evaluate(*operands)] * _COLUMNS if node.is_reduction else list(map(evaluate, *operands))
