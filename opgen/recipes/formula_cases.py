"""The cases that a formula is tested on."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from opgen.frontend.formula import Formula
from opgen.ir.dtypes import BOOL
from opgen.recipes.domain import Range, is_safe, safe_ranges
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema

_LONG_ROW = 33001  # more than any shipped platform holds in one tile
_SAMPLE_SCALARS = {"float": 0.75, "Scalar": 0.75, "int": 2, "SymInt": 2, "bool": 1}


class FormulaCases:
    def __init__(self, spec: Spec, schema: Schema, formula: Formula) -> None:
        self.spec, self.schema, self.formula = spec, schema, formula
        self.variant = formula.variants[0]
        tensors = self.variant.tensors
        self.masks = [name for name, value in tensors.items() if value.dtype is BOOL]
        self.pieces = {
            name: value.explicit[-1].size.terms[0][1] if value.explicit else 1 for name, value in tensors.items()
        }
        self.reductions = [node for node in self.variant.forward.nodes if node.bound]

    def argument_defaults(self) -> Mapping[str, object]:
        defaults: dict[str, object] = {name: f"{value:.17g}" for name, value in self._usual_scalars.items()}
        for name, bounds in self._usual_ranges.items():
            tensor = {"range": list(map(str, bounds)), "shape": self._shape(name, "leading", "last")}
            defaults[name] = {"dtype": "bool", "range": ["0", "2"]} if name in self.masks else tensor
        return defaults

    @cached_property
    def _usual_scalars(self) -> dict[str, float]:
        return {
            argument.name: _number(self._given(argument.name, "value") or argument.default, argument.type.base)
            for argument in self.schema.arguments
            if argument.name in self.formula.scalars
        }

    @cached_property
    def _usual_ranges(self) -> dict[str, Range]:
        return self._ranges(self._usual_scalars)

    def _ranges(self, scalars: Mapping[str, float]) -> dict[str, Range]:
        given: dict[str, Range] = {
            name: (_number(bounds[0]), _number(bounds[1]))
            for name in self.formula.tensors
            if (bounds := self._given(name, "range"))
        }
        return safe_ranges(self.formula, given, scalars)

    @cached_property
    def _unusual_scalars(self) -> dict[str, object]:
        """Settings with another value for each scalar, since a default such as 1 or 1e-6 hides how it is used."""
        usual, moved = self._usual_scalars, dict[str, float]()
        for position, argument in enumerate(self.schema.arguments, 1):
            if argument.name in usual and not self._given(argument.name, "value"):
                value, is_whole = usual[argument.name], argument.type.base in ("int", "SymInt")
                moved[argument.name] = value + 1 if is_whole else round(0.6 * value + 0.07 * position, 3)
        if not moved or not is_safe(self.formula, ranges := self._ranges(usual | moved), usual | moved):
            return {}
        numbers = [name for name in self.formula.tensors if name not in self.masks]
        return {
            **{name: repr(value).removesuffix(".0") for name, value in moved.items()},
            **{name: {"range": list(map(str, ranges[name]))} for name in numbers},
        }

    def _given(self, name: str, key: str) -> Any:
        options = self.spec.cases.arguments.get(name)
        return getattr(options[0], key) if options else None

    def _shape(self, name: str, *sizes: str) -> list[str]:
        pieces = self.pieces[name]
        return [f"{pieces}*last" if size == "last" and pieces > 1 else size for size in sizes]

    def _shapes(self) -> list[list[int]]:
        shapes = [[1], [7], [3, 1], [3, 33], [2, 5, 128], [67, 100], [2, 5000], [0, 3]]
        if not any(node.operation in ("amax", "amin") for node in self.reductions):
            shapes += [[0], [2, 0]]  # torch refuses the maximum of nothing
        if self.reductions:
            shapes.append([1, _LONG_ROW])
        if all(count == 1 for count in self.pieces.values()):
            shapes.append([])
        return shapes

    def groups(self) -> Sequence[CaseGroup]:
        formula = self.formula
        first, *others = formula.tensors

        def each(**settings: object) -> dict[str, object]:
            return dict.fromkeys(formula.tensors, settings)

        groups: list[dict[str, object]] = [
            {"name": "dense", "shapes": self._shapes()},
            {"name": "draws", "shapes": [[5, 24]], "seeds": 3},
            {"name": "special", "shapes": [[12, 17]], "arguments": each(special=True)},
            {"name": "padded", "shapes": [[2, 3], [3, 5, 9]], "arguments": each(layout="padded")},
            {"name": "transposed", "shapes": [[9, 18]], "arguments": each(layout="transposed")},
            {
                "name": "strided",
                "shapes": [[2, 3, 4, 5]],
                "arguments": {
                    first: [{"layout": "transposed"}, {"layout": "sliced"}],
                    **{name: {"layout": "expanded"} for name in others[-1:]},
                },
            },
        ]
        for name in formula.tensors:
            if options := self._broadcasts(name):
                groups.append({"name": "broadcast", "shapes": [[3, 7, 33]], "arguments": {name: options}})
        if others and len(self.spec.dtypes) > 1 and first not in self.masks:
            dtypes, wider = self.spec.dtypes[:1], {"dtype": self.spec.dtypes[-1]}
            if "float32" in self.spec.dtypes:
                groups.append({"name": "promoted", "shapes": [[3, 33]], "dtypes": dtypes, "arguments": {first: wider}})
        if self._unusual_scalars:
            groups.append({"name": "scalars", "shapes": [[3, 33]], "arguments": self._unusual_scalars})
        return [CaseGroup.model_validate(group) for group in groups]

    def bench_groups(self) -> Sequence[CaseGroup]:
        return [CaseGroup(name="bench", shapes=((512, 1024),))]

    def _broadcasts(self, name: str) -> list[dict[str, object]]:
        """The smaller shapes that `name` can take while the other tensors still span the whole result."""
        if any(result.arguments == {name} for result in self.variant.results):
            return []
        shapes = [self._shape(name, "last")]
        if self.pieces[name] == 1:
            shapes += [["leading", "1"], []]
        return [{"shape": shape} for shape in shapes]


def _number(text: object, kind: str = "float") -> float:
    """A sample where `text` is no number. If the spec gave that text, expanding the cases reports it."""
    try:
        return float(str(text))
    except ValueError:
        return _SAMPLE_SCALARS[kind]
