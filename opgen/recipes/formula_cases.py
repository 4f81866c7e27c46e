"""What the cases of every formula share: the dtypes and values of its arguments, and its variants."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from opgen.frontend.formula import Formula
from opgen.frontend.variant import Variant
from opgen.ir.dtypes import Kind
from opgen.recipes.domain import Range, is_safe, safe_ranges
from opgen.recipes.recipe import CaseSketch, Names
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema

LONG_ROW = 33001  # more than any shipped platform holds in one tile

_SAMPLE_SCALARS = {"float": 0.75, "Scalar": 0.75, "int": 2, "SymInt": 2, "bool": 1}
_SAMPLE_INDICES = (0, 4)


class FormulaCases(ABC):
    def __init__(self, spec: Spec, schema: Schema, formula: Formula) -> None:
        self.spec, self.schema, self.formula = spec, schema, formula
        self.tensors = {name: value for variant in formula.variants[::-1] for name, value in variant.tensors.items()}
        dtypes = {name: value.dtype for name, value in self.tensors.items()}
        self.fixed_dtypes = {name: dtype.name for name, dtype in dtypes.items() if dtype.rule == "fixed"}
        self.integers = {
            name: self.fixed_dtypes.get(name, "int64")
            for name, dtype in dtypes.items()
            if Kind.INTEGER in dtype.kind and Kind.FLOAT not in dtype.kind
        }
        numbers = [name for name in formula.scalars if not formula.parameters[name].constants]
        scalars = [argument for argument in schema.arguments if argument.name in numbers]
        self.kinds = {argument.name: argument.type.base for argument in scalars}
        self.defaulted = {argument.name for argument in scalars if argument.default not in (None, "", "None")}
        self.usual_scalars = {
            argument.name: _number(self._given(argument.name, "value") or argument.default, argument.type.base)
            for argument in scalars
        }
        # Most cases give every optional argument, and leave each `bool` as it is by default.
        self.variant = min(formula.variants, key=lambda variant: len(self._unusual_choices(variant)))

    @abstractmethod
    def _tensor_defaults(self, name: str) -> dict[str, object]: ...

    @abstractmethod
    def groups(self) -> Sequence[CaseGroup]: ...

    @abstractmethod
    def bench_groups(self) -> Sequence[CaseGroup]: ...

    def names(self, sketch: CaseSketch) -> Names | None:
        return sketch.names

    def argument_defaults(self) -> Mapping[str, object]:
        defaults: dict[str, object] = {name: self._text(name, value) for name, value in self.usual_scalars.items()}
        dtypes = self.integers | self.fixed_dtypes
        for name, bounds in self._usual_ranges.items():
            tensor = {"range": ["0", "2"] if dtypes.get(name) == "bool" else list(map(str, bounds))}
            defaults[name] = tensor | self._tensor_defaults(name) | ({"dtype": dtypes[name]} if name in dtypes else {})
        return defaults

    def _text(self, name: str, value: float) -> str:
        return str(bool(value)) if self.kinds[name] == "bool" else repr(value).removesuffix(".0")

    def _unusual_choices(self, variant: Variant) -> dict[str, bool]:
        def usual(name: str) -> bool:
            return self._given(name[:-1], "value") != "None" if name.endswith("?") else bool(self.usual_scalars[name])

        return {name: choice for name, choice in variant.choices.items() if choice != usual(name)}

    def other_variants(self) -> Iterator[dict[str, object]]:
        """The arguments that lead to each, unless the spec gives them other values."""
        for choices in map(self._unusual_choices, self.formula.variants):
            arguments = {name.rstrip("?"): "None" if "?" in name else str(choice) for name, choice in choices.items()}
            if arguments and not any(self._given(name, "value") for name in arguments):
                yield dict(arguments)

    @cached_property
    def _usual_ranges(self) -> dict[str, Range]:
        return self._ranges(self.usual_scalars)

    @cached_property
    def _index_tensors(self) -> set[str]:
        return {name for variant in self.formula.variants for name in variant.trace.index_uses}

    def _ranges(self, scalars: Mapping[str, float]) -> dict[str, Range]:
        given: dict[str, Range] = {
            name: (_number(bounds[0]), _number(bounds[1]))
            for name in self.formula.tensors
            if (bounds := self._given(name, "range"))
        }
        return safe_ranges(
            self.formula, given | dict.fromkeys(self._index_tensors, _SAMPLE_INDICES), scalars, self.integers
        )

    @cached_property
    def unusual_scalars(self) -> dict[str, object]:
        """Settings with another value for each scalar, since a default such as 1 or 1e-6 hides how it is used."""
        usual, moved = self.usual_scalars, dict[str, float]()
        for position, argument in enumerate(self.schema.arguments, 1):
            name, kind = argument.name, argument.type.base
            if name in usual and name not in self.formula.deciding and not self._given(name, "value"):
                others = {"bool": not usual[name], "int": usual[name] + 1, "SymInt": usual[name] + 1}
                moved[name] = others.get(kind, round(0.6 * usual[name] + 0.07 * position, 3))
        if not moved or not is_safe(self.formula, ranges := self._ranges(usual | moved), usual | moved):
            return {}
        kept = {*self.integers, *(name for name, dtype in self.fixed_dtypes.items() if dtype == "bool")}
        numbers = [name for name in self.variant.tensors if name not in kept and not self._given(name, "range")]
        return {
            **{name: self._text(name, value) for name, value in moved.items()},
            **{name: {"range": list(map(str, ranges[name]))} for name in numbers},
        }

    def _given(self, name: str, key: str) -> Any:
        options = self.spec.cases.arguments.get(name)
        return getattr(options[0], key) if options else None


def _number(text: object, kind: str = "float") -> float:
    """A sample where `text` is no number. If the spec gave that text, expanding the cases reports it."""
    try:
        return float({"true": 1, "false": 0}.get(str(text).lower(), str(text)))
    except ValueError:
        return _SAMPLE_SCALARS[kind]
