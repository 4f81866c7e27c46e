"""Judging one result. The rules are strict enough that zeros, a dropped tail or a truncating cast fail."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .expected import Expected, typical

_FUNCTION_ERROR = 2e-5  # what float32 arithmetic and its functions may be off by
_SEVERAL_ROUNDINGS = 4
_CONDITIONING = 8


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
    wrong = (bits(actual) != bits(expected)).any(1).view(actual.shape) & ~(actual.isnan() & expected.isnan())
    if wrong.any():
        _fail(label, actual, expected, wrong, wrong.double(), "bit for bit")


@dataclass(frozen=True)
class Judge:
    rounds_once: bool
    relative: Mapping[str, float]
    absolute: Mapping[str, float]

    def check(self, label: str, actual: Any, expected: Expected) -> float:
        """Raises AssertionError, or returns the largest absolute error."""
        if expected.exact is None or expected.rough is None:
            check_identical(label, actual, expected.value)
            return 0.0
        check_form(label, actual, expected.value)
        actual, exact = actual.detach().cpu(), expected.exact.detach().double()
        error = (actual.double() - exact).abs()
        allowed = self._allowed(actual.dtype, exact, expected.rough.detach().double(), expected.noise)
        # Where float32 or the result's dtype overflows and float64 does not, either outcome is right.
        is_rounded = _same(actual, exact.to(actual.dtype)) | _same(actual, expected.rough.to(actual.dtype))
        right = (error <= allowed) | is_rounded
        if not right.all():
            excess = (error / allowed).nan_to_num(nan=torch.inf).masked_fill(right, 0)
            _fail(label, actual, exact, ~right, excess, f"within {allowed.flatten()[excess.argmax()]:.3g}")
        return float(error.nan_to_num(0, 0, 0).max()) if error.numel() else 0.0

    def _allowed(self, dtype: torch.dtype, exact: torch.Tensor, rough: torch.Tensor, noise: float) -> torch.Tensor:
        name, limits = str(dtype).removeprefix("torch."), torch.finfo(dtype)
        size = exact.abs().nan_to_num(0, 0, 0)
        slack = 0.0 if self.rounds_once else _SEVERAL_ROUNDINGS * limits.eps
        relative = self.relative.get(name, limits.eps / 2 + _FUNCTION_ERROR + slack)
        cancellation = ((rough - exact).abs() - _FUNCTION_ERROR * size).nan_to_num(0, 0, 0).clamp(min=0)
        measured = _CONDITIONING * float(cancellation.max()) if size.numel() else 0.0
        subnormal = limits.smallest_normal * (limits.eps if dtype == torch.float16 else 1)
        floor = (
            (_FUNCTION_ERROR + slack) * typical(exact) + measured + noise * (1 + slack / _FUNCTION_ERROR) + subnormal
        )
        return relative * size + self.absolute.get(name, floor)


def _same(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return (left == right) | (left.isnan() & right.isnan())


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
    index, rest = list[int](), worst
    for size in reversed(actual.shape):
        rest, position = divmod(rest, size)
        index.insert(0, position)
    raise AssertionError(
        f"{label}: {int(wrong.sum())} of {wrong.numel()} elements are wrong; the worst, at {index}, is "
        f"{actual.flatten()[worst].item():.9g} and should be {expected.flatten()[worst].item():.9g}, {rule}"
    )
