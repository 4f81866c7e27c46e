"""A formula's tiles on a chip with warps. Each rule is the best of a sweep over formulas, widths, tiles and warps.

Which thread adds up which elements of a row follows from the row's length and strides, and never from the number of
rows. So a row's bits do not depend on its batch.
"""

import math
from functools import cached_property
from typing import Any

from ..target import Tiling
from .launcher import chip_of, divisor, power_of_two, power_within, tile_shape, tiles, warps_for
from .nests import WarpKernels
from .walk import Walk, count

_NARROWEST_PREFETCH = 4  # bytes
_NARROW_ROW = 128  # elements
_STRIP_THREADS = 8  # that share a folded row
_SHORTEST_STRIP = 64  # bytes
_HOT_ROW = 1024  # bytes
_OVERLAP = 1.25  # the most that the chunks of a pass may cover, as a multiple of the row
_RANKED_ROWS = 2  # of a tile
_SHARING_ROWS = 8  # of a tile, where they read the same row of a large tensor
_LENGTHS = 8  # that a sweep's tile may be cut to, each of which is compiled apart
_SMALL_CALL = 256  # blocks, which are all under way at once, so that padding costs no time
_SCRATCH = 5  # bytes of shared memory that reductions and stores may take for each element
_LONG_READ = 8  # one program takes longer to read such a fraction of a cached row than a second launch takes
_LIGHT_WORK = 20  # instructions for each element, beyond which a thread should take fewer elements
_FEW_VALUES = 6  # that are live for each element
_MOST_PARTS = 1024
_UNKNOWN_CHIP = 2  # multiprocessors


