"""Sizes that put a product's tiles to the test."""

from collections.abc import Iterator, Sequence
from itertools import cycle

from opgen.frontend.variant import Variant
from opgen.ir.index import Derived, symbols_of
from opgen.ir.products import contraction_of
from opgen.recipes.sizing import Sizes

# Of the rows, the columns and the summed axis of the first product, and of any other side.
_SIDES = (
    (131, 70, 40, 24),  # more queries than keys, so a mask that ends level leaves rows that see nothing
    (35, 141, 24, 72),
    (19, 2, 137, 33),  # so few keys that a random mask hides them all from some rows
    (1, 600, 32, 16),  # as in decoding
)
_GROUPS, _GROUP = 2, 3


def tiled_sizes(variant: Variant, free: Sequence[str]) -> Iterator[Sizes]:
    """Each leaves a tail along every side. Where heads share their keys, there are several groups of several."""
    products = list(filter(None, map(contraction_of, variant.forward.nodes)))
    if not products:
        return
    sizes = {size for item in variant.trace.requirements for size in (item.lower, item.upper)}
    quotients = [atom for size in sizes for atom in size.atoms if isinstance(atom, Derived) and atom.operation == "//"]
    heads = {name: _GROUPS for atom in quotients for name in symbols_of([atom.right])}
    heads |= {name: _GROUPS * _GROUP for atom in quotients for name in symbols_of([atom.left])}
    sides = [
        [name for name in symbols_of(axis.size for axis in sorted(axes, key=str)) if name in free and name not in heads]
        for item in products
        for axes in (item.left.axes - item.right.axes, item.right.axes - item.left.axes, item.axes)
    ]
    for *first, other in _SIDES:
        found = dict.fromkeys(free, 1 if heads else 2) | {name: other for names in sides[3:] for name in names[-1:]}
        found |= {name: size for names, size in zip(sides[:3], cycle(first)) for name in names[-1:]}
        yield found | {name: size for name, size in heads.items() if name in free}
