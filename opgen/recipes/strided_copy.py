"""The strided-copy recipe: one tensor's elements in another layout or dtype."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from opgen.errors import SpecError
from opgen.frontend.formula import Formula
from opgen.frontend.reading import own_formula
from opgen.recipes.recipe import ArgumentRole, Recipe
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema

_LAYOUTS = [{"layout": layout} for layout in ("transposed", "sliced", "padded", "channels_last")]


def copy_formula() -> Formula:
    return own_formula("destination.copy_(source)", folds=5, destination="any[...]", source="any[...]")


class StridedCopyRecipe(Recipe):
    name = "strided_copy"
    rule = "bitwise"
    has_backward = False
    gaps = ("channels_last", "strided_widening")
    roles: ClassVar[Mapping[str, ArgumentRole]] = {
        "source": ArgumentRole(("Tensor",)),
        "destination": ArgumentRole(("Tensor",), absent="None"),
        "like": ArgumentRole(("Tensor",), absent="None"),
        "memory_format": ArgumentRole(("MemoryFormat", "MemoryFormat?"), absent="None"),
        "non_blocking": ArgumentRole(("bool",), absent="False"),
    }

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        self._require_all_played()
        if len(schema.results) != 1 or not schema.results[0].type.is_tensor:
            raise SpecError("a copy gives one tensor", "schema")
        written = [argument.name for argument in schema.arguments if argument.type.is_written]
        if written != [name for role, name in spec.roles.items() if role == "destination"]:
            raise SpecError("the `destination` is the one argument that the schema marks as `Tensor(a!)`", "roles")
        if written and {"like", "memory_format"} & set(spec.roles):
            raise SpecError("a `destination` has its own dtype and layout; drop `like` and `memory_format`", "roles")
        self.formula = copy_formula()

    def runtime_arguments(self) -> Mapping[str, object]:
        positions = self._positions("source", "destination", "like", "memory_format")
        # As in ATen, a conversion gives back the tensor itself when there is nothing to convert.
        converts = "like" in positions or self.schema.results[0].type.alias
        reuses = self.schema.is_override and converts and "destination" not in positions
        return {**positions, "reuses": True} if reuses else positions

    def argument_defaults(self) -> Mapping[str, object]:
        return self._by_argument(like={"shape": ["1"], "dtype": self.spec.dtypes[0]})

    def case_groups(self) -> Sequence[CaseGroup]:
        # How elements are addressed does not depend on what they are, so most groups take a few dtypes.
        few = self.spec.dtypes[:3]
        flipped = {"layout": "transposed"}
        groups = [
            self._group("dense", [[1], [67], [7, 601]]),
            self._group("edges", [[], [0], [2, 0], [1, 5, 1]], few, source=flipped),
            self._group("special", [[5, 33]], source={"layout": "sliced", "special": True}),
            self._group("strided", [[6, 10], [2, 3, 4, 5]], few, source=[*_LAYOUTS, {"layout": "expanded"}]),
            self._group("transposed", [[67, 130], [3, 33, 40]], few, source=flipped),
            self._group("deep", [[2, 3, 2, 2, 3, 2, 2]], few[:1], source=flipped),
        ]
        if "memory_format" in self.spec.roles:
            for shape, last in (([2, 3, 4, 5], "channels_last"), ([2, 3, 2, 4, 5], "channels_last_3d")):
                formats = ["contiguous_format", last]
                groups.append(self._group("formats", [shape], few, source=[{}, *_LAYOUTS], memory_format=formats))
        if "destination" in self.spec.roles:
            shapes = [{"shape": shape} for shape in ([], ["last"], ["leading", "1"])]
            groups.append(self._group("broadcast", [[3, 5, 18]], few, source=shapes))
            groups.append(self._group("into", [[3, 5, 18]], few, destination=_LAYOUTS))
        if {"destination", "like"} & set(self.spec.roles):
            groups += self._cast_groups()
        return groups

    def _cast_groups(self) -> list[CaseGroup]:
        def casts(sources: Sequence[str], results: Sequence[str], **source: object) -> list[CaseGroup]:
            others = [{"dtype": dtype} for dtype in results]
            group = self._group("casts", [[9, 15]], sources, source=source, destination=others, like=others)
            return [group] if sources and results else []

        dtypes = self.spec.dtypes
        integers = [dtype for dtype in dtypes if "int" in dtype]
        rest = [dtype for dtype in dtypes if dtype not in integers]
        return [
            *casts(dtypes, rest, range=["-300", "300"], special=True),
            *casts(integers, integers, range=["-300", "300"]),
            *casts(rest, integers, range=["0", "100"]),  # NaN or a value out of range has no one right answer
            *casts(dtypes[:3], dtypes[:3], range=["0", "100"], layout="transposed"),
        ]