class WarpTiles:
    def __init__(self, kernels: WarpKernels, tiling: Tiling, walk: Walk, summed_rows: int) -> None:
        """`summed_rows` is the number of rows that go into one sum, or 0."""
        self.kernels, self.tiling, self.walk, self.summed_rows = kernels, tiling, walk, summed_rows
        self.reduces, self.columns, self.tall = kernels.pointwise is None, walk.columns, walk.tall
        self.chip = chip_of(tiling, walk.frame.device)
        self.in_passes = self.reduces and (kernels.resident is None or not self._suits_sweep())
        self.is_split = self.in_passes and bool(kernels.passes) and self._suits_parts()
        self.height, self.width = self._shape()
        self.tile = self.height * self.width

    @cached_property
    def itemsize(self) -> int:
        """Of the narrowest floating tensor that a lane walks, or else of any."""
        dtypes = [slot.dtype for slot in self.walk.along_lanes]
        floats = [dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1]
        return min((dtype.itemsize for dtype in floats or dtypes), default=4)

    @cached_property
    def run(self) -> int:
        """The most elements of a row that one load can take."""
        walk = self.walk
        sizes = [*walk.lanes[:1], *(getattr(walk.frame.size, name) for name in self.kernels.vectors)]
        for slot in (
            slot for slot in (walk.along_lanes if self.reduces else walk.streams) if walk.lane_stride(slot) == 1
        ):
            sizes += [item.steps[slot] for item in walk.dimensions]
            sizes += [number for numbers in walk.other_strides(slot) for number in numbers if number != 1]
        return divisor(self.tiling.widest_load // self.itemsize, *sizes)

    @cached_property
    def shared(self) -> Any:
        return self.walk.shared(self.tiling.cached_row)

    @property
    def _side(self) -> int:
        """The rows of a tall tile, which fill a line of the cache."""
        assert self.tall
        return power_of_two(min(self.tall.size, max(self.tiling.cache_line // self.itemsize, 1), self.tiling.block))

    @property
    def _shortest_side(self) -> int:
        """The rows that fill a quarter of a line, which is the least that memory hands out."""
        return min(self._side, max(self.tiling.cache_line // 4 // self.itemsize, 1))

    def _suits_sweep(self) -> bool:
        tiling = self.tiling
        if not self.walk.lanes:
            return True
        if self.tall and self.kernels.passes and not self.kernels.writes_rows:
            return self.columns * self._side <= min(2 * tiling.block, tiling.capacity)
        if self.tall:  # reading a row once is worth short runs
            return self.columns * self._shortest_side <= tiling.capacity
        return self.columns <= (tiling.capacity if self.summed_rows else min(tiling.longest_sweep, tiling.capacity))

    def _suits_parts(self) -> bool:
        """A second pass finds a row in the cache only if it is in the same launch."""
        size, cached = self.columns * self.itemsize, self.tiling.cached_row
        if self.tall:
            return size * self._side >= cached // _LONG_READ and self.tall.size < self._side * _MOST_PARTS // 2
        if self.kernels.passes + self.kernels.writes_rows > 1:
            return size > cached
        return size * sum(slot in self.walk.reads for slot in self.walk.along_lanes) > cached // _LONG_READ

    def _shape(self) -> tuple[int, int]:
        tiling, columns = self.tiling, max(self.columns, 1)
        if self.in_passes:
            chunk = self._chunk()
            height = min(self._side, chunk) if self.tall else max(chunk // power_within(columns), 1)
            return height, min(chunk // height, power_within(columns))
        if self.tall and not self.reduces:
            return self._transposing()
        if self.tall:
            width = power_of_two(columns)
            return max(
                self._warp_share * (4 if width == 1 else 1) // width,
                min(self._side, 2 * tiling.block // width),
                self._shortest_side,
            ), width
        block = self._block()
        if self.reduces:
            width = self._coarse(block) or power_of_two(columns)
        elif self.shared and not self.summed_rows:
            width = power_of_two(min(columns, max(block // power_of_two(min(self.shared.size, _SHARING_ROWS)), 1)))
        else:
            width = self._coarse(block) or power_of_two(min(columns, block))
        if self.summed_rows and not self.reduces:
            return tile_shape(block, self.summed_rows, columns)
        return max(block // width, 1), width

    @property
    def _is_light_work(self) -> bool:
        may_transpose = self.tall and sum(slot in self.walk.reads for slot in self.walk.streams) > 1
        return self.kernels.live_values <= _FEW_VALUES and self.kernels.work <= _LIGHT_WORK and not may_transpose

    @property
    def _warp_share(self) -> int:
        """The elements that a warp takes of a tall tile or a part. The fewer warps share a row, the less they wait."""
        share = self.tiling.elements_per_warp
        return max(share // 2 if self.columns == 1 else 2 * share if self._is_light_work else share, 1)

    def _transposing(self) -> tuple[int, int]:
        """A tile whose rows and columns both fill lines of the cache. A large move does better with two lines."""
        assert self.tall
        tiling, widest = self.tiling, max((slot.dtype.itemsize for slot in self.walk.along_lanes), default=4)
        is_large = self._is_move() and count(self.walk.dimensions) * self.columns > 16 * _SMALL_CALL * tiling.block
        block = max(tiling.block // (4 if self._is_small else 1), 1)
        side = max(tiling.cache_line * (8 if is_large else 2 if self._is_small else 4) // 4 // widest, 1)
        tile = max(min(side * side, tiling.capacity), block)
        height = power_of_two(min(self.tall.size, side, tile))
        width = power_of_two(min(max(self.columns, 1), max(min(side, tile // height), block // height)))
        return max(height, block // width), width

    def _block(self) -> int:
        whole, half = self.tiling.block, max(self.tiling.block // 2, 1)
        if not self.reduces and self._is_small and not self.summed_rows:  # more multiprocessors, for less time each
            return max(whole // 4, 1)
        if not self.reduces:
            return half if self._is_light() or self._is_ragged_lookup() else whole
        if self._ranks_by_warp():
            return _RANKED_ROWS * max(power_of_two(self.columns), _NARROW_ROW)
        return whole if self.summed_rows or self._suits_folds() else half

    @property
    def _is_small(self) -> bool:
        return count(self.walk.dimensions) * self.columns <= _SMALL_CALL * self.tiling.block

    def _coarse(self, block: int) -> int:
        """The width of a small call's tile, or 0. There are few of these, so a row that grows seldom compiles."""
        is_plain = len(self.walk.lanes) == 1 and not (self.summed_rows or self.kernels.ranks)
        widths = [min(_NARROW_ROW, block), block, *[2 * block] * self.reduces]
        width = (
            next((width for width in widths if 1 < self.columns <= width <= self.tiling.block), 0) if is_plain else 0
        )
        return width if width and count(self.walk.dimensions) * width <= _SMALL_CALL * self.tiling.block else 0

    def _chunk(self) -> int:
        """The fewer rows are in flight, the more of each is still in the cache for the next pass."""
        tiling, columns = self.tiling, self.columns
        if self.tall or self.is_split:
            blocks = (1 if columns <= 2 * _NARROW_ROW else 2) if self.tall else 4 if self._has_long_parts else 2
            return max(min(blocks * tiling.block, tiling.capacity), 1)
        largest = tiling.capacity
        if self.run == 1:
            largest = min(largest, 4 * tiling.block) // min(max(sum(not s.is_dense for s in self.walk.streams), 1), 2)
        chunk = min(largest, power_of_two(columns) // 2)
        while chunk > tiling.block and tiles(columns, chunk) * chunk > _OVERLAP * columns:
            chunk //= 2
        return max(chunk, 1)

    @property
    def _has_long_parts(self) -> bool:
        """They share the cost of joining threads. But a shorter row is done sooner in more parts."""
        return self.columns * self.itemsize * _LONG_READ > self.tiling.cached_row * 2

    @cached_property
    def part_turns(self) -> int:
        """The chunks in each part of a row that is split."""
        most = _MOST_PARTS
        if self.tall:  # as many as fill the chip
            most = power_within(max(_MOST_PARTS // tiles(self.tall.size, self.height), 2))
            if self.kernels.passes + self.kernels.writes_rows > 1:  # each part then loads the values of them all
                most = min(most, max(2 * self.tile // self.height, 2), 2 << max(self.columns.bit_length() - 6, 0) // 2)
        return max(tiles(tiles(self.columns, self.width), most), 2 if self._has_long_parts and not self.tall else 1)

    def _is_light(self) -> bool:
        """Whether many small programs hide latency best: their warps never meet, and their loads are short."""
        return not self.reduces and self.run == 1 and not self.tall

    def _is_move(self) -> bool:
        return self.kernels.live_values <= 1 and len({slot.dtype.itemsize for slot in self.walk.along_lanes}) == 1

    def _is_ragged_lookup(self) -> bool:
        """Whether it moves short rows that do not fill their tile. Then one warp with many loads does best."""
        is_lookup = self.kernels.gathers and self._is_move()
        return is_lookup and self.columns < 2 * _NARROW_ROW and power_of_two(self.columns) != self.columns

    def _ranks_by_warp(self) -> bool:
        """A warp that has a row to itself finds its greatest integer in one instruction."""
        is_short = self.columns <= self.tiling.elements_per_warp
        return self.kernels.ranks and not (self.in_passes or self.tall) and is_short

    def _suits_folds(self) -> bool:
        longest = self.tiling.block // 2 if self.summed_rows else _NARROW_ROW
        return self.kernels.by_thread and self.columns <= longest and not (self.tall or self.in_passes)

    @cached_property
    def warps(self) -> int:
        tiling, tile = self.tiling, self.tile
        if not self.reduces:
            size = tile if self._is_move() or tile > tiling.block else 2 * tile
            size = 4 * tile if self._is_small and not self.summed_rows else size
            return 1 if self._is_ragged_lookup() else warps_for(tiling, size)
        if self._ranks_by_warp():
            return _RANKED_ROWS
        if self.is_split and not (self.tall or self._has_long_parts):
            return warps_for(tiling, tile)
        if self.tall or self.is_split:
            return warps_for(tiling, tile * tiling.elements_per_warp // self._warp_share)
        if self.in_passes and self.run == 1:  # only many threads keep enough of such short loads in flight
            return warps_for(tiling, 8 * tiling.block if tile > tiling.block else 2 * tile)
        if self.in_passes:  # a longer row gets more, so that fewer rows share the cache
            most = (8 if self._is_light_work else 4) * tiling.block
            return warps_for(tiling, min(max(self.columns * self.itemsize // 8, 4 * tiling.block), 2 * tile, most))
        return warps_for(tiling, tile) if self._suits_folds() else self._sweep_warps()

    def _sweep_warps(self) -> int:
        """Each warp adds to the cost of every reduction. With wide loads, half as many still keep the memory busy."""
        tiling = self.tiling
        used = self.tile if self.tile <= tiling.block else self.height * max(self.columns, 1)
        # Running sums take registers, so there the size rounds to the nearest power instead of down.
        size = (
            max(power_within(4 * used // 3), min(self.tile, tiling.block)) if self.summed_rows else power_within(used)
        )
        fewer = warps_for(tiling, size // 2)
        fits = used * self.kernels.live_values <= fewer * tiling.warp * tiling.thread_values
        is_heavy = self.kernels.work > 2 * _LIGHT_WORK and not self.summed_rows
        is_one_warp = self.tile < tiling.block and self._is_light_work
        return (
            fewer
            if is_one_warp
            or (fits and self.kernels.reductions > 1 and self.run > 1 and self.tile >= tiling.block and not is_heavy)
            else warps_for(tiling, size)
        )

    @property
    def multiprocessors(self) -> int:
        return int(self.chip.multi_processor_count) if self.chip else _UNKNOWN_CHIP

    def chunks_ahead(self) -> int:
        """The stages of a pass, where no other program on the multiprocessor hides the wait for each chunk."""
        if not (self.chip and self.tiling.prefetch) or self.run * self.itemsize < _NARROWEST_PREFETCH or self.tall:
            return 1
        return min(self.tiling.prefetch // max(self._loaded * self.tile, 1), self.tiling.stages) + 1

    @property
    def _loaded(self) -> int:
        """The bytes for each element."""
        counts = zip(self.walk.reads, self.kernels.loads or [1] * len(self.walk.reads), strict=True)
        return sum(count * slot.stored.itemsize for slot, count in counts if slot in self.walk.along_lanes)

    def residence(self) -> tuple[int, int] | None:
        """The programs that the chip runs at once, since more would only make more partial sums; and their stages."""
        tiling, chip = self.tiling, self.chip
        if not chip:
            return None
        resident = tiling.resident_warps * tiling.elements_per_warp * (2 if self._is_light() else 1)
        # So few programs hide no latency for each other, so each loads ahead, into what its reductions leave free.
        ahead, room = (tiling.stages - 1) * self._loaded, chip.shared_memory_per_block_optin // self.tile
        if not (ahead and self._suits_prefetch()) or ahead + _SCRATCH > room:
            return chip.multi_processor_count * max(resident // self.tile, 1), 1
        used = max(self.height * int(self.dealing["LONGEST"]), 1) if self.reduces else self.tile
        on_each = min(round(resident / used), tiling.prefetch // (ahead * used), room // ahead)
        return chip.multi_processor_count * max(on_each, 1), tiling.stages

    def _suits_prefetch(self) -> bool:
        load = self.run * self.itemsize
        # The widest loads skip the first cache when they run ahead, so all programs would queue for a short shared row.
        is_hot = load == self.tiling.widest_load and self.columns * self.itemsize < _HOT_ROW
        is_scattered = self.tall or (self.run == 1 and self._suits_folds())
        return bool(self.tiling.prefetch) and load >= _NARROWEST_PREFETCH and not (is_hot or is_scattered)

    @cached_property
    def dealing(self) -> dict[str, int]:
        """How Triton will deal a row out. A RUN of 0 says that it deals out columns instead."""
        threads = self.warps * self.tiling.warp
        if self.tall:
            run = divisor(self.tiling.widest_load // self.itemsize, self.tall.size, max(self.tile // threads, 1))
            along = min(max(threads * run // self.height, 1), self.width)
            return {"RUN": 0, "THREADS": along, "FOLDS": 1, "SHORTEST": 0, "LONGEST": self.width}
        run = math.gcd(self.run, self.width, max(self.tile // threads, 1))
        folds = self._folds(threads, run)
        dealing = {"RUN": run, "THREADS": min(threads, self.width // run), "FOLDS": folds}
        if self.in_passes or not self.reduces or self._coarse(self._block()):
            return dealing | {"SHORTEST": 0, "LONGEST": self.width}
        # Only padding that fills the same register of every thread can be dropped.
        step = max(min(threads * run, self.width // folds), self.width // _LENGTHS)
        # Without its test, a product would fuse with the sum that follows, and round otherwise than in a small call.
        shortest = self.columns // step * step if self.width > self.tiling.block or self.summed_rows else 0
        return dealing | {"SHORTEST": shortest, "LONGEST": tiles(self.columns, step) * step}

    def _folds(self, threads: int, run: int) -> int:
        """Strips make worse use of memory, which pays the more a row is reduced."""
        if not self._suits_folds():
            return 1
        worthwhile = min(2 * power_of_two(self.kernels.reductions), max(self.tile // (threads * run), 1))
        if self.width > _NARROW_ROW:  # so that as few warps as possible share a row
            return max(min(self.width // (self.tiling.warp * run), self.tile // (threads * run)), 1)
        strip = max(_STRIP_THREADS * run, _SHORTEST_STRIP // self.itemsize, _NARROW_ROW // worthwhile)
        return max(self.width // strip, 1)
