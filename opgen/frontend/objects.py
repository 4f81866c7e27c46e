"""What a formula's text does with Python's own objects: modules, attributes, tuples and shapes."""

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opgen.errors import unknown
from opgen.frontend import indexing, library, reshapes, shapes
from opgen.frontend.numbers import describe, lift, number, tensor
from opgen.frontend.trace import advice, current
from opgen.frontend.value import Dimension, FormulaError, Value
from opgen.ir.dtypes import fixed
from opgen.naming import DTYPES

DTYPE_WORDS = {
    "float": "float32",
    "half": "float16",
    "int": "int32",
    "long": "int64",
    "short": "int16",
    "bool": "bool",
}
_CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf, "nan": math.nan}


@dataclass(frozen=True)
class Namespace:
    name: str


def standing_alone(item: object) -> object:
    """An item of a shape is a number once it stands alone."""
    return number(lift(item).node) if isinstance(item, Dimension) else item


def unpacked(value: object, targets: Sequence[ast.expr]) -> Sequence[object]:
    if not isinstance(value, tuple):
        raise FormulaError(f"{describe(value)} cannot be unpacked; `unbind` cuts a tensor up")
    stars = [place for place, target in enumerate(targets) if isinstance(target, ast.Starred)]
    if len(stars) > 1:
        raise FormulaError("only one name can have a `*`")
    if value and isinstance(value[0], shapes.Leading):
        if stars != [0]:
            raise FormulaError(f"this depends on a rank; {advice(min(value[0].value.leading))}")
        current().deepen(value[0].value, len(targets) - 1)
    if stars and len(value) >= len(targets) - 1:
        end = len(value) - len(targets) + stars[0] + 1
        return [*value[: stars[0]], value[stars[0] : end], *value[end:]]
    if len(value) != len(targets):
        raise FormulaError(f"there are {len(value)} pieces, so give as many pieces as names")
    return value


def item_of(owner: object, key: object) -> object:
    if not isinstance(owner, tuple):
        return indexing.fresh(indexing.subscript(tensor(owner), key))
    bounds = [key.start, key.stop] if isinstance(key, slice) else [key]
    if not all(bound is None or isinstance(bound, int) for bound in [*bounds, getattr(key, "step", None)]):
        raise FormulaError("a tuple's index is a whole number that is written in the formula")
    if owner and isinstance(owner[0], shapes.Leading):
        least = 1 if isinstance(key, slice) else 0  # a slice may start at 0 whatever the rank
        if any(isinstance(bound, int) and bound >= least for bound in bounds):
            raise FormulaError(f"count from the end, as in -1; or {advice(min(owner[0].value.leading))}")
        farthest = -min(bound for bound in (0, *bounds) if isinstance(bound, int))
        current().deepen(owner[0].value, len(owner[0].value.explicit) + farthest - len(owner) + 1)
        current().require_rank(owner[0].value, 0 if isinstance(key, slice) else farthest)
    try:
        return standing_alone(owner[key])  # type: ignore[call-overload]
    except (IndexError, TypeError, ValueError):
        raise FormulaError(f"there is no item {key} among {len(owner)}") from None


def attribute_of(owner: object, name: str) -> object:
    match owner:
        case Namespace("torch" | "nn") if name in ("nn", "functional"):
            return owner
        case Namespace("torch") if name in DTYPES or name in DTYPE_WORDS:
            return fixed(DTYPE_WORDS.get(name, name))
        case Namespace() if name in _CONSTANTS:
            return _CONSTANTS[name]
        case library.DtypeLimits():
            return owner.attribute(name)
        case tuple() if name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        case Value() if name in _PROPERTIES:
            return _PROPERTIES[name](tensor(owner))
        case Value() if owner.storage.argument == "self":
            raise FormulaError(f"a formula belongs to no module; write `{name}`, and pass it in as an argument")
    raise FormulaError(unknown("attribute", name, _PROPERTIES if isinstance(owner, Value) else [*DTYPES, *_CONSTANTS]))


_PROPERTIES: dict[str, Callable[[Value], object]] = {
    "shape": shapes.shape,
    "dtype": lambda value: value.dtype,
    "device": lambda value: None,
    "ndim": shapes.rank,
    "T": reshapes.reversed_dimensions,
    "mT": lambda value: reshapes.transpose(value, -1, -2),
}
