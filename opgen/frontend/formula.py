"""A formula that has been read: its parameters, its variants, and what holds for all of those."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from opgen.frontend.declarations import Declaration, Solution, solve
from opgen.frontend.variant import Variant

WHOLE = "#"  # the choice of whether a call's numbers are all whole


@dataclass(frozen=True)
class Parameter:
    kind: str  # `tensor`, `float`, `int`, `bool`, `constant`, `sizes` or `other`
    is_optional: bool = False
    # The rest is for an override, whose runtime puts a call into the form that its variants expect.
    constants: tuple[object, ...] = ()  # the values of a `constant`, each of which gets variants
    takes_numbers: bool = False  # whether it gets variants for a Python number, whole and not
    is_dtype: bool = False  # whether it is a tensor that is passed only for its dtype, which is what its name means


class Formula:
    def __init__(
        self,
        text: str,
        parameters: Mapping[str, Parameter],
        declared: Mapping[str, Declaration],
        variants: tuple[Variant, ...],
        is_override: bool = False,
    ) -> None:
        """`parameters` are those that it reads, in the schema's order."""
        self.is_override = is_override
        self.text, self.parameters, self.declared, self.variants = text, parameters, declared, variants
        self.written = variants[0].all_written

    @property
    def tensors(self) -> tuple[str, ...]:
        return tuple(name for name, item in self.parameters.items() if item.kind == "tensor")

    @property
    def scalars(self) -> tuple[str, ...]:
        return tuple(name for name in self.parameters if name not in self.tensors)

    @property
    def result_count(self) -> int:
        return len(self.variants[0].results)

    @cached_property
    def deciding(self) -> tuple[str, ...]:
        """The arguments, tensors aside, that a shape or a branch depends on."""
        asked = (name for variant in self.variants for name in (*variant.choices, *variant.size_parameters))
        found = {name.rstrip("?").partition(" == ")[0] for name in asked}
        return tuple(name for name in self.scalars if name in found)

    @cached_property
    def reach(self) -> dict[str, list[int]]:
        """The outputs that a tensor's gradient may come from, for each that lacks it from some."""
        outputs = range(self.result_count + len(self.written))
        found = {
            name: [at for at in outputs if any(at in item.reach.get(name, ()) for item in self.variants)]
            for name in self.tensors
        }
        may_have = [
            name
            for name in self.tensors
            if any(name in item.tensors and item.tensors[name].is_leaf for item in self.variants)
        ]
        return {name: found[name] for name in may_have if len(found[name]) < len(outputs)}

    @cached_property
    def named_dtypes(self) -> list[str]:
        """Those of its tensors and results that are the same in every call."""
        values = [value for variant in self.variants for value in (*variant.tensors.values(), *variant.results)]
        return sorted({value.dtype.name for value in values if value.dtype.rule == "fixed"})

    @cached_property
    def needed_dtypes(self) -> list[str]:
        """Also those that it casts to on the way."""
        casts = (node for variant in self.variants for node in variant.forward.nodes if node.operation == "cast")
        inside = {node.dtype.name for node in casts if node.dtype.rule == "fixed" and not node.is_host}
        return sorted(inside.union(self.named_dtypes))

    @cached_property
    def multiplies(self) -> bool:
        return any(variant.multiplies for variant in self.variants)

    @property
    def is_exhaustive(self) -> bool:
        """Whether every call has a variant. An override may lack those in which an optional argument is absent."""
        return sum(2.0 ** -len(variant.choices) for variant in self.variants) == 1

    @property
    def attends(self) -> bool:
        return any(variant.trace.attends for variant in self.variants)

    def overlooked(self, variant: Variant) -> dict[str, str]:
        """Each flag that is tested only in the absence of a tensor which this variant has, with that tensor."""
        tests = {flag: [item.choices for item in self.variants if flag in item.choices] for flag in self.scalars}
        return {
            flag: tensor
            for flag, testing in tests.items()
            for tensor in variant.tensors
            if testing and all(choices.get(f"{tensor}?") is False for choices in testing)
        }

    def solved(self, variant: Variant) -> dict[str, Solution]:
        return solve(
            {name: self.declared[name] for name in variant.tensors if name in self.declared}, variant.size_parameters
        )
