"""One planned launch of a kernel, and the arithmetic of tiles and grids."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
import triton
import triton.language as tl

from ..target import Target, Tiling

LONGEST_SECOND_AXIS = 65535  # on CUDA, whatever the first axis allows
_MOST_WARPS = 32
_MOST_OVERLAPPING = 4096  # programs; each of them takes longer to start
_OPTIONS = ("num_warps", "num_stages", "maxnreg", "launch_pdl", "debug", "sanitize_overflow", "enable_fp_fusion")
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
    width = power_of_two(min(columns, widest or block))
    return power_of_two(min(rows, max(block // width, 1))), width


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


def divisor(largest: int, *sizes: int) -> int:
    """The greatest power of two, up to `largest`, that divides all the sizes."""
    while largest > 1 and any(size % largest for size in sizes):
        largest //= 2
    return largest


def vector_length(*sizes: int) -> int:
    """What a kernel has to be told of the sizes. Triton looks for 16 by itself, and for nothing less."""
    return divisor(ALIGNMENT, *sizes) % ALIGNMENT or 1


def chip_of(tiling: Tiling, device: torch.device) -> Any:
    """The device's properties, if the profile lets a launch ask for them."""
    return torch.cuda.get_device_properties(device) if tiling.resident_warps and device.type == "cuda" else None


def is_recent(tiling: Tiling, device: torch.device) -> bool:
    """Whether it is NVIDIA's, from Hopper on. There kernels can overlap, and one instruction rounds to float8."""
    return tiling.fast_launch and not torch.version.hip and getattr(chip_of(tiling, device), "major", 0) >= 9


def overlapping(tiling: Tiling, device: torch.device, grid: Sequence[int], is_early: bool = True) -> dict[str, bool]:
    """The constant and the option of a kernel that starts with `layout.follow`. It may start early, as may the next."""
    pays = is_recent(tiling, device) and math.prod(grid) <= _MOST_OVERLAPPING
    return {"OVERLAPS": pays} | ({"launch_pdl": True} if pays and is_early else {})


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
        sizes: Sequence[Any],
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
        self.is_fast = tiling.fast_launch and isinstance(kernel, triton.JITFunction)
        self.named = [name for name in kernel.arg_names if name in constants] if self.is_fast else []

    @classmethod
    def of(
        cls,
        kernel: Any,
        tiling: Tiling,
        device: torch.device,
        grid: tuple[int, ...],
        sizes: Sequence[Any],
        offered: Mapping[str, Any],
        warps: int = 0,
    ) -> "Launch":
        """With those of the constants that the kernel takes, and the options for its compiler."""
        taken = {name: value for name, value in offered.items() if name in kernel.arg_names or name in _OPTIONS}
        return cls(kernel, tiling, device, grid, sizes, taken, warps)

    def __call__(self, *operands: Any) -> None:
        self.start(self.grid, operands, self.sizes, self.options)

    def start(self, grid: Sequence[int], operands: Sequence[Any], sizes: Sequence[Any], options: Any) -> Any:
        """Through Triton, perhaps with other sizes. It gives the compiled kernel, which a script then calls itself."""
        # Triton launches on the current device and its current stream, and on some chips only inside this context.
        with self._on_device(self.device):
            return self.kernel[grid](*operands, *sizes, **options)


@lru_cache(maxsize=1024)
def entry_of(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """What launches a compiled kernel, and what that takes between the stream and the arguments. It gets no hooks."""
    run, rest = compiled.run, (compiled.packed_metadata, None, None, None)
    # Triton's own `run` only adds these, in Python, and they differ from version to version.
    if triton.__version__.startswith("3.6.") and not (run.global_scratch_size or run.profile_scratch_size):
        return run.launch, (compiled.function, run.launch_cooperative_grid, run.launch_pdl, None, None, *rest)
    return run, (compiled.function, *rest)


def number_traits(value: Any) -> object:
    """What Triton compiles apart for."""
    if isinstance(value, bool | float | None):
        return value if isinstance(value, bool) else type(value)
    return value == 1, value % ALIGNMENT == 0, -(2**31) <= value < 2**31, value < 2**63
