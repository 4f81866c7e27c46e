"""The kernel, tile and grid for one launch of a formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch

from ..programs.frame import Slot
from ..recipes.strides import Shape, reach
from ..target import Target, Tiling, Unsupported
from .launcher import Launch, grid_of, index_type, power_of_two, power_within, tile_shape, tiles, vector_length

_TRANSPOSED_SIDE = 256  # bytes; shorter runs waste some of each visit to memory
_WIDEST_BYTE_CAST = 128  # columns, where the compiler pads the tile to 32 rows for it
_PARTIAL_SUMS = 512  # enough programs to fill a chip whose size is not known
_CHUNK_BLOCKS = 4  # a large chunk keeps few rows in flight, so a later pass finds more of them in the cache


@dataclass(frozen=True)
class Kernels:
    """One launch, in each schedule that it has. `looped` has no masks, so its tile is no larger than the call.

    Their parameters are the tensors, the numbers, the strides of each tensor that is not dense, the `sizes`, and then
    the loop counts and constants by name.
    """

    pointwise: Any = None
    resident: Any = None
    looped: Any = None
    sizes: Sequence[str] = ()
    vectors: Sequence[str] = ()  # those of the sizes that are passed as a number of vectors
    reductions: int = 0  # of each row
    live_values: int = 0  # of each element
    loads: Sequence[int] = ()  # how often each tensor is loaded for an element, unless each is loaded once
    whole_lanes: Sequence[int] = ()  # that `looped` holds at once too
    sums: Mapping[int, str] = field(default_factory=dict)  # written tensors that rows add up to, and any flag for it
    rounds_products: bool = False  # whether a fused multiply-add would spoil an exact difference
    by_thread: bool = False  # whether it calls `threads`
    gathers: bool = False
    skips: bool = False  # whether a lane takes every second element of a tensor, or fewer
    ranks: bool = False
    checks: bool = False


@dataclass(frozen=True)
class Geometry:
    device: torch.device
    outer: Shape
    lanes: Shape
    reads: Mapping[Slot, str]
    writes: Mapping[Slot, str]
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
    def walks(self) -> dict[Slot, str]:
        return {**self.reads, **self.writes}

    @cached_property
    def strides(self) -> list[tuple[int, int, int]]:
        """Of batches, rows and columns, for each tensor that a lane walks and that may lie in any way."""

        def along(slot: Slot, letter: str) -> int:
            return math.gcd(
                *(step for step, item in zip(slot.strides, self.walks[slot], strict=True) if item == letter)
            )

        slots = [slot for slot, walk in self.walks.items() if "c" in walk and (slot in self.reads or not slot.is_dense)]
        return [(along(slot, "b"), along(slot, "r"), along(slot, "c")) for slot in slots]

    @cached_property
    def row_sizes(self) -> list[int]:
        """All that decides where a row starts and ends."""
        strided = [(slot, walk) for slot, walk in self.walks.items() if not slot.is_dense and walk.endswith("c")]
        steps = [
            step for slot, walk in strided for step, item in zip(slot.strides[:-1], walk, strict=False) if item != "-"
        ]
        return [*(self.vector_sizes or self.lanes), *steps]

    @cached_property
    def itemsizes(self) -> list[int]:
        """Of the floating tensors that a lane walks, or else of them all."""
        dtypes = [slot.dtype for slot, walk in self.walks.items() if "c" in walk and slot.is_wanted]
        floats = [dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1]
        return [dtype.itemsize for dtype in floats or dtypes] or [4]


class RowTiles:
    def __init__(self, kernels: Kernels, tiling: Tiling, geometry: Geometry, sums: bool, target: Target) -> None:
        """With `sums`, the kernel also adds something up over the rows."""
        steps = [column for _, _, column in geometry.strides] + [2] * kernels.skips
        padded = tiling.padded(max(min(geometry.lanes, default=1), 1), steps)
        # A padded gather is masked in a second tile.
        tiling = replace(padded, block=max(padded.block // 2, 1)) if kernels.gathers and padded != tiling else padded
        self.kernels, self.tiling, self.rows, self.sums = kernels, tiling, geometry, sums
        self.reduces = kernels.pointwise is None
        self.in_passes = self.reduces and (kernels.resident is None or not self._suits_sweep())
        self.height, self.width = self._tile_shape()
        needs_two_rows = target.lacks("one_row_gathers") and kernels.gathers and geometry.outer and not self.reduces
        if needs_two_rows and self.height == 1:
            self.height, self.width = 2, max(min(self.width, tiling.block // 2), 1)
        narrows = target.lacks("byte_casts") and any(
            slot.stored in (torch.int8, torch.uint8) for slot in geometry.writes
        )
        if narrows and self.width > _WIDEST_BYTE_CAST:  # `maths.converted` can flatten a single row
            self.height, self.width = (self.height, _WIDEST_BYTE_CAST) if needs_two_rows else (1, self.width)
        self.tile = self.height * self.width
        self.row_tiles, self.column_tiles = (
            tiles(geometry.rows, self.height),
            max(tiles(geometry.columns, self.width), 1),
        )
        stacked = max(geometry.batches * self.row_tiles, 1)
        if self.reduces:
            self.column_programs, self.row_programs = 1, min(stacked, tiling.programs)
        else:
            self.column_programs, self.row_programs = grid_of(tiling.programs, self.column_tiles, stacked)
        self.stages = 1
        if sums and not self.in_passes:
            programs, self.stages = self._residence()
            self.row_programs = min(self.row_programs, max(programs // self.column_programs, 1))

    def launch(self, sizes: Sequence[int], constants: Mapping[str, Any], options: Mapping[str, bool]) -> Launch:
        rows, kernels = self.rows, self.kernels
        vector, numbers = vector_length(*rows.row_sizes) if rows.vector_sizes else 1, []
        for slot, walk in rows.walks.items():
            divisors = [vector if walk.endswith("c") else 1] * (len(walk) - 1) + [1]
            steps = zip(slot.strides, divisors, walk, strict=False) if not slot.is_dense else ()
            numbers += [step // divisor for step, divisor, letter in steps if letter != "-"]
        numbers += [
            size // vector if name in kernels.vectors else size for name, size in zip(kernels.sizes, sizes, strict=True)
        ]
        # Triton drops a loop whose count is 1, and with it the registers that it would hoist values into.
        turns = tiles(rows.batches * self.row_tiles, self.row_programs)
        offered: dict[str, Any] = {"turns": turns, **constants, **self._constants(), "VECTOR": vector}
        farthest = [turns * self.row_programs * self.height, *(reach(slot.sizes, slot.strides) for slot in rows.walks)]
        for place, (size, width) in enumerate(zip(rows.lanes, self._widths(), strict=True)):
            suffix, programs = f"_{place + 1}" if place else "", self.column_programs
            column_turns = max(tiles(tiles(size, width), programs), int(not self.reduces))
            offered |= {f"COLUMNS{suffix}": width, f"column_turns{suffix}": column_turns}
            farthest.append(max(column_turns * programs * width, rows.batches * rows.rows * size))
        offered["INDEX"] = index_type(max(farthest), self.tile)
        kernel = kernels.pointwise or (kernels.looped if self.in_passes else kernels.resident)
        named = {name: value for name, value in offered.items() if name in kernel.arg_names}
        grid = (self.row_programs,) if self.reduces else (self.column_programs, self.row_programs)
        return Launch(
            kernel, self.tiling, rows.device, grid, numbers, named | self._options() | dict(options), self._warps()
        )

    def _widths(self) -> list[int]:
        """The tile's, for each lane."""
        widths = []
        for place, size in enumerate(self.rows.lanes):
            is_cut = not self.reduces or (self.in_passes and place not in self.kernels.whole_lanes)
            widths.append(
                min(self.width, power_within(max(size, 1)) if self.reduces else self.width)
                if is_cut
                else power_of_two(size)
            )
            if widths[-1] > max(self.tiling.capacity, self.tiling.block):
                raise Unsupported(f"a tile holds no `topk` of {size}; write `sort`, and slice its results")
        return widths

    def _suits_sweep(self) -> bool:
        return self.rows.columns <= self.tiling.capacity or not self.rows.lanes

    def _tile_shape(self) -> tuple[int, int]:
        block, rows = self._block(), self.rows
        if not self.reduces:
            return self._transposed_tile() if self._is_transposed() else tile_shape(block, rows.rows, rows.columns)
        if not self.in_passes:
            return tile_shape(block, rows.rows, rows.columns, max(self.tiling.capacity, 1))
        return tile_shape(block, power_within(max(rows.rows, 1)), power_within(max(rows.columns, 1)))

    def _transposed_tile(self) -> tuple[int, int]:
        """A tall tile reads runs of neighbouring elements from a transposed tensor too."""
        tiling, rows = self.tiling, self.rows
        square = 0 if self.sums else (_TRANSPOSED_SIDE // max(rows.itemsizes)) ** 2
        block = max(tiling.block, min(tiling.capacity if tiling.elements_per_warp else 0, square))
        side = power_of_two(math.isqrt(block // 2))  # a tile that cannot be square is tall, for longer reads
        widest = max(side, tiling.block // power_of_two(rows.rows))
        return tile_shape(
            block if min(rows.rows, rows.columns) >= side else tiling.block, rows.rows, rows.columns, widest
        )

    def _block(self) -> int:
        """The elements of a tile, unless it has to hold a longer row."""
        tiling = self.tiling
        return max(min(tiling.capacity, _CHUNK_BLOCKS * tiling.block), 1) if self.in_passes else tiling.block

    def _is_transposed(self) -> bool:
        return any(row == 1 and column > 1 for _, row, column in self.rows.strides)

    def _residence(self) -> tuple[int, int]:
        """The programs of a kernel that sums, each of which makes a partial sum; and their stages."""
        return _PARTIAL_SUMS, 1

    def _warps(self) -> int:
        return 0

    def _options(self) -> dict[str, bool]:
        """For the compiler."""
        return {}

    def _constants(self) -> dict[str, int]:
        return {"ROWS": self.height, "STAGES": self.stages}
