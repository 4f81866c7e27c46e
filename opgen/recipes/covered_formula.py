"""A formula that overrides an aten operator: which calls it covers, and how they are put into its terms."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from opgen.errors import SpecError, TextError, unknown
from opgen.frontend.declarations import parse_declaration
from opgen.frontend.formula import Formula
from opgen.frontend.reading import ReadingOptions, parse_formula
from opgen.ir.index import Derived
from opgen.recipes.formula import FormulaRecipe
from opgen.recipes.recipe import Wishes
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.parameters import (
    ANY,
    DIMENSIONS,
    LAST_DIMENSION,
    LAST_SIZE,
    all_parameters,
    literal,
    place_of_dimension,
)
from opgen.spec.schema import Argument, Schema

_SHAPE = "normalized_shape"
_IN_CASES = {LAST_DIMENSION: "-1", LAST_SIZE: "last"}
# These say where a result lies, and the runtime knows which of their values it can honour.
_PLACING = ("layout", "device", "pin_memory", "non_blocking", "memory_format")


class CoveredFormulaRecipe(FormulaRecipe):
    adapts = True

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        super().__init__(spec, schema, files)
        self.formula = self._with_all_variants()
        reads_all = self.formula.tensors == tuple(item.name for item in schema.tensors)
        self.has_backward = spec.backward == "fused" and reads_all and not self.usual.written

    @property
    def runtime(self) -> str:
        return "covered_formula"

    def _check_arguments(self) -> None:
        written = [item.name for item in self.schema.arguments if item.type.is_written]
        for item in self.schema.arguments:
            if item.type.alias and (item.keyword_only or written != [item.name] or item.name not in self.usual.written):
                advice = "start from the overload that does, and list this one under `overloads`"
                raise SpecError(f"the formula gives new tensors, and `{item}` is none; {advice}", "schema")
        if changed := [name for name in self.usual.written if name not in written]:
            raise SpecError(f"the formula changes `{changed[0]}`, which the aten operator does not", "formula")
        others = [item.name for item in self.schema.arguments if item.name not in self.usual.tensors]
        for name in self.spec.when:
            if name not in others:
                raise SpecError(unknown("argument, tensors aside:", name, others), "when", name)
        numeric = [
            item.name
            for item in self.schema.arguments
            if item.name in self.usual.parameters and item.type.base in ("Scalar", "Tensor")
            if item.name not in (*self.usual.written, *self.spec.when)
        ]
        for place, name in enumerate(self.spec.numbers):
            if name not in numeric:
                raise SpecError(unknown("`Scalar` or `Tensor` of the formula:", name, numeric), "numbers", place)
        _ = self.coverage

    def _check_results(self) -> None:
        if not self.usual.written:
            super()._check_results()
        elif self.usual.result_count:
            raise SpecError(f"the operator gives back `{self.usual.written[0]}`, so end with the write", "formula")

    def _with_all_variants(self) -> Formula:
        spec = self.spec
        parameters = all_parameters(self.schema, spec.tensors, spec.when, spec.numbers)
        parameters = {
            name: item for name, item in parameters.items() if name in self.usual.parameters or not item.is_dtype
        }
        if all(parameters[name] == item for name, item in self.usual.parameters.items()):
            return self.usual
        dtypes = {name: parse_declaration("any[]") for name, item in parameters.items() if item.is_dtype}
        try:
            return parse_formula(self.usual.text, parameters, spec.tensors | dtypes, ReadingOptions(is_override=True))
        except TextError as error:
            raise SpecError(f"for one of the calls that `when` and `numbers` add: {error}", "formula") from None

    @cached_property
    def _moved(self) -> Argument | None:
        """The argument that names the dimensions to work along, if a call may name any."""
        if all(variant.is_elementwise for variant in self.usual.variants) and "dim" not in self.usual.parameters:
            return None
        found = next((item for item in self.schema.arguments if item.name in (*DIMENSIONS, _SHAPE)), None)
        if found is None or found.name in self.spec.when:
            return None
        tensors = [value for variant in self.usual.variants for value in variant.tensors.values()]
        has_rows = all(value.hidden and len(value.explicit) < 2 for value in tensors)
        return found if has_rows or found.name in self.usual.parameters else None

    @cached_property
    def coverage(self) -> dict[str, Sequence[str]]:
        """The values that each argument must have for our kernel to serve a call, if not all will do."""
        free = (*_PLACING, *((self._moved.name, "keepdim") if self._moved else ()))
        found = {
            item.name: self.spec.when.get(item.name) or self._implied(item)
            for item in self.schema.arguments
            if item.name in self.spec.when or item.name not in free
        }
        return {name: texts for name, texts in found.items() if texts and ANY not in texts}

    def _implied(self, argument: Argument) -> Sequence[str]:
        parameter = self.usual.parameters.get(argument.name)
        if parameter and (not parameter.constants or argument.type.base == "ScalarType"):
            return ()
        if not all(variant.is_elementwise for variant in self.usual.variants):
            implied = {"dim": [LAST_DIMENSION], _SHAPE: [LAST_SIZE], "keepdim": [ANY]}
            if argument.name in implied:
                return implied[argument.name]
        if argument.python_default is not None:
            return [argument.python_default.removeprefix("torch.")]
        if argument.type.is_optional or argument.type.base == "bool":
            return ["None" if argument.type.is_optional else "False"]
        advice = f"use it, or say which calls the formula covers, as in `when: {{{argument.name}: 1}}`"
        raise SpecError(f"the formula does not use `{argument.name}`, which has no default; {advice}", "formula")

    def runtime_arguments(self) -> Mapping[str, object]:
        formula, arguments = self.formula, self.schema.arguments
        place = {argument.name: position for position, argument in enumerate(arguments)}
        numbers = [name for name in formula.scalars if formula.parameters[name].kind in ("float", "int", "bool")]
        tested = {name for variant in formula.variants for name in (*variant.size_parameters, *variant.choices)}
        settings = {
            "scalars": tuple(place[name] for name in numbers if name not in tested),
            "numbers": tuple(place[name] for name in self.spec.numbers),
            "served": {
                place[name]: tuple(literal(arguments[place[name]], text) for text in texts)
                for name, texts in self.coverage.items()
            },
            "assumed": {place[name]: literal(arguments[place[name]], text) for name, text in self._assumed.items()},
            "along": self._along(place),
            "divided": self._divided,
            "is_elementwise": all(variant.is_elementwise for variant in formula.variants) and not self._moved,
            "indexes": any(variant.trace.index_uses for variant in formula.variants),
            "has_native_backward": not self.has_backward,
        }
        return {key: value for key, value in settings.items() if value}

    @property
    def _keeps_dimension(self) -> bool:
        last = self.usual.variants[0].results[0].explicit[-1:] if self.usual.result_count else ()
        return bool(last) and last[0].axis is None

    @property
    def _assumed(self) -> dict[str, str]:
        """The values that the text takes for granted. The runtime serves others too, of which it says nothing."""
        found = {"keepdim": str(self._keeps_dimension)} if self.schema.argument("keepdim") else {}
        if self._moved:
            found[self._moved.name] = LAST_SIZE if self._moved.name == _SHAPE else LAST_DIMENSION
        return {name: text for name, text in found.items() if name not in (*self.usual.parameters, *self.coverage)}

    @property
    def _counts(self) -> bool:
        return any(item.size_parameters or item.trace.assumptions.divisors for item in self.formula.variants)

    @property
    def _divided(self) -> int | None:
        """The dimension, from the end, whose sizes the formula divides by each other, as it does those of heads."""
        for variant in self.formula.variants:
            sizes = (size for item in variant.trace.requirements for size in (item.lower, item.upper))
            quotients = (atom for size in sizes for atom in size.atoms if isinstance(atom, Derived))
            divided = {atom.left for atom in quotients if atom.operation == "//" and atom.right.constant is None}
            for value in variant.tensors.values():
                for place, dimension in enumerate(value.dimensions, -len(value.dimensions)):
                    if dimension.size in divided:
                        return place
        return None

    def _along(self, place: Mapping[str, int]) -> Mapping[str, object]:
        if not self._moved:
            return {}
        declared, variants = self.formula.declared, self.formula.variants
        moved = [name for name in self.formula.tensors if name not in declared or declared[name].has_leading]
        settings = {
            "argument": place[self._moved.name],
            "tensors": tuple(place[name] for name in moved),
            "is_shape": self._moved.name == _SHAPE,
            "may_be_empty": self._moved.name == "dims",
            "has_inner": place_of_dimension(declared) == -2,
            "index": next((place[name] for name in moved if name in variants[0].trace.index_uses), None),
            "counts": self._counts,
        }
        return {key: value for key, value in settings.items() if value is not None and value is not False}

    def argument_defaults(self) -> Mapping[str, object]:
        defaults = dict(super().argument_defaults())
        firsts = {name: texts[0] for name, texts in self.coverage.items()}
        if self._moved:
            firsts[self._moved.name] = (
                "last" if self._moved.name == _SHAPE else str(place_of_dimension(self.spec.tensors))
            )
        if self.schema.argument("keepdim"):
            firsts.setdefault("keepdim", str(self._keeps_dimension))
        for item in self.schema.arguments:
            if item.type.base == "ScalarType" and not item.type.is_optional:
                firsts.setdefault(item.name, "dtype")
        if firsts.get(_SHAPE) in ("last", LAST_SIZE):
            weights = [name for name in self.usual.tensors[1:] if self.usual.parameters[name].is_optional]
            for name in weights or self.usual.tensors[1:]:
                settings = defaults[name]
                assert isinstance(settings, dict)
                defaults[name] = {**settings, "shape": ["last"]}
        return defaults | {name: _IN_CASES.get(text, text) for name, text in firsts.items()}

    def case_groups(self) -> Sequence[CaseGroup]:
        # Few aten operators with rows broadcast or promote.
        has_rows = not all(variant.is_elementwise for variant in self.usual.variants)
        skipped = ("promoted", "broadcast") if has_rows else ("promoted",)
        groups = [group for group in super().case_groups() if group.name not in skipped]
        usual = next(group for group in groups if group.name == "padded")
        others = [{name: list(texts[1:])} for name, texts in self.coverage.items() if texts[1:]]
        is_named = self._moved and self._moved.name in self.usual.parameters and not self._counts
        if self._moved and is_named and not isinstance(usual, Wishes):
            others += [{self._moved.name: ["0"]}, *[{"keepdim": ["False"]}] * ("keepdim" in self.usual.parameters)]
        for arguments in others:
            own = CaseGroup.model_validate({"arguments": arguments}).arguments
            groups.append(usual.model_copy(update={"name": "arguments", "arguments": own}))
        if not (self._moved or any(text in _IN_CASES for texts in self.coverage.values() for text in texts)):
            return groups
        return [
            item
            if isinstance(item, Wishes)
            else item.model_copy(update={"shapes": tuple(shape for shape in item.shapes if shape and shape[-1])})
            for item in groups
        ]
