"""Tiles that hold whole rows, and so read them once."""

from functools import cached_property

from ..launcher import power_of_two, power_within, tiles, warps_for
from .tiles import LIGHT_WORK, NARROW_ROW, WarpTiles

_STRIP_THREADS = 8  # that share a folded row
_SHORTEST_STRIP = 64  # bytes
_RANKED_ROWS = 2  # of a tile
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
        return self.columns <= (tiling.capacity if self.summed_rows else min(tiling.longest_sweep, tiling.capacity))

    @cached_property
    def shape(self) -> tuple[int, int]:
        width = power_of_two(self.columns)
        if self.tall:
            side = max(min(self._side, 2 * self.tiling.block // width), self._shortest_side)
            return max(self._warp_share // width, side), width
        width = self._coarse_width or width
        return max(self._block // width, 1), width

    @cached_property
    def warps(self) -> int:
        tiling, tile = self.tiling, self.tile
        if self._ranks_by_warp:
            return _RANKED_ROWS
        if self.tall:
            share = tiling.elements_per_warp // 2 if self.columns == 1 else self._warp_share
            return warps_for(tiling, tile * tiling.elements_per_warp // max(share, 1))
        if self._is_folded:
            return warps_for(tiling, tile)
        used = tile if tile <= tiling.block else self.shape[0] * max(self.columns, 1)
        # Running sums take registers, so there the size rounds to the nearest power instead of down.
        size = max(power_within(4 * used // 3), min(tile, tiling.block)) if self.summed_rows else power_within(used)
        fewer = warps_for(tiling, size // 2)
        if tile < tiling.block:  # one warp waits for no other
            return fewer if self._is_light_work else warps_for(tiling, size)
        # Each warp adds to the cost of every reduction. With wide loads, half as many still keep the memory busy.
        fits = used * self.kernels.live_values <= fewer * tiling.warp * tiling.thread_values
        is_heavy = self.kernels.work > 2 * LIGHT_WORK and not self.summed_rows
        is_enough = fits and self.kernels.reductions > 1 and self.run > 1 and not is_heavy
        return fewer if is_enough else warps_for(tiling, size)

    @cached_property
    def dealing(self) -> dict[str, int]:
        dealing = super().dealing
        if self.tall:
            return dealing
        width, threads = self.shape[1], self.warps * self.tiling.warp
        dealing = dealing | {"FOLDS": self._folds(threads, dealing["RUN"])}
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
        if width > NARROW_ROW:  # so that as few warps as possible share a row
            return max(min(width // (self.tiling.warp * run), most), 1)
        worthwhile = min(2 * power_of_two(self.kernels.reductions), most)
        return max(width // max(_STRIP_THREADS * run, _SHORTEST_STRIP // self.itemsize, NARROW_ROW // worthwhile), 1)

    @property
    def _block(self) -> int:
        """The elements of a tile, unless a row has more."""
        if self._ranks_by_warp:
            return _RANKED_ROWS * max(power_of_two(self.columns), NARROW_ROW)
        return self.tiling.block if self.summed_rows or self._is_folded else max(self.tiling.block // 2, 1)

    @cached_property
    def _coarse_width(self) -> int:
        return self._coarse(min(NARROW_ROW, self._block), self._block, 2 * self._block)

    @property
    def _shortest_side(self) -> int:
        """The rows that fill a quarter of a line, which is the least that memory hands out."""
        return min(self._side, max(self.tiling.cache_line // 4 // self.itemsize, 1))

    @property
    def _ranks_by_warp(self) -> bool:
        """A warp that has a row to itself finds its greatest integer in one instruction."""
        return self.kernels.ranks and not self.tall and self.columns <= self.tiling.elements_per_warp

    @property
    def _is_folded(self) -> bool:
        longest = self.tiling.block // 2 if self.summed_rows else NARROW_ROW
        return self.kernels.by_thread and self.columns <= longest and not self.tall
