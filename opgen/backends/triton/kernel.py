"""One kernel in Triton, printed from its tile IR."""

import re
from collections import Counter
from collections.abc import Sequence

from opgen.backends.host import indented
from opgen.backends.triton.accesses import AccessWriter
from opgen.backends.triton.dialect import Dialect, row_indices
from opgen.backends.triton.parameters import Lane, Parameters
from opgen.backends.triton.reductions import LoopLines, Reductions
from opgen.backends.triton.values import Values, conjunction
from opgen.ir.index import Axis
from opgen.ir.node import Labels, Node
from opgen.ir.printer import PRODUCT, Code
from opgen.ir.program import IndexCheck, Store
from opgen.schedule.loops import Accumulate, Compute, Loop, Step, Tiled, Write, flattened, inputs_of

BARRIER = "tl.debug_barrier()"
_LOADS = ("tl.load(", "layout.load")


class KernelWriter:
    VALUES, ACCESSES = Values, AccessWriter

    def __init__(self, tiled: Tiled, parameters: Parameters, labels: Labels, dialect: Dialect) -> None:
        self.tiled, self.nest, self.parameters, self.dialect = tiled, tiled.nest, parameters, dialect
        self.values = self.VALUES(parameters, labels)
        self.namer = self.values.namer
        self.accesses = self.ACCESSES(tiled, self.values, dialect)
        self.reductions = Reductions(self.values, self.nest.roots)
        self._passes = 0
        if dialect.hides_offsets and self.nest.binders:  # whose tiles cannot always have two rows
            self.values.row_indices = row_indices(self.nest)

    def lines(self) -> list[str]:
        head, lanes = self._head(), self.parameters.lanes.values()
        if self.tiled.schedule != "pointwise":
            return [*head, *(line for lane in lanes for line in self._columns(lane)), *self._turns(0)]
        (lane,) = lanes
        body = [
            "column_tile = tl.full([], column_turn, INDEX) * tl.num_programs(0) + tl.program_id(0)",
            f"{lane.column} = column_tile * {lane.width} + {self._counted(lane)}",
            *self._turns(1),
        ]
        return [*head, f"for column_turn in range({lane.turns}):", *indented(body)]

    def _head(self) -> list[str]:
        return self.values.typed_numbers() + self._block(self.tiled.prologue, later=self.tiled.body)

    def _counted(self, lane: Lane) -> str:
        return f"tl.arange(0, {lane.width})[None, :]"

    def _columns(self, lane: Lane) -> list[str]:
        """Of a program that owns whole rows."""
        name = lane.column if lane.axis in self.tiled.whole_lanes else lane.lane
        return [f"{name} = {self._counted(lane)}.to(INDEX)"]

    def _turns(self, grid_axis: int) -> list[str]:
        """The loop over this program's tiles of rows."""
        accesses, (before, after) = self.accesses, self.accesses.column_sums(grid_axis)
        steps, masks = self._block(self.tiled.body), list[str]()
        for axis in () if accesses.is_looped else self.tiled.whole_lanes:
            mask = self.parameters.lanes[axis].mask
            if any(re.search(rf"\b{mask}\b(?!=)", line) for line in steps):
                masks.append(f"{mask} = {conjunction([accesses.row_test(), accesses.inside(axis)]).text}")
        tile = f"tile = tl.full([], turn, INDEX) * tl.num_programs({grid_axis}) + tl.program_id({grid_axis})"
        turns = "tl.range(0, turns, num_stages=STAGES)" if before else "range(turns)"
        return [*before, f"for turn in {turns}:", *indented([tile, *self._rows(steps), *masks, *steps]), *after]

    def _rows(self, steps: Sequence[str]) -> list[str]:
        """What gives the positions along the outer axes, for these steps."""
        values, lines, rest, row = self.values, list[str](), "tile", self.accesses.row
        for axis in reversed(self.parameters.outer[:-1]):
            size = values.position(axis.size).within(PRODUCT + 1)
            lines.insert(0, f"{values.axes[axis]} = {rest} % {size}")
            rest = f"{rest} // {size}"
        counted = "tl.arange(0, ROWS)[:, None]"
        if not self.accesses.is_looped:
            return [*lines, f"{values.axes[row]} = {rest} * ROWS + {counted}"]
        start = f"tl.minimum(first_row, {values.position(row.size).text} - ROWS)"
        return [*lines, f"first_row = {rest} * ROWS", f"{values.axes[row]} = {start} + {counted}"]

    def _block(
        self, steps: Sequence[Step], later: Sequence[Step] = (), inside: tuple[Loop, LoopLines] | None = None
    ) -> list[str]:
        """Values that `later` steps or inner loops read get names."""
        uses = Counter(node for step in steps for node in inputs_of(step))
        for step in (*later, *(step for step in steps if isinstance(step, Loop))):
            uses.update(inputs_of(step) * 2)
        uses.update(node for step in flattened(steps) for node in _twice(step))
        casts = {step.node.operands[0] for step in steps if isinstance(step, Compute) and step.node.operation == "cast"}
        lines, writes = inside[1].body if inside else [], [step for step in steps if isinstance(step, Write)]
        ahead, barrier = ([], []) if later or (inside and inside[0].is_serial) else self._early(steps)
        for step in [*ahead, *(step for step in steps if step not in ahead)]:
            if isinstance(step, Loop):
                lines += self._loop(step)
            elif isinstance(step, Write):
                effect = step.effect
                lines += self._fence(writes) if step is writes[0] else []
                lines += self.accesses.check(effect) if isinstance(effect, IndexCheck) else self.accesses.store(effect)
            elif inside and (isinstance(step, Accumulate) or _scans(step.node, inside[0])):
                self._accumulate(step.node, *inside)
            else:
                lines += self._compute(step.node, uses[step.node] > 1, step.node in casts and uses[step.node] == 1)
            if ahead and step is ahead[-1]:
                lines += barrier
        return lines

    def _accumulate(self, node: Node, loop: Loop, lines: LoopLines) -> None:
        if loop.is_serial:
            widths = (lane.width for axis, lane in self.parameters.lanes.items() if axis in node.axes)
            self.reductions.serially(node, next(widths, "1"), lines)
        elif node.operation == "cumsum":
            self.reductions.scan(node, self.accesses.inside(loop.axis).text, lines)
        else:
            self.reductions.accumulate(node, loop, self.accesses.inside(loop.axis).text, lines)

    def _early(self, steps: Sequence[Step]) -> tuple[Sequence[Step], list[str]]:
        """The steps that go before all others, and the statements after them."""
        return [], []

    def _fence(self, writes: Sequence[Write]) -> list[str]:
        """Several threads may hold one element, and all must have read it before one overwrites it."""
        written = {item.effect.buffer.key for item in writes if isinstance(item.effect, Store)}
        return [BARRIER] if self.dialect.has_warps and written & set(self.parameters.reads) else []

    def _compute(self, node: Node, is_shared: bool, feeds_cast: bool) -> list[str]:
        values, accesses, lines = self.values, self.accesses, list[str]()
        if node in accesses.guards and node in self.namer.codes:
            return []
        if node.bound:
            return self.reductions.at_once(node, self._padding(node.bound))
        if node.is_load:
            lines, code = accesses.load(node)
            if feeds_cast:
                self.namer.codes[node] = code
                return lines
        elif node.operation == "random":
            lane, key = self.parameters.lanes[self.nest.lanes[0]], values.code(node.operands[0]).text
            number = f"tile * ({lane.turns} * tl.num_programs(0)) + column_tile"
            code = Code(f"maths.random_bits({key}, {number}, ROWS, {lane.width}, {self.dialect.has_warps})")
        else:
            lines = [line for operand in node.operands for line in self._prepared(operand)]
            code = values.computed(node)
        casts_a_load = node.operation == "cast" and values.code(node.operands[0]).text.startswith(_LOADS)
        return [*lines, *self._defined(node, code, node.is_load or casts_a_load, is_shared)]

    def _padding(self, axis: Axis) -> str:
        """The test for the lanes that count, in a reduction that has the whole axis."""
        return self.accesses.inside(axis).text if self.accesses.is_looped else self.parameters.lanes[axis].mask

    def _prepared(self, operand: Node) -> list[str]:
        return []

    def _defined(self, node: Node, code: Code, is_loaded: bool, is_shared: bool) -> list[str]:
        return self.namer.define(node, code, is_shared or is_loaded)

    def _loop(self, loop: Loop) -> list[str]:
        values, accesses, lines = self.values, self.accesses, LoopLines()
        outer = dict(values.axes), values.moving, list(accesses.serial)
        self.namer.codes = self.namer.codes.new_child()
        head = self._positions(loop, lines) if loop.is_serial else self._chunks(loop, lines)
        self._block(loop.body, inside=(loop, lines))
        self._ended(loop, lines)
        self.namer.codes = self.namer.codes.parents
        values.axes, values.moving, accesses.serial = outer
        accesses.is_last_pass &= loop.is_serial
        return [*lines.before, head, *indented(lines.body), *lines.after]

    def _ended(self, loop: Loop, lines: LoopLines) -> None:
        """A last word on a loop's lines."""

    def _positions(self, loop: Loop, lines: LoopLines) -> str:
        values, step = self.values, self.namer.scope.claim("turn")
        values.axes[loop.axis] = self.namer.scope.claim("place")
        values.moving = None if values.moving == loop.axis else values.moving
        lines.body.append(f"{values.axes[loop.axis]} = tl.full([], {step}, INDEX)")
        self.accesses.serial.append(loop.axis)
        return f"for {step} in range({values.position(loop.axis.size).text}):"

    def _chunks(self, loop: Loop, lines: LoopLines) -> str:
        """No load has a mask: the last chunk moves back until it ends at the edge. Every second pass runs backwards."""
        values, lane = self.values, self.parameters.lanes[loop.axis]
        for step in loop.body:
            if isinstance(step, Compute) and step.node.is_load:
                lines.before += values.row_pointer(step.node, self.accesses.inner)
            elif isinstance(step, Write) and isinstance(step.effect, Store):
                lines.before += values.row_pointer(step.effect.place, self.accesses.inner)
        self._passes += 1
        is_backwards = self._passes % 2 == 0 and not any(node.operation == "cumsum" for node in self.nest.nodes)
        turns, turn = self._chunk(loop, lane, is_backwards)
        lines.body.append(f"first_column = tl.full([], {turn}, INDEX) * {lane.width}")
        lines.body.append(f"start = tl.minimum(first_column, {values.position(loop.axis.size).text} - {lane.width})")
        values.moving = loop.axis
        self.accesses.is_last_pass = not loop.accumulated and not self.dialect.avoids_masked_sums
        if loop.accumulated or self.accesses.is_exact:
            lines.body.append(f"{lane.inside} = {self._fresh(f'{lane.lane} >= first_column - start')}")
        return f"for column_turn in {turns}:"

    def _chunk(self, loop: Loop, lane: Lane, is_backwards: bool) -> tuple[str, str]:
        """The turns of a pass, and the chunk that a turn takes."""
        return f"range({lane.turns})", f"{lane.turns} - 1 - column_turn" if is_backwards else "column_turn"

    def _fresh(self, test: str) -> str:
        return test


def _scans(node: Node, loop: Loop) -> bool:
    return node.operation == "cumsum" and not loop.is_serial and node.detail == loop.axis


def _twice(step: Step) -> list[Node]:
    """The values that a step spells more than once."""
    assert not isinstance(step, Loop)
    operands = step.effect.nodes if isinstance(step, Write) else step.node.operands
    found = [node for operand in operands if operand.operation == "index" for node in operand.operands]
    is_sum = isinstance(step, Write) and isinstance(step.effect, Store) and step.effect.buffer.stretches
    return [*found, operands[-1]] if is_sum else found
