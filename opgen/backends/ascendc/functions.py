"""A program in the operations that the vector unit has.

CANN's own Erf, Sin and Cos need scratch whose size varies by release, so they are composed here, and the plan is exact.
"""

import math
from collections.abc import Callable

from opgen.ir.dtypes import BOOL, FLOAT32
from opgen.ir.expansions import polynomial
from opgen.ir.functions import FUNCTIONS
from opgen.ir.node import Node, apply, equal, parameter, reduction, where
from opgen.ir.program import Program
from opgen.ir.shifts import may_drop_nan
from opgen.ir.simplify import expand

UNARY = {"abs": "Abs", "exp": "Exp", "log": "Ln", "sqrt": "Sqrt"}
BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}
COMPARISONS = {"less": "LT", "less_equal": "LE", "greater": "GT", "greater_equal": "GE", "equal": "EQ"}
LOGIC = {"both": "MaskAnd", "either": "MaskOr", "opposite": "MaskNot"}
REDUCTIONS = {"sum": "RowSum", "amax": "RowMax", "amin": "RowMin", "sample": "RowMax"}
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
COMPUTABLE = {*NATIVE, *_COMPOSED, *(name for name, function in FUNCTIONS.items() if function.expansion)}


def lowered(program: Program) -> Program:
    """Its casts go too: a number is a float32, and a condition is a mask, which only `where` turns into numbers."""
    expanded = expand(program, {*NATIVE, *_COMPOSED}).rewritten(_composed)
    results = [store.value for store in expanded.stores]

    def carrying_nan(node: Node) -> Node:
        if node.operation not in ("amax", "amin") or may_drop_nan(node, results):
            return node
        # No document says what the hardware's extreme makes of NaN, so a sum of zeros and NaNs carries it.
        values = node.operands[0]
        return node + reduction("sum", where(equal(values, values), 0, values), node.detail)

    return expanded.rewritten(carrying_nan)


def _composed(node: Node) -> Node:
    match node:
        case Node(operation, [x]) if operation in _COMPOSED:
            return _COMPOSED[operation](x)
        case Node("cast", [Node("parameter") as number]):
            return parameter(number.detail, FLOAT32)
        case Node("cast", [condition]):
            return where(condition, 1, 0)
        case Node("where", [condition, chosen, otherwise]) if node.dtype is BOOL:
            return condition & chosen | ~condition & otherwise
        case Node(operation, [left, right]) if operation not in LOGIC and left.dtype is BOOL:
            return apply(operation, where(left, 1, 0), where(right, 1, 0))
    return node
