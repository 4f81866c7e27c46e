"""A small call with its right answer, for the aclnn example and the unit tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opgen.backends.ascendc.interface import CannOperator
from opgen.backends.ascendc.names import DTYPES, Dtype, braced, float_literal
from opgen.formula.functions import FUNCTIONS
from opgen.formula.graph import COLUMNS, Level, Node, walk
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.operator import Operator

_ROWS, _COLUMNS = 2, 4
_STEPS = 16
_TOLERANCES = {"float16": 2e-3, "bfloat16": 1e-2}


@dataclass(frozen=True)
class Values:
    name: str
    dtype: Dtype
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
class Sample:
    inputs: Sequence[Values]
    outputs: Sequence[Values]
    attributes: Sequence[str]
    rows: int
    columns: int
    tolerance: str
    settings: Mapping[str, str]  # the fields of the tiling data that are not the plan's

    @property
    def tensors(self) -> list[Values]:
        return [*self.inputs, *self.outputs]


def samples(operator: Operator, operators: Sequence[CannOperator], dtype: str) -> list[Sample]:
    if isinstance(operator.recipe, FormulaRecipe):
        defaults = operator.recipe.argument_defaults()
        return [_of_formula(operator.recipe, defaults, cann, dtype) for cann in operators]
    return [_of_gather(dtype)]


def _of_gather(dtype: str) -> Sample:
    picks = [3, 0, 4, 3]
    table = [
        [index % 3 == 0 if dtype == "bool" else index for index in range(row * 4, row * 4 + 4)] for row in range(5)
    ]
    inputs = [
        Values("table", DTYPES[dtype], (5, 4), [number for row in table for number in row], "5, columns"),
        Values("indices", DTYPES["int64"], (4,), picks, "rows"),
    ]
    out = Values("out", DTYPES[dtype], (4, 4), [number for pick in picks for number in table[pick]], "rows, columns")
    return Sample(inputs, [out], [], 4, 4, "0.0f", {"tableRows": "5"})


def _of_formula(recipe: FormulaRecipe, defaults: Mapping[str, Any], cann: CannOperator, dtype: str) -> Sample:
    formula = recipe.formula
    incoming = formula.results if cann.is_backward else ()
    ranges = [(-1, 1)] * len(incoming) + [defaults[name]["range"] for name in formula.tensors]
    widths = [_width(result) for result in incoming] + [_COLUMNS * formula.pieces[name] for name in formula.tensors]
    inputs = [
        _matrix(tensor.name, dtype, _spread(float(low), float(high), _ROWS * width, index))
        for index, (tensor, (low, high), width) in enumerate(zip(cann.inputs, ranges, widths, strict=True))
    ]
    by_name = dict(zip(formula.tensors, inputs[len(incoming) :], strict=True))
    scalars = {name: float(defaults[name]) for name in formula.scalars}
    gradients = [[recipe.gradients[leaf] for leaf in formula.leaves(name)] for name in formula.tensors]
    groups = gradients if cann.is_backward else [[result] for result in formula.results]

    def leaf(node: Node, row: int) -> Sequence[float]:
        if not node.is_load:
            return [_COLUMNS if node is COLUMNS else scalars.get(node.name, node.value)] * _COLUMNS
        values, piece = (by_name[node.name], node.index) if node.operation == "tensor" else (inputs[node.index], 0)
        start = row * values.shape[1] + piece * _COLUMNS
        return [values.numbers[start + column % _width(node)] for column in range(_COLUMNS)]

    rows: list[dict[Node, Sequence[float]]] = [{} for _ in range(_ROWS)]
    for node in walk(node for group in groups for node in group):
        for row, known in enumerate(rows):
            known[node] = _evaluate(node, known) if node.operands else leaf(node, row)
    outputs = []
    for tensor, group in zip(cann.outputs, groups, strict=False):
        width = _COLUMNS if cann.is_backward else _width(group[0])
        numbers = [number for known in rows for node in group for number in known[node][:width]]
        outputs.append(_matrix(tensor.name, dtype, numbers))
    layouts = ["kHasRows" if values.shape[1] == 1 else "kDense" for values in (*inputs, *outputs)]
    settings = {f"layouts[{index}]": f"opgen::{layout}" for index, layout in enumerate(layouts)}
    settings |= {f"scalars[{index}]": float_literal(value) for index, value in enumerate(scalars.values())}
    outputs += [Values(tensor.name, DTYPES["float32"], (0,), [], "0") for tensor in cann.outputs[len(groups) :]]
    attributes = [
        str(int(value)) if attribute.is_integer else float_literal(value)
        for attribute, value in zip(cann.attributes, scalars.values(), strict=True)
    ]
    return Sample(inputs, outputs, attributes, _ROWS, _COLUMNS, float_literal(_TOLERANCES.get(dtype, 1e-4)), settings)


def _matrix(name: str, dtype: str, numbers: Sequence[float]) -> Values:
    width = len(numbers) // _ROWS
    columns = {1: "1", _COLUMNS: "columns"}.get(width, f"{width // _COLUMNS} * columns")
    return Values(name, DTYPES[dtype], (_ROWS, width), numbers, f"rows, {columns}")


def _width(node: Node) -> int:
    return 1 if node.level is Level.ROW else _COLUMNS


def _spread(low: float, high: float, count: int, seed: int) -> list[float]:
    """Values over the range, with so few bits that every dtype holds them exactly."""
    shares = [((7 * index + 5 * seed) % _STEPS + 0.5) / _STEPS for index in range(count)]
    parts = [math.frexp(low + (high - low) * share) for share in shares]
    return [math.ldexp(round(mantissa * 64) / 64, exponent) for mantissa, exponent in parts]


def _evaluate(node: Node, known: Mapping[Node, Sequence[float]]) -> list[float]:
    def attempt(*operands: Any) -> float:
        try:
            return float(FUNCTIONS[node.operation].evaluate(*operands))
        except (ArithmeticError, ValueError):
            return math.nan

    operands = [known[operand] for operand in node.operands]
    return [attempt(*operands)] * _COLUMNS if node.is_reduction else list(map(attempt, *operands))
