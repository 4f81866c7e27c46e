"""Filling a tensor with zeros. torch's own fill starts a program for every 2 KiB, which a GPU cannot do as fast."""

import torch
import triton
import triton.language as tl

from ..target import Tiling
from .launcher import Launch, flat_grid, warps_for


@triton.jit  # type: ignore[untyped-decorator]
def clear(pointer, count, turns, BLOCK: tl.constexpr, INDEX: tl.constexpr):  # type: ignore[no-untyped-def]
    for turn in range(turns):
        tile = tl.full([], turn, INDEX) * tl.num_programs(0) + tl.program_id(0)
        offset = tile * BLOCK + tl.arange(0, BLOCK)
        tl.store(pointer + offset, tl.zeros([BLOCK], pointer.dtype.element_ty), mask=offset < count)


def plan_clearing(tiling: Tiling, device: torch.device, count: int) -> Launch:
    """For a dense tensor of `count` elements."""
    grid, turns, index = flat_grid(tiling, count, tiling.block)
    constants = {"turns": turns, "BLOCK": tiling.block, "INDEX": index}
    return Launch(clear, tiling, device, grid, (count,), constants, warps_for(tiling, 2 * tiling.block))
