"""Tiles that take a long row in chunks, and the parts in which programs share a row."""

from functools import cached_property

from ..launcher import power_of_two, power_within, tiles, warps_for
from .tiles import LIGHT_WORK, NARROW_ROW, WarpTiles

_OVERLAP = 1.25  # the most that the chunks of a pass may cover, as a multiple of the row
_LONG_READ = 8  # one program takes longer to read such a fraction of a cached row than a second launch takes
_BUSY = 512  # programs
_MOST_PARTS = 1024
_LONG_PART = 16  # chunks, with which half as many programs keep the memory busy
_TURNED_ROWS = 32
_LEAN_VALUES = 3  # live for each element, with which two of the largest programs share a multiprocessor
_SCHEDULERS = 4  # of a multiprocessor, each of which issues for one warp at a time
_SLOW_ROW = 192  # blocks of instructions, which take a multiprocessor longer than a second launch takes


class LoopedTiles(WarpTiles):
    @cached_property
    def is_split(self) -> bool:
        size, cached = self.columns * self.itemsize, self.tiling.cached_row
        if not self.kernels.passes:
            return False
        if self.tall:
            enough = _BUSY * 3 // 8 if self.is_turned else _BUSY
            return size * self._side >= cached // _LONG_READ and self._tall_rows < self._side * enough
        if (
            self._reads_again and not self.kernels.ranks
        ):  # a second pass finds a row in the cache only if it is in the same launch
            return size > cached
        return size * self._lane_reads > cached // _LONG_READ

    @cached_property
    def shape(self) -> tuple[int, int]:
        chunk, longest = self._chunk(), power_within(max(self.columns, 1))
        height = max(chunk // longest, 1)
        if self.tall:  # where a row can have only so many parts, shorter tiles make more programs
            programs = tiles(self._tall_rows, self._side) * self._most_parts
            is_idle = self.is_split and not self.is_turned and programs < _BUSY // 2
            # Where rows are loaded singly, one thread may have to hold them all.
            is_short = is_idle or self._is_brief_tall or self._tall_run == 1
            height = min(max(self._side // (2 if is_short else 1), 1), chunk)
        return height, min(chunk // height, longest)

    @cached_property
    def warps(self) -> int:
        tiling, tile = self.tiling, self.tile
        if self.is_split and self.run == 1 and not self.tall:
            return warps_for(tiling, 2 * tile)
        if self.tall or (self.is_split and self._has_long_parts):
            return warps_for(tiling, tile * tiling.elements_per_warp // self._warp_share)
        if self.is_split:
            return warps_for(tiling, tile)
        if self.run == 1:  # only many threads keep enough of such short loads in flight
            return warps_for(tiling, 8 * tiling.block if tile > tiling.block else 4 * tile)
        # A longer row gets more, so that fewer rows share the cache.
        most = min((8 if self._is_light_work else 4) * tiling.block, 2 * tile)
        return warps_for(tiling, min(max(self.columns * self.itemsize // 8, 4 * tiling.block), most))

    @property
    def chunks(self) -> int:
        return tiles(self.columns, self.shape[1])

    @property
    def part_turns(self) -> int:
        """The chunks in each part of a row that is split."""
        most = min(_MOST_PARTS, self.tiling.programs)
        if self.kernels.ranks:  # one tile joins the best of all the parts
            most = min(most, power_within(max(self.tiling.capacity // (self.ranks * self.shape[0]), 2)))
        if not self.tall:
            least = tiles((4 if self._has_long_parts else 2) * self.tiling.block, self.tile)
            return max(tiles(self.chunks, most), least)
        filling = power_within(max(_MOST_PARTS // tiles(self._tall_rows, self.shape[0]), 2))
        turns = tiles(self.chunks, min(filling, self._most_parts, most))
        return 2 * turns if turns >= _LONG_PART and filling > 2 and not self._reads_again else turns

    @property
    def parts(self) -> int:
        return tiles(self.chunks, self.part_turns)

    @property
    def ranks(self) -> int:
        """The places of a row's rankings, or 1."""
        return sum(power_of_two(self.walk.lanes[place]) for place in self.kernels.whole_lanes) or 1

    def stripes(self, programs: int) -> int:
        """The programs that share the threads of each of so many, where those would leave the chip idle."""
        kernels, tiling = self.kernels, self.tiling
        is_whole = self.shape[0] == 1 and self.dealing["THREADS"] == self.warps * tiling.warp and self._can_prefetch
        is_slow = self.columns * max(kernels.work, LIGHT_WORK // 2) > _SLOW_ROW * tiling.block
        has_two_passes = kernels.by_thread and kernels.passes == 1 and kernels.writes_rows and not self.is_split
        if not (is_whole and is_slow and has_two_passes) or programs * self.columns > tiling.programs:
            return 1
        return power_within(max(min(self.warps // _SCHEDULERS, self.multiprocessors // programs), 1))

    def lone_stages(self, stripes: int) -> int:
        """Of a pass, where no other program on the multiprocessor hides the wait for each chunk."""
        if not (self.chip and self._can_prefetch):
            return 1
        return min(self.tiling.prefetch * stripes // max(self._loaded * self.tile, 1), self.tiling.stages) + 1

    def _chunk(self) -> int:
        """The fewer rows are in flight, the more of each is still in the cache for the next pass."""
        tiling, columns = self.tiling, self.columns
        if self.tall or self.is_split:
            is_short_tall = self.tall and (columns <= 2 * NARROW_ROW or self._is_costly_tall or self._is_brief_tall)
            is_short = is_short_tall or (not self.tall and self.run == 1)
            blocks = 1 if is_short else 4 if self._has_long_parts and not self.tall else 2
            return max(min(blocks * tiling.block, tiling.capacity), 1)
        largest = tiling.capacity
        if self.run == 1:
            is_lean = self.kernels.writes_rows and self.kernels.live_values <= _LEAN_VALUES
            largest = min(largest, 4 * tiling.block) // (1 if is_lean else 2)
        chunk = min(largest, power_of_two(columns) // 2)
        while chunk > tiling.block and tiles(columns, chunk) * chunk > _OVERLAP * columns:
            chunk //= 2
        return max(chunk, 1)

    @property
    def _side(self) -> int:
        """Rows that lie the other way need long runs too."""
        return min(super()._side, _TURNED_ROWS * self.walk.directions**2) if self.is_turned else super()._side

    @property
    def _loads_at_once(self) -> bool:
        """A program that stays with a long row has the next chunk's loads to wait for anyway."""
        return bool(self.walk.close) or (self.is_split and (self._lane_reads > 2 or not self._has_wide_loads))

    @property
    def _is_brief_tall(self) -> bool:
        """Whether all its parts run at once, so that more and smaller ones end sooner."""
        return self.is_split and self._tall_rows * self.columns <= _MOST_PARTS * self.tiling.block

    @property
    def _is_costly_tall(self) -> bool:
        return self._is_heavy_work or (self._tall_run == 1 and not self._is_light_work)

    @property
    def _reads_again(self) -> bool:
        return self.kernels.passes + self.kernels.writes_rows > 1

    @property
    def _has_long_parts(self) -> bool:
        """They share the cost of joining threads. But a shorter row is done sooner in more parts."""
        is_long = self.columns * self.itemsize * self._lane_reads * _LONG_READ > 3 * self.tiling.cached_row
        return is_long and self.kernels.by_thread  # or else they join in every chunk, which takes registers

    @property
    def _most_parts(self) -> int:
        """Of a tall tile's rows. In a later pass each part loads the values of them all, so that is about a root."""
        root = 1 << max(self.columns.bit_length() - 2, 2) // 2
        return min(root, _MOST_PARTS // 4) if self._reads_again else _MOST_PARTS
