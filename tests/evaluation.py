"""What the two IRs mean, one element at a time and in double, so that the compiler can be tested without torch."""

import math
import random
import re
from itertools import product

from opgen.frontend.declarations import parse_declaration
from opgen.frontend.reading import parse_formula
from opgen.ir.functions import FUNCTIONS, REDUCERS
from opgen.ir.index import Axis, Loaded, Symbol
from opgen.ir.program import IndexCheck, Scatter, Sort
from opgen.schedule.loops import Accumulate, Compute, Loop

SIZES = {"rows": 3, "width": 4, "half": 2, "entries": 5}
TENSORS = {
    "x": "float[rows, width]",
    "y": "float[rows, width]",
    "w": "float[width]",
    "square": "float[width, width]",
    "pair": "float[rows, 2*half]",
    "table": "float[entries, width]",
    "ids": "int64[rows]",
}


def variant_of(text):
    """Of a formula in the names of `TENSORS`."""
    used = [name for name in TENSORS if re.search(rf"\b{name}\b", text)]
    return parse_formula(text, declared={name: parse_declaration(TENSORS[name]) for name in used}).variants[0]


def positions_in(sizes):
    return product(*(range(size.evaluate(SIZES)) for size in sizes))


def drawn(programs, seed=0):
    """The inputs that the programs read, by name and role. Indices differ from each other, and are in range."""
    chooser, memory = random.Random(seed), {}
    loads = [node for program in programs for node in (*program.nodes, *(store.place for store in program.stores))]
    buffers = [node.detail for node in loads if node.is_load]
    for effect in (effect for program in programs for effect in program.effects if isinstance(effect, Scatter | Sort)):
        buffers += [effect.buffer, *effect.reads]
    for buffer in (buffer for buffer in buffers if not buffer.is_dense):
        places = list(positions_in(buffer.sizes))
        floats = [chooser.uniform(0.5, 2) for _ in places]
        values = floats if buffer.dtype.is_floating else chooser.sample(range(SIZES["width"]), len(places))
        memory.setdefault((buffer.name, buffer.role), dict(zip(places, values, strict=True)))
    return memory


def position_at(index, at, atom_at=None):
    """Plain integer arithmetic, with none of the IR's own simplifications."""

    def of_atom(atom):
        if isinstance(atom, Symbol | Axis | Loaded):
            return atom_at(atom) if isinstance(atom, Loaded) else at[atom.name if isinstance(atom, Symbol) else atom]
        left, right = (position_at(side, at, atom_at) for side in (atom.left, atom.right))
        return min(left, right) if atom.operation == "min" else divmod(left, right)[atom.operation == "%"]

    return sum(factor * math.prod(map(of_atom, monomial)) for monomial, factor in index.terms)


