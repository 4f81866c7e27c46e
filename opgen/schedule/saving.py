"""What a forward keeps for its backward: the reductions and rankings that both compute, where that pays.

It does if the backward then needs fewer launches, or fewer passes over a row, as that of a layer norm does. What shares
a pass with a reduction of the backward's own costs nothing to compute again.
"""

from collections import Counter
from dataclasses import dataclass

from opgen.ir.node import Buffer, Node, load, walk
from opgen.ir.printer import noun
from opgen.ir.program import Fusable, Program, Store, memory_order, sizes_of, whole, writes_of
from opgen.naming import Scope
from opgen.schedule.launches import Scheduler, replaced
from opgen.schedule.linearity import with_early_sums
from opgen.schedule.loops import in_passes
from opgen.schedule.nests import Launch, Nest
from opgen.schedule.sameness import Placed, as_they_stand, compared_twice, in_each_effect


@dataclass(frozen=True)
class Saving:
    buffers: tuple[Buffer, ...]
    forward: Program  # that also stores them
    backward: Program  # that loads them


def find_saving(forward: Program, backward: Program, tall: bool = False, rows: bool = True) -> Saving | None:
    """Without `rows`, it keeps only single numbers."""
    shared = {node for node in forward.nodes if node.is_reduction or node.operation == "top"}
    shared = {node for node in shared if rows or not node.axes}
    bare, finished = (_reached(backward, ends) for ends in (shared, _with_finished(forward, shared)))
    is_as_lean = rows and finished != bare and len(finished) <= len(bare)  # each is a buffer to allocate and load
    if is_as_lean and (saving := _saving(forward, backward, finished, tall)):
        return saving
    return _saving(forward, backward, bare, tall) if bare else None


def _with_finished(forward: Program, reductions: set[Node]) -> set[Node]:
    """And what follows from them for a row, such as a mean, which each tile of the backward would work out again."""
    found = set(reductions)
    for node in forward.nodes:
        is_pointwise = not (node.is_load or node.bound or node.operation == "index")
        if is_pointwise and any(item in found and not item.order and item.axes == node.axes for item in node.operands):
            found.add(node)
    return found


def _reached(backward: Program, ends: set[Node]) -> list[Node]:
    return [node for node in walk(backward.roots, lambda node: () if node in ends else node.operands) if node in ends]


def _saving(forward: Program, backward: Program, nodes: list[Node], tall: bool) -> Saving | None:
    scope, stores = Scope(), list[Store]()
    # In the forward's order, so that its kernel stores `total_2` to a buffer of that name.
    names = {node: scope.claim(noun(node, forward.labels)) for node in forward.nodes if node in nodes}
    for node in nodes:
        axes = memory_order(node.axes, [node])
        axes = (*(axis for axis in axes if axis != node.order), *filter(None, [node.order]))
        buffer = Buffer(names[node], node.dtype, sizes_of(axes), "saved")
        stores.append(Store(whole(buffer, axes), node, axes))
    saving = Saving(
        tuple(store.buffer for store in stores),
        Program((*forward.effects, *stores), forward.labels),
        _loading(backward, stores),
    )
    costs = [_cost(program, tall) for program in (saving.backward, backward, saving.forward, forward)]
    pays = costs[0] < costs[1] and costs[2] == costs[3]
    return saving if pays and not _meets_its_own_parts(stores, backward) else None


def _meets_its_own_parts(stores: list[Store], backward: Program) -> bool:
    """The forward's largest running sum may equal none of those that the backward works out again."""
    kept = {store.value for store in stores}
    # The backward as it was, since behind a load it would have no node in common with the forward.
    placed = [Placed(store, (), store.value) for store in stores]
    placed += [item._replace(loaded=kept) for item in as_they_stand(backward.effects)]
    return bool(compared_twice(placed, lambda node, effect: in_each_effect(node, effect < len(stores))))


def _loading(backward: Program, stores: list[Store]) -> Program:
    """A temporary that would only be a copy of a saved buffer is that buffer."""
    loads, labels = {store.value: store.place for store in stores}, dict(backward.labels)
    effects = (replaced(item, loads, labels) if isinstance(item, Fusable) else item for item in backward.effects)
    program = Program(tuple(effects), labels)
    writes = Counter(buffer for effect in program.effects for buffer in writes_of(effect))
    copies = {
        store.buffer: store.value.detail
        for store in program.stores
        if store.buffer.role == "temporary"
        and writes[store.buffer] == 1
        and store.value in loads.values()
        and store.buffer.sizes == store.value.detail.sizes
        and store.value.operands == store.place.operands
    }
    return program.rewritten(
        lambda node: load(copies[node.detail], node.positions) if node.is_load and node.detail in copies else node
    ).pruned()


def _cost(program: Program, tall: bool) -> int:
    return sum(1 + _reducing_passes(launch) for launch in Scheduler(program, tall).launches())


def _reducing_passes(launch: Launch) -> int:
    if not (isinstance(launch, Nest) and launch.binders):
        return 0
    return max(sum(bool(loop.accumulated) for loop in in_passes(with_early_sums(launch, {})).passes), 1)
