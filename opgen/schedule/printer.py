"""The tile IR as lines to read, one for each step."""

from collections.abc import Iterable, Iterator, Sequence

from opgen.ir.node import Labels, Node, walk
from opgen.ir.printer import Sketch
from opgen.schedule.loops import Loop, Step, Tiled, Write


def show(tiled: Tiled, labels: Labels) -> list[str]:
    nest = tiled.nest
    sketch = Sketch(labels, [*nest.outer, *nest.lanes], nest.effects)
    sketch.namer.scope.reserve(["tile", "chunk"])
    is_pointwise = tiled.schedule == "pointwise"
    cut = [*nest.outer, *tiled.whole_lanes] if is_pointwise else nest.outer
    head = f"for each tile of {sketch.ranges(cut) or 'one row'}"
    if tiled.whole_lanes and not is_pointwise:
        head += f", with all {sketch.ranges(tiled.whole_lanes)}"
    return [*_steps(sketch, tiled.prologue), f"{head}:", *_indented(_steps(sketch, tiled.body))]


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _steps(sketch: Sketch, steps: Sequence[Step], loop: Loop | None = None) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Loop):
            yield f"for each {'position' if step.is_serial else 'chunk of'} {sketch.ranges([step.axis])}:"
            yield from _indented(_steps(sketch, step.body, step))
        elif isinstance(step, Write):
            _spell_inline(sketch, step.effect.nodes)
            yield from sketch.effect(step.effect)
        else:
            _spell_inline(sketch, step.node.operands)
            text = sketch.code(step.node).text
            sketch.namer.codes.pop(step.node, None)  # so that it keeps the name from an earlier loop
            if loop and step.node in loop.accumulated:
                maximum = loop.running.get(step.node)
                note = f"  # rescaled as {sketch.namer.codes[maximum].text} grows" if maximum else ""
                yield f"accumulate {sketch.namer.name(step.node)} = {text}{note}"
            else:
                yield f"{sketch.namer.name(step.node)} = {text}"


def _spell_inline(sketch: Sketch, nodes: Iterable[Node]) -> None:
    """Positions, and numbers from the host, are no steps."""

    def is_inline(node: Node) -> bool:
        return node.is_host or node.operation == "index"

    for node in filter(is_inline, walk(nodes, lambda node: node.operands if is_inline(node) else ())):
        sketch.namer.codes[node] = sketch.code(node)
