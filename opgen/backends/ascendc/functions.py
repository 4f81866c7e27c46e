"""A graph in the operations that the vector unit has.

CANN's own Erf, Sin and Cos need scratch whose size varies by release, so they are composed here, and the plan is exact.
"""

import math
from collections.abc import Callable, Sequence

from opgen.formula.expansions import polynomial
from opgen.formula.graph import Node, apply, equal, rewrite, where
from opgen.formula.shifts import may_drop_nan
from opgen.formula.simplify import expand

UNARY = {"abs": "Abs", "exp": "Exp", "log": "Ln", "sqrt": "Sqrt"}
BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
COMPARISONS = {"less": "LT", "less_equal": "LE", "greater": "GT", "greater_equal": "GE", "equal": "EQ"}
LOGIC = {"both": "MaskAnd", "either": "MaskOr"}
REDUCTIONS = {"sum": "RowSum", "amax": "RowMax", "amin": "RowMin"}
NATIVE = {*UNARY, *BINARY, *COMPARISONS, *LOGIC, *REDUCTIONS, "negate", "not_equal", "where", "floor"}

# All but the last have so few bits that a multiple of them is exact, for any angle that `wrap` lets through.
_PI_IN_PARTS = (3.140625, 0.0009613037109375, 6.3478946685791016e-06, 1.984187159361081e-09)


def _erf(x: Node) -> Node:
    """The Taylor series near zero, and beyond it formula 7.1.26 of Abramowitz and Stegun."""
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    t = 1 / (1 + 0.3275911 * apply("abs", x))
    weight = t * polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    size = 1 - weight * apply("exp", -(x * x))
    return where(apply("abs", x) < 0.6, x * polynomial(x * x, terms), where(x < 0, -size, size))


def _wave(x: Node, is_cosine: bool) -> Node:
    """The sine of the distance to the nearest zero, with the sign of the slope there."""
    angle = apply("wrap", x)
    half_turns = apply("floor", angle * (1 / math.pi) if is_cosine else angle * (1 / math.pi) + 0.5)
    for part in _PI_IN_PARTS:
        angle = angle - (half_turns + 0.5 if is_cosine else half_turns) * part
    odd = half_turns * 0.5 - apply("floor", half_turns * 0.5)
    series = angle * polynomial(angle * angle, [(-1) ** n / math.factorial(2 * n + 1) for n in range(6)])
    return series * (odd * 4 + -1 if is_cosine else odd * -4 + 1)


_COMPOSED: dict[str, Callable[[Node], Node]] = {
    "erf": _erf,
    "sin": lambda x: _wave(x, is_cosine=False),
    "cos": lambda x: _wave(x, is_cosine=True),
}


def lowered(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each node to one that the vector unit can compute."""
    expanded = expand(roots, {*NATIVE, *_COMPOSED})
    results = [expanded[root] for root in roots]

    def rule(node: Node) -> Node:
        if node.operation in _COMPOSED:
            return _COMPOSED[node.operation](*node.operands)
        if node.operation in ("amax", "amin") and not may_drop_nan(node, results):
            # No document says what the hardware's extreme makes of NaN, so a sum of zeros and NaNs carries it.
            values = node.operands[0]
            return node + apply("sum", where(equal(values, values), 0, values))
        return node

    composed = rewrite(results, rule)
    return {node: composed[value] for node, value in expanded.items() if value in composed}
