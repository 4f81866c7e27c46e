"""The second stage of a gradient that is summed over rows: one launch, where torch would sum and then round."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from ..recipes.formula import Operand
from ..recipes.strides import dense_strides
from ..target import Target, Tiling
from .launcher import Launch, index_type, stored_dtype, tile_shape, tiles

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


def plan_total(target: Target, tiling: Tiling, sums: Operand, like: Operand) -> Callable[[torch.Tensor], torch.Tensor]:
    """A function from the partial `sums` to their total, in the shape of `like`."""
    if target.lacks("masked_sum"):
        return lambda tensor: tensor.sum(0).view(like.shape)
    rows, columns = sums.shape
    dtype = torch.float32 if like.dtype == torch.float64 else stored_dtype(target, like.dtype)
    out = Operand(like.shape, dense_strides(like.shape), dtype, sums.device)
    # A wide row keeps the chip busy even with wide tiles, which read longer runs.
    height, width = tile_shape(tiling.block, rows, columns, _WIDTH if columns < _WIDTH * 1024 else 8 * _WIDTH)
    constants = {"ROWS": height, "COLUMNS": width, "INDEX": index_type((rows + height) * columns, width)}
    grid = (min(tiles(columns, width), tiling.programs),)
    launch = Launch(add_partial_sums, tiling, sums.device, grid, (rows, columns), constants)

    def total(tensor: torch.Tensor) -> torch.Tensor:
        launch(tensor, result := out.empty())
        return result

    return total
