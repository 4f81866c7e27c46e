"""The Python module that calls an operator's CANN operators."""

from collections.abc import Sequence
from dataclasses import dataclass

from opgen.backends.ascendc.gather import RowGather, as_gather
from opgen.backends.ascendc.interface import CannOperator
from opgen.backends.ascendc.matrices import as_matrices
from opgen.backends.composed import write_bodies
from opgen.backends.generated import formula_of
from opgen.backends.host import HostWriter, indented, python_tuple, wrapped
from opgen.backends.module import Direction, Module
from opgen.backends.signature import formula_names
from opgen.ir.dtypes import Kind
from opgen.recipes.operator import Operator


@dataclass(frozen=True)
class _Caller(Module):
    runner: str = "formula import FormulaOperators"  # the runtime's class that it calls

    @property
    def imports(self) -> list[list[str]]:
        standard, installed, runtime = super().imports
        own = [f"from opgen_runtime.ascendc.{item}" for item in ("built import Built", self.runner)]
        return [[*standard, "from pathlib import Path"], installed, [*own, *runtime]]


def write_module(operator: Operator, operators: Sequence[CannOperator]) -> Module:
    formula, names = formula_of(operator), formula_names(operator)
    directions = [Direction(formula, formula.variants[0], names, is_backward) for is_backward in (False, True)]
    built = [f'Built(FOLDER / "{cann.folder}", "{cann.binding}")' for cann in operators]
    if gather := as_gather(formula):
        return _of_gather(gather, directions[0], built, "float64" in operator.spec.dtypes)
    matrices, tensors = as_matrices(formula), formula.tensors
    settings = {
        "pieces": [matrices.pieces[name] for name in tensors],
        "per_row": matrices.per_row,
        "reduces": matrices.reduces,
        "spanning": [list(map(tensors.index, group)) for group in matrices.spanning],
        "floating": [list(map(tensors.index, group)) for group in matrices.floating],
        "masks": [
            at for at, name in enumerate(tensors) if Kind.FLOAT not in formula.variants[0].tensors[name].dtype.kind
        ],
    }
    return _Caller(
        "in Ascend C. The kernels are in `ascendc/` and, for the backward, `ascendc_grad/`.",
        {item.is_backward: _body(item, cann) for item, cann in zip(directions, operators, strict=True)},
        [
            _definition(
                "FormulaOperators", [*built, *(f"{key}={value}" for key, value in settings.items() if value != [])]
            )
        ],
    )


def _of_gather(gather: RowGather, forward: Direction, built: Sequence[str], is_wide: bool) -> Module:
    *opening, last = forward.opening
    call = f"return KERNELS.forward(target, {forward.arguments[gather.table]}, {forward.arguments[gather.indices]})"
    backward = write_bodies(forward.formula, forward.arguments, is_wide, has_backward=True)[True]
    return _Caller(
        "in Ascend C. The kernel is in `ascendc/`, and the backward is composed from torch operators.",
        {False: [*opening, last.removeprefix("call = "), call], True: backward},
        [_definition("GatherOperator", [*built, *["wraps=True"] * gather.wraps])],
        runner="gather import GatherOperator",
    )


def _definition(caller: str, items: Sequence[str]) -> list[str]:
    listed = indented(f"{item}," for item in items)
    return ["FOLDER = Path(__file__).resolve().parents[1]", f"KERNELS = {caller}(", *listed, ")"]


def _body(direction: Direction, cann: CannOperator) -> list[str]:
    host = HostWriter(direction.names, direction.scope, direction.program.labels)
    texts = host.numbers(list(as_matrices(direction.formula).numbers[direction.is_backward].values()))
    numbers = [
        f"{'int' if item.is_integer else 'float'}({text})" for item, text in zip(cann.attributes, texts, strict=True)
    ]
    gradients = ["needs", python_tuple(direction.incoming.values())] if direction.is_backward else []
    items = ["target", "call", *gradients, direction.tensors, *[f"[{', '.join(numbers)}]"] * bool(numbers)]
    return [*direction.opening, *host.lines, *wrapped(f"return KERNELS.{direction.name}(", items, ")")]
