"""Sizes that change from call to call, such as a number of tokens.

A plan is made with these in place of integers. Each acts as its value in the call at hand, and notes what the planner
has asked of it. So the plan serves every call that would give the same answers.
"""

from __future__ import annotations

import operator
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


@dataclass(eq=False)
class Unknown:
    """A size of the call, and the bounds within which the answers hold."""

    name: str
    value: int
    low: int = 2  # 0 and 1 take paths of their own
    high: int = 2**62


Line = tuple[Unknown, int, int]
Trend = tuple[Unknown, Callable[[int], int]]


@dataclass
class Answers:
    unknowns: list[Unknown] = field(default_factory=list)
    conditions: dict[str, None] = field(default_factory=dict)  # beside the bounds, as Python

    def varying(self, value: int) -> Any:
        """A multiple of an earlier size is taken to stay one, as a stride does."""
        unknown = next((item for item in reversed(self.unknowns) if value % item.value == 0), None)
        if unknown is None:
            self.unknowns.append(unknown := Unknown(f"size_{len(self.unknowns)}", value))
        return _linear(self, unknown, value // unknown.value, 0)

    def tests(self) -> list[str]:
        return [*(f"{item.low} <= {item.name} <= {item.high}" for item in self.unknowns), *self.conditions]


class Varying:
    """With a `line`, it is a multiple of one unknown plus a constant. With a `trend`, it only rises or falls with one.

    A comparison of such a number only moves a bound.
    """

    def __init__(self, answers: Answers, text: str, value: int, line: Line | None, trend: Trend | None) -> None:
        self.answers, self.text, self.value, self.line, self.trend = answers, text, value, line, trend

    def __repr__(self) -> str:
        return str(self.value)

    def _is_positive(self) -> bool:
        holds = self.value > 0
        if self.trend:
            unknown, at = self.trend
            if (at(unknown.low) > 0) != holds:
                sizes = range(unknown.low, unknown.value + 1)
                unknown.low = sizes[bisect_left(sizes, True, key=lambda size: (at(size) > 0) == holds)]
            if (at(unknown.high) > 0) != holds:
                sizes = range(unknown.value, unknown.high + 1)
                unknown.high = sizes[bisect_left(sizes, True, key=lambda size: (at(size) > 0) != holds) - 1]
        else:
            self.answers.conditions[f"{self.text} {'>' if holds else '<='} 0"] = None
        return holds

    def __gt__(self, other: Any) -> bool:
        return _is_positive(self - other)

    def __lt__(self, other: Any) -> bool:
        return _is_positive(other - self)

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, int | Varying):
            return NotImplemented
        gap = self - other
        if not isinstance(gap, Varying):
            return bool(gap == 0)
        if gap.trend:
            return not (gap > 0 if gap.value > 0 else gap < 0 or gap > 0)
        self.answers.conditions[f"{gap.text} {'!=' if gap.value else '=='} 0"] = None
        return not gap.value

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """Whatever needs a true integer holds the plan to this one."""
        _ = self == self.value
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def bit_length(self) -> int:
        length = self.value.bit_length()
        _ = (1 << length) // 2 <= self < 1 << length
        return length

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, arguments: Sequence[Any], _: object
    ) -> Any:
        return {"sym_max": max, "sym_min": min}[function.__name__](arguments)

    def __neg__(self) -> Any:
        return self * -1

    def __add__(self, other: Any) -> Any:
        return _applied(self, "+", other)

    def __sub__(self, other: Any) -> Any:
        return _applied(self, "-", other)

    def __mul__(self, other: Any) -> Any:
        return _applied(self, "*", other)

    def __floordiv__(self, other: Any) -> Any:
        return _applied(self, "//", other)

    def __mod__(self, other: Any) -> Any:
        return _applied(self, "%", other)

    def __rsub__(self, other: Any) -> Any:
        return _applied(other, "-", self)

    def __rfloordiv__(self, other: Any) -> Any:
        return _applied(other, "//", self)

    def __rmod__(self, other: Any) -> Any:
        return _applied(other, "%", self)

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    __radd__, __rmul__ = __add__, __mul__


def _is_positive(number: Any) -> bool:
    return number._is_positive() if isinstance(number, Varying) else bool(number > 0)


def _linear(answers: Answers, unknown: Unknown, scale: int, offset: int) -> Any:
    if not scale:
        return offset
    text = unknown.name + f" * {scale}" * (scale != 1) + f" + {offset}" * bool(offset)
    trend = unknown, lambda size: size * scale + offset
    return Varying(answers, f"({text})", unknown.value * scale + offset, (unknown, scale, offset), trend)


def _applied(left: Any, symbol: str, right: Any) -> Any:
    own: Varying = left if isinstance(left, Varying) else right
    if isinstance(left, float) or isinstance(right, float):
        return _ARITHMETIC[symbol](*(int(item) if isinstance(item, Varying) else item for item in (left, right)))
    lines = [item.line if isinstance(item, Varying) else own.line and (own.line[0], 0, item) for item in (left, right)]
    if lines[0] and lines[1] and lines[0][0] is lines[1][0]:
        (unknown, a, b), (_, c, d) = lines[0], lines[1]
        if symbol in "+-":
            return _linear(own.answers, unknown, _ARITHMETIC[symbol](a, c), _ARITHMETIC[symbol](b, d))
        if symbol == "*" and not (a and c):
            return _linear(own.answers, unknown, a * d + b * c, b * d)
        if symbol != "*" and not c and a % d == 0:
            return _linear(own.answers, unknown, a // d, b // d) if symbol == "//" else b % d
        if symbol != "*" and c and not (b or d or a % c):
            return a // c if symbol == "//" else 0
    if not isinstance(right, Varying) and right == (0 if symbol in "+-" else 1):
        return 0 if symbol == "%" else left
    if symbol == "*" and not isinstance(right, Varying) and not right:
        return 0
    texts, values = zip(*(_spelt(item) for item in (left, right)), strict=True)
    if symbol in ("-", "//") and texts[0] == texts[1]:
        return int(symbol == "//")
    if symbol == "//" and texts[0] == f"({texts[1]} * -1)":  # which rounds a quotient up
        return -1
    apply, trend = _ARITHMETIC[symbol], None
    if own.trend and not (isinstance(left, Varying) and isinstance(right, Varying)) and symbol != "%":
        unknown, at = own.trend
        if own is left:
            trend = unknown, lambda size: apply(at(size), right)
        elif symbol == "-":
            trend = unknown, lambda size: left - at(size)
    return Varying(own.answers, f"({texts[0]} {symbol} {texts[1]})", apply(*values), None, trend)


def _spelt(number: Any) -> tuple[str, int]:
    return (number.text, number.value) if isinstance(number, Varying) else (str(int(number)), number)


def flattened(item: Any) -> list[Any]:
    """What is in nested tuples."""
    return [inner for part in item for inner in flattened(part)] if isinstance(item, tuple) else [item]


def varies(item: Any) -> bool:
    return any(isinstance(inner, Varying) for inner in flattened(item))
