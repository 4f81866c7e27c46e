"""One function of a kernel in Ascend C, printed from its tile IR."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from opgen.backends.ascendc.code import Register, allocate, declarations, statements
from opgen.backends.ascendc.frame import Frame, Needs
from opgen.backends.ascendc.functions import is_real
from opgen.backends.ascendc.integers import Bounds
from opgen.backends.ascendc.members import ON_DEVICE, Member, Members
from opgen.backends.ascendc.scatters import Keys
from opgen.backends.ascendc.stores import Stores, stored_value
from opgen.backends.ascendc.vectors import VectorUnit
from opgen.ir.dtypes import BOOL
from opgen.ir.index import Axis
from opgen.ir.node import Labels, Node
from opgen.ir.program import IndexCheck, Store
from opgen.schedule.loops import Accumulate, Compute, Loop, Step, Tiled, Write, flattened, inputs_of
from opgen.schedule.nests import Nest

# The instruction that joins two values, and what leaves the other as it is.
_JOINS = {
    **{"sum": ("Add", "0.0f"), "cumsum": ("Add", "0.0f"), "prod": ("Mul", "1.0f"), "sample": ("", "0.0f")},
    **{"amax": ("Max", "-kInfinity"), "amin": ("Min", "kInfinity")},
}
_OPENING = ("const Share share(stage);", "Ub ub(stage);", "Traffic traffic(ub);")
_LOWEST = "-3.40282347e+38f"
_REDUCE_TYPES = {"sum": "SUM", "amax": "MAX", "amin": "MIN"}


@dataclass(frozen=True)
class StageFunction:
    lines: Sequence[str]
    needs: Needs
    buffers: Counter[str]  # of each pool


def write_function(
    tiled: Tiled, members: Members, bounds: Bounds, labels: Labels, parts: Mapping[Store, Member]
) -> StageFunction:
    """`parts` has the temporary of each store that may add up the rows."""
    writer = _FunctionWriter(Frame(tiled, members, bounds, labels, len(parts)), parts)
    writer.write()
    steps = writer.frame.steps
    buffers = allocate(steps)
    return StageFunction([*_OPENING, *declarations(steps), *statements(steps)], writer.frame.needs, buffers)


def write_keys(keys: Keys, members: Members, bounds: Bounds, labels: Labels, call: str) -> list[str]:
    """`call` is a statement in which `{}` stands for the function that gives each key."""
    nest = Nest((), [IndexCheck(keys.node, (keys.place,))])
    frame = Frame(Tiled(nest, "pointwise", (), (), nest.lanes), members, bounds, labels, 0)
    frame.emit(call.replace("{}", VectorUnit(frame).scalars.of_value(keys.node).text))
    return statements(frame.steps)


class _FunctionWriter:
    def __init__(self, frame: Frame, parts: Mapping[Store, Member]) -> None:
        self.frame, self.vectors, self.parts = frame, VectorUnit(frame), parts
        self.sums = {store: frame.claim(f"{frame.members.tensors[store.buffer.key].name}_sum") for store in parts}
        self._states: dict[Node, list[Register]] = {}  # what lasts through the turns of a loop
        # A value that is only rounded for its store is rounded by that.
        steps = [*frame.tiled.prologue, *frame.tiled.body]
        readers = Counter(node for step in flattened(steps) for node in inputs_of(step))
        readers.subtract(store.value for store in frame.nest.stores if stored_value(store) is not store.value)
        self._unread = {store.value for store in frame.nest.stores if not readers[store.value]}

    def write(self) -> None:
        frame = self.frame
        if frame.tiled.schedule != "pointwise":
            self._rows(lambda lane, rows: f"share.Whole({rows}, {self._width(lane)})")
            return
        with frame.loop("for (int64_t column = share.firstColumn; column < share.endColumn; column += share.chunk)"):
            self._rows(lambda lane, rows: f"share.Own({rows}, column)")

    def _width(self, axis: Axis) -> str:
        return self.frame.members.size(axis.size, ON_DEVICE)

    def _rows(self, tile_of: Callable[[Axis, str], str]) -> None:
        """The loop over this core's tiles of rows."""
        frame = self.frame
        for home, (store, name) in enumerate(self.sums.items()):
            parts = self.parts[store].variable
            frame.emit(f"ColumnSum {name}(share, ub, {parts}, {home}, {self._width(store.axes[-1])});")
            frame.needs.headers.add("tile_sums.h")
        with frame.loop("for (Tile rows = share.FirstRows(); rows.rows > 0; rows = share.NextRows(rows))"):
            positions, rest = ["row = rows.row"] * bool(frame.row), "rows.batch"
            for place, axis in reversed(list(enumerate(frame.nest.outer[:-1]))):
                size = self._width(axis) if axis.size.atom else f"({self._width(axis)})"
                positions.insert(0, f"{frame.axes[axis]} = {rest}{f' % {size}' if place else ''}")
                rest = f"{rest} / {size}"
            if positions:
                frame.emit_ahead(f"const int64_t {', '.join(positions)};")
            for lane in frame.tiled.whole_lanes:
                frame.emit_ahead(f"const Tile {frame.tile(lane)} = {tile_of(lane, 'rows')};")
            self._block([*frame.tiled.prologue, *frame.tiled.body])
        for store, name in self.sums.items():
            frame.emit(f"{name}.Finish({tile_of(store.axes[-1], 'Tile{}')});")

    def _block(self, steps: Sequence[Step], loop: Loop | None = None) -> None:
        frame = self.frame
        stores = Stores(self.vectors, [step.effect for step in steps if isinstance(step, Write)], self.sums)
        last_loop = max((place for place, step in enumerate(steps) if isinstance(step, Loop)), default=-1)
        written = {store.buffer.key for store in frame.nest.stores}
        for place, step in enumerate(steps):
            if isinstance(step, Loop):
                self._loop(step)
            elif isinstance(step, Accumulate):
                assert loop
                self._accumulate(step.node, loop)
            elif isinstance(step, Compute) and frame.is_computed(node := step.node) and node not in self._unread:
                made = self._along(node, loop) if node.bound else self.vectors.compute(node)
                frame.registers[node, frame.lane_of(node)] = made
                if place > last_loop:
                    stores.offer(node)
            elif (
                isinstance(step, Compute)
                and place < last_loop
                and step.node.is_load
                and step.node.detail.key in written
            ):
                self._make(step.node)  # before a loop overwrites it
        stores.finish()

    def _make(self, node: Node) -> None:
        if self.frame.is_uniform(node):
            self.vectors.scalars.number(node)
        elif is_real(node.dtype) and node not in self._unread:
            self.vectors.vector(node, self.frame.lane_of(node))
        elif not self.frame.is_computed(node):
            self.vectors.scalars.prepare([node])

    def _loop(self, loop: Loop) -> None:
        frame, width = self.frame, self._width(loop.axis)
        inner = [step.node for step in flattened(loop.body) if isinstance(step, Compute | Accumulate)]
        for node in dict.fromkeys(inputs_of(loop)):
            if node not in inner and not node.is_host:
                self._make(node)
        scans = [
            node for node in inner if node.operation == "cumsum" and node.bound == loop.axis and not loop.is_serial
        ]
        for node in [*loop.accumulated, *scans]:
            self._start(node)
        for maximum in dict.fromkeys(loop.running.values()):
            shift = self.vectors.register("shift", None)
            self._states[maximum].append(self.vectors.call("Duplicate", shift, _LOWEST))
        if loop.is_serial:
            place, held = frame.claim("place"), {node: self.vectors.vector(node, loop.axis) for node in loop.held}
            with frame.loop(f"for (int64_t {place} = 0; {place} < {width}; ++{place})", loop.axis):
                frame.axes[loop.axis] = place
                for node, values in held.items():
                    frame.registers[node, None] = picked = self.vectors.register(f"{values}_here", None)
                    frame.emit(
                        f"ColumnOfRows({picked}, {values}, {frame.tile(loop.axis)}, {place});", [values], [picked]
                    )
                self._block(loop.body, loop)
        else:
            is_short = loop.accumulated and all(node.operation == "sample" for node in loop.accumulated)
            end = f"Smaller({width}, 1)" if is_short else width
            with frame.loop(f"for (int64_t column = 0; column < {end}; column += share.chunk)"):
                frame.emit_ahead(f"const Tile {frame.tile(loop.axis)} = share.Chunk(rows, column, {width});")
                self._block(loop.body, loop)
        for total, maximum in loop.running.items():  # it is NaN where the maximum is infinite, as in one pass more
            sums, largest = self._states[total][0], self._states[maximum][0]
            spoiler = self.vectors.call("Sub", self.vectors.register("nan_if_infinite", None), largest, largest)
            self.vectors.call("Add", sums, sums, spoiler)
        for node in loop.accumulated:
            frame.registers[node, frame.lane_of(node)] = self._typed(node, self._states[node][0])

    def _start(self, node: Node) -> None:
        vectors = self.vectors
        if node.operation == "top":
            self._states[node] = self._winners(node)
            for register in self._states[node]:
                vectors.call("Duplicate", register, "0.0f")
        else:
            state = vectors.register("carried", None) if node.operation == "cumsum" else vectors.named(node, False)
            self._states[node] = [vectors.call("Duplicate", state, _JOINS[node.operation][1])]

    def _winners(self, node: Node) -> list[Register]:
        best = self.vectors.named(node)
        return [best, *(self.vectors.register(word, best.lane) for word in ("best_keys", "best_columns"))]

    def _typed(self, node: Node, numbers: Register) -> Register:
        self.vectors.require_exact(node)
        return self.vectors.as_mask(numbers) if node.dtype is BOOL else numbers

    def _operand(self, node: Node, lane: Axis | None) -> Register:
        self.vectors.check_exact(node.operands[0])
        self.vectors.check_exact(node)
        return self.vectors.numbers(node.operands[0], lane)

    def _accumulate(self, node: Node, loop: Loop) -> None:
        vectors, total = self.vectors, self._states[node][0]
        if node.operation == "top":
            self._rank(node, self._states[node])
        elif loop.is_serial and node.operation == "sample":
            vectors.call("CopyValues", total, self._operand(node, total.lane))
        elif loop.is_serial:
            vectors.call(_JOINS[node.operation][0], total, total, self._operand(node, total.lane))
        elif node.operation == "sample":
            values = self._operand(node, loop.axis)
            text = f"if (column == 0) {{ FirstOfRows({total}, {values}, {self.frame.tile(loop.axis)}); }}"
            self.frame.emit(text, [values], [total])
        else:
            part = self._reduce(node, vectors.register(f"{total}_part", None))
            vectors.call(_JOINS[node.operation][0], total, total, part)
            if sums := [self._states[item][0] for item, maximum in loop.running.items() if maximum is node]:
                self._rescale(node, sums)

    def _rescale(self, maximum: Node, sums: Sequence[Register]) -> None:
        """The shift is the maximum so far, but finite, so a chunk of -inf adds nothing."""
        vectors, (largest, shift) = self.vectors, self._states[maximum]
        raised = vectors.call("Maxs", vectors.register("raised", None), largest, _LOWEST)
        factor = vectors.call("Sub", vectors.register("rescale", None), shift, raised)
        vectors.call("Exp", factor, factor)
        self.frame.registers[maximum, None] = vectors.call("CopyValues", shift, raised)
        for total in sums:
            vectors.call("Mul", total, total, factor)

    def _along(self, node: Node, loop: Loop | None) -> Register:
        """What reads the rows of this tile from end to end."""
        vectors = self.vectors
        if node.operation == "top":
            self._rank(node, winners := self._winners(node))
            return self._typed(node, winners[0])
        if node.operation != "cumsum":
            return self._typed(node, self._reduce(node, vectors.named(node, is_mask=False)))
        running = self._scan("Add", node, vectors.named(node))
        if loop and loop.axis == node.bound:
            (carried,) = self._states[node]
            vectors.by_row("Add", running, running, carried)
            self._last(carried, running, "0.0f")
        return self._typed(node, running)

    def _reduce(self, node: Node, result: Register) -> Register:
        frame, tile = self.frame, self.frame.tile(node.bound)
        if node.operation == "prod":
            return self._last(result, self._scan("Mul", node, self.vectors.register("running", node.bound)), "1.0f")
        values = self._operand(node, node.bound)
        if node.operation == "sample":
            frame.emit(f"FirstOfRows({result}, {values}, {tile});", [values], [result])
        else:
            text = f"ub.Reduce<ReduceType::{_REDUCE_TYPES[node.operation]}>({result}, {values}, {tile});"
            frame.emit(text, [values], [result], takes_scratch=True)
        return result

    def _scan(self, math: str, node: Node, result: Register) -> Register:
        frame, values = self.frame, self._operand(node, node.bound)
        frame.needs.spares = max(frame.needs.spares, 4)
        frame.needs.headers.add("tile_orders.h")
        frame.emit(f"Scan<Math::k{math}>(ub, {result}, {values}, {frame.tile(node.bound)});", [values], [result])
        return result

    def _last(self, result: Register, values: Register, otherwise: str) -> Register:
        self.frame.emit(
            f"LastOfRows({result}, {values}, {self.frame.tile(values.lane)}, {otherwise});", [values], [result]
        )
        return result

    def _rank(self, node: Node, winners: Sequence[Register]) -> None:
        frame, ranking, values = self.frame, node.detail, self._operand(node, node.bound)
        frame.needs.spares = max(frame.needs.spares, 6)
        frame.needs.headers.add("tile_orders.h")
        operands = [*winners, values, frame.tile(ranking.axis), frame.tile(ranking.place), str(ranking.largest).lower()]
        text = f"Rank(ub, {', '.join(map(str, operands))});"
        frame.emit(text, [values, *winners], winners, is_apart=True, takes_scratch=True)
