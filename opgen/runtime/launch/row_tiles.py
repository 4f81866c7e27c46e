"""The kernel, tile and grid for one launch of a formula, on a chip that keeps a tile in one buffer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from ..programs.frame import Slot
from ..recipes.strides import reach
from ..target import Target, Tiling
from .launcher import Launch, grid_of, power_of_two, power_within, tile_shape, tiles, vector_length
from .loops import PARTIAL_SUMS, Rows, lane_widths, loop_constants
from .nests import Kernels, Nested, Step, Temporary

_WIDEST_BYTE_CAST = 128  # columns, where the compiler pads the tile to 32 rows for it
_CHUNK_BLOCKS = 4  # a large chunk keeps few rows in flight, so a later pass finds more of them in the cache


@dataclass(frozen=True)
class Geometry(Nested):
    """A tensor has a letter for each dimension: `c` if a lane walks it, `r` if rows do, `b` if others, or `-`."""

    vector_sizes: Sequence[int]

    @property
    def batches(self) -> int:
        return math.prod(self.outer[:-1])

    @property
    def rows(self) -> int:
        return self.outer[-1] if self.outer else 1

    @property
    def columns(self) -> int:
        return max(self.lanes, default=1)

    @cached_property
    def strides(self) -> list[tuple[int, int, int]]:
        """Of batches, rows and columns, for each tensor that a lane walks and that may lie in any way."""

        def along(slot: Slot, letter: str) -> int:
            return min(
                (step for step, item in zip(slot.strides, self.letters[slot], strict=True) if item == letter and step),
                default=0,
            )

        slots = [
            slot for slot, walk in self.letters.items() if "c" in walk and (slot in self.reads or not slot.is_dense)
        ]
        return [(along(slot, "b"), along(slot, "r"), along(slot, "c")) for slot in slots]

    @cached_property
    def row_sizes(self) -> list[int]:
        """All that decides where a row starts and ends."""
        strided = [(slot, walk) for slot, walk in self.letters.items() if not slot.is_dense and walk.endswith("c")]
        steps = [
            step for slot, walk in strided for step, item in zip(slot.strides[:-1], walk, strict=False) if item != "-"
        ]
        return [*(self.vector_sizes or self.lanes), *steps]


class RowTiles:
    def __init__(self, kernels: Kernels, tiling: Tiling, nest: Nested, target: Target) -> None:
        sizes = [kernels.size(name, nest.frame) for name in kernels.vectors]
        self.rows = geometry = Geometry(nest.frame, nest.outer, nest.lanes, nest.reads, nest.writes, sizes)
        steps = [column for _, _, column in geometry.strides] + [2] * kernels.skips
        padded = tiling.padded(max(min(geometry.lanes, default=1), 1), steps)
        # A padded gather is masked in a second tile.
        tiling = replace(padded, block=max(padded.block // 2, 1)) if kernels.gathers and padded != tiling else padded
        self.kernels, self.tiling, self._has_work = kernels, tiling, nest.has_work_for(kernels)
        can_sum, slots = not target.lacks("masked_sum"), list(nest.writes)
        self._is_summed = {
            slots[at]: can_sum and slots[at].is_wanted and (slots[at].is_row or not flag)
            for at, flag in kernels.sums.items()
        }
        self.reduces = kernels.pointwise is None
        self.in_passes = self.reduces and (
            kernels.resident is None or (geometry.columns > tiling.capacity and bool(geometry.lanes))
        )
        self.holds_rows = not self.in_passes
        self.height, self.width = self._tile_shape()
        needs_two_rows = target.lacks("one_row_gathers") and kernels.gathers and geometry.outer and not self.reduces
        if needs_two_rows and self.height == 1:
            self.height, self.width = 2, max(min(self.width, tiling.block // 2), 1)
        narrows = target.lacks("byte_casts") and any(
            slot.stored in (torch.int8, torch.uint8) for slot in geometry.writes
        )
        if narrows and self.width > _WIDEST_BYTE_CAST:  # `maths.converted` can flatten a single row
            self.height, self.width = (self.height, _WIDEST_BYTE_CAST) if needs_two_rows else (1, self.width)
        self.row_tiles = tiles(geometry.rows, self.height)
        stacked = max(geometry.batches * self.row_tiles, 1)
        if self.reduces:
            self.column_programs, self.row_programs = 1, min(stacked, tiling.programs)
        else:
            column_tiles = max(tiles(geometry.columns, self.width), 1)
            self.column_programs, self.row_programs = grid_of(tiling.programs, column_tiles, stacked)
        if any(self._is_summed.values()) and not self.in_passes:
            self.row_programs = min(self.row_programs, max(PARTIAL_SUMS // self.column_programs, 1))

    def steps(
        self, temporary: Temporary, rest: Sequence[Slot], constants: Mapping[str, Any]
    ) -> tuple[list[Step], list[tuple[Slot, Slot]]]:
        """`rest` are the operands after the tensors. Beside the steps it gives each gradient that is left in parts."""
        sums, flags, count = dict[Slot, Slot](), dict[str, bool](), math.prod(self.rows.outer)
        for (slot, is_summed), flag in zip(self._is_summed.items(), self.kernels.sums.values(), strict=True):
            flags[flag] = is_summed
            if slot.is_wanted and (is_summed or not flag):
                # Each partial sum has a row of its own, so the order of the whole sum is fixed.
                rows = (self.row_programs if is_summed else count) * self._has_work
                sums[slot] = temporary(torch.float32, rows, slot.sizes[-1] if slot.is_row else math.prod(slot.sizes))
        step = Step(
            self._launch({**constants, **flags}), (*(sums.get(slot, slot) for slot in self.rows.letters), *rest)
        )
        return [step], [(partial, slot) for slot, partial in sums.items()]

    def _launch(self, constants: Mapping[str, Any]) -> Launch:
        rows, kernels = self.rows, self.kernels
        vector, numbers = vector_length(*rows.row_sizes) if rows.vector_sizes else 1, []
        for slot, walk in rows.letters.items():
            divisors = [vector if walk.endswith("c") else 1] * (len(walk) - 1) + [1]
            steps = zip(slot.strides, divisors, walk, strict=False) if not slot.is_dense else ()
            numbers += [step // divisor for step, divisor, letter in steps if letter != "-"]
        numbers += [
            kernels.size(name, rows.frame) // (vector if name in kernels.vectors else 1) for name in kernels.sizes
        ]
        widths = lane_widths(kernels, self.tiling, rows.lanes, self.width, self.in_passes)
        farthest = max((reach(slot.sizes, slot.strides) for slot in rows.letters), default=0)
        shared = Rows(rows.batches * rows.rows, rows.batches * self.row_tiles, self.height, self.row_programs)
        offered = {**constants, "STAGES": 1, "VECTOR": vector}
        offered |= loop_constants(shared, rows.lanes, widths, self.column_programs, not self.reduces, farthest)
        kernel = kernels.pointwise or (kernels.looped if self.in_passes else kernels.resident)
        grid = (self.row_programs,) if self.reduces else (self.column_programs, self.row_programs)
        return Launch.of(kernel, self.tiling, rows.frame.device, grid, numbers, offered)

    def _tile_shape(self) -> tuple[int, int]:
        tiling, rows = self.tiling, self.rows
        if self.in_passes:
            block = max(min(tiling.capacity, _CHUNK_BLOCKS * tiling.block), 1)
            return tile_shape(block, *(power_within(max(min(size, block), 1)) for size in (rows.rows, rows.columns)))
        if self.reduces:
            return tile_shape(tiling.block, rows.rows, rows.columns, max(tiling.capacity, 1))
        if any(row == 1 and column > 1 for _, row, column in rows.strides):
            # A tall tile reads runs of neighbouring elements from a transposed tensor too.
            side = power_of_two(math.isqrt(tiling.block // 2))
            widest = max(side, tiling.block // power_of_two(min(rows.rows, tiling.block)))
            return tile_shape(tiling.block, rows.rows, rows.columns, widest)
        return tile_shape(tiling.block, rows.rows, rows.columns)
