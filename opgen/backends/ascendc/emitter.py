"""From a scheduled graph to vector instructions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

from opgen.backends.ascendc.code import Block, Register, Step
from opgen.backends.ascendc.functions import BINARY, COMPARISONS, LOGIC, REDUCTIONS, UNARY
from opgen.backends.ascendc.names import CppScope, float_literal
from opgen.backends.ascendc.values import noun
from opgen.formula.graph import COLUMNS, Level, Node, walk
from opgen.formula.schedule import Schedule

# The scalar unit has only these. Any other function of scalars is computed as a value of the row.
_SCALAR_FORMS = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "divide": "{} / {}", "negate": "-{}"}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ"}
_COUNTS = {Level.ROW: "kMostRows", Level.ELEMENT: "tile.count"}
_WRAP_SCRATCH = ("high", "low", "turns", "whole")


@dataclass(frozen=True)
class Store:
    operand: str
    value: Node
    level: Level


@dataclass(frozen=True)
class Dataflow:
    """A graph, and the members of the kernel's class that its leaves and results go through."""

    schedule: Schedule
    loads: Mapping[Node, str]
    attributes: Mapping[Node, str]
    stores: Sequence[Store]
    labels: Mapping[Node, str]
    scope: CppScope


class Emitter:
    """Writes one function of a kernel."""

    def __init__(self, flow: Dataflow) -> None:
        self.blocks = [Block()]
        self._flow = flow
        self._scope = deepcopy(flow.scope)
        self._names: dict[Node, str] = {}
        self._known: dict[tuple[Node, Level], Register] = {}
        self._levels: dict[Node, Level] = {}
        self._unsent: list[Store] = []
        for node in walk(flow.schedule.results):
            self._levels[node] = self._level(node)

    def sweep(self) -> None:
        """Whole rows, or any tile of a formula that does not reduce."""
        self._scalars()
        self._tile(self._flow.schedule.sweep, self._flow.stores)

    def passes(self) -> None:
        """One long row, which is read again for each level of nested reductions."""
        schedule, stores = self._flow.schedule, self._flow.stores
        self._scalars()
        self._tile([node for node in schedule.sweep if node.is_load and node.level is Level.ROW], ())
        for step in schedule.passes:
            self._compute(node for node in step.before if not node.is_load)
            results = [] if step.reductions else [store for store in stores if store.level is Level.ELEMENT]
            if step.reductions or results:
                self.blocks.append(Block(is_loop=True))
                self._tile([*step.elements, *step.reductions], results)
                self._known = {key: register for key, register in self._known.items() if key[1] is Level.ROW}
                self.blocks.append(Block())
        self._tile((), [store for store in stores if store.level is Level.ROW])

    def _tile(self, nodes: Sequence[Node], stores: Sequence[Store]) -> None:
        inputs = [self._flow.loads[node] for node in nodes if node.is_load]
        if inputs:
            self._emit(f"core.Fetch(tile, {', '.join(inputs)});")
        for node in nodes:
            self._compute([node])
            for store in stores:
                if store.value is node:
                    self._store(store)
        for store in stores:
            if store not in self._unsent:
                self._store(store)
        if inputs:
            self._emit("core.Release();")
        if stores:
            self._emit(f"core.Send(tile, {', '.join(store.operand for store in stores)});")
            self._unsent = []

    def _store(self, store: Store) -> None:
        values = self._vector(store.value, store.level)
        if not self._unsent:
            self._emit("core.Reserve();")
        self._unsent.append(store)
        self._emit(f"core.Store({store.operand}, {values}, tile);", [values], is_routine=True)

    def _scalars(self) -> None:
        for node in self._flow.schedule.scalars:
            if self._levels[node] is Level.ROW:
                self._compute([node])
            elif node is COLUMNS:
                self._emit("const float columns = static_cast<float>(tiling_->columns);")
            elif node.operands:
                form = _SCALAR_FORMS[node.operation].format(*map(self._scalar, node.operands))
                self._emit(f"const float {self._name(node)} = {form};")
            else:
                self._emit(f"const float {self._name(node)} = {self._flow.attributes[node]};")

    def _level(self, node: Node) -> Level:
        if not node.operands or node.is_reduction:
            return node.level
        lowest = Level.SCALAR if node.operation in _SCALAR_FORMS else Level.ROW
        return max(lowest, *(self._levels[operand] for operand in node.operands))

    def _is_scalar(self, node: Node) -> bool:
        return self._levels[node] is Level.SCALAR

    def _name(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = self._scope.claim(self._flow.labels.get(node) or noun(node))
        return self._names[node]

    def _scalar(self, node: Node) -> str:
        return float_literal(node.value) if node.is_constant else "columns" if node is COLUMNS else self._name(node)

    def _temporary(self, wanted: str, level: Level, is_mask: bool = False) -> Register:
        return Register(self._scope.claim(wanted), level, is_mask)

    def _emit(
        self, text: str, reads: Sequence[Register] = (), writes: Sequence[Register] = (), is_routine: bool = False
    ) -> None:
        self.blocks[-1].steps.append(Step(text, reads, writes, is_routine))

    def _call(self, function: str, result: Register, *operands: Register | str) -> Register:
        """One count-form instruction."""
        reads = [operand for operand in operands if isinstance(operand, Register)]
        self._emit(f"{function}({', '.join(map(str, [result, *operands, _COUNTS[result.level]]))});", reads, [result])
        return result

    def _vector(self, node: Node, level: Level) -> Register:
        """A value at `level`. One that has fewer is spread out."""
        if self._is_scalar(node):
            return self._call("Duplicate", self._temporary("filled", level), self._scalar(node))
        if (node, level) not in self._known:
            self._known[node, level] = self._spread(node)
        return self._known[node, level]

    def _spread(self, node: Node) -> Register:
        rows = self._known[node, Level.ROW]
        if rows.is_mask:  # bits cannot be spread, so they go as zeros and ones
            flags = self._call("Duplicate", self._temporary("flags", Level.ROW), "1.0f")
            rows = self._call("Select", flags, rows, flags, "0.0f", "SELMODE::VSEL_TENSOR_SCALAR_MODE")
        spread = self._temporary(f"{rows}_spread", Level.ELEMENT)
        self._emit(f"core.Spread({spread}, {rows}, tile);", [rows], [spread], is_routine=True)
        if not node.is_condition:
            return spread
        mask = self._temporary(f"{self._name(node)}_spread", Level.ELEMENT, is_mask=True)
        return self._call("CompareScalar", mask, spread, "0.0f", "CMPMODE::GT")

    def _compute(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            level = self._levels[node]
            is_loaded = node.is_load and level is Level.ELEMENT
            result = Register(self._name(node), level, node.is_condition, is_loaded)
            self._instructions(node, result)
            self._known[node, level] = result

    def _instructions(self, node: Node, result: Register) -> None:
        operation, level = node.operation, result.level
        if node.is_load:
            operand = self._flow.loads[node]
            of_elements = f"const Values {result} = core.Load({{place}}, {operand}, tile);"
            self._emit(of_elements if result.is_loaded else f"core.LoadRows({result}, {operand});", [], [result], True)
        elif operation in REDUCTIONS:
            values = self._vector(node.operands[0], Level.ELEMENT)
            self._emit(f"core.{REDUCTIONS[operation]}({result}, {values}, tile);", [values], [result], is_routine=True)
        elif operation in BINARY:
            self._arithmetic(operation, result, *node.operands)
        elif operation in COMPARISONS:
            self._compare(COMPARISONS[operation], result, *node.operands)
        elif operation == "not_equal":  # what NE makes of NaN is not documented, and what EQ does is relied on widely
            self._compare("EQ", result, *node.operands)
            self._call("MaskNot", result, result)
        elif operation == "where":
            self._select(result, *node.operands)
        elif operation == "wrap":
            self._wrap(result, self._vector(node.operands[0], level))
        else:
            extras = {"negate": ["-1.0f"], "floor": ["RoundMode::CAST_FLOOR"]}.get(operation, [])
            function = {**UNARY, **LOGIC, "negate": "Muls", "floor": "Cast"}[operation]
            self._call(function, result, *[self._vector(operand, level) for operand in node.operands], *extras)

    def _arithmetic(self, operation: str, result: Register, left: Node, right: Node) -> None:
        level = result.level
        if operation in ("add", "multiply") and self._is_scalar(left):
            left, right = right, left
        if operation in ("add", "multiply") and self._is_scalar(right):
            self._call(f"{BINARY[operation]}s", result, self._vector(left, level), self._scalar(right))
        elif operation == "subtract" and self._is_scalar(right):
            negated = float_literal(-right.value) if right.is_constant else f"-{self._scalar(right)}"
            self._call("Adds", result, self._vector(left, level), negated)
        elif operation == "subtract" and self._is_scalar(left):
            self._call("Muls", result, self._vector(right, level), "-1.0f")
            self._call("Adds", result, result, self._scalar(left))
        elif operation == "divide" and right.is_constant and _has_exact_inverse(right.value):
            self._call("Muls", result, self._vector(left, level), float_literal(1 / right.value))
        else:
            self._call(BINARY[operation], result, self._vector(left, level), self._vector(right, level))

    def _compare(self, mode: str, result: Register, left: Node, right: Node) -> None:
        if self._is_scalar(left):
            mode, left, right = _MIRRORED[mode], right, left
        values = self._vector(left, result.level)
        if self._is_scalar(right):
            self._call("CompareScalar", result, values, self._scalar(right), f"CMPMODE::{mode}")
        else:
            self._call("Compare", result, values, self._vector(right, result.level), f"CMPMODE::{mode}")

    def _select(self, result: Register, condition: Node, chosen: Node, otherwise: Node) -> None:
        operands = self._vector(condition, result.level), self._vector(chosen, result.level)
        if self._is_scalar(otherwise):
            self._call("Select", result, *operands, self._scalar(otherwise), "SELMODE::VSEL_TENSOR_SCALAR_MODE")
        else:
            second = self._vector(otherwise, result.level)
            self._call("Select", result, *operands, second, "SELMODE::VSEL_TENSOR_TENSOR_MODE")

    def _wrap(self, result: Register, angles: Register) -> None:
        scratch = [self._temporary(name, result.level) for name in _WRAP_SCRATCH]
        scratch.append(self._temporary("is_large", result.level, is_mask=True))
        operands = ", ".join(map(str, [result, angles, *scratch, "core.Scratch()", _COUNTS[result.level]]))
        self._emit(f"WrapAngles({operands});", [angles], [result, *scratch], is_routine=True)


def _has_exact_inverse(value: float) -> bool:
    mantissa, exponent = math.frexp(value)
    return abs(mantissa) == 0.5 and abs(exponent) < 126
