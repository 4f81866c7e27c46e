"""What a plan tells the runtime of a product's launch."""

from collections.abc import Callable, Iterable, Sequence
from json import dumps
from math import prod

from opgen.backends.host import indented, python_tuple, size_text, wrapped
from opgen.backends.programs import equalities
from opgen.backends.triton.draft import Draft, Facts
from opgen.backends.triton.launches import launch_lines
from opgen.backends.triton.products.kernel import ProductWriter
from opgen.backends.triton.products.parameters import Block
from opgen.backends.triton.products.sweep import SweepWriter
from opgen.backends.triton.products.vendor import for_vendor
from opgen.ir.index import ONE, ZERO, Axis, index
from opgen.ir.node import Buffer, walk
from opgen.ir.products import contraction_of, narrowest
from opgen.ir.program import Product, Slab, sizes_of, writes_of
from opgen.schedule.launches import Scheduler
from opgen.schedule.products.sharing import in_parts

Slots = Callable[[Buffer], str]


def product_lines(draft: Draft, scheduler: Scheduler, product: Product, suffix: str) -> list[str]:
    """`suffix` ends the names of its kernels."""
    kind, labels = SweepWriter if product.layout.is_sweep else ProductWriter, scheduler.labels
    writer = kind(product, labels, draft.dialect, equalities(draft.direction.variant))
    parameters, body = writer.parameters, writer.lines()
    parameters.keep_used([body])
    draft.facts |= Facts(writer.live_values)
    lines = _description(draft, writer, draft.kernel(product, labels, parameters, body, suffix))
    run = wrapped("plan.product(", ["kernels", *draft.last_arguments(parameters)], ")")
    lines = draft.after_host(lines)
    trace = draft.direction.variant.trace
    scheduler.scope.reserve([*trace.known, *trace.measures])  # the number of parts is a size beside these
    if product.part or draft.direction.is_backward or not (split := in_parts(product, scheduler.scope, labels)):
        return [*lines, *run]
    first, endings = split
    assert first.part
    with draft.branch():
        apart = product_lines(draft, scheduler, first, f"{suffix}_in_parts")
        for place, launch in enumerate(scheduler.launches_of(endings)):
            apart += launch_lines(draft, scheduler, launch, f"{suffix}_joined" + f"_{place + 1}" * bool(place))
    parts, shared = size_text(first.part.size), "else:  # few rows, as in decoding, so several programs share each"
    return [*lines, f"{parts} = plan.parts(kernels)", f"if {parts} == 1:", *indented(run), shared, *indented(apart)]


def slab_lines(draft: Draft, scheduler: Scheduler, slab: Slab, products: Sequence[tuple[Product, str]]) -> list[str]:
    """The loop in which these take turns at each slab. Each comes with its suffix."""
    others = prod((size for size in slab.buffer.sizes if size != index(slab.count)), start=ONE)
    whole, first, count = map(size_text, (slab.size, index(slab.first), index(slab.count)))
    sizing = [f"{count} = plan.slab({whole}, {size_text(others)})", f"slabs = plan.slabs({whole}, {count})"]
    lines = draft.after_host(sizing)
    for product, _ in products:
        for buffer in writes_of(product):
            draft.slot(buffer)  # once, before the loop
    lines += draft.after_host([f"for {first}, {count} in slabs:"])
    return [*lines, *indented(line for pair in products for line in product_lines(draft, scheduler, *pair))]


def _description(draft: Draft, writer: ProductWriter, kernel: str) -> list[str]:
    """The statement that makes the runtime's `Product`."""
    parameters, product, layout, slot = writer.parameters, writer.product, writer.layout, draft.slot
    rounds_products = writer.rounds_products if isinstance(writer, SweepWriter) else draft.rounds_products
    # An override might get the vendor's call itself.
    may_delegate = not (writer.keeps_order or draft.direction.formula.is_override)
    found = filter(None, map(contraction_of, writer.scores if isinstance(writer, SweepWriter) else product.totals))
    depths = [_count(item.axes) for item in found if not layout.holds_heads]
    factors = (narrowest(item) for node in walk(product.roots) if node.operation == "dot" for item in node.operands)
    rounded = [node.dtype for node in factors if not node.is_load]
    widths = ", ".join(f'"{name}": {size_text(size)}' for size, name in parameters.widths.items())
    strided = (
        f"{slot(item.buffer)}: {python_tuple(str(place) for place, name in enumerate(item.strides) if name)}"
        for item in parameters.tensors.values()
    )
    fields = {
        "batches": [_count(writer.batch)],
        "rows": [_count(layout.rows)],
        "columns": [size_text(layout.column.size)],
        "rounded": [f"[{', '.join(dict.fromkeys(map(draft.host.dtype, rounded)))}]"] * bool(rounded),
        "depth": depths[:1],
        "sweeps": [_count(layout.serial)] * bool(layout.serial),
        "widths": [f"{{{widths}}}"] * bool(widths),
        "totals": [dumps(writer.accumulators)],
        "scores": [str(len(writer.scores))] if isinstance(writer, SweepWriter) else [],
        "tensors": wrapped("{", list(strided), "}", 92),
        "writes": [f"[{', '.join(map(slot, parameters.writes))}]"],
        "sizes": wrapped("[", [f"size.{symbol}" for symbol in parameters.sizes], "]", 92),
        "blocks": ["[", *indented(f"{_block(block, slot)}," for block in parameters.blocks), "]"],
        "rounds_products": ["True"] * rounds_products,
        **(for_vendor(writer, slot) if may_delegate else {}),
    }
    lines = [f"{kernel},"]
    for key, value in fields.items():
        lines += [f"{key}={value[0]}", *value[1:]] if value else []
        lines[-1] += "," * bool(value)
    return ["kernels = Product(", *indented(lines), ")"]


def _count(axes: Iterable[Axis]) -> str:
    return size_text(prod(sizes_of(axes), start=ONE))


def _block(block: Block, slot: Slots) -> str:
    items = [slot(block.buffer), *map(dumps, block.widths), *["is_in_loop=False"] * (not block.is_in_loop)]
    if block.descriptor:
        items += [f"dimensions={block.dimensions}", f"ends={python_tuple(map(size_text, block.ends))}"]
        items += [f"start={size_text(block.start)}"] * (block.start != ZERO)
    return f"Block({', '.join(items)})"
