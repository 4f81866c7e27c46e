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
_WHOLE: list[Range] = [(-100, 100), (1, 100), (1, 8), (-8, -1)]  # in the place of each of the first four
_LARGEST_VALUE = 6e4  # a little under the largest float16
_MOST_ATTEMPTS = 300
_ROWS, _COLUMNS = 24, 4


def safe_ranges(
    formula: Formula, given: Mapping[str, Range], scalars: Mapping[str, float], integers: Mapping[str, str]
) -> dict[str, Range]:
    """A range for each tensor that `given` lacks: the first choice that sampling finds no fault with.

    `integers` has the dtype of each tensor of integers.
    """
    free = [name for name in formula.tensors if name not in given]

    def ranges_of(choice: Iterable[Range]) -> dict[str, Range]:
        pairs = zip(free, choice, strict=True)
        return {**given, **{name: _whole(item, integers[name]) if name in integers else item for name, item in pairs}}

    choices = map(ranges_of, islice(_choices(len(free)), _MOST_ATTEMPTS))
    safe = (ranges for ranges in choices if is_safe(formula, ranges, scalars))
    return next(safe, ranges_of([_CANDIDATES[1]] * len(free)))


def _whole(candidate: Range, dtype: str) -> Range:
    """A byte gets all its values where it can."""
    place = _CANDIDATES.index(candidate)
    if dtype == "uint8":
        return (0, 256) if not place else _WHOLE[min(place, 2)]
    return (-128, 128) if dtype == "int8" and not place else _WHOLE[min(place, 3)]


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
        case "constant":
            return [node.detail] * _COLUMNS
        case "parameter":
            return [_as(node.dtype, scalars.get(node.detail, 1))] * _COLUMNS
        case "index" | "top" | "random" | "limit":
            return list(range(_COLUMNS)) if node.axes else [_COLUMNS] * _COLUMNS
        case "cast" | "rounded":
            return [_as(node.dtype, value) for value in operands[0]]
        case "dot":
            return list(map(FUNCTIONS["multiply"].evaluate, *operands))
        case "cumsum":
            return list(accumulate(operands[0]))
        case "shift_left" | "shift_right" if max(operands[1]) >= 32:
            raise OverflowError  # chips differ on a shift by more bits than there are
        case operation if node.is_reduction:
            return [REDUCERS[operation](operands[0])] * _COLUMNS
    return list(map(FUNCTIONS[node.operation].evaluate, *operands))
