"""The best few of a row, and whole rows in order. NaN is the largest value, and of equal ones the first wins."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import math

import torch
import triton
import triton.language as tl

from ..programs.frame import Slot
from ..target import Tiling
from .launcher import Launch, flat_grid, power_of_two, power_within
from .nests import Step, Temporary

_FIRST_RUN = 32  # elements that are ordered by comparing each with each


@triton.jit
def keys_of(values, LARGEST: tl.constexpr):
    """Integers in which the best value is the greatest. No floating value gets the lowest, even NaN."""
    if values.dtype.is_floating():
        bits = (values.to(tl.float32) + 0.0).to(tl.int32, bitcast=True)  # which makes -0.0 equal 0.0
        keys = tl.where(values != values, 0x7FFFFFFE, bits ^ ((bits >> 31) & 0x7FFFFFFF))
    elif values.dtype == tl.int64:
        keys = values
    else:
        keys = values.to(tl.int32)
    return keys if LARGEST else -1 - keys


@triton.jit
def lowest_key(keys):
    WIDTH: tl.constexpr = keys.dtype.primitive_bitwidth
    LOWEST: tl.constexpr = -(1 << (WIDTH - 1))
    return tl.full([], LOWEST, keys.dtype)


@triton.jit
def _best(keys, is_free):
    return tl.max(tl.where(is_free, keys, lowest_key(keys)), axis=1)[:, None]


@triton.jit
def _first(places, is_hit):
    return tl.min(tl.where(is_hit, places, 0x7FFFFFFF), axis=1)[:, None]


@triton.jit
def top(keys, places, is_free, count, ROWS: tl.constexpr, RANKS: tl.constexpr):
    """The places of each row's `count` greatest keys."""
    keys, places, slot = keys + tl.zeros([ROWS, 1], keys.dtype), places.to(tl.int32), tl.arange(0, RANKS)[None, :]
    is_free, _ = tl.broadcast(is_free, keys)
    found = tl.zeros([ROWS, RANKS], tl.int32)
    for rank in range(count):
        place = _first(places, is_free & (keys == _best(keys, is_free)))
        is_free = is_free & (places != place)
        found = tl.where(slot == rank, place, found)
    return found.to(tl.int64)


@triton.jit
def top_of_floats(keys, places, is_free, count, ROWS: tl.constexpr, RANKS: tl.constexpr):
    """The lowest key marks what is taken."""
    keys, places, slot = keys + tl.zeros([ROWS, 1], keys.dtype), places.to(tl.int32), tl.arange(0, RANKS)[None, :]
    keys, found = tl.where(is_free, keys, lowest_key(keys)), tl.zeros([ROWS, RANKS], tl.int32)
    for rank in range(count):
        place = _first(places, keys == tl.max(keys, axis=1)[:, None])
        keys = tl.where(places == place, lowest_key(keys), keys)
        found = tl.where(slot == rank, place, found)
    return found.to(tl.int64)


@triton.jit
def no_top(ROWS: tl.constexpr, RANKS: tl.constexpr, dtype: tl.constexpr):
    """The keys and the places that `merge_top` starts from. A place of 2³¹ - 1 is an empty one."""
    keys = keys_of(tl.zeros([ROWS, RANKS], dtype), True)
    return keys, tl.full([ROWS, RANKS], 0x7FFFFFFF, tl.int32)


@triton.jit
def merge_top(old_keys, old_places, keys, places, is_free, count):
    """`top` of the best so far and one more chunk."""
    keys, places = keys + tl.zeros([old_keys.shape[0], 1], old_keys.dtype), places.to(tl.int32)
    is_free, _ = tl.broadcast(is_free, keys)
    is_old, slot = old_places != 0x7FFFFFFF, tl.arange(0, old_keys.shape[1])[None, :]
    new_keys, new_places = old_keys, old_places
    for rank in range(count):
        key = tl.maximum(_best(old_keys, is_old), _best(keys, is_free))
        place = tl.minimum(_first(old_places, is_old & (old_keys == key)), _first(places, is_free & (keys == key)))
        is_old, is_free = is_old & (old_places != place), is_free & (places != place)
        new_keys, new_places = tl.where(slot == rank, key, new_keys), tl.where(slot == rank, place, new_places)
    return new_keys, new_places


