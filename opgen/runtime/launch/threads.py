"""What kernels call on a chip that keeps a tile in the registers of its threads."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def by_thread(tile, THREADS: tl.constexpr, RUN: tl.constexpr):
    """A tile as elements × rows × threads, so that a reduction along the first axis waits for no other thread.

    Triton deals a row out to the threads in runs of one load. Where it deals in another way, this only costs time.
    """
    run: tl.constexpr = RUN if RUN > 0 else 1
    rounds: tl.constexpr = tile.shape[1] // (THREADS * run)
    dealt = tl.reshape(tile, [tile.shape[0], rounds, THREADS, run])
    return tl.reshape(tl.permute(dealt, (1, 3, 0, 2)), [rounds * run, tile.shape[0], THREADS])


@triton.jit
def lanes(COLUMNS: tl.constexpr, RUN: tl.constexpr):
    return folded(1, COLUMNS, 1, RUN)[1]


@triton.jit
def folded(ROWS: tl.constexpr, COLUMNS: tl.constexpr, FOLDS: tl.constexpr, RUN: tl.constexpr):
    """The row and the column of each lane, in a tile that is cut into FOLDS strips which lie above each other.

    A thread holds some of each strip. So fewer threads share a short row, and it takes fewer exchanges to reduce.
    """
    line = tl.arange(0, FOLDS * ROWS)[:, None]
    column = tl.arange(0, COLUMNS // FOLDS)[None, :]
    if FOLDS > 1:
        column = line // ROWS * (COLUMNS // FOLDS) + column
        line = line % ROWS
    # Either hint holds every load to RUN elements, since the values of a wider one would have to change threads. Given
    # runs of 1, Triton would deal out rows instead of columns. A hint is lost if it is given in another function.
    if RUN > 0:
        column = tl.max_contiguous(column, [1, RUN]) if RUN > 1 else tl.multiple_of(column, [1, 1])
    return line, column


@triton.jit
def inside(lane, columns, SHORTEST: tl.constexpr, LONGEST: tl.constexpr):
    """The lanes that are no padding, in a row whose length is between the two constants.

    The compiler knows the high bits of each register's lane. So it tests no lane under SHORTEST, and drops all that is
    computed for those from LONGEST on: a tile of 8192 can cost as little as one of 5120.
    """
    return (lane < SHORTEST) | ((lane < LONGEST) & (lane < columns))


@triton.jit
def row_sum(tile, FOLDS: tl.constexpr):
    return _beside(tl.sum(tl.sum(_strips(tile, FOLDS), axis=0), axis=1), FOLDS)


@triton.jit
def row_amax(tile, FOLDS: tl.constexpr):
    return _beside(amax(amax(_strips(tile, FOLDS), axis=0), axis=1), FOLDS)


@triton.jit
def row_amin(tile, FOLDS: tl.constexpr):
    return _beside(amin(amin(_strips(tile, FOLDS), axis=0), axis=1), FOLDS)


@triton.jit
def amax(tile, axis: tl.constexpr):
    """Unlike `tl.max` it keeps NaN, in the same one instruction."""
    return tl.reduce(tile, axis, _larger) if tile.dtype.is_floating() else tl.max(tile, axis)


@triton.jit
def amin(tile, axis: tl.constexpr):
    return tl.reduce(tile, axis, _smaller) if tile.dtype.is_floating() else tl.min(tile, axis)


@triton.jit
def _larger(left, right):
    return tl.maximum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _smaller(left, right):
    return tl.minimum(left, right, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def store_column_sums(pointer, stride, tile, columns, FOLDS: tl.constexpr):
    column = tl.arange(0, FOLDS)[:, None] * tile.shape[1] + tl.arange(0, tile.shape[1])[None, :]
    tl.store(pointer + column * stride, tl.sum(_strips(tile, FOLDS), axis=1), mask=column < columns)


@triton.jit
def _strips(tile, FOLDS: tl.constexpr):
    return tl.reshape(tile, [FOLDS, tile.shape[0] // FOLDS, tile.shape[1]])


@triton.jit
def _beside(values, FOLDS: tl.constexpr):
    """One value for each row, as a column that fits a folded tile."""
    repeated = tl.broadcast_to(values[None, :, None], [FOLDS, values.shape[0], 1])
    return tl.reshape(repeated, [FOLDS * values.shape[0], 1])
