"""Judging one result. The rules are strict enough that zeros, a dropped tail or a truncating cast fail."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..recipes.strides import dense_strides
from .cases import name_of
from .expected import Expected, typical
from .holding import FUNCTION_ERROR
from .ranks import RankSpan

_SEVERAL_ROUNDINGS = 4
_CONDITIONING = 8
_JUMP = 1e-3
_SPREADS = 3
_PATIENCE = 20  # variants in a row that explain nothing more
_LEAST_PATIENCE = 7
_VARIANT_ELEMENTS = 1 << 23
_FLOAT32_RANGE = 1e38  # a chip may flush the subnormals of a dtype that reaches so far


def ensure(condition: object, message: str) -> None:
    """An `assert` that `python -O` does not remove."""
    if not condition:
        raise AssertionError(message)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """A row of bytes for each element."""
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).view(-1)
    return flat.view(torch.uint8).view(-1, tensor.element_size())


def check_identical(label: str, actual: Any, expected: Any) -> None:
    """Bit for bit, except that one NaN is as good as another."""
    if not isinstance(expected, torch.Tensor):
        same = type(actual) is type(expected) and (actual == expected or (actual != actual and expected != expected))
        if not same:
            raise AssertionError(f"{label}: got {actual!r}, expected {expected!r}")
        return
    check_form(label, actual, expected)
    actual, expected = actual.detach().cpu(), expected.detach().cpu()
    if torch.equal(ours := bits(actual), theirs := bits(expected)):
        return
    wrong = (ours != theirs).any(1).view(actual.shape) & ~(actual.isnan() & expected.isnan())
    if wrong.any():
        _fail(label, actual, expected, wrong, wrong.double(), "bit for bit")


@dataclass(frozen=True)
class Judge:
    rounds_once: bool
    relative: Mapping[str, float]
    absolute: Mapping[str, float]
    is_extreme: bool = False  # whether rows may differ widely in size, and leave the operator's domain
    skips_masked: bool = False  # whether NaN under a mask may go unread, as attention's fused kernels leave it

    def check(self, label: str, actual: Any, expected: Expected) -> float:
        """Raises AssertionError, or returns the largest absolute error."""
        name = name_of(expected.value.dtype) if torch.is_tensor(expected.value) else ""
        has_allowance = name in self.relative or name in self.absolute
        if expected.exact is None and not has_allowance:
            check_identical(label, actual, expected.value)
            return 0.0
        check_form(label, actual, expected.value)
        exact, rough = (expected.value if item is None else item for item in (expected.exact, expected.rough))
        actual, exact = actual.detach().cpu().to_dense(), exact.detach()
        if not actual.is_floating_point() and torch.equal(actual, exact.to(actual.dtype)):
            return 0.0
        span: _Span | RankSpan
        if expected.ranks and not has_allowance and RankSpan.fits(actual, expected.ranks):
            span = RankSpan(actual, exact, expected.ranks, self.is_extreme)
        else:
            span = _Span(actual, exact, self._allowed(actual.dtype, exact.double(), rough.detach(), expected.noise))
        if self.is_extreme or self.skips_masked:
            span.wrong &= exact.double().isfinite()
        # A large result waits less long for a variant that explains it.
        patience = idle = max(min(_PATIENCE, _VARIANT_ELEMENTS // max(actual.numel(), 1)), _LEAST_PATIENCE)
        variants = itertools.chain([rough], expected.variants())
        while span.wrong.any() and idle and (variant := next(variants, None)) is not None:
            idle = patience if span.widen(variant) else idle - 1
        if span.wrong.any():
            excess = (span.error / span.allowed).nan_to_num(nan=torch.inf).masked_fill(~span.wrong, -1)
            rule = f"within {span.allowed.flatten()[excess.argmax()]:.3g}"
            _fail(label, actual, exact, span.wrong, excess, rule if isinstance(span, _Span) else span.RULE)
        return float(span.error.nan_to_num(0, 0, 0).max()) if actual.numel() else 0.0

    def _allowed(self, dtype: torch.dtype, exact: torch.Tensor, rough: torch.Tensor, noise: float) -> torch.Tensor:
        name, size = name_of(dtype), exact.abs().nan_to_num(0, 0, 0)
        if not dtype.is_floating_point:
            return self.relative.get(name, 0) * size + self.absolute.get(name, 0)
        if dtype.itemsize == 1:  # a step is so large that only the nearest value will do
            return self.relative.get(name, FUNCTION_ERROR) * size + self.absolute.get(name, 0)
        limits = torch.finfo(dtype)
        slack = 0.0 if self.rounds_once else _SEVERAL_ROUNDINGS * limits.eps
        relative = self.relative.get(name, limits.eps / 2 + FUNCTION_ERROR + slack)
        subnormal = limits.smallest_normal * (limits.eps if limits.max < _FLOAT32_RANGE else 1)
        if name in self.absolute:
            return relative * size + self.absolute[name]
        if self.is_extreme and size.numel():
            rows = size if size.dim() else size[None]
            median = rows.median(-1, keepdim=True).values
            return (relative * rows + (FUNCTION_ERROR + slack) * median + subnormal).view(size.shape)
        usual = typical(exact)
        cancellation = ((rough.double() - exact).abs() - FUNCTION_ERROR * size).nan_to_num(0, 0, 0)
        # A jump in one element, as at a threshold, must not excuse all the others.
        measured = min(_CONDITIONING * float(cancellation.max().clamp(min=0)), _JUMP * usual) if size.numel() else 0.0
        floor = (FUNCTION_ERROR + slack) * usual + measured + noise * (1 + slack / FUNCTION_ERROR) + subnormal
        return relative * size + floor


class _Span:
    """For each element, the values that right kernels have been seen to give, and whether the result is outside."""

    def __init__(self, actual: torch.Tensor, exact: torch.Tensor, allowed: torch.Tensor) -> None:
        self.dtype, self.allowed = actual.dtype, allowed
        self.actual, self.exact = actual.double(), exact.double()
        self.low = self.high = self.exact
        self.error = (self.actual - self.exact).abs()
        if self.dtype.is_floating_point:
            self.wrong = ~((self.error <= allowed) | self._is_rounded(self.exact))
            if self.dtype.itemsize == 1:
                self.wrong &= ~(self._is_rounded(self.exact - allowed) | self._is_rounded(self.exact + allowed))
        else:  # float64 cannot tell large integers apart
            self.wrong = (actual != exact) & ((self.error > allowed) | (allowed == 0))

    def widen(self, variant: torch.Tensor) -> bool:
        """Whether it explains another element."""
        other, before = variant.detach().double(), int(self.wrong.sum())
        self.low, self.high = torch.fmin(self.low, other), torch.fmax(self.high, other)
        spread = self.high - self.low
        # A few runs show the size of an error, and not its bounds. But an integer at a tie has just two right values.
        room = self.allowed + _SPREADS * spread * (spread > self._step())
        right = (self.actual >= self.low - room) & (self.actual <= self.high + room) & (spread > 0)
        if self.dtype.is_floating_point:
            # Where float32 or the result's dtype overflows and float64 does not, either outcome is right.
            is_open = ~other.isfinite() & self.exact.isfinite()
            overflows = self._is_rounded(self.high + room) | self._is_rounded(self.low - room)
            right |= is_open | self._is_rounded(other) | (overflows & self.actual.isinf())
        self.wrong &= ~right
        return int(self.wrong.sum()) < before

    def _step(self) -> torch.Tensor | float:
        if not self.dtype.is_floating_point or self.dtype.itemsize > 1:
            return float(not self.dtype.is_floating_point)
        limits = torch.finfo(self.dtype)
        return limits.eps * torch.fmax(self.low.abs(), self.high.abs()).clamp(min=limits.smallest_normal)

    def _is_rounded(self, values: torch.Tensor) -> torch.Tensor:
        rounded = values.to(self.dtype).double()
        return (self.actual == rounded) | (self.actual.isnan() & rounded.isnan())


def check_form(label: str, actual: Any, expected: torch.Tensor) -> None:
    if not torch.is_tensor(actual):
        raise AssertionError(f"{label}: got {actual!r}, expected a tensor")
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        found, wanted = (f"{item.dtype} of shape {tuple(item.shape)}" for item in (actual, expected))
        raise AssertionError(f"{label}: got {found}, expected {wanted}")


def _fail(
    label: str, actual: torch.Tensor, expected: torch.Tensor, wrong: torch.Tensor, excess: torch.Tensor, rule: str
) -> None:
    worst = int(excess.argmax())
    index = [worst // stride % size for size, stride in zip(actual.shape, dense_strides(actual.shape), strict=True)]
    raise AssertionError(
        f"{label}: {int(wrong.sum())} of {wrong.numel()} elements are wrong; the worst, at {index}, is "
        f"{actual.flatten()[worst].item():.9g} and should be {expected.flatten()[worst].item():.9g}, {rule}"
    )
