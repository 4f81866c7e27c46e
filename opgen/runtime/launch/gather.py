"""The host side of a gather's Triton kernels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch

from ..recipes.formula import Operand, describe
from ..recipes.gather import accumulator, require
from ..recipes.strides import Shape, reach
from ..target import Target, Tiling
from .clearing import plan_clearing
from .launcher import Launch, flat_grid, grid_of, index_type, stored_dtype, tile_shape, tiles, vector_length
from .sorting import Order, plan_order

_LONG_TABLE = 4  # table rows to an index, past which it pays to clear them all, and then write the few
_RUN = 32  # sorted indices whose gradients are summed ahead, if they are all the same


@dataclass(frozen=True)
class _BackwardPlan:
    clear: Launch | None
    order: Callable[[torch.Tensor], Order]
    sum_runs: Launch | None
    write: Launch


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
        padding = padding_index if 0 <= padding_index < rows else -1
        plan = self._backward_plan(target, describe([grad]), rows, padding, scale)
        gradient = table.new_empty(table.shape, dtype=stored_dtype(target, table.dtype))
        if plan.clear:
            plan.clear(gradient)
        order = plan.order(indices.contiguous())
        runs = grad.new_empty((tiles(grad.shape[0], _RUN), columns), dtype=accumulator(table.dtype))
        if plan.sum_runs:
            plan.sum_runs(grad, order.indices, order.positions, runs)
        plan.write(grad, order.keys, order.positions, order.starts, runs, gradient)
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
        self, target: Target, described: tuple[Any, ...], rows: int, padding: int, scale: bool
    ) -> _BackwardPlan:
        grad, tiling = Operand(*described[0]), target.backward_tiling
        assert tiling
        count, columns = grad.shape
        clears, runs = _LONG_TABLE * count < rows, count // _RUN
        clear = plan_clearing(tiling, grad.device, rows * columns) if clears else None
        order = plan_order(tiling, grad.device, count, rows, every_row=not clears)
        if clears:  # every program then has rows to wait for, and twice the warps hide that
            tiling = replace(tiling, elements_per_warp=tiling.elements_per_warp // 2)
        sum_runs = _launch(self._sum_runs, target, tiling, grad, runs, (), RUN=_RUN) if runs else None
        keys, constants = count if clears else rows, {"SCALE": scale, "CLEARED": clears, "RUN": _RUN}
        write = _launch(self._backward, target, tiling, grad, keys, (padding, rows), **constants)
        return _BackwardPlan(clear, order, sum_runs, write)


def _flat_launch(kernel: Any, tiling: Tiling, table: Operand, rows: int, options: Mapping[str, Any]) -> Launch:
    """The width is a constant, which makes dividing by it cheap. A model has only a few."""
    (table_rows, columns), (row_stride, column_stride) = table.shape, table.strides
    count, vector = rows * columns, vector_length(row_stride)
    grid, turns, index = flat_grid(tiling, count, tiling.block, reach(table.shape, table.strides))
    constants = {"turns": turns, "WIDTH": columns, "BLOCK": tiling.block, "VECTOR": vector, "INDEX": index}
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
