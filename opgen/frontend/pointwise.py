"""Operations on each element, with their dtypes and their gradients."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial, reduce

from opgen.frontend.casts import common_dtype, converted, held_like
from opgen.frontend.numbers import lift, number, tensor
from opgen.frontend.trace import current
from opgen.frontend.value import FormulaError, Operand, Strength, Value
from opgen.frontend.views import aligned, copied, derived
from opgen.ir import dtypes
from opgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, Dtype, Kind
from opgen.ir.functions import FUNCTIONS
from opgen.ir.node import COMPARISONS, Node, apply, cast, constant, make, random_bits, uncast
from opgen.ir.simplify import fold

_KEEP_INTEGERS = ("multiply", "abs", "sign", "relu", "maximum", "minimum", "clamp", "clamp_min", "clamp_max")
_COUNT = ("add", "subtract", "negate", "pow", "floor_divide", "remainder", "shift_left", "shift_right")
_ROUND = ("floor", "ceil", "trunc", "round")
_LOGIC = {"bitwise_and": "both", "bitwise_or": "either", "bitwise_xor": "not_equal"}


def _gradients(operation: str, result: Node, operands: Sequence[Node], gradient: Node) -> Sequence[object]:
    derivative = FUNCTIONS[operation].derivative
    assert derivative
    wide = [node if node.dtype is BOOL else cast(node, FLOAT32) for node in (result, *operands)]
    return derivative(gradient, *wide)


def _applied(operation: str, values: Sequence[Value], nodes: Sequence[Node], held: Dtype, dtype: Dtype) -> Value:
    """`values` are lined up already."""
    dimensions, _, selection = aligned(values)
    node = apply(operation, *nodes, dtype=held)
    shares = cache(partial(_gradients, operation, node, nodes))

    def share(place: int, gradient: Node) -> Node:
        found = shares(gradient)[place]
        return found if isinstance(found, Node) else constant(0)

    has_gradient = FUNCTIONS[operation].derivative is not None
    operands = [(value, partial(share, place) if has_gradient else None) for place, value in enumerate(values)]
    if operation == "multiply" and values[0] is values[1]:
        return derived(node, dimensions, dtype, [(values[0], lambda gradient: share(0, 2 * gradient))], None, selection)
    return derived(node, dimensions, dtype, operands, Strength.WEAK if operation in COMPARISONS else None, selection)


def operate(operation: str, *operands: object) -> Operand:
    values = list(map(lift, operands))
    if all(value.strength is Strength.NUMBER for value in values):
        return _on_numbers(operation, [value.node for value in values])
    trace, dtype = current(), common_dtype(values)
    if operation in _ROUND:
        if Kind.FLOAT not in dtype.kind:
            return copied(values[0])
        trace.hold_as_float(dtype)
    elif operation in _COUNT:
        if operation == "add" and dtype is BOOL and all(value.strength is Strength.TENSOR for value in values):
            return bitwise("bitwise_or", *values)
        if operation == "add" and Kind.BOOL in dtype.kind and all(item.strength is Strength.TENSOR for item in values):
            message = f"`{trace.subject}` adds bool tensors, so they must be declared under `tensors`"
            trace.casts.setdefault((INT64, dtype), message)  # their sum is no count, but true if either is
        if operation in ("subtract", "negate") and any(_is_mask(value) for value in values):
            raise FormulaError("torch subtracts no bool tensor; write `~mask`, or `mask.int()`")
        dtype = dtypes.numeric(dtype) if Kind.FLOAT not in dtype.kind or len(values) > 1 else dtype
    elif operation not in (*_KEEP_INTEGERS, *COMPARISONS):
        _expect_shift(operation, values[0])
        dtype = dtypes.floating(dtype)
    if dtype is BOOL and operation == "multiply" and Strength.WEAK not in (value.strength for value in values):
        return bitwise("bitwise_and", *values)
    held = _compared_in(values, dtype) if operation in COMPARISONS else trace.held(dtype)
    _, values, _ = aligned(values)
    nodes = [converted(_rounded(value, dtype) if operation in COMPARISONS else value, held) for value in values]
    is_counted = dtype is BOOL and Strength.TENSOR not in (value.strength for value in values)
    dtype = BOOL if operation in COMPARISONS else INT64 if is_counted else dtype
    return _applied(operation, values, nodes, held, dtype)


def _is_mask(value: Value) -> bool:
    return value.dtype is BOOL and value.strength is Strength.TENSOR


def _expect_shift(operation: str, value: Value) -> None:
    """`exp(x - amax(x))` is a softmax, which torch has for floating tensors alone."""
    if operation == "exp" and value.node.operation == "subtract" and uncast(value.node.operands[1]).operation == "amax":
        for dtype in (value.dtype, *(operand.dtype for operand, _ in value.operands)):
            current().hold_as_float(dtype)


def _compared_in(values: Sequence[Value], dtype: Dtype) -> Dtype:
    numbers = [value.node for value in values if value.strength is Strength.NUMBER]
    held = current().held(dtype)
    if held is FLOAT32 or not numbers:
        return held
    if all(node.is_constant and abs(node.detail) < 128 for node in numbers):
        return FLOAT32 if held.is_either else held  # no integer crosses so small a number by being rounded
    return dtypes.held(dtypes.summed(dtype))


def _rounded(value: Value, dtype: Dtype) -> Value:
    """Torch rounds a number to a tensor's dtype before it compares them."""
    node = value.node
    if value.strength is not Strength.NUMBER or Kind.FLOAT not in dtype.kind or dtype is FLOAT32 or _is_exact(node):
        return value
    return replace(value, node=make("rounded", [node], node.dtype, dtype))


