"""The gather recipe: rows of a table, picked by index."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from opgen.errors import SpecError
from opgen.frontend.reading import own_formula
from opgen.recipes.recipe import ArgumentRole, Recipe
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema, Type


class GatherRecipe(Recipe):
    name = "gather"
    rule = "bitwise"
    gaps = ("device_assert", "sparse_gradients")
    calls_delegates = True
    delegate_gaps = ("scale_grad_by_freq",)
    roles: ClassVar[Mapping[str, ArgumentRole]] = {
        "table": ArgumentRole(("Tensor",)),
        "indices": ArgumentRole(("Tensor",)),
        "padding_index": ArgumentRole(("int", "SymInt"), absent="-1"),
        "scale_by_frequency": ArgumentRole(("bool",), absent="False"),
        "sparse": ArgumentRole(("bool",), absent="False"),
    }

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        self._require_all_played()
        if [result.type for result in schema.results] != [Type("Tensor")]:
            raise SpecError("a gather gives one new tensor, so the schema ends in `-> Tensor`", "schema")
        self.formula = own_formula(
            "_embedding(indices, table, padding_index, scale_by_frequency)",
            table="any[entries, width]",
            indices="int[...]",
            padding_index="int",
            scale_by_frequency="bool",
        )

    def runtime_arguments(self) -> Mapping[str, object]:
        return self._positions(*self.roles)

    def argument_defaults(self) -> Mapping[str, object]:
        return self._by_argument(
            table={"shape": ["rows", "width"]},
            indices={"dtype": "int64", "range": ["0", "rows"]},
            padding_index="-1",
            scale_by_frequency="False",
            sparse="False",
        )

    def case_groups(self) -> Sequence[CaseGroup]:
        def group(name: str, shapes: object, rows: list[int], width: list[int], **roles: object) -> CaseGroup:
            sizes = {"rows": rows, "width": width}
            arguments = self._by_argument(**roles)
            return CaseGroup.model_validate({"name": name, "shapes": shapes, "sizes": sizes, "arguments": arguments})

        layouts = [{"layout": layout} for layout in ("transposed", "sliced", "padded")]
        return [
            group("dense", [[1], [67], [4, 7]], [50], [1, 33, 128]),
            group("wide", [[3]], [5], [5000]),
            group("edges", [[], [0], [2, 0]], [9], [18]),
            group("no_columns", [[3]], [9], [0]),
            group("special", [[40]], [12], [17], table={"special": True}),
            group("narrow_indices", [[3, 5]], [9], [18], indices={"dtype": "int32"}),
            group("strided", [[3, 5]], [9], [18], table=layouts, indices={"layout": "transposed"}),
            group("repeats", [[40]], [4], [9], padding_index=["-1", "2"], scale_by_frequency=["False", "True"]),
        ]
