"""Tiles of a kernel in which nothing reads a whole row."""

from functools import cached_property

from ..launcher import power_of_two, tile_shape, tiles, warps_for
from .tiles import NARROW_ROW, SMALL_CALL, TINY_CALL, WarpTiles

_SHARING_ROWS = 8  # of a tile, where they read the same row of a large tensor
_SUMMED_COLUMNS = 8  # the fewest in a tile
_PADDED = 1.15  # the most that the tiles of a costly formula may cover, as a multiple of the row
_LARGE_CALL = 16 * SMALL_CALL


class PointwiseTiles(WarpTiles):
    @cached_property
    def shape(self) -> tuple[int, int]:
        columns, block = max(self.columns, 1), self.tiling.block
        if self._is_tiny_sum:  # with all its rows in one tile, a sum needs no second launch
            height = power_of_two(min(self.summed_rows, max(block // _SUMMED_COLUMNS // 2, 1)))
            return height, power_of_two(min(columns, max(block // 4 // height, _SUMMED_COLUMNS)))
        if self._holds_summed_rows:
            height, tile = power_of_two(self.summed_rows), block // 4 if self._is_brief else block
            return height, power_of_two(min(columns, max(tile // height, self._sector)))
        if self._holds_summed_columns:
            return 1, power_of_two(columns)
        if self._is_small:  # more multiprocessors, for less time each
            block = max(block // 4, 1)
        elif self._is_ragged_lookup:
            block = min(2 * block, self.tiling.capacity) if self._is_large and self.run > 1 else max(block // 2, 1)
        elif self._has_short_loads:
            block = max(block // (2 if self.summed_rows and columns <= block else 4), 1)
        if self.tall:
            return self._transposing(self._tall_rows, block)
        if self.summed_rows:
            return tile_shape(block, self.summed_rows, columns, self._snug(block))
        if self.shared:
            width = self._snug(max(block // power_of_two(min(self.shared.size, _SHARING_ROWS)), 1))
        else:
            width = self._coarse(min(NARROW_ROW, block), block) or self._snug(block)
        return block // width, width

    @cached_property
    def warps(self) -> int:
        if self._is_ragged_lookup:
            return 1
        if self._holds_summed_columns:
            return warps_for(self.tiling, 2 * self.tile)
        if self._is_small or self._is_tiny_sum or (self._holds_summed_rows and self._is_brief):
            return warps_for(self.tiling, 4 * self.tile)
        return warps_for(self.tiling, self.tile * (1 if self._is_move or self.tall or self._issues_slowly else 2))

    def _snug(self, widest: int) -> int:
        """A tile's width. Padding costs as many instructions as elements do, so a costly formula gets little of it."""
        columns = max(self.columns, 1)
        width = power_of_two(min(columns, widest))
        narrowest = 2 * self._sector if self._is_heavy_work and not self._is_small else width
        while width > narrowest and tiles(columns, width) * width > _PADDED * columns:
            width //= 2
        return width

    def _transposing(self, rows: int, block: int) -> tuple[int, int]:
        """Its rows and its columns both fill lines of the cache. A large move does better with two lines."""
        widest = max((slot.dtype.itemsize for slot in self.walk.along_lanes), default=4)
        is_large = self._is_move and self._is_large
        side = max(self.tiling.cache_line * (4 if is_large else 1 if self._is_small else 2) // 2 // widest, 1)
        tile = max(min(side * side // (2 if self._is_heavy_work else 1), self.tiling.capacity), block)
        height = power_of_two(min(rows, side * self.walk.directions**2, tile))
        width = power_of_two(min(max(self.columns, 1), max(min(side, tile // height), block // height)))
        return max(height, block // width), width

    @property
    def _loads_at_once(self) -> bool:
        return self._is_small or not self._is_move

    @property
    def _is_large(self) -> bool:
        return self._elements > _LARGE_CALL * self.tiling.block

    @property
    def _issues_slowly(self) -> bool:
        """Whether instructions take about as long as memory. With fewer threads, fewer of them go into addresses."""
        is_long = self._elements > (_LARGE_CALL // 4) * self.tiling.block
        return is_long and self._has_wide_loads and (self.itemsize < 4 or bool(self.summed_rows))

    @property
    def _is_tiny_sum(self) -> bool:
        return bool(self.tall and self.summed_rows and self._elements <= TINY_CALL * self.tiling.block)

    @cached_property
    def _holds_summed_rows(self) -> bool:
        """Whether a tile is to take all the rows of a sum, which then needs no second launch."""
        block, narrowest = self.tiling.block, power_of_two(min(self.columns, self._sector))
        tile = self._largest_tile if self._is_brief else block // 2 * (self.run > 1)
        return not self.tall and 0 < self.summed_rows <= tile // narrowest

    @cached_property
    def _holds_summed_columns(self) -> bool:
        """The same for a sum along the rows."""
        walk, block = self.walk, self.tiling.block
        if self.tall or self.summed_rows or all(walk.lane_stride(slot.own) for slot in walk.tensors if slot.own):
            return False
        return self._is_brief and block // 4 < self.columns <= self._largest_tile

    @property
    def _largest_tile(self) -> int:
        return min(4 * self.tiling.block, self.tiling.capacity)

    @property
    def _is_brief(self) -> bool:
        """Whether a second launch would be a large part of its time."""
        return self._elements <= 2 * SMALL_CALL * self.tiling.block

    @property
    def _sector(self) -> int:
        return max(self.walk.sector // self.itemsize, 1)

    @property
    def _has_short_loads(self) -> bool:
        """Then many small programs hide latency best."""
        return self.run == 1 and not self.tall

    @property
    def _resident(self) -> int:
        return super()._resident * (2 if self._has_short_loads else 1)

    @property
    def _is_move(self) -> bool:
        return self.kernels.live_values <= 1 and len({slot.dtype.itemsize for slot in self.walk.along_lanes}) == 1

    @property
    def _is_ragged_lookup(self) -> bool:
        """Whether it moves short rows that do not fill their tile. Then one warp with many loads does best."""
        is_lookup = self.kernels.gathers and self._is_move and not self.tall
        return is_lookup and self.columns < 2 * NARROW_ROW and power_of_two(self.columns) != self.columns
