"""One kernel for a chip with warps. A call decides which outer axes its tiles walk, and which their lines."""

from collections.abc import Sequence

from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.kernel import KernelWriter
from opgen.backends.triton.parameters import Lane, words_in
from opgen.backends.triton.reductions import LoopLines
from opgen.backends.triton.warps.accesses import WarpAccesses, WarpValues
from opgen.backends.triton.warps.parameters import WarpParameters
from opgen.backends.triton.warps.reductions import ThreadReductions, WarpReductions
from opgen.ir.index import Axis
from opgen.ir.node import Labels, Node, uncast
from opgen.ir.printer import Code
from opgen.schedule.loops import Compute, Loop, Step, Tiled, Write, is_direct_load


class WarpKernelWriter(KernelWriter):
    VALUES, ACCESSES = WarpValues, WarpAccesses
    parameters: WarpParameters
    accesses: WarpAccesses
    reductions: WarpReductions

    def __init__(self, tiled: Tiled, parameters: WarpParameters, labels: Labels, dialect: Dialect) -> None:
        super().__init__(tiled, parameters, labels, dialect)
        self.by_thread, self._is_dealing = dialect.deals_by_thread(self.nest), False
        self.may_split = tiled.may_be_shared
        self._hint = "RUN" if self.accesses.holds_runs else "0"
        kind = ThreadReductions if self.by_thread else WarpReductions
        self.reductions = kind(self.values, tiled)

    def _head(self) -> list[str]:
        return [*super()._head(), *["line = tl.arange(0, ROWS)[:, None]"] * (not self.accesses.is_folded)]

    def _counted(self, lane: Lane) -> str:
        if self.may_split and self.by_thread:
            hint = "RUN" if self.accesses.holds_runs else "RUN == 1"  # then no load has to follow a division
            return f"parts.lanes({lane.width}, THREADS, RUN, STRIPES, {hint})"
        is_held = self.by_thread or self.tiled.schedule == "pointwise"
        return f"threads.lanes({lane.width}, {self._hint})" if is_held else super()._counted(lane)

    def _columns(self, lane: Lane) -> list[str]:
        if not self.accesses.is_folded:
            return super()._columns(lane)
        size = self.values.position(lane.axis.size).text
        return [
            f"line, {lane.lane} = threads.folded(ROWS, {lane.width}, FOLDS, {self._hint})",
            f"{lane.column} = {lane.lane}.to(INDEX)",
            f"{lane.inside} = threads.inside({lane.lane}, {size}, SHORTEST, LONGEST)",
        ]

    def _rows(self, steps: Sequence[str]) -> list[str]:
        used, names = words_in(steps), self.values.axes
        lines = list[str]()
        for axis, strides in self.parameters.positions.items():
            lines += [f"{self.parameters.rows[axis]} = layout.offset(at, {strides})"] * (names[axis] in used)
        partials = "partials = partials_pointer, layout.offset(at, partials_strides), in_rows, part_count"
        lines += [partials] * self.may_split
        at = "at" if "at" in used or lines else "_"
        return [f"{at}, in_rows = layout.place(tile, line, ROWS, shape)", *lines]

    def _early(self, steps: Sequence[Step]) -> tuple[Sequence[Step], list[str]]:
        loads = [step for step in steps if isinstance(step, Compute) and is_direct_load(step.node)]
        # Triton computes in the layout of the latest load, and that of a row's first element has no columns.
        places = {step: uncast(step.node) for step in loads}
        along = {place.detail for place in places.values() if not place.axes.isdisjoint(self.nest.lanes)}
        loads.sort(
            key=lambda step: not (places[step].detail in along and places[step].axes.isdisjoint(self.nest.lanes))
        )
        return loads, ["threads.after_loads(AT_ONCE)"]

    def _defined(self, node: Node, code: Code, is_loaded: bool, is_shared: bool) -> list[str]:
        if not (is_loaded and self._is_dealt(node)):
            return super()._defined(node, code, is_loaded, is_shared)
        name = self.namer.name(node)
        return [f"{name} = {code.text}", f"{name} = {_dealt(name)}"]

    def _prepared(self, operand: Node) -> list[str]:
        if operand.operation != "index" or not self._is_dealt(operand) or operand in self.namer.codes:
            return []
        dealt = _dealt(self.values.code(operand).text)
        return [f"{self.namer.name(operand)} = {dealt}"]

    def _is_dealt(self, node: Node) -> bool:
        return self._is_dealing and self.values.moving in node.axes

    def _padding(self, axis: Axis) -> str:
        return self.accesses.inside(axis).text if self.accesses.is_folded else super()._padding(axis)

    def _loop(self, loop: Loop) -> list[str]:
        outer, self._is_dealing = self._is_dealing, self.by_thread and bool(loop.accumulated)
        lines, self._is_dealing = super()._loop(loop), outer
        inside = self.parameters.lanes[loop.axis].inside if not loop.is_serial else ""
        if inside and sum(inside in words_in([line]) for line in lines) == 1:  # nothing reads it
            lines = [line for line in lines if inside not in words_in([line])]
        passes = [item for item in self.tiled.passes if item.accumulated]
        if self.may_split and loop is passes[-1] and any(isinstance(step, Write) for step in self.tiled.body):
            lines.append(f"in_rows &= PASS == 0 or PASS > {len(passes)}  # only the last launch has a row's values")
        return lines

    def _ended(self, loop: Loop, lines: LoopLines) -> None:
        if loop.accumulated and not loop.is_serial:
            self.reductions.end_pass(lines)

    def _chunk(self, loop: Loop, lane: Lane, is_backwards: bool) -> tuple[str, str]:
        if not self.may_split:
            return super()._chunk(loop, lane, is_backwards)
        turns = "write_turns" if self.by_thread and not loop.accumulated else lane.turns
        first, number = f"tl.program_id(1) * {turns}", self.reductions.passes + 1
        turn = f"{turns} - 1 - column_turn" if is_backwards else "column_turn"
        own = f"{turns} if PASS == {number} else 0" if loop.is_for_parts else f"parts.turns({turns}, PASS, {number})"
        if self.by_thread and loop.accumulated:
            return f"tl.range({own}, num_stages=STAGES)", f"{first} * (PASS > 0 and STRIPES == 1) + {turn}"
        return f"range({own})", f"{first} + {turn}"

    def _fresh(self, test: str) -> str:
        return _dealt(test) if self._is_dealing else test


def _dealt(tile: str) -> str:
    return f"threads.by_thread({tile}, THREADS, RUN)"
