"""What a reduction's kernels call on a chip that keeps a tile in the registers of its threads."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def by_thread(tile, THREADS: tl.constexpr, RUN: tl.constexpr):  # type: ignore[no-untyped-def]
    """A tile as elements × rows × threads, so that a reduction along the first axis waits for no other thread.

    Triton deals a row out to the threads in runs of one load. Where it deals in another way, this only costs time.
    """
    rounds: tl.constexpr = tile.shape[1] // (THREADS * RUN)
    dealt = tl.reshape(tile, [tile.shape[0], rounds, THREADS, RUN])
    return tl.reshape(tl.permute(dealt, (1, 3, 0, 2)), [rounds * RUN, tile.shape[0], THREADS])
