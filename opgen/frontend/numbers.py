"""Python's numbers, and the sizes of tensors, as values; and values as sizes."""

import sys
from collections.abc import Callable

from opgen.frontend.trace import advice, current
from opgen.frontend.value import Dimension, FormulaError, Operand, Strength, Value
from opgen.frontend.views import refreshed
from opgen.ir.dtypes import BOOL, FLOAT64, INT64
from opgen.ir.index import ZERO, Index, Symbol, index, is_nonnegative, least
from opgen.ir.node import Node, constant, position, walk

_ON_SIZES: dict[str, Callable[..., Index]] = {
    "add": Index.__add__,
    "subtract": Index.__sub__,
    "multiply": Index.__mul__,
    "negate": Index.__neg__,
    "floor_divide": Index.__floordiv__,
    "remainder": Index.__mod__,
    "minimum": least,
    "maximum": lambda left, right: left + right - least(left, right),
}


def number(node: Node) -> Operand:
    """Whatever generating knows is a plain number."""
    known = node.detail.constant if node.operation == "index" else node.detail if node.is_constant else None
    return Value(node, (), node.dtype, Strength.NUMBER) if known is None else known


def lift(item: object) -> Value:
    if isinstance(item, Dimension):
        current().pin(item)
        item = number(position(item.size))
    if isinstance(item, Value):
        return refreshed(item)
    if not isinstance(item, int | float):
        raise FormulaError(f"this takes a tensor or a number, not {describe(item)}")
    if isinstance(item, int) and not -(2**63) <= item < 2**63:
        if abs(item) > sys.float_info.max:
            raise FormulaError('this number is too large; write `float("inf")`')
        item = float(item)
    node = constant(item, BOOL if isinstance(item, bool) else INT64 if isinstance(item, int) else FLOAT64)
    return Value(node, (), node.dtype, Strength.NUMBER)


def tensor(item: object) -> Value:
    if not isinstance(item, Value) or item.strength is Strength.NUMBER:
        raise FormulaError(f"this takes a tensor, not {describe(item)}")
    return refreshed(item)


def describe(item: object) -> str:
    if isinstance(item, Value):
        return "a number" if item.strength is Strength.NUMBER else "a tensor"
    return repr(item) if item is None or isinstance(item, str | int | float) else "this kind of value"


def as_size(item: object) -> Index:
    value = lift(item)
    size = as_index(value.node) if value.strength is Strength.NUMBER and value.dtype is INT64 else None
    if size is None:
        raise FormulaError("a size is a whole number, made of constants, sizes and `int` arguments")
    return size


def as_index(root: Node, with_parameters: bool = True) -> Index | None:
    """The polynomial that a node is, if it is one. An argument in it must then not be negative."""
    trace, found = current(), dict[Node, Index]()
    for node in walk([root], lambda node: node.operands if node.operation in _ON_SIZES else ()):
        if node.dtype is not INT64:
            return None
        if node.operation in ("index", "constant"):
            found[node] = index(node.detail)
        elif node.operation == "parameter" and with_parameters:
            found[node] = index(Symbol(node.detail))
            trace.parameters += [node.detail] if node.detail not in trace.parameters else []
        elif node.operation in _ON_SIZES:
            operands = [found[operand] for operand in node.operands]
            if node.operation in ("floor_divide", "remainder"):
                if any(operand.axes for operand in operands):
                    return None
                found[node] = _divided(node.operation, *operands)
            else:
                found[node] = _ON_SIZES[node.operation](*operands)
        else:
            return None
    return found[root]


def _divided(operation: str, dividend: Index, divisor: Index) -> Index:
    """Languages disagree on negative numbers, so `-n % 4` and `-(-n // 4)` are put in terms of `n`."""
    current().require(index(1), divisor, verdict="assume")
    if is_nonnegative(-dividend) and dividend != ZERO:
        raised = divisor - 1 - dividend
        return -(raised // divisor) if operation == "floor_divide" else divisor - 1 - raised % divisor
    current().require(ZERO, dividend, verdict="assume")
    return _ON_SIZES[operation](dividend, divisor)


def place_of(value: Value, dim: object, extra: int = 0) -> int:
    """Where `dim` is among the value's dimensions, if there were `extra` more."""
    if not isinstance(dim, int) or isinstance(dim, bool):
        raise FormulaError("a dimension is a whole number that is written in the formula")
    if dim >= 0 and value.hidden:
        name = min(value.leading)
        raise FormulaError(f"the rank of `{name}` is open, so count from the end, as in -1; or {advice(name)}")
    current().deepen(value, -dim - extra)
    count = len(value.dimensions) + extra
    if not -count <= dim < count:
        raise FormulaError(f"there is no dimension {dim} among {count}")
    if dim < -1:  # most functions take -1 for a tensor without dimensions too
        current().require_rank(value, -dim - extra)
    return dim % count
