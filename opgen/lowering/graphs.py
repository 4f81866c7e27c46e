"""A formula's forward and backward graphs in one Python-like language, with every value named."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass

from opgen.formula import graph
from opgen.formula.graph import Node
from opgen.formula.simplify import expand
from opgen.lowering.signature import Signature
from opgen.lowering.values import name_values, noun, python_constant
from opgen.naming import Scope
from opgen.recipes.formula import FormulaRecipe

Rule = Callable[[Node], Node]  # a language's own rewrite, applied once everything is expanded


@dataclass(frozen=True)
class NamedGraph:
    roots: list[Node]  # the results, or the gradient of each piece of each tensor
    names: dict[Node, str]

    def text(self, node: Node) -> str:
        return python_constant(node.value) if node.is_constant else self.names[node]


def forward_graph(
    recipe: FormulaRecipe, signature: Signature, available: Container[str], rule: Rule | None = None
) -> NamedGraph:
    results = recipe.formula.results
    labels = {node: "out" if len(results) == 1 else f"out_{index}" for index, node in enumerate(results)}
    return _named(recipe, results, labels, signature, available, rule)


def backward_graph(
    recipe: FormulaRecipe, signature: Signature, available: Container[str], rule: Rule | None = None
) -> NamedGraph:
    labels = {node: f"grad_{recipe.formula.labels.get(leaf, leaf.name)}" for leaf, node in recipe.gradients.items()}
    return _named(recipe, list(recipe.gradients.values()), labels, signature, available, rule)


def _named(
    recipe: FormulaRecipe,
    roots: Sequence[Node],
    labels: Mapping[Node, str],
    signature: Signature,
    available: Container[str],
    rule: Rule | None,
) -> NamedGraph:
    formula = recipe.formula
    expanded = expand(roots, available)
    if rule:
        improved = graph.rewrite(list(expanded.values()), rule)
        expanded = {node: improved[value] for node, value in expanded.items()}
    fixed = {graph.COLUMNS: "columns"}
    fixed |= {graph.scalar(name): signature.names[name] for name in formula.scalars}
    fixed |= {graph.tensor(name): signature.names[name] for name in formula.tensors}
    fixed |= {
        graph.gradient(index, node.level): signature.gradients[index] for index, node in enumerate(formula.results)
    }
    # What `sigmoid(x)` expands into is still called `sigmoid`.
    wanted = {node: noun(node) for node in expanded if node.operands and node.operation not in available}
    wanted |= {**labels, **{node: label for node, label in formula.labels.items() if label.isascii()}}
    moved = {expanded[node]: label for node, label in wanted.items() if node in expanded}
    lowered = [expanded[root] for root in roots]
    return NamedGraph(lowered, name_values(lowered, signature.scope, fixed, moved))


def claim_all(scope: Scope, stem: str, suffixes: Sequence[str]) -> list[str]:
    return [scope.claim(f"{stem}_{suffix}") for suffix in suffixes]
