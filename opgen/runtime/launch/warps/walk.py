"""The rows of a launch as dimensions in memory, which its tiles may walk in any order. `layout.py` is the other side.

A plan gives each tensor a letter for each of its dimensions:

| Letter  | The position there is                                                               |
|---------|-------------------------------------------------------------------------------------|
| a digit | that of the outer axis with this number. Such strides go to the kernel as one tuple |
| `c`     | along a lane, and `layout.load` reads the tensor                                    |
| `C`     | along a lane                                                                        |
| `u`     | along a lane, with a stride that the kernel knows to be 1                           |
| `j`     | part of that along the last dimension, which runs over this one too                 |
| `b`     | any other                                                                           |
| `-`     | 0                                                                                   |
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import triton.language as tl

from ...programs.frame import Slot
from ...recipes.strides import dense_strides, merge, reach
from ..launcher import divisor
from ..nests import Nested

_LANE = "cCuj"
_MINOR = 8  # a tensor with so many times fewer elements than another decides nothing
_LONGEST_TURN = 2  # sectors

Pair = tuple[Any, ...]
Walker = Slot | int  # a tensor, or the position along the outer axis with this number


@dataclass(eq=False)
class Dimension:
    size: int
    steps: dict[Walker, int]


def pair_of(number: int, largest: int = 1) -> Pair:
    """As `layout.number` reads it. The kernel learns what divides it, up to `largest`."""
    return tl.constexpr(2 * divisor(largest, number)), 2 * number + 1


def stride_pair(stride: int, largest: int = 1) -> Pair:
    return (tl.constexpr(int(stride)),) if stride <= 1 else pair_of(stride, largest)


def count(dimensions: Iterable[Dimension]) -> int:
    return math.prod(dimension.size for dimension in dimensions)


class Walk:
    def __init__(self, nest: Nested, positions: Sequence[int], gap: int, sector: int) -> None:
        """A tensor whose lanes are at most `gap` bytes apart counts as running along them. Memory hands out sectors."""
        self.sector = sector
        self.frame, self.lanes, self.reads, self.positions = nest.frame, nest.lanes, nest.reads, positions
        outer, letters = nest.outer, nest.letters
        self.letters = {**letters, **{slot.own: walk for slot, walk in letters.items() if slot.own}}
        self.tensors = [slot for slot in letters if slot.is_wanted]
        dimensions = (item for axis, size in enumerate(outer) for item in self._along(axis, size))
        self.dimensions = merged([item for item in dimensions if item.size != 1])
        # Without a lane, the results choose the order.
        large = self.streams if self.columns > 1 else sorted(self._large, key=lambda slot: slot in self.reads)
        crossing = [slot for slot in large if self._closer(slot)]
        far = [slot for slot in crossing if self.lane_stride(slot) * slot.stored.itemsize > gap]
        self.directions = 1  # in which tensors run through memory, beside that of the lanes
        self.close = self._gather(far or crossing)
        self.tall = self.close[0] if self.close and (far or self.columns == 1) else None

    def _along(self, axis: int, size: int) -> list[Dimension]:
        unfolded = {slot for slot, walk in self.letters.items() if slot.inner and walk[slot.compound] == str(axis)}
        sizes = self.frame.unfolded if unfolded else (size,)
        strides: dict[Walker, int] = {other: int(other == axis) for other in self.positions}
        for slot, walk in self.letters.items():
            strides[slot] = sum(step for step, letter in zip(slot.strides, walk, strict=False) if letter == str(axis))
        return [
            Dimension(
                part,
                {key: stride * dense for key, stride in strides.items()} | {slot: slot.inner[at] for slot in unfolded},
            )
            for at, (part, dense) in enumerate(zip(sizes, dense_strides(sizes), strict=True))
        ]

    @property
    def columns(self) -> int:
        return max(self.lanes, default=1)

    def lane_stride(self, slot: Slot) -> int:
        """The shortest, or 0 if it is the same all along the lanes."""
        dimensions = zip(slot.sizes, slot.strides, self.letters[slot], strict=False)
        return min((step for size, step, letter in dimensions if letter in _LANE and step and size != 1), default=0)

    def other_strides(self, slot: Slot) -> list[list[int]]:
        """Those that the kernel takes one by one. Joined dimensions that do not merge have sizes between theirs."""
        letters = self.letters[slot]
        strides = slot.strides or (0,) * len(letters)
        found = [[step] for step, letter in zip(strides, letters, strict=True) if letter in "cCb"]
        if "j" in letters and letters[-1] != "u" and all(slot.sizes):
            dimensions = merge(slot.sizes, range(letters.index("j"), len(letters)), [strides])
            found[-1] = [number for size, (step,) in reversed(dimensions) for number in (step, size)][:-1] or [0]
        return found

    @cached_property
    def along_lanes(self) -> list[Slot]:
        return [slot for slot in self.tensors if self.lane_stride(slot)]

    def elements(self, slot: Slot) -> int:
        """Of a column of it."""
        if "b" in self.letters[slot]:
            return count(self.dimensions)
        return count(item for item in self.dimensions if item.steps[slot])

    @cached_property
    def streams(self) -> list[Slot]:
        """The tensors that make up the traffic."""
        return [slot for slot in self.along_lanes if slot in self._large]

    @cached_property
    def _large(self) -> list[Slot]:
        return [slot for slot in self.tensors if self.elements(slot) * _MINOR > count(self.dimensions)]

    def _closer(self, slot: Slot) -> list[Dimension]:
        """Those along which it takes shorter steps than along the lanes, the shortest first."""
        stepping = sorted((item for item in self.dimensions if item.steps[slot]), key=lambda item: item.steps[slot])
        return [item for item in stepping if self.columns == 1 or item.steps[slot] < self.lane_stride(slot)]

    def _gather(self, crossing: Sequence[Slot]) -> list[Dimension]:
        """Makes those dimensions innermost along which rows are neighbours in memory, and gives them innermost first.

        If two tensors run in different directions, the first fills only a sector before the second has its turn.
        """
        close = self._closer(crossing[0]) if crossing else []
        if any(self._closer(slot)[0] is not close[0] for slot in crossing):
            first = min(crossing, key=self._hindrance)
            second = next(slot for slot in crossing if self._closer(slot)[0] is not self._closer(first)[0])
            self.directions, own = 2, [self._cut(item, rows) for item, rows in self._in_sector(first)]
            close = list(dict.fromkeys([*own, *self._closer(second), *self._closer(first)]))
        self.dimensions = [*(item for item in self.dimensions if item not in close), *reversed(close)]
        return close

    def _in_sector(self, slot: Slot) -> Iterator[tuple[Dimension, int]]:
        """The dimensions that fill a sector of it, and the rows of each. Only a multiple of those can be cut."""
        rows = max(self.sector // slot.stored.itemsize, 1)
        for item in self._closer(slot):
            yield item, (taken := item.size if item.size % rows else rows)
            if (rows := -(-rows // taken)) == 1:
                return

    def _hindrance(self, slot: Slot) -> int:
        """Rows that go on for sectors leave the other tensor single elements, which are worse to store than to load."""
        size = math.prod(rows for _, rows in self._in_sector(slot)) * slot.stored.itemsize
        return 0 if size <= _LONGEST_TURN * self.sector else 1 + (slot in self.reads)

    def _cut(self, item: Dimension, rows: int) -> Dimension:
        """It keeps so many, and a new dimension outside it takes the rest."""
        if item.size > rows:
            outer = Dimension(item.size // rows, {key: step * rows for key, step in item.steps.items()})
            self.dimensions.insert(self.dimensions.index(item), outer)
            item.size = rows
        return item

    @property
    def stores_are_tall(self) -> bool:
        return any(slot not in self.reads and self._closer(slot) for slot in self.streams)

    def shared(self, least: int) -> Dimension | None:
        """A dimension along which a tensor of at least so many bytes is read again and again."""
        large = [slot for slot in self.along_lanes if self.elements(slot) * self.columns * self._cost(slot) >= least]
        repeats = (item for item in self.dimensions for slot in large if not item.steps[slot])
        return None if any("b" in self.letters[slot] for slot in large) else next(repeats, None)

    def _cost(self, slot: Slot) -> int:
        """The bytes that are fetched for an element. Only a tall tile uses those between its columns."""
        return min((1 if self.tall else self.lane_stride(slot)) * slot.stored.itemsize, self.sector)

    def arranged(
        self, rows: Sequence[Dimension] | None, shared: Dimension | None, spans: bool
    ) -> tuple[list[Dimension], list[Dimension]]:
        """The dimensions that tiles walk, and those that the lines of a tile walk. Both are outermost first.

        The lines take `rows` if that is given. Otherwise the `shared` one comes first, in a tile that `spans` it.
        """
        shared = None if shared in self.close else shared
        innermost = shared if spans and not self.tall else None
        dimensions = sorted(self.dimensions, key=lambda item: item is innermost)
        lines = [item for item in dimensions if (item in rows if rows else item is innermost or item is not shared)]
        walkers: list[Walker] = [*self.letters, *self.positions]
        return [item for item in dimensions if item not in lines], lines or [Dimension(1, dict.fromkeys(walkers, 0))]

    def farthest(self) -> int:
        def of(slot: Slot) -> int:
            return reach(slot.sizes, slot.strides) + (reach(self.frame.unfolded, slot.inner) if slot.inner else 0)

        return max(map(of, self.tensors), default=0)


def merged(dimensions: Iterable[Dimension]) -> list[Dimension]:
    found: list[Dimension] = []
    for item in dimensions:
        joins = found and all(found[-1].steps[key] == step * item.size for key, step in item.steps.items())
        found.append(Dimension(found.pop().size * item.size, item.steps) if joins else item)
    return found
