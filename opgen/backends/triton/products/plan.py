"""What a plan tells the runtime of a product's launch."""

from collections.abc import Callable, Iterable
from json import dumps
from math import prod
from string import ascii_lowercase

from opgen.backends.host import indented, python_tuple, size_text, wrapped
from opgen.backends.triton.products.kernel import ProductWriter
from opgen.backends.triton.products.parameters import Block
from opgen.backends.triton.products.sweep import SweepWriter
from opgen.ir.dtypes import Dtype
from opgen.ir.index import ONE, ZERO, Axis
from opgen.ir.node import Buffer, uncast, walk
from opgen.ir.products import contraction_of, narrowest
from opgen.ir.program import Product, sizes_of

Slots = Callable[[Buffer], str]


def description(
    writer: ProductWriter,
    kernel: str,
    slot: Slots,
    dtype: Callable[[Dtype], str],
    rounds_products: bool,
    may_delegate: bool,
) -> list[str]:
    """The statement that makes the runtime's `Product`. An override must not delegate, since it may get the call."""
    parameters, product, layout = writer.parameters, writer.product, writer.layout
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
        "rounded": [f"[{', '.join(dict.fromkeys(map(dtype, rounded)))}]"] * bool(rounded),
        "depth": depths[:1],
        "sweeps": [_count(layout.serial)] * bool(layout.serial),
        "widths": [f"{{{widths}}}"] * bool(widths),
        "totals": [dumps(writer.accumulators)],
        "scores": [str(len(writer.scores))] if isinstance(writer, SweepWriter) else [],
        "tensors": wrapped("{", list(strided), "}", 92),
        "writes": [f"[{', '.join(map(slot, parameters.writes))}]"],
        "sizes": wrapped("[", [f"size.{symbol}" for symbol in parameters.sizes], "]", 92),
        "blocks": ["[", *indented(f"{_block(block, slot)}," for block in parameters.blocks), "]"],
        "rounds_products": ["True"] * (writer.rounds_products if isinstance(writer, SweepWriter) else rounds_products),
        **{key: [text] for key, text in _plain(product, slot).items() if may_delegate},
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
    return f"Block({', '.join(items)})"


def _plain(product: Product, slot: Slots) -> dict[str, str]:
    """Its tensors with a letter for each dimension, if it does nothing but multiply two of them."""
    (store, *others), found = product.stores, contraction_of(product.stores[0].value)
    if others or not found or product.layout.is_sweep or not store.value.dtype.is_floating:
        return {}
    right, left = found.with_first(product.layout.column)
    places = [uncast(left), uncast(right), store.place]
    casts = [node for node in walk([left, right]) if node.operation == "cast"]
    if not all(place.is_load for place in places) or any(node.dtype.rule == "fixed" for node in casts):
        return {}
    letters, lengths = {ZERO: "-"}, dict[str, str]()
    for at in (at for place in places for at in place.positions if at != ZERO):
        if not isinstance(at.atom, Axis):
            return {}
        lengths[letters.setdefault(at, ascii_lowercase[len(letters) - 1])] = size_text(at.atom.size)
    walks = (f'({slot(place.detail)}, "{"".join(letters[at] for at in place.positions)}")' for place in places)
    listed = ", ".join(f'"{letter}": {size}' for letter, size in lengths.items())
    return {"plain": f"[{', '.join(walks)}]", "lengths": f"{{{listed}}}"}
