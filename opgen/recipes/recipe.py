"""What every recipe provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from opgen.errors import SpecError, unknown
from opgen.frontend.formula import Formula
from opgen.spec.cases import CaseGroup
from opgen.spec.model import Spec
from opgen.spec.schema import Schema


@dataclass(frozen=True)
class ArgumentRole:
    """A part that an argument plays in a recipe."""

    types: tuple[str, ...]
    absent: str | None = None  # Python source for a role that no argument plays; None if one must


class Wishes(CaseGroup):
    """A group of a recipe's own whose sizes it may change to ones that fit, or leave out if there are none."""


@dataclass(frozen=True)
class CaseSketch:
    """What a group says of one case."""

    group: str
    is_wish: bool
    shape: Sequence[int] | None
    sizes: Mapping[str, int]
    usual: Mapping[str, int]  # the sizes that hold where a group gives none
    values: Mapping[str, object]  # of the arguments that are no tensors, as text

    @property
    def names(self) -> "Names":
        shape, sizes = list(self.shape or ()), {**self.usual, **self.sizes}
        return {name: [size] for name, size in sizes.items()} | {"leading": shape[:-1], "last": shape[-1:]}


Names = dict[str, list[int]]


class Recipe(ABC):
    """A recipe applied to one spec. Building it checks the spec, and raises SpecError."""

    name: ClassVar[str]
    adapts: ClassVar[bool] = False  # whether calls reach a kernel through the runtime class, which declines some
    hooks: tuple[str, ...] = ()  # the optional functions that an override's own reference defines
    rule: ClassVar[str] = "tolerance"
    roles: ClassVar[Mapping[str, ArgumentRole]] = {}
    formula: Formula | None = None  # what its generated kernels compute
    has_backward = True  # whether they differentiate it too
    gaps: ClassVar[tuple[str, ...]] = ()  # the missing features of a chip that its runtime class works round
    calls_delegates: ClassVar[bool] = False  # whether its host side passes a delegate other arguments than the call's
    delegate_gaps: ClassVar[tuple[str, ...]] = ()  # what it then works round, beside `gaps`

    def __init__(self, spec: Spec, schema: Schema, files: Mapping[str, str]) -> None:
        self.spec = spec
        self.schema = schema
        self.files = files  # the text of what is in `specs/<op>/`
        self._check_roles()

    @property
    def runtime(self) -> str:
        """Its module in `opgen_runtime.recipes`, and in camel case its class there."""
        return self.name

    @abstractmethod
    def case_groups(self) -> Sequence[CaseGroup]:
        """The cases that every operator of this recipe is tested on."""

    def bench_groups(self) -> Sequence[CaseGroup]:
        """What is timed if the spec has no `bench`. With none, that is its largest test case."""
        return ()

    def argument_defaults(self) -> Mapping[str, object]:
        """How to fill the arguments that a group of cases says nothing about, in the form of `cases.arguments`."""
        return {}

    def names(self, sketch: CaseSketch) -> Names | None:
        """What each name in a case's shapes, ranges and values stands for. None leaves the case out."""
        return sketch.names

    def runtime_arguments(self) -> Mapping[str, object]:
        """The literals that the recipe's class in the runtime is built from."""
        return {}

    def _require_all_played(self) -> None:
        if sorted(self.spec.roles.values()) != sorted(argument.name for argument in self.schema.arguments):
            raise SpecError(f"in the {self.name} recipe, each argument plays exactly one role", "roles")

    def _positions(self, *roles: str) -> dict[str, int]:
        """The position of the argument that plays each of these roles, if one does."""
        names = [argument.name for argument in self.schema.arguments]
        return {role: names.index(self.spec.roles[role]) for role in roles if role in self.spec.roles}

    def _by_argument(self, **by_role: object) -> dict[str, object]:
        return {self.spec.roles[role]: value for role, value in by_role.items() if role in self.spec.roles}

    def _group(self, name: str, shapes: object, dtypes: Sequence[str] = (), **by_role: object) -> CaseGroup:
        group = {"name": name, "shapes": shapes, "arguments": self._by_argument(**by_role)}
        return CaseGroup.model_validate(group | ({"dtypes": list(dtypes)} if dtypes else {}))

    def _check_roles(self) -> None:
        for role, name in self.spec.roles.items():
            if role not in self.roles:
                raise SpecError(unknown("role", role, self.roles), "roles", role)
            argument = self.schema.argument(name)
            if argument is None:
                raise SpecError(unknown("argument", name, (item.name for item in self.schema.arguments)), "roles", role)
            if argument.type.base + argument.type.suffix not in self.roles[role].types:
                wanted = " or ".join(self.roles[role].types)
                raise SpecError(f"the role `{role}` needs {wanted}, and `{name}` is {argument.type}", "roles", role)
        needed = [name for name, role in self.roles.items() if role.absent is None]
        if missing := [f"`{name}`" for name in needed if name not in self.spec.roles]:
            raise SpecError(f"`roles` must say which argument is {' and '.join(missing)}", "roles")
