"""A program as a list of launches. Effects over the same rows share one, unless one has to wait for another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from opgen.ir.index import Axis
from opgen.ir.node import Buffer, Labels, Node, depths_of, load, outermost_binders, walk
from opgen.ir.printer import noun
from opgen.ir.program import (
    Effect,
    Fusable,
    IndexCheck,
    Product,
    Program,
    Scatter,
    Sort,
    Store,
    buffers_of,
    memory_order,
    reads_of,
    sizes_of,
    whole,
)
from opgen.ir.rewriting import with_nodes
from opgen.naming import Scope
from opgen.schedule.hazards import overwrites, racing_loads, reads_in, stale_loads, waits_for, writes_in, writes_last
from opgen.schedule.linearity import with_early_sums
from opgen.schedule.nests import Launch, Nest, Space, as_summed, is_summed, misfits, space_of, summed_parts
from opgen.schedule.sameness import Placed, compared_twice, in_each_effect

# A long row is read once for each level of nested reductions, and each pass computes the earlier values again.
_DEEPEST_NEST = 12


class Scheduler:
    def __init__(self, program: Program, tall: bool = False, strides: bool = True, holds: bool = False) -> None:
        """The flags say what a language's tiles can do, as `nests.py` has it."""
        self._tall, self._strides, self._holds = tall, strides, holds
        self.labels: Labels = dict(program.labels)
        self._program = program
        buffers = buffers_of(program.effects)
        self.scope = Scope([buffer.name for buffer in buffers])
        self._dimensions = {size for item in buffers if item.role in ("argument", "gradient") for size in item.sizes}
        self._loads: dict[Node, Node] = {}
        self._placed: list[Placed] = []
        self._saved = {store.value: store for store in program.stores if _saves_as_it_is(store)}

    def launches(self) -> list[Launch]:
        effects, apart = list(self._program.effects), _deep_cuts(self._program.roots)
        while True:
            names = deepcopy(self.scope)
            launches = self._grouped(effects, apart)
            if twice := compared_twice(self._placed, in_each_effect) - apart:
                self.scope, apart = names, apart | twice
            elif stale := next(stale_loads(launches), None):
                effects = self._with_snapshot(effects, stale)
            else:
                return launches

    def launches_of(self, stores: Sequence[Store]) -> list[Launch]:
        """Of stores that a schedule adds."""
        return self._grouped(stores, set())

    def summable(self, nest: Nest) -> list[Store]:
        """The stores that the launch may add up as it goes. A tensor can shrink only if nothing else writes it."""
        writers = Counter(self._program.written)
        stores = [store for store in nest.stores if nest.may_sum(store, self._tall)]
        return [store for store in stores if is_summed(store) or writers[store.buffer] < 2]

    def in_two(self, nest: Nest) -> list[Launch]:
        """The nest with each row's values kept in memory, so that what follows may take any tile."""
        nest, holds = with_early_sums(nest, self.labels), set[Node]()
        for node in nest.nodes:
            if (node.bound and not nest.is_serial(node)) or not holds.isdisjoint(node.operands):
                holds.add(node)

        def is_kept(node: Node) -> bool:
            return (
                node in holds
                and node.operation != "index"
                and (node.axes <= set(nest.outer) or node.bound is not None)
                and not nest.is_serial(node)
            )

        kept = filter(is_kept, walk(nest.roots, lambda node: () if is_kept(node) else node.operands))
        return self._grouped(nest.effects, set(kept), is_shallow=True)

    def _grouped(self, effects: Iterable[Effect], apart: set[Node], is_shallow: bool = False) -> list[Launch]:
        """With `is_shallow`, only the given effects read what is `apart` from memory."""
        self._loads, self._placed = {}, []
        placed: list[tuple[Effect, Space | None]] = []
        for effect in writes_last(effects):
            if not isinstance(effect, Fusable):
                placed.append((effect, None))
            elif not any(self._saved.get(node) is effect for node in self._loads):
                self._place(effect, apart, placed, is_shallow)
        launches: list[Launch] = []
        checks = [item for item in placed if isinstance(item[0], IndexCheck) and not outermost_binders(item[0].nodes)]
        for effect, space in [*(item for item in placed if item not in checks), *checks]:
            _join(launches, effect, space, not is_shallow)
        return launches

    def _place(
        self, root: Fusable, apart: set[Node], placed: list[tuple[Effect, Space | None]], is_shallow: bool
    ) -> None:
        # What is saved is the temporary of its value too, whether it or a reader comes first.
        value = root.nodes[-1]
        stack = [(self._temporary(value), value) if self._saved.get(value) is root else (root, None)]
        parts = summed_parts(root, self._dimensions) if self._tall else set()
        while stack:
            effect, own = stack[-1]
            hidden = set() if is_shallow and own else apart - {own}
            effect = as_summed(effect, self._tall, effect.nodes[-1] in parts)
            hidden = hidden if own else hidden | parts
            space = space_of(effect, hidden, self._tall, self._strides)
            found = list(dict.fromkeys(misfits(effect, space, hidden, self._tall, self._holds)))
            if missing := [node for node in found if node not in self._loads]:
                stack.append((self._temporary(missing[0]), missing[0]))
                continue
            stack.pop()
            self._placed.append(Placed(effect, found, own))
            placed.append((replaced(effect, {node: self._loads[node] for node in found}, self.labels), space))

    def _temporary(self, node: Node) -> Store:
        """What is saved for the backward is in memory anyway."""
        if store := self._saved.get(node):
            self._loads[node] = store.place
            return store
        axes = memory_order(node.axes, [node])
        buffer = Buffer(self.scope.claim(noun(node, self.labels)), node.dtype, sizes_of(axes))
        self._loads[node] = whole(buffer, axes)
        return Store(self._loads[node], node, axes)

    def _with_snapshot(self, effects: Sequence[Effect], stale: Node) -> list[Effect]:
        """What a load needs of an argument is put aside before the argument is written."""
        buffer = stale.detail
        place = next(
            at for at, effect in enumerate(effects) if any(overwrites(item, buffer) for item in writes_in(effect))
        )
        later = {item.name for effect in effects[place:] for item in writes_in(effect) if item.role != "argument"}
        sources = [node.detail for node in walk(stale.operands) if node.is_load]
        if all(source.name not in later and not source.version for source in sources):
            copy = self._temporary(stale)
            replacement = copy.place
        else:
            axes = [Axis(size, ordinal) for ordinal, size in enumerate(buffer.sizes)]
            copy = self._temporary(whole(buffer, axes))
            copy = Store(whole(replace(copy.buffer, sizes=buffer.sizes), axes), copy.value, tuple(axes))
            replacement = load(copy.buffer, stale.positions)
        self._loads = {}
        rest = [
            replaced(item, {stale: replacement}, self.labels) if isinstance(item, Fusable) else item
            for item in effects[place:]
        ]
        return [*effects[:place], copy, *rest]


