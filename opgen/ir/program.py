"""A whole computation: the effects that its values end in, in the order in which they happen."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from opgen.ir.dtypes import BOOL
from opgen.ir.index import Axis, Index, Loaded, Symbol
from opgen.ir.node import TRUE, Buffer, Labels, Node, load, loads_of, outermost_binders, walk
from opgen.ir.products import Role
from opgen.ir.rewriting import Copy, rewrite


@dataclass(frozen=True)
class Store:
    """At each position along `axes` where `mask` holds, the element that `place` loads is set to `value`.

    The value is converted to the buffer's dtype. If `place` leaves out some of the axes, it is summed along those.
    """

    place: Node
    value: Node
    axes: tuple[Axis, ...]
    mask: Node = TRUE
    overwrites: bool = False  # whether an earlier store may have set the same elements of this version

    @property
    def buffer(self) -> Buffer:
        return self.place.detail  # type: ignore[no-any-return]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (*self.place.operands, self.mask, self.value)

    def mapped(self, function: Callable[[Node], Node]) -> Store:
        place = load(self.buffer, [function(operand).detail for operand in self.place.operands])
        return replace(self, place=place, value=function(self.value), mask=function(self.mask))


@dataclass(frozen=True)
class IndexCheck:
    """An index is out of range unless `condition` holds all along the axes."""

    condition: Node
    axes: tuple[Axis, ...]

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.condition,)

    def mapped(self, function: Callable[[Node], Node]) -> IndexCheck:
        return replace(self, condition=function(self.condition))


@dataclass(frozen=True)
class Sort:
    """`buffer` gets the positions that sort each row of `keys`. Of equal keys, the lower position comes first."""

    buffer: Buffer
    keys: Buffer
    descending: bool

    nodes = ()

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return (self.keys,)


@dataclass(frozen=True)
class Scatter:
    """Each row of `values` is added to the row of `buffer` that its key names, in float32 and in a fixed order.

    A row is the last `rank` dimensions. A key outside the buffer is skipped.
    """

    buffer: Buffer
    keys: Buffer
    values: Buffer
    rank: int
    accumulates: bool  # whether the buffer holds something already; otherwise all of it is written
    averages: Node  # whether each row gets the mean instead of the sum

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.averages,)

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return self.keys, self.values


@dataclass(frozen=True)
class Layout:
    """How a matrix unit walks some stores. A program takes one position along `batch`, and a tile along `rows`."""

    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    column: Axis  # of which it takes a tile too; or a sweep, one tile after another
    serial: tuple[Axis, ...] = ()  # that a sweep also sums along
    role: Role = Role.PLAIN  # of the product that a sweep walks

    @property
    def is_sweep(self) -> bool:
        return self.role is not Role.PLAIN

    @property
    def holds_heads(self) -> bool:
        """Whether a tile has all of the axes that scores are summed along."""
        return self.role is Role.SCORES

    def is_like(self, other: Layout) -> bool:
        return set(self.batch) == set(other.batch) and replace(self, batch=other.batch) == other


@dataclass(frozen=True)
class Slab:
    """Launches that run again and again, on `count` positions from `first` on, until they have covered `size`."""

    size: Index
    first: Symbol
    count: Symbol
    buffer: Buffer  # that holds one slab


@dataclass(frozen=True)
class Product:
    """Stores of what a matrix unit accumulates. Only a schedule makes these, and nothing rewrites them."""

    stores: tuple[Store, ...]
    layout: Layout
    part: Axis | None = None  # if any, a sweep sums only its share of the columns at each position along this
    slab: Slab | None = None

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self.roots)

    @property
    def roots(self) -> list[Node]:
        return roots_of(self.stores)

    @cached_property
    def totals(self) -> list[Node]:
        """What it accumulates. A maximum that sums are shifted by comes before them."""
        outer = outermost_binders(self.roots)
        maxima = [node for node in walk(outer) if node.operation == "amax"]
        return list(dict.fromkeys([*maxima, *outer]))

    @property
    def reads(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(buffer for store in self.stores for buffer in reads_of(store)))


Fusable = Store | IndexCheck  # these are made of nodes alone, so a rewrite reaches them and a nest can join them
Effect = Fusable | Sort | Scatter | Product


def roots_of(effects: Iterable[Effect]) -> list[Node]:
    return [node for effect in effects for node in effect.nodes]


def reads_of(effect: Effect) -> list[Buffer]:
    if isinstance(effect, Sort | Scatter | Product):
        return list(effect.reads)
    return sorted(
        {node.detail for node in loads_of(effect.nodes)}, key=lambda item: (item.name, item.role, item.version)
    )


def writes_of(effect: Effect) -> list[Buffer]:
    if isinstance(effect, Product):
        return [store.buffer for store in effect.stores]
    return [] if isinstance(effect, IndexCheck) else [effect.buffer]


def buffers_of(effects: Iterable[Effect]) -> list[Buffer]:
    return [buffer for effect in effects for buffer in (*reads_of(effect), *writes_of(effect))]


class HasEffects:
    """A program, or a part of one."""

    effects: Sequence[Effect]

    @property
    def roots(self) -> list[Node]:
        return roots_of(self.effects)

    @cached_property
    def nodes(self) -> list[Node]:
        return walk(self.roots)

    @property
    def stores(self) -> list[Store]:
        return [effect for effect in self.effects if isinstance(effect, Store)]

    @property
    def places(self) -> list[Node]:
        """Each load, and then where each store goes."""
        return [*(node for node in self.nodes if node.is_load), *(store.place for store in self.stores)]

    @property
    def written(self) -> list[Buffer]:
        """Once for each effect that writes it."""
        return [buffer for effect in self.effects for buffer in writes_of(effect)]


@dataclass(frozen=True, eq=False)
class Program(HasEffects):
    effects: tuple[Effect, ...]
    labels: Labels
    copies: Mapping[Node, Copy] = field(default_factory=dict)  # as the front end has made them; no rewrite keeps these

    def rewritten(self, rule: Callable[[Node], Node], only: Container[Node] | None = None) -> Program:
        labels = dict(self.labels)
        roots = roots_of(item for item in self.effects if not isinstance(item, Product))
        found = rewrite(roots, rule, labels, only).__getitem__
        effects = (item.mapped(found) if isinstance(item, Fusable) else item for item in self.effects)
        return Program(tuple(effects), labels)

    def pruned(self) -> Program:
        """Without what is written to a temporary buffer that nothing reads."""
        kept: list[Effect] = []
        needed: set[Buffer] = set()
        seen: set[Node] = set()
        for effect in reversed(self.effects):
            if isinstance(effect, IndexCheck) or any(
                item.role != "temporary" or item in needed for item in writes_of(effect)
            ):
                kept.append(effect)
                nodes = walk(effect.nodes, lambda node: () if node in seen else node.operands)
                needed.update(getattr(effect, "reads", ()), (node.detail for node in nodes if node.is_load))
                seen.update(nodes)
        return Program(tuple(reversed(kept)), self.labels)

    def verify(self) -> None:
        """Raises AssertionError for a program that no backend could be asked to make sense of."""
        for node in self.nodes:
            values = node.operands[1:] if node.operation == "where" else node.operands
            if node.operation not in ("index", "load", "exact_power", "dot") and not node.is_host:
                held = {operand.dtype for operand in values}
                assert len(held) <= 1 or all(dtype.is_either for dtype in held), f"{node} mixes {held}"
            assert node.operation != "where" or node.operands[0].dtype is BOOL, f"{node} chooses by no condition"
            assert not node.is_load or len(node.operands) == len(node.detail.sizes), f"{node} has the wrong rank"
        for effect in self.effects:
            free = frozenset().union(*(node.axes for node in effect.nodes))
            assert free <= set(getattr(effect, "axes", ())), f"{effect} does not walk all its axes"


def memory_order(axes: Iterable[Axis], roots: Sequence[Node]) -> tuple[Axis, ...]:
    """The axes from outermost to innermost, going by the buffers that these values read."""
    depths: dict[Axis, list[float]] = {axis: [] for axis in axes}
    for node in loads_of(roots):
        for depth, at in enumerate(reversed(node.positions)):
            for axis in at.axes.intersection(depths):
                is_loaded = any(isinstance(atom, Loaded) for atom in at.atoms)
                depths[axis].append(depth + 0.5 * (is_loaded or ((axis,), 1) not in at.terms))

    def outward(axis: Axis) -> tuple[float, float, str, int]:
        return -max(depths[axis], default=-1), -sum(depths[axis]), str(axis.size), axis.ordinal

    return tuple(sorted(depths, key=outward))


def whole(buffer: Buffer, axes: Sequence[Axis | None]) -> Node:
    """A load of each element. None stands for a dimension of size 1."""
    return load(buffer, [0 if axis is None else axis for axis in axes])


def sizes_of(axes: Iterable[Axis]) -> tuple[Index, ...]:
    return tuple(axis.size for axis in axes)
