"""One reading for two launches: what is stored at each position of an axis joins the serial loop that sums along it.

A table's gradient is such a sum over the heads, and the gradient of each head reads the same rows.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opgen.ir.node import loads_of
from opgen.ir.program import Store, reads_of, writes_of
from opgen.schedule.loops import is_first_reduction
from opgen.schedule.nests import Launch, Nest, effects_of


@dataclass(frozen=True)
class Host(Nest):
    """A nest that also writes the stores of `guest`, in its serial loop. `in_shared_loops` gives its steps."""

    guest: Nest


def with_guests(launches: Sequence[Launch]) -> list[Launch]:
    found = list(launches)
    for guest in filter(lambda nest: _may_move(nest, launches), launches):
        assert isinstance(guest, Nest)
        if host := next((nest for nest in found if type(nest) is Nest and _may_take(nest, guest)), None):
            *outer, serial = guest.outer
            stores = [replace(store, axes=(*outer, *guest.lanes, serial)) for store in guest.stores]
            joined = Host(host.outer, [*host.effects, *stores], guest)
            found = [joined if item is host else item for item in found if item is not guest]
    return found


def _is_pointwise(nest: Nest) -> bool:
    return not nest.binders and len(nest.lanes) == 1 and not any(map(nest.may_sum, nest.stores))


def _may_move(nest: Launch, launches: Sequence[Launch]) -> bool:
    """Whether it is pointwise, and has nothing to do with the other launches."""
    if not isinstance(nest, Nest) or not _is_pointwise(nest) or any(node.bound for node in nest.nodes):
        return False
    effects = [effect for item in launches for effect in effects_of(item)]
    writers = Counter(buffer.key for effect in effects for buffer in writes_of(effect))
    read = {buffer.key for effect in effects for buffer in reads_of(effect)}
    own = Counter(store.buffer.key for store in nest.stores)
    return (
        all(isinstance(effect, Store) and effect.axes == (*nest.outer, *nest.lanes) for effect in nest.effects)
        and all(store.buffer.role in ("result", "gradient") for store in nest.stores)
        and all(writers[key] == count and key not in read for key, count in own.items())
        and not any(writers[buffer.key] for effect in nest.effects for buffer in reads_of(effect))
    )


def _may_take(host: Nest, guest: Nest) -> bool:
    if not guest.outer or (host.outer, host.lanes) != (guest.outer[:-1], guest.lanes) or not _is_pointwise(host):
        return False
    serial, tile = guest.outer[-1], {*host.outer, *host.lanes}
    sums = [node for node in host.nodes if node.bound == serial and node.axes == tile and is_first_reduction(node)]
    return any(node.axes == {*tile, serial} for node in loads_of(sums) & loads_of(guest.roots))
