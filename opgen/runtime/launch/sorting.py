"""A scatter's keys in a stable order.

With torch's sort this takes about ten launches, which for a usual batch cost more than the sorting. Here one orders
each chunk by counting, and a second adds up each index's rank in every chunk. That work grows with the square of the
count, so long lists go to torch.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from ..programs.frame import Slot
from ..target import Tiling
from .launcher import Launch, tiles
from .nests import Step, Temporary

_CHUNK_BITS = 10
_MOST_CHUNKS = 32  # about where torch's sort becomes faster
_SORTED_AT_ONCE, _MERGED_AT_ONCE = 16, 32  # indices of one program
_WARPS = 4


class Order(NamedTuple):
    """Each tensor may have one more element than there are indices. The starts always do."""

    indices: Slot
    positions: Slot  # that they came from
    keys: Slot  # the table rows to visit
    starts: Slot  # of each key in this order


@triton.jit
def _pairs(indices_pointer, position, count, table_rows):
    """An index above its position, so that no two are equal. Padding and bad indices sort last."""
    index = tl.load(indices_pointer + position, mask=position < count).to(tl.int64)
    return (tl.where((position < count) & (index >= 0) & (index < table_rows), index, table_rows) << 32) + position


@triton.jit
def sort_chunks(indices_pointer, pairs_pointer, count, table_rows, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    position = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    first = tl.program_id(0) * ROWS // COLUMNS * COLUMNS
    own = _pairs(indices_pointer, position, count, table_rows)
    chunk = _pairs(indices_pointer, first + tl.arange(0, COLUMNS), count, table_rows)
    rank = tl.sum((chunk[None, :] < own[:, None]).to(tl.int32), axis=1)
    tl.store(pairs_pointer + first + rank, own, mask=position <= count)


@triton.jit
def _count_smaller(pairs_pointer, first, count, pair, BITS: tl.constexpr):
    """A binary search for each `pair` in each chunk. Its last step is taken twice, to reach past the chunk's end."""
    slot = first + tl.zeros(pair.shape, tl.int32)
    for depth in tl.static_range(BITS + 1):
        step = (1 << (BITS - 1) >> depth) + depth // BITS
        exists = slot + step - 1 <= count
        slot += tl.where(exists & (tl.load(pairs_pointer + slot + step - 1, mask=exists) < pair), step, 0)
    return tl.sum(slot - first, axis=1)


@triton.jit
def merge_chunks(
    pairs_pointer,
    indices_pointer,
    positions_pointer,
    starts_pointer,
    count,
    BITS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    slot = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    pair = tl.load(pairs_pointer + slot, mask=slot <= count)
    first = tl.arange(0, COLUMNS)[None, :] << BITS
    rank = _count_smaller(pairs_pointer, first, count, pair[:, None], BITS)
    start = _count_smaller(pairs_pointer, first, count, (pair >> 32 << 32)[:, None], BITS)
    tl.store(indices_pointer + rank, (pair >> 32).to(tl.int32), mask=slot <= count)
    tl.store(positions_pointer + rank, pair.to(tl.int32), mask=slot <= count)
    tl.store(starts_pointer + rank, start, mask=slot <= count)


def plan_order(
    tiling: Tiling, device: torch.device, temporary: Temporary, indices: Slot, rows: int, every_row: bool
) -> tuple[list[Step], Order]:
    """The steps that sort dense indices. The keys are those indices, or else `every_row` of the table."""
    count = math.prod(indices.sizes)
    slots = count + 1  # padding marks the end of the last key
    grids = (tiles(slots, _SORTED_AT_ONCE),), (tiles(slots, _MERGED_AT_ONCE),)
    fits = slots <= _MOST_CHUNKS << _CHUNK_BITS and rows < 2**31 - 1 and max(grids)[0] <= tiling.programs
    if not (tiling.elements_per_warp and fits):
        order = Order(*(temporary(None) for _ in Order._fields))
        # The dtype is part of a plan. Narrow keys sort faster.
        dtype = torch.int32 if rows < 2**31 - 1 else torch.int64
        return [
            Step(_sorted, [indices], [dtype], order[:2]),
            Step(_by_row if every_row else _by_index, [order.indices], [rows], order[2:]),
        ], order
    sorting = {"ROWS": _SORTED_AT_ONCE, "COLUMNS": 1 << _CHUNK_BITS}
    merging = {"BITS": _CHUNK_BITS, "ROWS": _MERGED_AT_ONCE, "COLUMNS": _MOST_CHUNKS}
    pairs = temporary(torch.int64, slots)
    ordered, positions, starts = (temporary(torch.int32, slots) for _ in range(3))
    sort = Launch(sort_chunks, tiling, device, grids[0], (count, rows), sorting, _WARPS)
    merge = Launch(merge_chunks, tiling, device, grids[1], (count,), merging, _WARPS)
    steps = [Step(sort, (indices, pairs)), Step(merge, (pairs, ordered, positions, starts))]
    if not every_row:
        return steps, Order(ordered, positions, ordered, starts)
    order = Order(ordered, positions, temporary(None), temporary(None))
    return [*steps, Step(_by_row, [ordered], [rows], order[2:])], order


def _sorted(indices: torch.Tensor, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.sort(indices.view(-1).to(dtype), stable=True)


def _by_index(ordered: torch.Tensor, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    keys = torch.constant_pad_nd(ordered, (0, 1), rows)
    return keys, torch.searchsorted(ordered, keys)


def _by_row(ordered: torch.Tensor, rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    keys = torch.arange(rows + 1, dtype=ordered.dtype, device=ordered.device)
    return keys, torch.searchsorted(ordered, keys)
