"""Sizes and positions, as polynomials over whole numbers.

Equal polynomials are equal objects, so `2 * half - half` is `half`. What can be proved of their signs decides which
loads need no mask, and which side of a `cat` a position is on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import combinations
from math import prod
from typing import TYPE_CHECKING

from opgen.ir.interning import Interned

if TYPE_CHECKING:
    from opgen.ir.node import Node

_MOST_REMEMBERED = 1 << 14  # results of one operation; a formula asks for the same few again and again


@dataclass(frozen=True, eq=False, init=False)
class Symbol(Interned):
    """A size that a call decides. It is never negative."""

    name: str

    def __new__(cls, name: str) -> Symbol:
        return cls._of(name)


@dataclass(frozen=True, eq=False, init=False)
class Axis(Interned):
    """A position from 0 up to `size`. Values that share an axis are walked together."""

    size: Index
    ordinal: int = 0  # tells apart the axes of one size that a value has

    def __new__(cls, size: Index, ordinal: int = 0) -> Axis:
        return cls._of(size, ordinal)


@dataclass(frozen=True, eq=False, init=False)
class Derived(Interned):
    operation: str  # `//`, `%` or `min`
    left: Index
    right: Index

    def __new__(cls, operation: str, left: Index, right: Index) -> Derived:
        return cls._of(operation, left, right)


@dataclass(frozen=True, eq=False, init=False)
class Loaded(Interned):
    """A position that comes from data, so nothing is known of it."""

    node: Node

    def __new__(cls, node: Node) -> Loaded:
        return cls._of(node)


Atom = Symbol | Axis | Derived | Loaded
Monomial = tuple[Atom, ...]


@dataclass(frozen=True, eq=False, init=False)
class Index(Interned):
    terms: tuple[tuple[Monomial, int], ...]

    def __new__(cls, terms: tuple[tuple[Monomial, int], ...]) -> Index:
        return cls._of(terms)

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Those inside derived ones too."""
        found: list[Atom] = []
        for atom in (atom for monomial, _ in self.terms for atom in monomial):
            found += [*atom.left.atoms, *atom.right.atoms, atom] if isinstance(atom, Derived) else [atom]
        return tuple(dict.fromkeys(found))

    @cached_property
    def length(self) -> int:
        """How many atoms it takes to spell."""
        atoms = [atom for monomial, _ in self.terms for atom in monomial]
        return sum(atom.left.length + atom.right.length + 1 if isinstance(atom, Derived) else 1 for atom in atoms)

    @cached_property
    def axes(self) -> frozenset[Axis]:
        own = frozenset(atom for atom in self.atoms if isinstance(atom, Axis))
        return own.union(*(atom.node.axes for atom in self.atoms if isinstance(atom, Loaded)))

    @cached_property
    def constant(self) -> int | None:
        return None if self.atoms else sum(factor for _, factor in self.terms)

    @cached_property
    def atom(self) -> Atom | None:
        """The one that this is, if it is nothing more."""
        match self.terms:
            case [((atom,), 1)]:
                return atom
        return None

    def replace(self, replacement: Callable[[Atom], Index | None]) -> Index:
        def of_atom(atom: Atom) -> Index:
            if (found := replacement(atom)) is not None:
                return found
            if isinstance(atom, Derived):
                return _DERIVED[atom.operation](atom.left.replace(replacement), atom.right.replace(replacement))
            return index(atom)

        return sum((prod(map(of_atom, monomial), start=index(factor)) for monomial, factor in self.terms), ZERO)

    def evaluate(self, sizes: Mapping[str, int]) -> int:
        def of_atom(atom: Atom) -> int:
            if isinstance(atom, Derived):
                return _ON_NUMBERS[atom.operation](atom.left.evaluate(sizes), atom.right.evaluate(sizes))
            assert isinstance(atom, Symbol)
            return sizes[atom.name]

        return sum(prod(map(of_atom, monomial), start=factor) for monomial, factor in self.terms)

    def __add__(self, other: Whole) -> Index:
        return _sum(self, index(other))

    def __mul__(self, other: Whole) -> Index:
        return _product(self, index(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Whole) -> Index:
        return self + -index(other)

    def __rsub__(self, other: Whole) -> Index:
        return -self + other

    def __floordiv__(self, other: Whole) -> Index:
        whole, rest = _divide(self, divisor := index(other))
        if rest == ZERO or is_within(rest, divisor):
            return whole
        if rest.constant is not None and (divisor.constant or rest.constant == -1):
            return whole + rest.constant // (divisor.constant or 1)
        if isinstance(inner := rest.atom, Derived) and inner.operation == "//" and is_nonnegative(inner.left):
            return whole + inner.left // (inner.right * divisor)
        if steps := _in_steps(rest, divisor):
            return whole + steps[0] // (divisor // steps[1])
        return whole + Derived("//", rest, divisor) if is_nonnegative(rest) else index(Derived("//", self, divisor))

    def __mod__(self, other: Whole) -> Index:
        _, rest = _divide(self, divisor := index(other))
        if rest == ZERO or is_within(rest, divisor):
            return rest
        if rest.constant is not None and divisor.constant:
            return index(rest.constant % divisor.constant)
        if steps := _in_steps(rest, divisor):
            return steps[0] % (divisor // steps[1]) * steps[1] + steps[2]
        return index(Derived("%", rest if is_nonnegative(rest) else self, divisor))

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        return spell(self, _sketch)


Whole = Index | Atom | int
ZERO, ONE = Index(()), Index((((), 1),))


@lru_cache(maxsize=_MOST_REMEMBERED, typed=True)
def index(value: Whole) -> Index:
    if isinstance(value, Index):
        return value
    return (Index((((), int(value)),)) if value else ZERO) if isinstance(value, int) else Index((((value,), 1),))


def symbols_of(sizes: Iterable[Index]) -> list[str]:
    """The names in them, each once, in order."""
    return list(dict.fromkeys(atom.name for size in sizes for atom in size.atoms if isinstance(atom, Symbol)))


def flat_position(positions: Iterable[Index], sizes: Iterable[Index]) -> Index:
    """In a dense tensor."""
    total = ZERO
    for at, size in zip(positions, sizes, strict=True):
        total = total * size + at
    return rejoined(total)


def rejoined(position: Index) -> Index:
    """Quotients and remainders that were cut from one position add up to that again."""

    def without_remainder(atom: Atom) -> Index | None:
        if not isinstance(atom, Derived) or atom.operation != "%":
            return None
        left = atom.left.replace(without_remainder)
        return left - left // atom.right * atom.right

    return min(position.replace(without_remainder), position, key=divisions_in)


def divisions_in(position: Index) -> int:
    return sum(isinstance(atom, Derived) and bool(index(atom).axes) for atom in position.atoms)


def least(left: Index, right: Index) -> Index:
    if is_nonnegative(right - left):
        return left
    if is_nonnegative(left - right):
        return right
    for bound, rest in ((left, right), (right, left)):
        for atom in (atom for atom in rest.atoms if isinstance(atom, Derived) and atom.operation == "min"):
            # What is left of a size once some of it is cut off. Cutting it again needs no minimum inside another.
            if (whole := rest + atom) in (atom.left, atom.right) and is_nonnegative(bound):
                return least(bound + atom.left + atom.right - whole, whole) - atom
    return index(Derived("min", *sorted([left, right], key=str)))


def fresh_axis(size: Index, taken: Iterable[Axis | None]) -> Axis:
    ordinals = {axis.ordinal for axis in taken if axis and axis.size == size}
    return Axis(size, min(set(range(len(ordinals) + 1)) - ordinals))


_DERIVED: dict[str, Callable[[Index, Index], Index]] = {"//": Index.__floordiv__, "%": Index.__mod__, "min": least}
_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {"//": int.__floordiv__, "%": int.__mod__, "min": min}


def _key(atom: Atom) -> tuple[int, str]:
    """Axes come last, so that a compiler sees the part of an address that a whole tile shares."""
    match atom:
        case Symbol(name):
            return 0, name
        case Derived(operation, left, right):
            return 1, f"{left}{operation}{right}"
        case Axis(size, ordinal):
            return 3, f"{size}/{ordinal}"
    return 2, ""


@lru_cache(maxsize=_MOST_REMEMBERED)
def _sum(left: Index, right: Index) -> Index:
    return _collect([*left.terms, *right.terms])


@lru_cache(maxsize=_MOST_REMEMBERED)
def _product(left: Index, right: Index) -> Index:
    pairs = ((own, other) for own in left.terms for other in right.terms)
    return _collect((tuple(sorted(first + second, key=_key)), a * b) for (first, a), (second, b) in pairs)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Index:
    sums: dict[Monomial, int] = {}
    for monomial, factor in terms:
        sums[monomial] = sums.get(monomial, 0) + factor
    kept = [(monomial, factor) for monomial, factor in sums.items() if factor]
    if len(kept) > 1:  # most have one term, and a key is dear
        kept.sort(key=lambda term: (not term[0], [_key(atom) for atom in reversed(term[0])]))
    return Index(tuple(kept))


@lru_cache(maxsize=_MOST_REMEMBERED)
def _divide(dividend: Index, divisor: Index) -> tuple[Index, Index]:
    """The terms that are plainly multiples of the divisor, over it; and the other terms."""
    if dividend == divisor != ZERO:
        return ONE, ZERO
    if len(divisor.terms) != 1:
        return ZERO, dividend
    ((factors, scale),) = divisor.terms
    whole = ZERO
    for monomial, factor in dividend.terms:
        if factor % scale == 0 and all(monomial.count(atom) >= factors.count(atom) for atom in factors):
            remaining = list(monomial)
            for atom in factors:
                remaining.remove(atom)
            whole += Index(((tuple(remaining), factor // scale),))
    return whole, dividend - whole * divisor


def _in_steps(dividend: Index, divisor: Index) -> tuple[Index, Index, Index] | None:
    """The count, the step and the rest of the dividend, if some of the divisor's sizes make a step that it takes."""
    sizes = divisor.terms[0][0] if len(divisor.terms) == 1 and dividend.axes else ()
    for part in (part for length in range(len(sizes) - 1, 0, -1) for part in combinations(sizes, length)):
        count, rest = _divide(dividend, step := Index(((part, 1),)))
        if count != ZERO and is_nonnegative(count) and (rest == ZERO or is_within(rest, step)):
            return count, step, rest
    return None


def is_within(position: Index, size: Index) -> bool:
    return is_nonnegative(position) and is_nonnegative(size - 1 - position)


@lru_cache(maxsize=_MOST_REMEMBERED)
def is_nonnegative(value: Index) -> bool:
    """Whether it is sure to be, at every position along its axes. False also means that this cannot tell."""
    if not all(map(_has_no_sign, value.atoms)):
        return False
    negative = [term for term in value.terms if term[1] < 0]
    places = [(term, place) for term in negative for place in range(len(term[0]))]
    # An axis goes first, since its size may cancel what else is negative.
    for (monomial, factor), place in sorted(places, key=lambda item: not index(item[0][0][item[1]]).axes):
        if ceilings := list(_ceilings(monomial[place], -factor)):
            others = Index(((monomial[:place] + monomial[place + 1 :], 1),))
            rest = value - Index(((monomial, factor),))
            bounds = [*_undivided(others * -factor, monomial[place]), *(others * ceiling for ceiling in ceilings)]
            return any(is_nonnegative(rest - bound) for bound in bounds)
    return not negative


def _undivided(factor: Index, atom: Atom) -> Iterator[Index]:
    """A quotient times its divisor is at most its dividend."""
    if isinstance(atom, Derived) and atom.operation == "//" and atom.right.constant is None:
        times, rest = _divide(factor, atom.right)
        yield from [times * atom.left] if rest == ZERO else []


def _has_no_sign(atom: Atom) -> bool:
    if isinstance(atom, Derived):
        return is_nonnegative(atom.left) and is_nonnegative(atom.right)
    return not isinstance(atom, Loaded)


def _ceilings(atom: Atom, factor: int) -> Iterator[Index]:
    """Values that `factor` times the atom never exceeds."""
    match atom:
        case Axis(size) | Derived("%", _, size):
            yield (size - 1) * factor
        case Derived("min", left, right):
            yield from (left * factor, right * factor)
        case Derived("//", left, right):
            if left.axes and (largest := _largest(left)) is not None:
                yield largest // right * factor
            yield left * -(-factor // (right.constant or 1))


def _largest(value: Index) -> Index | None:
    """A bound that is free of axes."""
    bound = ZERO
    for monomial, factor in value.terms:
        if factor < 0 and any(index(atom).axes for atom in monomial):
            continue
        term = index(factor)
        for atom in monomial:
            ceiling = _largest(next(_ceilings(atom, 1))) if index(atom).axes else index(atom)
            if ceiling is None:
                return None
            term *= ceiling
        bound += term
    return bound


def spell(
    value: Index, name_of: Callable[[Symbol | Axis | Loaded], str], minimum: str = "min", divisor: str = "{}"
) -> str:
    """As Python source. `divisor` is the form of one that a call decides."""
    inner = partial(spell, name_of=name_of, minimum=minimum, divisor=divisor)

    def grouped(part: Index) -> str:
        text = inner(part)
        return text if (part.constant or 0) > 0 or isinstance(part.atom, Symbol | Axis | Loaded) else f"({text})"

    def of_atom(atom: Atom, is_alone: bool) -> str:
        match atom:
            case Derived("min", left, right):
                return f"{minimum}({inner(left)}, {inner(right)})"
            case Derived(operation, left, right):
                below = grouped(right) if right.constant else divisor.format(grouped(right))
                text = f"{grouped(left)} {operation} {below}"
                return text if is_alone else f"({text})"
        assert not isinstance(atom, Derived)
        return name_of(atom)

    text = ""
    for monomial, factor in sorted(value.terms, key=lambda term: term[1] < 0):
        is_alone = len(monomial) == 1 and (factor == 1 or (factor == -1 and bool(text)))
        factors = [of_atom(atom, is_alone) for atom in monomial]
        if abs(factor) != 1 or not factors:
            factors.insert(0, str(abs(factor)))
        if factor < 0:
            text += " - " if text else "-"
        elif text:
            text += " + "
        text += " * ".join(factors)
    return text or "0"


def _sketch(atom: Symbol | Axis | Loaded) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    return f"<{atom.size}>" + "'" * atom.ordinal if isinstance(atom, Axis) else "<loaded>"
