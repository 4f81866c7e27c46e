"""A tile's stores and checks. A value is put into its queue as soon as it is there, and all are sent at the end."""

from collections.abc import Mapping, Sequence

from opgen.backends.ascendc.frame import Access, is_widening
from opgen.backends.ascendc.functions import is_ours, is_real
from opgen.backends.ascendc.members import FAULT
from opgen.backends.ascendc.scalars import Lambda, TileWalk
from opgen.backends.ascendc.vectors import VectorUnit, step_of
from opgen.ir.index import Axis
from opgen.ir.node import Node
from opgen.ir.program import Fusable, IndexCheck, Store
from opgen.schedule.nests import is_summed


def stored_value(store: Store) -> Node:
    """Without the casts that the store does itself."""
    value = store.value
    if value.operation == "cast" and value.dtype is store.buffer.dtype and not is_ours(store.buffer):
        is_rounding = is_real(value.dtype) and is_real(value.operands[0].dtype)
        value = value.operands[0] if is_rounding else value
    while is_widening(value) and is_real(value.operands[0].dtype):
        value = value.operands[0]
    return value


class Stores:
    def __init__(self, vectors: VectorUnit, effects: Sequence[Fusable], sums: Mapping[Store, str]) -> None:
        """`sums` names the `ColumnSum` of each store that a call may have added up."""
        self.vectors, self.frame, self.scalars, self.sums = vectors, vectors.frame, vectors.scalars, sums
        self.effects = effects
        self._waiting = [effect for effect in effects if isinstance(effect, Store)]
        self._odd = {even: odd for even in self._waiting for odd in self._waiting if self._are_paired(even, odd)}
        self._staged: dict[Store, str] = {}
        self._accesses: list[Access] = []

    def offer(self, node: Node) -> None:
        """The value has just been computed."""
        paired = [*self._odd, *self._odd.values()]
        for store in [store for store in self._waiting if stored_value(store) is node and store not in paired]:
            self._put(store)

    def finish(self) -> None:
        while self._waiting:
            self._put(next(store for store in self._waiting if store not in self._odd.values()))
        for check in (effect for effect in self.effects if isinstance(effect, IndexCheck)):
            function = self.scalars.of_value(check.condition)
            fault, tile = self.frame.members.tensors[FAULT].variable, self.frame.tile(self._lane(check))
            self.vectors.await_reads(function)
            self.frame.emit(f"traffic.Require({fault}, {tile}, {function.text});", function.reads)
        sends = [self._send(store, staged) for store, staged in self._staged.items()]
        for text, function in sends:
            self.vectors.await_reads(function)
            self.frame.emit(text, function.reads)
        self.frame.needs.sends += [self._accesses] if self._accesses else []
        self.frame.release(has_sent=bool(self._staged))

    def _lane(self, effect: Fusable) -> Axis | None:
        return self.frame.nest.lane_of(effect)

    def _are_paired(self, even: Store, odd: Store) -> bool:
        if even.buffer != odd.buffer or even.mask is not odd.mask or even.axes != odd.axes or even is odd:
            return False
        (*first, last), (*others, following) = even.place.positions or (0,), odd.place.positions or (0,)
        walked = self.scalars.walk_of(even.place, even.mask)
        is_next = first == others and following == last + 1 and step_of(even.place, walked) == 2
        return is_next and walked.down is not None and is_real(even.buffer.dtype)

    def _put(self, store: Store) -> None:
        frame, vectors, lane, value = self.frame, self.vectors, self._lane(store), stored_value(store)
        tensor, tile = frame.members.tensors[store.buffer.key], frame.tile(lane)
        self._waiting.remove(store)
        if store in self.sums:
            vectors.require_exact(store.place)
            values = vectors.vector(value, lane)
            frame.emit(f"{self.sums[store]}.Add({values}, {tile});", [values], takes_scratch=True)
            if is_summed(store):
                return
        name = self._staged[store] = frame.claim(f"{tensor.name}_out")
        start = f"const Staged {name} = traffic"
        self._accesses.append(Access(tensor, 2 if store in self._odd else int(lane is not None)))
        if odd := self._odd.get(store):
            self._waiting.remove(odd)
            halves = [vectors.vector(item, lane) for item in (value, stored_value(odd))]
            frame.needs.spares = max(frame.needs.spares, 6)
            frame.emit(f"{start}.PutPairs({tensor.variable}, {halves[0]}, {halves[1]}, {tile});", halves)
        elif lane and self._is_moved(store, value, lane):
            fetched, room = vectors.fetch(value, lane), vectors.register("converted", lane)
            frame.emit(f"{start}.Move({tensor.variable}, {fetched}, {room}, {tile});", [], [room])
        elif is_real(value.dtype) or frame.is_computed(value) or (frame.lane_of(value) and vectors.is_exact(value)):
            values = vectors.numbers(value, lane)
            frame.emit(f"{start}.Put({tensor.variable}, {values}, {tile});", [values])
        else:
            function = self.scalars.of_value(value)
            vectors.note_slowness(value)
            frame.emit(f"{start}.PutEach({tensor.variable}, {tile}, {function.text});", function.reads)

    def _is_moved(self, store: Store, value: Node, lane: Axis) -> bool:
        if not value.is_load or self.frame.lane_of(value) != lane or self.scalars.walk_of(value).along is None:
            return False
        if is_real(value.dtype):
            is_known = (value, lane) in self.frame.registers
            return not is_known or not value.dtype.is_floating
        return value.dtype is store.buffer.dtype and not is_ours(value.detail) and not is_ours(store.buffer)

    def _send(self, store: Store, staged: str) -> tuple[str, Lambda]:
        lane, walked = self._lane(store), self.scalars.walk_of(store.place, store.mask)
        tile = f"Traffic::Paired({self.frame.tile(lane)})" if store in self._odd else self.frame.tile(lane)
        if lane is None and walked.down is None:
            walked = TileWalk(None, None)
        if lane and store not in self._odd and step_of(store.place, walked) != 1:
            self.vectors.note_slowness(store.place)
        window = self.scalars.window(store.place, walked, store.mask, store in self._odd)
        function = "SendEach" if walked.along is None else "SendRows" if walked.down is None else "Send"
        return f"traffic.{function}({staged}, {tile}, {window.text});", window
