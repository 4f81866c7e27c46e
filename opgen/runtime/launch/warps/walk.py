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
from collections.abc import Iterable, Sequence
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
    def __init__(self, nest: Nested, positions: Sequence[int], gap: int) -> None:
        """A tensor whose lanes are at most `gap` bytes apart counts as running along them."""
        self._gap = gap
        self.frame, self.lanes, self.reads, self.positions = nest.frame, nest.lanes, nest.reads, positions
        outer, letters = nest.outer, nest.letters
        self.letters = {**letters, **{slot.own: walk for slot, walk in letters.items() if slot.own}}
        self.tensors = [slot for slot in letters if slot.is_wanted]
        dimensions = (item for axis, size in enumerate(outer) for item in self._along(axis, size))
        self.dimensions = merged([item for item in dimensions if item.size != 1])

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
        return [slot for slot in self.along_lanes if self.elements(slot) * _MINOR > count(self.dimensions)]

    @cached_property
    def tall(self) -> Dimension | None:
        """The dimension along which some stream runs through memory, if it does not along the lanes."""
        if self.columns == 1 and self.dimensions:
            return self.dimensions[-1]
        for slot in (slot for slot in self.streams if self.lane_stride(slot) * slot.stored.itemsize > self._gap):
            stepping = (item for item in self.dimensions if 0 < item.steps[slot] < self.lane_stride(slot))
            if found := min(stepping, key=lambda item: item.steps[slot], default=None):
                return found
        return None

    def shared(self, least: int) -> Dimension | None:
        """A dimension along which a tensor of at least so many bytes is read again and again."""
        large = [
            slot for slot in self.along_lanes if self.elements(slot) * self.columns * slot.stored.itemsize >= least
        ]
        repeats = (item for item in self.dimensions for slot in large if not item.steps[slot])
        return None if any("b" in self.letters[slot] for slot in large) else next(repeats, None)

    def arranged(
        self, rows: Sequence[Dimension] | None, innermost: Dimension | None, first: Dimension | None
    ) -> tuple[list[Dimension], list[Dimension]]:
        """The dimensions that tiles walk, and those that the lines of a tile walk. Both are outermost first.

        The lines take `rows` if that is given. Otherwise they take all but the one that tiles should walk `first`.
        """
        dimensions = sorted(self.dimensions, key=lambda item: item is innermost)
        lines = [item for item in dimensions if (item in rows if rows else item is innermost or item is not first)]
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
