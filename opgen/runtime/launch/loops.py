"""The constants of a nest's loops, on any chip: the widths of its lanes, and the turns that cover a call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..recipes.strides import Shape
from ..target import Tiling, Unsupported
from .launcher import index_type, power_of_two, power_within, tiles
from .nests import Kernels

PARTIAL_SUMS = 512  # enough programs to fill a chip whose size is not known
_SMALLEST_TILE = 16  # that any plan of memory allows


class Rows(NamedTuple):
    total: int
    tiles: int
    height: int  # of a tile
    programs: int  # that share the tiles


def loop_constants(
    rows: Rows, lanes: Shape, widths: Sequence[int], sharing: int, takes_a_turn: bool, farthest: int
) -> dict[str, Any]:
    """A kernel's tile, its turns and the type of its offsets. `sharing` programs take turns along each lane."""
    # Triton drops a loop whose count is 1, and with it the registers that it would hoist values into.
    turns = tiles(rows.tiles, rows.programs)
    constants, reaches = {"turns": turns, "ROWS": rows.height}, [farthest, turns * rows.programs * rows.height]
    for place, (size, width) in enumerate(zip(lanes, widths, strict=True)):
        suffix = f"_{place + 1}" if place else ""
        column_turns = max(tiles(tiles(size, width), sharing), int(takes_a_turn))
        constants |= {f"COLUMNS{suffix}": width, f"column_turns{suffix}": column_turns}
        reaches += [column_turns * sharing * width, rows.total * size]
    return constants | {"INDEX": index_type(max(reaches), rows.height * max(widths, default=1))}


def lane_widths(kernels: Kernels, tiling: Tiling, lanes: Shape, width: int, in_passes: bool) -> list[int]:
    """Of a tile that is `width` wide where it cuts a lane."""
    if kernels.pointwise:
        return [width] * len(lanes)
    widths = []
    for place, size in enumerate(lanes):
        is_cut = in_passes and place not in kernels.whole_lanes
        widths.append(power_within(max(min(size, width), 1)) if is_cut else power_of_two(size))
        if widths[-1] > max(tiling.capacity, tiling.block, _SMALLEST_TILE):
            raise Unsupported(f"a tile holds no `topk` of {size}; write `sort`, and slice its results")
    return widths
