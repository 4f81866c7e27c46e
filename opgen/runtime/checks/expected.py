"""What a case should give, worked out on the CPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from .cases import HOST, Case, draw

# Float32 noise, as a share of the values that went in. It matters where the right answer cancels to about nothing.
_NOISE = 2e-6


@dataclass(frozen=True)
class Expected:
    value: Any  # as the operator returns it
    exact: torch.Tensor | None = None  # computed in float64
    rough: torch.Tensor | None = None  # computed in float32, which shows how ill-conditioned the case is
    noise: float = 0.0
    strides: tuple[int, ...] | None = None


def is_floating(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def typical(values: torch.Tensor) -> float:
    """The mean size of the finite values."""
    finite = values[values.isfinite()].double().abs()
    return float(finite.mean()) if finite.numel() else 0.0


def copied(values: Arguments, dtype: torch.dtype | None) -> Arguments:
    return tuple(
        value.detach().to(HOST, dtype if is_floating(value) else None, copy=True)
        if isinstance(value, torch.Tensor)
        else value
        for value in values
    )


def expected_of(function: Callable[..., Any], case: Case, values: Arguments, rule: str) -> list[Expected]:
    """Only the `tolerance` rule is blind to the arguments' layouts."""
    if rule == "tolerance":
        return expected_results(function, values)
    expected = []
    for result in as_tuple(function(*case.placed(values, HOST))):
        if isinstance(result, torch.Tensor):
            # Uninitialised and random values are not kept, so that the same case always gives the same data.
            value = torch.zeros(result.shape, dtype=result.dtype)
            value = value if rule in ("metadata", "statistical") else value.copy_(result.detach())
            expected.append(Expected(value, strides=result.stride()))
        else:
            expected.append(Expected(result))
    return expected


def expected_results(function: Callable[..., Any], values: Arguments) -> list[Expected]:
    results = as_tuple(function(*copied(values, None)))
    exact, rough = (as_tuple(function(*copied(values, dtype))) for dtype in (torch.float64, torch.float32))
    noise = _NOISE * max((typical(value) for value in values if is_floating(value)), default=0.0)
    return [
        # The noise never hides a result that is small but not zero, as a softmax over a long row is.
        Expected(result, wide, narrow, min(noise, 0.01 * typical(wide) or noise))
        if is_floating(result)
        else Expected(result)
        for result, wide, narrow in zip(results, exact, rough, strict=True)
    ]


def incoming_gradients(seed: str, results: Sequence[Any]) -> list[torch.Tensor | None]:
    return [
        draw(f"{seed}/gradient/{index}", result.shape, result.dtype, -2, 2) if is_floating(result) else None
        for index, result in enumerate(results)
    ]


def gradients_of(
    function: Callable[..., Any], arguments: Arguments, incoming: Sequence[torch.Tensor | None]
) -> list[Any]:
    """One gradient for each floating-point tensor among the arguments, or None for one that has none."""
    leaves = [argument.requires_grad_() for argument in arguments if is_floating(argument)]
    pairs = [
        (result, grad.to(result.device, result.dtype))
        for result, grad in zip(as_tuple(function(*arguments)), incoming, strict=True)
        if grad is not None and result.requires_grad
    ]
    if not pairs:
        return [None] * len(leaves)
    outputs, grads = zip(*pairs, strict=True)
    return list(torch.autograd.grad(outputs, leaves, grads, allow_unused=True))


def expected_gradients(
    function: Callable[..., Any], values: Arguments, incoming: Sequence[torch.Tensor | None]
) -> list[Expected | None]:
    exact, rough = (gradients_of(function, copied(values, dtype), incoming) for dtype in (torch.float64, torch.float32))
    grads = [grad for grad in incoming if grad is not None]
    size, count = max(map(typical, grads), default=0.0), max((grad.numel() for grad in grads), default=0)
    expected: list[Expected | None] = []
    for value, wide, narrow in zip(filter(is_floating, values), exact, rough, strict=True):
        noise = _NOISE * size * math.sqrt(max(count / max(value.numel(), 1), 1))
        expected.append(None if wide is None else Expected(wide.to(value.dtype), wide, narrow, noise))
    return expected
