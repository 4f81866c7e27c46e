"""A small call with its right answer, for the aclnn example and the unit tests."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

from opgen.backends.ascendc.interface import CannOperator
from opgen.backends.ascendc.matrices import COLUMN, WIDTH, as_matrices, piece_of
from opgen.backends.ascendc.names import DTYPES, CannDtype, braced, float_literal
from opgen.frontend.formula import Formula
from opgen.ir.dtypes import INT64
from opgen.ir.functions import FUNCTIONS, REDUCERS
from opgen.ir.node import Node, walk
from opgen.recipes.operator import Operator

_ROWS, _COLUMNS = 2, 4
_STEPS = 16
_TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2}


@dataclass(frozen=True)
class SampleTensor:
    name: str
    dtype: CannDtype
    shape: tuple[int, ...]
    numbers: Sequence[float]  # NaN for a result outside the formula's domain, where anything goes
    any_shape: str  # its shape in a call of any `rows` and `columns`

    @property
    def sizes(self) -> str:
        return braced(self.shape)

    @property
    def described(self) -> str:
        return self._description(self.sizes)

    @property
    def described_at_any_size(self) -> str:
        return self._description(f"{{{self.any_shape}}}")

    def _description(self, sizes: str) -> str:
        return f"{{gert::StorageShape({sizes}, {sizes}), ge::{self.dtype.graph}, ge::FORMAT_ND}}"

    @property
    def literal(self) -> str:
        return braced(float_literal(float(f"{number:.7g}")) for number in self.numbers)


@dataclass(frozen=True)
class SampleCall:
    inputs: Sequence[SampleTensor]
    outputs: Sequence[SampleTensor]
    attributes: Sequence[str]
    rows: int
    columns: int
    tolerance: str
    settings: Mapping[str, str]  # the fields of the tiling data that are not the plan's

    @property
    def tensors(self) -> list[SampleTensor]:
        return [*self.inputs, *self.outputs]


def samples(operator: Operator, operators: Sequence[CannOperator], dtype: str) -> list[SampleCall]:
    if operators[0].recipe == "gather":
        return [_of_gather(dtype)]
    assert operator.recipe.formula
    return [
        _of_formula(operator.recipe.formula, operator.recipe.argument_defaults(), cann, dtype) for cann in operators
    ]


def _of_gather(dtype: str) -> SampleCall:
    picks = [3, 0, 4, 3]
    table = [
        [index % 3 == 0 if dtype == "bool" else index for index in range(row * 4, row * 4 + 4)] for row in range(5)
    ]
    inputs = [
        SampleTensor("table", DTYPES[dtype], (5, 4), [number for row in table for number in row], "5, columns"),
        SampleTensor("indices", DTYPES["int64"], (4,), picks, "rows"),
    ]
    out = SampleTensor(
        "out", DTYPES[dtype], (4, 4), [number for pick in picks for number in table[pick]], "rows, columns"
    )
    return SampleCall(inputs, [out], [], 4, 4, "0.0f", {"tableRows": "5"})


def _of_formula(formula: Formula, defaults: Mapping[str, Any], cann: CannOperator, dtype: str) -> SampleCall:
    matrices = as_matrices(formula)
    program = matrices.backward if cann.is_backward else matrices.forward
    incoming = formula.variants[0].incoming_names if cann.is_backward else []
    sources = [*((name, "incoming") for name in incoming), *((name, "argument") for name in formula.tensors)]
    ranges = [(-1, 1)] * len(incoming) + [defaults[name].get("range", (-1, 1)) for name in formula.tensors]
    widths = [1 if is_per_row else _COLUMNS for is_per_row in matrices.per_row[: len(incoming)]]
    widths += [_COLUMNS * matrices.pieces[name] for name in formula.tensors]
    inputs = [
        _matrix(tensor.name, dtype, _spread(float(low), float(high), _ROWS * width, index))
        for index, (tensor, (low, high), width) in enumerate(zip(cann.inputs, ranges, widths, strict=True))
    ]
    numbers = matrices.numbers[cann.is_backward]
    given = _evaluated(list(numbers.values()), lambda node: [_number(node, defaults)] * _COLUMNS)
    scalars = {attribute.operands[0]: given[number][0] for attribute, number in numbers.items()}

    def leaf(row: int, node: Node) -> Sequence[float]:
        if not node.is_load:
            return [_COLUMNS if node is WIDTH else scalars[node]] * _COLUMNS
        values = inputs[sources.index(node.detail.key)]
        start = row * values.shape[1] + piece_of(node)[0] * _COLUMNS
        return [values.numbers[start + column % _width(node)] for column in range(_COLUMNS)]

    rows = [_evaluated([store.value for store in program.stores], partial(leaf, row)) for row in range(_ROWS)]
    groups = [list(stores) for _, stores in groupby(program.stores, lambda store: store.buffer.name)]
    outputs = [
        _matrix(
            tensor.name,
            dtype,
            [n for known in rows for store in group for n in known[store.value][: _width(store.place)]],
        )
        for tensor, group in zip(cann.outputs, groups, strict=False)
    ]
    layouts = ["kHasRows" if values.shape[1] == 1 else "kDense" for values in (*inputs, *outputs)]
    settings = {f"layouts[{index}]": f"opgen::{layout}" for index, layout in enumerate(layouts)}
    settings |= {f"scalars[{index}]": float_literal(value) for index, value in enumerate(scalars.values())}
    outputs += [SampleTensor(tensor.name, DTYPES["float32"], (0,), [], "0") for tensor in cann.outputs[len(groups) :]]
    attributes = [
        str(int(value)) if attribute.is_integer else float_literal(value)
        for attribute, value in zip(cann.attributes, scalars.values(), strict=True)
    ]
    return SampleCall(
        inputs, outputs, attributes, _ROWS, _COLUMNS, float_literal(_TOLERANCES.get(dtype, 1e-4)), settings
    )


def _matrix(name: str, dtype: str, numbers: Sequence[float]) -> SampleTensor:
    width = len(numbers) // _ROWS
    columns = {1: "1", _COLUMNS: "columns"}.get(width, f"{width // _COLUMNS} * columns")
    return SampleTensor(name, DTYPES[dtype], (_ROWS, width), numbers, f"rows, {columns}")


def _width(node: Node) -> int:
    return _COLUMNS if COLUMN in node.axes else 1


def _spread(low: float, high: float, count: int, seed: int) -> list[float]:
    """Values over the range, with so few bits that every dtype holds them exactly."""
    shares = [((7 * index + 5 * seed) % _STEPS + 0.5) / _STEPS for index in range(count)]
    parts = [math.frexp(low + (high - low) * share) for share in shares]
    return [math.ldexp(round(mantissa * 64) / 64, exponent) for mantissa, exponent in parts]


def _number(node: Node, defaults: Mapping[str, Any]) -> float:
    """An argument's value in the tests. Any will do for a limit of a dtype, and every gradient is given."""
    text = str(defaults.get(node.detail, 1)) if node.operation == "parameter" else "1"
    return float({"True": "1", "False": "0"}.get(text, text))


def _evaluated(roots: Sequence[Node], leaf: Callable[[Node], Sequence[float]]) -> dict[Node, Sequence[float]]:
    """Each value along one row."""
    known: dict[Node, Sequence[float]] = {}
    for node in walk(roots, lambda node: () if node.is_load else node.operands):
        if node.is_load or not node.operands:
            known[node] = [float(node.detail)] * _COLUMNS if node.is_constant else leaf(node)
        elif node.operation in ("cast", "rounded"):
            known[node] = known[node.operands[0]]
        elif node.is_reduction:
            values = known[node.operands[0]]
            known[node] = [math.nan if any(map(math.isnan, values)) else REDUCERS[node.operation](values)] * _COLUMNS
        else:
            known[node] = list(map(partial(_attempt, node), *(known[operand] for operand in node.operands)))
    return known


def _attempt(node: Node, *operands: float) -> float:
    try:
        values = map(int, operands) if node.dtype is INT64 else operands
        return float(FUNCTIONS[node.operation].evaluate(*values))
    except (ArithmeticError, ValueError):
        return math.nan
