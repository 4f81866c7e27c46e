"""From the tile IR to vector instructions."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import groupby

from opgen.backends.ascendc.code import Block, Instruction, Level, Register
from opgen.backends.ascendc.functions import BINARY, COMPARISONS, LOGIC, REDUCTIONS, UNARY
from opgen.backends.ascendc.matrices import COLUMN, WIDTH
from opgen.backends.ascendc.names import CppScope, float_literal
from opgen.ir.dtypes import BOOL
from opgen.ir.node import Labels, Node
from opgen.ir.printer import OPERATORS, noun
from opgen.ir.program import Store
from opgen.schedule.loops import Loop, Step, Tiled, Write

# The scalar unit has only these. Any other function of scalars is computed as a value of the row.
_SCALAR_FORMS = {
    **{name: f"{{}} {OPERATORS[name][0]} {{}}" for name in (*BINARY, *COMPARISONS, "not_equal")},
    **{"negate": "-{}", "both": "{} && {}", "either": "{} || {}", "opposite": "!{}", "where": "{} ? {} : {}"},
}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ"}
_COUNTS = {Level.ROW: "kMostRows", Level.ELEMENT: "tile.count"}
_WRAP_SCRATCH = ("high", "low", "turns", "whole")


@dataclass(frozen=True)
class Members:
    """What a kernel's class calls the things that its functions share."""

    operands: Mapping[Node, str]  # of each load, and of each store's place
    attributes: Mapping[str, str]
    labels: Labels
    scope: CppScope


def instructions(tiled: Tiled, members: Members) -> list[Block]:
    """One function of a kernel."""
    emitter = _Emitter(tiled, members)
    for is_loop, group in groupby(tiled.body, lambda step: isinstance(step, Loop)):
        if not is_loop:
            emitter.tile(list(group))
            continue
        for loop in group:
            assert isinstance(loop, Loop)
            emitter.loop(loop.body)
    return emitter.blocks


