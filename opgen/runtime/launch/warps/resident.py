"""Tiles that hold whole rows, and so read them once. They are those of `flat.py` or of `tall.py`."""

import math
from abc import abstractmethod
from functools import cached_property

from ..launcher import power_within, tiles, warps_for
from .tiles import TINY_CALL, WarpTiles
from .walk import count

TINY_ROW = 32  # elements
_LENGTHS = 8  # that a tile may be cut to, each of which is compiled apart


class ResidentTiles(WarpTiles):
    """The `full` tile decides which thread adds up which elements. A tiny call takes fewer of its rows."""

    @abstractmethod
    def suits(self) -> bool:
        """Whether the rows are short enough."""

    @cached_property
    def shape(self) -> tuple[int, int]:
        height, width = self._full_shape
        if self._has_any_order:
            return max(self.tiling.block // 8 // width, 1), width
        return max(self.tiling.warp // self._row_threads, 1) if self._is_spread else height, width

    @cached_property
    def warps(self) -> int:
        if self._has_any_order:
            return warps_for(self.tiling, 8 * self.tile)
        return max(self._row_threads // self.tiling.warp, 1) if self._is_spread else self._full_warps

    @cached_property
    @abstractmethod
    def _full_shape(self) -> tuple[int, int]: ...

    @cached_property
    @abstractmethod
    def _full_warps(self) -> int: ...

    @cached_property
    @abstractmethod
    def _folds(self) -> int:
        """The strips into which a row is cut, so that fewer threads share it."""

    @property
    @abstractmethod
    def _may_spread(self) -> bool: ...

    @property
    def _has_any_order(self) -> bool:
        """Whether it is a small call whose rows are so short that any tile gives the same bits."""
        return self._is_small and self.columns <= (2 if self.tall else 1)

    @cached_property
    def _is_spread(self) -> bool:
        height, width = self._full_shape
        if not self._may_spread or self.columns == 1 or height * self._row_threads <= self.tiling.warp:
            return False
        return count(self.walk.dimensions) * width <= TINY_CALL * self.tiling.block

    @property
    def _row_threads(self) -> int:
        return min(self._full_warps * self.tiling.warp, self._full_shape[1] // self._folds // self._full_run)

    @property
    def _full_share(self) -> int:
        """The elements of a thread."""
        return max(math.prod(self._full_shape) // (self._full_warps * self.tiling.warp), 1)

    @property
    def _full_run(self) -> int:
        return math.gcd(self.run, self._full_shape[1], self._full_share)

    def _strips(self, threads: int) -> int:
        """So many that these threads share a row, if a thread's runs are enough for that."""
        return max(min(self._full_shape[1] // self._full_run // threads, self._full_share // self._full_run), 1)

    @property
    def _lengths(self) -> dict[str, int]:
        """Only padding that fills the same register of every thread can be dropped."""
        width = self.shape[1]
        step = max(self._row_threads * self._full_run, width // _LENGTHS)
        # A test for each wide load costs less than compiling apart for the lengths that need none.
        tests_all = self._has_wide_loads and width <= self.tiling.block and not self.summed_rows
        return {
            "SHORTEST": 0 if tests_all else self.columns // step * step,
            "LONGEST": tiles(self.columns, step) * step,
        }

    @property
    def _warp_row(self) -> int:
        """The longest that one warp takes."""
        return min(power_within(self.tiling.elements_per_warp), self.tiling.block)