def replaced(effect: Fusable, loads: dict[Node, Node], labels: Labels) -> Fusable:
    if not loads:
        return effect
    return effect.mapped(with_nodes(effect.nodes, loads, labels).__getitem__)


def _saves_as_it_is(store: Store) -> bool:
    """Whether it can stand for a temporary of its value, which it neither repeats nor rounds."""
    buffer, value = store.buffer, store.value
    return buffer.role == "saved" and store.place.axes == value.axes and buffer.dtype is value.dtype


def _deep_cuts(roots: Sequence[Node]) -> set[Node]:
    depths, cuts = depths_of(roots), set[Node]()
    for node, depth in depths.items():
        stage = max(depth - 1, 0) // _DEEPEST_NEST
        cuts.update(item for item in node.operands if depths[item] and (depths[item] - 1) // _DEEPEST_NEST < stage)
    return {node for node in cuts if node.operation != "index"}


def _join(launches: list[Launch], effect: Effect, space: Space | None, mixes: bool) -> None:
    """With `mixes`, what reads whole rows may share a launch with what does not."""
    first = next((place for place in range(len(launches), 0, -1) if waits_for(effect, launches[place - 1])), 0)
    for written in (buffer for buffer in writes_in(effect) if buffer.role == "argument"):
        readers = [at for at, item in enumerate(launches) if any(overwrites(written, read) for read in reads_in(item))]
        first = max([first, *readers])
    if isinstance(effect, Sort | Scatter | Product):
        launches.append(effect)
        return
    assert space
    for place, nest in enumerate(launches[first:], first):
        if isinstance(nest, Nest) and _suits(nest, effect, space, mixes):
            launches[place] = Nest(nest.outer, [*nest.effects, effect])
            return
    # A check that comes late must not find an argument changed.
    writers = [
        at
        for at, item in enumerate(launches)
        if any(overwrites(a, b) for a in writes_in(item) for b in reads_of(effect))
    ]
    place = max(first, min(writers)) if writers and isinstance(effect, IndexCheck) else len(launches)
    launches.insert(place, Nest(space.outer, [effect]))


def _suits(nest: Nest, effect: Fusable, space: Space, mixes: bool) -> bool:
    own, joined = Nest(space.outer, [effect]), Nest(nest.outer, [*nest.effects, effect])
    if isinstance(effect, IndexCheck) and not outermost_binders(effect.nodes):
        fits = any(set(effect.axes) <= {*nest.outer, lane} for lane in (None, *nest.lanes))
    elif nest.outer != space.outer or not (mixes or bool(nest.binders) == bool(own.binders)):
        fits = False
    else:
        # Only a launch whose programs own whole rows can have several lanes, or store a value of the row.
        fits = bool(nest.binders and own.binders) or (
            bool(joined.binders) and len(joined.lanes) == max(len(nest.lanes), len(own.lanes))
        )
        fits = fits or (own.lanes == nest.lanes and not joined.binders)
    return fits and set(racing_loads(joined)) <= {*racing_loads(nest), *racing_loads(own)}
