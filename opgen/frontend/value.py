"""A tensor of a formula: a node, and what torch would say of its shape and dtype."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from opgen.ir.dtypes import Dtype
from opgen.ir.index import ONE, Axis, Index
from opgen.ir.node import TRUE, Node
from opgen.ir.program import Store

# A dimension of an argument that no declaration names: its place from the end, or None for all that lead.
Source = tuple[str, int | None]
Adjoint = Callable[[Node], Node]  # from a value's gradient to an operand's, each in float32 along its own axes


def passed_on(gradient: Node) -> Node:
    """The adjoint of what changes no value."""
    return gradient


class FormulaError(Exception):
    """The text is valid Python, but means nothing or cannot be a kernel. The interpreter adds where."""


@dataclass(frozen=True)
class Dimension:
    """Undeclared dimensions that meet share one size, and a call stretches those of them that are 1."""

    size: Index
    axis: Axis | None  # None if the size is 1 in every call
    sources: frozenset[Source] = frozenset()  # if any, torch's size is what these alone broadcast to
    is_optional: bool = False  # whether a tensor of a lower rank would leave it out

    @property
    def is_leading(self) -> bool:
        """One of the few that a launch folds any number of leading dimensions into."""
        return any(place is None for _, place in self.sources)


UNIT = Dimension(ONE, None)


class Strength(IntEnum):
    """How much say a value has in promotion."""

    NUMBER = 0
    WEAK = 1  # a condition, or made of conditions and numbers
    TENSOR = 2


@dataclass(frozen=True)
class View:
    """How one value is read from another."""

    dimensions: tuple[Dimension, ...]
    positions: Mapping[Axis, Index]  # of the old axes, in the new ones
    inverse: Mapping[Axis, Index] | None  # of the new axes that are no repetition; None if data decides
    covers: Node = TRUE  # along the old axes: whether an element is in the view


@dataclass(eq=False)
class Storage:
    """What a value and its views share, so that each sees a write to any."""

    argument: str = ""
    kin: list[Storage] = field(default_factory=list)  # that are one in some calls, as `x` and `x.float()` are
    is_doubtful: bool = False  # whether one of those has been written
    current: Value | None = None  # since it was first written
    pending: list[Store] = field(default_factory=list)  # writes to the argument that no load needs yet
    version: int = 0


@dataclass(frozen=True)
class Selection:
    """The rows that a mask picks. The others are still there, and count for nothing."""

    condition: Node
    axes: frozenset[Axis]


@dataclass(frozen=True, eq=False)
class Value:
    node: Node  # in the dtype that it was loaded in or rounded to, or else in the one that arithmetic holds it in
    dimensions: tuple[Dimension, ...]
    dtype: Dtype
    strength: Strength = Strength.TENSOR
    arguments: frozenset[str] = frozenset()  # the tensors that it depends on
    operands: tuple[tuple[Value, Adjoint], ...] = ()  # those that a gradient flows to
    is_leaf: bool = False
    selection: Selection | None = None
    storage: Storage = field(default_factory=Storage)
    base: Value | None = None  # that `views` lead from
    views: tuple[View, ...] = ()

    @property
    def is_differentiable(self) -> bool:
        return self.is_leaf or bool(self.operands)

    @property
    def hidden(self) -> int:
        """How many of its dimensions stand for the leading ones."""
        return sum(dimension.is_leading for dimension in self.dimensions)

    @property
    def explicit(self) -> tuple[Dimension, ...]:
        return self.dimensions[self.hidden :]

    @property
    def leading(self) -> frozenset[str]:
        """The tensors whose leading dimensions broadcast to its own."""
        return frozenset(name for name, _ in self.dimensions[0].sources) if self.hidden else frozenset()

    @property
    def axes(self) -> tuple[Axis, ...]:
        return axes_of(self.dimensions)


def axes_of(dimensions: tuple[Dimension, ...]) -> tuple[Axis, ...]:
    return tuple(dimension.axis for dimension in dimensions if dimension.axis)


Number = int | float
Operand = Value | Number
