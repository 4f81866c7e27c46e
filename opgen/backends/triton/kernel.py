"""One kernel in Triton, printed from its tile IR."""

import re
from collections import Counter
from collections.abc import Sequence

from opgen.backends.host import indented
from opgen.backends.triton.accesses import AccessWriter
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.parameters import Lane, Parameters
from opgen.backends.triton.reductions import LoopLines, Reductions
from opgen.backends.triton.values import Values, conjunction
from opgen.ir.node import Labels, Node, uncast, walk
from opgen.ir.printer import PRODUCT, Code
from opgen.ir.program import Check, Store
from opgen.schedule.loops import Accumulate, Compute, Loop, Step, Tiled, Write, flattened, inputs_of, is_direct_load

_BARRIER = "tl.debug_barrier()"


class KernelWriter:
    def __init__(self, tiled: Tiled, parameters: Parameters, labels: Labels, dialect: Dialect) -> None:
        self.tiled, self.nest, self.parameters, self.dialect = tiled, tiled.nest, parameters, dialect
        self.values = Values(parameters, labels)
        self.namer = self.values.namer
        self.by_thread = dialect.deals_by_thread(self.nest)
        self.accesses = AccessWriter(tiled, self.values, dialect)
        self.reductions = Reductions(self.values, self.nest.roots, self.by_thread)
        self._is_dealing = False
        self._passes = 0
        if self.by_thread:
            self.values.forms["exp"] = "threads.exp({})"

    def lines(self) -> list[str]:
        numbers, lanes = self.parameters.numbers.items(), self.parameters.lanes.values()
        head = [f"{name} = tl.full([], {name}, {self.values.dtype(node.dtype)})" for node, name in numbers]
        head += self._block(self.tiled.prologue, later=self.tiled.body)
        if self.tiled.schedule != "pointwise":
            return [*head, *(line for lane in lanes for line in self._columns(lane)), *self._turns(0)]
        (lane,) = lanes
        # A long row may lie anywhere. If a shared one allowed wider loads, every value would change threads.
        kept = any(node.is_load and node.detail.role == "temporary" for node in self.nest.nodes)
        counted = _counted(lane, in_runs=self.dialect.has_warps and bool(self.parameters.sums) and kept)
        body = [
            "column_tile = tl.full([], column_turn, INDEX) * tl.num_programs(0) + tl.program_id(0)",
            f"{lane.column} = column_tile * {lane.width} + {counted}",
            *self._turns(1),
        ]
        return [*head, f"for column_turn in range({lane.turns}):", *indented(body)]

    def _columns(self, lane: Lane) -> list[str]:
        """Of a program that owns whole rows."""
        if self.accesses.is_folded:
            size = self.values.position(lane.axis.size).text
            return [
                f"line, {lane.lane} = threads.folded(ROWS, {lane.width}, FOLDS, RUN)",
                f"{lane.column} = {lane.lane}.to(INDEX)",
                f"{lane.inside} = threads.inside(line, {lane.lane}, {size}, SHORTEST, LONGEST)",
            ]
        name = lane.column if lane.axis in self.tiled.whole_lanes else lane.lane
        return [f"{name} = {_counted(lane, in_runs=self.by_thread)}.to(INDEX)"]

    def _turns(self, grid_axis: int) -> list[str]:
        """The loop over this program's tiles of rows."""
        accesses, (before, after) = self.accesses, self.accesses.column_sums(grid_axis)
        body = [f"tile = tl.full([], turn, INDEX) * tl.num_programs({grid_axis}) + tl.program_id({grid_axis})"]
        body += self._rows()
        steps = self._block(self.tiled.body)
        for axis in () if accesses.is_looped else self.tiled.whole_lanes:
            mask = self.parameters.lanes[axis].mask
            if any(re.search(rf"\b{mask}\b(?!=)", line) for line in steps):
                body.append(f"{mask} = {conjunction([accesses.row_test(), accesses.inside(axis)]).text}")
        turns = "tl.range(0, turns, num_stages=STAGES)" if before else "range(turns)"
        return [*before, f"for turn in {turns}:", *indented([*body, *steps]), *after]

    def _rows(self) -> list[str]:
        values, lines, rest, row = self.values, list[str](), "tile", self.accesses.row
        for axis in reversed(self.parameters.outer[:-1]):
            size = values.position(axis.size).within(PRODUCT + 1)
            lines.insert(0, f"{values.axes[axis]} = {rest} % {size}")
            rest = f"{rest} // {size}"
        counted = "line" if self.accesses.is_folded else "tl.arange(0, ROWS)[:, None]"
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
        ahead = [] if inside or later else self._loads_ahead(steps)
        for step in [*ahead, *(step for step in steps if step not in ahead)]:
            if isinstance(step, Loop):
                lines += self._loop(step)
            elif isinstance(step, Write):
                effect = step.effect
                lines += self._fence(writes) if step is writes[0] else []
                lines += self.accesses.check(effect) if isinstance(effect, Check) else self.accesses.store(effect)
            elif inside and (isinstance(step, Accumulate) or _scans(step.node, inside[0])):
                self._accumulate(step.node, *inside)
            else:
                lines += self._compute(step.node, uses[step.node] > 1, step.node in casts and uses[step.node] == 1)
            if ahead and step is ahead[-1]:
                lines.append(f"{_BARRIER}  # so that all loads are under way at once")
        return lines

    def _accumulate(self, node: Node, loop: Loop, lines: LoopLines) -> None:
        if loop.is_serial:
            widths = (lane.width for axis, lane in self.parameters.lanes.items() if axis in node.axes)
            self.reductions.serially(node, next(widths, "1"), lines)
        elif node.operation == "cumsum":
            self.reductions.scan(node, self.accesses.inside(loop.axis).text, lines)
        else:
            self.reductions.accumulate(node, loop, self.accesses.inside(loop.axis).text, lines)

    def _loads_ahead(self, steps: Sequence[Step]) -> Sequence[Step]:
        """To save registers, the assembler would start a later load only after the first reduction's have arrived.

        It moves none past a barrier, so the later ones go first. But a barrier stops a loop that sums from prefetching.
        """
        if not self.accesses.is_folded or self.parameters.sums:
            return []
        soonest = set(walk(node for node in self.nest.binders if not any(item.bound for item in walk(node.operands))))
        loads = [step for step in steps if isinstance(step, Compute) and is_direct_load(step.node)]
        later = [step for step in loads if uncast(step.node) not in soonest]
        return later if len(later) < len(loads) else []

    def _fence(self, writes: Sequence[Write]) -> list[str]:
        """Several threads may hold one element, and all must have read it before one overwrites it."""
        written = {item.effect.buffer.key for item in writes if isinstance(item.effect, Store)}
        return [_BARRIER] if self.dialect.has_warps and written & set(self.parameters.reads) else []

    def _compute(self, node: Node, is_shared: bool, feeds_cast: bool) -> list[str]:
        values, accesses, lines = self.values, self.accesses, list[str]()
        if node in accesses.guards and node in self.namer.codes:
            return []
        if node.bound:
            is_whole = not (accesses.is_folded or accesses.is_looped)
            mask = self.parameters.lanes[node.bound].mask if is_whole else accesses.inside(node.bound).text
            return self.reductions.at_once(node, mask, accesses.is_folded)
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
            lines = [line for operand in node.operands for line in self._dealt_position(operand)]
            code = values.computed(node)
        casts_a_load = node.operation == "cast" and values.code(node.operands[0]).text.startswith("tl.load(")
        is_loaded = node.is_load or casts_a_load
        if is_loaded and self._is_dealt(node):
            name = self.namer.name(node)
            return [*lines, f"{name} = {code.text}", f"{name} = {_dealt(name)}"]
        return [*lines, *self.namer.define(node, code, is_shared or is_loaded)]

    def _is_dealt(self, node: Node) -> bool:
        return self._is_dealing and self.values.moving in node.axes

    def _dealt_position(self, node: Node) -> list[str]:
        if node.operation != "index" or not self._is_dealt(node) or node in self.namer.codes:
            return []
        dealt = _dealt(self.values.code(node).text)
        return [f"{self.namer.name(node)} = {dealt}"]

    def _loop(self, loop: Loop) -> list[str]:
        values, accesses, lines = self.values, self.accesses, LoopLines()
        outer = dict(values.axes), values.moving, self._is_dealing, list(accesses.serial)
        self.namer.codes = self.namer.codes.new_child()
        head = self._positions(loop, lines) if loop.is_serial else self._chunks(loop, lines)
        self._block(loop.body, inside=(loop, lines))
        self.namer.codes = self.namer.codes.parents
        values.axes, values.moving, self._is_dealing, accesses.serial = outer
        accesses.is_last_pass &= loop.is_serial
        return [*lines.before, head, *indented(lines.body), *lines.after]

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
        turn = f"{lane.turns} - 1 - column_turn" if is_backwards else "column_turn"
        lines.body.append(f"first_column = tl.full([], {turn}, INDEX) * {lane.width}")
        lines.body.append(f"start = tl.minimum(first_column, {values.position(loop.axis.size).text} - {lane.width})")
        values.moving, self._is_dealing = loop.axis, self.by_thread and bool(loop.accumulated)
        self.accesses.is_last_pass = not loop.accumulated and not self.dialect.avoids_masked_sums
        if loop.accumulated or self.accesses.is_exact:
            fresh = f"{lane.lane} >= first_column - start"
            lines.body.append(f"{lane.inside} = {_dealt(fresh) if self._is_dealing else fresh}")
        return f"for column_turn in range({lane.turns}):"


def _counted(lane: Lane, in_runs: bool) -> str:
    counted = f"tl.arange(0, {lane.width})[None, :]"
    return f"tl.max_contiguous({counted}, [1, RUN])" if in_runs else counted


def _dealt(tile: str) -> str:
    return f"threads.by_thread({tile}, THREADS, RUN)"


def _scans(node: Node, loop: Loop) -> bool:
    return node.operation == "cumsum" and not loop.is_serial and node.detail == loop.axis


def _twice(step: Step) -> list[Node]:
    """The values that a step spells more than once."""
    assert not isinstance(step, Loop)
    operands = step.effect.nodes if isinstance(step, Write) else step.node.operands
    found = [node for operand in operands if operand.operation == "index" for node in operand.operands]
    is_sum = isinstance(step, Write) and isinstance(step.effect, Store) and step.effect.buffer.stretches
    return [*found, operands[-1]] if is_sum else found
