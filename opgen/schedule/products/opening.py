"""Which of the values that the front end has kept are computed where they are used, and which a forward saves."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial

from opgen.ir.dtypes import Dtype
from opgen.ir.index import ZERO, Axis
from opgen.ir.node import Buffer, Node, cast, load, make, walk
from opgen.ir.products import Kept, Role, as_multiplication, with_sums_at_dots
from opgen.ir.program import Effect, Fusable, Program, Store, buffers_of, reads_of, writes_of
from opgen.ir.rewriting import Substitution, rebuild, rewrite
from opgen.naming import Scope
from opgen.schedule.groups import Equalities
from opgen.schedule.pieces import in_pieces
from opgen.schedule.products.picks import picks_of, with_picks
from opgen.schedule.sameness import Version, as_they_stand, compared_twice


class Use(Enum):
    STORED = auto()  # element by element, in what a store sets
    FACTOR = auto()
    WEIGHTS = auto()  # of a product, after a softmax
    STATISTIC = auto()
    SUMMED = auto()
    GATHERED = auto()
    OTHER = auto()


_NEVER_IN_MEMORY = {Use.WEIGHTS, Use.STATISTIC, Use.SUMMED, Use.GATHERED}


@dataclass(frozen=True)
class Opened:
    forward: Program
    backward: Program  # which still computes what is saved, for the calls that have saved nothing
    saved: tuple[Buffer, ...]


def opened(forward: Program, backward: Program, kept: Mapping[Buffer, Kept], equal: Equalities, saves: bool) -> Opened:
    uses: dict[Buffer, dict[Node, set[Use]]] = {buffer: {} for buffer in kept}
    for place, use in _uses(forward, kept):
        uses[place.detail].setdefault(place, set()).add(use)
    kinds = {buffer: set[Use]().union(*found.values()) for buffer, found in uses.items()}
    compared = _compared_with_themselves([forward, backward], kept)
    roles = {
        buffer: Role.SCORES if Use.WEIGHTS in found else Role.LOGITS
        for buffer, found in kinds.items()
        if kept[buffer] is Kept.PRODUCT
        and Use.STATISTIC in found
        and found <= _NEVER_IN_MEMORY
        and buffer not in compared
    }
    statistics = {buffer for buffer, kind in kept.items() if kind is Kept.STATISTIC}
    stores = {store.buffer: store for program in (forward, backward) for store in program.stores}
    scope = Scope(buffer.name for buffer in buffers_of([*forward.effects, *backward.effects]))
    if picks := picks_of(forward, roles, statistics, scope):
        kept = {**kept, **{pick.store.buffer: Kept.STATISTIC for pick in picks}}
        return opened(with_picks(forward, picks), with_picks(backward, picks), kept, equal, saves)
    swept = set[Buffer]()
    for buffer in (buffer for buffer in kept if buffer in statistics & stores.keys()):
        swept.update([buffer] if {*roles, *swept}.intersection(reads_of(stores[buffer])) else [])
    fused = {
        buffer
        for buffer, found in kinds.items()
        if found == {Use.STORED} or (found == {Use.FACTOR} and kept[buffer] is Kept.PRODUCT)
    }
    if any(_is_tangled(place) for buffer in fused for place in uses[buffer]):
        fused -= {node.detail for node in in_pieces(forward).nodes if node.is_load and _is_tangled(node)}

    def may_save(buffer: Buffer) -> bool:
        """A product that is read in pieces would have to be computed once more, whole."""
        if kept.get(buffer) is not Kept.PRODUCT:
            return buffer in swept or kept.get(buffer) is Kept.ATTENTION
        is_whole = all(_is_whole(place, equal) for place in uses[buffer])
        return buffer not in roles and (buffer not in fused or (is_whole and len(uses[buffer]) == 1))

    saved = [buffer for buffer in _needed(backward, set(filter(may_save, kept))) if saves]
    lacking = [stores[buffer] for buffer in saved if buffer not in forward.written]
    forward = replace(forward, effects=(*forward.effects, *lacking))
    read = {buffer: next(iter(uses[buffer])) for buffer in saved if buffer in fused and kept[buffer] is Kept.PRODUCT}
    forward = _as_read(forward, read)
    narrow = {buffer: _dtype_as_read(buffer, backward) for buffer in read}
    copies = {buffer: replace(buffer, role="saved", dtype=narrow.get(buffer, buffer.dtype)) for buffer in saved}
    recomputed = {*roles, *(statistics - swept - compared)}
    ahead = {buffer for buffer, kind in kept.items() if kind not in (Kept.ROW, Kept.GRADIENT)}
    programs = (
        _inlined(forward, roles, copies, {*recomputed, *swept, *fused}, (), ()),
        _inlined(backward, roles, copies, recomputed | _only_stored(backward, kept, equal), swept, ahead),
    )
    first, second = (_normalised(in_pieces(program)) for program in programs)
    return Opened(first, second, tuple(copies.values()))


def in_normal_pieces(program: Program) -> Program:
    """In a piece, a factor may be no matrix any more: a single row, or the constant that pads it."""
    program = in_pieces(program)
    return _normalised(program) if any(node.operation == "dot" for node in program.nodes) else program


def _uses(program: Program, kept: Mapping[Buffer, Kept]) -> Iterator[tuple[Node, Use]]:
    def under(binder: Node, effect: Effect) -> list[tuple[Node, Use]]:
        (values,) = binder.operands
        if isinstance(effect, Store) and kept.get(effect.buffer) is Kept.STATISTIC and binder in _outermost(effect):
            return [(values, Use.STATISTIC)]
        if values.operation != "dot":
            return [(values, Use.SUMMED if binder.operation == "sum" else Use.OTHER)]
        weighs = [any(kept.get(node.detail) is Kept.STATISTIC for node in item.loads) for item in values.operands]
        return [(item, Use.WEIGHTS if flag else Use.FACTOR) for item, flag in zip(values.operands, weighs, strict=True)]

    for effect in program.effects:
        waiting = [(node, Use.STORED) for node in effect.nodes]
        seen = set(waiting)
        while waiting:
            node, use = waiting.pop()
            if node.is_load and node.detail in kept:
                yield node, Use.GATHERED if any(at.operands for at in node.operands) else use
            inner = under(node, effect) if node.bound else [(operand, use) for operand in node.operands]
            waiting += (item for item in inner if item not in seen)
            seen.update(inner)


def _compared_with_themselves(programs: Iterable[Program], buffers: Collection[Buffer]) -> set[Buffer]:
    """Those that the two sides of a comparison read at different positions, where each would be added up anew."""

    def versions(node: Node, _: int) -> list[Version]:
        if not node.is_load or node.detail not in buffers:
            return []
        anywhere = load(node.detail, [ZERO] * len(node.positions))  # stands for every load of its buffer
        return [(anywhere, node)]

    return {node.detail for program in programs for node in compared_twice(as_they_stand(program.effects), versions)}


def _outermost(store: Store) -> list[Node]:
    """Any other maximum gets a gradient where it equals a value, which a product computed again need not do."""
    return walk([store.value], lambda node: node.operands if node.bound else ())


def _only_stored(backward: Program, kept: Mapping[Buffer, Kept], equal: Equalities) -> set[Buffer]:
    """The gradients of attention that one store takes as they are, once that has been cut."""
    gradients = {buffer: kind for buffer, kind in kept.items() if kind is Kept.GRADIENT}
    uses = set(_uses(in_pieces(backward), gradients) if gradients else ())
    readings = Counter(place.detail for place, _ in uses)
    plain = (place.detail for place, use in uses if use is Use.STORED and _is_whole(place, equal))
    return {buffer for buffer in plain if readings[buffer] == 1}


def _is_whole(place: Node, equal: Equalities) -> bool:
    pairs = zip(place.positions, place.detail.sizes, strict=True)
    are_whole = (isinstance(at.atom, Axis) and at.atom.size in (size, equal.get(size)) for at, size in pairs)
    return all(are_whole) and len(place.axes) == len(place.operands)


def _is_tangled(place: Node) -> bool:
    """Whether one axis runs over several of its dimensions, so that a product there would have no two matrices."""
    return sum(len(at.axes) for at in place.positions) > len(place.axes)


def _needed(backward: Program, savable: Collection[Buffer]) -> list[Buffer]:
    """Those that it reads, if it computes none of them."""
    needed, found = set[Buffer](), list[Buffer]()
    for effect in reversed(backward.effects):
        written = writes_of(effect)
        if not written or written[0].role != "temporary" or (written[0] in needed and written[0] not in savable):
            needed.update(reads_of(effect))
        elif written[0] in needed:
            found.insert(0, written[0])
    return found


def _as_read(program: Program, places: Mapping[Buffer, Node]) -> Program:
    """With these buffers stored along the axes that they are read along, so that one launch can do both."""
    labels = dict(program.labels)
    substitute = Substitution(labels)

    def renamed(store: Store) -> Store:
        positions = places[store.buffer].positions
        axes = tuple(at.atom for at in positions if isinstance(at.atom, Axis))
        return Store(places[store.buffer], substitute(store.value, dict(zip(store.axes, positions, strict=True))), axes)

    effects = (renamed(item) if isinstance(item, Store) and item.buffer in places else item for item in program.effects)
    return Program(tuple(effects), labels)


def _dtype_as_read(buffer: Buffer, program: Program) -> Dtype:
    """If the formula rounds a product before any use, it is saved so."""
    places = {node for node in program.nodes if node.is_load and node.detail == buffer}
    users = [node for node in program.nodes if places.intersection(node.operands)]
    is_rounded = all(node.operation == "cast" and node.dtype.is_floating for node in users)
    is_only_rounded = is_rounded and len({node.dtype for node in users}) == 1 and places.isdisjoint(program.roots)
    return users[0].dtype if is_only_rounded and buffer.dtype.is_floating else buffer.dtype


def _inlined(
    program: Program,
    roles: Mapping[Buffer, Role],
    saved: Mapping[Buffer, Buffer],
    everywhere: Collection[Buffer],
    also: Collection[Buffer],
    inside: Collection[Buffer],
) -> Program:
    """Loads give way to what was stored: of some buffers `everywhere`, and of others `inside` some stores."""
    labels, stores, effects = dict(program.labels), dict[Buffer, Store](), list[Effect]()
    substitute = Substitution(labels)

    def rule(opens_more: bool, node: Node) -> Node:
        if not node.is_load:
            return node
        if node.detail in everywhere or (opens_more and node.detail in also):
            store = stores[node.detail]
            if node in labels:
                labels.setdefault(store.value, labels[node])
            return substitute(store.value, dict(zip(store.axes, node.positions, strict=True)))
        return cast(load(saved[node.detail], node.positions), node.dtype) if node.detail in saved else node

    for effect in program.effects:
        if isinstance(effect, Fusable):
            opens_more = isinstance(effect, Store) and effect.buffer in inside
            effect = effect.mapped(rewrite(effect.nodes, partial(rule, opens_more), labels).__getitem__)
        if isinstance(effect, Store):
            if role := roles.get(effect.buffer):
                effect = replace(effect, value=_in_role(effect.value, role))
            stores[effect.buffer] = effect
            if effect.buffer in saved:
                effect = replace(effect, place=load(saved[effect.buffer], effect.place.positions))
        effects.append(effect)
    return Program(tuple(effects), labels).pruned()


def _in_role(product: Node, role: Role) -> Node:
    if product.operation == "dot":
        return make("dot", product.operands, product.dtype, role)
    return rebuild(product, [_in_role(product.operands[0], role)])


def _normalised(program: Program) -> Program:
    """Each `dot` that is left stands right under its sums, and has two matrices."""

    def rule(node: Node) -> Node:
        if node.operation == "dot":
            left, right = node.operands
            return node if left.axes - right.axes and right.axes - left.axes else as_multiplication(node)
        return with_sums_at_dots(node)

    def unsummed(node: Node) -> Node:
        return node if node.operation == "sum" else rebuild(node, list(map(as_multiplication, node.operands)))

    program = program.rewritten(rule).rewritten(unsummed)
    effects = (item.mapped(as_multiplication) if isinstance(item, Store) else item for item in program.effects)
    return Program(tuple(effects), program.labels)
