"""A variant's launches as stages: the kernel's functions and its calls of them, and what the host's plan is told."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import prod

from opgen.backends.ascendc.frame import Access
from opgen.backends.ascendc.integers import Bounds, joined_masks
from opgen.backends.ascendc.interface import Demands
from opgen.backends.ascendc.kernel import StageFunction, write_function, write_keys
from opgen.backends.ascendc.members import ON_DEVICE, Member, Members, dtype_literal, stored_as
from opgen.backends.ascendc.memory import Footprint
from opgen.backends.ascendc.names import braced
from opgen.backends.ascendc.obstacles import floating_sets
from opgen.backends.ascendc.scatters import Scatters, plan_scatters
from opgen.backends.host import indented
from opgen.frontend.variant import Variant
from opgen.ir.index import ONE, ZERO, Index, Symbol, index
from opgen.ir.node import Buffer, Key, Labels, loads_of
from opgen.ir.program import IndexCheck, Program, Scatter, Store
from opgen.schedule.hazards import reads_in, writes_in
from opgen.schedule.launches import Scheduler
from opgen.schedule.loops import Tiled, in_passes, in_shared_loops
from opgen.schedule.nests import Nest, is_summed
from opgen.schedule.serial import Host, with_guests

_POOLS = ("Elements", "ElementMask", "Rows")


@dataclass
class Stages:
    """Of one variant."""

    demands: Demands
    calls: list[str] = field(default_factory=list)  # the kernel's statement for each
    plan: list[str] = field(default_factory=list)  # the host's statements that describe them
    walked: set[Index] = field(default_factory=set)  # the dimensions of the caller's tensors that a tile runs along


class StageWriter:
    """It collects the functions of all the variants of one CANN operator."""

    def __init__(
        self,
        entry: str,
        arguments: Sequence[str],
        members: Members,
        is_backward: bool,
        saved: Sequence[Key],
        room: Counter[str],
    ) -> None:
        """`room` has the buffers of each pool that a plan must have at least."""
        self.entry, self.arguments, self.members = entry, arguments, members
        self.is_backward, self.saved, self.room = is_backward, saved, room
        self.functions: dict[str, StageFunction] = {}
        self.dealers: dict[str, list[str]] = {}  # the function of each scatter's keys
        self.tiled: dict[str, tuple[Tiled, Labels]] = {}
        self.footprints: list[Footprint] = []
        self.headers: set[str] = set()

    def write(self, variant: Variant, program: Program, is_only: bool) -> Stages:
        """With `is_only`, the formula has no other variant."""
        scatters, self.members.read = plan_scatters(program), {}
        scheduler = Scheduler(scatters.program, strides=False, holds=True)
        launches, tensors = with_guests(scheduler.launches()), self.arguments
        floating = [sorted(map(tensors.index, names)) for names in floating_sets(program)]
        stages = Stages(Demands(floating, sorted(map(tensors.index, joined_masks(program.nodes)))))
        written = [buffer for launch in launches for buffer in writes_in(launch)]
        for buffer in {item.key: item for item in written if item.role == "temporary"}.values():
            member = self.members.tensors.get(buffer.key) or self.members.add(buffer.key, buffer.name)
            sizes = braced(map(self.members.size, buffer.sizes))
            stages.plan.append(f"plan.Temporary({member.constant}, {dtype_literal(stored_as(buffer.dtype))}, {sizes});")
        for key in self.saved:
            stages.plan.append(f"plan.Saved({self.members.tensors[key].constant}, {str(self.is_backward).lower()});")
        bounds = Bounds(launches)
        is_alone = is_only and len(launches) == 1 and not isinstance(launches[0], Host)
        for launch in launches:
            if isinstance(launch, Scatter):
                self._scatter(launch, scatters, stages, bounds, scheduler.labels)
            elif isinstance(launch, Nest):
                if isinstance(launch, Host) and self.is_backward:  # for a call that wants only the guest's gradients
                    self._nest(launch.guest, [], stages, bounds, scheduler.labels, self._next_number(), yields=True)
                sums = scheduler.summable(launch)
                self._nest(launch, sums, stages, bounds, scheduler.labels, "" if is_alone else self._next_number())
        for buffer in {item.key: item for item in written if item.role == "gradient" and item.stretches}.values():
            self._total(buffer, stages)
        stages.plan[:0] = [f"plan.RequireExact({self.members.size(bound)});" for bound in stages.demands.exact]
        stages.demands.numbers.update(self.members.read)
        firsts = [names[0] for names in variant.trace.groups.values()]
        if len(firsts) == 1 and index(Symbol(firsts[0])) not in stages.walked:
            stages.demands.unfolds = firsts[0]
        return stages

    def _next_number(self) -> str:
        return str(sum(name.startswith("Sweep") for name in self.functions) + 1)

    def _helper(self, buffer: Buffer, word: str, source: str = "") -> Member:
        key, name = (f"{buffer.name} {buffer.role}", word), f"{self.members.tensors[buffer.key].name}_{word}"
        return self.members.tensors.get(key) or self.members.add(key, name, source)

    def _total(self, buffer: Buffer, stages: Stages) -> None:
        """The stage that sums a gradient if the call broadcasts its tensor."""
        gradient = self.members.tensors[buffer.key]
        parts, total = self._helper(buffer, "parts"), self._helper(buffer, "total", gradient.name)
        stages.calls.append(f"if (stages.Next()) {{ AddUp(*stages, {total.variable}, {parts.variable}); }}")
        stages.plan.append(f"plan.Total({gradient.constant}, {parts.constant}, {total.constant});")
        self.headers.add("tile_sums.h")

    def _scatter(self, scatter: Scatter, scatters: Scatters, stages: Stages, bounds: Bounds, labels: Labels) -> None:
        members, keys, name = self.members, scatters.keys[scatter.keys], f"Deal{len(self.dealers) + 1}"
        table, values = (members.tensors[buffer.key] for buffer in (scatter.buffer, scatter.values))
        words = (f"{word}_{len(self.dealers) + 1}" for word in ("starts", "entries", "overflow"))
        starts, entries, overflow = (self._helper(scatter.buffer, word.removesuffix("_1")) for word in words)
        cut = len(scatter.buffer.sizes) - scatter.rank
        sizes = [
            keys.place.size,
            *(prod(part, start=ONE) for part in (scatter.buffer.sizes[:cut], scatter.buffer.sizes[cut:])),
        ]
        count, rows, width = (members.size(size, ON_DEVICE) for size in sizes)
        dealt, node = braced([starts.variable, entries.variable]), scatter.averages
        self.dealers[name] = write_keys(
            keys, members, bounds, labels, f"DealKeys(stage, {dealt}, {count}, {rows}, {{}});"
        )
        before = "Values" if scatter.accumulates else "OnlyAddends" if scatter in scatters.prefilled else "Nothing"
        averages = str(node.detail).lower() if node.is_constant else members.number(node, labels)
        operands = [dealt, overflow.variable, table.variable, values.variable, width, f"Before::k{before}", averages]
        stages.calls.append(f"if (stages.Next()) {{ {name}(*stages); }}")
        stages.calls.append(f"if (stages.Next()) {{ ScatterRows(*stages, {', '.join(operands)}); }}")
        fields = [*(item.constant for item in (table, values, starts, entries, overflow)), *map(members.size, sizes)]
        reads = sorted({members.tensors[item.detail.key].constant for item in loads_of([keys.node])})
        stages.plan.append(f"plan.Add(Scatter{braced(fields)}, {braced(reads)});")
        self.headers.add("tile_scatter.h")
        self.footprints.append(Footprint(1, 1, 2))

    def _nest(
        self,
        nest: Nest,
        sums: Sequence[Store],
        stages: Stages,
        bounds: Bounds,
        labels: Labels,
        number: str,
        yields: bool = False,
    ) -> None:
        members, parts = self.members, {store: self._helper(store.buffer, "parts") for store in sums}
        schedules = {"Sweep": in_shared_loops(nest)} | ({"Passes": in_passes(nest)} if nest.binders else {})
        guests = {store.buffer for store in nest.guest.stores} if isinstance(nest, Host) and self.is_backward else ()
        own = [members.tensors[store.buffer.key] for store in nest.stores if store.buffer not in guests]
        reads = dict.fromkeys(members.tensors[buffer.key] for buffer in reads_in(nest))
        writes = dict.fromkeys([*own, *parts.values()])
        sizes = [braced(members.size(axis.size) for axis in axes) for axes in (nest.outer, nest.lanes)]
        flags = [
            schedules["Sweep"].schedule != "pointwise",
            any(isinstance(effect, IndexCheck) for effect in nest.effects),
        ]
        tensors = [braced(item.constant for item in side) for side in (reads, writes)]
        lines = [f"Nest nest{braced([*sizes, *tensors, *flags])};", *["nest.yields = true;"] * yields]
        if serial := {node.detail.size: None for node in nest.nodes if nest.is_serial(node)}:
            lines.append(f"nest.turns = {members.size(sum(serial, ZERO))};")
        for name, tiled in schedules.items():
            self.functions[name + number] = function = write_function(tiled, members, bounds, labels, parts)
            self.tiled[f"{self.entry}::{name}{number}"] = tiled, labels
            self.headers |= function.needs.headers
            stages.demands.exact |= function.needs.exact
            stages.walked |= function.needs.walked
            lines += self._needs(name.lower(), function, len(sums))
        if whole_lanes := (schedules["Passes"].whole_lanes if nest.binders else ()):
            lines.append(f"nest.wholeLanes = {braced(map(nest.lanes.index, whole_lanes))};")
            stages.demands.places += [axis.size for axis in whole_lanes]
        choice = f"stages.InPasses() ? Passes{number}(*stages) : " * bool(nest.binders)
        stages.calls.append(f"if (stages.Next()) {{ {choice}Sweep{number}(*stages); }}")
        for store, member in parts.items():
            total = members.tensors[store.buffer.key]
            fields = [total.constant, member.constant, nest.lanes.index(store.axes[-1]), is_summed(store)]
            lines.append(f"nest.sums.push_back({braced(fields)});")
            if is_summed(store):
                stages.calls.append(f"if (stages.Next()) {{ AddUp(*stages, {total.variable}, {member.variable}); }}")
        stages.plan += ["{", *indented([*lines, "plan.Add(nest);"]), "}"] if number else [*lines, "plan.Add(nest);"]

    def _needs(self, name: str, function: StageFunction, sums: int) -> Iterator[str]:
        needs, buffers = function.needs, function.buffers | self.room
        inputs = list(needs.inputs.values())
        yield f"nest.{name} = {braced([*(buffers[pool] for pool in _POOLS), needs.spares])};"
        if inputs:
            yield f"nest.{name}.inputs = {braced(map(_listed, inputs))};"
            yield f"nest.{name}.fetches = {braced(map(braced, needs.fetches))};"
        if needs.sends:
            yield f"nest.{name}.sends = {braced(braced(map(_listed, group)) for group in needs.sends)};"
        fetched = max((sum(inputs[place].step for place in group) for group in needs.fetches), default=0)
        sent = max((sum(item.step for item in group) for group in needs.sends), default=0)
        values = buffers["Elements"] + needs.spares
        self.footprints.append(
            Footprint(fetched, sent, values, buffers["ElementMask"], buffers["Rows"], sums * (name == "sweep"))
        )


def _listed(access: Access) -> str:
    home = [access.lane, bin(access.down), bin(access.across)] if access.lane >= 0 else []
    return braced([access.tensor.constant, access.step, *home])
