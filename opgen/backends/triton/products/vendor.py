"""A product's tensors with a letter for each dimension, as for `einsum`, so that a call may give it to the vendor."""

from collections.abc import Callable
from string import ascii_lowercase

from opgen.backends.host import indented, python_tuple, size_text
from opgen.backends.triton.products.kernel import ProductWriter
from opgen.backends.triton.products.parameters import offset_of
from opgen.ir.index import ZERO, Axis
from opgen.ir.node import TRUE, Buffer, Node
from opgen.ir.products import factors_of, narrowest


def for_vendor(writer: ProductWriter, slot: Callable[[Buffer], str]) -> dict[str, list[str]]:
    """The fields of the runtime's `Product` that say so. There are none unless every factor lies in memory."""
    layout, (store, *others) = writer.layout, writer.product.stores
    pairs = [[_as_loaded(item) for item in factors_of(node).with_first(layout.column)[::-1]] for node in writer.sums]
    if not all(_is_matrix(place) for pair in pairs for place in pair):
        return {}
    letters: dict[Axis, str] = {}

    def letter(axis: Axis) -> str:
        return letters.setdefault(axis, ascii_lowercase[len(letters)])

    def matrix(place: Node) -> str:
        axes = [next(iter(at.axes), None) for at in place.positions]
        starts = [at - (axis or ZERO) for at, axis in zip(place.positions, axes, strict=True)]
        items = [slot(place.detail), f'"{"".join(letter(axis) if axis else "-" for axis in axes)}"']
        items += [python_tuple(map(size_text, starts))] * any(start != ZERO for start in starts)
        return f"Matrix({', '.join(items)})"

    fields = {"order": [f'"{"".join(map(letter, (*layout.batch, *layout.rows, layout.column)))}"']}
    factors = [f"({matrix(left)}, {matrix(right)})" for left, right in pairs]
    fields["factors"] = ["[", *indented(f"{item}," for item in factors), "]"] if factors[1:] else [f"[{factors[0]}]"]
    total, is_alone = next(iter(writer.sums)), not others and store.mask is TRUE and _is_matrix(store.place)
    adds = store.value.operation == "add" and store.value.operands == (store.place, total)
    if is_alone and (adds or store.value is total):
        fields |= {"result": [matrix(store.place)], "adds": ["True"] * adds}
    lengths = ", ".join(f'"{name}": {size_text(axis.size)}' for axis, name in letters.items())
    return fields | {"lengths": [f"{{{lengths}}}"]}


def _as_loaded(factor: Node) -> Node:
    """A call can tell whether the rounding of a factor changes it."""
    factor = narrowest(factor)
    return narrowest(factor.operands[0]) if factor.operation == "cast" else factor


def _is_matrix(place: Node) -> bool:
    """Whether each of its dimensions follows at most one axis, step by step."""
    if not place.is_load or any(at.operands for at in place.operands):
        return False
    return all(len(at.axes) == 1 and offset_of(at, axis) is not None for at in place.positions for axis in at.axes)
