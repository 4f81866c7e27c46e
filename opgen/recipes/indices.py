"""The values that an integer tensor may hold where a formula takes them as positions."""

from bisect import bisect_left
from collections.abc import Mapping
from contextlib import suppress

from opgen.ir.dtypes import BOOL
from opgen.ir.functions import FUNCTIONS
from opgen.ir.index import Atom, Axis, Index, Loaded, index
from opgen.ir.node import COMPARISONS, Node, uncast, walk
from opgen.ir.program import IndexCheck
from opgen.recipes.sizing import Sizes, Sizing


def _computed_from(node: Node) -> tuple[Node, ...]:
    return () if node.is_load else node.operands


def _wraps(node: Node) -> bool:
    """Whether it is the `where(at < 0, at + size, at)` by which a negative index counts from the end."""
    match node:
        case Node("where", [Node(_, [tested, *_]), Node(_, [moved, *_]), kept]):
            return tested is moved is kept
    return False


class Indices:
    """One tensor's. A value is valid if the formula's own checks pass when every index has it."""

    def __init__(self, sizing: Sizing, name: str) -> None:
        self.sizing, self.name = sizing, name
        self.use = sizing.trace.index_uses.get(name)
        program = sizing.variant.forward
        conditions = [effect.condition for effect in program.effects if isinstance(effect, IndexCheck)]
        self._checks = [node for node in conditions if any(map(self._is_own, walk([node], _computed_from)))]
        wrapping = {node.operands[0] for node in program.nodes if _wraps(node)}
        tests = [node for node in program.nodes if node.operation in COMPARISONS and node not in wrapping]
        sides = [node.operands[::step] for node in tests for step in (1, -1)]
        self._compared = [uncast(other) for own, other in sides if self._is_own(own)]
        # A length is compared with each position, as in `arange(n) < lengths[:, None]`.
        self._walked = [node for node in self._compared if node.operation == "index" and node.axes]

    @property
    def is_bounded(self) -> bool:
        return bool(self.use or self._walked)

    @property
    def is_distinct(self) -> bool:
        return bool(self.use and self.use.is_distinct)

    @property
    def rivals(self) -> Index:
        """How many of its elements in a row must differ. Under `scatter_`, each row has places of its own."""
        places = [store.place for store in self.sizing.variant.forward.stores]
        whole, last = self.sizing.elements(self.name), self.sizing.dimensions[self.name][-1:]
        for place in places:
            loads = [node for node in walk(place.operands, _computed_from) if node.is_load and self._is_own(node)]
            kept = {at.atom for at in place.positions}
            if any(at.axes and at.atom not in kept for node in loads for at in node.positions[:-1]):
                return whole
        return last[0] if last else whole

    def _is_own(self, node: Node) -> bool:
        return uncast(node).is_load and uncast(node).detail.name == self.name

    def bounds(self, sizes: Sizes, scalars: Mapping[str, float]) -> tuple[int, int]:
        """From the least valid value that is not negative, up to but not including the first after it that is not."""
        if not self.use:
            return 0, int(self._value(self._walked[0], sizes, scalars, 0, at_end=True)) + 2
        size = self.sizing.plain(self.use.size).evaluate(sizes)
        starts = (value for value in (0, 1, 2, *self.markers(sizes, scalars)) if value >= 0)
        low = next((value for value in starts if self.is_valid(value, sizes, scalars)), 0)
        far = range(low, low + 2 * self.sizing.work(sizes) + 2)
        count = bisect_left(far, True, key=lambda value: not self.is_valid(value, sizes, scalars))
        if count == len(far):  # it is clamped, masked or taken modulo the size
            count = size if self.is_distinct else 2 * size
        return low, low + count

    def markers(self, sizes: Sizes, scalars: Mapping[str, float]) -> list[int]:
        """The valid values at and beside those that the formula compares it with, such as an index to ignore."""
        numbers = [int(self._value(node, sizes, scalars, 0)) for node in self._compared if node.is_host]
        near = dict.fromkeys(number + step for number in numbers for step in (0, -1))
        return [value for value in near if self.is_valid(value, sizes, scalars)]

    def is_valid(self, value: int, sizes: Sizes, scalars: Mapping[str, float]) -> bool:
        with suppress(ArithmeticError, ValueError, TypeError):
            return all(self._value(node, sizes, scalars, value, end) for node in self._checks for end in (False, True))
        return False

    def _value(self, root: Node, sizes: Sizes, scalars: Mapping[str, float], own: int, at_end: bool = False) -> float:
        """At the first position along every axis, or the last."""
        values: dict[Node, float] = {}

        def replacement(atom: Atom) -> Index | None:
            if isinstance(atom, Loaded):
                return index(int(values[atom.node]))
            return (atom.size - 1) * at_end if isinstance(atom, Axis) else None

        def number(at: Index) -> int:
            return self.sizing.plain(at.replace(replacement)).evaluate(sizes)

        for node in walk([root], _computed_from):
            operands = [values[operand] for operand in _computed_from(node)]
            match node.operation:
                case "load":
                    values[node] = own if node.detail.name in self.sizing.trace.index_uses else node.dtype is BOOL
                case "constant" | "parameter":
                    values[node] = node.detail if node.is_constant else scalars.get(node.detail, 1)
                case "index":
                    values[node] = number(node.detail)
                case "sum" | "cumsum":
                    values[node] = operands[0] * number(node.detail.size)
                case operation if operation in FUNCTIONS:
                    values[node] = FUNCTIONS[operation].evaluate(*operands)
                case operation:
                    values[node] = operands[0] if operands and operation != "top" else 0
        return values[root]
