"""What a program gives for a few elements, in double and one at a time. It shares nothing with the kernel's printer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from opgen.ir.dtypes import BOOL, Kind
from opgen.ir.functions import FUNCTIONS, REDUCERS
from opgen.ir.index import Atom, Axis, Index, Loaded, index
from opgen.ir.node import Buffer, Key, Node, walk
from opgen.ir.program import IndexCheck, Program, Scatter, Store

Place = tuple[int, ...]
Point = Mapping[Axis, int]
_LIMITS = {"float8_e4m3fn": 448.0, "float8_e5m2": 57344.0, "int8": 127, "uint8": 255}


class Evaluation:
    """NaN stands for a value outside a function's domain, and for what follows from one."""

    def __init__(
        self, sizes: Mapping[str, int], numbers: Mapping[str, float], inputs: Mapping[Key, Mapping[Place, float]]
    ) -> None:
        self.sizes, self.numbers = sizes, numbers
        self.is_in_range = True
        self._versions: dict[Key, dict[int, dict[Place, float]]] = defaultdict(
            dict, {key: {0: dict(values)} for key, values in inputs.items()}
        )
        self._known: dict[tuple[Node, Place], Any] = {}

    def run(self, program: Program) -> None:
        for effect in program.effects:
            if isinstance(effect, IndexCheck):
                self.is_in_range &= all(self.value(effect.condition, point) for point in self._points(effect.axes))
            elif isinstance(effect, Store):
                self._store(effect)
            elif isinstance(effect, Scatter):
                self._scatter(effect)

    def latest(self, key: Key) -> Mapping[Place, float]:
        return self._versions[key][max(self._versions[key])] if self._versions[key] else {}

    def places(self, sizes: Sequence[Index]) -> Iterator[Place]:
        return product(*(range(size.evaluate(self.sizes)) for size in sizes))

    def _points(self, axes: Sequence[Axis]) -> Iterator[Point]:
        return (dict(zip(axes, place, strict=True)) for place in self.places([axis.size for axis in axes]))

    def _memory(self, buffer: Buffer) -> dict[Place, float]:
        versions = self._versions[buffer.key]
        earlier = [version for version in versions if version <= buffer.version]
        return versions.setdefault(buffer.version, dict(versions[max(earlier)]) if earlier else {})

    def _store(self, store: Store) -> None:
        points = [point for point in self._points(store.axes) if self.value(store.mask, point)]
        found = [
            (tuple(self.value(at, point) for at in store.place.operands), self.value(store.value, point))
            for point in points
        ]
        self._memory(store.buffer).update(found)
        self._known.clear()

    def _scatter(self, scatter: Scatter) -> None:
        table, keys, values = map(self._memory, (scatter.buffer, scatter.keys, scatter.values))
        places = list(self.places(scatter.buffer.sizes))
        addends = [values[at] for at in self.places(scatter.values.sizes)]
        width = len(list(self.places(scatter.buffer.sizes[len(scatter.buffer.sizes) - scatter.rank :])))
        table |= {} if scatter.accumulates else dict.fromkeys(places, 0.0)
        rows = [int(keys[at]) for at in self.places(scatter.keys.sizes)]
        for place, row in enumerate(rows):
            share = 1 / rows.count(row) if self.value(scatter.averages, {}) else 1
            for column in range(width if 0 <= row * width < len(places) else 0):
                table[places[row * width + column]] += addends[place * width + column] * share
        self._known.clear()

    def value(self, root: Node, point: Point) -> Any:
        def key(node: Node) -> tuple[Node, Place]:
            return node, tuple(point[axis] for axis in node.axes)

        for node in walk([root], lambda node: () if node.bound or key(node) in self._known else node.operands):
            if key(node) not in self._known:
                operands = [] if node.bound else [self._known[key(operand)] for operand in node.operands]
                try:
                    self._known[key(node)] = self._along(node, point) if node.bound else self._of(node, operands, point)
                except (ArithmeticError, ValueError, TypeError):
                    self._known[key(node)] = math.nan
        return self._known[key(root)]

    def _along(self, node: Node, point: Point) -> Any:
        assert node.bound
        values = [self.value(node.operands[0], {**point, **inner}) for inner in self._points([node.bound])]
        if any(map(math.isnan, values)):
            return math.nan
        if node.operation == "top":
            ranked = sorted(range(len(values)), key=values.__getitem__, reverse=node.detail.largest)
            return ranked[point[node.detail.place]]
        return sum(values[: point[node.bound] + 1]) if node.operation == "cumsum" else REDUCERS[node.operation](values)

    def _of(self, node: Node, operands: Sequence[Any], point: Point) -> Any:
        def position(atom: Atom) -> Index | None:
            if isinstance(atom, Loaded):
                return index(int(operands[node.operands.index(atom.node)]))
            return index(point[atom]) if isinstance(atom, Axis) else None

        match node.operation:
            case "constant":
                return node.detail
            case "parameter":
                return self.numbers.get(node.detail, 1)
            case "index":
                return node.detail.replace(position).evaluate(self.sizes)
            case "load":
                return self._memory(node.detail).get(tuple(operands), math.nan)
            case "cast" | "rounded" if Kind.FLOAT in node.dtype.kind:
                return operands[0]
            case "cast" | "rounded":
                return bool(operands[0]) if node.dtype is BOOL else int(operands[0])
            case "dot":
                return operands[0] * operands[1]
            case "limit":  # any will do, since the kernel is given the same
                largest = _LIMITS.get(node.detail[0].name, 1000)
                ends = {"max": largest, "highest": largest, "min": -largest, "lowest": -largest}
                return ends.get(node.detail[1], 2**-10)
        is_spoilt = node.operation != "where" and any(map(math.isnan, operands))
        return math.nan if is_spoilt or math.isnan(operands[0]) else FUNCTIONS[node.operation].evaluate(*operands)
