"""What the kernels of products call. `maths` says what Huawei's compiler takes of tests on dtypes."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def dot(left, right, total, PRECISION: tl.constexpr):
    """`total` plus the product. Unlike factors meet in the narrowest dtype that holds both."""
    if left.dtype != right.dtype:
        left, right = _widened(left, right), _widened(right, left)
    if left.dtype == tl.int8:
        if total.dtype == tl.int32:
            total = tl.dot(left, right, total, out_dtype=tl.int32)
        else:
            total += tl.dot(left, right, out_dtype=tl.int32).to(tl.float32)
    elif left.dtype.is_fp8():
        # Hopper's matrix unit keeps about 14 bits of such a sum, so each tile's is added on its own.
        total = tl.dot(left, right, total, max_num_imprecise_acc=left.shape[1])
    elif (left.dtype == tl.float16) | (left.dtype == tl.bfloat16):
        total = tl.dot(left, right, total)
    else:
        total = tl.dot(left.to(tl.float32), right.to(tl.float32), total, input_precision=PRECISION)
    return total


@triton.jit
def _widened(own, other):
    if own.dtype.primitive_bitwidth > 8:
        if other.dtype.primitive_bitwidth > 8:
            own = own.to(tl.float32)
    elif (other.dtype == tl.float16) | (other.dtype == tl.bfloat16):
        own = own.to(tl.float32).to(other.dtype)
    elif other.dtype.primitive_bitwidth > 8:
        own = own.to(tl.float32)
    else:
        own = own.to(tl.float32).to(tl.float16)
    return own


@triton.jit
def padded(values, inside):
    """Zero times padding that is not finite would spoil a sum."""
    return tl.where(inside, values, tl.zeros_like(values))


@triton.jit
def placed(tile, row_tiles, column_tiles):
    """Programs that run together take a few rows of tiles, column by column, and so share factors in the cache."""
    place = tile % (row_tiles * column_tiles)
    first = place // (8 * column_tiles) * 8
    height = tl.minimum(row_tiles - first, 8)
    place = place % (8 * column_tiles)
    return first + place % height, place // height


@triton.jit
def share(turns, PASS: tl.constexpr):
    """The turns along the summed axis that this program takes.

    PASS is 0 if one launch does it all. Otherwise programs share the turns in pass 1, and pass 2 adds up their sums.
    """
    each = tl.cdiv(turns, tl.num_programs(1))
    if PASS == 1:
        first, stop = tl.program_id(1) * each, tl.minimum((tl.program_id(1) + 1) * each, turns)
    else:
        first, stop = 0, turns if PASS == 0 else 0
    return first, stop


@triton.jit
def joined(total, partials, place, count, PASS: tl.constexpr):
    """Of the product at this `place` among `count`. Each row has its partials side by side, by product and part."""
    if PASS > 0:
        pointer, parts, batch, first_row, first_column, rows, columns = partials
        row = first_row + tl.arange(0, total.shape[0])[:, None]
        column = first_column + tl.arange(0, total.shape[1])[None, :]
        at = (
            pointer.to(tl.pointer_type(total.dtype)) + ((batch * rows + row) * count + place) * parts * columns + column
        )
        mask = (row < rows) & (column < columns)
        if PASS == 1:
            tl.store(at + tl.program_id(1) * columns, total, mask=mask)
        else:
            for part in tl.range(parts, loop_unroll_factor=4):
                total += tl.load(at + part * columns, mask=mask, other=0)
    return total


@triton.jit
def tamed(number):
    """Far enough to stand for any larger, as a window of `sys.maxsize` is, and safe to add to."""
    return tl.minimum(tl.maximum(number.to(tl.int64), -(2**40)), 2**40)


@triton.jit
def chunks(start, inner_start, inner_stop, stop, part, parts, COLUMNS: tl.constexpr):
    """Of this part's tiles between `start` and `stop`: the first, and how many lie before, inside and at the edges."""
    end = ((tl.maximum(stop, 0) + COLUMNS - 1) // COLUMNS).to(tl.int32)
    first = tl.minimum(start // COLUMNS, end).to(tl.int32)
    share = (end - first + parts - 1) // parts
    first = tl.minimum(first + part * share, end).to(tl.int32)
    end = tl.minimum(first + share, end).to(tl.int32)
    inner_first = tl.minimum(tl.maximum((inner_start + COLUMNS - 1) // COLUMNS, first), end).to(tl.int32)
    inner = tl.minimum(tl.maximum(inner_stop // COLUMNS, inner_first), end).to(tl.int32) - inner_first
    return first, inner_first - first, inner, end - first - inner


@triton.jit
def chunk(turn, first, before, inner, EDGE: tl.constexpr):
    return first + turn + (tl.where(turn < before, 0, inner) if EDGE else before)


@triton.jit
def by_thread(tile):
    """Each row as 8 sums. The matrix unit leaves every eighth column with one thread, so these need no exchange."""
    return tl.sum(tl.reshape(tile, [tile.shape[0], tile.shape[1] // 8, 8]), 1)
