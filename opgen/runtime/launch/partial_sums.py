"""The second stage of a gradient that is summed over rows: one launch, where torch would sum and then round."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

from collections.abc import Sequence

import torch
import triton
import triton.language as tl

from ..programs.frame import Slot
from ..target import Target, Tiling
from . import layout, threads
from .launcher import Launch, index_type, overlapping, power_of_two, tile_shape, tiles
from .nests import Step, Temporary

_WIDTH = 16  # narrow, so that even a short row is shared among several programs
_BUSY = 512  # programs
_MOST_TURNS = 4  # in which a program waits for memory, unless another launch could not share them out


@triton.jit
def add_partial_sums(
    sums_pointer, out_pointer, more_sums_pointer, more_out_pointer, rows, columns, row_turns,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr, AT_ONCE: tl.constexpr, OVERLAPS: tl.constexpr,
):  # fmt: skip
    """Of one tensor, or two of one shape. Each program along the grid's second axis gives one row."""
    if OVERLAPS:
        layout.follow(OVERLAPS)
    for column_tile in range(tl.program_id(0), tl.cdiv(columns, COLUMNS), tl.num_programs(0)):
        column = tl.full([], column_tile, INDEX) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        lanes = tl.zeros([ROWS, COLUMNS], tl.float32)
        more_lanes = tl.zeros([ROWS, COLUMNS], tl.float32)
        for turn in range(row_turns):
            row = (tl.program_id(1) * row_turns + tl.full([], turn, INDEX)) * ROWS + tl.arange(0, ROWS)[:, None]
            mask = (row < rows) & (column < columns)
            values = tl.load(sums_pointer + row * columns + column, mask=mask)
            if more_sums_pointer is not None:
                more_values = tl.load(more_sums_pointer + row * columns + column, mask=mask)
            if AT_ONCE:
                threads.after_loads(AT_ONCE)
            lanes += tl.where(mask, values, 0.0)
            if more_sums_pointer is not None:
                more_lanes += tl.where(mask, more_values, 0.0)
        place = tl.program_id(1).to(INDEX) * columns + column
        tl.store(out_pointer + place, tl.sum(lanes, axis=0)[None, :], mask=column < columns)
        if more_sums_pointer is not None:
            tl.store(more_out_pointer + place, tl.sum(more_lanes, axis=0)[None, :], mask=column < columns)


def plan_totals(
    target: Target, tiling: Tiling, device: torch.device, temporary: Temporary, parts: Sequence[tuple[Slot, Slot]]
) -> list[Step]:
    """The steps that add up the rows of the first of each pair into the second. Both are dense."""
    if not parts:
        return []
    rows, columns = parts[0][0].sizes
    if target.lacks("masked_sum") or not rows * columns:
        return [Step(_by_torch, parts[0]), *plan_totals(target, tiling, device, temporary, parts[1:])]
    own = [part for part in parts if part[0].sizes == (rows, columns)][: 2 if tiling.elements_per_warp else 1]
    height, width = _tile(tiling, rows, columns, len(own))
    turns, programs = tiles(rows, height), min(tiles(columns, width), tiling.programs)
    shares = max(min(turns // 2, _BUSY // programs, tiling.programs // programs), 1) if turns > _MOST_TURNS else 1
    turns = tiles(turns, shares)
    index = index_type((shares * turns * height + height) * columns, width)
    constants = {"row_turns": turns, "ROWS": height, "COLUMNS": width, "INDEX": index}
    constants |= {"AT_ONCE": bool(tiling.elements_per_warp)} | overlapping(tiling, device, (programs, shares))
    launch = Launch(add_partial_sums, tiling, device, (programs, shares), (rows, columns), constants)
    targets = [total if shares == 1 else temporary(torch.float32, shares, columns) for _, total in own]
    operands = [slot for (sums, _), into in zip(own, targets, strict=True) for slot in (sums, into)]
    rest = [(into, total) for into, (_, total) in zip(targets, own, strict=True) if into is not total]
    rest += [part for part in parts if part not in own]
    step = Step(launch, [*operands, *[temporary(None)] * (4 - len(operands))])
    return [step, *plan_totals(target, tiling, device, temporary, rest)]


def _tile(tiling: Tiling, rows: int, columns: int, tensors: int) -> tuple[int, int]:
    # A wide row keeps the chip busy even with wide tiles, which read longer runs.
    widest = _WIDTH if columns < _WIDTH * 1024 else 8 * _WIDTH
    fullest = tiling.block // power_of_two(min(rows, tiling.block))
    if not tiling.elements_per_warp:  # a few large cores gain nothing from many tiles that are mostly empty
        return tile_shape(tiling.block, rows, columns, max(widest, fullest))
    block = max(min(4 * tiling.block // tensors, tiling.capacity), tiling.block)
    if widest == _WIDTH and power_of_two(rows) * widest >= block:  # a program then waits for memory half as often
        widest //= 2
    return tile_shape(block, rows, columns, power_of_two(max(widest, min(fullest, tiles(columns, _BUSY)))))


def _by_torch(sums: torch.Tensor, total: torch.Tensor) -> None:
    total.detach().as_strided((total.numel(),), (1,)).copy_(sums.sum(0) if sums.numel() else sums.new_zeros(()))
