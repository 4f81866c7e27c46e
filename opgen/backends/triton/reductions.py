"""What reads a whole row, in Triton: at once, or chunk by chunk."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from opgen.backends.triton.parameters import neutral
from opgen.backends.triton.values import Values
from opgen.ir import shifts
from opgen.ir.dtypes import FLOAT32, Kind
from opgen.ir.node import Node
from opgen.ir.printer import UNARY, Code, literal
from opgen.schedule.loops import Loop

_FUNCTIONS = {"sum": "tl.sum", "amax": "tl.max", "amin": "tl.min"}
ALONG_ROW = "{}({}, axis=1)[:, None]"
STEPS = {
    "sum": "{0} + {1}",
    "prod": "{0} * {1}",
    "amax": "tl.where(({1} > {0}) | ({1} != {1}), {1}, {0})",
    "amin": "tl.where(({1} < {0}) | ({1} != {1}), {1}, {0})",
}


@dataclass
class LoopLines:
    before: list[str] = field(default_factory=list)
    body: list[str] = field(default_factory=list)
    after: list[str] = field(default_factory=list)


class Reductions:
    def __init__(self, values: Values, roots: Sequence[Node]) -> None:
        self.values, self.namer, self.roots = values, values.namer, roots
        self._companions: dict[tuple[Node, str], str] = {}

    def _companion(self, node: Node, suffix: str) -> str:
        """The name of a variable that goes with a reduction, the same each time that it is asked for."""
        if (node, suffix) not in self._companions:
            self._companions[node, suffix] = self.namer.scope.claim(f"{self._own(node)}_{suffix}")
        return self._companions[node, suffix]

    def _own(self, node: Node) -> str:
        if (node, "") not in self._companions:
            self._companions[node, ""] = self.namer.word(node)
        return self._companions[node, ""]

    def _named(self, node: Node) -> str:
        self.namer.codes[node] = Code(self._own(node))
        return self._own(node)

    def _padded(self, node: Node, mask: str) -> str:
        """Padding becomes the neutral value here, since not every vendor's `tl.load` honours `other`."""
        operand = (
            self.values.tensor(node.operands[0]) if node.operands[0].is_constant else self.values.code(node.operands[0])
        )
        return f"tl.where({mask}, {operand.text}, {self.values.code(neutral(node)).text})"

    def _across(self, node: Node, lanes: str, name: str, form: str) -> list[str]:
        """`form` takes the function that reduces, and the values."""
        if node.operation == "prod":
            return [f"{name} = tl.reduce({lanes}, 1, maths.multiply)[:, None]"]
        if node.operation == "sum" or Kind.FLOAT not in node.dtype.kind or shifts.may_drop_nan(node, self.roots):
            return [f"{name} = {form.format(_FUNCTIONS[node.operation], lanes)}"]
        return self._extreme(node, lanes, name, form)

    def _extreme(self, node: Node, lanes: str, name: str, form: str) -> list[str]:
        """Of values among which NaN wins."""
        lines, function = [], _FUNCTIONS[node.operation]
        if not lanes.isidentifier():
            lines, lanes = [f"{self._companion(node, 'lanes')} = {lanes}"], self._companion(node, "lanes")
        nans = form.format("tl.sum", f"tl.where({lanes} != {lanes}, {lanes}, 0)")
        return [*lines, f"{name} = {form.format(function, lanes)} + {nans}  # {function} drops NaN"]

    def at_once(self, node: Node, mask: str) -> list[str]:
        padded = self._padded(node, mask) if node.operation != "top" else ""
        if node.operation == "cumsum":
            return [f"{self._named(node)} = tl.cumsum({padded}, axis=1)"]
        if node.operation == "top":
            places = self.values.parameters.lanes[node.detail.place]
            operands = [
                self._keys(node),
                self.values.axes[node.detail.axis],
                mask,
                self._count(node),
                "ROWS",
                places.width,
            ]
            function = "top_of_floats" if node.operands[0].dtype is FLOAT32 else "top"
            return [f"{self._named(node)} = ranking.{function}({', '.join(operands)})"]
        return self._across(node, padded, self._named(node), self._row_form(node))

    def _row_form(self, node: Node) -> str:
        return ALONG_ROW

    def _keys(self, node: Node) -> str:
        return f"ranking.keys_of({self.values.tensor(node.operands[0]).text}, {node.detail.largest})"

    def _count(self, node: Node) -> str:
        return self.values.position(node.detail.place.size).text

    def _start(self, node: Node, name: str, width: str) -> str:
        dtype, start = self.values.dtype(node.dtype), neutral(node)
        if start.is_constant and start.dtype.rule == "fixed":
            return f"{name} = tl.full([ROWS, {width}], {literal(start.detail).text}, {dtype})"
        return f"{name} = tl.zeros([ROWS, {width}], {dtype}) + {self.values.code(start).text}"

    def scan(self, node: Node, mask: str, lines: LoopLines) -> None:
        """One chunk of a running sum."""
        carried, chunk = self.namer.scope.claim("carried"), self.namer.scope.claim("chunk")
        lines.before.append(self._start(node, carried, "1"))
        lines.body.append(f"{chunk} = {self._padded(node, mask)}")
        lines.body.append(f"{self.namer.name(node)} = {carried} + tl.cumsum({chunk}, axis=1)")
        lines.body.append(f"{carried} += tl.sum({chunk}, axis=1)[:, None]")

    def serially(self, node: Node, width: str, lines: LoopLines) -> None:
        name, operand = self.namer.word(node), self.values.code(node.operands[0])
        lines.before.append(self._start(node, name, width))
        if node.operation in ("amax", "amin") and not operand.text.isidentifier():
            lines.body.append(
                f"{(term := self.namer.scope.claim('term'))} = {self.values.tensor(node.operands[0]).text}"
            )
            operand = Code(term)
        lines.body.append(f"{name} = {STEPS[node.operation].format(name, operand.within(UNARY))}")
        self.namer.codes.maps[1][node] = Code(name)

    def accumulate(self, node: Node, loop: Loop, mask: str, lines: LoopLines) -> None:
        """The node has its value once the loop has ended. A maximum that sums wait for has one in each turn too."""
        if node.operation == "top":
            self._top(node, mask, lines)
        elif node in loop.running:
            self._running_sum(node, loop.running[node], mask, lines)
        elif node in loop.running.values():
            self._running_maximum(node, mask, lines)
        else:
            self._lane_by_lane(node, mask, lines)
        self.ended(node)

    def ended(self, node: Node) -> None:
        self.namer.codes.maps[1][node] = Code(self._own(node))

    def _top(self, node: Node, mask: str, lines: LoopLines) -> None:
        keys, places = self._companion(node, "keys"), self._companion(node, "places")
        ranks, dtype = self.values.parameters.lanes[node.detail.place].width, self.values.dtype(node.operands[0].dtype)
        lines.before.append(f"{keys}, {places} = ranking.no_top(ROWS, {ranks}, {dtype})")
        chunk = [
            self._keys(node),
            f"start + {self.values.parameters.lanes[node.detail.axis].lane}",
            mask,
            self._count(node),
        ]
        lines.body.append(f"{keys}, {places} = ranking.merge_top({keys}, {places}, {', '.join(chunk)})")
        lines.after.append(f"{self._own(node)} = {places}.to(tl.int64)")

    def _lane_by_lane(self, node: Node, mask: str, lines: LoopLines) -> str:
        """The lanes meet only once, after the loop, since that is the slow part."""
        lanes, chunk, padded = self._companion(node, "lanes"), self._companion(node, "chunk"), self._padded(node, mask)
        lines.before.append(self._start(node, lanes, self.values.parameters.lanes[node.detail].width))
        if node.operation == "sum":
            lines.body.append(f"{lanes} += {padded}")
        else:
            lines.body += [f"{chunk} = {padded}", f"{lanes} = {STEPS[node.operation].format(lanes, chunk)}"]
        lines.after += self._across(node, lanes, self._own(node), ALONG_ROW)
        return lanes

    def _running_maximum(self, node: Node, mask: str, lines: LoopLines) -> None:
        earlier, so_far, chunk = (self._companion(node, word) for word in ("earlier", "so_far", "chunk"))
        lines.before.append(self._start(node, so_far, "1"))
        lines.body += [*self._across(node, self._padded(node, mask), chunk, ALONG_ROW), f"{earlier} = {so_far}"]
        lines.body += [f"{so_far} = {STEPS['amax'].format(earlier, chunk)}", *self._shift(node, so_far)]
        lines.after.append(f"{self._own(node)} = {so_far}")

    def _shift(self, node: Node, so_far: str) -> list[str]:
        """Until a larger value turns up, the shift is 0, since -inf less itself would spoil the sums."""
        name, earlier, rescale = self._own(node), self._companion(node, "earlier"), self._companion(node, "rescale")
        return [
            f'{name} = tl.where({so_far} == float("-inf"), 0.0, {so_far})',
            f"{rescale} = tl.exp({earlier} - {name})",
        ]

    def _running_sum(self, node: Node, maximum: Node, mask: str, lines: LoopLines) -> None:
        name, rescale = self._own(node), self._companion(maximum, "rescale")
        lines.before.append(self._start(node, name, "1"))
        lines.body.append(f"{name} = {name} * {rescale} + {ALONG_ROW.format('tl.sum', self._padded(node, mask))}")
        lines.after.append(f'{name} = tl.where({self._own(maximum)} == float("-inf"), float("nan"), {name})')
