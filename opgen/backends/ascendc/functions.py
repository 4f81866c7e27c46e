"""A program in the operations that the vector unit and the scalar unit have.

CANN's own Erf, Sin and Cos need scratch whose size varies by release, so they are composed here, and the plan is exact.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from opgen.ir.dtypes import BOOL, FLOAT32, Dtype, Kind, fixed
from opgen.ir.expansions import polynomial
from opgen.ir.node import COMPARISONS, TRUE, Buffer, Node, apply, cast, constant, load, uncast, where
from opgen.ir.program import Effect, Program, Store, sizes_of
from opgen.ir.shifts import with_hoisted_normalisers
from opgen.ir.simplify import expand
from opgen.schedule.pieces import in_pieces
from opgen.schedule.summands import with_running_sums, with_stored_summands

UNARY = {"abs": "Abs", "exp": "Exp", "log": "Ln", "sqrt": "Sqrt"}
# The vendor's tables of boundary values have `Max` and `Min` pass NaN on, as torch does.
BINARY = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"}
ROUNDINGS = {"floor": "CAST_FLOOR", "ceil": "CAST_CEIL", "trunc": "CAST_TRUNC", "round": "CAST_RINT"}
LOGIC = {"both": "MaskAnd", "either": "MaskOr", "opposite": "MaskNot"}
ON_MASKS = {"bitwise_and": "both", "bitwise_or": "either", "bitwise_xor": "not_equal"}
ON_INTEGERS = (*ON_MASKS, "floor_divide", "remainder", "shift_left", "shift_right")  # only the scalar unit has these
NATIVE = {*UNARY, *BINARY, *ROUNDINGS, *LOGIC, *COMPARISONS, *ON_INTEGERS, "negate", "where"}
NARROW_RANGES = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-(2**15), 2**15 - 1)}
_E4M3, _LARGEST_E4M3 = fixed("float8_e4m3fn"), 448
_CLAMPS = {"clamp_min": "maximum", "clamp_max": "minimum"}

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


def is_real(dtype: Dtype) -> bool:
    """A value that only a call shows to be floating is taken to be so. The other calls are left to torch."""
    return Kind.FLOAT in dtype.kind


def is_ours(buffer: Buffer) -> bool:
    """Whether it is float32, bool or int64, whatever the dtype that the formula knows its values by."""
    return buffer.role in ("temporary", "saved")


def may_be_mask(node: Node) -> bool:
    """Whether it is a tensor that `&`, `|` and `^` take for bool, though a call could give integers."""
    return node.is_load and node.dtype.kind is Kind.INTEGER | Kind.BOOL


@lru_cache(maxsize=64)
def lowered(program: Program) -> Program:
    available = {*NATIVE, *_COMPOSED, *_CLAMPS, "clamp", "relu", "exact_divide"}
    program = Program(tuple(map(_blended, program.effects)), program.labels)
    program = with_hoisted_normalisers(expand(in_pieces(program), available).rewritten(_composed))
    program = with_stored_summands(with_running_sums(program))
    return _with_quotients(Program(tuple(map(_converted, program.effects)), program.labels).rewritten(_wrapping))


def _blended(effect: Effect) -> Effect:
    """No copy takes a mask, so `x[x < 0] = 0` writes all of x, with the old values where the mask is false."""
    if not isinstance(effect, Store) or effect.buffer.role != "argument" or not is_real(effect.buffer.dtype):
        return effect
    positions, buffer = effect.place.positions, effect.buffer
    is_whole = [at.atom for at in positions] == list(effect.axes) and sizes_of(effect.axes) == buffer.sizes
    if not is_whole or effect.overwrites or effect.mask.axes.isdisjoint(effect.axes[-1:]):
        return effect
    old = load(replace(buffer, version=buffer.version - 1), positions)
    return replace(effect, value=where(effect.mask, cast(effect.value, FLOAT32), cast(old, FLOAT32)), mask=TRUE)


def _composed(node: Node) -> Node:
    if node.is_host:
        return node
    match node:
        case Node(operation, [x]) if operation in _COMPOSED:
            return _COMPOSED[operation](x)
        case Node("relu", [x]):
            return apply("maximum", x, 0)
        case Node("clamp", [x, low, high]):
            return apply("minimum", apply("maximum", x, low), high)
        case Node(operation, operands) if operation in _CLAMPS:
            return apply(_CLAMPS[operation], *operands, dtype=node.dtype)
        case Node("exact_divide", operands) if is_real(node.dtype):
            return apply("divide", *operands, dtype=node.dtype)
        case Node("where", [condition, chosen, otherwise]) if node.dtype is BOOL:
            return condition & chosen | ~condition & otherwise
        case Node(operation, operands) if operation in ON_MASKS and all(map(_is_truth, operands)):
            return cast(_composed(apply(ON_MASKS[operation], *map(_truth, operands))), node.dtype)
        case Node("not_equal", [Node("cast", [condition]), zero]) if condition.dtype is BOOL and _is_zero(zero):
            return condition
        case Node(operation, [left, right]) if left.dtype is BOOL and operation in (*COMPARISONS, *BINARY):
            return cast(apply(operation, cast(left, FLOAT32), cast(right, FLOAT32)), node.dtype)
    return node


def _is_zero(node: Node) -> bool:
    return node.is_constant and node.detail == 0


def _is_truth(node: Node) -> bool:
    return uncast(node).dtype is BOOL or may_be_mask(uncast(node))


def _truth(node: Node) -> Node:
    return cast(uncast(node), BOOL)


def _converted(effect: Effect) -> Effect:
    """A store itself only rounds to a floating tensor's dtype. A temporary is float32, or int64 for any integers."""
    if not isinstance(effect, Store):
        return effect
    dtype = effect.buffer.dtype
    is_plain = is_real(dtype) and (not is_ours(effect.buffer) or not effect.place.axes >= set(effect.axes))
    target = (effect.value.dtype if is_real(effect.value.dtype) else FLOAT32) if is_plain else dtype
    return replace(effect, value=cast(effect.value, target))


