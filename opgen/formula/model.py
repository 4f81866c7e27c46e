"""A parsed formula, and what can be read off it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opgen.formula.functions import FUNCTIONS
from opgen.formula.graph import Level, Node, constant, tensor, walk


@dataclass(frozen=True)
class Formula:
    text: str
    tensors: tuple[str, ...]
    scalars: tuple[str, ...]
    results: tuple[Node, ...]
    labels: Mapping[Node, str]  # the names that the author gave to values
    pieces: Mapping[str, int]  # for each tensor, how many pieces `chunk` cuts it into; 1 if it is used whole
    has_float_literal: frozenset[Node]  # values that are floating point even when every tensor is an integer

    @property
    def reductions(self) -> list[Node]:
        return [node for node in walk(self.results) if node.is_reduction]

    @property
    def is_row_wise(self) -> bool:
        """Whether the last dimension means something, and so cannot be merged with the others."""
        return bool(self.reductions) or any(count > 1 for count in self.pieces.values())

    @property
    def masks(self) -> set[str]:
        """The tensors that serve only as conditions."""
        numbers = [operand for node in walk(self.results) if not _is_truth_test(node) for operand in node.operands]
        return set(self.tensors) - set(self._tensors_among([*numbers, *self.results]))

    def leaves(self, name: str) -> list[Node]:
        return [tensor(name, piece, self.pieces[name]) for piece in range(self.pieces[name])]

    def sources(self, node: Node) -> tuple[str, ...]:
        """The tensors that `node` depends on, and so broadcasts over."""
        return self._tensors_among(walk([node]))

    def column_sources(self, node: Node) -> tuple[str, ...]:
        """The tensors whose last dimension reaches `node` unreduced."""
        return self._tensors_among(walk([node], lambda item: item.operands if item.level is Level.ELEMENT else ()))

    def dtype_sources(self, node: Node) -> tuple[str, ...]:
        """The tensors that promote to the dtype of `node`. A condition counts only where nothing else does."""
        return self._tensors_among(_values(node)) or self.sources(node)

    def is_floating(self, node: Node) -> bool:
        """Whether torch would give `node` a floating dtype for integer tensors."""
        return any(
            item in self.has_float_literal or (item.operands and not FUNCTIONS[item.operation].keeps_integers)
            for item in _values(node)
            if not item.is_condition
        )

    def floated(self, node: Node) -> tuple[tuple[str, ...], ...]:
        """The sets of tensors that turn floating before they meet the others, as `n` does in `x * exp(n)`.

        If such a set holds only integers, torch gives it the default dtype, which then promotes the result.
        """
        sources: dict[Node, frozenset[str]] = {}
        found: list[frozenset[str]] = []
        for item in _values(node):
            operands = () if item.is_condition else item.operands
            own = {item.name} if item.operation == "tensor" else set()
            sources[item] = frozenset(own).union(*(sources[operand] for operand in operands))
            is_new = sources[item] and not any(names <= sources[item] for names in found)
            if is_new and operands and self._turns_floating(item):
                found.append(sources[item])
        return tuple(tuple(name for name in self.tensors if name in names) for names in found if names != sources[node])

    def _turns_floating(self, node: Node) -> bool:
        scalars = [operand for operand in node.operands if operand.level is Level.SCALAR]
        return not FUNCTIONS[node.operation].keeps_integers or any(map(self.is_floating, scalars))

    def _tensors_among(self, nodes: Sequence[Node]) -> tuple[str, ...]:
        found = {node.name for node in nodes if node.operation == "tensor"}
        return tuple(name for name in self.tensors if name in found)


def _values(root: Node) -> list[Node]:
    return walk([root], lambda node: () if node.is_condition else node.operands)


def _is_truth_test(node: Node) -> bool:
    return node.operation == "not_equal" and node.operands[1] is constant(0)
