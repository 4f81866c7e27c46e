"""Where a tile's elements lie, in tensors of any rank and any strides. `warps/walk.py` makes these arguments.

A size or a stride comes as a pair: a constant that divides it, and the number. So a kernel is compiled for the factor,
which decides how wide a load can be, and not for the number. A stride of 0 or 1 is only a constant.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator, assignment"

import triton
import triton.language as tl

from . import threads

_KEEP = tl.constexpr("")


@triton.jit
def follow(OVERLAPS: tl.constexpr):
    """With OVERLAPS, a kernel starts before the last one has ended. It waits here, and lets the next one start."""
    if OVERLAPS:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def number(pair):
    """Both come doubled, and the number odd, since Triton would compile apart for a multiple of 16.

    Triton 3.6 tells the tuples of two calls apart only by their constants, so a factor must never look like a stride.
    """
    return pair[0] if len(pair) == 1 else pair[1] // pair[0] * (pair[0] // 2)


@triton.jit
def times(position, stride):
    """A stride of three or more items is that of several dimensions: each one's stride and size, innermost first."""
    if len(stride) < 3:
        total = position * number(stride)
    else:
        total = 0
        for item in tl.static_range(0, len(stride) - 1, 2):
            total = total + position % number(stride[item + 1]) * number(stride[item])
            position = position // number(stride[item + 1])
        total = total + position * number(stride[len(stride) - 1])
    return total


@triton.jit
def place(tile, line, ROWS: tl.constexpr, shape):
    """The position of each line of a tile along each dimension, and whether it is inside the call.

    `shape` has the sizes of the dimensions that tiles walk, and of those that a tile's lines walk, innermost first.
    The last of these is the number of rows in them all.
    """
    at = ()
    for dimension in tl.static_range(len(shape[0])):
        at += (tile % number(shape[0][dimension]),)
        tile = tile // number(shape[0][dimension])
    row = tile * ROWS + line
    is_inside = row < number(shape[1][len(shape[1]) - 1])
    for dimension in tl.static_range(len(shape[1]) - 1):
        at += (row % number(shape[1][dimension]),)
        row = row // number(shape[1][dimension])
    at += (row,)
    return at, is_inside


@triton.jit
def offset(at, strides, column_tile=None):
    """A sum across a tile has a place for each `column_tile`, at the last of the strides."""
    if column_tile is not None:
        at += (column_tile,)
    total = 0
    for dimension in tl.static_range(len(strides)):
        total = total + at[dimension] * number(strides[dimension])
    return total


@triton.jit
def sum_offset(program, shape, strides, column_tile):
    """Of the partial sum that a program has made of all its tiles."""
    at = ()
    for dimension in tl.static_range(len(shape[0])):
        at += (program % number(shape[0][dimension]),)
        program = program // number(shape[0][dimension])
    at += (program,)
    return offset(at, strides, column_tile)


@triton.jit
def load(
    row, column, stride, in_rows, inside=None, start=0, RUN: tl.constexpr = 0, eviction_policy: tl.constexpr = _KEEP
):
    """A tile of a tensor that a call may broadcast. What is the same all along a side is loaded once.

    If it were loaded for each element, it would be dealt to other threads than the rest, and have to change hands.
    """
    if len(stride) == 1 and stride[0] == 0:
        values = tl.load(row, mask=in_rows) if len(row.shape) > 0 else tl.load(row)
    else:
        mask = inside
        if len(row.shape) > 0:
            mask = in_rows if inside is None else in_rows & inside
        if len(stride) < 3:  # added last, the column is a constant of the load's instruction
            first, rest = row + times(start, stride), times(column, stride)
        else:
            first, rest = row, times(start + column, stride)
        if RUN > 0 and len(stride) == 2:
            values = threads.load_in_runs(first, rest, mask, RUN, eviction_policy)
        elif RUN > 1 and len(stride) > 2 and len(stride[0]) == 1 and stride[0][0] == 0 and stride[1][0] >= 2 * RUN:
            # Its innermost dimension is broadcast, over whole runs.
            mask = in_rows if inside is None else in_rows & inside
            values = load_repeated(row, start + column, 1, stride, mask, RUN)
        else:
            values = tl.load(first + rest, mask, eviction_policy=eviction_policy)
    return tl.broadcast(tl.broadcast(values, column)[0], in_rows)[0]


@triton.jit
def load_repeated(row, column, repeats, stride, mask, RUN: tl.constexpr):
    """Each element stands for `repeats` columns, which RUN divides. So one load serves a whole run."""
    column, mask = tl.broadcast(column, mask)
    values = tl.load(row + times(_first_of_runs(column, RUN) // repeats, stride), _first_of_runs(mask, RUN))
    return tl.reshape(tl.broadcast_to(values[:, :, None], [values.shape[0], values.shape[1], RUN or 1]), column.shape)


@triton.jit
def _first_of_runs(tile, RUN: tl.constexpr):
    for _ in tl.static_range(RUN.bit_length() - 1):
        tile = tl.split(tl.reshape(tile, [tile.shape[0], tile.shape[1] // 2, 2]))[0]
    return tile
