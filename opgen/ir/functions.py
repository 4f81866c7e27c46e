"""What each operation on elements means: its value, its derivative, its domain, and its expansion into simpler ones."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opgen.ir import expansions
from opgen.ir.node import Node, Operand, apply, equal, where
from opgen.naming import words

# Two implementations of one of these may differ in the last bit.
APPROXIMATED = words("cos erf exp expm1 gelu gelu_tanh log log1p pow rsqrt sigmoid silu sin softplus tanh")


@dataclass(frozen=True)
class Function:
    evaluate: Callable[..., float]
    # From the result's gradient, the result and the operands, to a gradient for each operand, as torch defines it.
    derivative: Callable[..., Sequence[Operand | None]] | None = None
    expansion: Callable[..., Node] | None = None
    # From the operands' values to a number whose sign must not change, or the inputs would pass through a pole.
    pole: Callable[..., float] | None = None


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x >= 0 else math.exp(x) / (1 + math.exp(x))


def _gelu_tanh(x: float) -> float:
    return x * _sigmoid(expansions.GELU_TANH_SCALE * (x + expansions.GELU_TANH_CUBIC * x**3))


def _derive_silu(grad: Node, result: Node, x: Node) -> list[Node]:
    gate = apply("sigmoid", x)
    return [grad * gate * (1 + x * (1 - gate))]


def _derive_gelu(grad: Node, result: Node, x: Node) -> list[Node]:
    density = apply("exp", -0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return [grad * (expansions.normal_probability(x) + x * density)]


def _derive_gelu_tanh(grad: Node, result: Node, x: Node) -> list[Node]:
    gate, scale = expansions.gelu_tanh_gate(x), expansions.GELU_TANH_SCALE
    slope = expansions.polynomial(x * x, [scale, 3 * scale * expansions.GELU_TANH_CUBIC])
    return [grad * (gate + gate * (1 - gate) * x * slope)]  # in this order, a gate of 0 meets no overflow


def _derive_maximum(grad: Node, result: Node, left: Node, right: Node) -> list[Node]:
    shared = where(equal(left, right), grad * 0.5, grad)
    return [where(left < right, 0, shared), where(left > right, 0, shared)]


def _derive_power(grad: Node, result: Node, base: Node, exponent: Node) -> list[Node]:
    by_base = where(equal(exponent, 0), 0, grad * (exponent * apply("pow", base, exponent - 1)))
    return [by_base, grad * where(equal(base, 0) & (exponent >= 0), 0, result * apply("log", base))]


def _derive_clamp(grad: Node, result: Node, x: Node, low: Node, high: Node) -> list[Node]:
    chosen = [(x >= low) & (x <= high), (x < low) & (low < high), (x > high) | (high < low)]
    return [where(condition, grad, 0) for condition in chosen]


def _whole(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x) if math.isfinite(x) else x


def _flat(grad: Node, result: Node, *operands: Node) -> list[float]:
    return [0.0] * len(operands)


REDUCERS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "prod": math.prod,
    "amax": max,
    "amin": min,
    "sample": max,
}
FUNCTIONS: dict[str, Function] = {
    "exact_divide": Function(operator.truediv, pole=lambda a, b: b),
    "add": Function(operator.add, lambda grad, result, a, b: [grad, grad]),
    "subtract": Function(operator.sub, lambda grad, result, a, b: [grad, -grad]),
    "multiply": Function(operator.mul, lambda grad, result, a, b: [grad * b, grad * a]),
    "divide": Function(
        operator.truediv, lambda grad, result, a, b: [grad / b, -(grad * result) / b], pole=lambda a, b: b
    ),
    "negate": Function(operator.neg, lambda grad, result, x: [-grad]),
    "less": Function(operator.lt),
    "less_equal": Function(operator.le),
    "greater": Function(operator.gt),
    "greater_equal": Function(operator.ge),
    "equal": Function(operator.eq),
    "not_equal": Function(operator.ne),
    "both": Function(min),
    "either": Function(max),
    "opposite": Function(operator.not_),
    "bitwise_and": Function(operator.and_),
    "bitwise_or": Function(operator.or_),
    "bitwise_xor": Function(operator.xor),
    "shift_left": Function(lambda a, b: a << min(b, 64)),
    "shift_right": Function(operator.rshift),
    "floor_divide": Function(operator.floordiv, _flat, pole=lambda a, b: b),
    "remainder": Function(
        operator.mod, lambda grad, result, a, b: [grad, -grad * apply("floor_divide", a, b)], pole=lambda a, b: b
    ),
    "floor": Function(_whole(math.floor), _flat),
    "ceil": Function(_whole(math.ceil), _flat, lambda x: -apply("floor", -x)),
    "trunc": Function(_whole(math.trunc), _flat, expansions.trunc),
    "round": Function(_whole(round), _flat, expansions.round_to_even),
    "sign": Function(lambda x: (x > 0) - (x < 0), _flat, expansions.sign),
    "abs": Function(abs, lambda grad, result, x: [where(x > 0, grad, where(x < 0, -grad, 0))]),
    "exp": Function(math.exp, lambda grad, result, x: [grad * result]),
    "expm1": Function(math.expm1, lambda grad, result, x: [grad * apply("exp", x)], expansions.expm1),
    "log": Function(math.log, lambda grad, result, x: [grad / x]),
    "log1p": Function(math.log1p, lambda grad, result, x: [grad / (1 + x)], expansions.log1p),
    "sqrt": Function(math.sqrt, lambda grad, result, x: [grad / (2 * result)]),
    "rsqrt": Function(
        lambda x: 1 / math.sqrt(x),
        lambda grad, result, x: [-0.5 * grad * result * result * result],
        lambda x: 1 / apply("sqrt", x),
    ),
    "reciprocal": Function(
        lambda x: 1 / x, lambda grad, result, x: [-grad * result * result], lambda x: 1 / x, pole=lambda x: x
    ),
    "sin": Function(math.sin, lambda grad, result, x: [grad * apply("cos", x)]),
    "cos": Function(math.cos, lambda grad, result, x: [-grad * apply("sin", x)]),
    "erf": Function(math.erf, lambda grad, result, x: [grad * (2 / math.sqrt(math.pi)) * apply("exp", -(x * x))]),
    "tanh": Function(math.tanh, lambda grad, result, x: [grad * (1 - result * result)], expansions.tanh),
    "sigmoid": Function(_sigmoid, lambda grad, result, x: [grad * result * (1 - result)], expansions.sigmoid),
    "relu": Function(
        lambda x: max(x, 0.0),
        lambda grad, result, x: [where(x <= 0, 0, grad)],
        lambda x: where(x < 0, 0, x),
    ),
    "silu": Function(lambda x: x * _sigmoid(x), _derive_silu, lambda x: x * apply("sigmoid", x)),
    "gelu": Function(
        lambda x: x * (1 + math.erf(x * math.sqrt(0.5))) / 2,
        _derive_gelu,
        lambda x: x * expansions.normal_probability(x),
    ),
    "gelu_tanh": Function(_gelu_tanh, _derive_gelu_tanh, lambda x: x * expansions.gelu_tanh_gate(x)),
    "softplus": Function(
        lambda x: x if x > expansions.SOFTPLUS_THRESHOLD else math.log1p(math.exp(x)),
        lambda grad, result, x: [grad * apply("sigmoid", x)],
        expansions.softplus,
    ),
    "maximum": Function(max, _derive_maximum, expansions.maximum),
    "minimum": Function(
        min,
        lambda grad, result, a, b: _derive_maximum(grad, result, b, a),
        expansions.minimum,
    ),
    # Unlike `maximum` and `minimum`, the two halves of `clamp` give the whole gradient to the value at a tie.
    "clamp_min": Function(
        max,
        lambda grad, result, x, bound: [where(x >= bound, grad, 0), where(x < bound, grad, 0)],
        expansions.maximum,
    ),
    "clamp_max": Function(
        min,
        lambda grad, result, x, bound: [where(x <= bound, grad, 0), where(x > bound, grad, 0)],
        expansions.minimum,
    ),
    "clamp": Function(
        lambda x, low, high: min(max(x, low), high),
        _derive_clamp,
        lambda x, low, high: expansions.minimum(expansions.maximum(x, low), high),
    ),
    "where": Function(
        lambda condition, a, b: a if condition else b,
        lambda grad, result, condition, a, b: [None, where(condition, grad, 0), where(condition, 0, grad)],
    ),
    "pow": Function(
        math.pow,
        _derive_power,
        expansions.power,
        pole=lambda base, exponent: base if exponent < 0 else abs(base) + 1,
    ),
}