class _Emitter:
    def __init__(self, tiled: Tiled, members: Members) -> None:
        self.blocks = [Block()]
        self._members = members
        self._scope = deepcopy(members.scope)
        self._names: dict[Node, str] = {}
        self._known: dict[tuple[Node, Level], Register] = {}
        self._levels: dict[Node, Level] = {}
        self._unsent: list[Store] = []
        for node in (node for node in tiled.nest.nodes if node.operation != "index"):
            self._levels[node] = self._level(node)
        for step in tiled.prologue:
            self._uniform(step.node)

    def loop(self, steps: Sequence[Step]) -> None:
        """Over the chunks of a long row. Only the row's own values outlive it."""
        self.blocks.append(Block(is_loop=True))
        self.tile(steps)
        self._known = {key: register for key, register in self._known.items() if key[1] is Level.ROW}
        self.blocks.append(Block())

    def tile(self, steps: Sequence[Step]) -> None:
        """A result goes to its queue as soon as it is there, which frees its buffer."""
        nodes = [step.node for step in steps if not isinstance(step, Write | Loop)]
        stores = [step.effect for step in steps if isinstance(step, Write) and isinstance(step.effect, Store)]
        inputs = [self._members.operands[node] for node in nodes if node.is_load]
        if inputs:
            self._emit(f"core.Fetch(tile, {', '.join(inputs)});")
        for node in nodes:
            self._compute(node)
            for store in stores:
                if store.value is node:
                    self._store(store)
        for store in stores:
            if store not in self._unsent:
                self._store(store)
        if inputs:
            self._emit("core.Release();")
        if stores:
            self._emit(f"core.Send(tile, {', '.join(self._members.operands[store.place] for store in stores)});")
            self._unsent = []

    def _store(self, store: Store) -> None:
        values = self._vector(store.value, Level.ELEMENT if COLUMN in store.axes else Level.ROW)
        if not self._unsent:
            self._emit("core.Reserve();")
        self._unsent.append(store)
        self._emit(f"core.Store({self._members.operands[store.place]}, {values}, tile);", [values], is_routine=True)

    def _uniform(self, node: Node) -> None:
        """A value that is the same for every tile."""
        if not self._is_scalar(node):
            self._compute(node)
        elif node is WIDTH:
            self._emit("const float columns = static_cast<float>(tiling_->columns);")
        elif node.operands:
            form = _SCALAR_FORMS[node.operation].format(*map(self._scalar, node.operands))
            self._emit(f"const {'bool' if node.dtype is BOOL else 'float'} {self._name(node)} = {form};")
        else:
            self._emit(f"const float {self._name(node)} = {self._members.attributes[node.detail]};")

    def _level(self, node: Node) -> Level:
        if node.is_load or node.is_reduction:
            return Level.ELEMENT if COLUMN in node.axes else Level.ROW
        lowest = Level.SCALAR if node.operation in _SCALAR_FORMS or not node.operands else Level.ROW
        return max([lowest, *(self._levels[operand] for operand in node.operands)])

    def _is_scalar(self, node: Node) -> bool:
        return self._levels[node] is Level.SCALAR

    def _name(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = self._scope.claim(noun(node, self._members.labels))
        return self._names[node]

    def _scalar(self, node: Node) -> str:
        return float_literal(node.detail) if node.is_constant else "columns" if node is WIDTH else self._name(node)

    def _temporary(self, wanted: str, level: Level, is_mask: bool = False) -> Register:
        return Register(self._scope.claim(wanted), level, is_mask)

    def _emit(
        self, text: str, reads: Sequence[Register] = (), writes: Sequence[Register] = (), is_routine: bool = False
    ) -> None:
        self.blocks[-1].steps.append(Instruction(text, reads, writes, is_routine))

    def _call(self, function: str, result: Register, *operands: Register | str) -> Register:
        """One count-form instruction."""
        reads = [operand for operand in operands if isinstance(operand, Register)]
        self._emit(f"{function}({', '.join(map(str, [result, *operands, _COUNTS[result.level]]))});", reads, [result])
        return result

    def _vector(self, node: Node, level: Level) -> Register:
        """A value at `level`. One that has fewer is spread out."""
        if self._is_scalar(node) and node.dtype is BOOL:
            flags = self._call("Duplicate", self._temporary("flags", level), f"{self._scalar(node)} ? 1.0f : 0.0f")
            return self._call("CompareScalar", self._temporary("filled", level, True), flags, "0.0f", "CMPMODE::GT")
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
        if node.dtype is not BOOL:
            return spread
        mask = self._temporary(f"{self._name(node)}_spread", Level.ELEMENT, is_mask=True)
        return self._call("CompareScalar", mask, spread, "0.0f", "CMPMODE::GT")

    def _compute(self, node: Node) -> None:
        level = self._levels[node]
        result = Register(self._name(node), level, node.dtype is BOOL, node.is_load and level is Level.ELEMENT)
        self._instructions(node, result)
        self._known[node, level] = result

    def _instructions(self, node: Node, result: Register) -> None:
        operation, level = node.operation, result.level
        if node.is_load:
            operand = self._members.operands[node]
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
        elif operation == "where" and self._is_scalar(node.operands[0]):
            self._branch(result, *node.operands)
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
            negated = float_literal(-right.detail) if right.is_constant else f"-{self._scalar(right)}"
            self._call("Adds", result, self._vector(left, level), negated)
        elif operation == "subtract" and self._is_scalar(left):
            self._call("Muls", result, self._vector(right, level), "-1.0f")
            self._call("Adds", result, result, self._scalar(left))
        elif operation == "divide" and right.is_constant and _has_exact_inverse(right.detail):
            self._call("Muls", result, self._vector(left, level), float_literal(1 / right.detail))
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

    def _branch(self, result: Register, condition: Node, *choices: Node) -> None:
        """One choice for the whole call needs no mask."""
        count, reads, calls = _COUNTS[result.level], list[Register](), list[str]()
        for choice in choices:
            if self._is_scalar(choice):
                calls.append(f"Duplicate({result}, {self._scalar(choice)}, {count});")
            else:
                reads.append(self._vector(choice, result.level))
                calls.append(f"Muls({result}, {reads[-1]}, 1.0f, {count});")
        self._emit(f"if ({self._scalar(condition)}) {{ {calls[0]} }} else {{ {calls[1]} }}", reads, [result])

    def _wrap(self, result: Register, angles: Register) -> None:
        scratch = [self._temporary(name, result.level) for name in _WRAP_SCRATCH]
        scratch.append(self._temporary("is_large", result.level, is_mask=True))
        operands = ", ".join(map(str, [result, angles, *scratch, "core.Scratch()", _COUNTS[result.level]]))
        self._emit(f"WrapAngles({operands});", [angles], [result, *scratch], is_routine=True)


def _has_exact_inverse(value: float) -> bool:
    mantissa, exponent = math.frexp(value)
    return abs(mantissa) == 0.5 and abs(exponent) < 126
