"""The formula recipe: an operator that is the torch code in its spec."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from opgen.errors import SpecError
from opgen.frontend.formula import Formula
from opgen.naming import FLOATING_DTYPES
from opgen.recipes.formula_cases import FormulaCases
from opgen.recipes.recipe import CaseSketch, Names, Recipe
from opgen.recipes.row_cases import RowCases, is_of_rows
from opgen.recipes.shaped_cases import ShapedCases
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema, Type


class FormulaRecipe(Recipe):
    name = "formula"
    formula: Formula

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        if spec.formula is None:
            raise SpecError("the `formula` recipe needs a `formula`", "recipe")
        self.formula = self.usual = spec.formula  # an override adds variants to the one, which cases need not know
        self._check_arguments()
        self._check_results()
        if others := [dtype for dtype in spec.dtypes if dtype not in FLOATING_DTYPES]:
            advice = f"declare such a tensor under `tensors`, as in `x: {others[0]}[...]`"
            raise SpecError(
                f"a formula's `dtypes` are what `float` stands for, and {others[0]} is not; {advice}", "dtypes"
            )

    def _check_results(self) -> None:
        count = self.formula.result_count
        if [result.type for result in self.schema.results] != [Type("Tensor")] * count:
            wanted = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
            raise SpecError(f"the formula gives {count} new tensor(s), so the schema ends in `-> {wanted}`", "schema")

    def _check_arguments(self) -> None:
        for argument in self.schema.arguments:
            name = argument.name
            if name not in self.formula.parameters:
                raise SpecError(f"the argument `{name}` does not reach the result", "formula")
            if name in self.formula.written and not argument.type.is_written:
                advice = f"mark it as `Tensor(a!) {name}`, or write to `{name}.clone()`"
                raise SpecError(f"the formula changes `{name}`; {advice}", "schema")
            if argument.type.is_written and name not in self.formula.written:
                advice = f"drop its mark, or write `{name}.copy_(...)`"
                raise SpecError(f"the formula does not change `{name}`; {advice}", "schema")

    @cached_property
    def cases(self) -> FormulaCases:
        return (RowCases if is_of_rows(self.usual) else ShapedCases)(self.spec, self.schema, self.usual)

    def argument_defaults(self) -> Mapping[str, object]:
        return self.cases.argument_defaults()

    def names(self, sketch: CaseSketch) -> Names | None:
        return self.cases.names(sketch)

    def case_groups(self) -> Sequence[CaseGroup]:
        return self.cases.groups()

    def bench_groups(self) -> Sequence[CaseGroup]:
        return self.cases.bench_groups()
