"""What a kernel is told about the platform that it runs on, and how it declines a call."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from .profiles import Profile, known_profiles

_LISTS = (list, tuple)
_FLOAT32_BYTES = 4  # what a tiling plan allows each element, at least


class Unsupported(RuntimeError):
    """A kernel raises this, before it has changed anything, for a call that it cannot serve.

    An override then runs the native kernel. A new operator has none, so its caller sees the error.
    """


class Unfused(Unsupported):
    """The call is valid, but its shapes do not fit one kernel. A new operator computes it with its reference."""


@dataclass(frozen=True)
class Tiling:
    block: int  # elements in a tile
    programs: int  # the most in one launch
    capacity: int = 0  # the largest tile that fits, where a launch may take more than `block`
    longest_sweep: int = 0  # on a chip with warps, the longest row to read once, if one kernel can take it in passes
    elements_per_warp: int = 0  # 0 leaves `num_warps` to Triton
    resident_warps: int = 0  # on each multiprocessor, where programs stay and loop; 0 if the device is not asked
    prefetch: int = 0  # the bytes that a multiprocessor's looping programs load ahead, unless one alone needs more
    stages: int = 3  # of a loop that loads ahead
    warp: int = 32  # threads
    thread_values: int = 288  # that a thread's registers hold
    widest_load: int = 16  # bytes
    cache_line: int = 128  # bytes
    cached_row: int = 512 << 10  # the most bytes that every multiprocessor can read twice from the shared cache
    shared_memory: int = 48 << 10  # bytes, unless the device tells
    matrix_cores: int = 32  # likewise
    vendor_products: bool = False
    fast_launch: bool = False
    alignment: int = 0  # the bytes that the compiler pads each row of a tile to

    def padded(self, columns: int, column_strides: Iterable[int]) -> "Tiling":
        """Smaller tiles, for rows that take more memory than their elements. A strided element is a row of its own."""
        run = columns if all(stride == 1 for stride in column_strides) else 1
        factor = self.alignment // _FLOAT32_BYTES >> (run - 1).bit_length()
        if factor <= 1:
            return self
        return replace(self, block=max(self.block // factor, 1), capacity=self.capacity // factor)


@dataclass(frozen=True, eq=False)
class Target:
    platform: str
    kernel: str
    dtypes: tuple[torch.dtype, ...]
    rounds_once: bool
    tiling: Tiling | None = None
    backward_tiling: Tiling | None = None
    saves: bool = False  # whether `forward` and `backward` take a last argument: a dict, which one fills for the other
    has_precautions: bool = False  # whether those of `precautions.py` stand round them

    @cached_property
    def profile(self) -> Profile:
        return known_profiles()[self.platform]

    def lacks(self, feature: str) -> bool:
        return feature in self.profile.missing

    def require_dtype(self, dtype: torch.dtype) -> None:
        if dtype not in self.dtypes:
            listed = ", ".join(str(item).removeprefix("torch.") for item in self.dtypes)
            raise Unsupported(f"{dtype} is not supported on {self.platform}; the spec's dtypes there are {listed}")

    def require(self, *arguments: object) -> None:
        """Decline unless the tensors are on one device, and those in floating point have one of the spec's dtypes."""
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        for argument in arguments:
            if isinstance(argument, _LISTS):
                tensors += [item for item in argument if isinstance(item, torch.Tensor)]
        # As in torch, a tensor on the host without dimensions is a scalar, which goes with any other.
        tensors = [tensor for tensor in tensors if tensor.dim() or not tensor.is_cpu] or tensors
        for tensor in tensors:
            if tensor.device != tensors[0].device:
                raise Unsupported(f"the tensors are on two devices, {tensors[0].device} and {tensor.device}")
            if tensor.is_floating_point() or tensor.is_complex():
                self.require_dtype(tensor.dtype)
