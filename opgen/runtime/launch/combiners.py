"""Reductions that carry several values, and so take one pass over a long row where their formula takes two.

Each has a function that adds a chunk to what every thread carries, and one that joins the threads, or the parts, of a
row. A chunk is dealt out by `threads.by_thread`.
"""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl

from . import ranking, threads


@triton.jit
def add_spread(count, mean, squares, values, inside):
    """The sum of the squares of the distances from the mean, by Chan's update."""
    # NaN spoils the sum in any case. Testing for it keeps the count with the threads that hold the values.
    more = tl.sum(tl.where(inside & (values == values), 1.0, 0.0), axis=0)
    middle = tl.sum(tl.where(inside, values, 0.0), axis=0) / tl.maximum(more, 1.0)
    distance = tl.where(inside, values - middle, 0.0)
    step, share = middle - mean, more / tl.maximum(count + more, 1.0)
    squares += tl.sum(distance * distance, axis=0) + step * (step * (count * share))
    return count + more, mean + step * share, squares


@triton.jit
def join_spread(count, mean, squares):
    total = tl.sum(count, axis=1)[:, None]
    middle = tl.sum(mean * (count / tl.maximum(total, 1.0)), axis=1)[:, None]
    step = mean - middle
    return total, middle, tl.sum(squares + step * (step * count), axis=1)[:, None]


@triton.jit
def no_extreme(ROWS: tl.constexpr, THREADS: tl.constexpr, dtype: tl.constexpr, INDEX: tl.constexpr):
    keys, places = ranking.keys_of(tl.zeros([ROWS, THREADS], dtype), True), tl.zeros([ROWS, THREADS], INDEX)
    return tl.zeros_like(keys) + ranking.lowest_key(keys), places + nowhere(places)


@triton.jit
def nowhere(places):
    return -1 - ranking.lowest_key(places)


@triton.jit
def add_extreme(key, place, values, start, lane, LARGEST: tl.constexpr):
    """The place of the first of the most extreme values. NaN beats every number."""
    extreme = threads.amax(values, 0) if LARGEST else threads.amin(values, 0)
    is_hit = (values == extreme[None]) | (values != values)
    first = start + tl.min(tl.where(is_hit, lane.to(tl.int32), 0x7FFFFFFF), axis=0)
    if values.dtype.is_floating():
        best = ranking.keys_of(extreme if LARGEST else -extreme, True)
    else:
        best = ranking.keys_of(extreme, LARGEST)
    is_better = (best > key) | ((best == key) & (first < place))
    return tl.where(is_better, best, key), tl.where(is_better, first.to(place.dtype), place)


@triton.jit
def join_extreme(key, place):
    best = tl.max(key, axis=1)[:, None]
    return best, tl.min(tl.where(key == best, place, nowhere(place)), axis=1)[:, None]
