"""The Python module that calls an operator's CANN operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from json import dumps

from opgen.backends.ascendc.integers import LARGEST_WHOLE
from opgen.backends.ascendc.interface import Attribute, CannOperator, Demands
from opgen.backends.branches import branches, choice_test
from opgen.backends.generated import formula_of
from opgen.backends.host import HostWriter, indented, python_tuple, size_text, sizes_from, wrapped
from opgen.backends.module import Direction, Module
from opgen.backends.signature import formula_names
from opgen.recipes.operator import Operator

_MOST_PLACES = 1024  # that a ranking picks, one after another


@dataclass(frozen=True)
class _Caller(Module):
    @property
    def imports(self) -> list[list[str]]:
        standard, installed, runtime = super().imports
        own = [
            f"from opgen_runtime.ascendc.{item}"
            for item in ("built import Built", "launcher import Definition, Launcher")
        ]
        return [[*standard, "from pathlib import Path"], installed, [*own, *runtime]]


def write_module(operator: Operator, operators: Sequence[CannOperator]) -> Module:
    formula, names = formula_of(operator), formula_names(operator)
    lines = ["FOLDER = Path(__file__).resolve().parents[1]"]
    bodies: dict[bool, Sequence[str]] = {True: [f"return [None] * {len(formula.tensors)}"]}
    for cann in operators:
        directions = [Direction(formula, variant, names, cann.is_backward) for variant in formula.variants]
        definition = directions[0].scope.claim("GRADIENT_OPERATOR" if cann.is_backward else "CANN_OPERATOR")
        gradients = _gradients(directions[0], cann)
        lines += _definition(definition, cann, operator.spec.dtypes, gradients)
        calls = []
        for place, (direction, demands) in enumerate(zip(directions, cann.demands, strict=True)):
            constant = direction.scope.claim(direction.name.upper())
            lines += wrapped(f"{constant} = Launcher(", [definition, *_settings(cann, demands)], ")")
            limits = [] if cann.is_backward else _limits([item.demands[place] for item in operators])
            calls.append(_call(direction, cann, demands, constant, limits))
        bodies[cann.is_backward] = [*directions[0].opening, *branches(formula, names, calls, returns=True)]
    folders = "`ascendc/` and, for the backward, `ascendc_grad/`" if len(operators) > 1 else "`ascendc/`"
    return _Caller(f"in Ascend C. The kernels are in {folders}.", bodies, [lines], saves=bool(_saved(operators[0])))


def _gradients(direction: Direction, cann: CannOperator) -> list[int]:
    return [direction.formula.tensors.index(item.gradient_of) for item in cann.outputs if item.gradient_of]


def _saved(cann: CannOperator) -> list[str]:
    return [item.dtype.name for item in cann.tensors if item.is_saved]


def _definition(name: str, cann: CannOperator, dtypes: Sequence[str], gradients: Sequence[int]) -> list[str]:
    binaries = [
        dumps(" ".join([dtype, *(own for own, item in zip(typed, cann.tensors, strict=True) if not item.is_saved)]))
        for typed, dtype in cann.natural(dtypes).items()
    ]
    items = [
        f'Built(FOLDER / "{cann.folder}", "{cann.entry}"),',
        *wrapped("sizes=[", list(map(dumps, cann.sizes)), "],", width=104),
        *wrapped("binaries=[", binaries, "],", width=104),
        *[f"gradients={gradients},"] * bool(gradients),
        *[f"saved={dumps(_saved(cann))},"] * bool(_saved(cann)),
        *["checks=True,"] * any(item.is_flag for item in cann.outputs),
    ]
    return [f"{name} = Definition(", *indented(items), ")"]


def _settings(cann: CannOperator, demands: Demands) -> list[str]:
    settings = {} if cann.is_backward else {"floating": demands.floating, "masks": demands.masks}
    return [f"{key}={dumps(value)}" for key, value in (settings | {"unfolds": demands.unfolds}).items() if value]


def _limits(directions: Sequence[Demands]) -> list[str]:
    """A call that the backward could not take gets neither."""
    exact = dict.fromkeys(size_text(bound) for demands in directions for bound in demands.exact)
    places = dict.fromkeys(size_text(size) for demands in directions for size in demands.places)
    return [
        *(f'call.assume({text} < {LARGEST_WHOLE}, "Ascend C counts in float32")' for text in exact),
        *(
            f'call.assume({text} <= {_MOST_PLACES}, "Ascend C picks the best {_MOST_PLACES} at most")'
            for text in places
        ),
    ]


def _call(
    direction: Direction, cann: CannOperator, demands: Demands, constant: str, limits: Sequence[str]
) -> list[str]:
    given = {f"{name}?": f"{text} is not None" for name, text in direction.arguments.items()}
    choices = (name for variant in direction.formula.variants for name in variant.choices)
    given |= {name: choice_test(direction.arguments, name, True) for name in choices if " == " in name}
    host = HostWriter(direction.names | given, direction.scope, direction.program.labels)
    numbers = [_number(host, item, item.number in demands.numbers, constant) for item in cann.attributes]
    gradients = ["needs", python_tuple(direction.incoming.values())] if direction.is_backward else []
    lines = [*limits, *host.lines, *(wrapped("numbers = [", numbers, "]") if numbers else [])]
    items = ["target", "call", *gradients, direction.tensors, *["numbers"] * bool(numbers)]
    items += ["saved=saved"] * bool(_saved(cann))
    last = wrapped(f"return {constant}.{direction.word}(", items, ")")
    return [*sizes_from("call", lines), *lines, *last]


def _number(host: HostWriter, attribute: Attribute, is_read: bool, launcher: str) -> str:
    node = attribute.number
    if not is_read:
        return "0" if attribute.is_integer else "0.0"
    if node.operation == "dtype":
        return f"{launcher}.code({host.dtype(node.detail)})"
    return f"{'int' if attribute.is_integer else 'float'}({host.numbers([node])[0]})"