@triton.jit
def order_runs(
    values_pointer, keys_pointer, places_pointer, count, columns, turns,
    DESCENDING: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Each run of COLUMNS in order, by counting the elements that come before each one."""
    for turn in range(turns):
        element = (tl.full([], turn, INDEX) * tl.num_programs(0) + tl.program_id(0)) * ROWS + tl.arange(0, ROWS)
        place, inside = element % columns, element < count
        first = element - place % COLUMNS
        other = first[:, None] + tl.arange(0, COLUMNS)[None, :]
        exists = inside[:, None] & (other < (element - place + columns)[:, None])
        key = keys_of(tl.load(values_pointer + element, mask=inside), DESCENDING)
        others = keys_of(tl.load(values_pointer + other, mask=exists), DESCENDING)
        is_before = exists & ((others > key[:, None]) | ((others == key[:, None]) & (other < element[:, None])))
        target = first + tl.sum(is_before.to(tl.int32), axis=1)
        tl.store(keys_pointer + target, key, mask=inside)
        tl.store(places_pointer + target, place, mask=inside)


@triton.jit
def merge_runs(
    keys_pointer, places_pointer, new_keys_pointer, new_places_pointer, run, halvings, count, columns, turns,
    BLOCK: tl.constexpr, INDEX: tl.constexpr,
):  # fmt: skip
    """Each pair of ordered runs as one. An element moves up by the number that beat it in the other run."""
    for turn in range(turns):
        element = (tl.full([], turn, INDEX) * tl.num_programs(0) + tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
        column, inside = element % columns, element < count
        is_second = column // run % 2 == 1
        start = column - column % run + tl.where(is_second, -run, run)
        length = tl.where(inside, tl.minimum(columns - start, run), 0)
        key = tl.load(keys_pointer + element, mask=inside)
        ahead, step = tl.zeros([BLOCK], INDEX), tl.full([], run, INDEX)
        for _ in range(halvings):
            exists = ahead + step <= length
            other = tl.load(keys_pointer + element - column + start + ahead + step - 1, mask=exists)
            ahead += tl.where(exists & ((other > key) | ((other == key) & is_second)), step, 0)
            step //= 2
        target = element + ahead - tl.where(is_second, run, 0)
        tl.store(new_keys_pointer + target, key, mask=inside)
        tl.store(new_places_pointer + target, tl.load(places_pointer + element, mask=inside), mask=inside)


def plan_sort(
    tiling: Tiling, device: torch.device, temporary: Temporary, values: Slot, order: Slot, descending: bool
) -> list[Step]:
    """The steps that write the order of each row of the values. Both are dense."""
    count, columns = math.prod(values.sizes), values.sizes[-1]
    if not count:
        return []
    block = power_within(max(tiling.padded(1, [1]).block // 4, 1))  # every access is to a place of its own
    run, runs = min(_FIRST_RUN, power_of_two(columns), tiling.block), list[int]()
    while run << len(runs) < columns:
        runs.append(run << len(runs))
    height = max(min(block // run, power_of_two(count)), 2)  # some compilers gather into no single row
    grid, turns, index = flat_grid(tiling, count, height)
    constants = {"turns": turns, "DESCENDING": descending, "ROWS": height, "COLUMNS": run, "INDEX": index}
    # The merges go back and forth between two rooms, and end in `order`.
    key_dtype = torch.int64 if values.stored == torch.int64 else torch.int32
    rooms = [(temporary(key_dtype, count), order)]
    rooms += [(temporary(key_dtype, count), temporary(order.stored, count))] if runs else []
    start = Launch(order_runs, tiling, device, grid, (count, columns), constants)
    steps = [Step(start, (values, *rooms[len(runs) % 2]))]
    grid, turns, index = flat_grid(tiling, count, block := min(block, power_of_two(count)), 3 * count)
    for left, length in zip(range(len(runs), 0, -1), runs, strict=True):
        sizes, constants = (length, length.bit_length(), count, columns), {"BLOCK": block, "INDEX": index}
        merge = Launch(merge_runs, tiling, device, grid, sizes, {"turns": turns, **constants})
        steps.append(Step(merge, (*rooms[left % 2], *rooms[1 - left % 2])))
    return steps
