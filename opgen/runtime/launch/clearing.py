"""Filling a tensor with zeros, while work that is too small to load the memory bus runs beside it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial

import torch
import triton
import triton.language as tl

from ..target import Tiling
from .launcher import Launch, flat_grid, warps_for

_WORTH_A_STREAM = 128 << 20  # fewer bytes are cleared sooner than the host can change streams


@triton.jit  # type: ignore[untyped-decorator]
def clear(  # type: ignore[no-untyped-def]
    pointer, count, turns, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr
):
    for turn in range(turns):
        tile = tl.full([], turn, INDEX) * tl.num_programs(0) + tl.program_id(0)
        offset = tile * (ROWS * COLUMNS) + tl.arange(0, ROWS * COLUMNS)
        tl.store(pointer + offset, tl.zeros([ROWS * COLUMNS], pointer.dtype.element_ty), mask=offset < count)


@contextmanager
def clearing(tiling: Tiling, tensor: torch.Tensor) -> Iterator[Callable[[], None]]:
    """Clear a dense tensor. The body must call what it is given before it writes there.

    The body may run on another stream, so no tensor that it allocates may be used after it.
    """
    launch = _plan(tiling, tensor.device, tensor.numel())
    if not (tiling.side_stream and tensor.is_cuda and tensor.nbytes >= _WORTH_A_STREAM):
        launch(tensor)
        yield lambda: None
        return
    main = torch.cuda.current_stream(tensor.device)
    side = _side_stream(main)
    side.wait_stream(main)
    launch(tensor)
    try:
        with torch.cuda.stream(side):
            yield partial(side.wait_stream, main)
    finally:
        main.wait_stream(side)


@lru_cache(maxsize=1024)
def _plan(tiling: Tiling, device: torch.device, count: int) -> Launch:
    """torch's own fill starts a program for every 2 KiB, which a GPU cannot do as fast as it writes them."""
    grid, turns, index = flat_grid(tiling, count, tiling.block)
    constants = {"turns": turns, "ROWS": 1, "COLUMNS": tiling.block, "INDEX": index}
    return Launch(clear, tiling, device, grid, (count,), constants, warps_for(tiling, 2 * tiling.block))


@lru_cache(maxsize=64)
def _side_stream(main: torch.cuda.Stream) -> torch.cuda.Stream:
    """Without priority, its programs would queue behind all those that clear."""
    return torch.cuda.Stream(main.device, priority=-1)
