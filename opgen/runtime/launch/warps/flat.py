"""Resident tiles whose columns are neighbours in memory, or nearly."""

from functools import cached_property

from ..launcher import power_of_two, power_within, warps_for
from .resident import TINY_ROW, ResidentTiles
from .tiles import LIGHT_WORK, NARROW_ROW

_STRIP_THREADS = 8  # that share a folded row
_SHORTEST_STRIP = 64  # bytes
_SHORT_LOAD = 4  # instructions that a load or a store of one element costs


class FlatTiles(ResidentTiles):
    def suits(self) -> bool:
        """Without passes of its own, a longer row takes two launches."""
        longest = min(self.tiling.longest_sweep, self.tiling.capacity) if self.kernels.looped else self.tiling.capacity
        return not self.walk.lanes or self.columns <= longest

    @cached_property
    def dealing(self) -> dict[str, int]:
        may_be_coarse = not self.summed_rows and self.columns <= self._coarse_widths[-1]
        dealing = super().dealing | {"FOLDS": self._folds, "ROUNDED": may_be_coarse}
        return dealing if self._coarse_width else dealing | self._lengths

    @cached_property
    def _full_shape(self) -> tuple[int, int]:
        width = self._coarse_width or power_of_two(self.columns)
        return max(self._block // width, 1), width

    @cached_property
    def _full_warps(self) -> int:
        tiling, (height, width) = self.tiling, self._full_shape
        tile = height * width
        if self._is_folded:
            return warps_for(tiling, tile * (2 if self._is_tiny and not self.summed_rows else 1))
        if self._takes_one_warp:
            return 2 if self._ranks_in_pairs else 1
        used = tiling.block if tile <= tiling.block else height * max(self.columns, 1)
        # Running sums take registers, so there the size rounds to the nearest power instead of down.
        size = power_within(4 * used // 3 if self.summed_rows else used)
        if self._is_costly:
            size = max(size, min(2 * size, (4 if self._is_heavy_work else 2) * tiling.block))
        elif self._halves_warps(used, size):
            size //= 2
        return min(warps_for(tiling, size), max(tile // (tiling.warp * self.run), 1))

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
    def _folds(self) -> int:
        """Strips make worse use of memory, which pays the more a row is reduced."""
        width, run = self._full_shape[1], self._full_run
        if not self._is_folded:
            return 1
        if self._is_tiny:  # its neighbours use the rest of each sector
            return self._strips(_STRIP_THREADS)
        if width > NARROW_ROW:  # so that as few warps as possible share a row
            return self._strips(self.tiling.warp)
        worthwhile = min(2 * power_of_two(self.kernels.reductions), self._full_share // run)
        return max(width // max(_STRIP_THREADS * run, _SHORTEST_STRIP // self.itemsize, NARROW_ROW // worthwhile), 1)

    @property
    def _may_spread(self) -> bool:
        """With sums over its rows it would only have more of those to add up."""
        return self.kernels.holds_runs and not self.summed_rows

    @property
    def _loads_at_once(self) -> bool:
        if self._is_small or 2 * self.run * self.itemsize < self.tiling.widest_load:
            return True
        # A narrow row's shared operands are soon in the cache, and registers are worth more than their early start.
        is_alone = sum(slot in self.walk.reads for slot in self.walk.streams) < 2
        return (self.kernels.by_thread or not self._has_wide_loads) and not (self._is_folded and is_alone)

    @property
    def _block(self) -> int:
        """The elements of a tile, unless a row has more."""
        if self.summed_rows or self._is_folded:
            return self.tiling.block
        if self._is_small or self.kernels.ranks:
            return min((4 if self._ranks_in_pairs else 2) * NARROW_ROW, self.tiling.block)
        if self._takes_one_warp:
            return min(self._warp_row * (1 if self._is_costly and self.kernels.by_thread else 2), self.tiling.block)
        return self.tiling.block

    @cached_property
    def _coarse_width(self) -> int:
        return self._coarse(*self._coarse_widths)

    @property
    def _coarse_widths(self) -> list[int]:
        """Each is the longest row of those that have equally many threads."""
        block = self.tiling.block
        if self._has_wide_loads:  # the usual widths are worth their own tiles
            return [min(NARROW_ROW, block // 2)]
        return [*[TINY_ROW] * (self.run == 1), min(NARROW_ROW, block // 2), self._warp_row, block]

    @property
    def _takes_one_warp(self) -> bool:
        """Which waits for no other, and finds its greatest integer in one instruction."""
        return self.columns <= self._warp_row and not self.summed_rows

    @property
    def _ranks_in_pairs(self) -> bool:
        """Two warps to a program make half as many to start, if Triton will not deal a row out over both."""
        longest = min(self.tiling.warp * self.run, NARROW_ROW)
        return self.kernels.ranks and not self._is_small and self.columns <= longest

    @property
    def _is_tiny(self) -> bool:
        return self.columns <= TINY_ROW and self.run == 1

    @property
    def _is_folded(self) -> bool:
        return self.kernels.by_thread and self.columns <= (self.tiling.block // 2 if self.summed_rows else NARROW_ROW)
