"""The host side of a gather's Triton kernels."""

from functools import lru_cache
from typing import Any

import torch

from ..recipes.formula import Operand, describe
from ..recipes.gather import accumulator, require
from ..recipes.strides import Shape, reach
from ..target import Target, Tiling
from .launcher import Launch, grid_of, index_type, stored_dtype, tile_shape, tiles, vector_length

_RUN = 32  # sorted indices whose gradients are summed ahead, if they are all the same


class GatherKernels:
    def __init__(self, forward: Any, sum_runs: Any, backward: Any) -> None:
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
        keys = indices.reshape(-1).to(torch.int32 if rows < 2**31 - 1 else torch.int64)  # narrow keys sort faster
        ordered, positions = torch.sort(keys, stable=True)
        starts = torch.searchsorted(ordered, torch.arange(rows + 1, dtype=keys.dtype, device=keys.device))
        padding = padding_index if 0 <= padding_index < rows else -1
        sum_runs, launch = self._backward_plan(target, describe([grad]), rows, padding, scale)
        runs = grad.new_empty((tiles(len(keys), _RUN), columns), dtype=accumulator(table.dtype))
        if sum_runs:
            sum_runs(grad, ordered, positions, runs)
        gradient = table.new_empty(table.shape, dtype=stored_dtype(target, table.dtype))
        launch(grad, positions, starts, runs, gradient)
        return gradient.to(table.dtype)

    def _plan_forward(self, target: Target, described: tuple[Any, ...], count: int) -> Launch:
        table = Operand(*described[0])
        # `tl.device_assert` is compiled in only under `debug`, which would also check every addition for overflow.
        asserts = {} if target.lacks("device_assert") else {"debug": True, "sanitize_overflow": False}
        return _launch(self._forward, target, target.tiling, table, count, table.shape[:1], **asserts)

    def _plan_backward(
        self, target: Target, described: tuple[Any, ...], rows: int, padding: int, scale: bool
    ) -> tuple[Launch | None, Launch]:
        grad, tiling = Operand(*described[0]), target.backward_tiling
        runs = grad.shape[0] // _RUN
        sum_runs = _launch(self._sum_runs, target, tiling, grad, runs, (), RUN=_RUN) if runs else None
        return sum_runs, _launch(self._backward, target, tiling, grad, rows, (padding,), SCALE=scale, RUN=_RUN)


def _launch(
    kernel: Any, target: Target, tiling: Tiling | None, source: Operand, rows: int, sizes: Shape, **constants: Any
) -> Launch:
    """A launch over a dense result of `rows`, each as wide as those of `source`."""
    assert tiling
    columns, (row_stride, column_stride) = source.shape[1], source.strides
    block, fewest = tiling.padded(columns, [column_stride]).block, 2 if target.lacks("one_row_gathers") else 1
    height, width = tile_shape(block, max(rows, fewest), columns, block // fewest)
    row_tiles, column_tiles = tiles(rows, height), tiles(columns, width)
    vector = vector_length(columns, row_stride)
    farthest = max(reach(source.shape, source.strides), max(rows, source.shape[0]) * columns)
    constants |= {"ROWS": height, "COLUMNS": width, "VECTOR": vector, "INDEX": index_type(farthest, height * width)}
    sizes = (row_stride // vector, column_stride, *sizes, rows, columns // vector, row_tiles, column_tiles)
    grid = grid_of(tiling.programs, row_tiles, column_tiles)
    return Launch(kernel, target, tiling, source.device, grid, sizes, constants)
