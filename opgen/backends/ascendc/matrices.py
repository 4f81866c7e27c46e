"""A formula as the programs of its two CANN operators: float32 arithmetic on matrices of rows by columns.

An operator broadcasts its tensors from the last dimension, as torch does. So an axis is a row's or the column by where
it stands in each tensor, and a formula is served if no axis stands in two places.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from opgen.backends.ascendc.obstacles import ON_MASKS, Obstacle, check_program, check_signature
from opgen.frontend.formula import Formula
from opgen.frontend.trace import Requirement
from opgen.frontend.value import Value
from opgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, Dtype
from opgen.ir.index import ONE, ZERO, Atom, Axis, Index, Symbol, fresh_axis, index
from opgen.ir.node import Buffer, Labels, Node, apply, cast, constant, load, parameter, reduction, walk, walk_along
from opgen.ir.printer import noun
from opgen.ir.program import Program, Store
from opgen.ir.rewriting import Substitution
from opgen.translation import Phrase

ROW, COLUMN = (Axis(index(Symbol(name))) for name in ("rows", "columns"))
WIDTH = parameter("number of columns", FLOAT32)

_REARRANGES = Phrase("moves, joins, drops or cuts dimensions, other than the last into equal chunks")


@dataclass(frozen=True)
class Matrices:
    forward: Program
    backward: Program  # a gradient has a value for each element, which the operator sums if the tensor is broadcast
    pieces: dict[str, int]  # of each tensor's last dimension
    spanning: Sequence[tuple[str, ...]]  # sets of tensors, each of which must cover all the columns
    floating: Sequence[tuple[str, ...]]  # sets of tensors, each of which must have one that is no integer
    numbers: Sequence[dict[Node, Node]]  # for each direction, what the host works out for each attribute

    @property
    def reduces(self) -> bool:
        return any(node.is_reduction for node in self.forward.nodes)

    @property
    def per_row(self) -> list[bool]:
        return [COLUMN not in store.axes for store in self.forward.stores]


def piece_of(place: Node) -> tuple[int, int]:
    """Which piece of a matrix a load or a store is, and how many there are."""
    if COLUMN not in place.axes:
        return 0, 1
    start, width = place.positions[-1] - COLUMN, place.detail.sizes[-1]
    return start.evaluate({"columns": 1}), width.evaluate({"columns": 1})


@lru_cache(maxsize=8)
def as_matrices(formula: Formula) -> Matrices:
    """Raises Obstacle for a formula that has no such form."""
    check_signature(formula)
    variant = formula.variants[0]
    check_program(variant.forward)
    flattener = _Flattener(formula)
    forward, numbers = flattener.flattened(variant.forward, variant.forward.stores)
    flattener.check_sizes()
    spanning = flattener.spanning(forward)
    if len(variant.backward.stores) != len(variant.backward.effects):
        raise Obstacle(_REARRANGES)
    backward, more = flattener.flattened(variant.backward, list(flattener.gradients()))
    floating = _least(_integer_capable(variant.forward), formula)
    return Matrices(forward, backward, flattener.pieces, spanning, floating, (numbers, more))


class _Flattener:
    def __init__(self, formula: Formula) -> None:
        self._formula, self._variant = formula, formula.variants[0]
        self._reduces = any(node.is_reduction for node in self._variant.forward.nodes)
        self._twins = _twins(self._variant.trace.requirements)
        self._depths: dict[Axis, int] = {}  # where each stands, from the end
        self._counted: list[set[str]] = []  # the tensors whose width the formula reads as a number
        self._labels: Labels = {}
        self.pieces: dict[str, int] = {}

    def flattened(self, program: Program, stores: Sequence[Store]) -> tuple[Program, dict[Node, Node]]:
        """With its attributes. The formula's own numbers are the first, whether or not it reads them."""
        self._depths, self._labels = {}, dict(program.labels) | self._labels
        numbers = {_attribute(name): parameter(name, FLOAT64) for name in self._formula.scalars}
        places = [self._place(store.place) for store in stores]
        values = [_unrounded(store) for store in stores]
        known: dict[Node, Node] = {}
        for node in walk(values, lambda node: () if node.is_load or _is_worked_out(node) else node.operands):
            if _is_worked_out(node) or node.operation == "parameter":
                name = node.detail if node.operation == "parameter" else f"number {len(numbers)}"
                numbers.setdefault(_attribute(name), node)
                known[node] = _attribute(name) > 0 if node.dtype is BOOL else _attribute(name)
            else:
                known[node] = self._flat(node, [known[item] for item in node.operands if not node.is_load], program)
        # A mean and its inverse root are told by a divisor that the host knows, so they are named while there is one.
        labels = {flat: noun(node, {}) for node, flat in known.items() if node.operation in ("divide", "rsqrt")}
        labels |= {known[node]: label for node, label in self._labels.items() if node in known}
        flat = (
            Store(place, cast(known[value], FLOAT32), tuple(axis for axis in (ROW, COLUMN) if axis in place.axes))
            for place, value in zip(places, values, strict=True)
        )
        return Program(tuple(flat), labels), numbers

    def gradients(self) -> Iterator[Store]:
        """One for each piece of each tensor."""
        self._labels = dict(self._variant.backward.labels)
        stores, substitute = self._variant.backward.stores, Substitution(self._labels)
        if any(store.buffer.role != "gradient" for store in stores):
            raise Obstacle(_REARRANGES)
        found = {store.buffer.name: store for store in stores}
        for name in self._formula.tensors:
            store, count = found.get(name), self.pieces.setdefault(name, 1)
            if store is None:
                zeros = Buffer(name, FLOAT32, (ONE,), "gradient")
                yield Store(load(zeros, [0]), constant(0), ())
            elif count == 1:
                yield store
            else:
                *outer, whole = store.axes
                part = fresh_axis(whole.size // count, outer)
                for piece in range(count):
                    yield store.mapped(partial(substitute, positions={whole: part.size * piece + part}))

    def spanning(self, forward: Program) -> list[tuple[str, ...]]:
        """A narrower reduction or result would count its elements several times."""
        whole = [store.value for store in forward.stores if COLUMN in store.axes]
        found = []
        for root in [*(node.operands[0] for node in forward.nodes if node.is_reduction), *whole]:
            nodes = walk_along([root], COLUMN)
            found.append({node.detail.name for node in nodes if node.is_load and COLUMN in node.axes})
        found += [{name} for name, count in self.pieces.items() if count > 1]
        found += [names for names in self._counted if not any(other <= names for other in found)]
        if not all(found):
            raise Obstacle(_REARRANGES)
        return _in_order(found, self._formula)

    def check_sizes(self) -> None:
        """Declared sizes must broadcast to those of every result, or the operator could serve hardly any call."""
        trace = self._variant.trace
        open_sizes = {
            *map(Symbol, trace.measures),
            *(Symbol(name) for names in trace.groups.values() for name in names),
        }

        def declared(value: Value, pieces: int = 1) -> set[tuple[int, Index]]:
            sizes = [item.size for item in reversed(value.explicit)]
            found = ((depth, size // pieces if depth == 1 else size) for depth, size in enumerate(sizes, 1))
            return {(depth, size) for depth, size in found if size != ONE and open_sizes.isdisjoint(size.atoms)}

        tensors = self._variant.tensors
        common = {item for name, value in tensors.items() for item in declared(value, self.pieces.get(name, 1))}
        rank = max(len(value.explicit) for value in tensors.values())
        for result in self._variant.results:
            is_per_row = any(item.size == ONE for item in result.explicit[-1:])
            wanted = {(depth, size) for depth, size in common if depth > 1 or not is_per_row}
            if (
                declared(result) != wanted
                or len(dict(common)) < len(common)
                or (len(result.explicit) != rank and not result.hidden)
            ):
                raise Obstacle(Phrase("has a result whose shape is not the one that all its tensors broadcast to"))

    def _flat(self, node: Node, operands: Sequence[Node], program: Program) -> Node:
        match node.operation:
            case "load":
                values = self._place(node)
                return cast(values, BOOL) if node.dtype is BOOL else values
            case "constant":
                return node if node.dtype is BOOL else constant(node.detail)
            case "index":
                return self._size(node.detail)
            case "cast":
                return cast(operands[0], FLOAT32)
            case name if name in ON_MASKS:
                return cast(apply(ON_MASKS[name], *(cast(item, BOOL) for item in operands)), FLOAT32)
            case _ if node.is_reduction:
                return self._reduced(node, operands[0], is_gradient=program is not self._variant.forward)
            case "add" if program is not self._variant.forward and constant(0) in operands:
                return operands[operands[0] is constant(0)]
        return apply("divide" if node.operation == "exact_divide" else node.operation, *operands)

    def _reduced(self, node: Node, values: Node, is_gradient: bool) -> Node:
        leading = {index(Symbol(name)) for names in self._variant.trace.groups.values() for name in names}
        is_column = self._depths.get(node.detail, 1) == 1 and node.detail.size not in leading
        if is_gradient and not (is_column and self._reduces):
            return values  # a gradient is linear in such a sum, so the operator can take it last
        if not is_column:
            raise Obstacle(Phrase("reduces along another dimension than the last"))
        self._size(node.detail.size)
        return reduction(node.operation, cast(values, FLOAT32), COLUMN)

    def _place(self, node: Node) -> Node:
        """A load or a store's place, in the matrix."""
        buffer, piece, count = node.detail, 0, 1
        for depth, (at, size) in enumerate(zip(reversed(node.positions), reversed(buffer.sizes), strict=True), 1):
            if (at, size) == (ZERO, ONE):
                continue
            if len(at.axes) != 1:
                raise Obstacle(_REARRANGES)
            (axis,) = at.axes
            start, size, step = (item.replace(self._twins.get) for item in (at - axis, size, axis.size))
            part, parts = (start // step).constant or 0, (size // step).constant or 0
            is_whole = (start, size) == (step * part, step * parts) and 0 <= part < parts
            may_be_cut = depth == 1 and buffer.role in ("argument", "gradient")
            if not is_whole or self._depths.setdefault(axis, depth) != depth or not (parts == 1 or may_be_cut):
                raise Obstacle(_REARRANGES)
            piece, count = (part, parts) if depth == 1 else (piece, count)
        if buffer.role == "argument" and self.pieces.setdefault(buffer.name, count) != count:
            raise Obstacle(_REARRANGES)
        is_narrow = buffer.sizes[-1:] in ((), (ONE,))
        if buffer.role == "result" and is_narrow and not self._reduces:
            raise Obstacle(_REARRANGES)
        if is_narrow and self._reduces and buffer.role == "argument" and buffer.dtype is not BOOL:
            raise Obstacle(Phrase("reduces, and declares `{name}` without columns", name=buffer.name))
        if is_narrow and buffer.role in ("result", "incoming"):
            return load(Buffer(buffer.name, FLOAT32, (ROW.size, ONE), buffer.role), [ROW, 0])
        matrix = Buffer(buffer.name, FLOAT32, (ROW.size, COLUMN.size * count), buffer.role)
        return load(matrix, [ROW, COLUMN.size * piece + COLUMN])

    def _size(self, size: Index) -> Node:
        """As a number, in the calls that the operator serves."""
        if size.constant is not None:
            return constant(size.constant)
        measure = self._variant.trace.measures.get(size.atom.name) if isinstance(size.atom, Symbol) else None
        if measure and all(place == -1 for _, place in measure.sources):
            names = {name for name, _ in measure.sources}
            if measure.whole:  # how often a reduction would count each element
                return constant(1)
            if measure.divisor == 1 and any(self.pieces.get(name, 1) > 1 for name in names):
                raise Obstacle(_REARRANGES)
            self._counted.append(names)
            return WIDTH
        tensors = self._variant.tensors.items()
        widths = {name: value.dimensions[-1].size for name, value in tensors if value.explicit}
        if names := {name for name, width in widths.items() if width == size * self.pieces.get(name, 1)}:
            self._counted.append(names)
            return WIDTH
        raise Obstacle(
            Phrase("depends on positions, as `cat` and `arange` do, or on the size of another dimension than the last")
        )


def _twins(requirements: Iterable[Requirement]) -> dict[Atom, Index]:
    """One name for the sizes that every call has equal."""
    twins: dict[Atom, Index] = {}
    for item in (item for item in requirements if item.is_equality):
        old, new = (side.replace(twins.get) for side in (item.lower, item.upper))
        if isinstance(old.atom, Symbol) and isinstance(new.atom, Symbol):
            twins = {atom: new if size == old else size for atom, size in twins.items()} | {old.atom: new}
    return twins


def _attribute(name: str) -> Node:
    """The cast tells an expansion that one number holds for the whole call."""
    return cast(parameter(name, FLOAT64), FLOAT32)


def _is_worked_out(node: Node) -> bool:
    """Whether the host has to compute it. In float32, `1 - 0.999` has five good digits."""
    if not node.is_host or node.operation in ("constant", "parameter", "cast", "negate"):
        return False
    nodes = walk([node])
    return any(item.operation in ("parameter", "rounded", "limit") for item in nodes) and all(
        item.operation != "index" for item in nodes
    )


def _unrounded(store: Store) -> Node:
    """The operator rounds as it stores."""
    value = store.value
    return value.operands[0] if value.operation == "cast" and value.dtype is store.buffer.dtype else value


def _integer_capable(program: Program) -> Iterator[frozenset[str]]:
    """For each step that a call may make one of integers, the tensors that decide."""

    def deciding(*dtypes: Dtype) -> Iterator[frozenset[str]]:
        if all(dtype.is_either for dtype in dtypes):
            yield frozenset[str]().union(*(dtype.arguments for dtype in dtypes))

    for node in program.nodes:
        values = node.operands[1:] if node.operation == "where" else node.operands
        if node.operation == "cast" and values[0].dtype.is_floating:
            yield from deciding(node.dtype)
        elif values and not node.is_load and node.operation != "cast":
            yield from deciding(*(operand.dtype for operand in values))
    for store in program.stores:
        yield from deciding(store.buffer.dtype)


def _least(sets: Iterable[frozenset[str]], formula: Formula) -> list[tuple[str, ...]]:
    """Without those that hold another."""
    found = list(dict.fromkeys(sets))
    return _in_order([names for names in found if not any(other < names for other in found)], formula)


def _in_order(sets: Iterable[set[str] | frozenset[str]], formula: Formula) -> list[tuple[str, ...]]:
    return list(dict.fromkeys(tuple(name for name in formula.tensors if name in names) for names in sets))
