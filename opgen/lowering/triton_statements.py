"""The values of a formula as lines of Triton 3.0."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opgen.formula import shifts
from opgen.formula.graph import Level, Node, walk
from opgen.formula.schedule import Pass, schedule
from opgen.lowering.graphs import NamedGraph
from opgen.lowering.torch_formula import FLOAT32_LARGEST, PYTHON_OPERATORS
from opgen.lowering.values import python_constant
from opgen.naming import Scope


@dataclass(frozen=True)
class Reduction:
    neutral: float
    function: str
    step: str  # adds one chunk, {1}, to the running values, {0}


REDUCTIONS = {
    "sum": Reduction(0.0, "sum", "{0} + {1}"),
    "amax": Reduction(-math.inf, "max", "tl.where(({1} > {0}) | ({1} != {1}), {1}, {0})"),
    "amin": Reduction(math.inf, "min", "tl.where(({1} < {0}) | ({1} != {1}), {1}, {0})"),
}
TRITON = {
    **PYTHON_OPERATORS,
    **{name: f"tl.{name}({{}})" for name in ("abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "erf", "floor")},
    "negate": "-1.0 * {}",  # Triton 3.0 computes `-x` as `0 - x`, which loses the sign of zero
    "where": "tl.where({}, {}, {})",
}
_ALONG_ROW = "tl.{}({}, axis=1)[:, None]"
_EVICT_FIRST = ', eviction_policy="evict_first"'
_FLOAT32_SMALLEST_NORMAL = 2.0**-126


@dataclass(frozen=True)
class Input:
    pointer: str
    strides: list[str]  # of batches, rows and columns


@dataclass(frozen=True)
class Loop:
    before: list[str]
    body: list[str]
    after: list[str]


class Statements:
    operations: Mapping[str, str] = TRITON
    row_reduction = _ALONG_ROW  # in a sweep; takes the function and the values
    unpadded = "mask"  # the lanes that a reduction takes

    def __init__(self, graph: NamedGraph, scope: Scope, inputs: Mapping[Node, Input]) -> None:
        self.graph = graph
        self.scope = scope
        self.inputs = inputs
        self.running = shifts.running_sums(graph.roots)
        self.schedule = schedule(graph.roots, self.running)
        self._companions: dict[tuple[Node, str], str] = {}

    def text(self, node: Node) -> str:
        # Triton would make a constant outside float32's normal range float64, and with it everything that it meets.
        if node.is_constant and abs(node.value) > FLOAT32_LARGEST:
            return python_constant(node.value * math.inf)
        if node.is_constant and 0 < abs(node.value) < _FLOAT32_SMALLEST_NORMAL:
            return f"tl.full([], {node.value!r}, tl.float32)"
        return self.graph.text(node)

    def sweep(self, nodes: Iterable[Node]) -> list[str]:
        masks = {Level.ROW: ", mask=row < rows", Level.ELEMENT: ", mask=mask"}
        return [line for node in nodes for line in self._statements(node, ["column"], masks[node.level])]

    def whole_row(self, sums: bool) -> list[str]:
        """The whole formula in one sweep. With `sums`, its loop also adds up a gradient."""
        return self.sweep(self.schedule.sweep)

    def loops(self, hints: bool) -> list[Loop]:
        """With `hints`, the last pass tells the cache to let go of what the earlier ones read."""
        *earlier, last = self.schedule.passes
        spent = {node: _EVICT_FIRST for step in earlier for node in step.elements if hints}
        return [*map(self._loop, earlier), Loop(self.lines(last.before), self.lines(last.elements, spent), [])]

    def lines(self, nodes: Iterable[Node], options: Mapping[Node, str] | None = None) -> list[str]:
        """`options` ends the arguments of a load. Added last, the lane is a constant of the load's instruction."""
        endings = options or {}
        return [line for node in nodes for line in self._statements(node, ["start", "lane"], endings.get(node, ""))]

    def _loop(self, step: Pass) -> Loop:
        """One pass that reduces a long row. A maximum that sums are waiting for is updated in every chunk."""
        sums = [node for node in step.reductions if node in self.running]
        maxima = list(dict.fromkeys(self.running[node] for node in sums))
        late = [node for node in step.elements if sums and not set(walk([node])).isdisjoint(maxima)]
        loop = Loop(self.lines(step.before), self._chunk([node for node in step.elements if node not in late]), [])
        for node in step.reductions:
            if node in maxima:
                self._running_maximum(node, loop)
            elif node not in sums:
                self._lane_by_lane(node, loop)
        loop.body.extend(self._chunk(late))
        for node in sums:
            self._running_sum(node, loop)
        return loop

    def _chunk(self, nodes: Sequence[Node]) -> list[str]:
        """Values of the elements, in a pass that reduces them."""
        return self.lines(nodes)

    def _lane_by_lane(self, node: Node, loop: Loop) -> None:
        """The lanes meet only once, after the loop, since that is the slow part."""
        reduction, lanes, chunk = (
            REDUCTIONS[node.operation],
            self._companion(node, "lanes"),
            self._companion(node, "chunk"),
        )
        loop.before.append(f"{lanes} = tl.full([ROWS, COLUMNS], {python_constant(reduction.neutral)}, tl.float32)")
        loop.body.extend([f"{chunk} = {self._padded(node)}", f"{lanes} = {reduction.step.format(lanes, chunk)}"])
        loop.after.extend(self._reduce_lanes(node, lanes, self.text(node)))

    def _running_maximum(self, node: Node, loop: Loop) -> None:
        name = self.text(node)
        so_far, earlier, chunk = (self._companion(node, suffix) for suffix in ("so_far", "earlier", "chunk"))
        loop.before.append(f'{so_far} = tl.full([ROWS, 1], float("-inf"), tl.float32)')
        loop.body.extend(self._reduce(node, chunk))
        loop.body.append(f"{earlier} = {so_far}")
        loop.body.append(f"{so_far} = {REDUCTIONS['amax'].step.format(earlier, chunk)}")
        loop.body.extend(self._shift(node, so_far))
        loop.after.append(f"{name} = {so_far}")

    def _shift(self, node: Node, so_far: str) -> list[str]:
        """Until a larger value turns up, the shift is 0, since -inf less itself would spoil the sums."""
        name, earlier, rescale = self.text(node), self._companion(node, "earlier"), self._companion(node, "rescale")
        return [
            f'{name} = tl.where({so_far} == float("-inf"), 0.0, {so_far})',
            f"{rescale} = tl.exp({earlier} - {name})",
        ]

    def _running_sum(self, node: Node, loop: Loop) -> None:
        name, chunk, maximum = self.text(node), self._companion(node, "chunk"), self.running[node]
        loop.before.append(f"{name} = tl.zeros([ROWS, 1], tl.float32)")
        loop.body.extend(self._reduce(node, chunk))
        loop.body.append(f"{name} = {name} * {self._companion(maximum, 'rescale')} + {chunk}")
        loop.after.append(f'{name} = tl.where({self.text(maximum)} == float("-inf"), float("nan"), {name})')

    def _reduce(self, node: Node, name: str, form: str = _ALONG_ROW) -> list[str]:
        lanes = self._companion(node, "lanes")
        return [f"{lanes} = {self._padded(node)}", *self._reduce_lanes(node, lanes, name, form)]

    def _padded(self, node: Node) -> str:
        """Padding becomes the neutral value here, since not every vendor's `tl.load` honours `other`."""
        neutral = python_constant(REDUCTIONS[node.operation].neutral)
        return f"tl.where({self.unpadded}, {self.text(node.operands[0])}, {neutral})"

    def _reduce_lanes(self, node: Node, lanes: str, name: str, form: str = _ALONG_ROW) -> list[str]:
        function = REDUCTIONS[node.operation].function
        lines = [f"{name} = {form.format(function, lanes)}"]
        if node.operation != "sum" and not shifts.may_drop_nan(node, self.graph.roots):
            nans = self._companion(node, "nans")
            lines.append(f"{nans} = tl.where({lanes} != {lanes}, {lanes}, 0.0)  # tl.{function} drops them")
            lines.append(f"{name} = {name} + {form.format('sum', nans)}")
        return lines

    def _companion(self, node: Node, suffix: str) -> str:
        """The name of a variable that goes with a reduction, the same each time that it is asked for."""
        if (node, suffix) not in self._companions:
            self._companions[node, suffix] = self.scope.claim(f"{self.text(node)}_{suffix}")
        return self._companions[node, suffix]

    def _statements(self, node: Node, column: Sequence[str], options: str) -> list[str]:
        name = self.text(node)
        if node.is_load:
            return [f"{name} = {self._load(node, column, options)}.to(tl.float32)"]
        if node.is_reduction:
            return self._reduce(node, name, self.row_reduction)
        if node.operation == "scalar":
            return [f"{name} = tl.full([], {name}, tl.float32)"]
        if node.operation == "columns":
            return []
        return [f"{name} = {self.operations[node.operation].format(*map(self.text, node.operands))}"]

    def _load(self, node: Node, column: Sequence[str], options: str) -> str:
        source = self.inputs[node]
        address = f"{source.pointer} + (batch * {source.strides[0]} + row * {source.strides[1]}) * VECTOR"
        if node.level is Level.ROW:
            return f"tl.load({address}{options})"
        piece = node.index if node.operation == "tensor" else 0
        terms = [f"{piece} * columns" if piece > 1 else "columns", *column] if piece else column
        steps = "".join(f" + {term} * {source.strides[2]}" for term in terms)
        return f"tl.load({address}{steps}{options})"
