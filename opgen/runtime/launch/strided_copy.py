"""The host side of a strided copy's Triton kernels."""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import product
from math import isqrt, prod
from typing import Any

import torch

from ..recipes.strides import Shape, broadcast_strides, merge, reach
from ..target import Target, Tiling, Unfused
from .launcher import Launch, flat_grid, index_type, mixed_width_warps, power_of_two, tile_shape, tiles

_ROW_AXES = 4  # as many as the strided kernel has parameters for; tuples need a newer Triton than vendors ship
_TRANSPOSED_SIDE = 256  # bytes; shorter runs waste some of each visit to memory

Axis = tuple[int, Shape]  # a size, with the destination's stride and the source's
Copy = Callable[[torch.Tensor, torch.Tensor], None]


class CopyKernels:
    def __init__(self, flat: Any, strided: Any) -> None:
        self.flat = flat
        self.strided = strided

    def write(self, target: Target, destination: torch.Tensor, source: torch.Tensor) -> None:
        layouts = (destination.shape, destination.stride(), source.shape, source.stride())
        _plan(self, target, destination.device, destination.dtype, source.dtype, *layouts)(destination, source)


@lru_cache(maxsize=1024)
def _plan(
    kernels: CopyKernels,
    target: Target,
    device: torch.device,
    dtype: torch.dtype,
    source_dtype: torch.dtype,
    shape: Shape,
    strides: Shape,
    source_shape: Shape,
    source_strides: Shape,
) -> Copy:
    tiling = target.tiling
    assert tiling
    operands = (strides, broadcast_strides(source_shape, source_strides, len(shape)))
    outer_first = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    axes = merge(shape, outer_first, operands) or [(1, (1, 1))]
    is_flat = len(axes) == 1 and axes[0][1] == (1, 1)
    _require_exact(target, dtype, source_dtype, is_flat)
    farthest = max(reach(shape, steps) for steps in operands)
    if is_flat:
        return _flat(kernels.flat, tiling, device, axes[0][0], dtype.itemsize != source_dtype.itemsize)
    *rows, columns = axes
    # Where the source runs along another axis than the destination, the tile spans both, so both sides are coalesced.
    fastest = min((axis for axis in axes if axis[1][1]), key=lambda axis: axis[1][1], default=columns)
    transposes = fastest is not columns
    if transposes:
        rows.sort(key=lambda axis: axis is fastest)
    square = (_TRANSPOSED_SIDE // max(dtype.itemsize, source_dtype.itemsize)) ** 2 if transposes else 0
    launch = _strided(kernels.strided, tiling, device, rows[-_ROW_AXES:], columns, square, farthest)
    return partial(_repeat, launch, rows[:-_ROW_AXES]) if len(rows) > _ROW_AXES else launch


def _require_exact(target: Target, dtype: torch.dtype, source_dtype: torch.dtype, is_flat: bool) -> None:
    if source_dtype.is_floating_point and not dtype.is_floating_point and dtype != torch.bool:
        raise Unfused("what NaN, or a value out of range, becomes as an integer differs between compilers")
    if dtype == torch.bfloat16 != source_dtype and target.lacks("bfloat16_casts"):
        raise Unfused(f"Triton cannot cast to bfloat16 on {target.platform}")
    if not is_flat and dtype.itemsize > source_dtype.itemsize and target.lacks("strided_widening"):
        raise Unfused(f"Triton cannot widen strided elements on {target.platform}")


def _flat(kernel: Any, tiling: Tiling, device: torch.device, count: int, resizes: bool) -> Launch:
    width = min(power_of_two(count), tiling.block)
    grid, turns, index = flat_grid(tiling, count, width)
    constants = {"turns": turns, "BLOCK": width, "INDEX": index}
    return Launch(kernel, tiling, device, grid, (count,), constants, mixed_width_warps(tiling, width) if resizes else 0)


def _strided(
    kernel: Any,
    tiling: Tiling,
    device: torch.device,
    row_axes: list[Axis],
    column_axis: Axis,
    transposed_tile: int,
    farthest: int,
) -> Launch:
    rows, (columns, column_strides) = prod(size for size, _ in row_axes), column_axis
    tiling = tiling.padded(columns, column_strides)
    block = max(tiling.block, min(tiling.capacity, transposed_tile))
    side = power_of_two(isqrt(block // 2))  # a tile that cannot be square is tall, for longer reads
    widest = max(side, tiling.block // power_of_two(rows)) if transposed_tile else None
    height, width = tile_shape(block if min(rows, columns) >= side else tiling.block, rows, columns, widest)
    column_tiles = tiles(columns, width)
    tile_count = tiles(rows, height) * column_tiles
    padded = row_axes + [(1, (0, 0))] * (_ROW_AXES - len(row_axes))
    steps = [number for size, strides in padded for number in (size, *strides)]
    sizes = (*steps[1:], *column_strides, rows, columns, column_tiles, tile_count)  # the outermost size is implied
    constants = {"AXES": len(row_axes), "ROWS": height, "COLUMNS": width, "INDEX": index_type(farthest, height * width)}
    return Launch(kernel, tiling, device, (min(tile_count, tiling.programs),), sizes, constants)


def _repeat(launch: Launch, axes: list[Axis], destination: torch.Tensor, source: torch.Tensor) -> None:
    """One launch for each position along the axes that the kernel has no room for."""
    for position in product(*(range(size) for size, _ in axes)):
        starts = []
        for side, tensor in enumerate((destination, source)):
            offset = sum(index * strides[side] for index, (_, strides) in zip(position, axes, strict=True))
            starts.append(tensor.as_strided((), (), tensor.storage_offset() + offset))
        launch(*starts)