def _wrapping(node: Node) -> Node:
    """Torch wraps round to a narrow integer and saturates to float8_e4m3fn. The vector unit does the opposite."""
    if node.operation == "cast" and node.dtype is _E4M3 and not node.is_host:
        values = cast(node.operands[0], FLOAT32)
        return cast(apply("minimum", apply("maximum", values, -_LARGEST_E4M3), _LARGEST_E4M3), _E4M3)
    is_narrow = node.operation == "cast" and node.dtype.rule == "fixed" and node.dtype.name in NARROW_RANGES
    if not is_narrow or node.is_host or not is_real(node.operands[0].dtype):
        return node
    (lowest, highest), (low, high) = NARROW_RANGES[node.dtype.name], _range(node.operands[0])
    if lowest <= low and high <= highest:
        return node
    whole, count = apply("trunc", cast(node.operands[0], FLOAT32)), highest - lowest + 1
    return cast(whole - apply("floor", (whole - lowest) / count) * count, node.dtype)


def _range(node: Node) -> tuple[float, float]:
    if node.is_constant:
        return node.detail, node.detail
    if node.operation in ROUNDINGS:
        return _range(node.operands[0])
    if node.operation not in ("maximum", "minimum"):
        return -math.inf, math.inf
    (lows, highs), pick = zip(*map(_range, node.operands), strict=True), max if node.operation == "maximum" else min
    return pick(lows), pick(highs)


def _with_quotients(program: Program) -> Program:
    """`x * sigmoid(x)` is one division, unless the sigmoid is needed too."""
    uses = Counter([*program.roots, *(operand for node in program.nodes for operand in node.operands)])

    def is_inverse(node: Node) -> bool:
        return node.operation == "divide" and node.operands[0] is constant(1) and uses[node] == 1

    def rule(node: Node) -> Node:
        if node.operation == "multiply":
            for factor, other in (node.operands, node.operands[::-1]):
                if is_inverse(factor) and factor.axes == node.axes and node.axes:
                    return other / factor.operands[1]
        return node

    return program.rewritten(rule)
