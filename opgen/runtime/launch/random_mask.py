"""The host side of a random mask's Triton kernel."""

from functools import lru_cache
from typing import Any

import torch

from ..recipes.random_mask import require
from ..target import Target, Unsupported
from .launcher import Launch, flat_grid, mixed_width_warps, power_of_two, stored_dtype, tiles

_WORDS = 4  # that one call of Philox gives
_LEVELS = 1 << 31  # of the random number that each element gets


class MaskKernel:
    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def forward(
        self, target: Target, source: torch.Tensor, probability: float, training: bool | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        require(target, source, probability, training)
        if source.dtype == torch.float64:
            raise Unsupported("the kernel computes in float32")
        out = torch.empty_like(source, dtype=stored_dtype(target, source.dtype))
        mask = torch.empty_like(source, dtype=torch.bool)
        if source.stride() != out.stride():
            source = source.clone()  # dense like the results, so that all three are walked as flat arrays
        # A key drawn on the device follows and advances any vendor's generator, with no wait, under graph capture too.
        key = source.new_empty((), dtype=torch.int64).random_()
        threshold = min(round(probability * _LEVELS), _LEVELS - 1)
        launch = _plan(self._kernel, target, source.device, source.numel())
        launch(source, out, mask, key, threshold, 1 / (1 - probability))
        return out if out.dtype == source.dtype else out.to(source.dtype), mask


@lru_cache(maxsize=1024)
def _plan(kernel: Any, target: Target, device: torch.device, count: int) -> Launch:
    tiling = target.tiling
    assert tiling
    width = min(power_of_two(tiles(count, _WORDS)), tiling.block // _WORDS)
    grid, turns, index = flat_grid(tiling, count, _WORDS * width)
    constants = {"turns": turns, "ROWS": _WORDS, "COLUMNS": width, "INDEX": index}
    return Launch(kernel, tiling, device, grid, (count,), constants, mixed_width_warps(tiling, _WORDS * width))
