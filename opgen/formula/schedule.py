"""The order in which a kernel computes a graph, and how many values it holds at once.

A row that fits in one tile is computed in a single sweep. A longer row is read once for each level of nested
reductions, in passes: values of a row outlive a pass, and values of an element are computed again where needed.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from opgen.formula.graph import Level, Node, walk


@dataclass(frozen=True)
class Pass:
    """One loop over the chunks of a row."""

    before: tuple[Node, ...]  # values of the row, known once the earlier passes are done
    elements: tuple[Node, ...]
    reductions: tuple[Node, ...]  # empty in the last pass, which stores the results


@dataclass(frozen=True)
class Schedule:
    results: tuple[Node, ...]
    scalars: tuple[Node, ...]
    sweep: tuple[Node, ...]
    passes: tuple[Pass, ...]

    @property
    def has_reductions(self) -> bool:
        return len(self.passes) > 1

    @property
    def live_values(self) -> int:
        """The most tile-sized values that exist at once in the sweep."""
        last_use = last_uses(self.sweep, self.results)
        live: set[Node] = set()
        peak = 1
        for position, node in enumerate(self.sweep):
            if node.level is Level.ELEMENT:
                live.add(node)
            peak = max(peak, len(live))
            live -= {operand for operand in node.operands if last_use[operand] == position}
        return peak


def last_uses(order: Sequence[Node], kept: Iterable[Node]) -> dict[Node, int]:
    """The position in `order` after which each value is dead. Those in `kept` outlive it."""
    uses = {operand: position for position, node in enumerate(order) for operand in node.operands}
    return uses | dict.fromkeys(kept, len(order))


def schedule(results: Sequence[Node], running: Mapping[Node, Node] | None = None) -> Schedule:
    """A reduction that is a key of `running` shares the pass of the one that it maps to."""
    nodes = [node for node in walk(results) if not node.is_constant]
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = max((depth.get(operand, 0) for operand in node.operands), default=0) + node.is_reduction
        if running and node in running:
            depth[node] = depth[running[node]]
    passes = []
    for number in range(max(depth.values(), default=0) + 1):
        reductions = tuple(node for node in nodes if node.is_reduction and depth[node] == number + 1)
        wanted = [node.operands[0] for node in reductions] if reductions else results
        reached = walk(wanted, lambda node: node.operands if node.level is Level.ELEMENT else ())
        before = [node for node in nodes if node.level is Level.ROW and not node.is_reduction and depth[node] == number]
        passes.append(Pass(tuple(before), tuple(node for node in reached if node.level is Level.ELEMENT), reductions))
    return Schedule(
        results=tuple(results),
        scalars=tuple(node for node in nodes if node.level is Level.SCALAR),
        sweep=tuple(node for node in nodes if node.level is not Level.SCALAR),
        passes=tuple(passes),
    )
