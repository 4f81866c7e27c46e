"""The random-mask recipe: each element is dropped with some probability, and the rest are scaled up."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from opgen.errors import SpecError
from opgen.frontend.reading import own_formula
from opgen.recipes.recipe import ArgumentRole, Recipe
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema, Type

_FORMULA = """
kept = _random_bits(source, key) - threshold >= 0  # in 32 bits
source * where(kept, scale, 0.0), kept  # a product, as in torch, so that a dropped NaN or infinity gives NaN
"""


class RandomMaskRecipe(Recipe):
    name = "random_mask"
    rule = "statistical"
    has_backward = False
    roles: ClassVar[Mapping[str, ArgumentRole]] = {
        "source": ArgumentRole(("Tensor",)),
        "probability": ArgumentRole(("float",)),
        "training": ArgumentRole(("bool", "bool?"), absent="True"),
    }

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        self._require_all_played()
        if not schema.is_override:
            raise SpecError("a random mask takes its gradient from an aten operator; start with `aten::`", "schema")
        if [result.type for result in schema.results] != [Type("Tensor")] * 2:
            raise SpecError("a random mask gives the result and the mask: `-> (Tensor, Tensor)`", "schema")
        self.formula = own_formula(_FORMULA, source="float[...]", key="int64[]", threshold="int", scale="float")

    def runtime_arguments(self) -> Mapping[str, object]:
        return self._positions("source", "probability", "training")

    def argument_defaults(self) -> Mapping[str, object]:
        return self._by_argument(probability="0.3", training="True")

    def case_groups(self) -> Sequence[CaseGroup]:
        layouts = [{"layout": layout} for layout in ("transposed", "sliced", "padded", "expanded")]
        return [
            self._group("dense", [[1], [67], [5, 301]]),
            self._group("long", [[20011]], probability=["0.02", "0.5"]),
            self._group("edges", [[], [0], [2, 0]]),
            self._group("special", [[5, 33]], source={"special": True}),
            self._group("strided", [[3, 5, 18]], source=layouts),
            self._group("certain", [[67]], probability=["0", "1"]),
            self._group("evaluation", [[67]], training="False"),
        ]
