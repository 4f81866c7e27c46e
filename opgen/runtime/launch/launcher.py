"""One planned launch of a kernel, and the arithmetic of tiles and grids."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import triton.language as tl

from ..target import Target, Tiling

LONGEST_SECOND_AXIS = 65535  # on CUDA, whatever the first axis allows
_MOST_WARPS = 32


def power_of_two(size: int) -> int:
    """The smallest power of two that holds `size`."""
    return 1 << max(size - 1, 0).bit_length()


def tiles(size: int, tile: int) -> int:
    return -(-size // tile)


def tile_shape(block: int, rows: int, columns: int, widest: int | None = None) -> tuple[int, int]:
    """As many columns as fit, and then as many rows."""
    width = min(power_of_two(columns), widest or block)
    return min(power_of_two(rows), max(block // width, 1)), width


def grid_of(programs: int, first: int, second: int) -> tuple[int, int]:
    """At most `programs` in all. The kernel loops over what the grid leaves out."""
    first = min(first, programs)
    return first, min(second, programs // first, LONGEST_SECOND_AXIS)


def index_type(reach: int, tile: int) -> Any:
    """Offsets are as wide as the farthest element, or lane of padding, needs; the number of elements does not tell."""
    return tl.int64 if reach + tile >= 2**31 else tl.int32


def stored_dtype(target: Target, dtype: torch.dtype) -> torch.dtype:
    """What a kernel that computes in float32 should store, for a result of `dtype`."""
    return torch.float32 if dtype == torch.bfloat16 and target.lacks("bfloat16_casts") else dtype


class Launch:
    """A kernel with everything but its tensors and scalars decided. Those come first in its parameters."""

    def __init__(
        self,
        kernel: Any,
        target: Target,
        tiling: Tiling,
        device: torch.device,
        grid: tuple[int, ...],
        sizes: Sequence[int],
        constants: Mapping[str, Any],
    ) -> None:
        self.kernel = kernel
        self.target = target
        self.grid = grid
        self.sizes = tuple(sizes)
        self.options = dict(constants)
        if tiling.elements_per_warp:
            warps = power_of_two(constants["ROWS"] * constants["COLUMNS"] // tiling.elements_per_warp)
            self.options["num_warps"] = min(warps, _MOST_WARPS)
        self.device = device
        self._on_device = getattr(torch, device.type).device

    def __call__(self, *operands: Any) -> None:
        # Triton launches on the current device and its current stream, and on some chips only inside this context.
        with self._on_device(self.device.index):
            self.kernel[self.grid](*operands, *self.sizes, **self.options)
