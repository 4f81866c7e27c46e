"""Scatters that move fewer bytes: their keys need no temporary, and a row's only addend is never read back."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from opgen.backends.ascendc.functions import is_real
from opgen.ir.index import ONE, Axis, Index, Loaded, index
from opgen.ir.node import TRUE, Buffer, Node, load, walk
from opgen.ir.program import Effect, Program, Scatter, Store, reads_of, writes_of
from opgen.ir.rewriting import Substitution


@dataclass(frozen=True)
class Keys:
    """The key at each place along one axis."""

    node: Node
    place: Axis


@dataclass(frozen=True)
class Scatters:
    program: Program  # without the stores of the keys that the scatters work out themselves
    keys: Mapping[Buffer, Keys]
    prefilled: frozenset[Scatter]  # whose addends are also stored straight into the table


def plan_scatters(program: Program) -> Scatters:
    scatters = [effect for effect in program.effects if isinstance(effect, Scatter)]
    sources = {item.keys: store for item in scatters if (store := _source_of(item.keys, program))}
    prefilled = [item for item in scatters if item.keys in sources and _may_prefill(item, program)]
    labels, effects = dict(program.labels), list[Effect]()
    substitute = Substitution(labels)
    for effect in program.effects:
        effects += [] if effect in sources.values() else [effect]
        for scatter in prefilled:
            if isinstance(effect, Store) and effect.buffer == scatter.values:
                source, positions = sources[scatter.keys], effect.place.positions
                key = substitute(source.value, dict(zip(source.axes, positions, strict=False)))
                place = load(scatter.buffer, [Loaded(key), *positions[len(source.axes) :]])
                effects.append(Store(place, effect.value, effect.axes, effect.mask))
    keys = {item.keys: _flat(item.keys, sources.get(item.keys), substitute) for item in scatters}
    return Scatters(Program(tuple(effects), labels) if scatters else program, keys, frozenset(prefilled))


def _source_of(keys: Buffer, program: Program) -> Store | None:
    """Their one store, if the scalar unit can work them out at any time from the caller's integers."""
    stores = [store for store in program.stores if store.buffer == keys]
    written = {buffer.key for buffer in program.written}
    readers = (effect for effect in program.effects if keys in reads_of(effect))
    if len(stores) != 1 or not all(isinstance(effect, Scatter) for effect in readers):
        return None
    (store,) = stores
    is_whole = store.mask is TRUE and [at.atom for at in store.place.positions] == list(store.axes)
    is_plain = not any(node.bound or (is_real(node.dtype) and not node.is_host) for node in walk([store.value]))
    return store if is_whole and is_plain and written.isdisjoint(item.key for item in reads_of(store)) else None


def _may_prefill(scatter: Scatter, program: Program) -> bool:
    """Where several addends have one key their stores race, and the scatter then writes that row again."""
    writers = [effect for effect in program.effects if scatter.values in writes_of(effect)]
    is_rows = len(scatter.buffer.sizes) - 1 == scatter.rank == len(scatter.values.sizes) - len(scatter.keys.sizes) > 0
    is_stored = all(
        isinstance(item, Store) and not item.overwrites and item.place.axes >= set(item.axes) for item in writers
    )
    return bool(writers) and is_rows and is_stored and not scatter.accumulates and scatter.values.role == "temporary"


def _flat(keys: Buffer, source: Store | None, substitute: Substitution) -> Keys:
    place, positions = Axis(prod(keys.sizes, start=ONE)), list[Index]()
    for dimension, size in enumerate(keys.sizes):
        at = index(place) // prod(keys.sizes[dimension + 1 :], start=ONE)
        positions.append(at % size if dimension else at)
    if source is None:
        return Keys(load(keys, positions), place)
    return Keys(substitute(source.value, dict(zip(source.axes, positions, strict=True))), place)
