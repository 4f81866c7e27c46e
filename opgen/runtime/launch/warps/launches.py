"""The launches of one nest on a chip with warps: their grids and their arguments."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ...programs.frame import Slot
from ...recipes.strides import dense_strides
from ...target import Tiling
from ..launcher import LONGEST_SECOND_AXIS, Launch, grid_of, overlapping, power_of_two, tiles, warps_for
from ..loops import PARTIAL_SUMS, Rows, lane_widths, loop_constants
from ..nests import Nested, Step, Temporary, WarpKernels
from .flat import FlatTiles
from .looped import LoopedTiles
from .pointwise import PointwiseTiles
from .tall import TallTiles
from .tiles import WarpTiles
from .walk import Dimension, Pair, Walk, Walker, count, pair_of, stride_pair

_LONG_ROW = 256  # elements
_SERIAL_TILES = 4  # that one program adds up sooner than a second launch would
_FEWEST_TILES = 6  # of a program that loads ahead
_SERIAL_WORK = 160  # instructions for each element, in all those tiles


class WarpLaunches:
    def __init__(self, kernels: WarpKernels, tiling: Tiling, nest: Nested) -> None:
        self.kernels, self.tiling, self.nest = kernels, tiling, nest
        # Lanes that are nearly neighbours are cheaper to read with gaps than to reduce in a tall tile.
        gap = 0 if kernels.pointwise else tiling.widest_load
        self.walk = Walk(nest, kernels.positions, gap, tiling.cache_line // 4)
        written = list(nest.writes)
        owns = {written[at]: written[at] if at in kernels.always_summed else written[at].own for at in kernels.sums}
        self._owns = {slot: own for slot, own in owns.items() if own and slot.is_wanted}
        self._ways: dict[Slot, str] = {}
        self._summed_rows = self._choose_sums()
        self.holds_rows = True
        self.tiles = self._choose_tiles()
        self.in_passes = isinstance(self.tiles, LoopedTiles)
        self._partial_strides: dict[Slot, tuple[Pair, ...]] = {}

    def _choose_tiles(self) -> WarpTiles:
        summed_rows = count(self._summed_rows) if self._summed_rows else int(self._is_batch_of_one)
        parts = self.kernels, self.tiling, self.walk, summed_rows
        if self.kernels.pointwise:
            return PointwiseTiles(*parts)
        resident = TallTiles(*parts) if self.walk.tall else FlatTiles(*parts)
        self.holds_rows = bool(self.kernels.resident) and resident.suits()
        # A plan asks whether rows fit before it knows which temporaries are wanted, and that answer stands.
        return resident if self.holds_rows or not self.kernels.looped else LoopedTiles(*parts)

    @property
    def _is_batch_of_one(self) -> bool:
        """Whether more rows would sum a weight's gradient. A lone row takes their tile, and so has their bits."""
        if self.walk.dimensions or self.kernels.pointwise:
            return False
        written, rank = list(self.nest.writes), max(slot.ndim for slot in self.walk.frame.slots)
        return bool(self._owns) or any(written[at].is_wanted and written[at].ndim < rank for at in self.kernels.sums)

    def _choose_sums(self) -> list[Dimension] | None:
        """A kernel adds a gradient up `across` its lanes, or `down` the rows that its tiles walk in turn, or `both`.

        All that it adds down must share those rows, which it gives.
        """
        walk, rows = self.walk, None
        smallest = sorted(self._owns.items(), key=lambda item: (not walk.lane_stride(item[1]), walk.elements(item[1])))
        for slot, own in smallest:
            shared = [item for item in rows or walk.dimensions if not item.steps[own]]
            batches = count(item for item in walk.dimensions if item not in shared)
            fits = batches * max(tiles(walk.columns, self.tiling.block // 2 or 1), 1) <= self.tiling.programs
            suits_down = shared and walk.tall in (None, *shared) and fits and batches <= LONGEST_SECOND_AXIS
            is_across = not walk.lane_stride(own) and (walk.columns != 1 or not {*"cCu"} & {*walk.letters[own]})
            # Long rows leave few sums across, and their programs then need not stay.
            if is_across and not (suits_down and (rows == shared or walk.tall or walk.columns < _LONG_ROW)):
                self._ways[slot] = "across"
            elif suits_down:
                self._ways[slot], rows = "both" if is_across else "down", shared
        return rows

    def steps(
        self, temporary: Temporary, rest: Sequence[Slot], constants: Mapping[str, Any]
    ) -> tuple[list[Step], list[tuple[Slot, Slot]]]:
        """`rest` are the operands after the tensors. Beside the steps it gives each gradient that is left in parts."""
        choice, kernels = self.tiles, self.kernels
        self._arrange(choice.shape[0])
        self._stages, stacked = 1, max(self._batch_count * self._row_tiles, 1)
        self._column_tiles = max(tiles(choice.columns, choice.shape[1]), 1) if kernels.pointwise else 1
        column_programs, row_programs = grid_of(self.tiling.programs, self._column_tiles, stacked)
        if not kernels.pointwise:
            row_programs = min(stacked, self.tiling.programs)
        if self._summed_rows:
            row_programs = max(self._batch_count, 1) * self._programs_of_sum(column_programs)
            self._stages = self._stages if stacked > row_programs else 1  # one tile leaves nothing to load ahead
        sums = {slot: self._partial_sums(slot, temporary, row_programs) for slot in self._owns}
        operands = [sums.get(slot, slot) for slot in self.nest.letters]
        flags = {flag: self._ways.get(list(self.nest.writes)[at], "") for at, flag in kernels.sums.items()}
        constants = {**constants, **flags, **choice.dealing}
        constants |= {"STAGES": self._stages, "EVICTION": choice.eviction, "HALVED": choice.halves_sums}
        constants["AT_ONCE"] &= self._stages == 1  # a barrier would stop the loop from prefetching
        constants |= {"enable_fp_fusion": False} if kernels.rounds_products else {}
        constants |= {"maxnreg": choice.registers} if choice.registers else {}
        totals = [(partial, slot) for slot, partial in sums.items()]
        if self.in_passes and kernels.passes:
            return self._passes(temporary, operands, rest, constants, row_programs), totals
        grid = (column_programs, row_programs) if kernels.pointwise else (row_programs,)
        launch = self._launch(grid, row_programs, constants, column_programs)
        return [Step(launch, (*operands, *rest))], totals

    def _arrange(self, height: int) -> None:
        choice = self.tiles
        self._batches, self._rows = self.walk.arranged(self._summed_rows, choice.shared, bool(self.kernels.pointwise))
        self._height, self._batch_count = height, count(self._batches)
        self._row_tiles = tiles(count(self._rows), height)

    def _programs_of_sum(self, column_programs: int) -> int:
        """Each of them stays with one batch, since their number in all is a multiple of the batches."""
        programs, self._stages = self.tiles.residence() or (PARTIAL_SUMS, 1)
        serial = _SERIAL_TILES if self._stages > 1 else 2  # or else each tile waits for memory
        if self._row_tiles <= min(serial, _SERIAL_WORK // max(self.kernels.work, 1)):
            return 1
        if self._stages > 1:  # each program's sums cost as much as a tile, so those with few tiles had better be fewer
            all_tiles = self._row_tiles * self._batch_count * column_programs
            programs = min(programs, max(all_tiles // _FEWEST_TILES, self.tiles.multiprocessors))
        most = min(min(programs, self.tiling.programs) // column_programs // max(self._batch_count, 1), self._row_tiles)
        return tiles(self._row_tiles, tiles(self._row_tiles, max(most, 1)))

    def _partial_sums(self, slot: Slot, temporary: Temporary, row_programs: int) -> Slot:
        """Rows that each lie as the gradient does. Every sum has a place of its own, so the whole has a fixed order."""
        own, way = self._owns[slot], self._ways.get(slot)
        elements = self._elements(slot)
        strides, copies = list[int](), 1
        for item in [*self._batches[::-1], *self._rows[::-1] * (way not in ("down", "both"))]:
            strides.append(item.steps[own] or elements * copies)
            copies *= 1 if item.steps[own] else item.size
        if way in ("down", "both"):
            strides.append(elements * copies)
            copies *= row_programs // max(self._batch_count, 1)
        if way in ("across", "both") and self.kernels.pointwise:
            strides.append(elements * copies)
            copies *= self._column_tiles
        self._partial_strides[slot] = tuple(stride_pair(stride, self._vector) for stride in strides)
        copies *= self.nest.has_work_for(self.kernels)
        return slot if copies == 1 else temporary(torch.float32, copies, elements)

    def _elements(self, slot: Slot) -> int:
        """Of a gradient, once it is summed."""
        frame = self.walk.frame
        output = frame.outputs[slot.index - len(frame.inputs)] if slot.own else None
        return math.prod(output.operand.shape if output else slot.sizes)

    def _passes(
        self, temporary: Temporary, operands: Sequence[Slot], rest: Sequence[Slot], constants: Any, programs: int
    ) -> list[Step]:
        choice = self.tiles
        assert isinstance(choice, LoopedTiles)
        stripes = choice.stripes(programs)
        parts = choice.parts if choice.is_split else choice.dealing["THREADS"] if stripes > 1 else 0
        cells = self._cells(temporary, power_of_two(parts) * choice.ranks) if parts else temporary(None)
        constants = constants | {"PARTS": power_of_two(parts), "part_count": parts, "STRIPES": 1}

        def step(number: int, grid: tuple[int, int], **own: Any) -> Step:
            own |= {"PASS": number, "partials_strides": self._strides(cells, 2) if parts else ()}
            launch = self._launch(grid, grid[0], constants | own, parts if choice.is_split else 1)
            return Step(launch, (*operands, cells, *rest))

        if choice.is_split:
            return list(self._in_parts(choice, step))
        if stripes > 1:
            threads, width = parts // stripes, min(parts * self._vector, choice.shape[1])
            first = {"STRIPES": stripes, "THREADS": threads, "num_warps": threads // self.tiling.warp}
            return [
                step(1, (programs, stripes), write_turns=1, **first, STAGES=choice.lone_stages(stripes)),
                step(2, (programs, tiles(choice.columns, width)), write_turns=1, COLUMNS=width),
            ]
        # Where rows are few, several programs each reduce the whole of one, and then share its last pass.
        idle, chunks = choice.multiprocessors // programs, choice.chunks
        may_share = self.kernels.by_thread and self.kernels.writes_rows and not self.nest.writes_in_place
        sharing = max(min(idle, self.tiling.programs // programs), 1) if may_share else 1
        turns = tiles(chunks, sharing)
        return [
            step(0, (programs, tiles(chunks, turns)), write_turns=turns, STAGES=choice.lone_stages(1) if idle else 1)
        ]

    def _in_parts(self, choice: LoopedTiles, step: Callable[..., Step]) -> Iterator[Step]:
        kernels, width = self.kernels, power_of_two(choice.parts) * choice.ranks
        own = {"write_turns": choice.part_turns}
        for number in range(1, kernels.passes + 2):
            sharing = choice.parts
            if number > kernels.passes and not kernels.writes_rows:  # it only joins the parts
                self._arrange(max(self.tiling.elements_per_warp // 4 // width, 1))
                sharing, own["num_warps"] = 1, warps_for(self.tiling, 2 * self._height * width)
            programs = max(min(self._batch_count * self._row_tiles, self.tiling.programs // sharing), 1)
            yield step(number, (programs, sharing), **own)

    def _cells(self, temporary: Temporary, each: int) -> Slot:
        """Room for what the parts of each row leave for the next launch: so many cells for `each` value."""
        dimensions, width = self.walk.dimensions, self.kernels.partials * each
        cells = temporary(torch.int64, count(dimensions), width)
        for item, stride in zip(dimensions, dense_strides([item.size for item in dimensions]), strict=True):
            item.steps[cells] = stride * width
        return cells

    @property
    def _vector(self) -> int:
        """The most elements in one load or store."""
        return max(self.tiling.widest_load // min((s.stored.itemsize for s in self.walk.along_lanes), default=4), 1)

    def _strides(self, walker: Walker, vector: int) -> tuple[Pair, ...]:
        steps = [item.steps.get(walker, 0) for item in (*self._batches[::-1], *self._rows[::-1])]
        return tuple(stride_pair(step, vector) for step in steps)

    def _tensor(self, slot: Slot) -> list[Any]:
        """Its strides. Only those of a tensor that is loaded in runs have to be compiled for."""
        walk, letters, tall = self.walk, self.walk.letters[slot], self.tiles.tall
        has_runs = walk.lane_stride(slot) == 1 or "j" in letters or (tall and tall.steps[slot] == 1)
        vector = self._vector if has_runs else 1
        pairs = [
            [stride_pair(number, vector) for number in numbers]
            for numbers in walk.other_strides(self._owns.get(slot, slot))
        ]
        others = [item[0] if len(item) == 1 else tuple(item) for item in pairs]
        if not math.prod(slot.sizes):  # it may have no memory to load a broadcast value from
            others = [pair_of(0)] * len(others)
        if slot in self._partial_strides:
            return [self._partial_strides[slot], *others]
        sums = map(list(self.nest.writes).__getitem__, self.kernels.sums)
        if not any(letter.isdigit() or letter == "c" for letter in letters) and slot not in sums:
            return others
        strides = self._strides(slot, vector)
        is_one_row = "c" in letters and all(slot.sizes) and not any(item.steps[slot] for item in self._rows)
        if is_one_row and tall and not self.tiles.is_turned:
            strides = strides[: len(self._batches)]  # so that it is loaded as one row
        return [strides, *others]

    def _launch(self, grid: tuple[int, ...], programs: int, constants: Mapping[str, Any], sharing: int = 1) -> Launch:
        """`programs` share the tiles of rows, and `sharing` the tiles or the chunks of each row."""
        choice, kernels, walk = self.tiles, self.kernels, self.walk
        vector = self._vector if choice.tall else 1
        sizes = [pair_of(item.size, vector) for item in self._rows[:0:-1]]
        shape = tuple(pair_of(item.size) for item in self._batches[::-1]), (*sizes, pair_of(count(self._rows), vector))
        numbers = [strides for slot in self.nest.letters for strides in self._tensor(slot)]
        numbers += [*(self._strides(axis, vector) for axis in kernels.positions), shape]
        for name in kernels.sizes:
            numbers.append(pair_of(kernels.size(name, walk.frame), 1 if name in kernels.counts else self._vector))
        widths = lane_widths(kernels, self.tiling, walk.lanes, choice.shape[1], self.in_passes)
        if len(widths) == 1 and not self.in_passes:
            widths = [choice.shape[1]]
        # A part of a row may start past its end.
        reaches = [
            walk.farthest(),
            *(2 * (size + sharing * width) for size, width in zip(walk.lanes, widths, strict=True)),
        ]
        rows = Rows(count(walk.dimensions), self._batch_count * self._row_tiles, self._height, programs)
        offered = loop_constants(rows, walk.lanes, widths, sharing, not self.in_passes, max(reaches))
        offered |= overlapping(self.tiling, walk.frame.device, grid)
        kernel = kernels.pointwise or (kernels.looped if self.in_passes else kernels.resident)
        return Launch.of(kernel, self.tiling, walk.frame.device, grid, numbers, offered | dict(constants), choice.warps)
