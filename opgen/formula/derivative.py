"""Reverse-mode differentiation of a formula, into a graph of the same kind."""

from opgen.formula import graph
from opgen.formula.functions import FUNCTIONS
from opgen.formula.graph import Level, Node
from opgen.formula.model import Formula
from opgen.formula.shifts import cancels


def differentiate(formula: Formula) -> dict[Node, Node]:
    """The gradient of each tensor leaf, element by element, before any sum over broadcast dimensions."""
    gradients: dict[Node, Node] = {}
    # What flows from every column into a value that the row shares. It is summed once, when that value is reached.
    from_columns: dict[Node, Node] = {}

    def add(table: dict[Node, Node], node: Node, share: Node) -> None:
        table[node] = table[node] + share if node in table else share

    for index, result in enumerate(formula.results):
        add(gradients, result, graph.gradient(index, result.level))
    for node in reversed(graph.walk(formula.results)):
        if node.operation == "amax" and cancels(node, formula.results):
            continue  # all that flows into it adds up to nothing
        if node in from_columns:
            add(gradients, node, graph.apply("sum", from_columns[node]))
        if node not in gradients or not node.operands:
            continue
        derivative = FUNCTIONS[node.operation].derivative
        shares = derivative(gradients[node], node, *node.operands) if derivative else ()
        for operand, share in zip(node.operands, shares, strict=False):
            if isinstance(share, Node) and operand.level is not Level.SCALAR:
                add(from_columns if operand.level < node.level else gradients, operand, share)
    leaves = [leaf for name in formula.tensors for leaf in formula.leaves(name)]
    return {leaf: gradients.get(leaf, graph.constant(0)) for leaf in leaves}
