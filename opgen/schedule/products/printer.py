"""A product's launch as lines to read."""

from opgen.ir.node import Labels
from opgen.ir.printer import Sketch, statements
from opgen.ir.program import Product, Program
from opgen.schedule.products.masks import limits_of


def show(product: Product, labels: Labels) -> list[str]:
    layout = product.layout
    batch = (*layout.batch, *filter(None, [product.part]))
    sketch = Sketch(labels, [*batch, *layout.rows, layout.column, *layout.serial], [product])
    head = f"for each {sketch.ranges(batch)}, and " if batch else "for "
    head += f"each tile of {sketch.ranges(layout.rows)}"
    if layout.is_sweep:
        seen = " that the rows see" if any(limits_of(product.totals, layout)) else ""
        head += f", over the tiles of {sketch.ranges([*layout.serial, layout.column])}{seen}:"
    else:
        head += f" by {sketch.ranges([layout.column])}:"
    return [head, *(f"    {line}" for line in statements(Program(product.stores, labels), sketch))]
