"""A reduction over rows whose terms pick from those rows, as the mean of a cross entropy does.

Left alone, the launch that adds them up would pick them, on one core. The one that reads the rows has them at hand.
"""

from opgen.ir.node import Buffer, Node, walk
from opgen.ir.program import Effect, Program, Store, memory_order, sizes_of, whole
from opgen.naming import Scope
from opgen.schedule.launches import Scheduler, replaced


def with_stored_summands(program: Program) -> Program:
    """Each such term goes through a temporary, if that takes no more launches."""
    scope = Scope(effect.buffer.name for effect in program.effects if hasattr(effect, "buffer"))
    effects, labels = list[Effect](), dict(program.labels)
    for effect in program.effects:
        if not isinstance(effect, Store):
            effects.append(effect)
            continue
        outermost = walk(effect.nodes, lambda node: () if node.bound else node.operands)
        terms = dict.fromkeys(_term(node) for node in outermost if node.is_reduction and not node.axes)
        stores = [_stored(term, scope.claim("terms")) for term in terms if _picks_and_reduces(term)]
        effects += [*stores, replaced(effect, {store.value: store.place for store in stores}, labels)]
    if len(effects) == len(program.effects):
        return program
    return min(Program(tuple(effects), labels), program, key=lambda item: len(Scheduler(item).launches()))


def _term(node: Node) -> Node:
    while node.is_reduction:
        node = node.operands[0]
    return node


def _picks_and_reduces(term: Node) -> bool:
    of_rows = [node for node in walk([term]) if node.axes == term.axes]
    picks = any(node.operation == "index" and node.operands for node in of_rows)
    return term.dtype.is_floating and picks and any(node.is_reduction for node in of_rows)


def _stored(term: Node, name: str) -> Store:
    axes = memory_order(term.axes, [term])
    return Store(whole(Buffer(name, term.dtype, sizes_of(axes)), axes), term, axes)
