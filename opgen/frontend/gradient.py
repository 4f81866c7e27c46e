"""Reverse-mode differentiation of a formula's values. Each step's own rule comes with the value, as its adjoint."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from opgen.frontend.products import handed_back
from opgen.frontend.trace import current
from opgen.frontend.value import Value
from opgen.ir.dtypes import BOOL
from opgen.ir.node import FALSE, Node, constant, parameter, reduction, uncast, where
from opgen.ir.program import Store
from opgen.ir.shifts import cancels


@dataclass(frozen=True)
class Gradient:
    node: Node
    outputs: frozenset[int]  # whose incoming gradients reach it
    # Equal where torch's autograd has one tensor for two gradients. For an incoming one, it is its output's number.
    origin: object = field(default_factory=object)


def is_given(output: int) -> Node:
    """Whether a backward call has a gradient for this output. If not, it reads zeros in its place."""
    return parameter(f"has_grad_{output}", BOOL)


def differentiate(outputs: Mapping[int, tuple[Value, Node]]) -> dict[Value, Gradient]:
    """From each output and its incoming gradient, to the gradient of each value."""
    trace, labels = current(), current().labels
    # A shift may also reach an output through memory, or by a way that no gradient takes back.
    stored = [effect.value for effect in trace.effects if isinstance(effect, Store)]
    roots = [*(value.node for value, _ in outputs.values()), *stored, *trace.detached]
    incoming = {node for _, node in outputs.values()}
    shares: dict[Value, list[Gradient]] = {}
    for number, (value, node) in outputs.items():
        shares.setdefault(value, []).append(Gradient(node, frozenset([number]), number))
    gradients: dict[Value, Gradient] = {}
    for value in reversed(list(_in_order([value for value, _ in outputs.values()]))):
        if value not in shares or (value.node.operation == "amax" and cancels(value.node, roots)):
            continue  # all that flows into a shift adds up to nothing
        gradient = gradients[value] = _total(shares[value], incoming)
        if value.node in labels and not uncast(gradient.node).is_load and gradient.node.axes <= value.node.axes:
            labels.setdefault(gradient.node, f"grad_{labels[value.node]}")
        for (operand, _), node in zip(value.operands, handed_back(value, gradient.node), strict=True):
            is_passed_on = node is gradient.node and (value.base is not None or _is_term(operand, value))
            shares.setdefault(operand, []).append(gradient if is_passed_on else Gradient(node, gradient.outputs))
    return gradients


def _is_term(operand: Value, value: Value) -> bool:
    node = uncast(value.node)
    return node.operation in ("add", "subtract") and node is not uncast(operand.node)


def _in_order(outputs: Sequence[Value]) -> Iterator[Value]:
    """Each value after its operands."""
    seen: set[Value] = set()
    stack = [(value, False) for value in outputs]
    while stack:
        value, is_ready = stack.pop()
        if is_ready:
            yield value
        elif value not in seen:
            seen.add(value)
            stack += [(value, True), *((operand, False) for operand, _ in value.operands)]


def _total(shares: Sequence[Gradient], incoming: set[Node]) -> Gradient:
    """What an unused output would add is left out, since zeros times an infinite slope are NaN."""
    if len(shares) == 1:
        return shares[0]
    outputs = frozenset[int]().union(*(share.outputs for share in shares))
    groups: dict[frozenset[int], Node] = {}
    for share in shares:
        groups[share.outputs] = _add(groups[share.outputs], share.node) if share.outputs in groups else share.node
    terms = [
        node
        if reach == outputs or node in incoming
        else _gated(node, reduce(Node.__or__, map(is_given, sorted(reach)), FALSE))
        for reach, node in groups.items()
    ]
    return Gradient(reduce(_add, terms), outputs)


def _gated(node: Node, condition: Node) -> Node:
    return (
        reduction("sum", _gated(node.operands[0], condition), node.detail)
        if node.operation == "sum"
        else where(condition, node, 0)
    )


def _add(left: Node, right: Node) -> Node:
    """Sums along one axis are taken as one."""
    if left.operation == right.operation == "sum" and left.detail == right.detail:
        return reduction("sum", _add(left.operands[0], right.operands[0]), left.detail)
    return left if right is constant(0) else right if left is constant(0) else left + right
