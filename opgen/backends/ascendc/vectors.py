"""Values in UB: the vector instructions that compute them, and the copies that bring them in."""

import math
from collections.abc import Sequence

from opgen.backends.ascendc.code import Register
from opgen.backends.ascendc.frame import Access, Frame, is_widening
from opgen.backends.ascendc.functions import BINARY, LOGIC, ROUNDINGS, UNARY, is_real
from opgen.backends.ascendc.names import float_literal
from opgen.backends.ascendc.obstacles import Obstacle
from opgen.backends.ascendc.scalars import Lambda, ScalarUnit, TileWalk
from opgen.ir.dtypes import BOOL, INT32, INT64
from opgen.ir.index import ZERO, Axis, index
from opgen.ir.node import COMPARISONS, Node, apply, position, walk
from opgen.ir.printer import ATOM
from opgen.schedule.loops import is_direct_load
from opgen.translation import Phrase

_MODES = {"less": "LT", "less_equal": "LE", "greater": "GT", "greater_equal": "GE", "equal": "EQ", "not_equal": "NE"}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}
_ON_SMALL_INTEGERS = ("add", "subtract", "multiply", "negate", "abs", "maximum", "minimum", "where", "cast")
_WRAP_SCRATCH = ("high", "low", "turns", "whole")
_MOST_HOMES = 32
_LONGEST_STEP = 4  # at which the columns between are fetched too


