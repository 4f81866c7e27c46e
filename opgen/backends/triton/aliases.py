"""Gradients that need no memory of their own, since they are an incoming one or each other."""

from collections.abc import Callable, Iterator

from opgen.frontend.variant import Variant
from opgen.ir.dtypes import FLOAT32
from opgen.ir.node import TRUE, Buffer, Node, cast, uncast
from opgen.ir.program import Program, Store, sizes_of


def alias_lines(variant: Variant, backward: Program, slot: Callable[[Buffer], str]) -> Iterator[str]:
    """Only where torch has one tensor too, since two leaves can come to keep it as their `grad`."""
    origins, first = variant.origins, dict[object, Store]()
    written = [buffer.key for buffer in backward.written]
    for store in backward.stores:
        if store.buffer.role != "gradient" or store.buffer.name not in origins or written.count(store.buffer.key) > 1:
            continue
        source, origin = uncast(store.value), origins[store.buffer.name]
        twin = first.setdefault((origin, store.value, store.place.operands), store)
        if isinstance(origin, int) and source.is_load and _is_copy(store, source):
            yield f"plan.hand_on({slot(store.buffer)}, {slot(source.detail)})"
        if places := _repeated_places(store, source):
            yield f"plan.repeat({slot(store.buffer)}, {slot(source.detail)}, {places})"
        if twin is not store:
            yield f"plan.share({slot(store.buffer)}, {slot(twin.buffer)})"


def _is_copy(store: Store, source: Node) -> bool:
    is_whole = source.operands == store.place.operands and source.detail.sizes == store.buffer.sizes
    return is_whole and store.mask is TRUE and store.value is cast(source, FLOAT32)


def _repeated_places(store: Store, source: Node) -> list[int | None]:
    """If the store only repeats an incoming gradient along some axes: the dimension of that for each of its own."""
    if not (source.is_load and source.detail.role == "incoming" and store.value is cast(source, FLOAT32)):
        return []
    own, given = list(store.place.positions), list(source.positions)
    is_whole = [at.atom for at in own] == list(store.axes) and sizes_of(store.axes) == store.buffer.sizes
    is_plain = all(at.constant == 0 or (at in own and given.count(at) == 1) for at in given)
    places = [given.index(at) if at in given else None for at in own]
    return places if is_whole and is_plain and store.mask is TRUE and None in places else []
