"""Resident tiles whose rows are neighbours in memory, in at least one tensor."""

import math
from collections.abc import Sequence
from functools import cached_property

from ...programs.frame import Slot
from ..launcher import is_recent, power_of_two, power_within, warps_for
from .resident import TINY_ROW, ResidentTiles
from .tiles import NARROW_ROW

_CAPPED_VALUES = 4  # live for each element, which still fit in half of the registers


class TallTiles(ResidentTiles):
    def suits(self) -> bool:
        if self.kernels.passes and not self.kernels.writes_rows:
            return self.columns * self._side <= min(2 * self.tiling.block, self.tiling.capacity)
        # Reading a row once is worth short runs.
        return not self.walk.lanes or self.columns * self._shortest_side <= self.tiling.capacity

    @cached_property
    def dealing(self) -> dict[str, int]:
        dealing = super().dealing
        return dealing | self._lengths | {"FOLDS": self._folds, "ROUNDED": True} if self.is_turned else dealing

    @property
    def registers(self) -> int:
        """Changing hands takes a few too many for two large programs to share a multiprocessor."""
        is_lean = self.kernels.live_values <= _CAPPED_VALUES and not self.summed_rows
        is_large = self.is_turned and self.warps == self.tiling.resident_warps
        if not (is_large and is_lean and is_recent(self.tiling, self.walk.frame.device)):
            return 0
        return int(self.chip.regs_per_multiprocessor) // (2 * self.warps * self.tiling.warp)

    def _turns_for(self, flat: Sequence[Slot]) -> bool:
        """For a result alone it gains nothing, but then a tiny call can be spread."""
        return super()._turns_for(flat) or (bool(flat) and self.columns > TINY_ROW)

    @cached_property
    def _full_shape(self) -> tuple[int, int]:
        tiling, width = self.tiling, power_of_two(self.columns)
        # Warps hand each row's values to each other singly, which in a narrow tile takes as long as its loads.
        has_many_rows = self.summed_rows or (self.itemsize < 4 and not self.is_turned)
        blocks = 1 if has_many_rows and self.columns <= NARROW_ROW else 2
        height = max(min(self._side, blocks * tiling.block // width), self._shortest_side)
        if not self.summed_rows:  # whole loads are worth a tile that fills a multiprocessor
            largest = min(8 * tiling.block, 2 * tiling.capacity)
            height = max(height, min(self._side, tiling.widest_load // self.itemsize, largest // width))
        return max(power_within(self._warp_share) // width, height), width

    @cached_property
    def _full_warps(self) -> int:
        tile = math.prod(self._full_shape)
        return warps_for(self.tiling, tile * self.tiling.elements_per_warp // max(self._share_of(tile), 1))

    def _share_of(self, tile: int) -> int:
        """The elements of a warp."""
        tiling, usual = self.tiling, self.tiling.elements_per_warp
        is_long_sum = self.summed_rows and self.columns > NARROW_ROW
        if is_long_sum and self.is_turned:  # two such programs on a multiprocessor wait in turn
            fits = 2 * usual * self.kernels.live_values <= tiling.warp * tiling.thread_values
            return 2 * usual if fits and self.itemsize < 4 else usual
        if is_long_sum or self.columns == 1:  # running sums take registers
            return usual // 2
        if tile > 4 * tiling.block and not self._is_heavy_work:  # it fills a multiprocessor
            return 2 * usual
        if self._tall_run == 1:
            return usual
        # A thread joins each of its rows with those of other threads, which outweighs the work on a few columns.
        return 2 * usual if self.columns <= TINY_ROW and not self.summed_rows else self._warp_share

    @cached_property
    def _folds(self) -> int:
        """With short runs, a whole program would share each row."""
        return 1 if self._has_wide_loads else self._strips(self.tiling.warp)

    @property
    def _may_spread(self) -> bool:
        return self.is_turned

    @property
    def _loads_at_once(self) -> bool:
        return True

    @property
    def _shortest_side(self) -> int:
        """A store has to fill a sector, but the cache keeps the rest of a load's for the next program."""
        load = self.tiling.widest_load // (2 if self.columns > self._warp_row else 1)
        # Running sums of a row that is any longer would not fit in the registers.
        least = self.walk.sector if self.walk.stores_are_tall or self.summed_rows else load
        return min(self._side, max(least // self.itemsize, 1))
