"""A tensor's shape as a formula reads it, and the shapes that a formula writes."""

from collections.abc import Sequence
from dataclasses import dataclass

from opgen.frontend.numbers import as_size, lift, number, place_of, tensor
from opgen.frontend.trace import advice, current, new_dimensions
from opgen.frontend.value import UNIT, Dimension, FormulaError, Operand, Value
from opgen.frontend.views import whole_rows
from opgen.ir.index import Index
from opgen.ir.node import position


@dataclass(frozen=True)
class Leading:
    """All the leading dimensions, as one item of a shape."""

    value: Value

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        return self.value.dimensions[: self.value.hidden]


def shape(input: object) -> tuple[Leading | Dimension, ...]:
    value = whole_rows(tensor(input))
    return (Leading(value), *value.explicit) if value.hidden else value.explicit


def size(input: object, dim: object = None) -> object:
    value = tensor(input)
    if dim is None:
        return shape(value)
    dimension = whole_rows(value).dimensions[place_of(value, dim)]
    current().require_rank(value, 1)
    return number(lift(dimension).node)


def numel(input: object) -> Operand:
    return number(position(current().count(whole_rows(tensor(input)).dimensions)))


def rank(input: object) -> int:
    return len(with_known_rank(tensor(input)).dimensions)


def with_known_rank(value: Value) -> Value:
    if value.hidden:
        raise FormulaError(f"this depends on the rank of `{min(value.leading)}`; {advice(min(value.leading))}")
    return value


def listed(items: Sequence[object]) -> Sequence[object]:
    """`f(a, b)` and `f((a, b))` are the same."""
    return items[0] if len(items) == 1 and isinstance(items[0], tuple) else items


def with_dimension(dimensions: Sequence[Dimension], place: int, *items: Index | Dimension) -> tuple[Dimension, ...]:
    return new_dimensions([*dimensions[:place], *items, *dimensions[place + 1 :]])


def sizes_in(items: Sequence[object]) -> list[Index | Dimension]:
    if any(isinstance(item, Leading) for item in items[1:]):
        raise FormulaError("the leading dimensions come first")
    sizes: list[Index | Dimension] = []
    for item in items:
        # After the leading dimensions, one that a call may lack has to stay what it is.
        follows = bool(sizes) and all(isinstance(size, Dimension) and size != item for size in sizes)
        if isinstance(item, Dimension) and item.is_optional and follows:
            sizes.append(item)
        else:
            sizes += item.dimensions if isinstance(item, Leading) else [as_size(item)]
    return sizes


def size_of(item: Index | Dimension) -> Index:
    return item.size if isinstance(item, Dimension) else item


def without(dimensions: Sequence[Dimension], place: int) -> tuple[Dimension, ...]:
    return tuple(UNIT if at == place else item for at, item in enumerate(dimensions, -len(dimensions)))
