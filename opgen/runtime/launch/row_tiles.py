"""The kernel, tile and grid for one call of a formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..recipes.formula import Call
from ..recipes.rows import Rows
from ..target import Target, Tiling
from .launcher import Launch, grid_of, index_type, power_of_two, tile_shape, tiles, vector_length, warps_for

_TRANSPOSED_WIDTH = 32
_PARTIAL_SUMS = 512  # enough programs to fill a chip whose size is not known
_TALLEST_CHUNK = 8  # rows, where a pass sums a gradient over them
_WIDEST_LOAD = 8  # elements
_STAGES = 3


@dataclass(frozen=True)
class Kernels:
    """One direction. `sweep` holds a whole row in a tile if the formula reduces; `passes` loops over a longer one.

    `passes` has no masks, so its tile must be no larger than the call.
    """

    sweep: Any = None
    passes: Any = None
    flags: Sequence[tuple[str, str | None]] = ()  # for each tensor: the constants that store, and sum, its gradient
    twins: Mapping[int, int] = field(default_factory=dict)  # tensors with the same gradient as an earlier one


class RowTiles:
    def __init__(self, kernels: Kernels, tiling: Tiling, call: Call, rows: Rows, sums: bool = False) -> None:
        """With `sums`, the kernel also adds up a gradient over the rows."""
        tiling = tiling.padded(rows.columns, (column for _, _, column in rows.strides))
        self.kernels, self.tiling, self.call, self.rows, self.sums = kernels, tiling, call, rows, sums
        self.reduces = kernels.passes is not None
        self.in_passes = self.reduces and (kernels.sweep is None or not self._suits_sweep())
        self.height, self.width = self._tile_shape()
        self.tile = self.height * self.width
        self.row_tiles, self.column_tiles = tiles(rows.rows, self.height), tiles(rows.columns, self.width)
        stacked = rows.batches * self.row_tiles
        if self.reduces:
            self.column_programs, self.row_programs = 1, min(stacked, tiling.programs)
        else:
            self.column_programs, self.row_programs = grid_of(tiling.programs, self.column_tiles, stacked)
        self.stages = 1
        if sums and not self.in_passes:
            programs, self.stages = self._residence()
            self.row_programs = min(self.row_programs, max(programs // self.column_programs, 1))

    @property
    def partial_sums(self) -> int:
        """A sweep keeps one for each program, and passes store one for each tile of rows."""
        return self.rows.batches * self.row_tiles if self.in_passes else self.row_programs

    def _suits_sweep(self) -> bool:
        """A wide tile that is a third padding costs more than reading the row again, from the cache."""
        columns = self.rows.columns
        is_wasteful = columns > 2 * self.tiling.block and 3 * columns < 2 * power_of_two(columns)
        return columns <= self.tiling.longest_row and (self.sums or not is_wasteful)

    def _tile_shape(self) -> tuple[int, int]:
        tiling, rows = self.tiling, self.rows
        if not self.reduces:
            # A tall tile reads runs of neighbouring elements from a transposed input too.
            is_transposed = any(row == 1 and column > 1 for _, row, column in rows.strides)
            widest = min(tiling.block, _TRANSPOSED_WIDTH) if is_transposed else tiling.block
            return tile_shape(tiling.block, rows.rows, rows.columns, widest)
        if not self.in_passes:
            return tile_shape(tiling.block, rows.rows, rows.columns, tiling.longest_row)
        chunk = self._chunk()
        height = min(power_of_two(2 * rows.batches * rows.rows // _PARTIAL_SUMS), _TALLEST_CHUNK) if self.sums else 1
        return tile_shape(chunk, _power_within(rows.rows), _power_within(rows.columns), max(chunk // height, 1))

    def _chunk(self) -> int:
        """A large chunk keeps few rows in flight, so a later pass finds more of them in the cache."""
        tiling = self.tiling
        if self.kernels.sweep and self.rows.columns <= tiling.longest_row:
            return tiling.block
        is_light = not self.sums and math.gcd(*self._row_sizes()) % _WIDEST_LOAD == 0  # on registers
        return min(tiling.longest_row, tiling.block * (8 if is_light else 4))

    def _row_sizes(self) -> list[int]:
        """All that decides where a row starts and ends."""
        return [self.rows.columns, *(stride for walk in self.rows.strides for stride in walk[:2])]

    def _residence(self) -> tuple[int, int]:
        """As many programs as the chip runs at once, since more would only make more partial sums; and their stages."""
        tiling, device = self.tiling, self.call.device
        if not (tiling.resident_warps and device.type == "cuda"):
            return _PARTIAL_SUMS, 1
        chip: Any = torch.cuda.get_device_properties(device)
        on_each = max(tiling.resident_warps * tiling.elements_per_warp // self.tile, 1)
        # So few programs hide no latency for each other, so each loads ahead, into what its reductions leave free.
        room = min(tiling.prefetch // on_each, chip.shared_memory_per_block_optin - 5 * self.tile)
        fits = (_STAGES - 1) * self.tile * self.rows.loaded_bytes <= room
        return chip.multi_processor_count * on_each, _STAGES if fits else 1

    def _warps(self) -> int:
        """A reduction costs each warp the same, so it gets half as many. Pointwise work hides latency with double."""
        if self.sums and self.tile <= self.tiling.block:
            return warps_for(self.tiling, self.tile)
        return warps_for(self.tiling, self.tile // 2 if self.reduces else self.tile * 2)

    def launch(self, target: Target, flags: Mapping[str, bool]) -> Launch:
        rows, call = self.rows, self.call
        vector = vector_length(*self._row_sizes())
        strides = [size for batch, row, column in rows.strides for size in (batch // vector, row // vector, column)]
        # Triton drops a loop whose count is 1, and with it the registers that it would hoist values into.
        turns = (
            tiles(rows.batches * self.row_tiles, self.row_programs),
            tiles(self.column_tiles, self.column_programs),
        )
        counts = (self.row_tiles, self.column_tiles) if self.in_passes else turns
        sizes = [*strides, rows.batches, rows.rows, rows.columns // vector, *counts]
        last_lanes = turns[0] * self.row_programs * self.height, turns[1] * self.column_programs * self.width
        index = index_type(max(rows.reach, math.prod(call.shape) * max(call.pieces), *last_lanes), self.tile)
        constants = {**flags, "ROWS": self.height, "COLUMNS": self.width, "VECTOR": vector, "INDEX": index}
        if not self.in_passes and any(sum_flag for _, sum_flag in self.kernels.flags):
            constants["STAGES"] = self.stages
        kernel = self.kernels.passes if self.in_passes else self.kernels.sweep
        grid = (self.row_programs,) if self.reduces else (self.column_programs, self.row_programs)
        return Launch(kernel, target, self.tiling, call.device, grid, sizes, constants, self._warps())


def _power_within(size: int) -> int:
    return 1 << (size.bit_length() - 1)
