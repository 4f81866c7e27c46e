"""A value that a view reads at other positions is worked out there again. These go through memory instead:

- a reduction that every element of its group would repeat;
- a rounded value that meets itself in a comparison, as in `p >= p.topk(k).values[..., -1:]`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from opgen.ir.index import Derived, Index, Loaded, rejoined
from opgen.ir.node import Buffer, Node, load, loads_of, position, walk, where, within
from opgen.ir.printer import noun
from opgen.ir.program import Effect, Fusable, Program, Store, buffers_of, memory_order, sizes_of, whole
from opgen.ir.rewriting import Copy, rewrite, with_nodes
from opgen.naming import Scope
from opgen.schedule.facts import Facts, facts_of, is_surely_within
from opgen.schedule.groups import Equalities, cuts, quotients
from opgen.schedule.sameness import Version, as_they_stand, compared_twice


def with_stored_originals(
    program: Program, equal: Equalities, may_differ: Callable[[Node], bool], word: str
) -> Program:
    """`may_differ` says which values a language can round in two ways.

    `word` starts the names of new buffers, so that a forward's are never taken for its backward's.
    """
    return _Originals(program, equal, word).stored(may_differ) if program.copies or equal else program


class _Originals:
    def __init__(self, program: Program, equal: Equalities, word: str) -> None:
        self._program, self._equal, self._word, self._labels = program, equal, word, dict(program.labels)
        self._scope = Scope([buffer.name for buffer in buffers_of(program.effects)])
        self._effects: list[Effect] = []
        self._wanted: set[Node] = set()
        self._stores: dict[Node, Store] = {}

    def stored(self, may_differ: Callable[[Node], bool]) -> Program:
        def version(node: Node, store: object) -> Version:
            may_be_cut = any(axis.size in self._equal for axis in node.axes)  # which gives that store its own copy
            return self._source(node).original, (node, store if may_be_cut else None)

        def versions(node: Node, effect: int) -> Iterator[Version]:
            yield from [version(node, effect)] if may_differ(node) else []
            if (original := self._source(node).original) in self._wanted:  # a load then has the original's values
                yield from (version(part, original) for part in walk([original]) if may_differ(part))

        placed = as_they_stand(self._program.effects)
        self._want(original for item in placed for original in self._repeated(item.effect))
        while self._want(compared_twice(placed, versions)):
            pass
        if not self._wanted:
            return self._program
        for effect in self._program.effects:
            self._effects.append(self._reading(effect) if isinstance(effect, Fusable) else effect)
        return Program(tuple(self._effects), self._labels)

    def _want(self, originals: Iterable[Node]) -> bool:
        """Whether any is new. A product has schedules of its own."""
        new = {node for node in set(originals) - self._wanted if all(item.operation != "dot" for item in walk([node]))}
        self._wanted |= new
        return bool(new)

    def _source(self, node: Node) -> Copy:
        """An original cannot stand for a copy that does without one of its buffers, which may never be written."""
        if copy := self._program.copies.get(node):
            needed = loads_of([copy.original, *map(position, copy.positions.values())])
            if {item.detail for item in needed} <= {item.detail for item in node.loads}:
                return copy
        return Copy.of_itself(node)

    def _repeated(self, effect: Fusable) -> Iterator[Node]:
        """Unless the effect can be cut into their groups. No cut reaches into a reduction along the axis."""
        nodes, equal = walk(effect.nodes), self._equal
        free = set(effect.axes) - {node.bound for node in nodes}

        def is_cut(quotient: Derived) -> bool:
            sizes = ((axis, size) for axis in free for size in (axis.size, equal.get(axis.size, axis.size)))
            return isinstance(effect, Store) and any(cuts(quotient, effect, *pair) for pair in sizes)

        sources = (self._source(node) for node in nodes if node.is_reduction)
        for original, positions in sources:
            if not all(map(is_cut, quotients(positions.values()))) and not _picks_rows(positions.values()):
                yield original

    def _reading(self, effect: Fusable, own: Node | None = None) -> Fusable:
        """The store of its `own` original computes the others of the same rows itself, and so shares their launch."""
        loads, facts = dict[Node, Node](), facts_of(effect.nodes)

        def follow(node: Node) -> Sequence[Node]:
            original, positions = self._source(node)
            is_alongside = own and node is original and node.bound and (node.bound, node.axes) == (own.bound, own.axes)
            if node is own or is_alongside or original not in self._wanted:
                return node.operands
            store = self._store_of(original)
            place = load(store.buffer, [positions[axis] for axis in store.axes])
            loads[node] = where(self._is_inside(place, facts[node]), place, node)
            return ()

        walk(effect.nodes, follow)
        if not loads:
            return effect
        effect = effect.mapped(with_nodes(effect.nodes, loads, self._labels).__getitem__)
        return effect.mapped(rewrite(effect.nodes, _rejoined, self._labels).__getitem__)

    def _is_inside(self, place: Node, facts: Facts) -> Node:
        """Two originals can share a copy, as a row and its first half do. Past the end of one, it is worked out."""
        pairs = zip(map(rejoined, place.positions), place.detail.sizes, strict=True)
        doubtful = [(at, size) for at, size in pairs if not is_surely_within(at, size, facts, self._equal)]
        return within((at for at, _ in doubtful), (size for _, size in doubtful))

    def _store_of(self, original: Node) -> Store:
        if original not in self._stores:
            axes, name = memory_order(original.axes, [original]), f"{self._word}_{noun(original, self._labels)}"
            buffer = Buffer(self._scope.claim(name), original.dtype, sizes_of(axes))
            self._stores[original] = store = Store(whole(buffer, axes), original, axes)
            self._effects.append(self._reading(store, original))
        return self._stores[original]


def _picks_rows(positions: Iterable[Index]) -> bool:
    """As `table[ids]` and `x[:, -1]` do. To store the groups of every row would cost more than to repeat a few."""
    return any(isinstance(at.atom, Loaded) or not at.axes for at in positions)


def _rejoined(node: Node) -> Node:
    return position(rejoined(node.detail)) if node.operation == "index" else node
