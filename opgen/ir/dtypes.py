"""A dtype, or the rule that gives it once a call shows those of its tensors.

One kernel serves every dtype, so generating knows only the kinds that a value may be of. Rules are interned.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Flag, auto
from functools import cache


class Kind(Flag):
    BOOL = auto()
    INTEGER = auto()
    FLOAT = auto()
    ANY = BOOL | INTEGER | FLOAT


# Whether a value has dimensions, which matters to promotion. If that depends on the call, it has them when the rank of
# one of these tensors, plus its number, is above 0.
Rank = bool | frozenset[tuple[str, int]]


@dataclass(frozen=True, eq=False)
class Dtype:
    rule: str  # `fixed`, `argument`, or a function of the runtime's `dtypes`
    kind: Kind
    name: str = ""  # of a fixed dtype, or of an argument
    operands: tuple[Dtype, ...] = ()
    ranks: tuple[Rank, ...] = ()

    @property
    def is_floating(self) -> bool:
        return self.kind is Kind.FLOAT

    @property
    def is_either(self) -> bool:
        """Whether only a call shows if it is floating. Two such values need no cast to meet: they promote as in C."""
        return Kind.FLOAT in self.kind and not self.is_floating

    @property
    def levels(self) -> list[int]:
        """The value of each kind that it may be of. In promotion, the higher one wins."""
        return [kind.value for kind in (Kind.BOOL, Kind.INTEGER, Kind.FLOAT) if kind in self.kind]

    @property
    def arguments(self) -> frozenset[str]:
        return _arguments(self)

    def __repr__(self) -> str:
        return self.name if self.rule == "fixed" else f"{self.rule}({', '.join(sorted(self.arguments))})"


_rule = cache(Dtype)


@cache
def _arguments(dtype: Dtype) -> frozenset[str]:
    return frozenset([dtype.name] if dtype.rule == "argument" else []).union(*map(_arguments, dtype.operands))


def fixed(name: str) -> Dtype:
    return _rule("fixed", Kind.BOOL if name == "bool" else Kind.INTEGER if "int" in name else Kind.FLOAT, name)


BOOL, UINT8, INT32, INT64, FLOAT32, FLOAT64 = map(fixed, ("bool", "uint8", "int32", "int64", "float32", "float64"))
DEFAULT = _rule("default", Kind.FLOAT)


def of_argument(name: str, kind: Kind) -> Dtype:
    return _rule("argument", kind, name)


def _derived(rule: str, kind: Kind, *operands: Dtype, ranks: tuple[Rank, ...] = ()) -> Dtype:
    dtype = _rule(rule, kind, "", operands, ranks)
    _arguments(dtype)  # now, while the recursion is one level deep
    return dtype


def promote(left: Dtype, right: Dtype, left_rank: Rank = True, right_rank: Rank = True) -> Dtype:
    """What two tensors meet in."""
    lowest, highest = (side.levels for side in (left, right))
    if left is right or min(lowest) > max(highest):
        return left
    if min(highest) > max(lowest):
        return right
    for outer, rank, inner in ((left, left_rank, (right, right_rank)), (right, right_rank, (left, left_rank))):
        if (
            outer.rule == "promote"
            and inner in zip(outer.operands, outer.ranks, strict=True)
            and rank == either(*outer.ranks)
        ):
            return outer
    kind = Kind(sum({max(first, second) for first in lowest for second in highest}))
    return _derived("promote", kind, left, right, ranks=(left_rank, right_rank))


def either(*ranks: Rank) -> Rank:
    """The rank of what these broadcast to."""
    return True in ranks or frozenset().union(*(rank for rank in ranks if isinstance(rank, frozenset))) or False


def floating(dtype: Dtype) -> Dtype:
    """What `exp` or a division gives: an integer turns into the default dtype."""
    if Kind.FLOAT not in dtype.kind:
        return DEFAULT
    return dtype if dtype.is_floating else _derived("floating", Kind.FLOAT, dtype)


def numeric(dtype: Dtype) -> Dtype:
    """What adding a whole number gives: a truth value turns into int64."""
    if dtype is BOOL or Kind.BOOL not in dtype.kind:
        return INT64 if dtype is BOOL else dtype
    return _derived("numeric", dtype.kind & ~Kind.BOOL | Kind.INTEGER, dtype)


def summed(dtype: Dtype) -> Dtype:
    """What a sum gives: every integer turns into int64."""
    if not dtype.is_either:
        return dtype if dtype.is_floating else INT64
    return dtype if dtype.rule == "summed" else _derived("summed", Kind.INTEGER | Kind.FLOAT, dtype)


def tested(*sources: Dtype) -> Dtype:
    """What a result has that is made of conditions and floating numbers: the floating dtypes that they test."""
    return _derived("tested", Kind.FLOAT, *sources)


def held(dtype: Dtype) -> Dtype:
    """What arithmetic is done in: float32 for any floating dtype, and an integer's own."""
    if dtype.is_floating or dtype is BOOL:
        return FLOAT32 if dtype.is_floating else INT32
    if dtype.kind is Kind.INTEGER or dtype.rule == "held":
        return dtype
    return _derived("held", dtype.kind & ~Kind.BOOL | Kind.INTEGER, dtype)