class Machine:
    """With `has_versions`, a load sees the version of an argument that it names. Real memory has only the newest."""

    def __init__(self, inputs, has_versions=True):
        self.memory = {key: dict(values) for key, values in inputs.items()}
        self.has_versions = has_versions
        self._earlier = {}
        self._values = {}

    @property
    def outputs(self):
        kept = {key: values for key, values in self.memory.items() if key[1] in ("argument", "result", "gradient")}
        return {(*key, place): value for key, values in kept.items() for place, value in values.items()}

    def run(self, program):
        for effect in program.effects:
            self.apply(effect)
        return self

    def apply(self, effect, at=SIZES):
        if isinstance(effect, Sort):
            return self._sort(effect)
        if isinstance(effect, Scatter):
            return self._scatter(effect)
        points = list(self._points(effect.axes, at))
        if isinstance(effect, IndexCheck):
            if not all(self.value(effect.condition, point) for point in points):
                raise IndexError
            return None
        points = [point for point in points if self.value(effect.mask, point)]
        found = [(self._place(effect.place, point), self.value(effect.value, point)) for point in points]
        room, is_sum = self._room(effect.buffer), not effect.place.axes >= set(effect.axes)
        for place, value in found:
            room[place] = value + room.get(place, 0) if is_sum and effect.buffer.is_dense else value
        return None

    def launch(self, tiled, chooser):
        """Tiles and chunks are single elements, and programs run one after another in any order."""
        axes = [*tiled.nest.outer, *tiled.whole_lanes * (tiled.schedule == "pointwise")]
        tiles = list(self._points(axes, SIZES))
        for at in chooser.sample(tiles, len(tiles)):
            self._values.clear()
            self._steps([*tiled.prologue, *tiled.body], at)

    def _steps(self, steps, at):
        for step in steps:
            if isinstance(step, Loop):
                for point in self._points([step.axis], {key: at[key] for key in at if key != step.axis}):
                    self._steps(step.body, point)
            elif isinstance(step, Compute):
                for point in self._points(step.node.axes, at):
                    self._values.pop(self._key(step.node, point), None)
                    self.value(step.node, point)
            elif not isinstance(step, Accumulate):  # whose operands have been kept, for whatever reads it
                self.apply(step.effect, at)

    def _points(self, axes, at):
        free = [axis for axis in axes if axis not in at]
        return (at | dict(zip(free, places, strict=True)) for places in positions_in(axis.size for axis in free))

    def _key(self, node, at):
        return node, frozenset((axis, at[axis]) for axis in node.axes)

    def _place(self, node, at):
        return tuple(self.value(operand, at) for operand in node.operands)

    def _room(self, buffer):
        room = self.memory.setdefault((buffer.name, buffer.role), {})
        if self.has_versions and buffer.version:
            self._earlier.setdefault((buffer.name, buffer.version - 1), dict(room))
        return room

    def _content(self, buffer):
        earlier = self._earlier.get((buffer.name, buffer.version)) if buffer.role == "argument" else None
        return earlier or self.memory[buffer.name, buffer.role]

    def value(self, node, at):
        if (key := self._key(node, at)) not in self._values:
            self._values[key] = self._computed(node, at)
        return self._values[key]

    def _computed(self, node, at):
        if node.is_constant or node.operation == "parameter":
            return node.detail if node.is_constant else True  # the only ones are those that say a gradient is given
        if node.operation == "index":
            return position_at(node.detail, at, lambda atom: self.value(atom.node, at))
        if node.is_load:
            return self._content(node.detail).get(self._place(node, at), math.nan if node.dtype.is_floating else 0)
        if node.bound:
            row = [
                self.value(node.operands[0], at | {node.bound: place}) for (place,) in positions_in([node.bound.size])
            ]
            if node.operation == "top":
                return _order(row, node.detail.largest)[at[node.detail.place]]
            return sum(row[: at[node.bound] + 1]) if node.operation == "cumsum" else REDUCERS[node.operation](row)
        operands = [self.value(operand, at) for operand in node.operands]
        if node.operation in ("cast", "rounded"):
            return operands[0] if node.dtype.is_floating else int(operands[0])
        return FUNCTIONS[node.operation].evaluate(*operands)

    def _sort(self, effect):
        keys, room = self._content(effect.keys), self._room(effect.buffer)
        for outer in positions_in(effect.keys.sizes[:-1]):
            row = [keys[(*outer, *place)] for place in positions_in(effect.keys.sizes[-1:])]
            room |= {(*outer, rank): place for rank, place in enumerate(_order(row, effect.descending))}

    def _scatter(self, effect):
        room, cut = self._room(effect.buffer), len(effect.buffer.sizes) - effect.rank
        if not effect.accumulates:
            room |= dict.fromkeys(positions_in(effect.buffer.sizes), 0.0)
        rows, values = list(positions_in(effect.buffer.sizes[:cut])), self._content(effect.values)
        for place, key in self._content(effect.keys).items():
            for inner in positions_in(effect.buffer.sizes[cut:]) if key in range(len(rows)) else ():
                room[(*rows[key], *inner)] += values[(*place, *inner)]


def _order(row, is_descending):
    return sorted(range(len(row)), key=lambda place: -row[place] if is_descending else row[place])
