"""The dimensions along which a call may be cut into calls that need nothing of each other, for vmap and DTensor."""

from collections.abc import Iterator

from opgen.frontend.formula import Formula
from opgen.frontend.value import Value
from opgen.frontend.variant import Variant
from opgen.ir.index import Axis, Index, Symbol, index
from opgen.ir.program import Scatter, Sort

Places = tuple[int | None, ...]
Cut = tuple[Places, Places, bool]  # each tensor's dimension and each result's, from the end; and if all before it too


def independent_dimensions(formula: Formula) -> list[Cut]:
    first, *others = ([*_cuts(formula, variant)] for variant in formula.variants)

    def holds_in(cut: Cut, variant: Variant, cuts: list[Cut]) -> bool:
        given = tuple(
            place if name in variant.tensors else None for name, place in zip(formula.tensors, cut[0], strict=True)
        )
        return (given, *cut[1:]) in cuts

    pairs = list(zip(formula.variants[1:], others, strict=True))
    return [cut for cut in first if all(holds_in(cut, *pair) for pair in pairs)]


def _cuts(formula: Formula, variant: Variant) -> Iterator[Cut]:
    groups = [tuple(map(Symbol, names)) for names in variant.trace.groups.values()]
    outputs = [*variant.results, *(variant.tensors[name] for name in variant.written)]
    sizes = (item.size.atom for output in outputs for item in output.explicit)
    singles = [(size,) for size in dict.fromkeys(sizes) if isinstance(size, Symbol)]
    for symbols in (*groups, *singles):
        if all(_is_independent(variant, symbol) for symbol in symbols):
            tensors = tuple(_place(variant.tensors.get(name), symbols[-1]) for name in formula.tensors)
            yield tensors, tuple(_place(result, symbols[-1]) for result in variant.results), symbols in groups


def _place(value: Value | None, symbol: Symbol) -> int | None:
    sizes = [dimension.size for dimension in value.dimensions] if value else []
    return sizes.index(index(symbol)) - len(sizes) if index(symbol) in sizes else None


def _is_independent(variant: Variant, symbol: Symbol) -> bool:
    """Whether it is only ever the size of one whole dimension, which every access walks in step."""
    program, trace, axis = variant.forward, variant.trace, Axis(index(symbol))

    def mentions(value: Index) -> bool:
        return any(atom == symbol or (isinstance(atom, Axis) and symbol in atom.size.atoms) for atom in value.atoms)

    numbers = [
        operand.detail
        for node in program.nodes
        if not node.is_load
        for operand in node.operands
        if operand.operation == "index"
    ]
    numbers += [store.value.detail for store in program.stores if store.value.operation == "index"]
    numbers += [node.bound.size for node in program.nodes if node.bound]
    numbers += [size for item in trace.requirements if item.verdict == "require" for size in (item.lower, item.upper)]
    numbers += [effect.buffer.sizes[-1] for effect in program.effects if isinstance(effect, Sort)]
    if (
        symbol.name in trace.parameters
        or any(map(mentions, numbers))
        or any(isinstance(item, Scatter) for item in program.effects)
    ):
        return False
    for place in program.places:
        found = [pair for pair in zip(place.positions, place.detail.sizes, strict=True) if any(map(mentions, pair))]
        if found not in ([], [(index(axis), axis.size)]):
            return False
    return all(axis in store.place.axes or axis not in store.axes for store in program.stores)
