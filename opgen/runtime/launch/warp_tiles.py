"""A formula's tiles on a chip with warps. Each rule is the best of a sweep over formulas, widths, tiles and warps."""

import math
from typing import Any

import torch

from .launcher import ALIGNMENT, power_of_two, power_within, tiles, warps_for
from .row_tiles import RowTiles

_WARP = 32  # threads
_REGISTERS, _MOST_REGISTERS = 65536, 255  # of a program, and of a thread
_WIDEST_LOAD = 16  # bytes
_NARROWEST_PREFETCH = 4  # bytes
_NARROW_ROW = 256  # elements that one warp loads at once
_STRIP_THREADS = 8  # that share a folded row
_SHORTEST_STRIP = 64  # bytes
_HOT_ROW = 1024  # bytes
_OVERLAP = 1.25  # the most that the chunks of a pass may cover, as a multiple of the row
_STAGES = 3
_SCRATCH = 5  # bytes of shared memory that reductions and stores may take for each element


class WarpTiles(RowTiles):
    def _suits_sweep(self) -> bool:
        columns, tiling = self.rows.columns, self.tiling
        if self.sums or columns <= tiling.block:
            return super()._suits_sweep()
        # A wide tile that is a third padding costs more than reading the row again, from the cache. So does one that
        # leaves no room for a second program, to load while the first reduces.
        is_wasteful = columns > 2 * tiling.block and 3 * columns < 2 * power_of_two(columns)
        return 2 * columns <= tiling.capacity and not is_wasteful

    def _block(self) -> int:
        tiling, columns = self.tiling, self.rows.columns
        if not self.in_passes:
            return max(tiling.block // 2, 1) if self._is_light() else tiling.block
        # The fewer rows are in flight, the more of each is still in the cache for the next pass.
        largest = tiling.capacity if self._run() > 1 else super()._block() // min(self._streams(), 2)
        chunk = min(largest, power_of_two(columns) // 2)
        while chunk > tiling.block and tiles(columns, chunk) * chunk > _OVERLAP * columns:
            chunk //= 2
        return max(chunk, 1)

    def _is_light(self) -> bool:
        """Whether many small programs hide latency best: their warps never meet, and their loads are short."""
        if self.reduces:
            return self.rows.columns <= _NARROW_ROW and not self._suits_folds()
        return self._run() == 1 and not self._is_transposed()

    def _suits_folds(self) -> bool:
        """Strips make worse use of memory, which pays where reducing short rows takes longer than loading them."""
        is_busy = self.sums or self.kernels.reductions >= 2 * self._streams()
        return is_busy and self.rows.columns <= _NARROW_ROW and not self._is_transposed()

    def _warps(self) -> int:
        tiling, tile, columns = self.tiling, self.tile, self.rows.columns
        if not self.reduces or self._is_light():
            return warps_for(tiling, 2 * tile)
        if self.in_passes and self._run() == 1:  # only many threads keep enough of such short loads in flight
            return warps_for(tiling, 8 * tiling.block if tile > tiling.block else 2 * tile)
        if self.in_passes:  # a longer row gets more, so that fewer rows share the cache
            return warps_for(tiling, min(max(columns * self._itemsize() // 8, 4 * tiling.block), 2 * tile))
        # Each warp adds to the cost of a reduction, so past a point a wider tile gives each thread more elements.
        used = tile if self._suits_folds() or self.sums else power_within(self.height * min(self.width, columns))
        point = tiling.block * (2 if len(self.rows.strides) <= 2 else 1)
        return warps_for(tiling, max(used // 2, min(used, point)))

    def _residence(self) -> tuple[int, int]:
        """As many programs as the chip runs at once, since more would only make more partial sums."""
        tiling, device = self.tiling, self.call.device
        if not (tiling.resident_warps and device.type == "cuda"):
            return super()._residence()
        chip: Any = torch.cuda.get_device_properties(device)
        on_each = tiling.resident_warps * tiling.elements_per_warp // self.tile
        if self._is_light():
            on_each *= 2
        # So few programs hide no latency for each other, so each loads ahead, into what its reductions leave free.
        ahead = (_STAGES - 1) * self.tile * self.rows.loaded_bytes
        if not self._suits_prefetch() or ahead > chip.shared_memory_per_block_optin - _SCRATCH * self.tile:
            return chip.multi_processor_count * max(on_each, 1), 1
        return chip.multi_processor_count * max(min(on_each, tiling.prefetch // ahead), 1), _STAGES

    def _suits_prefetch(self) -> bool:
        load = self._run() * self._itemsize()
        # The widest loads skip the first cache when they run ahead, so all programs would queue for a short shared row.
        is_hot = load == _WIDEST_LOAD and self.rows.columns * self._itemsize() < _HOT_ROW
        return bool(self.tiling.prefetch) and load >= _NARROWEST_PREFETCH and not is_hot

    def _options(self) -> dict[str, int]:
        """With no limit stated, ptxas saves registers by starting some loads only when others have arrived."""
        if not (self.tiling.fast_launch and self.reduces and self._is_light()):
            return {}
        return {"maxnreg": min(_REGISTERS // (self._warps() * _WARP), _MOST_REGISTERS)}

    def _constants(self) -> dict[str, int]:
        """Also how Triton will deal a row out."""
        threads = self._warps() * _WARP
        run = math.gcd(self._run(), self.width, max(self.tile // threads, 1))
        strip = max(_STRIP_THREADS * run, _SHORTEST_STRIP // self._itemsize())
        folds = min(self.width // strip, self.tile // (threads * run)) if self._suits_folds() else 1
        return super()._constants() | {"RUN": run, "THREADS": min(threads, self.width // run), "FOLDS": max(folds, 1)}

    def _streams(self) -> int:
        """The inputs that differ from row to row, and from column to column."""
        return max(sum(bool(column and (batch or row)) for batch, row, column in self.rows.strides), 1)

    def _run(self) -> int:
        """The most elements of a row that one load can take."""
        starts = [stride for *strides, column in self.rows.strides if column == 1 for stride in strides]
        is_aligned = math.gcd(self.rows.columns, *starts) % ALIGNMENT == 0  # Triton sees that, whatever VECTOR is
        return math.gcd(_WIDEST_LOAD // self._itemsize(), *([] if is_aligned else self._row_sizes()))

    def _itemsize(self) -> int:
        return min(result.dtype.itemsize for result in self.call.results)
