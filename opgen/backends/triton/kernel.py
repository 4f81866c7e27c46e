"""One kernel in Triton, printed from its tile IR."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from opgen.backends.host import indented
from opgen.backends.triton.parameters import Parameters, key_of
from opgen.backends.triton.reductions import LoopLines, Reductions
from opgen.backends.triton.values import Values, conjunction
from opgen.ir.dtypes import BOOL, FLOAT32, Kind
from opgen.ir.index import Axis, Loaded, index, is_nonnegative
from opgen.ir.node import TRUE, Labels, Node, uncast, walk, within
from opgen.ir.printer import ATOM, COMPARISON, PRODUCT, Code, infix
from opgen.ir.program import Check, Store
from opgen.schedule.loops import Accumulate, Compute, Loop, Step, Tiled, Write, flattened, inputs_of, is_direct_load
from opgen.schedule.nests import Nest, is_summed

_EVICT_FIRST = ', eviction_policy="evict_first"'


@dataclass(frozen=True)
class Dialect:
    """What a chip asks of the text."""

    has_warps: bool = False
    avoids_masked_sums: bool = False
    hides_offsets: bool = False  # whether its compiler must not see a negative offset, or that two stores take turns


def skips(place: Node, lanes: Sequence[Axis]) -> bool:
    """Whether a load or a store leaves gaps along a lane, as `x[..., ::2]` does."""
    terms = [term for at in place.positions[-1:] for term in at.terms] if place.is_load else []
    return any(factor > 1 and atoms == (lane,) for atoms, factor in terms for lane in lanes)


def _reaches_back(place: Node) -> bool:
    """Whether a tile may start before the tensor does, as in a shift or the second part of a `cat`."""
    return any(any(factor < 0 for _, factor in at.terms) and not is_nonnegative(at) for at in place.positions)


def suits_threads(nest: Nest) -> bool:
    """Whether its tiles can be dealt out by thread: it has one lane, whose elements meet only in reductions."""
    if len(nest.lanes) != 1 or not nest.binders or any(node.operation in ("prod", "random") for node in nest.nodes):
        return False
    gathers = any(node.operation == "index" and node.operands and nest.lanes[0] in node.axes for node in nest.nodes)
    return not gathers and all(node.is_reduction and not nest.is_serial(node) for node in nest.nodes if node.bound)


class KernelWriter:
    def __init__(self, tiled: Tiled, parameters: Parameters, labels: Labels, dialect: Dialect) -> None:
        self.tiled, self.nest, self.parameters, self.dialect = tiled, tiled.nest, parameters, dialect
        self.values = Values(parameters, labels)
        self.namer = self.values.namer
        self.by_thread = dialect.has_warps and not dialect.avoids_masked_sums and suits_threads(self.nest)
        self.is_looped = tiled.schedule == "looped"
        self.is_folded = self.by_thread and not self.is_looped
        self.reductions = Reductions(
            self.values, [node for item in self.nest.effects for node in item.nodes], self.by_thread
        )
        self.row = parameters.outer[-1]
        self.inner = frozenset(self.nest.lanes)
        self.sums = {
            store: self.namer.scope.claim(f"{parameters.writes[key_of(store.buffer)].stem}_sum")
            for store in parameters.sums
        }
        # Tiles of a looped kernel overlap, which does no harm unless a store depends on having been made once.
        self.is_exact = any(store.buffer.role == "argument" for store in self.nest.stores) or any(
            node.operation == "cumsum" for node in self.nest.nodes
        )
        self._is_dealing = False
        self._passes = 0
        self._guards: set[Node] = set()
        self._read_before: set[Node] = set()
        self._is_last_pass = False
        self._serial: list[Axis] = []
        if self.by_thread:
            self.values.forms["exp"] = "threads.exp({})"

    def lines(self) -> list[str]:
        parameters, values = self.parameters, self.values
        numbers = [
            f"{name} = tl.full([], {name}, {values.dtype(node.dtype)})" for node, name in parameters.numbers.items()
        ]
        head = [*numbers, *self._block(self.tiled.prologue, self.tiled.body)]
        if self.tiled.schedule == "pointwise":
            (lane,) = parameters.lanes.values()
            counted = f"tl.arange(0, {lane.width})[None, :]"
            # A shared row may allow wider loads than the others, and then every value would change threads.
            counted = f"tl.max_contiguous({counted}, [1, RUN])" if self._is_last_of_two() else counted
            body = [
                "column_tile = tl.full([], column_turn, INDEX) * tl.num_programs(0) + tl.program_id(0)",
                f"{lane.column} = column_tile * {lane.width} + {counted}",
                *self._turns(1),
            ]
            return [*head, f"for column_turn in range({lane.turns}):", *indented(body)]
        for lane in parameters.lanes.values():
            counted = f"tl.arange(0, {lane.width})[None, :]"
            if self.is_folded:
                size = values.position(lane.axis.size).text
                head += [
                    f"line, {lane.lane} = threads.folded(ROWS, {lane.width}, FOLDS, RUN)",
                    f"{lane.column} = {lane.lane}.to(INDEX)",
                ]
                head.append(f"{lane.inside} = threads.inside(line, {lane.lane}, {size}, SHORTEST, LONGEST)")
            elif lane.axis in self.tiled.whole_lanes:
                head.append(f"{lane.column} = {counted}.to(INDEX)")
            else:
                counted = f"tl.max_contiguous({counted}, [1, RUN])" if self.by_thread else counted
                head.append(f"{lane.lane} = {counted}.to(INDEX)")
        return [*head, *self._turns(0)]

    def _is_last_of_two(self) -> bool:
        kept = (node for node in self.nest.nodes if node.is_load and node.detail.role == "temporary")
        return self.dialect.has_warps and bool(self.sums) and any(kept)

    def _turns(self, grid_axis: int) -> list[str]:
        """The loop over this program's tiles of rows."""
        values, lanes = self.values, self.parameters.lanes
        before, after = [], []
        for store, total in self.sums.items():
            lane, pointer = lanes[self.nest.lane_of(store)], self.parameters.writes[key_of(store.buffer)].pointer  # type: ignore[index]
            size = values.position(lane.axis.size)
            shape = f"[FOLDS * ROWS, {lane.width} // FOLDS]" if self.is_folded else f"[ROWS, {lane.width}]"
            before.append(f"{total} = tl.zeros({shape}, tl.float32)")
            own = f"{pointer} + tl.program_id({grid_axis}).to(INDEX) * {size.within(PRODUCT + 1)}"
            inside = self._inside(lane.axis).text
            plain = f"tl.store({own} + {lane.column}, tl.sum({total}, axis=0)[None, :], mask={inside})"
            last = f"threads.store_column_sums({own}, {total}, {size.text}, FOLDS)" if self.is_folded else plain
            after += _under(self._sum_test(store), [last])
        body = [
            f"tile = tl.full([], turn, INDEX) * tl.num_programs({grid_axis}) + tl.program_id({grid_axis})",
            *self._rows(),
        ]
        steps = self._block(self.tiled.body)
        for axis in self.tiled.whole_lanes:
            if any(lanes[axis].mask in line for line in steps) and not self.is_looped:
                body.append(f"{lanes[axis].mask} = {conjunction([self._row_test(), self._inside(axis)]).text}")
        turns = "tl.range(0, turns, num_stages=STAGES)" if self.sums else "range(turns)"
        return [*before, f"for turn in {turns}:", *indented([*body, *steps]), *after]

    def _rows(self) -> list[str]:
        values, lines, rest = self.values, list[str](), "tile"
        for axis in reversed(self.parameters.outer[:-1]):
            size = values.position(axis.size).within(PRODUCT + 1)
            lines.insert(0, f"{values.axes[axis]} = {rest} % {size}")
            rest = f"{rest} // {size}"
        counted, name = "line" if self.is_folded else "tl.arange(0, ROWS)[:, None]", values.axes[self.row]
        if not self.is_looped:
            return [*lines, f"{name} = {rest} * ROWS + {counted}"]
        lines += [f"first_row = {rest} * ROWS"]
        return [*lines, f"{name} = tl.minimum(first_row, {values.position(self.row.size).text} - ROWS) + {counted}"]

    def _row_test(self) -> Code:
        return infix(Code(self.values.axes[self.row]), "<", COMPARISON, self.values.position(self.row.size))

    def _inside(self, axis: Axis) -> Code:
        """The lanes that are no padding."""
        lane = self.parameters.lanes[axis]
        if self.is_folded or axis not in self.tiled.whole_lanes:
            return Code(lane.inside)
        return infix(Code(lane.column), "<", COMPARISON, self.values.position(axis.size))

    def _tile_mask(self, axes: frozenset[Axis]) -> list[Code]:
        """What keeps an access along these axes inside the call."""
        lanes = [axis for axis in self.tiled.whole_lanes if axis in axes and axis not in self._serial]
        if self.is_looped:
            return list(map(self._inside, lanes))
        if self.row in axes and lanes:
            return [Code(self.parameters.lanes[lanes[0]].mask)]
        return [self._row_test()] if self.row in axes else list(map(self._inside, lanes))

    def _block(
        self, steps: Sequence[Step], later: Sequence[Step] = (), loop: LoopLines | None = None, of: Loop | None = None
    ) -> list[str]:
        """Values that `later` steps read get names."""
        uses = Counter(node for step in steps for node in inputs_of(step))
        uses.update(
            node
            for step in (*later, *(item for item in steps if isinstance(item, Loop)))
            for node in inputs_of(step) * 2
        )
        uses.update(node for step in flattened(steps) for node in _twice(step))
        casts = {step.node.operands[0] for step in steps if isinstance(step, Compute) and step.node.operation == "cast"}
        lines = loop.body if loop else []
        barrier = self._first_early_load(steps) if not (loop or later) else None
        writes = [step for step in steps if isinstance(step, Write)]
        for step in self._late_loads_first(steps) if barrier else steps:
            if step is barrier:
                lines.append("tl.debug_barrier()  # so that all loads are under way at once")
            if isinstance(step, Loop):
                lines += self._loop(step)
            elif isinstance(step, Write):
                lines += self._fence(writes) if step is writes[0] else []
                lines += self._check(step.effect) if isinstance(step.effect, Check) else self._store(step.effect)
            elif isinstance(step, Accumulate):
                assert loop and of
                lane = next((axis for axis in self.nest.lanes if axis in step.node.axes), None)
                if of.is_serial:
                    self.reductions.serially(step.node, self.parameters.lanes[lane].width if lane else "1", loop)
                else:
                    self.reductions.accumulate(step.node, of, self._inside(of.axis).text, loop)
            elif step.node.operation == "cumsum" and loop and of and not of.is_serial and step.node.detail == of.axis:
                self.reductions.scan(step.node, self._inside(of.axis).text, loop)
            else:
                lines += self._compute(step.node, uses[step.node] > 1, step.node in casts and uses[step.node] == 1)
        return lines

    def _soonest(self) -> set[Node]:
        """What the first reductions read."""
        first = [node for node in self.nest.binders if not any(item.bound for item in walk(node.operands))]
        return set(walk(first))

    def _first_early_load(self, steps: Sequence[Step]) -> Step | None:
        """To save registers, the assembler would start a later load only after a sooner one has arrived.

        It moves none past a barrier, so the later ones go first. But a barrier stops a loop that sums from prefetching.
        """
        loads = [step for step in steps if isinstance(step, Compute) and is_direct_load(step.node)]
        soonest = self._soonest() if self.is_folded and not self.sums else set()
        return (
            next((step for step in loads if step.node in soonest), None)
            if any(step.node not in soonest for step in loads)
            else None
        )

    def _late_loads_first(self, steps: Sequence[Step]) -> list[Step]:
        soonest = self._soonest()
        return sorted(
            steps,
            key=lambda step: (
                not (isinstance(step, Compute) and is_direct_load(step.node) and uncast(step.node) not in soonest)
            ),
        )

    def _fence(self, writes: Sequence[Write]) -> list[str]:
        """Several threads may hold one element, and all must have read it before one overwrites it."""
        written = {key_of(item.effect.buffer) for item in writes if isinstance(item.effect, Store)}
        return ["tl.debug_barrier()"] if self.dialect.has_warps and written & set(self.parameters.reads) else []

    def _compute(self, node: Node, is_shared: bool, feeds_cast: bool) -> list[str]:
        values, lines = self.values, list[str]()
        if node in self._guards and node in self.namer.codes:
            return []
        if node.bound:
            mask = (
                self._inside(node.bound)
                if self.is_folded or self.is_looped
                else Code(self.parameters.lanes[node.bound].mask)
            )
            return self.reductions.at_once(node, mask.text, self.is_folded)
        if node.is_load:
            lines = self._guard(node)
            lines += values.row_pointer(node, self.inner) if not (self._serial or values.moving) else []
            code = self._load(node)
        elif node.operation == "random":
            lane, key = self.parameters.lanes[self.nest.lanes[0]], values.code(node.operands[0]).text
            number = f"tile * ({lane.turns} * tl.num_programs(0)) + column_tile"
            code = Code(f"maths.random_bits({key}, {number}, ROWS, {lane.width}, {self.dialect.has_warps})")
        else:
            lines = [line for item in node.operands for line in self._dealt_position(item)]
            code = values.computed(node)
        is_loaded = (node.is_load and not feeds_cast) or (
            node.operation == "cast" and values.code(node.operands[0]).text.startswith("tl.load(")
        )
        if node.is_load and feeds_cast:
            self.namer.codes[node] = code
            return lines
        if is_loaded and self._is_dealing and values.moving in node.axes:
            name = self.namer.name(node)
            return [*lines, f"{name} = {code.text}", f"{name} = threads.by_thread({name}, THREADS, RUN)"]
        return [*lines, *self.namer.define(node, code, is_shared or is_loaded)]

    def _guard(self, place: Node) -> list[str]:
        """Names the test of each position that comes from data, since several accesses and a check may share it."""
        lines = []
        for at, size in zip(place.positions, place.detail.sizes, strict=True):
            if isinstance(at.atom, Loaded) and (test := within([at], [size])) not in self.namer.codes:
                self._guards.add(test)
                self.namer.labels[test] = "in_range"
                lines += self.namer.define(test, conjunction(self.values.limits(at, size)), is_shared=True)
        return lines

    def _dealt_position(self, node: Node) -> list[str]:
        if (
            not (self._is_dealing and node.operation == "index" and self.values.moving in node.axes)
            or node in self.namer.codes
        ):
            return []
        code = self.values.code(node)
        return [f"{self.namer.name(node)} = threads.by_thread({code.text}, THREADS, RUN)"]

    def _load(self, node: Node) -> Code:
        tests = [*self._tile_mask(node.axes), *self.values.bounds(node)]
        hint = _EVICT_FIRST if self._is_last_pass and node in self._read_before else ""
        self._read_before.add(node)
        address = self.values.address(node, self.inner.union(self._serial)) + self._hiding(_reaches_back(node))
        text = f"tl.load({address}{_masked(tests)}{hint})"
        return Code(f"{text} != 0", COMPARISON) if node.dtype is BOOL else Code(text)  # Triton 3.0 loads a bool as int8

    def _loop(self, loop: Loop) -> list[str]:
        values, lines = self.values, LoopLines()
        outer = values.axes.get(loop.axis), values.moving, self._is_dealing
        self.namer.codes = self.namer.codes.new_child()
        if loop.is_serial:
            step, values.axes[loop.axis] = self.namer.scope.claim("turn"), self.namer.scope.claim("place")
            values.moving = None if values.moving == loop.axis else values.moving
            head = f"for {step} in range({values.position(loop.axis.size).text}):"
            lines.body.append(f"{values.axes[loop.axis]} = tl.full([], {step}, INDEX)")
            self._serial.append(loop.axis)
        else:
            places = [step.node for step in loop.body if isinstance(step, Compute) and step.node.is_load]
            places += [
                step.effect.place for step in loop.body if isinstance(step, Write) and isinstance(step.effect, Store)
            ]
            lines.before += [line for place in places for line in values.row_pointer(place, self.inner)]
            head = self._chunks(loop, lines)
        self._block(loop.body, loop=lines, of=loop)
        self.namer.codes = self.namer.codes.parents
        self._serial[:] = [axis for axis in self._serial if axis != loop.axis]
        if outer[0]:
            values.axes[loop.axis] = outer[0]
        values.moving, self._is_dealing = outer[1:]
        self._is_last_pass &= loop.is_serial
        return [*lines.before, head, *indented(lines.body), *lines.after]

    def _chunks(self, loop: Loop, lines: LoopLines) -> str:
        """No load has a mask: the last chunk moves back until it ends at the edge. Every second pass runs backwards."""
        lane, self._passes = self.parameters.lanes[loop.axis], self._passes + 1
        is_backwards = self._passes % 2 == 0 and not any(node.operation == "cumsum" for node in self.nest.nodes)
        turn = f"{lane.turns} - 1 - column_turn" if is_backwards else "column_turn"
        lines.body.append(f"first_column = tl.full([], {turn}, INDEX) * {lane.width}")
        lines.body.append(
            f"start = tl.minimum(first_column, {self.values.position(loop.axis.size).text} - {lane.width})"
        )
        self.values.moving, self._is_dealing = loop.axis, self.by_thread and bool(loop.accumulated)
        self._is_last_pass = not loop.accumulated and not self.dialect.avoids_masked_sums
        if loop.accumulated or self.is_exact:
            fresh = f"{lane.lane} >= first_column - start"
            lines.body.append(
                f"{lane.inside} = {f'threads.by_thread({fresh}, THREADS, RUN)' if self._is_dealing else fresh}"
            )
        return f"for column_turn in range({lane.turns}):"

    def _check(self, check: Check) -> list[str]:
        """Padding has loaded anything."""
        tests = self._tile_mask(frozenset(check.axes) | {self.row}) or [
            Code(f"{self.values.axes[self.row]} >= 0", COMPARISON)
        ]
        is_valid = f"{self.values.tensor(check.condition).within(ATOM)} | ~{conjunction(tests).within(ATOM)}"
        return [f"maths.require({is_valid}, fault_pointer)"]

    def _sum_test(self, store: Store) -> str:
        pointer = self.parameters.writes[key_of(store.buffer)].pointer
        return self.parameters.flags.get(store.buffer) or f"{pointer} is not None" * (
            store.buffer.role in ("gradient", "saved")
        )

    def _store(self, store: Store) -> list[str]:
        values, tensor, axes = (
            self.values,
            self.parameters.writes[key_of(store.buffer)],
            frozenset(store.axes) | {self.row},
        )
        value, lines = self._stored(store), list[str]()
        present = f"{tensor.pointer} is not None" * (store.buffer.role in ("gradient", "saved"))
        if store in self.sums:
            lines = _under(
                self._sum_test(store),
                [f"{self.sums[store]} += tl.where({self._tile_mask(axes)[0].text}, {value}, 0.0)"],
            )
            if is_summed(store):
                return lines
        if is_summed(store):  # the host adds the rows up
            address, tests = f"{tensor.pointer} + {values.place_along(store.axes)}", []
        else:
            lines += self._guard(store.place)
            lines += values.row_pointer(store.place, self.inner) if not (values.moving or present) else []
            address, tests = values.address(store.place, self.inner), values.bounds(store.place)
            address += "".join(f" + 0 * {values.position(index(axis)).text}" for axis in self._lacking(store))
            address += self._hiding(skips(store.place, self.nest.lanes) or _reaches_back(store.place))
        if self.is_looped and self.is_exact:
            tests += [
                Code(f"{values.axes[self.row]} >= first_row", COMPARISON),
                *[self._inside(axis) for axis in [values.moving] if axis],
            ]
        tests = [*self._tile_mask(axes), *([] if store.mask is TRUE else [values.tensor(store.mask)]), *tests]
        written = _under(present, [f"tl.store({address}, {value}{_masked(tests)}{_EVICT_FIRST * self._is_last_pass})"])
        return [*lines, "el" + written[0], *written[1:]] if store in self.sums else [*lines, *written]

    def _hiding(self, is_needed: bool) -> str:
        """A term of an address that is 0, since no grid has a third axis."""
        return " + tl.program_id(2)" * (is_needed and self.dialect.hides_offsets)

    def _lacking(self, store: Store) -> list[Axis]:
        """The axes that an address has to be spread along, to have the shape of its mask."""
        rows = [self.row] if self.nest.outer or not store.place.axes & self.inner else []
        return [
            axis for axis in (*rows, *filter(store.axes.__contains__, self.nest.lanes)) if axis not in store.place.axes
        ]

    def _stored(self, store: Store) -> str:
        """A store itself rounds to the floating dtypes that a spec may list, and converts between integers."""
        source, target = store.value.dtype, store.buffer.dtype
        is_usual = target is FLOAT32 or (target.rule != "fixed" and store.buffer.role != "argument")
        if (
            source is target
            or (is_usual and (source is FLOAT32 or source.rule == "held"))
            or (source.kind | target.kind is Kind.INTEGER and target.name not in ("int8", "uint8"))
        ):
            return self.values.code(store.value).text if source is FLOAT32 else self.values.tensor(store.value).text
        pointer = self.parameters.writes[key_of(store.buffer)].pointer
        return f"maths.converted({self.values.tensor(store.value).text}, {pointer}.dtype.element_ty, CASTS)"


def _twice(step: Step) -> list[Node]:
    """The values that a step spells more than once."""
    if isinstance(step, Write):
        extra = [step.effect.value] if isinstance(step.effect, Store) and step.effect.buffer.stretches else []
        return [*extra, *(item for node in step.effect.nodes if node.operation == "index" for item in node.operands)]
    assert not isinstance(step, Loop)
    return [node for operand in step.node.operands if operand.operation == "index" for node in operand.operands]


def _masked(tests: Sequence[Code]) -> str:
    return f", mask={conjunction(tests).text}" if tests else ""


def _under(test: str, lines: Sequence[str]) -> list[str]:
    return [f"if {test}:", *indented(lines)] if test else list(lines)
