"""The host side of a gather's Triton kernels."""

from functools import lru_cache
from typing import Any

import torch
import triton.language as tl

from ..recipes.gather import require
from ..recipes.strides import Shape, reach
from ..target import Target, Tiling
from .launcher import Launch, grid_of, index_type, stored_dtype, tile_shape, tiles


class GatherKernels:
    def __init__(self, forward: Any, backward: Any) -> None:
        self._forward = forward
        self._backward = backward

    def forward(self, target: Target, table: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        require(target, table, indices)
        out = table.new_empty((*indices.shape, table.shape[1]))
        if out.numel():
            launch = _plan_forward(self._forward, target, table.device, table.shape, table.stride(), indices.numel())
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
        ordered, positions = torch.sort(indices.reshape(-1), stable=True)
        starts = torch.searchsorted(ordered, torch.arange(rows + 1, dtype=indices.dtype, device=indices.device))
        gradient = table.new_empty(table.shape, dtype=stored_dtype(target, table.dtype))
        padding = padding_index if 0 <= padding_index < rows else -1
        launch = _plan_backward(
            self._backward, target, table.device, table.shape, grad.shape, grad.stride(), padding, scale, table.dtype
        )
        launch(grad, positions, starts, gradient)
        return gradient.to(table.dtype)


def _launch(
    kernel: Any,
    target: Target,
    tiling: Tiling | None,
    device: torch.device,
    shape: Shape,
    farthest: int,
    sizes: Shape,
    **constants: Any,
) -> Launch:
    """A launch over a dense result of `shape`."""
    assert tiling
    rows, columns = shape
    height, width = tile_shape(tiling.block, rows, columns)
    row_tiles, column_tiles = tiles(rows, height), tiles(columns, width)
    constants |= {"ROWS": height, "COLUMNS": width, "INDEX": index_type(max(farthest, rows * columns), height * width)}
    grid = grid_of(tiling.programs, row_tiles, column_tiles)
    return Launch(kernel, target, tiling, device, grid, (*sizes, rows, columns, row_tiles, column_tiles), constants)


@lru_cache(maxsize=1024)
def _plan_forward(
    kernel: Any, target: Target, device: torch.device, table: Shape, strides: Shape, count: int
) -> Launch:
    # `tl.device_assert` is compiled in only under `debug`, which would also check every addition for overflow.
    asserts = {} if target.lacks("device_assert") else {"debug": True, "sanitize_overflow": False}
    return _launch(
        kernel, target, target.tiling, device, (count, table[1]), reach(table, strides), (*strides, table[0]), **asserts
    )


@lru_cache(maxsize=1024)
def _plan_backward(
    kernel: Any,
    target: Target,
    device: torch.device,
    table: Shape,
    grad: Shape,
    strides: Shape,
    padding: int,
    scale: bool,
    dtype: torch.dtype,
) -> Launch:
    total = tl.float64 if dtype == torch.float64 else tl.float32
    sizes = (*strides, padding)
    return _launch(
        kernel, target, target.backward_tiling, device, table, reach(grad, strides), sizes, SCALE=scale, TOTAL=total
    )
