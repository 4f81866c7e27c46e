"""The kernel, tile and grid for one call of a formula."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..recipes.formula import Call
from ..recipes.rows import Rows
from ..target import Tiling
from .launcher import Launch, grid_of, index_type, power_of_two, power_within, tile_shape, tiles, vector_length

_TRANSPOSED_WIDTH = 32
_PARTIAL_SUMS = 512  # enough programs to fill a chip whose size is not known
_TALLEST_CHUNK = 8  # rows, where a pass sums a gradient over them
_CHUNK_BLOCKS = 4  # a large chunk keeps few rows in flight, so a later pass finds more of them in the cache


@dataclass(frozen=True)
class Kernels:
    """One direction. `sweep` holds a whole row in a tile if the formula reduces; `passes` loops over a longer one.

    `passes` has no masks, so its tile must be no larger than the call. If there is a `last_pass`, then `passes` sums
    no gradient. It can store `kept` values for each row instead, from which `last_pass` finishes as a pointwise sweep.
    """

    sweep: Any = None
    passes: Any = None
    last_pass: Any = None
    reductions: int = 0  # of each row
    live_values: int = 0  # of each element
    rounds_products: bool = False  # whether a fused multiply-add would spoil an exact difference
    kept: int = 0
    unread: Sequence[int] = ()  # inputs that are never loaded, such as a bias in a backward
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

    def launch(self, flags: Mapping[str, bool], keeps: bool = False) -> Launch:
        """With `keeps`, the launch takes one more operand, for the values that it keeps."""
        rows, call = self.rows, self.call
        vector = vector_length(*self._row_sizes())
        strides = [size for batch, row, column in rows.strides for size in (batch // vector, row // vector, column)]
        # Triton drops a loop whose count is 1, and with it the registers that it would hoist values into.
        turns = tiles(rows.batches * self.row_tiles, self.row_programs)
        column_turns = tiles(self.column_tiles, self.column_programs)
        sizes: list[int | None] = [*strides, rows.batches, rows.rows, rows.columns // vector]
        if self.in_passes and self.kernels.last_pass and not keeps:
            sizes.insert(0, None)  # in the place of that operand
        last_lanes = turns * self.row_programs * self.height, column_turns * self.column_programs * self.width
        index = index_type(max(rows.reach, math.prod(call.shape) * max(call.pieces), *last_lanes), self.tile)
        offered: dict[str, Any] = {"turns": turns, "column_turns": column_turns, **flags, **self._constants()}
        offered |= {"VECTOR": vector, "INDEX": index}
        kernel = self.kernels.passes if self.in_passes else self.kernels.sweep
        constants = {name: value for name, value in offered.items() if name in kernel.arg_names}
        grid = (self.row_programs,) if self.reduces else (self.column_programs, self.row_programs)
        return Launch(kernel, self.tiling, call.device, grid, sizes, constants | self._options(), self._warps())

    def _suits_sweep(self) -> bool:
        return self.rows.columns <= self.tiling.capacity

    def _tile_shape(self) -> tuple[int, int]:
        block, rows = self._block(), self.rows
        if not self.reduces:
            # A tall tile reads runs of neighbouring elements from a transposed input too.
            widest = min(block, _TRANSPOSED_WIDTH) if self._is_transposed() else block
            return tile_shape(block, rows.rows, rows.columns, widest)
        if not self.in_passes:
            return tile_shape(block, rows.rows, rows.columns, self.tiling.capacity)
        height = min(power_of_two(2 * rows.batches * rows.rows // _PARTIAL_SUMS), _TALLEST_CHUNK) if self.sums else 1
        return tile_shape(block, power_within(rows.rows), power_within(rows.columns), max(block // height, 1))

    def _block(self) -> int:
        """The elements of a tile, unless it has to hold a longer row."""
        return min(self.tiling.capacity, _CHUNK_BLOCKS * self.tiling.block) if self.in_passes else self.tiling.block

    def _is_transposed(self) -> bool:
        return any(row == 1 and column > 1 for _, row, column in self.rows.strides)

    def _row_sizes(self) -> list[int]:
        """All that decides where a row starts and ends."""
        return [self.rows.columns, *(stride for walk in self.rows.strides for stride in walk[:2])]

    def _residence(self) -> tuple[int, int]:
        """The programs of a sweep that sums, each of which makes a partial sum; and their stages."""
        return _PARTIAL_SUMS, 1

    def _warps(self) -> int:
        return 0

    def _options(self) -> dict[str, bool]:
        """For the compiler."""
        return {}

    def _constants(self) -> dict[str, int]:
        return {"ROWS": self.height, "COLUMNS": self.width, "STAGES": self.stages}
