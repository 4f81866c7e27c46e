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
def load_in_runs(start, offset, mask, RUN: tl.constexpr, eviction_policy: tl.constexpr):
    """A tile whose columns are no neighbours in memory, held by the threads that would hold it if they were."""
    at = start + offset
    if at.shape[0] == 1:  # said to run along its row, it is dealt as the others are, and still loaded singly
        at = tl.multiple_of(tl.max_contiguous(at, [1, at.shape[1]]), [1, 1])
        tile = tl.load(at, mask, eviction_policy=eviction_policy)
    else:
        tile = tl.load(at, mask, eviction_policy=eviction_policy)
        # Triton computes in the layout of the latest load. This one never happens, as the next compiler finds out.
        lane = tl.broadcast_to(tl.arange(0, at.shape[1])[None, :], at.shape)
        nowhere = start.to(tl.pointer_type(tl.int8)) + lane
        nothing = tl.load(tl.multiple_of(tl.max_contiguous(nowhere, [1, at.shape[1]]), [1, RUN]), mask=lane == -1)
        tile = tl.where(lane == -1, nothing.to(tile.dtype, bitcast=tile.dtype.primitive_bitwidth == 8), tile)
    return tile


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
def after_loads(AT_ONCE: tl.constexpr):
    """Keeps all uses of the loads above behind the last of them, so that a thread waits for memory only once.

    The assembler would mix the two to save registers. It moves nothing across a call, though this one is never made.
    """
    if AT_ONCE and tl.num_programs(2) > 1:
        _apart()


@triton.jit(noinline=True)
def _apart():
    tl.debug_barrier()


@triton.jit
def row_sum(tile, FOLDS: tl.constexpr, ROUNDED: tl.constexpr = False):
    """With ROUNDED no product fuses with the sum, as one does in some tiles and not in others."""
    if ROUNDED and tile.dtype.is_floating():
        tile *= tl.num_programs(2).to(tile.dtype)  # it is 1, and fuses in their place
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
def store_column_sums(pointer, stride, tile, columns, FOLDS: tl.constexpr, HALVED: tl.constexpr):
    column = tl.arange(0, FOLDS)[:, None] * tile.shape[1] + tl.arange(0, tile.shape[1])[None, :]
    tl.store(pointer + column * stride, column_sums(tile, FOLDS, HALVED), mask=column < columns)


@triton.jit
def column_sums(tile, FOLDS: tl.constexpr, HALVED: tl.constexpr):
    """For a store, and of each strip. `tl.sum` hands each sum from warp to warp singly, and all through one bank.

    If the tile is HALVED again and again instead, it changes hands once, in wide accesses, and then lies by columns.
    """
    sums = _strips(tile, FOLDS)
    for _ in tl.static_range(HALVED * (sums.shape[1].value.bit_length() - 1)):
        halves = tl.reshape(sums, [FOLDS, 2, sums.shape[1] // 2, sums.shape[2]])
        upper, lower = tl.split(tl.permute(halves, (0, 2, 3, 1)))
        sums = upper + lower
    return tl.reshape(sums, [FOLDS, sums.shape[2]]) if HALVED else tl.sum(sums, axis=1)


@triton.jit
def _strips(tile, FOLDS: tl.constexpr):
    return tl.reshape(tile, [FOLDS, tile.shape[0] // FOLDS, tile.shape[1]])


@triton.jit
def _beside(values, FOLDS: tl.constexpr):
    """One value for each row, as a column that fits a folded tile."""
    repeated = tl.broadcast_to(values[None, :, None], [FOLDS, values.shape[0], 1])
    return tl.reshape(repeated, [FOLDS * values.shape[0], 1])
