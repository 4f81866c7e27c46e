"""A formula that overrides an aten operator, and so covers only some of that operator's calls."""

import ast
from collections.abc import Mapping, Sequence
from functools import cached_property

from opgen.errors import SpecError, unknown
from opgen.frontend.value import UNIT
from opgen.recipes.formula import FormulaRecipe
from opgen.spec.cases import CaseGroup
from opgen.spec.schema import Argument
from opgen.spec.values import dtype_name

# These stand for a value that depends on the first tensor. Each maps to what test cases pass.
_LAST_DIMENSION, _LAST_SIZE = "last_dimension", "last_size"
_IN_CASES = {_LAST_DIMENSION: "-1", _LAST_SIZE: "last"}


class CoveredFormulaRecipe(FormulaRecipe):
    admits = True

    @property
    def runtime(self) -> str:
        return "covered_formula"

    def _check_arguments(self) -> None:
        for argument in self.schema.arguments:
            if argument.type.alias:
                raise SpecError(f"a formula gives new tensors, so it cannot override one with `{argument}`", "schema")
        if self.formula.written:
            raise SpecError(
                f"the formula changes `{self.formula.written[0]}`, which the aten operator does not", "formula"
            )
        for name in self.spec.when:
            if name not in self.coverage:
                raise SpecError(unknown("argument outside the formula:", name, self.coverage), "when", name)

    @cached_property
    def coverage(self) -> dict[str, str]:
        """The value that each argument outside the formula must have for our kernel to serve a call."""
        used = (*self.formula.tensors, *self.formula.scalars)
        others = [argument for argument in self.schema.arguments if argument.name not in used]
        return {argument.name: self.spec.when.get(argument.name) or self._implied(argument) for argument in others}

    @property
    def _is_row_wise(self) -> bool:
        return not all(variant.is_elementwise for variant in self.formula.variants)

    def _implied(self, argument: Argument) -> str:
        if self._is_row_wise:
            implied = {"dim": _LAST_DIMENSION, "normalized_shape": _LAST_SIZE}
            implied |= {"keepdim": "True"} if self.formula.variants[0].results[0].explicit[-1:] == (UNIT,) else {}
            if argument.name in implied:
                return implied[argument.name]
        if argument.python_default is not None:
            return argument.python_default.removeprefix("torch.")
        if argument.type.is_optional or argument.type.base == "bool":
            return "None" if argument.type.is_optional else "False"
        advice = f"use it, or say which calls the formula covers, as in `when: {{{argument.name}: 1}}`"
        raise SpecError(f"the formula does not use `{argument.name}`, which has no default; {advice}", "formula")

    def runtime_arguments(self) -> Mapping[str, object]:
        numbered = list(enumerate(self.schema.arguments))
        return {
            "scalars": tuple(index for index, argument in numbered if argument.name in self.formula.scalars),
            "required": {
                index: _literal(argument, self.coverage[argument.name])
                for index, argument in numbered
                if argument.name in self.coverage
            },
        }

    def argument_defaults(self) -> Mapping[str, object]:
        defaults = dict(super().argument_defaults())
        for name in self.formula.tensors[1:] if _LAST_SIZE in self.coverage.values() else ():
            settings = defaults[name]
            assert isinstance(settings, dict)
            defaults[name] = {**settings, "shape": ["last"]}
        return defaults | {name: _IN_CASES.get(text, text) for name, text in self.coverage.items()}

    def case_groups(self) -> Sequence[CaseGroup]:
        # Few aten operators with rows broadcast or promote, and a layout that differs from theirs is not served.
        skipped = ("promoted", "broadcast", "transposed", "strided") if self._is_row_wise else ("promoted",)
        groups = [group for group in super().case_groups() if group.name not in skipped]
        if not set(_IN_CASES) & set(self.coverage.values()):
            return groups
        return [
            item.model_copy(update={"shapes": tuple(shape for shape in item.shapes if shape and shape[-1])})
            for item in groups
        ]


def _literal(argument: Argument, text: str) -> object:
    if text in _IN_CASES or (argument.type.base == "str" and text != "None"):
        return text.strip("'\"")
    try:
        if text != "None" and argument.type.base == "ScalarType":
            return {"constant": dtype_name(text)}
        if text.endswith("_format") and argument.type.base == "MemoryFormat":
            return {"constant": text}
        return ast.literal_eval(text.capitalize())
    except (SyntaxError, ValueError):
        raise SpecError(f"`{text}` is no value for `{argument.type} {argument.name}`", "when", argument.name) from None