class VectorUnit:
    def __init__(self, frame: Frame) -> None:
        self.frame = frame
        self.scalars = ScalarUnit(frame, lambda node: self.numbers(node, frame.lane_of(node)))
        self._exact: dict[tuple[Node, int], bool] = {}

    def register(self, word: str, lane: Axis | None, is_mask: bool = False) -> Register:
        return Register(self.frame.claim(word), lane, is_mask)

    def named(self, node: Node, is_mask: bool | None = None) -> Register:
        return Register(
            self.frame.namer.word(node), self.frame.lane_of(node), node.dtype is BOOL if is_mask is None else is_mask
        )

    def call(self, function: str, result: Register, *operands: Register | str) -> Register:
        """One count-form instruction."""
        reads = [operand for operand in operands if isinstance(operand, Register)]
        text = ", ".join(map(str, [result, *operands, self.frame.count(result.lane)]))
        self.frame.emit(f"{function}({text});", reads, [result])
        return result

    def vector(self, node: Node, lane: Axis | None) -> Register:
        """A value for each element along `lane`, or for each row. A condition is a mask."""
        frame = self.frame
        if frame.is_uniform(node):
            filled = self.call("Duplicate", self.register("filled", lane), self.scalars.real(node).text)
            return self.as_mask(filled) if node.dtype is BOOL else filled
        if (node, lane) not in frame.registers:
            frame.registers[node, lane] = self._made(node) if frame.lane_of(node) == lane else self._spread(node, lane)
        return frame.registers[node, lane]

    def numbers(self, node: Node, lane: Axis | None) -> Register:
        """The same, with a condition as ones and zeros."""
        if node.dtype is not BOOL:
            return self.vector(node, lane)
        mask, ones = self.vector(node, lane), self.call("Duplicate", self.register("ones", lane), "1.0f")
        return self.call("Select", ones, mask, ones, "0.0f", "SELMODE::VSEL_TENSOR_SCALAR_MODE")

    def check_exact(self, node: Node) -> None:
        """Of a reduction, a scan or a ranking, which only the vector unit does."""
        if not is_real(node.dtype) and self.frame.bounds.of(node) is None:
            raise Obstacle(Phrase("reduces or ranks integers that float32 may not hold"))
        self.require_exact(node)

    def require_exact(self, node: Node) -> None:
        if (bound := self.frame.bounds.of(node)) is not None and bound.constant is None:
            self.frame.needs.exact[bound] = None

    def is_exact(self, root: Node) -> bool:
        """Whether the vector unit can hold an integer or a condition, and make it from what the row's scalars are."""
        frame, depth = self.frame, len(self.frame.serial)

        def follow(node: Node) -> Sequence[Node]:
            is_end = (node, depth) in self._exact or node.is_load or frame.is_computed(node) or not frame.lane_of(node)
            return () if is_end else node.operands

        for node in walk([root], follow):
            if (node, depth) not in self._exact:
                self._exact[node, depth] = self._holds(node, [self._exact[item, depth] for item in follow(node)])
        return self._exact[root, depth]

    def _holds(self, node: Node, operands: Sequence[bool]) -> bool:
        frame, lane = self.frame, self.frame.lane_of(node)
        is_small = frame.bounds.of(node) is not None
        if is_real(node.dtype) or frame.is_computed(node) or lane is None:
            return is_small or is_real(node.dtype) or frame.is_computed(node)
        if node.is_load:
            return is_small and self.scalars.walk_of(node).along is not None
        if node.operation == "index":
            return is_small and self._split(node, lane) is not None
        if node.operation in COMPARISONS and not all(operands):
            # Rounding a large integer to float32 keeps it on its side of a small one.
            pairs = zip(operands, node.operands, reversed(node.operands), strict=True)
            return any(
                holds and frame.bounds.of(small) is not None and (not frame.lane_of(other) or _loaded(other).is_load)
                for holds, small, other in pairs
            )
        return is_small and all(operands) and node.operation in (*_ON_SMALL_INTEGERS, *COMPARISONS, *LOGIC)

    def _split(self, node: Node, lane: Axis) -> Node | None:
        """A position as a multiple of the column, and a value of the row."""
        start = node.detail.replace(lambda atom: ZERO if atom == lane else None)
        step = node.detail.replace(lambda atom: index(1) if atom == lane else None) - start
        if step * lane + start != node.detail or node.operands:
            return None
        scaled = position(lane) if step.constant == 1 else apply("multiply", position(lane), position(step))
        return scaled if start == ZERO else apply("add", scaled, position(start))

    def as_mask(self, numbers: Register) -> Register:
        return self.call("Compares", self.register(f"is_{numbers}", numbers.lane, True), numbers, "0.0f", "CMPMODE::NE")

    def _spread(self, node: Node, lane: Axis | None) -> Register:
        """Bits cannot be spread, so they go as ones and zeros."""
        is_scalar = node.dtype is BOOL and not self.frame.is_computed(node)
        rows = self._tabulated(node) if is_scalar else self.numbers(node, None)
        spread = self.register(f"{rows}_spread", lane)
        self.frame.emit(f"ub.Spread({spread}, {rows}, {self.frame.tile(lane)});", [rows], [spread], takes_scratch=True)
        return self.as_mask(spread) if node.dtype is BOOL else spread

    def _made(self, node: Node) -> Register:
        """A value that is made where it is used."""
        frame, lane = self.frame, self.frame.lane_of(node)
        assert not frame.is_computed(node), f"{node} is read before it is computed"
        if node.operation == "cast" and (is_widening(node) or self.is_exact(node)):
            source = node.operands[0]
            if is_real(source.dtype) or source.dtype is BOOL or self.is_exact(source):
                if node in frame.namer.labels:
                    frame.namer.labels.setdefault(source, frame.namer.labels[node])
                return self.numbers(source, lane)
        source = _loaded(node)
        if lane and source.is_load and self.scalars.walk_of(source).along is not None:
            values = self._load(source, lane)
        elif lane and node.operation == "index" and self.is_exact(node):
            self.require_exact(node)
            if (split := self._split(node, lane)) and split is not node:
                return self.compute(split)
            values = self.register("columns", lane)
            frame.emit(f"NumberColumns({values}, {frame.tile(lane)});", [], [values])
        elif not node.is_load and self._is_vectorised(node):
            for small in (node, *node.operands):
                self.require_exact(small)
            return self.compute(node)
        else:
            values = self._tabulated(node)
        return self.as_mask(values) if node.dtype is BOOL else values

    def _is_vectorised(self, node: Node) -> bool:
        if self.frame.lane_of(node):
            return not is_real(node.dtype) and self.is_exact(node)
        # A row's conditions on floats stay masks.
        inner = walk([node], lambda item: item.operands if item.operation in LOGIC else ())
        return node.operation in LOGIC and any(map(self.frame.is_computed, inner))

    def _tabulated(self, node: Node) -> Register:
        function, result = self.scalars.of_value(node), self.named(node, is_mask=False)
        self.note_slowness(node)
        text = f"Tabulate({result}, {self.frame.tile(result.lane)}, {function.text});"
        self.frame.emit(text, function.reads, [result], is_apart=True)
        return result

    def note_slowness(self, node: Node) -> None:
        """The scalar unit is meant for rows, for the best few, and for positions that come from data."""
        frame, lane = self.frame, self.frame.lane_of(node)
        places = [item.order for item in frame.nest.binders if item.operation == "top"]
        results = [store for store in frame.nest.stores if store.buffer.role in ("result", "argument")]
        is_stored = any(lane in store.axes and node.axes >= store.place.axes for store in results)
        is_reduced = bool(results) and is_direct_load(node) and node.axes >= {lane, *frame.nest.outer}
        if lane in (None, *places) or not (is_stored or is_reduced):
            return
        if not (source := _loaded(node)).is_load:
            frame.needs.slowness = Phrase("computes with integers that float32 may not hold")
        elif not any(lane in item.axes for at in source.operands for item in at.operands):
            frame.needs.slowness = Phrase(
                "reads or writes `{name}` out of its order in memory", name=source.detail.name
            )

    def fetch(self, node: Node, lane: Axis) -> str:
        """The name of a tile that is on its way."""
        frame = self.frame
        if node in frame.fetched:
            return frame.fetched[node]
        walked, tensor = self.scalars.walk_of(node), frame.members.tensors[node.detail.key]
        window, tile = self.scalars.window(node, walked), frame.tile(lane)
        name, access = frame.claim(f"{tensor.name}_in"), self._access(node, walked, lane)
        if frame.needs.inputs.setdefault(node, access) != access:  # a serial loop has it too
            frame.needs.inputs[node] = Access(tensor, max(access.step, frame.needs.inputs[node].step))
        place = list(frame.needs.inputs).index(node)
        if window.reads:  # its rows depend on what the vector unit has computed
            frame.release()
            frame.emit("Handover<HardEvent::V_S>();")
            frame.emit(
                f"const Fetched {name} = traffic.FetchRows({tensor.variable}, {tile}, {window.text});", window.reads
            )
            frame.head = len(frame.steps)
        elif walked.down is None:
            frame.emit_ahead(f"const Fetched {name} = traffic.FetchRows({tensor.variable}, {tile}, {window.text});")
        else:
            home = [str(frame.first_home + place)] if access.lane >= 0 else []
            rest = ["kNoHome", str(access.step)] if access.step > 1 else home
            frame.emit_ahead(f"const Fetched {name} = traffic.Fetch({', '.join([window.text, tile, *rest])});")
        frame.needs.fetches += [] if frame.fetched else [[]]
        frame.needs.fetches[-1].append(place)
        frame.fetched[node] = name
        return name

    def _access(self, node: Node, walked: TileWalk, lane: Axis) -> Access:
        frame, tensor = self.frame, self.frame.members.tensors[node.detail.key]
        step = step_of(node, walked)
        if step is None or step > (_LONGEST_STEP if walked.down else 1):
            self.note_slowness(node)
            return Access(tensor)
        if step > 1:
            frame.needs.spares = max(frame.needs.spares, 2)
            return Access(tensor, step)
        if walked.down is None or frame.serial or frame.first_home + len(frame.needs.inputs) >= _MOST_HOMES:
            return Access(tensor)
        down, across = (
            sum(1 << place for place, at in enumerate(node.positions) if not at.axes.isdisjoint(axes))
            for axes in (frame.nest.outer[-1:], frame.nest.outer[:-1])
        )
        return Access(tensor, 1, frame.nest.lanes.index(lane), down, across)

    def _load(self, node: Node, lane: Axis) -> Register:
        frame = self.frame
        if node.dtype is not BOOL and (node, lane) in frame.registers:
            return frame.registers[node, lane]
        fetched, result = self.fetch(node, lane), Register(frame.namer.word(node), lane, is_loaded=True)
        frame.emit(f"const Values {result} = traffic.{{load}}({{place}}, {fetched}, {frame.tile(lane)});", [], [result])
        if node.dtype is not BOOL:
            frame.registers[node, lane] = result
        return result

    def compute(self, node: Node) -> Register:
        """An operation on each element."""
        operation, operands, result = node.operation, node.operands, self.named(node)
        lane = result.lane
        if operation in BINARY:
            self._arithmetic(operation, result, *operands)
        elif operation in COMPARISONS:
            self._compare(_MODES[operation], result, *operands)
        elif operation == "where":
            (self._branch if self.frame.is_uniform(operands[0]) else self._select)(result, *operands)
        elif operation == "cast":
            return self._cast(node, result)
        elif operation == "wrap":
            self._wrap(result, self.vector(operands[0], lane))
        elif operation in ROUNDINGS:
            self.call("Cast", result, self.vector(operands[0], lane), f"RoundMode::{ROUNDINGS[operation]}")
        else:
            function = {**UNARY, **LOGIC, "negate": "Muls"}[operation]
            vectors = [self.vector(operand, lane) for operand in operands]
            self.call(function, result, *vectors, *["-1.0f"] * (operation == "negate"))
        return result

    def _cast(self, node: Node, result: Register) -> Register:
        source = node.operands[0]
        values = self.numbers(source, result.lane)
        if not is_real(node.dtype):
            is_whole = not is_real(source.dtype) or _is_whole(source)
            return values if is_whole else self.call("Cast", result, values, "RoundMode::CAST_TRUNC")
        narrow = self.register("narrow", result.lane)
        operands = [result, values, self.frame.members.dtype(node.dtype), narrow, self.frame.count(result.lane)]
        self.frame.emit(f"RoundTo({', '.join(map(str, operands))});", [values], [result, narrow], is_apart=True)
        return result

    def _arithmetic(self, operation: str, result: Register, left: Node, right: Node) -> None:
        frame, lane, function = self.frame, result.lane, BINARY[operation]
        commutes = operation not in ("subtract", "divide")
        if commutes and (frame.is_uniform(left) or (frame.lane_of(right) and not frame.lane_of(left))):
            left, right = right, left
        if frame.is_uniform(right) and commutes:
            self.call(f"{function}s", result, self.vector(left, lane), self.scalars.real(right).text)
        elif frame.is_uniform(right) and operation == "subtract":
            negated = float_literal(-right.detail) if right.is_constant else f"-{self.scalars.real(right).within(ATOM)}"
            self.call("Adds", result, self.vector(left, lane), negated)
        elif frame.is_uniform(left) and operation == "subtract":
            self.call("Muls", result, self.vector(right, lane), "-1.0f")
            self.call("Adds", result, result, self.scalars.real(left).text)
        elif operation == "divide" and right.is_constant and _has_exact_inverse(right.detail):
            self.call("Muls", result, self.vector(left, lane), float_literal(1 / right.detail))
        elif lane and not frame.lane_of(right) and not frame.is_uniform(right):
            self.by_row(function, result, self.vector(left, lane), self.vector(right, None))
        elif lane and not frame.lane_of(left) and not frame.is_uniform(left):
            self.by_row(f"{function}, true", result, self.vector(right, lane), self.vector(left, None))
        else:
            self.call(function, result, self.vector(left, lane), self.vector(right, lane))

    def by_row(self, function: str, result: Register, values: Register, of_rows: Register) -> None:
        text = f"ub.ByRow<Math::k{function}>({result}, {values}, {of_rows}, {self.frame.tile(result.lane)});"
        self.frame.emit(text, [values, of_rows], [result], takes_scratch=True)

    def _compare(self, mode: str, result: Register, left: Node, right: Node) -> None:
        if self.frame.is_uniform(left):
            mode, left, right = _MIRRORED[mode], right, left
        values, is_number = self.numbers(left, result.lane), self.frame.is_uniform(right)
        other = self.scalars.real(right).text if is_number else self.numbers(right, result.lane)
        self.call("Compares" if is_number else "Compare", result, values, other, f"CMPMODE::{mode}")

    def _select(self, result: Register, condition: Node, chosen: Node, otherwise: Node) -> None:
        operands = self.vector(condition, result.lane), self.vector(chosen, result.lane)
        if self.frame.is_uniform(otherwise):
            number = self.scalars.real(otherwise).text
            self.call("Select", result, *operands, number, "SELMODE::VSEL_TENSOR_SCALAR_MODE")
        else:
            second = self.vector(otherwise, result.lane)
            self.call("Select", result, *operands, second, "SELMODE::VSEL_TENSOR_TENSOR_MODE")

    def _branch(self, result: Register, condition: Node, *choices: Node) -> None:
        """One choice for the whole tile needs no mask."""
        count, reads, calls = self.frame.count(result.lane), list[Register](), list[str]()
        for choice in choices:
            if self.frame.is_uniform(choice):
                calls.append(f"Duplicate({result}, {self.scalars.real(choice).text}, {count})")
            else:
                reads.append(self.vector(choice, result.lane))
                calls.append(f"CopyValues({result}, {reads[-1]}, {count})")
        self.frame.emit(f"{self.scalars.number(condition).within(ATOM)} ? {calls[0]} : {calls[1]};", reads, [result])

    def _wrap(self, result: Register, angles: Register) -> None:
        scratch = [self.register(name, result.lane) for name in _WRAP_SCRATCH]
        scratch.append(self.register("is_large", result.lane, is_mask=True))
        operands = ", ".join(map(str, [result, angles, *scratch, self.frame.count(result.lane)]))
        self.frame.needs.headers.add("tile_angles.h")
        self.frame.emit(f"WrapAngles(ub, {operands});", [angles], [result, *scratch], is_apart=True, takes_scratch=True)

    def await_reads(self, function: Lambda) -> None:
        if function.reads:
            self.frame.emit("Handover<HardEvent::V_S>();")


