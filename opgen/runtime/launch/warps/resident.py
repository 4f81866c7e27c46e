"""Tiles that hold whole rows, and so read them once."""

from functools import cached_property

from ..launcher import power_of_two, power_within, tiles, warps_for
from .tiles import LIGHT_WORK, NARROW_ROW, WarpTiles

_STRIP_THREADS = 8  # that share a folded row
_SHORTEST_STRIP = 64  # bytes
_TINY_ROW = 32  # elements
_SHORT_LOAD = 4  # instructions that a load or a store of one element costs
_LENGTHS = 8  # that a tile may be cut to, each of which is compiled apart


class ResidentTiles(WarpTiles):
    def suits(self) -> bool:
        """Whether the rows are short enough."""
        tiling = self.tiling
        if not self.walk.lanes:
            return True
        if self.tall and self.kernels.passes and not self.kernels.writes_rows:
            return self.columns * self._side <= min(2 * tiling.block, tiling.capacity)
        if self.tall:  # reading a row once is worth short runs
            return self.columns * self._shortest_side <= tiling.capacity
        # Without passes of its own, a longer row takes two launches.
        return self.columns <= min(tiling.longest_sweep if self.kernels.looped else tiling.capacity, tiling.capacity)

    @cached_property
    def shape(self) -> tuple[int, int]:
        width = power_of_two(self.columns)
        if self.columns == 1 and self._is_small:  # nothing is added up, so any tile gives the same bits
            return max(self.tiling.block // 8, 1), 1
        if self.tall:
            blocks = 1 if self.summed_rows and self.columns <= NARROW_ROW else 2
            side = max(min(self._side, blocks * self.tiling.block // width), self._shortest_side)
            return max(power_within(self._warp_share) // width, side), width
        width = self._coarse_width or width
        return max(self._block // width, 1), width

    @cached_property
    def warps(self) -> int:
        tiling, tile = self.tiling, self.tile
        if self.columns == 1 and self._is_small:
            return warps_for(tiling, 8 * tile)
        if self.tall:
            return warps_for(tiling, tile * tiling.elements_per_warp // max(self._tall_share, 1))
        if self._is_folded:
            return warps_for(tiling, tile * (2 if self._is_tiny and not self.summed_rows else 1))
        if self._takes_one_warp:
            return 1
        used = tiling.block if tile <= tiling.block else self.shape[0] * max(self.columns, 1)
        # Running sums take registers, so there the size rounds to the nearest power instead of down.
        size = power_within(4 * used // 3 if self.summed_rows else used)
        if self._is_costly:
            size = max(size, min(2 * size, 2 * tiling.block))
        elif self._halves_warps(used, size):
            size //= 2
        return min(warps_for(tiling, size), max(tile // (tiling.warp * self.run), 1))

    @property
    def _tall_share(self) -> int:
        """The elements of a warp."""
        usual = self.tiling.elements_per_warp
        if self.columns == 1 or (self.columns > NARROW_ROW and self.summed_rows):  # running sums take registers
            return usual // 2
        fills_multiprocessor = self.tile > 4 * self.tiling.block and self.kernels.work <= LIGHT_WORK
        return 2 * usual if fills_multiprocessor else self._warp_share

    @property
    def _is_costly(self) -> bool:
        """Then a thread should take fewer elements."""
        work = self.kernels.work + _SHORT_LOAD * len(self.walk.along_lanes) * (self.run == 1)
        return work > LIGHT_WORK * (2 if self.summed_rows else 1)

    def _halves_warps(self, used: int, size: int) -> bool:
        """Each warp adds to the cost of every reduction. With wide loads, half as many still keep the memory busy."""
        tiling, kernels = self.tiling, self.kernels
        fits = used * kernels.live_values <= warps_for(tiling, size // 2) * tiling.warp * tiling.thread_values
        is_long = self.summed_rows or (size > tiling.block and self.itemsize < 4)
        return bool(fits and is_long and kernels.reductions > 1 and self.run > 1)

    @cached_property
    def dealing(self) -> dict[str, int]:
        dealing = super().dealing
        if self.tall:
            return dealing
        width, threads = self.shape[1], self.warps * self.tiling.warp
        dealing = dealing | {"FOLDS": self._folds(threads, dealing["RUN"])}
        # A narrow row's shared operands are soon in the cache, and registers are worth more than their early start.
        is_alone = sum(slot in self.walk.reads for slot in self.walk.streams) < 2
        dealing["AT_ONCE"] = not (self._is_folded and is_alone and not self._is_small)
        if self._coarse_width:
            return dealing
        # Only padding that fills the same register of every thread can be dropped.
        step = max(min(threads * dealing["RUN"], width // dealing["FOLDS"]), width // _LENGTHS)
        # Without its test, a product would fuse with the sum that follows, and round otherwise than in a small call.
        shortest = self.columns // step * step if width > self.tiling.block or self.summed_rows else 0
        return dealing | {"SHORTEST": shortest, "LONGEST": tiles(self.columns, step) * step}

    def _folds(self, threads: int, run: int) -> int:
        """Strips make worse use of memory, which pays the more a row is reduced."""
        width, most = self.shape[1], max(self.tile // (threads * run), 1)
        if not self._is_folded:
            return 1
        if self._is_tiny:  # its neighbours use the rest of each sector
            return max(min(width // _STRIP_THREADS, most), 1)
        if width > NARROW_ROW:  # so that as few warps as possible share a row
            return max(min(width // (self.tiling.warp * run), most), 1)
        worthwhile = min(2 * power_of_two(self.kernels.reductions), most)
        return max(width // max(_STRIP_THREADS * run, _SHORTEST_STRIP // self.itemsize, NARROW_ROW // worthwhile), 1)

    @property
    def _block(self) -> int:
        """The elements of a tile, unless a row has more."""
        if self.summed_rows or self._is_folded:
            return self.tiling.block
        if self._is_small or self.kernels.ranks:
            return min(2 * NARROW_ROW, self.tiling.block)
        if self._takes_one_warp:
            return min(self._warp_row * (1 if self._is_costly and self.kernels.by_thread else 2), self.tiling.block)
        return self.tiling.block

    @cached_property
    def _coarse_width(self) -> int:
        """Each is the longest row of those that have equally many threads."""
        block = self.tiling.block
        if self.run * self.itemsize == self.tiling.widest_load:  # the usual widths are worth their own tiles
            return self._coarse(min(NARROW_ROW, block // 2))
        tiny = [_TINY_ROW] * (self.run == 1)
        return self._coarse(*tiny, min(NARROW_ROW, block // 2), self._warp_row, block)

    @property
    def _shortest_side(self) -> int:
        """A store has to fill a sector, but the cache keeps the rest of a load's for the next program."""
        load = self.tiling.widest_load // (2 if self.columns > self._warp_row else 1)
        # Running sums of a row that is any longer would not fit in the registers.
        least = self.walk.sector if self.walk.stores_are_tall or self.summed_rows else load
        return min(self._side, max(least // self.itemsize, 1))

    @property
    def _takes_one_warp(self) -> bool:
        """Which waits for no other, and finds its greatest integer in one instruction."""
        return self.columns <= self._warp_row and not self.summed_rows

    @property
    def _warp_row(self) -> int:
        return min(power_within(self.tiling.elements_per_warp), self.tiling.block)

    @property
    def _is_tiny(self) -> bool:
        return self.columns <= _TINY_ROW and self.run == 1

    @property
    def _is_folded(self) -> bool:
        longest = self.tiling.block // 2 if self.summed_rows else NARROW_ROW
        return self.kernels.by_thread and self.columns <= longest and not self.tall
