"""The tile IR: one launch as the steps that a program takes for each tile of rows.

| Schedule  | A program takes                   | For                                                     |
|-----------|-----------------------------------|---------------------------------------------------------|
| pointwise | any tile of rows by columns       | a nest in which nothing reads a whole row               |
| resident  | whole rows, which it reads once   | rows that fit in a tile                                 |
| looped    | whole rows, in passes over chunks | longer rows: one pass for each level of nested reduction |
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opgen.ir.dtypes import Kind
from opgen.ir.index import Axis
from opgen.ir.node import Node, computed_among, outermost_binders, pointwise, uncast, walk
from opgen.ir.program import Fusable, IndexCheck, roots_of
from opgen.ir.shifts import running_maximum
from opgen.schedule.nests import Nest


@dataclass(frozen=True)
class Compute:
    node: Node


@dataclass(frozen=True)
class Accumulate:
    """Adds this turn's values to a reduction or a ranking, whose result exists after the loop."""

    node: Node


@dataclass(frozen=True)
class Write:
    effect: Fusable


@dataclass(frozen=True)
class Loop:
    """Over the chunks of a lane, or over single positions if it is serial."""

    axis: Axis
    body: Sequence[Step]
    is_serial: bool = False
    running: Mapping[Node, Node] = field(default_factory=dict)  # each sum that is rescaled as this maximum grows
    held: Sequence[Node] = ()  # what a serial loop reads one position at a time, from a tile that has them all

    @property
    def accumulated(self) -> list[Node]:
        return [step.node for step in self.body if isinstance(step, Accumulate)]

    @property
    def is_for_parts(self) -> bool:
        """Whether a row that one program takes does without it."""
        return {node.operation for node in self.accumulated} == {"preceding"}


Step = Compute | Accumulate | Write | Loop


@dataclass(frozen=True)
class Tiled:
    nest: Nest
    schedule: str
    prologue: Sequence[Compute]  # what is the same for every tile
    body: Sequence[Step]
    whole_lanes: tuple[Axis, ...]  # that a tile holds from end to end, or one tile of if it is pointwise

    @property
    def live_values(self) -> int:
        """The most tile-sized values that exist at once, in registers or in on-chip memory."""
        return _peak(self.body, frozenset(self.nest.lanes), set())

    @property
    def passes(self) -> list[Loop]:
        return [step for step in self.body if isinstance(step, Loop) and not step.is_serial]

    @property
    def writes_rows(self) -> bool:
        """Whether it ends with a pass that stores."""
        return any(not loop.accumulated for loop in self.passes)

    @property
    def may_be_shared(self) -> bool:
        """Whether programs can each take a part of a row. None may then read what another one overwrites."""
        written = {store.buffer.key for store in self.nest.stores if store.buffer.role == "argument"}
        steps = flattened(step for step in (*self.prologue, *self.body) if step not in self.passes)
        of_row = {step.node.detail.key for step in steps if isinstance(step, Compute) and step.node.is_load}
        return self.schedule == "looped" and (not self.writes_rows or written.isdisjoint(of_row))


def _peak(steps: Sequence[Step], lanes: frozenset[Axis], after: set[Node]) -> int:
    """`after` is what is live once the steps are done. They are walked backwards from there."""
    live, peak = set(after), 1
    for step in reversed(steps):
        inputs = {node for node in inputs_of(step) if node.axes & lanes}
        if isinstance(step, Loop):
            # Its accumulators, and what it reads from outside, last through every turn.
            live |= inputs - {inner.node for inner in flattened(step.body) if isinstance(inner, Compute | Accumulate)}
            peak = max(peak, _peak(step.body, lanes, live.union(step.accumulated)))
            live -= set(step.accumulated)
            continue
        made = {step.node} if isinstance(step, Compute) and step.node.axes & lanes else set()
        takes_room = isinstance(step, Compute) and step.node.operation == "cast"  # of its operand
        peak = max(peak, len(live | made | (set() if takes_room else inputs)) + sum(map(_scratch, made)))
        live = live - made | inputs
    return peak


def _scratch(node: Node) -> int:
    """The values inside a step. The exact rest of a floating division is a long division."""
    return 8 if node.operation in ("remainder", "floor_divide") and Kind.FLOAT in node.dtype.kind else 0


