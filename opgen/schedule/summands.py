"""A reduction over rows whose terms pick from those rows, as the mean of a cross entropy does.

Left alone, the launch that adds them up would pick them, on one core. The one that reads the rows has them at hand.
"""

from opgen.ir.dtypes import BOOL
from opgen.ir.index import ONE, Axis, fresh_axis
from opgen.ir.node import Buffer, Node, load, outermost_binders, walk
from opgen.ir.program import Effect, Program, Store, memory_order, roots_of, sizes_of, whole
from opgen.naming import Scope
from opgen.schedule.launches import Scheduler, replaced


def with_stored_summands(program: Program) -> Program:
    """Each such term goes through a temporary, if that takes no more launches."""
    scope = Scope(buffer.name for buffer in program.written)
    effects, labels = list[Effect](), dict(program.labels)
    for effect in program.effects:
        if not isinstance(effect, Store):
            effects.append(effect)
            continue
        outermost = outermost_binders(effect.nodes)
        terms = dict.fromkeys(_term(node) for node in outermost if node.is_reduction and not node.axes)
        stores = [_stored(term, scope.claim("terms")) for term in terms if _picks_and_reduces(term)]
        effects += [*stores, replaced(effect, {store.value: store.place for store in stores}, labels)]
    if len(effects) == len(program.effects):
        return program
    return min(Program(tuple(effects), labels), program, key=lambda item: len(Scheduler(item).launches()))


def with_running_sums(program: Program) -> Program:
    """The launch that reads the rows adds such terms up as it goes, and with them the other sums over those rows."""
    stores = (store for store in program.stores if not store.axes)
    outermost = outermost_binders(roots_of(stores))
    sums = [node for node in outermost if not node.axes and _is_plain_sum(node)]
    rows = {_term(node).axes for node in sums if _picks_and_reduces(_term(node))}
    scope = Scope(buffer.name for buffer in program.written)
    effects, labels, loads = list[Effect](), dict(program.labels), dict[Node, Node]()
    for effect in program.effects:
        for node in walk(effect.nodes) if rows and isinstance(effect, Store) else ():
            if node in sums and _term(node).axes in rows and node not in loads:
                axes = memory_order(_term(node).axes, [node])
                unit, buffer = fresh_axis(ONE, axes), Buffer(scope.claim("total"), node.dtype, (ONE,))
                effects.append(Store(whole(buffer, [unit]), _term(node), (*axes, unit)))
                loads[node] = load(buffer, [0])
        effects.append(replaced(effect, loads, labels) if isinstance(effect, Store) else effect)
    return Program(tuple(effects), labels) if loads else program


def _is_plain_sum(node: Node) -> bool:
    """Whether it has nothing but sums round its term, each along an axis of that. Integers must be a count."""
    term, axes = node, set[Axis]()
    while term.operation == "sum":
        term, axes = term.operands[0], {*axes, term.detail}
    is_count = term.operation == "cast" and term.operands[0].dtype is BOOL
    return bool(axes) and term is _term(node) and term.axes == axes and (term.dtype.is_floating or is_count)


def _term(node: Node) -> Node:
    while node.is_reduction:
        node = node.operands[0]
    return node


def _picks_and_reduces(term: Node) -> bool:
    of_rows = [node for node in walk([term]) if node.axes == term.axes]
    picks = any(node.is_gathered for node in of_rows)
    return term.dtype.is_floating and picks and any(node.is_reduction for node in of_rows)


def _stored(term: Node, name: str) -> Store:
    axes = memory_order(term.axes, [term])
    return Store(whole(Buffer(name, term.dtype, sizes_of(axes)), axes), term, axes)
