"""What a chip asks of Triton's text, and the traits of a launch that this turns on."""

from collections.abc import Sequence
from dataclasses import dataclass

from opgen.ir.index import Axis, is_nonnegative
from opgen.ir.node import Node
from opgen.schedule.nests import Nest


@dataclass(frozen=True)
class Dialect:
    has_warps: bool = False
    avoids_masked_sums: bool = False
    hides_offsets: bool = False  # whether its compiler must not see a negative offset, or that two stores take turns
    has_descriptors: bool = False  # whether a copy engine may fetch a product's tiles

    @property
    def walks_freely(self) -> bool:
        """Whether its kernels are those of `warps`."""
        return self.has_warps and not self.avoids_masked_sums

    def deals_by_thread(self, nest: Nest) -> bool:
        """Whether tiles are dealt out by thread. That takes one lane, whose elements meet only in reductions."""
        if not self.walks_freely or len(nest.lanes) != 1 or not nest.binders:
            return False
        for node in nest.nodes:
            is_gathered = node.is_gathered and nest.lanes[0] in node.axes
            is_ordered = node.bound and (not node.is_reduction or nest.is_serial(node))
            if is_gathered or is_ordered or node.operation in ("prod", "random"):
                return False
        return True

    def hiding(self, is_needed: bool) -> str:
        """A term of an address that is 0, since no grid has a third axis."""
        return " + tl.program_id(2)" if is_needed and self.hides_offsets else ""


def reaches_back(place: Node) -> bool:
    """Whether a tile may start before the tensor does, as in a shift or the second part of a `cat`."""
    return any(any(factor < 0 for _, factor in at.terms) and not is_nonnegative(at) for at in place.positions)


def row_indices(nest: Nest) -> set[Node]:
    """The loaded positions that only ever pick a whole row."""
    of_rows, of_elements = set[Node](), set[Node]()
    for place in nest.places:
        picks = of_elements if place.axes.isdisjoint(nest.lanes) else of_rows
        picks.update(node for at in place.operands for node in at.operands)
    return {node for node in of_rows - of_elements if node.axes.isdisjoint(nest.lanes)}


def skips(place: Node, lanes: Sequence[Axis]) -> bool:
    """Whether a load or a store leaves gaps along a lane, as `x[..., ::2]` does."""
    terms = [term for at in place.positions[-1:] for term in at.terms]
    return any(factor > 1 and atoms == (lane,) for atoms, factor in terms for lane in lanes)
