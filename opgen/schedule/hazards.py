"""What has to come before what, where launches read and write the same memory."""

from collections.abc import Iterable, Iterator, Sequence

from opgen.ir.index import Loaded
from opgen.ir.node import Buffer, Node, walk
from opgen.ir.program import (
    Effect,
    Scatter,
    Store,
    reads_of,
    writes_of,
)
from opgen.schedule.nests import Launch, Nest, effects_of


def writes_in(item: Effect | Nest) -> list[Buffer]:
    return [buffer for effect in effects_of(item) for buffer in writes_of(effect)]


def reads_in(item: Effect | Nest) -> list[Buffer]:
    return [buffer for effect in effects_of(item) for buffer in reads_of(effect)]


def overwrites(written: Buffer, read: Buffer) -> bool:
    return written.key == read.key and written.version > read.version


def _is_scattered(effect: Effect) -> bool:
    return isinstance(effect, Scatter) or (
        isinstance(effect, Store)
        and any(isinstance(atom, Loaded) for at in effect.place.positions for atom in at.atoms)
    )


def waits_for(effect: Effect, earlier: Effect | Nest) -> bool:
    reads = reads_of(effect)
    for written in writes_in(earlier):
        if any(written.key == read.key and written.version <= read.version for read in reads):
            return True
        for own in writes_in(effect):
            if own.key == written.key and (
                own.version != written.version or not isinstance(effect, Store) or effect.overwrites
            ):
                return True
    return False


def writes_last(effects: Iterable[Effect]) -> Iterator[Effect]:
    """A write to an argument is put off until something needs it, so that more can read the old values."""
    delayed: list[Effect] = []
    for effect in effects:
        if any(buffer.role == "argument" for buffer in writes_in(effect)):
            delayed.append(effect)
            continue
        needed = [place for place, item in enumerate(delayed, 1) if waits_for(effect, item)]
        yield from delayed[: max(needed, default=0)]
        del delayed[: max(needed, default=0)]
        yield effect
    yield from delayed


def racing_loads(nest: Nest) -> Iterator[Node]:
    """The loads of an argument that another program of the launch may have overwritten."""
    in_place = [store for store in nest.stores if store.buffer.role == "argument"]
    if not in_place:
        return
    row = set(nest.outer)
    late = set(walk(nest.roots, lambda node: () if node.is_reduction and not nest.is_serial(node) else node.operands))
    has_serial = any(map(nest.is_serial, nest.nodes))
    for node in (node for node in nest.nodes if node.is_load):
        stores = [store for store in in_place if overwrites(store.buffer, node.detail)]
        if not stores:
            continue
        is_owned = not has_serial and not any(map(_is_scattered, stores))
        pairs = [pair for store in stores for pair in zip(node.positions, store.place.positions, strict=True)]
        is_in_row = all(read == written for read, written in pairs if written.axes & row) and node.axes >= row
        is_in_row = is_in_row and all(written.axes <= row for _, written in pairs if written.axes & row)
        is_same_place = any(store.place.operands == node.operands for store in stores)
        if not (is_owned and (is_same_place or (is_in_row and node not in late))):
            yield node


def stale_loads(launches: Sequence[Launch]) -> Iterator[Node]:
    written: list[Buffer] = []
    for launch in launches:
        if isinstance(launch, Nest):
            loads = (node for node in launch.nodes if node.is_load)
            yield from (node for node in loads if any(overwrites(buffer, node.detail) for buffer in written))
            yield from racing_loads(launch)
        written += writes_in(launch)