def flattened(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield from flattened(step.body) if isinstance(step, Loop) else [step]


def inputs_of(step: Step) -> list[Node]:
    """The computed values that it reads."""
    if isinstance(step, Loop):
        return [node for inner in flattened(step.body) for node in inputs_of(inner)]
    return computed_among(step.effect.nodes if isinstance(step, Write) else step.node.operands)


@dataclass(eq=False)
class _Level:
    axes: frozenset[Axis]
    steps: list[Step] = field(default_factory=list)
    done: set[Node] = field(default_factory=set)


class _StepBuilder:
    """Puts each value at the outermost level that has all its axes."""

    def __init__(self, nest: Nest, lanes: Iterable[Axis]) -> None:
        self.nest = nest
        self.levels = [_Level(frozenset()), _Level(frozenset([*nest.outer, *lanes]))]

    def home(self, node: Node) -> _Level:
        if not node.axes:
            return self.levels[1 if outermost_binders([node]) else 0]
        return next(level for level in reversed(self.levels) if level.axes & node.axes)

    def compute(self, roots: Iterable[Node]) -> None:
        def is_there(node: Node) -> bool:
            return node.is_host or any(
                node in level.done for level in self.levels[self.levels.index(self.home(node)) :]
            )

        def is_outside(node: Node) -> bool:
            """It walks its own axis, even if this loop is along the same one."""
            return bool(node.bound) and self.home(node) is not self.levels[-1]

        def operands(node: Node) -> Sequence[Node]:
            return () if is_there(node) or self.nest.is_serial(node) or is_outside(node) else node.operands

        for node in walk(roots, operands):
            if is_there(node) or node.operation == "index":
                continue
            if is_outside(node):
                levels, self.levels = self.levels, self.levels[: self.levels.index(self.home(node)) + 1]
                self.compute([node])
                self.levels = levels
            elif self.nest.is_serial(node):
                self.accumulate(node.detail, [node], is_serial=True)
            else:
                self.home(node).steps.append(Compute(node))
                self.home(node).done.add(node)

    def accumulate(
        self,
        axis: Axis,
        nodes: Sequence[Node],
        running: Mapping[Node, Node] | None = None,
        is_serial: bool = False,
        effects: Sequence[Fusable] = (),
    ) -> None:
        """`effects` are written in each turn."""
        running, homes = running or {}, list(map(self.home, nodes))
        self.compute(held := self._held(axis, nodes) if is_serial else [])
        self.levels.append(level := _Level(frozenset([axis]), done=set(held)))
        late = [node for node in nodes if node in running]
        maxima = set(running.values())
        early = walk((node.operands[0] for node in late), lambda node: () if node in maxima else node.operands)
        waiting = set(maxima)
        waiting.update(node for node in early if not waiting.isdisjoint(node.operands))
        self.compute(node.operands[0] for node in nodes if node not in late)
        outside = pointwise(node.operands[0] for node in late)
        self.compute(node for node in outside if node not in waiting and axis in node.axes)
        for node in [*(node for node in nodes if node not in late), *late]:
            self.compute(node.operands)
            level.steps.append(Accumulate(node))
            level.done.add(node)
        self.write(effects)
        self.levels.pop()
        homes[0].steps.append(Loop(axis, level.steps, is_serial, {node: running[node] for node in late}, held))
        homes[0].done.update(nodes)

    def _held(self, axis: Axis, reductions: Sequence[Node]) -> list[Node]:
        """A ranking whose places the loop walks, and the floats that are loaded for those places."""
        axes, values = {*self.nest.outer, axis}, (node.operands[0] for node in reductions)
        reached = walk(values, lambda node: node.operands if axis in node.axes and not node.bound else ())
        rankings = [node for node in reached if node.operation == "top" and node.order == axis]
        loads = [node for node in reached if node.is_load and is_direct_load(node) and node.dtype.is_floating]
        return rankings and [*rankings, *(node for node in loads if node.axes == axes)]

    def write(self, effects: Sequence[Fusable]) -> None:
        """Everything is read before anything is written. A check is also a barrier, so it comes last."""
        self.compute(roots_of(effects))
        self.levels[-1].steps += map(Write, sorted(effects, key=lambda effect: isinstance(effect, IndexCheck)))

    def finish(self, schedule: str, lanes: Iterable[Axis]) -> Tiled:
        prologue = [step for step in self.levels[0].steps if isinstance(step, Compute)]
        return Tiled(self.nest, schedule, prologue, self.levels[1].steps, tuple(lanes))


def at_once(nest: Nest, loads_first: bool = False) -> Tiled:
    """With `loads_first`, no load waits for a reduction, during which threads stand still."""
    builder = _StepBuilder(nest, nest.lanes)
    if loads_first and nest.binders:
        roots = [*(node.operands[0] for node in nest.binders), *nest.roots]
        reached = walk(roots, lambda node: () if nest.is_serial(node) else node.operands)
        builder.compute(node for node in reached if is_direct_load(node))
    builder.write(nest.effects)
    return builder.finish("resident" if nest.binders or not nest.lanes else "pointwise", nest.lanes)


def in_shared_loops(nest: Nest) -> Tiled:
    """As `at_once`, with one serial loop for all that a pointwise nest does along an axis, its stores included."""
    if nest.binders or not nest.lanes:
        return at_once(nest)
    builder, tile = _StepBuilder(nest, nest.lanes), {*nest.outer, *nest.lanes}
    first = [node for node in nest.nodes if node.is_reduction and node.axes == tile and is_first_reduction(node)]
    for axis in dict.fromkeys(node.detail for node in first):
        effects = [effect for effect in nest.effects if axis in effect.axes]
        builder.accumulate(axis, [node for node in first if node.detail == axis], is_serial=True, effects=effects)
    builder.write([effect for effect in nest.effects if tile.issuperset(effect.axes)])
    return builder.finish("pointwise", nest.lanes)


def is_first_reduction(node: Node) -> bool:
    """Whether it waits for no other."""
    return node.is_reduction and not outermost_binders(node.operands)


def is_direct_load(node: Node) -> bool:
    """Whether it is a load, or the cast of one, whose address depends on no data."""
    node = uncast(node)
    return node.is_load and not any(operand.operands for operand in node.operands)


def _deferred(looped: Sequence[Node], depths: Mapping[Node, int]) -> list[Node]:
    """The sums that no reduction waits for, and that read only what the last pass reads anyway."""

    def loads(nodes: Iterable[Node]) -> set[Node]:
        reached = pointwise(node.operands[0] for node in nodes)
        return {node for node in reached if node.is_load}

    last = [node for node in looped if depths[node] == max(map(depths.__getitem__, looped))]
    awaited, axes = set(walk(node.operands[0] for node in looped)), {node.bound for node in last}
    free = (node for node in looped if node.operation == "sum" and node not in awaited and {node.bound} == axes)
    return [node for node in free if loads([node]) <= loads(last)]


def in_passes(nest: Nest, rescales: bool = True, defers: bool = False) -> Tiled:
    """With `rescales`, a sum of shifted exponentials shares the pass that finds their maximum.

    With `defers`, a sum waits for the last pass where that costs no load, so that the first has fewer.
    """
    whole = [node.detail.place for node in nest.binders if node.operation == "top"]
    looped = [node for node in nest.binders if node.operation != "cumsum" and node.bound not in whole]
    running = {node: found for node in looped if rescales and (found := running_maximum(node))}
    depths: dict[Node, int] = {}
    for node in nest.nodes:
        depths[node] = max((depths[operand] for operand in node.operands), default=0) + (node in looped)
        depths[node] = depths[running[node]] if node in running else depths[node]
    late = [node for node in _deferred(looped, depths) if node not in running] if defers else []
    depths |= dict.fromkeys(late, max((depths[node] for node in looped), default=0))
    builder = _StepBuilder(nest, whole)
    for depth, axis in sorted({(depths[node], node.bound): None for node in looped}, key=lambda item: item[0]):
        assert axis
        builder.accumulate(axis, [node for node in looped if (depths[node], node.bound) == (depth, axis)], running)
    rest = [effect for effect in nest.effects if nest.lane_of(effect) in (None, *whole)]
    builder.compute(roots_of(rest))
    for lane in (lane for lane in nest.lanes if lane not in whole):
        if effects := [effect for effect in nest.effects if nest.lane_of(effect) == lane]:
            builder.levels.append(_Level(frozenset([lane])))
            builder.write(effects)
            steps = builder.levels.pop().steps
            builder.levels[-1].steps.append(Loop(lane, steps))
    builder.write(rest)
    return builder.finish("looped", dict.fromkeys(whole))
