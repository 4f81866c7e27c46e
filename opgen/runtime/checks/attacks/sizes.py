"""Sizes on both sides of each limit of the platform's plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from ...target import Target
from .attack import Attack
from .base import Axis, Base, Sizes

FEW_PROGRAMS = 3  # in the place of the plan's, so that a small call makes each program loop

_USUAL_LIMIT = 4096  # of a tile or a grid, where the plan gives none that a case can reach
_SHORTEST_LONG_ROW = 1 << 14
_WIDTHS = (1, 2, 12, 64, 96, 256, 257, 1030, 1536)
_HEIGHTS = (1, 67, 130)
_LARGE = 1 << 17  # elements
_TALL = 200_003
_MOST_WORK = 1 << 19


@dataclass(frozen=True)
class Limits:
    tiles: Sequence[int]  # from the least
    programs: int
    is_planned: bool

    @classmethod
    def of(cls, target: Target) -> "Limits":
        tilings = [tiling for tiling in (target.tiling, target.backward_tiling) if tiling]
        sizes = {size for tiling in tilings for size in (tiling.block, tiling.capacity, tiling.longest_sweep) if size}
        programs = max((tiling.programs for tiling in tilings), default=_USUAL_LIMIT)
        return cls(sorted(sizes) or [_USUAL_LIMIT], min(programs, _USUAL_LIMIT), bool(tilings))


def grown(base: Base, others: Sizes, axis: Axis, size: int) -> Attack:
    """The axis gets `size`, or less where the reference would take too much memory."""
    while base.work({**others, axis: size}) > _MOST_WORK and size > axis.size:
        size = size // 2 | 1
    return base.resized({**others, axis: size})


def _filled(base: Base, width: int, elements: int, height: int = 0) -> Attack:
    """Rows of that width, enough for so many elements. `height` picks the axis that counts them."""
    last, *others = base.axes
    if not others:
        return grown(base, {}, last, elements | 1)
    axis = others[height % len(others)]
    sizes = {**base.compact, last: width, axis: 1}
    return grown(base, sizes, axis, max(int(elements / base.work(sizes)), 2 * FEW_PROGRAMS) | 1)


def of_widths(bases: Sequence[Base], limits: Limits) -> Iterator[Attack]:
    longest = max(2 * limits.tiles[-1], _SHORTEST_LONG_ROW) + 37
    widths = [*_WIDTHS, *(tile + step for tile in limits.tiles for step in (0, 1)), longest]
    for width, base in zip(widths, cycle(bases)):
        others = base.compact if width <= max(_WIDTHS) else base.thin | dict.fromkeys(base.axes[1:2], 2)
        yield grown(base, others, base.axes[0], width).named("width")


def of_heights(bases: Sequence[Base], limits: Limits) -> Iterator[Attack]:
    heights = dict.fromkeys([*_HEIGHTS, limits.programs + 3, limits.tiles[-1] + 5])
    wanted = [(position, height) for position in range(1, len(bases[0].axes)) for height in heights]
    for (position, height), base in zip(wanted, cycle(bases)):
        for axis in base.axes[position : position + 1]:
            others = base.thin if height > max(_HEIGHTS) else base.compact | {base.axes[0]: 20}
            yield grown(base, others, axis, height).named("height")
    past_the_grid = limits.programs * limits.tiles[-1] * 9 // 8
    yield _filled(bases[-1], 515, past_the_grid if _LARGE < past_the_grid < _MOST_WORK else _LARGE + 999).named("large")


def of_tables(base: Base) -> Iterator[Attack]:
    """Indices that 16 bits cannot hold."""
    integers = [item for name, item in base.case.tensors.items() if name not in base.case.floating]
    for axis in base.axes:
        if any(item["range"][1] == axis.size for item in integers):
            others = base.shrunk(base.thin | dict.fromkeys(base.axes[:1], 2))
            picks = [size for item in integers for size in item["shape"]]
            yield grown(base, {key: size for key, size in others.items() if key.size not in picks}, axis, _TALL).named(
                "table"
            )


def of_turns(bases: Sequence[Base], limits: Limits) -> Iterator[Attack]:
    """More tiles than programs, along the rows and along the columns, with some left over for the last turn."""
    tile, widest = limits.tiles[0], limits.tiles[-1]
    shapes = [(33, 4 * tile), (tile // 2 - 3, 5 * tile), (widest + 9, 0)]
    for index, ((width, elements), base) in enumerate(zip(shapes, cycle(bases))):
        attack = _filled(base, width, elements, index) if elements else long_rows(base, limits)
        yield replace(attack, programs=FEW_PROGRAMS if limits.is_planned else None).named("turns")
    base = bases[-1]
    # Even half of the first row needs more turns. In the second, programs to spare share its rows out unevenly.
    for rows, width, programs in (
        (2, (2 * FEW_PROGRAMS + 1) * widest + 5, FEW_PROGRAMS),
        (7, widest + 9, 2 * (widest // tile + 1)),
    ):
        attack = grown(base, base.thin | dict.fromkeys(base.axes[1:2], rows), base.axes[0], width)
        yield replace(attack, programs=programs if limits.is_planned else None).named("turns")


def long_rows(base: Base, limits: Limits) -> Attack:
    """A few rows, each longer than any tile."""
    others = base.thin | dict(zip(base.axes[1:], (FEW_PROGRAMS + 1, 2), strict=False))
    return grown(base, others, base.axes[0], limits.tiles[-1] + 41)


def many_rows(base: Base) -> Attack:
    """Small, but with a row for each of many kinds of value."""
    if not base.axes:
        return base.case
    last, *others = base.axes
    apart = {axis: size for axis, size in base.compact.items() if set(axis.sizes).isdisjoint(base.leading_shape)}
    sizes = {**base.thin, **apart, last: 20, others[0]: 61} if others else {last: 509}
    return attack if base.run(attack := base.resized(sizes)) else base.case
