"""The arguments that `torch.autocast` would round to 16 bits wherever a formula reads them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from opgen.frontend.trace import current
from opgen.frontend.value import Value
from opgen.ir.node import Node, uncast, walk

if TYPE_CHECKING:
    from opgen.frontend.formula import Formula


def as_bias(item: object) -> object:
    """Notes what `linear` or `addmm` adds, which torch lowers with their factors."""
    if isinstance(item, Value):
        current().biases |= _arguments([item.node])
    return item


def lowered_by_autocast(formula: "Formula") -> list[str]:
    """Biases, and the tensors that only products read. Any other, such as a residual or a scale, keeps its bits."""
    if not formula.multiplies:
        return []
    read, read_whole, biases, exempt = set[str](), set[str](), set[str](), set(formula.written)
    for variant in formula.variants:
        biases |= variant.trace.biases
        read |= _arguments(variant.forward.nodes)
        read_whole |= _arguments(walk(variant.forward.roots, _apart_from_factors))
        exempt |= {name for name, value in variant.tensors.items() if value.dtype.rule == "fixed"}
    lowered = ((read - read_whole) | biases) - exempt
    return [name for name in formula.tensors if name in lowered]


def _arguments(nodes: Iterable[Node]) -> set[str]:
    return {node.detail.name for node in nodes if node.is_load and node.detail.role == "argument"}


def _apart_from_factors(node: Node) -> Sequence[Node]:
    if node.operation != "dot":
        return node.operands
    return [part for factor in node.operands for part in _computed_in(factor)]


def _computed_in(factor: Node) -> Sequence[Node]:
    """A factor that only picks among loaded values, as a view or `cat` does, computes just their positions."""
    factor = uncast(factor)
    if factor.operation == "where":
        condition, chosen, other = factor.operands
        return [condition, *_computed_in(chosen), *_computed_in(other)]
    return factor.operands if factor.is_load else [factor]