def step_of(place: Node, walked: TileWalk) -> int | None:
    """Between neighbours in a tile, if they lie along the tensor's last dimension, but for any of size 1."""
    pairs = list(zip(walked.along or (), place.detail.sizes, strict=False))
    while pairs and pairs[-1][1].constant == 1:
        pairs.pop()
    if not pairs or any(step != ZERO for step, _ in pairs[:-1]):
        return None
    return pairs[-1][0].constant or None


def _loaded(node: Node) -> Node:
    """Without the casts that change no value."""
    while is_widening(node) or (node.operation == "cast" and _keeps_integers(node)):
        node = node.operands[0]
    return node


def _keeps_integers(node: Node) -> bool:
    source = node.operands[0].dtype
    is_wide = (
        node.dtype is INT64
        or node.dtype.rule == "held"
        or (node.dtype is INT32 and source.rule == "fixed" and source is not INT64)
    )
    return is_wide and not is_real(source) and source is not BOOL


def _is_whole(node: Node) -> bool:
    keeps = ("maximum", "minimum", "subtract", "multiply")
    leaves = (
        item
        for item in walk([node], lambda item: item.operands if item.operation in keeps else ())
        if item.operation not in keeps
    )
    return all(item.operation in ROUNDINGS or (item.is_constant and float(item.detail).is_integer()) for item in leaves)


def _has_exact_inverse(value: float) -> bool:
    mantissa, exponent = math.frexp(value)
    return abs(mantissa) == 0.5 and abs(exponent) < 126
