"""The second stage of a gradient that is summed over rows: one launch, where torch would sum and then round."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from ..target import Target, Tiling
from .launcher import Launch, index_type, power_of_two, tile_shape, tiles

_WIDTH = 16  # narrow, so that even a short row is shared among several programs


@triton.jit  # type: ignore[untyped-decorator]
def add_partial_sums(  # type: ignore[no-untyped-def]
    sums_pointer, out_pointer, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr
):
    for column_tile in range(tl.program_id(0), tl.cdiv(columns, COLUMNS), tl.num_programs(0)):
        column = tl.full([], column_tile, INDEX) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        lanes = tl.zeros([ROWS, COLUMNS], tl.float32)
        for row_tile in range(tl.cdiv(rows, ROWS)):
            row = tl.full([], row_tile, INDEX) * ROWS + tl.arange(0, ROWS)[:, None]
            mask = (row < rows) & (column < columns)
            sums = tl.load(sums_pointer + row * columns + column, mask=mask)
            lanes += tl.where(mask, sums, 0.0)
        tl.store(out_pointer + column, tl.sum(lanes, axis=0)[None, :], mask=column < columns)


def plan_total(
    target: Target, tiling: Tiling, device: torch.device, rows: int, columns: int
) -> Callable[[torch.Tensor, torch.Tensor], object]:
    """A function that adds the rows of its first argument into its second. Both are dense."""
    if target.lacks("masked_sum") or not rows * columns:
        return lambda sums, total: total.detach().view(-1).copy_(sums.sum(0))
    # A wide row keeps the chip busy even with wide tiles, which read longer runs.
    widest = _WIDTH if columns < _WIDTH * 1024 else 8 * _WIDTH
    if not tiling.elements_per_warp:  # a few large cores gain nothing from many tiles that are mostly empty
        widest = max(widest, tiling.block // power_of_two(rows))
    height, width = tile_shape(tiling.block, rows, columns, widest)
    constants = {"ROWS": height, "COLUMNS": width, "INDEX": index_type((rows + height) * columns, width)}
    return Launch(
        add_partial_sums, tiling, device, (min(tiles(columns, width), tiling.programs),), (rows, columns), constants
    )
