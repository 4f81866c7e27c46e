"""One planned launch of a kernel, and the arithmetic of tiles and grids."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import triton
import triton.language as tl

from ..target import Target, Tiling

LONGEST_SECOND_AXIS = 65535  # on CUDA, whatever the first axis allows
_MOST_WARPS = 32
_NO_TENSORS = frozenset([bool, float, int, type(None)])
ALIGNMENT = 16  # Triton compiles a kernel apart for addresses and integers that this divides


def power_of_two(size: int) -> int:
    """The smallest power of two that holds `size`."""
    return 1 << max(size - 1, 0).bit_length()


def power_within(size: int) -> int:
    """The largest power of two that `size` holds."""
    return 1 << (size.bit_length() - 1)


def tiles(size: int, tile: int) -> int:
    return -(-size // tile)


def tile_shape(block: int, rows: int, columns: int, widest: int | None = None) -> tuple[int, int]:
    """As many columns as fit, and then as many rows."""
    width = min(power_of_two(columns), widest or block)
    return min(power_of_two(rows), max(block // width, 1)), width


def grid_of(programs: int, first: int, second: int) -> tuple[int, int]:
    """At most `programs` in all. The kernel loops over what the grid leaves out, with no turn that is mostly idle."""
    first = min(first, programs)
    turns = tiles(second, min(programs // first, LONGEST_SECOND_AXIS))
    return first, tiles(second, turns)


def flat_grid(tiling: Tiling, count: int, tile: int, reach: int = 0) -> tuple[tuple[int], int, Any]:
    """For `count` elements in a line: the grid, the turns that each program takes, and the type of an offset."""
    programs = min(tiles(count, tile), tiling.programs)
    turns = tiles(count, programs * tile)
    return (programs,), turns, index_type(max(reach, programs * turns * tile), tile)


def index_type(reach: int, tile: int) -> Any:
    """Offsets are as wide as the farthest element, or lane of padding, needs; the number of elements does not tell."""
    return tl.int64 if reach + tile >= 2**31 else tl.int32


def stored_dtype(target: Target, dtype: torch.dtype) -> torch.dtype:
    """What a kernel that computes in float32 should store, for a result of `dtype`."""
    is_wide = dtype == torch.float64 and dtype not in target.dtypes  # the gradient of a scalar on the host
    return torch.float32 if is_wide or (dtype == torch.bfloat16 and target.lacks("bfloat16_casts")) else dtype


def vector_length(*sizes: int) -> int:
    """The power of two that divides all the sizes. Triton looks for 16 by itself, and for nothing less."""
    length = math.gcd(ALIGNMENT, *sizes)
    return 1 if length == ALIGNMENT else length


def warps_for(tiling: Tiling, tile: int) -> int:
    """0 leaves the choice to Triton."""
    return min(power_of_two(tile // tiling.elements_per_warp), _MOST_WARPS) if tiling.elements_per_warp else 0


class Launch:
    """A kernel with everything but its tensors and scalars decided.

    Those come first in its parameters, then the `sizes` in order, and then the `constants` by name. These include how
    the kernel loops, so that a custom one which loops in another way fails instead of leaving tiles out.
    """

    def __init__(
        self,
        kernel: Any,
        tiling: Tiling,
        device: torch.device,
        grid: tuple[int, ...],
        sizes: Sequence[int | None],
        constants: Mapping[str, Any],
        warps: int = 0,
    ) -> None:
        self.kernel = kernel
        self.grid = (*grid, 1, 1)[:3]
        self.sizes = tuple(sizes)
        self.options = dict(constants)
        if warps := warps or warps_for(
            tiling, constants.get("BLOCK") or constants["ROWS"] * constants.get("COLUMNS", 1)
        ):
            self.options.setdefault("num_warps", warps)
        self.device = device.index
        self._on_device = getattr(torch, device.type).device
        # The interpreter has nothing compiled to call.
        self._is_fast = tiling.fast_launch and isinstance(kernel, triton.JITFunction)
        if self._is_fast:
            self._compiled: dict[tuple[Any, ...], Any] = {}
            driver = triton.runtime.driver.active
            self._current_device, self._current_stream = driver.get_current_device, driver.get_current_stream
            self._trailing = (*sizes, *(constants[name] for name in kernel.arg_names if name in constants))

    def __call__(self, *operands: Any) -> None:
        if not self._is_fast:
            self._through_triton(operands)
            return
        # What Triton specialises a kernel on. A plan has fixed the sizes and the dtypes.
        traits: list[Any] = []
        values = []
        for operand in operands:
            if (kind := type(operand)) in _NO_TENSORS:
                traits.append(_integer_traits(operand) if kind is int else kind)
                values.append(operand)
            else:
                values.append(address := operand.data_ptr())
                traits.append(not address % ALIGNMENT)
        compiled = self._compiled.get(key := tuple(traits))
        if compiled is None or self._current_device() != self.device:
            self._compiled[key] = self._through_triton(operands)
            return
        stream, no_hooks = self._current_stream(self.device), (None, None, None)
        compiled.run(
            *self.grid, stream, compiled.function, compiled.packed_metadata, *no_hooks, *values, *self._trailing
        )

    def _through_triton(self, operands: Sequence[Any]) -> Any:
        # Triton launches on the current device and its current stream, and on some chips only inside this context.
        with self._on_device(self.device):
            return self.kernel[self.grid](*operands, *self.sizes, **self.options)


def _integer_traits(value: int) -> tuple[bool, ...]:
    return value == 1, value % ALIGNMENT == 0, -(2**31) <= value < 2**31, value < 2**63