def _is_exact(node: Node) -> bool:
    """Whether both 16-bit formats hold this number."""
    if not node.is_constant or not (2**-14 <= abs(node.detail) <= 2**15):
        return node.is_constant and (not node.detail or abs(node.detail) == float("inf"))
    return struct.unpack("<f", b"\0\0" + struct.pack("<f", node.detail)[2:]) == (node.detail,)


def _on_numbers(operation: str, nodes: Sequence[Node]) -> Operand:
    is_whole = all(node.dtype is not FLOAT64 for node in nodes)
    if operation == "pow":
        is_whole = is_whole and nodes[1].is_constant and nodes[1].detail >= 0
    elif operation not in (*_KEEP_INTEGERS, *_COUNT, *_ROUND, *COMPARISONS, *_LOGIC):
        is_whole = False
    dtype = INT64 if is_whole else FLOAT64
    try:
        return number(fold(apply(operation, *(cast(node, dtype) for node in nodes), dtype=dtype)))
    except (ArithmeticError, ValueError, TypeError) as error:
        raise FormulaError(f"`{current().subject}` has no value: {error}") from None


def condition(item: object) -> Value:
    """A tensor as a condition is true where it is not zero."""
    value = lift(item)
    if value.dtype is BOOL and value.node.dtype is BOOL:
        return value
    if value.strength is Strength.NUMBER:
        return lift(number(cast(value.node, BOOL)))
    return lift(operate("not_equal", value, 0))


def logical(operation: str, *operands: object) -> Operand:
    values = list(map(condition, operands))
    if all(value.strength is Strength.NUMBER for value in values):
        return number(fold(apply(operation, *(value.node for value in values))))
    _, values, _ = aligned(values)
    strength = Strength.TENSOR if all(map(_is_mask, values)) else Strength.WEAK
    return replace(_applied(operation, values, [value.node for value in values], BOOL, BOOL), strength=strength)


