"""The concatenation recipe: a list of tensors, of any length, joined along one dimension or a new one."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from opgen.errors import SpecError
from opgen.recipes.recipe import ArgumentRole, Recipe
from opgen.recipes.strided_copy import copy_formula
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema, Type


class ConcatenationRecipe(Recipe):
    name = "concatenation"
    rule = "bitwise"
    adapts = True
    has_backward = False
    gaps = ("strided_widening",)
    roles: ClassVar[Mapping[str, ArgumentRole]] = {
        "sources": ArgumentRole(("Tensor[]",)),
        "dim": ArgumentRole(("int",), absent="None"),
        "new_dim": ArgumentRole(("int",), absent="None"),
    }

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        self._require_all_played()
        if [result.type for result in schema.results] != [Type("Tensor")]:
            raise SpecError("a concatenation gives one new tensor", "schema")
        if len({"dim", "new_dim"} & set(spec.roles)) != 1:
            raise SpecError("`roles` must say which argument is `dim`, or else `new_dim` for a stack", "roles")
        self.formula = copy_formula()

    def runtime_arguments(self) -> Mapping[str, object]:
        return self._positions("sources", "dim", "new_dim")

    def argument_defaults(self) -> Mapping[str, object]:
        return self._by_argument(dim="-1", new_dim="-1")

    def case_groups(self) -> Sequence[CaseGroup]:
        few = self.spec.dtypes[:3]
        uneven = {"items": [{"shape": ["leading", width]} for width in ("last", "1", "0", "5")]}
        layouts = [{"layout": layout} for layout in ("transposed", "sliced", "channels_last")]
        places = ["0", "1", "-1"]
        return [
            self._group("dense", [[67], [7, 101]]),
            self._group("dimensions", [[2, 3, 9], [2, 0, 3]], few, dim=places, new_dim=places),
            self._group("strided", [[2, 3, 4, 5]], few, sources=layouts, dim=["1", "3"], new_dim="2"),
            *[self._group("uneven", [[3, 33]], few, sources=uneven)] * ("dim" in self.spec.roles),
        ]
