"""The arguments that `torch.autocast` would round to 16 bits wherever a formula reads them."""

from collections import Counter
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
        current().biases.update(_arguments([item.node]))
    return item


def lowered_by_autocast(formula: "Formula") -> list[str]:
    """The tensors that are only factors or biases. Any other, such as a residual or a scale, keeps its bits."""
    if not formula.multiplies:
        return []
    read, read_whole, biases, exempt = set[str](), set[str](), set[str](), set(formula.written)
    for variant in formula.variants:
        uses = _uses(variant.forward.nodes)
        biases |= {name for name, count in variant.trace.biases.items() if uses[name] <= count}
        read |= _arguments(variant.forward.nodes)
        read_whole |= _arguments(walk(variant.forward.roots, _apart_from_factors))
        exempt |= {name for name, value in variant.tensors.items() if value.dtype.rule == "fixed"}
    lowered = ((read - read_whole) | biases) - exempt
    return [name for name in formula.tensors if name in lowered]


def _arguments(nodes: Iterable[Node]) -> set[str]:
    return {node.detail.name for node in nodes if node.is_load and node.detail.role == "argument"}


def _uses(nodes: Iterable[Node]) -> Counter[str]:
    """How many steps read each argument."""
    steps = (node for node in nodes if node.operation != "cast")
    return Counter(name for node in steps for name in _arguments(map(uncast, node.operands)))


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
