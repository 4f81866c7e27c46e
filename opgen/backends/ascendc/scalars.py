"""What the scalar unit computes: numbers, exact integers, and the windows that tiles have on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opgen.backends.ascendc.code import Register
from opgen.backends.ascendc.frame import Frame, is_widening
from opgen.backends.ascendc.functions import is_real
from opgen.backends.ascendc.members import ON_DEVICE, spelt
from opgen.backends.ascendc.names import float_literal
from opgen.ir.dtypes import BOOL, INT64, Kind
from opgen.ir.index import ONE, ZERO, Axis, Derived, Index, Loaded, Symbol, index, is_nonnegative, is_within
from opgen.ir.node import TRUE, Node, position, walk
from opgen.ir.printer import (
    ATOM,
    COMPARISON,
    LONGEST_INLINE,
    OPERATORS,
    SUM,
    UNARY,
    Code,
    formatted,
    infix,
    shared_among,
)
from opgen.schedule.loops import is_direct_load

_LONGEST_LINE = 88
_CHOICE, _EITHER, _BOTH = range(COMPARISON - 3, COMPARISON)  # C++ binds these more loosely than a comparison
_FORMS = {
    **{"negate": "-{}", "floor_divide": "Quotient({}, {})", "remainder": "Remainder({}, {})"},
    **{"shift_left": "ShiftedLeft({}, {})", "shift_right": "ShiftedRight({}, {})"},
    **{"exact_divide": "Quotient({}, {})", "maximum": "Larger({}, {})", "minimum": "Smaller({}, {})"},
}
_MAY_WRAP = ("add", "subtract", "multiply", "negate", "abs", "shift_left", "floor_divide", "cast")
_SPELT_OUT = ("negate", "both", "either", "opposite")  # by the kernel, though the host could work them out


@dataclass(frozen=True)
class TileWalk:
    """How a tile moves through a tensor: the step of each dimension, or None where it is not even."""

    down: Sequence[Index] | None
    along: Sequence[Index] | None


@dataclass(frozen=True)
class Lambda:
    text: str
    reads: Sequence[Register]


class ScalarUnit:
    def __init__(self, frame: Frame, numbers: Callable[[Node], Register]) -> None:
        """`numbers` gives a computed value as floats in UB."""
        self.frame, self.namer, self._numbers = frame, frame.namer, numbers

    def number(self, node: Node) -> Code:
        """Of a uniform value."""
        self._define([node])
        return self.namer.codes[node]

    def real(self, node: Node) -> Code:
        """The same, as an operand of the vector unit."""
        if node.is_constant:
            return _literal(float_literal(node.detail))
        return self.number(node) if is_real(node.dtype) else Code(f"static_cast<float>({self.number(node).text})")

    def prepare(self, roots: Sequence[Node]) -> None:
        """What is the same for a whole tile, and each row's integers from memory, go ahead of the tile's copies."""
        frame = self.frame
        self._define(list(filter(frame.is_uniform, self._reached(roots))))
        for node in self._reached(roots):
            if is_direct_load(node) and node.is_load and not is_real(node.dtype) and not frame.lane_of(node):
                value = self._element(node, list(map(self._position, node.positions)))
                name = self.namer.word(node)
                frame.emit_ahead(f"const RowIntegers {name}(rows, [&](int64_t row) {{ return {value}.Integer(); }});")
                self.namer.codes[node] = Code(f"{name}[row]")

    def function(self, roots: Sequence[Node], result: Callable[[], str], of_rows: bool = False) -> Lambda:
        """A lambda of the row and the column. `result` may spell the roots."""
        self.prepare(roots)
        computed = {node: self._numbers(node) for node in self._reached(roots) if self.frame.is_computed(node)}
        rows = [found[0] for node in self._reached(roots) if (found := self._resident(node))]
        self.namer.codes = self.namer.codes.new_child()
        for node, register in computed.items():
            place = f"{self.frame.tile(register.lane)}.Place(row, {'column' if register.lane else 0})"
            value = f"{register}.GetValue({place})"
            whole = f"{'static_cast<bool>' if node.dtype is BOOL else 'Whole'}({value})"
            self.namer.codes[node] = Code(value if is_real(node.dtype) else whole)
        lines = [*self._define(roots), f"return {result()};"]
        self.namer.codes = self.namer.codes.parents
        has_column = any(map(self.frame.lane_of, roots))
        head = f"[&](int64_t row{'' if of_rows else ', int64_t column' if has_column else ', int64_t'})"
        is_short = len(lines) == 1 and len(head + lines[0]) < _LONGEST_LINE
        body = f" {lines[0]} " if is_short else "".join(f"\n    {line}" for line in lines) + "\n"
        return Lambda(f"{head} {{{body}}}", [*computed.values(), *rows])

    def of_value(self, node: Node) -> Lambda:
        return self.function([node], lambda: self.namer.codes[node].text)

    def walk_of(self, place: Node, mask: Node = TRUE) -> TileWalk:
        frame, lane = self.frame, self.frame.lane_of(place)
        along = [self._step(at, lane) for at in place.positions]
        down = [self._step(at, frame.row) for at in place.positions]
        is_even = frame.is_uniform(mask) and all(
            step == ZERO or is_within(at, size)
            for step, at, size in zip(down, place.positions, place.detail.sizes, strict=True)
        )
        is_even = is_even and all(frame.is_uniform(node) for at in place.operands for node in at.operands)
        return TileWalk(_whole(down) if is_even else None, None if frame.lane_of(mask) else _whole(along))

    def window(self, place: Node, walk: TileWalk, mask: Node = TRUE, is_paired: bool = False) -> Lambda:
        """The window of a whole tile, or else a function that gives that of each row, or of each element."""
        lane = self.frame.lane_of(place)
        at_start = walk.along is not None and lane in self.frame.tiled.whole_lanes
        at_start = at_start and self.frame.tiled.schedule != "pointwise"
        positions = [
            position(at.replace(lambda atom: ZERO if at_start and atom == lane else None)) for at in place.positions
        ]
        for steps in () if place.detail.is_dense else (walk.down or (), walk.along or ()):
            self.frame.needs.walked.update(
                size for size, step in zip(place.detail.sizes, steps, strict=False) if step != ZERO
            )
        roots = [*(node for at in positions for node in at.operands), mask]

        def text() -> str:
            along = [ONE if is_paired and step != ZERO else step for step in walk.along or ()]
            calls = [
                f".{name}({dimension}{'' if step == ONE else ', ' + self._position(step).text})"
                for name, steps in ([("Down", walk.down or ()), ("Along", along)] if walk.along is not None else [])
                for dimension, step in enumerate(steps)
                if step != ZERO
            ]
            calls += [f".If({self.namer.codes[mask].text})"] if mask is not TRUE else []
            return self._element(place, [self._position(at.detail) for at in positions]) + "".join(calls)

        if walk.along is None:
            return self.function([*roots, *positions], text)
        if walk.down is None:
            return self.function(roots, text, of_rows=True)
        self._define(roots)
        return Lambda(text(), ())

    def _resident(self, node: Node) -> tuple[Register, int] | None:
        """If a load picks from a row that this tile holds whole: that row, and the dimension along it."""
        if not (node.is_load and is_real(node.dtype)) or self.frame.tiled.schedule != "resident":
            return None
        for (whole, lane), register in self.frame.registers.items():
            if whole.is_load and whole.detail == node.detail and lane and lane not in self.frame.serial:
                pairs = enumerate(zip(whole.positions, node.positions, strict=True))
                differing = [place for place, (own, other) in pairs if own != other]
                if len(differing) == 1 and whole.positions[differing[0]].atom == lane:
                    is_whole = lane.size == node.detail.sizes[differing[0]]
                    if is_whole and sum(lane in at.axes for at in whole.positions) == 1:
                        return register, differing[0]
        return None

    def _step(self, at: Index, axis: Axis | None) -> Index | None:
        inside = (atom for atom in at.atoms if isinstance(atom, Derived | Loaded))
        if axis is None or axis not in at.axes:
            return ZERO
        if any(axis in index(atom).axes for atom in inside):
            return None
        step = at.replace(lambda atom: index(axis) + 1 if atom == axis else None) - at
        return step if not step.axes and is_nonnegative(step) else None

    def _reached(self, roots: Sequence[Node]) -> list[Node]:
        def follow(node: Node) -> Sequence[Node]:
            is_end = node in self.namer.codes or self.frame.is_computed(node) or _is_attribute(node)
            return () if is_end else node.operands

        return [node for node in walk(roots, follow) if node not in self.namer.codes]

    def _define(self, roots: Sequence[Node]) -> list[str]:
        """The statements for what differs within a tile. The others go ahead of the tile's copies."""
        nodes, lines = self._reached(roots), list[str]()
        shared = shared_among([], nodes)
        for node in nodes:
            code, is_uniform = self._code(node), self.frame.is_uniform(node)
            is_read = node.is_load and is_uniform
            is_short = node.operation in ("index", "constant") or (node.is_host and node not in shared)
            if is_short or not (
                node in shared or is_read or node in self.namer.labels or len(code.text) > LONGEST_INLINE
            ):
                self.namer.codes[node] = code
            elif named := self.namer.define(node, code, is_shared=True):
                line = f"const {_type(node)} {named[0]};"
                if is_uniform:
                    self.frame.emit_ahead(line)
                else:
                    lines.append(line)
        return lines

    def _position(self, at: Index) -> Code:
        def name_of(atom: Symbol | Axis | Loaded) -> str:
            if isinstance(atom, Loaded):
                return self.namer.codes[atom.node].within(ATOM)
            if isinstance(atom, Symbol):
                return f"size.{self.frame.members.sizes[atom.name]}"
            return self.frame.axes.get(atom) or ("row" if atom == self.frame.row else "column")

        return Code(spelt(at, name_of, ON_DEVICE), ATOM if at.atom or (at.constant or 0) > 0 else SUM - 1)

    def _element(self, place: Node, positions: Sequence[Code]) -> str:
        return f"{self.frame.members.tensors[place.detail.key].variable}.At({', '.join(at.text for at in positions)})"

    def _code(self, node: Node) -> Code:
        if _is_attribute(node):
            return Code(self.frame.members.number(node, self.namer.labels))
        code = self._unwrapped(node, [self.namer.codes[operand] for operand in node.operands])
        is_narrow = node.dtype not in (INT64, BOOL) and not is_real(node.dtype)
        may_wrap = node.operation in _MAY_WRAP or (node.is_constant and not 0 <= node.detail < 128)
        if is_narrow and may_wrap and not _is_harmless(node):
            return Code(f"Wrapped({code.text}, {self.frame.members.dtype(node.dtype)})")
        return code

    def _unwrapped(self, node: Node, operands: Sequence[Code]) -> Code:
        match node.operation:
            case "constant":
                whole = "INT64_MIN" if node.detail == -(2**63) else str(node.detail).lower()
                return _literal(float_literal(node.detail) if is_real(node.dtype) else whole)
            case "index":
                return self._position(node.detail)
            case "load" if not self.frame.is_uniform(node) and (found := self._resident(node)):
                return Code(f"Pick({found[0]}, {self.frame.tile(found[0].lane)}, row, {operands[found[1]].text})")
            case "load":
                return Code(f"{self._element(node, operands)}.{'Float' if is_real(node.dtype) else 'Integer'}()")
            case "cast":
                is_same = is_real(node.dtype) == is_real(node.operands[0].dtype)
                return operands[0] if is_same else Code(f"static_cast<{_type(node)}>({operands[0].text})")
            case "where":
                condition, chosen, otherwise = (item.within(COMPARISON) for item in operands)
                return Code(f"{condition} ? {chosen} : {otherwise}", _CHOICE)
            case "both" | "either":
                symbol, precedence = ("&&", _BOTH) if node.operation == "both" else ("||", _EITHER)
                sides = (item.text if item.precedence == precedence else item.within(COMPARISON) for item in operands)
                return Code(f" {symbol} ".join(sides), precedence)
            case "opposite":
                return Code(f"!{operands[0].within(ATOM)}", UNARY)
            case "abs":
                return Code(f"Larger({operands[0].text}, -{operands[0].within(ATOM)})")
            case operation if operation.startswith("bitwise"):
                return Code(f"({operands[0].within(UNARY)} {OPERATORS[operation][0]} {operands[1].within(UNARY)})")
            case operation if operation in OPERATORS:
                return infix(operands[0], *OPERATORS[operation], operands[1])
        return formatted(_FORMS[node.operation], operands)


def _literal(text: str) -> Code:
    return Code(text, UNARY if text.startswith("-") else ATOM)


def _type(node: Node) -> str:
    return "float" if is_real(node.dtype) else "bool" if node.dtype is BOOL else "int64_t"


def _whole(steps: Sequence[Index | None]) -> list[Index] | None:
    found = [step for step in steps if step is not None]
    return found if len(found) == len(steps) else None


def _is_harmless(node: Node) -> bool:
    """Whether it is a cast to a dtype that holds every value of its operand's."""
    if node.operation != "cast":
        return False
    source = node.operands[0].dtype
    return source is BOOL or (node.dtype.rule == "held" and node.dtype.operands == (source,))


def _is_attribute(node: Node) -> bool:
    if not node.is_host or node.is_constant or node.operation in ("index", *_SPELT_OUT):
        return False
    if node.operation == "cast":
        return not (is_widening(node) or node.operands[0].dtype.kind in Kind.INTEGER | Kind.BOOL)
    return True
