"""The host side of a gather's Triton kernels."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch

from ..recipes.formula import Operand, describe
from ..recipes.gather import accumulator, require
from ..recipes.strides import Shape, reach
from ..target import Target, Tiling
from .clearing import clearing
from .launcher import Launch, flat_grid, grid_of, index_type, stored_dtype, tile_shape, tiles, vector_length

_LONG_TABLE = 4  # table rows to an index, past which it pays to clear them all, and then write the few
_RUN = 32  # sorted indices whose gradients are summed ahead, if they are all the same


class GatherKernels:
    def __init__(self, forward: Any, sum_runs: Any, backward: Any, is_flat: bool = False) -> None:
        """With `is_flat`, the forward's tiles are runs of the result instead of rows by columns."""
        self._is_flat = is_flat
        self._forward = forward
        self._sum_runs = sum_runs
        self._backward = backward
        self._forward_plan = lru_cache(maxsize=1024)(self._plan_forward)
        self._backward_plan = lru_cache(maxsize=1024)(self._plan_backward)

    def forward(self, target: Target, table: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        require(target, table, indices)
        out = table.new_empty((*indices.shape, table.shape[1]))
        if out.numel():
            launch = self._forward_plan(target, describe([table]), indices.numel())
            launch(table, indices.contiguous(), out)
        return out

    def backward(
        self,
        target: Target,
        grad: torch.Tensor,
        table: torch.Tensor,
        indices: torch.Tensor,
        padding_index: int,
        scale: bool,
    ) -> torch.Tensor:
        """Sorting gathers each table row's gradients, so each is summed in a fixed order and written once."""
        if not grad.numel():
            return table.new_zeros(table.shape)
        rows, columns = table.shape
        grad = grad.reshape(-1, columns)
        padding, clears = padding_index if 0 <= padding_index < rows else -1, _LONG_TABLE * len(grad) < rows
        sum_runs, launch = self._backward_plan(target, describe([grad]), rows, padding, scale, clears)
        gradient = table.new_empty(table.shape, dtype=stored_dtype(target, table.dtype))
        assert target.backward_tiling
        with clearing(target.backward_tiling, gradient) if clears else nullcontext(lambda: None) as wait:
            ordered, positions, keys, starts = _sorted(indices, rows, clears)
            runs = grad.new_empty((tiles(len(grad), _RUN), columns), dtype=accumulator(table.dtype))
            if sum_runs:
                sum_runs(grad, ordered, positions, runs)
            wait()
            launch(grad, keys, positions, starts, runs, gradient)
        return gradient.to(table.dtype)

    def _plan_forward(self, target: Target, described: tuple[Any, ...], count: int) -> Launch:
        table = Operand(*described[0])
        # `tl.device_assert` is compiled in only under `debug`, which would also check every addition for overflow.
        asserts = {} if target.lacks("device_assert") else {"debug": True, "sanitize_overflow": False}
        assert target.tiling
        if self._is_flat:
            return _flat_launch(self._forward, target.tiling, table, count, asserts)
        return _launch(self._forward, target, target.tiling, table, count, table.shape[:1], **asserts)

    def _plan_backward(
        self, target: Target, described: tuple[Any, ...], rows: int, padding: int, scale: bool, clears: bool
    ) -> tuple[Launch | None, Launch]:
        grad, tiling = Operand(*described[0]), target.backward_tiling
        assert tiling
        if clears:  # every program then has rows to wait for, and twice the warps hide that
            tiling = replace(tiling, elements_per_warp=tiling.elements_per_warp // 2)
        runs = grad.shape[0] // _RUN
        sum_runs = _launch(self._sum_runs, target, tiling, grad, runs, (), RUN=_RUN) if runs else None
        keys, constants = grad.shape[0] if clears else rows, {"SCALE": scale, "CLEARED": clears, "RUN": _RUN}
        return sum_runs, _launch(self._backward, target, tiling, grad, keys, (padding, rows), **constants)


def _sorted(indices: torch.Tensor, rows: int, clears: bool) -> tuple[torch.Tensor, ...]:
    """The indices in order, and their positions; the table rows to visit, and where each starts in that order."""
    dtype = torch.int32 if rows < 2**31 - 1 else torch.int64  # narrow keys sort faster
    ordered, positions = torch.sort(indices.reshape(-1).to(dtype), stable=True)
    if clears:
        keys = torch.constant_pad_nd(ordered, (0, 1), rows)
    else:
        keys = torch.arange(rows + 1, dtype=dtype, device=indices.device)
    return ordered, positions, keys, torch.searchsorted(ordered, keys)


def _flat_launch(kernel: Any, tiling: Tiling, table: Operand, rows: int, options: Mapping[str, Any]) -> Launch:
    """The width is a constant, which makes dividing by it cheap. A model has only a few."""
    (table_rows, columns), (row_stride, column_stride) = table.shape, table.strides
    count, vector = rows * columns, vector_length(row_stride)
    grid, turns, index = flat_grid(tiling, count, tiling.block, reach(table.shape, table.strides))
    constants = {"turns": turns, "WIDTH": columns, "ROWS": 1, "COLUMNS": tiling.block, "VECTOR": vector, "INDEX": index}
    sizes = (row_stride // vector, column_stride, table_rows, count)
    return Launch(kernel, tiling, table.device, grid, sizes, {**constants, **options})


def _launch(
    kernel: Any, target: Target, tiling: Tiling, source: Operand, rows: int, sizes: Shape, **constants: Any
) -> Launch:
    """A launch over a dense result of `rows`, each as wide as those of `source`."""
    columns, (row_stride, column_stride) = source.shape[1], source.strides
    block, fewest = tiling.padded(columns, [column_stride]).block, 2 if target.lacks("one_row_gathers") else 1
    height, width = tile_shape(block, max(rows, fewest), columns, block // fewest)
    row_tiles, column_tiles = tiles(rows, height), tiles(columns, width)
    vector = vector_length(columns, row_stride)
    grid = grid_of(tiling.programs, column_tiles, row_tiles)
    turns, column_turns = tiles(row_tiles, grid[1]), tiles(column_tiles, grid[0])
    last_lanes = turns * grid[1] * height, column_turns * grid[0] * width
    farthest = max(reach(source.shape, source.strides), max(rows, source.shape[0], *sizes) * columns, *last_lanes)
    constants |= {"turns": turns, "column_turns": column_turns}
    constants |= {"ROWS": height, "COLUMNS": width, "VECTOR": vector, "INDEX": index_type(farthest, height * width)}
    sizes = (row_stride // vector, column_stride, *sizes, rows, columns // vector)
    return Launch(kernel, tiling, source.device, grid, sizes, constants)
