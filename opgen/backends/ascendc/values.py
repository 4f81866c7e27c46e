"""Names for the values of a graph, and constants as source text."""

import math
from collections.abc import Mapping, Sequence

from opgen.formula.graph import Node, walk
from opgen.naming import Scope

_NOUNS = {
    "add": "plus",
    "subtract": "difference",
    "multiply": "product",
    "divide": "quotient",
    "negate": "negated",
    "abs": "magnitude",
    "pow": "power",
    "where": "selected",
    "sum": "total",
    "amax": "largest",
    "amin": "smallest",
    "clamp_min": "raised",
    "clamp_max": "lowered",
}


def name_values(
    roots: Sequence[Node], scope: Scope, fixed: Mapping[Node, str], labels: Mapping[Node, str]
) -> dict[Node, str]:
    """A name for every value but the constants: the `fixed` one, its label, or a word for its operation."""
    nodes = [node for node in walk(roots) if not node.is_constant and node not in fixed]
    # Labels are claimed first, so that the author's own names are the ones that come through unchanged.
    names = {node: scope.claim(labels[node]) for node in nodes if node in labels}
    return {**fixed, **names, **{node: scope.claim(noun(node)) for node in nodes if node not in names}}


def noun(node: Node) -> str:
    return f"{node.name}_piece" if node.operation == "tensor" else _NOUNS.get(node.operation, node.operation)


def python_constant(value: float) -> str:
    return repr(value) if math.isfinite(value) else f'float("{value}")'


def python_tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
