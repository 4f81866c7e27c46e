"""Sizes for a test case that a formula takes."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from opgen.frontend.trace import Measure, Requirement
from opgen.frontend.variant import Variant
from opgen.ir.index import Atom, Derived, Index, Symbol, index, symbols_of
from opgen.ir.node import Node

LEADING = "..."  # as a size, the number of elements in the leading dimensions

Sizes = dict[str, int]

_NEARBY = 520  # how far a size is moved to find a multiple


class Sizing:
    """Of the calls of one variant in which no tensor is stretched, and all have the same leading dimensions."""

    def __init__(self, variant: Variant, weights: Collection[str] = ()) -> None:
        """`weights` get no leading dimensions."""
        self.variant, self.trace, self._weights = variant, variant.trace, weights
        tensors = variant.tensors
        self.dimensions = {name: [item.size for item in value.explicit] for name, value in tensors.items()}
        # The tensor whose shape is that of a case.
        self.main = next(filter(self.leads, tensors), next(iter(tensors)))
        self.has_leading = self.leads(self.main)
        sizes = chain(self.dimensions[self.main], *self.dimensions.values())
        self.names = list(dict.fromkeys([*symbols_of(sizes), *variant.size_parameters]))
        found = (
            replace(item, lower=self.plain(item.lower), upper=self.plain(item.upper))
            for item in self.trace.requirements
        )
        self.requirements = [item for item in dict.fromkeys(found) if item.lower != item.upper]
        spans = {
            math.prod((axis.size for axis in node.axes), start=index(1))
            for node in _unflattened(variant)
            if node.operation != "dot"
        }
        self._extents = {*map(self.plain, spans), *map(self.elements, tensors)}

    def plain(self, size: Index) -> Index:
        """In nothing but `names` and the leading dimensions."""
        return size.replace(self._replacement)

    def _replacement(self, atom: Atom) -> Index | None:
        if not isinstance(atom, Symbol) or atom.name in self.names:
            return None
        if measure := self.trace.measures.get(atom.name):
            return self._measured(measure)
        return index(Symbol(LEADING) if any(atom.name == names[-1] for names in self.trace.groups.values()) else 1)

    def _measured(self, measure: Measure) -> Index:
        name, place = min(measure.sources, key=str)
        if measure.whole is not None:
            return index(1)
        return index(Symbol(LEADING)) if place is None else self.dimensions[name][place] // measure.divisor

    def elements(self, tensor: str) -> Index:
        return math.prod(self.dimensions[tensor], start=index(Symbol(LEADING) if self.leads(tensor) else 1))

    def leads(self, tensor: str) -> bool:
        return bool(self.variant.tensors[tensor].hidden) and tensor not in self._weights

    def work(self, sizes: Sizes) -> int:
        """The elements of the largest value on the way."""
        return max(extent.evaluate(sizes) for extent in self._extents)

    def solved(self, wishes: Sizes, fixed: Collection[str], more: Sequence[Requirement] = ()) -> Sizes:
        """Sizes near the wishes that meet every requirement, or else a ValueError that names one."""
        requirements = [*more, *self.requirements]
        movable = [name for name in self.names if name not in fixed]
        dimensions = [name for name in movable if name not in self.variant.size_parameters]
        for names in (dimensions, movable):  # an argument keeps its value if it can
            if found := _repaired(wishes, names, requirements):
                return found
        firsts = (requirements[:count] for count in range(1, len(requirements) + 1))
        item = next(some[-1] for some in firsts if not _repaired(wishes, movable, some))
        given = ", ".join(f"{name} = {wishes[name]}" for name in self.names if name in fixed)
        need = f"`{item.subject}` needs {item.lower} {'==' if item.is_equality else '<='} {item.upper}"
        raise ValueError(need + f", which no case with {given} can meet" * bool(given))


def _unflattened(variant: Variant) -> list[Node]:
    """A flattened value seems to reduce its group again for each element, which neither torch nor a kernel does."""
    flattened = set[Node]()
    for node in variant.forward.nodes:
        divides = node.operation == "index" and any(isinstance(atom, Derived) for atom in node.detail.atoms)
        if (divides and node.axes) or not flattened.isdisjoint(node.operands):
            flattened.add(node)
    return [node for node in variant.forward.nodes if node not in flattened]


def _excess(item: Requirement, sizes: Sizes) -> float:
    try:
        return item.lower.evaluate(sizes) - item.upper.evaluate(sizes)
    except ZeroDivisionError:
        return math.inf


def _unmet(requirements: Sequence[Requirement], sizes: Sizes) -> list[Requirement]:
    return [item for item in requirements if (excess := _excess(item, sizes)) > 0 or (excess and item.is_equality)]


def _repaired(sizes: Sizes, movable: Sequence[str], requirements: Sequence[Requirement]) -> Sizes | None:
    """Each move changes one size, for good, to meet the first requirement that is unmet."""
    unmet = _unmet(requirements, sizes)
    if not unmet:
        return sizes
    first, later = unmet[0], list[tuple[str, Sizes]]()
    for name in (name for name in symbols_of([first.upper, first.lower]) if name in movable):
        best, fewest = None, len(requirements)
        for moved in (sizes | {name: size} for size in _candidates(first, sizes, name)):
            if not _unmet([first], moved) and (count := len(_unmet(requirements, moved))) < fewest:
                best, fewest = moved, count
                if count < len(unmet):
                    break
        later += [(name, best)] if best else []
    for name, moved in later:
        if found := _repaired(moved, [other for other in movable if other != name], requirements):
            return found
    return None


def _candidates(item: Requirement, sizes: Sizes, name: str) -> Iterator[int]:
    """Where the two sides would meet if they were linear in the size, and then its neighbours."""
    own, span = sizes[name], math.lcm(*range(1, 17)) * 1024
    excess = _excess(item, sizes)
    slope = (_excess(item, sizes | {name: own + span}) - excess) / span
    root = own - excess / slope if slope and math.isfinite(slope) else own
    if not item.is_equality and root > own:
        yield math.ceil(root) + 4  # at the very limit, a top-k would be a sort, and a slice the whole
    least = 1 if item.is_equality and root != 0 else 0  # only an exact 0 empties a tensor
    yield from (size for size in (math.ceil(root), math.floor(root)) if size >= least)
    yield from chain(range(own + 1, own + _NEARBY), range(own - 1, max(own - _NEARBY, 0), -1))
