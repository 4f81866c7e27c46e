"""What the tiles of every schedule have in common. Each rule is the best of a sweep over formulas, tiles and warps.

Which thread adds up which elements of a row follows from the row's length and strides, and never from the number of
rows. So a row's bits do not depend on its batch.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

from ...programs.frame import Slot
from ...target import Tiling
from ..launcher import chip_of, divisor, power_of_two
from ..nests import WarpKernels
from .walk import Dimension, Walk, count

NARROW_ROW = 128  # elements
SMALL_CALL = 256  # blocks, which are all under way at once, so that padding costs no time
TINY_CALL = 64  # blocks, which would leave most multiprocessors idle
LIGHT_WORK = 20  # instructions for each element, beyond which a thread should take fewer elements
_FEW_VALUES = 6  # that are live for each element
_NARROWEST_PREFETCH = 4  # bytes
_SHORT_ROW = 16  # elements
_COLUMN_THREADS = 8  # the most that may each add up the same column
_HOT_ROW = 1024  # bytes
_UNKNOWN_CHIP = 2  # multiprocessors
_SCRATCH = 5  # bytes of shared memory that reductions and stores may take for each element


class WarpTiles(ABC):
    """A tile is `tall` if its rows, and not its columns, are neighbours in memory."""

    def __init__(self, kernels: WarpKernels, tiling: Tiling, walk: Walk, summed_rows: int) -> None:
        """`summed_rows` is the number of rows that go into one sum, or 0."""
        self.kernels, self.tiling, self.walk, self.summed_rows = kernels, tiling, walk, summed_rows
        self.columns, self.tall, self.chip = walk.columns, walk.tall, chip_of(tiling, walk.frame.device)

    @cached_property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The rows and the columns of a tile."""

    @cached_property
    @abstractmethod
    def warps(self) -> int: ...

    @property
    def tile(self) -> int:
        return math.prod(self.shape)

    @property
    def multiprocessors(self) -> int:
        return int(self.chip.multi_processor_count) if self.chip else _UNKNOWN_CHIP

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
        sizes = [*walk.lanes[:1], *(self.kernels.size(name, walk.frame) for name in self.kernels.vectors)]
        if not self.tall and all(walk.lane_stride(slot) > 1 for slot in walk.along_lanes):
            return 1
        for slot in walk.streams if self.kernels.pointwise else walk.along_lanes:
            if walk.lane_stride(slot) == 1:
                sizes += [item.steps[slot] for item in walk.dimensions]
                sizes += [number for numbers in walk.other_strides(slot) for number in numbers if number != 1]
        return divisor(self.tiling.widest_load // self.itemsize, *sizes)

    @cached_property
    def shared(self) -> Dimension | None:
        return self.walk.shared(self.tiling.cached_row)

    @cached_property
    def is_turned(self) -> bool:
        """Whether threads hold a tall tile by rows, as some of its tensors lie. The others then change hands."""
        walk, tall = self.walk, self.tall
        if not (tall and self.kernels.holds_runs):
            return False
        flat = [slot for slot in walk.along_lanes if tall.steps[slot] and walk.lane_stride(slot) == 1]
        across = [slot for slot in walk.along_lanes if slot in walk.reads and walk.lane_stride(slot) > 1]
        return self._turns_for(flat) and all("c" in walk.letters[slot] for slot in across)

    def _turns_for(self, flat: Sequence[Slot]) -> bool:
        """It pays where some of these are read, unless many threads would have to reduce a very short row."""
        is_long = bool(self.kernels.pointwise) or self.columns > _SHORT_ROW
        return is_long and any(slot in self.walk.reads for slot in flat)

    @cached_property
    def dealing(self) -> dict[str, int]:
        """How Triton will deal a row out. A RUN of 0 says that it deals out columns instead."""
        (height, width), threads = self.shape, self.warps * self.tiling.warp
        share = max(self.tile // threads, 1)
        whole = {"AT_ONCE": self._loads_at_once, "FOLDS": 1, "SHORTEST": 0, "LONGEST": width, "ROUNDED": False}
        if self.tall and not self.is_turned:
            run = math.gcd(self._tall_run, share)
            return {"RUN": 0, "THREADS": min(max(threads * run // height, 1), width), **whole}
        run = math.gcd(self.run, width, share)
        return {"RUN": run, "THREADS": min(threads, width // run), **whole}

    @property
    @abstractmethod
    def _loads_at_once(self) -> bool:
        """Whether all of a tile's loads start before any is used, which takes more registers."""

    @property
    def _tall_run(self) -> int:
        """The most rows that one load can take."""
        assert self.tall
        return divisor(self.tiling.widest_load // self.itemsize, self.tall.size)

    @property
    def eviction(self) -> str:
        """For a kernel that only reads: what no other load needs should push nothing else out of the cache."""
        walk, rows = self.walk, count(self.walk.dimensions)
        is_shared = any(walk.elements(slot) != rows for slot in walk.along_lanes)
        splits_sectors = self.tall and (walk.directions > 1 or self.tall.size * self.itemsize % walk.sector)
        return "" if is_shared or splits_sectors or (walk.close and not self.tall) else "evict_first"

    @property
    def registers(self) -> int:
        """The most that a thread may have, or 0 to leave that to the compiler."""
        return 0

    def residence(self) -> tuple[int, int] | None:
        """The programs that the chip runs at once, since more would only make more partial sums; and their stages."""
        tiling, chip = self.tiling, self.chip
        if not chip:
            return None
        # So few programs hide no latency for each other, so each loads ahead, into what its reductions leave free.
        ahead, room = (tiling.stages - 1) * self._loaded, chip.shared_memory_per_block_optin // self.tile
        if self._is_hot or not (ahead and self._can_prefetch) or ahead + _SCRATCH > room:
            return chip.multi_processor_count * max(self._resident // self.tile, 1), 1
        used = max(self.shape[0] * int(self.dealing["LONGEST"]), 1)
        on_each = min(round(self._resident / used), tiling.prefetch // (ahead * used), room // ahead)
        return chip.multi_processor_count * max(on_each, 1), tiling.stages

    @property
    def halves_sums(self) -> bool:
        """As `threads.column_sums` has it."""
        (height, width), threads = self.shape, self.warps * self.tiling.warp
        return bool(self.summed_rows) and height > 1 and width * _COLUMN_THREADS >= threads

    @property
    def _is_hot(self) -> bool:
        """The widest loads skip the first cache when they run ahead, so programs would queue for a short shared row."""
        widest = max((slot.stored.itemsize for slot in self.walk.along_lanes if slot in self.walk.reads), default=1)
        return self.run * widest >= self.tiling.widest_load and self.columns * self.itemsize < _HOT_ROW

    @property
    def _elements(self) -> int:
        return count(self.walk.dimensions) * self.columns

    @property
    def _is_small(self) -> bool:
        return self._elements <= SMALL_CALL * self.tiling.block and not self.summed_rows

    @property
    def _has_wide_loads(self) -> bool:
        return self.run * self.itemsize == self.tiling.widest_load

    @property
    def _resident(self) -> int:
        """The elements on a multiprocessor."""
        return self.tiling.resident_warps * self.tiling.elements_per_warp

    @property
    def _can_prefetch(self) -> bool:
        return bool(self.tiling.prefetch) and self.run * self.itemsize >= _NARROWEST_PREFETCH and not self.tall

    @property
    def _loaded(self) -> int:
        """The bytes for each element."""
        counts = zip(self.walk.reads, self.kernels.loads or [1] * len(self.walk.reads), strict=True)
        return sum(times * slot.stored.itemsize for slot, times in counts if slot in self.walk.along_lanes)

    @property
    def _lane_reads(self) -> int:
        return sum(slot in self.walk.reads for slot in self.walk.along_lanes)

    @property
    def _side(self) -> int:
        """The rows of a tall tile, which fill a line of the cache."""
        return power_of_two(min(self._tall_rows, self._line * self.walk.directions**2, self.tiling.block))

    @property
    def _line(self) -> int:
        """The elements in a line of the cache."""
        return max(self.tiling.cache_line // self.itemsize, 1)

    @property
    def _tall_rows(self) -> int:
        return count(self.walk.close)

    @property
    def _is_light_work(self) -> bool:
        may_transpose = self.tall and self._lane_reads > 1
        return self.kernels.live_values <= _FEW_VALUES and self.kernels.work <= LIGHT_WORK and not may_transpose

    @property
    def _is_heavy_work(self) -> bool:
        return self.kernels.work > 2 * LIGHT_WORK

    @property
    def _warp_share(self) -> int:
        """The elements that a warp takes of a tall tile or a part. The fewer warps share a row, the less they wait."""
        return self.tiling.elements_per_warp * (2 if self._is_light_work else 1)

    def _coarse(self, *widths: int) -> int:
        """The width of a small call's tile, or 0. There are few of these, so a row that grows seldom compiles."""
        if len(self.walk.lanes) != 1 or self.summed_rows or self.kernels.ranks:
            return 0
        width = next((width for width in widths if 1 < self.columns <= width <= self.tiling.block), 0)
        return width if width and count(self.walk.dimensions) * width <= SMALL_CALL * self.tiling.block else 0
