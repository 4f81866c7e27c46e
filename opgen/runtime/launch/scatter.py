"""Rows that are added into a table. Sorting gathers each table row's addends, so it is summed in a fixed order."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import math
from dataclasses import replace
from typing import Any

import torch
import triton
import triton.language as tl

from ..programs.call import Operand
from ..programs.frame import Slot
from ..recipes.strides import Shape, dense_strides, merge, reach
from ..target import Target, Tiling
from . import maths
from .clearing import plan_clearing
from .launcher import Launch, grid_of, index_type, tile_shape, tiles, vector_length
from .nests import Step, Temporary
from .sorting import plan_order

_LONG_TABLE = 4  # table rows to a key, past which it pays to clear them all, and then write the few
_RUN = 32  # sorted keys whose rows are summed ahead, if they are all the same


@triton.jit
def sum_runs(
    values_pointer, ordered_pointer, positions_pointer, runs_pointer,
    row_stride, column_stride, rows, vectors, turns, column_turns,
    RUN: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, VECTOR: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """The sorted keys are cut into runs. A run of one key is summed here, so many programs share a frequent one."""
    columns = vectors * VECTOR
    for turn in range(turns):
        run = (tl.full([], turn, INDEX) * tl.num_programs(1) + tl.program_id(1)) * ROWS + tl.arange(0, ROWS)
        first = tl.load(ordered_pointer + run * RUN, mask=run < rows)
        last = tl.load(ordered_pointer + run * RUN + RUN - 1, mask=run < rows)
        count = tl.where((run < rows) & (first == last), RUN, 0)
        for column_turn in range(column_turns):
            column_tile = tl.full([], column_turn, INDEX) * tl.num_programs(0) + tl.program_id(0)
            column = column_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            mask = (count > 0)[:, None] & (column < columns)
            total = tl.zeros([ROWS, COLUMNS], runs_pointer.dtype.element_ty)
            for step in range(tl.max(count)):
                position = tl.load(positions_pointer + run * RUN + step, mask=count > 0).to(INDEX)
                source_pointer = values_pointer + position[:, None] * row_stride * VECTOR
                total += tl.load(source_pointer + column * column_stride, mask=mask).to(total.dtype)
            tl.store(runs_pointer + run[:, None] * columns + column, total, mask=mask)


@triton.jit
def add_rows(
    values_pointer, keys_pointer, positions_pointer, starts_pointer, runs_pointer, table_pointer,
    AVERAGES: tl.constexpr,
    row_stride, column_stride, table_row_stride, table_column_stride, table_rows, rows, vectors, turns, column_turns,
    ACCUMULATES: tl.constexpr, SPARSE: tl.constexpr, CASTS: tl.constexpr, RUN: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, VECTOR: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """The values that belong to table row keys[r] are those at positions[starts[r]:starts[r + 1]].

    The keys are all the table's rows or, if SPARSE, the sorted keys themselves. Of equal keys, the last has the values.
    """
    columns = vectors * VECTOR
    for turn in range(turns):
        row = (tl.full([], turn, INDEX) * tl.num_programs(1) + tl.program_id(1)) * ROWS + tl.arange(0, ROWS)
        key = tl.load(keys_pointer + row, mask=row < rows).to(INDEX)
        start = tl.load(starts_pointer + row, mask=row < rows).to(INDEX)
        end = tl.load(starts_pointer + row + 1, mask=row < rows).to(INDEX)
        in_table = (row < rows) & (key >= 0) & (key < table_rows)
        count = tl.where(in_table, end - start, 0)
        written = count > 0 if SPARSE else in_table
        first_run = (start + RUN - 1) // RUN
        runs = tl.maximum((start + count) // RUN - first_run, 0)
        singles = count - runs * RUN
        for column_turn in range(column_turns):
            column_tile = tl.full([], column_turn, INDEX) * tl.num_programs(0) + tl.program_id(0)
            column = column_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
            total = tl.zeros([ROWS, COLUMNS], runs_pointer.dtype.element_ty)
            for step in range(tl.max(singles)):
                skipped = tl.where(start + step < first_run * RUN, 0, runs * RUN)
                position = tl.load(positions_pointer + start + step + skipped, mask=step < singles).to(INDEX)
                mask = (step < singles)[:, None] & (column < columns)
                source_pointer = values_pointer + position[:, None] * row_stride * VECTOR
                total += tl.where(mask, tl.load(source_pointer + column * column_stride, mask=mask).to(total.dtype), 0)
            for step in range(tl.max(runs)):
                mask = (step < runs)[:, None] & (column < columns)
                total += tl.where(
                    mask, tl.load(runs_pointer + (first_run + step)[:, None] * columns + column, mask=mask), 0
                )
            if AVERAGES:
                total = total / tl.maximum(count, 1).to(total.dtype)[:, None]
            mask = written[:, None] & (column < columns)
            pointer = table_pointer + key[:, None] * table_row_stride * VECTOR + column * table_column_stride
            if ACCUMULATES:
                total += tl.load(pointer, mask=mask).to(total.dtype)
            tl.store(pointer, maths.converted(total, table_pointer.dtype.element_ty, CASTS), mask=mask)


def plan_scatter(
    target: Target,
    tiling: Tiling,
    device: torch.device,
    temporary: Temporary,
    slots: tuple[Slot, Slot, Slot, Slot],
    rank: int,
    accumulates: bool,
) -> list[Step]:
    """`slots` are the table, the dense keys, the values, and whether to average. A row has `rank` dimensions."""
    table, keys, values, averages = slots
    if not math.prod(table.sizes):
        return []
    steps: list[Step] = []

    def as_matrix(slot: Slot, cut: int) -> tuple[Slot, Operand]:
        """With the dimensions before `cut` as rows. It is a copy, unless the tensor lies so already."""
        shape = math.prod(slot.sizes[:cut]), math.prod(slot.sizes[cut:])
        sides = [merge(slot.sizes, axes, [slot.strides]) for axes in (range(cut), range(cut, len(slot.sizes)))]
        if all(len(side) <= 1 for side in sides):
            return slot, Operand(shape, tuple(side[0][1][0] if side else 1 for side in sides), slot.stored, device)
        steps.append(Step(_dense_copy, [slot], [slot.sizes, slot.strides], [copy := temporary(None)]))
        return copy, Operand(shape, dense_strides(shape), slot.stored, device)

    room, table_matrix = as_matrix(table, len(table.sizes) - rank)
    values, values_matrix = as_matrix(values, len(keys.sizes))  # which lack the row's dimensions of 1
    (rows, columns), count = table_matrix.shape, values_matrix.shape[0]
    is_sparse = accumulates or _LONG_TABLE * count < rows or not count
    if is_sparse and not accumulates:
        steps.append(Step(plan_clearing(tiling, device, rows * columns) if count else torch.Tensor.zero_, [room]))
    if not count:
        return steps
    sorting, order = plan_order(tiling, device, temporary, keys, rows, every_row=not is_sparse)
    steps += sorting
    if is_sparse:  # every program then has rows to wait for, and twice the warps hide that
        tiling = replace(tiling, elements_per_warp=tiling.elements_per_warp // 2)
    total_dtype = torch.promote_types(table.stored, torch.float32) if table.stored.is_floating_point else torch.int64
    totals = temporary(total_dtype, tiles(count, _RUN), columns)
    if runs := count // _RUN:
        ahead = _launch(sum_runs, target, tiling, [values_matrix], runs, (), RUN=_RUN)
        steps.append(Step(ahead, (values, order.indices, order.positions, totals)))
    casts = maths.cast_gaps(target)
    constants = {"ACCUMULATES": accumulates, "SPARSE": is_sparse, "CASTS": casts, "RUN": _RUN}
    matrices = [values_matrix, table_matrix]
    write = _launch(add_rows, target, tiling, matrices, count if is_sparse else rows, (rows,), **constants)
    steps.append(Step(write, (values, order.keys, order.positions, order.starts, totals, room, averages)))
    return steps if room is table else [*steps, Step(_copy_back, (table, room), [table.sizes, table.strides])]


def _dense_copy(tensor: torch.Tensor, sizes: Shape, strides: Shape) -> tuple[torch.Tensor]:
    return (tensor.as_strided(sizes, strides).contiguous(),)


def _copy_back(tensor: torch.Tensor, copy: torch.Tensor, sizes: Shape, strides: Shape) -> None:
    tensor.as_strided(sizes, strides).copy_(copy)


def _launch(
    kernel: Any, target: Target, tiling: Tiling, matrices: list[Operand], rows: int, sizes: Shape, **constants: Any
) -> Launch:
    columns = matrices[0].shape[1]
    block = tiling.padded(columns, [item.strides[1] for item in matrices]).block
    fewest = 2 if target.lacks("one_row_gathers") else 1
    height, width = tile_shape(max(block, fewest), max(rows, fewest), columns, max(block // fewest, 1))
    row_tiles, column_tiles = tiles(rows, height), tiles(columns, width)
    vector = vector_length(columns, *(item.strides[0] for item in matrices))
    grid = grid_of(tiling.programs, column_tiles, row_tiles)
    turns, column_turns = tiles(row_tiles, grid[1]), tiles(column_tiles, grid[0])
    last_lanes = turns * grid[1] * height, column_turns * grid[0] * width
    farthest = max(*(reach(item.shape, item.strides) for item in matrices), matrices[0].shape[0] * columns, *last_lanes)
    constants |= {"turns": turns, "column_turns": column_turns}
    constants |= {"ROWS": height, "COLUMNS": width, "VECTOR": vector, "INDEX": index_type(farthest, height * width)}
    strides = [stride for item in matrices for stride in (item.strides[0] // vector, item.strides[1])]
    return Launch(kernel, tiling, matrices[0].device, grid, (*strides, *sizes, rows, columns // vector), constants)
