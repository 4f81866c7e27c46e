"""The functions that a formula may call, with torch's names and parameters, as builders of graph nodes."""

from collections.abc import Callable
from functools import partial

from opgen.formula.graph import REDUCTIONS, Level, Node, apply, where


def number(node: Node) -> Node:
    """A comparison counts as 1 or 0 in arithmetic."""
    return where(node, 1, 0) if node.is_condition else node


def condition(node: Node) -> Node:
    return node if node.is_condition else apply("not_equal", node, 0)


def _unary(operation: str, input: Node) -> Node:
    return apply(operation, number(input))


def _binary(operation: str, input: Node, other: Node) -> Node:
    return apply(operation, number(input), number(other))


def _power(input: Node, exponent: Node) -> Node:
    return _binary("pow", input, exponent)


def _where(test: Node, input: Node, other: Node) -> Node:
    return where(condition(test), number(input), number(other))


def _clamp(input: Node, min: Node | None = None, max: Node | None = None) -> Node:
    if min is None and max is None:
        raise ValueError("`clamp` needs `min`, `max` or both")
    raised = input if min is None else _binary("clamp_min", input, min)
    return raised if max is None else _binary("clamp_max", raised, max)


def _gelu(input: Node, *, approximate: str = "none") -> Node:
    if approximate not in ("none", "tanh"):
        raise ValueError('`approximate` is "none" or "tanh"')
    return _unary("gelu_tanh" if approximate == "tanh" else "gelu", input)


def _reduce(operation: str, input: Node) -> Node:
    input = number(input)
    if input.level is Level.SCALAR:
        raise ValueError("only a tensor has a last dimension to reduce")
    return apply(operation, input) if input.level is Level.ELEMENT else input  # one value a row is reduced already


_UNARY = "abs exp expm1 log log1p sqrt rsqrt reciprocal sin cos erf tanh sigmoid relu silu softplus"

CALLS: dict[str, Callable[..., Node]] = {
    **{name: partial(_unary, name) for name in _UNARY.split()},
    "gelu": _gelu,
    "minimum": partial(_binary, "minimum"),
    "maximum": partial(_binary, "maximum"),
    "clamp": _clamp,
    "where": _where,
    "pow": _power,
    **{name: partial(_reduce, name) for name in REDUCTIONS},
}
