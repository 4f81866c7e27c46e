"""A formula's text, interpreted for each choice of the arguments that it branches on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial

from opgen.errors import TextError, unknown
from opgen.frontend.declarations import Declaration, parse_declaration
from opgen.frontend.formula import WHOLE, Formula, Parameter
from opgen.frontend.interpreter import Interpreter
from opgen.frontend.numbers import describe, number
from opgen.frontend.source import Text
from opgen.frontend.trace import Assumptions, IsMatrix, Restart, Trace
from opgen.frontend.value import FormulaError, Strength, Value
from opgen.frontend.variant import Reading, Variant, tracing
from opgen.frontend.views import refreshed, whole_rows
from opgen.ir.dtypes import BOOL, FLOAT64, INT64, Kind, fixed
from opgen.ir.index import Symbol, index
from opgen.ir.node import parameter, position
from opgen.naming import DTYPES, Scope, check_argument_name

MOST_VARIANTS = 16
_NUMBERS = {"float": FLOAT64, "int": INT64, "bool": BOOL}


@dataclass(frozen=True)
class ReadingOptions:
    is_override: bool = False  # if so, it may leave out the calls that lack an optional argument
    is_trusted: bool = False  # whether it is opgen's own text
    folds: int = 3


@dataclass
class _Fork(Exception):
    name: str


@dataclass
class _FormulaReader:
    text: Text
    parameters: Mapping[str, Parameter] | None
    declared: Mapping[str, Declaration]
    options: ReadingOptions
    sizes: set[str] = field(init=False)

    def __post_init__(self) -> None:
        self.sizes = {name for item in self.declared.values() for name in item.symbols}

    def settle(self, choices: dict[str, bool]) -> Reading:
        given = self.parameters or {name: Parameter("tensor") for name, item in self.declared.items() if item.dtype}
        tensors = [name for name, item in given.items() if item.kind == "tensor" and not choices.get(f"{name}#")]
        present = [name for name in tensors if choices.get(f"{name}?", True)]
        used = [name for name in present if name in self.text.names or name in self.declared]
        assumptions = Assumptions(choices, dict.fromkeys(used, Kind.ANY))
        while True:
            try:
                return self.run(assumptions)
            except Restart:
                continue

    def run(self, assumptions: Assumptions, is_functional: bool = False) -> Reading:
        trace = Trace(
            assumptions, self.declared, self.text, [*(self.parameters or ()), *self.sizes], self.options.folds
        )
        trace.is_functional = is_functional
        trace.parameters += [name for name in self.parameters or () if name in self.sizes]
        interpreter = Interpreter(
            self.text, partial(self._argument, trace), partial(_decide, trace), self.options.is_trusted
        )
        with tracing(trace):
            results = []
            for item, place in interpreter.run():
                try:
                    results.append(_result(item))
                except FormulaError as error:
                    raise self.text.error(str(error), place) from None
        run = Reading(trace, tuple(results))
        if not results and not run.written:
            raise self.text.error("a formula ends with its result, an expression", interpreter.last)
        return run

    def _argument(self, trace: Trace, name: str) -> object:
        given = (self.parameters or {}).get(name)
        if given and given.is_optional and not _choice(trace, f"{name}?"):
            return None
        if name in trace.tensors:
            return trace.tensors[name].dtype if given and given.is_dtype else trace.tensors[name]
        if given and given.constants:
            *others, last = given.constants
            return next((value for value in others if _choice(trace, f"{name} == {_spelt(value)}")), last)
        if given and given.takes_numbers:
            return number(parameter(name, INT64 if _choice(trace, WHOLE) else FLOAT64))
        if given and given.kind == "sizes":
            return (number(parameter(name, INT64)),)
        if name in self.sizes:
            return number(position(Symbol(name)))
        if given and given.kind in _NUMBERS:
            return number(parameter(name, _NUMBERS[given.kind]))
        if given:
            raise FormulaError(f"a formula reads tensors, numbers and `bool` arguments, and `{name}` is none of them")
        if name in DTYPES and name != "bool":
            return fixed(name)
        if name in ("inf", "nan"):
            raise FormulaError(f"unknown name `{name}`; write `math.{name}`")
        if self.parameters is not None:
            raise FormulaError(unknown("name", name, {*self.parameters, *self.text.names} - {name}))
        try:
            return trace.add_tensor(check_argument_name(name))
        except ValueError as error:
            raise FormulaError(str(error)) from None


def _choice(trace: Trace, name: str) -> bool:
    if name not in trace.assumptions.choices:
        raise _Fork(name)
    return trace.assumptions.choices[name]


def _spelt(value: object) -> str:
    return f'float("{value}")' if isinstance(value, float) and math.isinf(value) else repr(value).replace("'", '"')


def _decide(trace: Trace, value: Value) -> bool:
    if value.node.operation != "parameter" or value.dtype is not BOOL:
        raise FormulaError(
            "`if` tests a `bool` argument or `is None`; for any other choice, write `where(condition, a, b)`"
        )
    return _choice(trace, value.node.detail)


def _result(item: object) -> Value:
    if not isinstance(item, Value) or item.strength is Strength.NUMBER:
        raise FormulaError(f"a result must depend on a tensor, and this is {describe(item)}")
    return whole_rows(refreshed(item))


def parse_formula(
    text: str,
    parameters: Mapping[str, Parameter] | None = None,
    declared: Mapping[str, Declaration] | None = None,
    options: ReadingOptions | None = None,
) -> Formula:
    """Without `parameters`, the declared names and then the free ones are tensors, in order of first use."""
    source, declared = Text(text), dict(declared or {})
    while True:
        reader = _FormulaReader(source, parameters, declared, options or ReadingOptions())
        try:
            return _formula(text, reader, _without_idle_whole(_runs(reader)))
        except IsMatrix as found:
            scope = Scope({*source.names, *reader.sizes, *(parameters or ())})
            sizes = (index(Symbol(scope.claim(f"{found.name}_{word}"))) for word in ("rows", "columns"))
            declared[found.name] = Declaration("a matrix", "", tuple(sizes), has_leading=False)


def _runs(reader: _FormulaReader) -> list[Reading]:
    parameters = reader.parameters
    optional = [name for name, item in (parameters or {}).items() if item.is_optional and name in reader.text.names]
    open_ended = [
        f"{name}#" for name, item in (parameters or {}).items() if item.kind == "tensor" and item.takes_numbers
    ]
    runs, waiting = list[Reading](), [dict[str, bool]()]
    while waiting:
        choices = waiting.pop()
        try:
            if undecided := [key for key in (*(f"{name}?" for name in optional), *open_ended) if key not in choices]:
                raise _Fork(undecided[0])
            runs.append(reader.settle(choices))
        except _Fork as fork:
            waiting += [choices | {fork.name: False}, choices | {fork.name: True}]
            if len(runs) + len(waiting) > MOST_VARIANTS:
                raise TextError(
                    f"its optional and `bool` arguments make more than the limit of {MOST_VARIANTS} cases"
                ) from None
        except TextError as error:
            absent = [name for name in optional if not choices[f"{name}?"]]
            if not (absent and reader.options.is_override):
                note = f" (when `{absent[0]}` is None; test it with `if {absent[0]} is not None:`)" if absent else ""
                raise TextError(f"{error}{note}", error.offset) from None
    return runs


def _without_idle_whole(runs: list[Reading]) -> list[Reading]:
    """Where results are floating whatever the numbers are, the variant for floating ones takes whole ones too."""
    kept = list(runs)
    for run in (run for run in runs if run.trace.assumptions.choices.get(WHOLE)):
        wanted = run.trace.assumptions.choices | {WHOLE: False}
        twin = next((other for other in runs if other.trace.assumptions.choices == wanted), None)
        if twin and run.results and all(value.dtype.kind is Kind.FLOAT for value in run.results):
            del twin.trace.assumptions.choices[WHOLE]
            kept.remove(run)
    return kept


@cache
def own_formula(text: str, folds: int = 3, **kinds: str) -> Formula:
    """One of opgen's, with the kind of each number and the declaration of each tensor."""
    declared = {name: parse_declaration(kind) for name, kind in kinds.items() if kind not in _NUMBERS}
    parameters = {name: Parameter("tensor" if name in declared else kind) for name, kind in kinds.items()}
    return parse_formula(text.strip(), parameters, declared, ReadingOptions(is_trusted=True, folds=folds))


def _formula(text: str, reader: _FormulaReader, runs: list[Reading]) -> Formula:
    last = reader.text.statements[-1]
    if len({len(run.results) for run in runs}) > 1:
        raise reader.text.error("every branch must give as many results", last)
    given = reader.parameters or dict.fromkeys(runs[0].trace.tensors, Parameter("tensor"))
    for name, item in given.items():
        if (
            item.kind == "tensor"
            and name not in reader.text.names
            and not (item.is_optional and reader.options.is_override)
        ):
            raise reader.text.error(f"the argument `{name}` does not reach the result", last)
    used = {name: item for name, item in given.items() if name in reader.text.names | reader.sizes}
    if not any(run.trace.tensors for run in runs):
        raise reader.text.error("a result must depend on a tensor", last)
    written = tuple(name for name in used if any(name in run.written for run in runs))
    variants = (Variant(run, partial(reader.run, run.trace.assumptions, is_functional=True), written) for run in runs)
    formula = Formula(text.strip(), used, reader.declared, tuple(variants), reader.options.is_override)
    try:
        for variant in formula.variants:
            formula.solved(variant)
    except ValueError as error:
        raise TextError(str(error)) from None
    return formula
