"""Functions in terms of simpler ones, for the languages that lack them.

Each keeps about 1e-5 relative error in float32, near zero too, and torch's results for NaN and infinity.
"""

import math
from collections.abc import Sequence

from opgen.ir.dtypes import FLOAT32
from opgen.ir.node import Node, apply, cast, constant, equal, is_nan, where

GELU_TANH_SCALE = 2 * math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715
SOFTPLUS_THRESHOLD = 20.0
_LONGEST_PRODUCT = 16


def polynomial(x: Node, coefficients: Sequence[float]) -> Node:
    """Horner's form, with the constant term first."""
    total = constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def sigmoid(x: Node) -> Node:
    return 1 / (1 + apply("exp", -x))


def expm1(x: Node) -> Node:
    series = x * polynomial(x, [1, 1 / 2, 1 / 6, 1 / 24, 1 / 120])
    return where(apply("abs", x) < 0.2, series, apply("exp", x) - 1)


def log1p(x: Node) -> Node:
    series = x * polynomial(x, [1, -1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6])
    return where(apply("abs", x) < 0.1, series, apply("log", 1 + x))


def tanh(x: Node) -> Node:
    series = x * polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315])
    # This form saturates when `exp` overflows; a quotient of exponentials would give inf / inf.
    return where(apply("abs", x) < 0.25, series, 1 - 2 / (apply("exp", 2 * x) + 1))


def normal_probability(x: Node) -> Node:
    return 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


def gelu_tanh_gate(x: Node) -> Node:
    """(1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u."""
    return apply("sigmoid", x * polynomial(x * x, [GELU_TANH_SCALE, GELU_TANH_SCALE * GELU_TANH_CUBIC]))


def softplus(x: Node) -> Node:
    return where(x > SOFTPLUS_THRESHOLD, x, apply("log1p", apply("exp", x)))


def maximum(left: Node, right: Node) -> Node:
    """The hardware's maximum drops a NaN."""
    left, right = (right, left) if left.is_constant else (left, right)
    return where(left < right if _is_number(right) else (left < right) | is_nan(right), right, left)


def minimum(left: Node, right: Node) -> Node:
    left, right = (right, left) if left.is_constant else (left, right)
    return where(left > right if _is_number(right) else (left > right) | is_nan(right), right, left)


def _is_number(node: Node) -> bool:
    return not math.isnan(node.detail) if node.is_constant else not (node.dtype.is_floating or node.dtype.is_either)


def sign(x: Node) -> Node:
    return cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def trunc(x: Node) -> Node:
    return where(x < 0, apply("ceil", x), apply("floor", x))


def round_to_even(x: Node) -> Node:
    below = apply("floor", x)
    is_even = equal(apply("floor", below * 0.5) * 2, below)
    return where((x - below > 0.5) | (equal(x - below, 0.5) & ~is_even), apply("ceil", x), below)


def power(base: Node, exponent: Node) -> Node:
    if exponent.is_constant:
        value = float(exponent.detail)
        if abs(value) == 0.5:
            return apply("sqrt" if value > 0 else "rsqrt", base)
        if value.is_integer() and abs(value) <= _LONGEST_PRODUCT and (value >= 0 or base.dtype.is_floating):
            return _product(base, int(value)) if value >= 0 else _product(1 / base, -int(value))
    if not base.dtype.is_floating:
        approximate = power(cast(base, FLOAT32), cast(exponent, FLOAT32)) if base.dtype.is_either else base
        return apply("exact_power", approximate, base, exponent, dtype=base.dtype)
    general = _power(base, exponent)
    if exponent.is_constant or not exponent.is_host:
        return general
    for count in (1, 2, 3, -1):  # torch multiplies for these numbers, which is exact
        general = where(equal(exponent, count), power(base, constant(count)), general)
    # Torch takes a root for these numbers, which differs at -0.0 and -inf.
    return where(equal(exponent, 0.5), apply("sqrt", base), where(equal(exponent, -0.5), apply("rsqrt", base), general))


def _power(base: Node, exponent: Node) -> Node:
    size = apply("abs", base)
    # The exceptions are those of C's pow: anything to the power 0 is 1, and so is 1 to any power.
    is_one = equal(exponent, 0) | equal(base, 1) | (equal(size, 1) & equal(apply("abs", exponent), math.inf))
    magnitude = where(is_one, 1, apply("exp", exponent * apply("log", size)))
    is_odd = equal(exponent - 2 * apply("floor", exponent / 2), 1)
    signed = where(is_odd & ((base < 0) | (1 / base < 0)), -magnitude, magnitude)
    is_complex = (apply("floor", exponent) < exponent) & (base < 0) & (base > -math.inf)
    return where(is_complex, math.nan, signed)


def _product(base: Node, count: int) -> Node:
    if count <= 1:
        return base if count else constant(1, base.dtype)
    half = _product(base, count // 2)
    return half * half * base if count % 2 else half * half