def bitwise(operation: str, input: object, other: object) -> Operand:
    values = [lift(input), lift(other)]
    is_condition = [value.dtype is BOOL for value in values]
    is_tested = any(value.dtype is BOOL and value.strength is Strength.WEAK for value in values)
    is_open = any(value.dtype.is_either for value in values)
    if operation in _LOGIC and (all(is_condition) or is_tested or (any(is_condition) and is_open)):
        return logical(_LOGIC[operation], *values)
    has_whole = operation not in _LOGIC or any(value.dtype.kind is Kind.INTEGER for value in values)
    for value in values:
        current().narrow(value, Kind.INTEGER if has_whole else Kind.INTEGER | Kind.BOOL)
        if Kind.FLOAT in value.dtype.kind:
            raise FormulaError("`& | ^ << >>` take integers or conditions; put each comparison in brackets")
    if operation not in _LOGIC or all(value.strength is Strength.NUMBER for value in values):
        return operate(operation, *values)
    dtype = common_dtype(values)
    _, values, _ = aligned(values)
    held = current().held(dtype)
    return _applied(operation, values, [converted(value, held) for value in values], held, dtype)


def inverted(input: object) -> Operand:
    value = lift(input)
    if value.strength is Strength.NUMBER and value.dtype is BOOL:
        raise FormulaError("to Python, `~True` is -2; write `not`")
    current().narrow(value, Kind.BOOL)
    return logical("opposite", value) if value.dtype is BOOL else bitwise("bitwise_xor", value, -1)


def where(condition_: object, input: object, other: object) -> Operand:
    test, *choices = condition(condition_), lift(input), lift(other)
    if all(value.strength is Strength.NUMBER for value in (test, *choices)):
        dtype = FLOAT64 if any(value.dtype is FLOAT64 for value in choices) else INT64
        return number(apply("where", test.node, *(cast(value.node, dtype) for value in choices)))
    dtype = common_dtype(choices)
    _, (test, *choices), _ = aligned([test, *choices])
    held = BOOL if dtype is BOOL else current().held(dtype)
    result = _applied("where", [test, *choices], [test.node, *(converted(item, held) for item in choices)], held, dtype)
    return replace(result, strength=max(Strength.WEAK, *(value.strength for value in choices)))


def clamp(input: object, min: object = None, max: object = None) -> Operand:
    if min is None and max is None:
        raise FormulaError("`clamp` needs `min`, `max` or both")
    operation = "clamp_max" if min is None else "clamp_min" if max is None else "clamp"
    return operate(operation, input, *(bound for bound in (min, max) if bound is not None))


def gelu(input: object, approximate: object = "none") -> Operand:
    if approximate not in ("none", "tanh"):
        raise FormulaError('`approximate` is "none" or "tanh"')
    return operate("gelu_tanh" if approximate == "tanh" else "gelu", input)


def by_kind(floating: object, whole: object) -> Operand:
    """The first in the calls in which the second is floating. Only a call may show which that is."""
    if lift(whole).dtype.kind is Kind.FLOAT or Kind.FLOAT not in lift(whole).dtype.kind:
        return lift(floating if lift(whole).dtype.kind is Kind.FLOAT else whole)
    highest = number(make("limit", (), FLOAT64, (lift(whole).dtype, "highest")))
    is_floating = operate("equal", highest, float("inf"))
    return where(is_floating, held_like(floating, whole), whole)


def with_slopes(result: object, *pairs: object) -> Operand:
    """An approximation, with each operand and the exact derivative by it."""
    if lift(result).strength is Strength.NUMBER:
        return number(lift(result).node)
    dimensions, (value, *others), selection = aligned(list(map(lift, (result, *pairs))))
    operands = [
        (operand, partial(Node.__mul__, converted(slope, FLOAT32)))
        for operand, slope in zip(others[::2], others[1::2], strict=True)
    ]
    return derived(value.node, dimensions, value.dtype, operands, None, selection)


def detach(input: object) -> Value:
    current().detached.append(tensor(input).node)
    return replace(copied(tensor(input), may_alias=True), operands=())


def comparison(operations: Sequence[str], sides: Sequence[object]) -> Operand:
    pairs = zip(operations, sides, sides[1:], strict=False)
    return reduce(partial(logical, "both"), [operate(operation, left, right) for operation, left, right in pairs])


def random_bits_like(input: object, key: object) -> Value:
    value = tensor(input)
    return Value(random_bits(tensor(key).node, value.axes), value.dimensions, INT32, arguments=value.arguments)
