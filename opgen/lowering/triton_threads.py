"""The values of a formula that reduces, for a chip that keeps a tile in the registers of its threads.

Threads meet only at a barrier, and nothing is loaded while they wait there. So a sweep starts with all its loads,
and in a pass each thread reduces its own elements until the row ends.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opgen.formula.graph import Level, Node
from opgen.lowering.graphs import NamedGraph
from opgen.lowering.triton_statements import REDUCTIONS, TRITON, Input, Loop, Statements
from opgen.lowering.values import python_constant
from opgen.naming import Scope

_WITHIN_THREAD = "tl.{}({}, axis=0)"


@dataclass(frozen=True)
class LastPass:
    """The pass that stores, as a kernel of its own, whose programs can share a column instead of a row."""

    stores: list[str]  # of the row's values that it needs, at the end of the passes that reduce
    sweep: list[str]


class ThreadStatements(Statements):
    operations = TRITON | {"exp": "threads.exp({})"}
    row_reduction = "threads.row_{}({}, FOLDS)"
    unpadded = "inside"  # rows past the last are reduced too, and never stored

    def __init__(self, graph: NamedGraph, scope: Scope, inputs: Mapping[Node, Input]) -> None:
        super().__init__(graph, scope, inputs)
        soonest = [node for step in self.schedule.passes for node in step.elements]
        loads = dict.fromkeys(node for node in (*soonest, *self.schedule.sweep) if node.is_load)
        self.schedule = replace(self.schedule, sweep=tuple(loads | dict.fromkeys(self.schedule.sweep)))

    def whole_row(self, sums: bool) -> list[str]:
        """To save registers, the assembler would start a later load only after a sooner one has arrived.

        It moves none past a barrier, so the later ones go first. But a barrier stops a loop that sums from prefetching.
        """
        soonest = self.schedule.passes[0].elements
        later = [node for node in self.schedule.sweep if node.is_load and node not in soonest]
        if sums or not later:
            return super().whole_row(sums)
        rest = [node for node in self.schedule.sweep if node not in later]
        return [*self.sweep(later), "tl.debug_barrier()  # so that all loads are under way at once", *self.sweep(rest)]

    def last_pass(self) -> LastPass:
        elements = self.schedule.passes[-1].elements
        used = dict.fromkeys([*(operand for node in elements for operand in node.operands), *self.graph.roots])
        kept = [node for node in used if node.level is Level.ROW]
        stores, loads = [], []
        for index, node in enumerate(kept):
            name, address = self.text(node), f"kept_pointer + (batch * rows + row).to(tl.int64) * {len(kept)} + {index}"
            stores.append(f"tl.store({address}, {name})")
            loads.append(f"{name} = tl.load({address}, mask=row < rows){' != 0' * node.is_condition}")
        return LastPass(stores, [*loads, *self.sweep(elements)])

    def _chunk(self, nodes: Sequence[Node]) -> list[str]:
        lines = []
        for node in nodes:
            lines += self.lines([node])
            if node.is_load:
                lines.append(f"{self.text(node)} = threads.by_thread({self.text(node)}, THREADS, RUN)")
        return lines

    def _lane_by_lane(self, node: Node, loop: Loop) -> None:
        reduction = REDUCTIONS[node.operation]
        threads, chunk = self._companion(node, "threads"), self._companion(node, "chunk")
        loop.before.append(f"{threads} = tl.full([ROWS, THREADS], {python_constant(reduction.neutral)}, tl.float32)")
        loop.body.extend(self._reduce(node, chunk, _WITHIN_THREAD))
        loop.body.append(f"{threads} = {reduction.step.format(threads, chunk)}")
        loop.after.extend(self._reduce_lanes(node, threads, self.text(node)))

    def _running_maximum(self, node: Node, loop: Loop) -> None:
        name = self.text(node)
        threads, earlier, rescale = (self._companion(node, suffix) for suffix in ("threads", "earlier", "rescale"))
        loop.body.append(f"{earlier} = {threads}")
        self._lane_by_lane(node, loop)
        loop.body.extend(self._shift(node, threads))
        # A row of nothing but -inf gives NaN here, as it does in a sweep.
        loop.after.append(f"{rescale} = tl.exp({threads} - {name})")

    def _running_sum(self, node: Node, loop: Loop) -> None:
        threads, chunk = self._companion(node, "threads"), self._companion(node, "chunk")
        rescale = self._companion(self.running[node], "rescale")
        loop.before.append(f"{threads} = tl.zeros([ROWS, THREADS], tl.float32)")
        loop.body.extend(self._reduce(node, chunk, _WITHIN_THREAD))
        loop.body.append(f"{threads} = {threads} * {rescale} + {chunk}")
        loop.after.extend(self._reduce_lanes(node, f"{threads} * {rescale}", self.text(node)))
