"""A formula's tiles on a chip with warps. Each rule is the best of a sweep over formulas, widths, tiles and warps."""

import math
from typing import Any

import torch

from .launcher import ALIGNMENT, power_of_two, power_within, tiles, warps_for
from .row_tiles import RowTiles

_WARP = 32  # threads
_THREAD_VALUES = 288  # that 255 registers hold, since 16-bit inputs stay packed
_WIDEST_LOAD = 16  # bytes
_NARROWEST_PREFETCH = 4  # bytes
_NARROW_ROW = 256  # elements that one warp loads at once
_STRIP_THREADS = 8  # that share a folded row
_SHORTEST_STRIP = 64  # bytes
_HOT_ROW = 1024  # bytes
_OVERLAP = 1.25  # the most that the chunks of a pass may cover, as a multiple of the row
_TRANSPOSED_ROWS = 8  # of a tile, where neighbouring rows share their cache lines
_RANKED_ROWS = 2  # of a tile
_LENGTHS = 8  # that a sweep's tile may be cut to, each of which is compiled apart
_STAGES = 3
_SCRATCH = 5  # bytes of shared memory that reductions and stores may take for each element


class WarpTiles(RowTiles):
    def _suits_sweep(self) -> bool:
        return super()._suits_sweep() and (
            self.sums or self.rows.columns <= self.tiling.longest_sweep or not self.rows.lanes
        )

    def _block(self) -> int:
        if self.in_passes:
            return self._chunk()
        whole, half = self.tiling.block, max(self.tiling.block // 2, 1)
        if not self.reduces:
            return half if self._is_light() or self._is_ragged_lookup() else whole
        if self._ranks_by_warp():
            return _RANKED_ROWS * max(power_of_two(self.rows.columns), _NARROW_ROW // 2)
        if self.sums or self._suits_folds():
            return whole
        tall = _TRANSPOSED_ROWS * power_of_two(self.rows.columns) if self._is_transposed() else 0
        return max(half, min(tall, self.tiling.longest_sweep))  # half a block is one warp, which waits for no other

    def _chunk(self) -> int:
        """The fewer rows are in flight, the more of each is still in the cache for the next pass."""
        tiling, columns = self.tiling, self.rows.columns
        largest = tiling.capacity if self._run() > 1 else super()._block() // min(self._streams(), 2)
        chunk = min(largest, power_of_two(columns) // 2)
        while chunk > tiling.block and tiles(columns, chunk) * chunk > _OVERLAP * columns:
            chunk //= 2
        return max(chunk, 1)

    def _is_light(self) -> bool:
        """Whether many small programs hide latency best: their warps never meet, and their loads are short."""
        return not self.reduces and self._run() == 1 and not self._is_transposed()

    def _is_move(self) -> bool:
        return self.kernels.live_values <= 1 and len(set(self.rows.itemsizes)) == 1

    def _is_ragged_lookup(self) -> bool:
        """Whether it moves short rows that do not fill their tile. Then one warp with many loads does best."""
        columns = self.rows.columns
        return self.kernels.gathers and self._is_move() and power_of_two(columns) != columns < _NARROW_ROW

    def _ranks_by_warp(self) -> bool:
        """A warp that has a row to itself finds its greatest integer in one instruction."""
        return self.kernels.ranks and not self.in_passes and self.rows.columns <= self.tiling.elements_per_warp

    def _suits_folds(self) -> bool:
        return self.kernels.by_thread and self.rows.columns <= _NARROW_ROW and not self._is_transposed()

    def _warps(self) -> int:
        tiling, tile, columns = self.tiling, self.tile, self.rows.columns
        if not self.reduces:
            size = tile if self._is_move() or tile > tiling.block else 2 * tile
            return 1 if self._is_ragged_lookup() else warps_for(tiling, size)
        if self._ranks_by_warp():
            return _RANKED_ROWS
        if self.in_passes and self._run() == 1:  # only many threads keep enough of such short loads in flight
            return warps_for(tiling, 8 * tiling.block if tile > tiling.block else 2 * tile)
        if self.in_passes:  # a longer row gets more, so that fewer rows share the cache
            return warps_for(tiling, min(max(columns * self._itemsize() // 8, 4 * tiling.block), 2 * tile))
        return warps_for(tiling, tile) if self._suits_folds() else self._sweep_warps()

    def _sweep_warps(self) -> int:
        """Each warp adds to the cost of every reduction. With wide loads, half as many still keep the memory busy."""
        tiling, used = self.tiling, self.height * max(self.rows.columns, 1)
        # Running sums take registers, so there the size rounds to the nearest power instead of down.
        size = max(power_within(4 * used // 3), min(self.tile, tiling.block)) if self.sums else power_within(used)
        fewer = warps_for(tiling, size // 2)
        fits = used * self.kernels.live_values <= fewer * _WARP * _THREAD_VALUES
        return fewer if fits and self.kernels.reductions > 1 and self._run() > 1 else warps_for(tiling, size)

    def _residence(self) -> tuple[int, int]:
        """As many programs as the chip runs at once, since more would only make more partial sums."""
        tiling, device = self.tiling, self.rows.device
        if not (tiling.resident_warps and device.type == "cuda"):
            return super()._residence()
        chip: Any = torch.cuda.get_device_properties(device)
        resident = tiling.resident_warps * tiling.elements_per_warp * (2 if self._is_light() else 1)
        # So few programs hide no latency for each other, so each loads ahead, into what its reductions leave free.
        counts = self.kernels.loads or [1] * len(self.rows.reads)
        loaded = sum(
            count * slot.stored.itemsize
            for count, slot in zip(counts, self.rows.reads, strict=True)
            if "c" in self.rows.reads[slot]
        )
        ahead, room = (_STAGES - 1) * loaded, chip.shared_memory_per_block_optin // self.tile
        if not (ahead and self._suits_prefetch()) or ahead + _SCRATCH > room:
            return chip.multi_processor_count * max(resident // self.tile, 1), 1
        used = max(self.height * self._dealing()["LONGEST"], 1) if self.reduces else self.tile
        on_each = min(round(resident / used), tiling.prefetch // (ahead * used), room // ahead)
        return chip.multi_processor_count * max(on_each, 1), _STAGES

    def _suits_prefetch(self) -> bool:
        load = self._run() * self._itemsize()
        # The widest loads skip the first cache when they run ahead, so all programs would queue for a short shared row.
        is_hot = load == _WIDEST_LOAD and self.rows.columns * self._itemsize() < _HOT_ROW
        is_scattered = self._run() == 1 and self._suits_folds()
        return bool(self.tiling.prefetch) and load >= _NARROWEST_PREFETCH and not (is_hot or is_scattered)

    def _options(self) -> dict[str, bool]:
        return {"enable_fp_fusion": False} if self.kernels.rounds_products else {}

    def _constants(self) -> dict[str, int]:
        return super()._constants() | self._dealing()

    def _dealing(self) -> dict[str, int]:
        """How Triton will deal a row out."""
        threads, columns = self._warps() * _WARP, self.rows.columns
        run = math.gcd(self._run(), self.width, max(self.tile // threads, 1))
        folds = self._folds(threads, run)
        # Only padding that fills the same register of every thread can be dropped.
        step = max(min(threads * run, self.width // folds), self.width // _LENGTHS)
        dealing = {"RUN": run, "THREADS": min(threads, self.width // run), "FOLDS": folds}
        bounds = {"SHORTEST": columns // step * step, "LONGEST": tiles(columns, step) * step}
        return dealing | bounds

    def _folds(self, threads: int, run: int) -> int:
        """Strips make worse use of memory, which pays the more a row is reduced."""
        if not self._suits_folds():
            return 1
        strip = max(_STRIP_THREADS * run, _SHORTEST_STRIP // self._itemsize())
        worthwhile = 2 * power_of_two(self.kernels.reductions)
        return max(min(self.width // strip, self.tile // (threads * run), worthwhile), 1)

    def _streams(self) -> int:
        """The inputs that differ from row to row, and from column to column."""
        return max(sum(bool(column and (batch or row)) for batch, row, column in self.rows.strides), 1)

    def _run(self) -> int:
        """The most elements of a row that one load can take."""
        starts = [stride for *strides, column in self.rows.strides if column == 1 for stride in strides]
        is_aligned = math.gcd(self.rows.columns, *starts) % ALIGNMENT == 0  # Triton sees that, whatever VECTOR is
        return math.gcd(_WIDEST_LOAD // self._itemsize(), *([] if is_aligned else self.rows.row_sizes))

    def _itemsize(self) -> int:
        return min(self.rows.itemsizes)
