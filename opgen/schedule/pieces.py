"""Stores cut along their seams, so that a `cat` is one store for each piece and a reshape needs no division."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from opgen.ir.dtypes import FLOAT32
from opgen.ir.index import ONE, ZERO, Axis, Derived, Index, fresh_axis, index, is_within
from opgen.ir.node import FALSE, Node, apply, cast, constant, reduction, uncast, walk, walk_along
from opgen.ir.program import Effect, Program, Store
from opgen.ir.rewriting import Substitution

_MOST_PIECES = 16
_SHORT_AXIS = 8


def in_pieces(program: Program) -> Program:
    labels, effects = dict(program.labels), list[Effect]()
    substitute = Substitution(labels)
    for effect in program.effects:
        effects += _cut(effect, substitute) if isinstance(effect, Store) else [effect]
    return _without_needless_casts(Program(tuple(effects), labels))


def first_as_sample(node: Node) -> Node:
    """A rule for a language that can read a row's first element on its own."""
    if node.operation != "sample":
        return node
    if node.detail in _ordered_axes(node.operands):
        return reduction("amax", node.operands[0], node.detail)
    return Substitution({})(node.operands[0], {node.detail: ZERO})


def _ordered_axes(roots: Sequence[Node]) -> set[Axis]:
    """Those along which a scan or a ranking gives its values, which no piece can take a part of."""
    return {node.order for node in walk(roots) if node.order}


def _cut(store: Store, substitute: Substitution) -> list[Store]:
    done, waiting = list[Store](), [store]
    while waiting:
        store = waiting.pop()
        parts = next(_ways(store), None) if len(done) + len(waiting) < _MOST_PIECES else None
        if parts is None:
            done += [] if _changes_nothing(store) else [store]
            continue
        for axis, at, axes in reversed(parts):
            moved = store.mapped(partial(substitute, positions={axis: at}))
            place = store.axes.index(axis)
            waiting.append(replace(moved, axes=(*store.axes[:place], *axes, *store.axes[place + 1 :])))
    return done


def _changes_nothing(store: Store) -> bool:
    value = store.value
    is_same = value.is_load and value.detail.role == "argument" and value.operands == store.place.operands
    return store.mask is FALSE or (is_same and replace(value.detail, version=store.buffer.version) == store.buffer)


def _ways(store: Store) -> Iterator[list[tuple[Axis, Index, list[Axis]]]]:
    """Each part replaces an axis by an expression in new axes."""
    for axis in (axis for axis in store.axes if axis not in _ordered_axes(store.nodes)):
        others = [other for other in store.axes if other != axis]
        nodes = walk_along(store.nodes, axis)
        for inner in _factors(axis, nodes):
            outer = fresh_axis(axis.size // inner, others)
            axes = [item for item in (outer, fresh_axis(inner, [*others, outer])) if item.size != ONE]
            if len(axes) == 2:
                yield [(axis, index(axes[0]) * inner + axes[1], axes)]
        for seam in _seams(axis, nodes):
            # A seam such as `n // 2` would part sizes that are equal in most calls, and so cost a launch.
            is_plain = store.buffer.role == "argument" or not any(isinstance(atom, Derived) for atom in seam.atoms)
            if is_plain and seam not in (ZERO, axis.size) and is_within(seam, axis.size + 1):
                yield [_part(axis, ZERO, seam, others), _part(axis, seam, axis.size - seam, others)]


def _part(axis: Axis, start: Index, size: Index, others: Sequence[Axis]) -> tuple[Axis, Index, list[Axis]]:
    new = fresh_axis(size, others)
    return (axis, start, []) if size == ONE else (axis, start + new, [new])


def _factors(axis: Axis, nodes: Sequence[Node]) -> Iterator[Index]:
    for atom in (atom for node in nodes if node.operation == "index" for atom in node.detail.atoms):
        divides = isinstance(atom, Derived) and atom.operation != "min" and (atom.left - axis).constant is not None
        if divides and axis.size // atom.right * atom.right == axis.size:
            yield atom.right


def _seams(axis: Axis, nodes: Sequence[Node]) -> Iterator[Index]:
    """The positions at which a comparison of positions changes."""
    for node in nodes:
        if node.operation in ("less", "equal") and all(operand.operation == "index" for operand in node.operands):
            gap = node.operands[1].detail - node.operands[0].detail
            for seam in (gap + axis, index(axis) - gap + (node.operation == "less")):
                if not seam.axes and (node.operation == "less" or 0 < (axis.size.constant or 0) <= _SHORT_AXIS):
                    yield from [seam] if node.operation == "less" else [seam, seam + 1]


def _without_needless_casts(program: Program) -> Program:
    """A tensor that may be an integer goes straight to float32 if nothing needs it exact."""
    needed = {operand for node in program.nodes if not _is_widening(node) for operand in node.operands}
    needed.update(program.roots)
    is_backward = any(store.buffer.role == "gradient" for store in program.stores)
    exact = {uncast(node).detail for node in needed if _holds_a_load(node)}

    def rule(node: Node) -> Node:
        if _is_widening(node) and _holds_a_load(node.operands[0]) and uncast(node).detail not in exact:
            return cast(node.operands[0].operands[0], FLOAT32)
        return _tidied(node) if is_backward else node

    return program.rewritten(rule)


def _tidied(node: Node) -> Node:
    """A gradient adds no zeros, and its signs move outwards until a subtraction takes them."""
    match node:
        case Node("add", [left, right]) if constant(0) in (left, right):
            return right if left is constant(0) else left
        case Node("add", [left, Node("negate", [right])]) | Node("add", [Node("negate", [right]), left]):
            return left - right
        case Node("multiply" | "divide", [Node("negate", [left]), right]) if left.axes >= right.axes:
            return -apply(node.operation, left, right)
        case Node("sum", [Node("negate", [values])]):
            return -reduction("sum", values, node.detail)
    return node


def _holds_a_load(node: Node) -> bool:
    return node.operation == "cast" and node.dtype.rule == "held" and node.operands[0].is_load


def _is_widening(node: Node) -> bool:
    return node.operation == "cast" and node.dtype is FLOAT32
