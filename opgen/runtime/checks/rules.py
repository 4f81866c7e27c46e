"""The rules that judge more than values: a result's layout, its aliasing and its statistics."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from ..dispatch import Arguments
from ..gradients import as_tuple
from ..recipes.base import shares_memory
from ..recipes.strides import significant_strides
from .compare import check_form, ensure
from .expected import Expected

_SIGMAS = 6
_LONG_ENOUGH = 1000  # for a pattern in a mask to show


def check_layout(label: str, actual: Any, expected: Expected) -> None:
    check_form(label, actual, expected.value)
    ensure(actual.stride() == expected.strides, f"{label}: got strides {actual.stride()}, expected {expected.strides}")


def check_alias(label: str, actual: torch.Tensor, arguments: Arguments) -> None:
    base = next(item for item in arguments if isinstance(item, torch.Tensor))
    ensure(shares_memory(actual, [base]), f"{label}: the result does not share its first argument's memory")


def check_draws(label: str, mask: torch.Tensor, chance: float) -> None:
    """Each element of `mask` is True with that chance, whatever the others are."""
    flat = mask.cpu().reshape(-1)
    _check_count(f"{label}: True elements in the mask", flat, chance, 1)
    if flat.numel() >= _LONG_ENOUGH:
        agreement = chance**2 + (1 - chance) ** 2
        for lag in (1 << power for power in range(flat.numel().bit_length() - 1)):
            # Each element is in two pairs, which at most triples the variance.
            _check_count(f"{label}: equal elements {lag} apart in the mask", flat[lag:] == flat[:-lag], agreement, 3)


def _check_count(label: str, events: torch.Tensor, chance: float, inflation: int) -> None:
    found, mean = int(events.sum()), events.numel() * chance
    deviation = math.sqrt(inflation * mean * max(1 - chance, 0))
    allowed = _SIGMAS * deviation + 3 if deviation else 0  # a short mask's tails are heavier than normal ones
    ensure(abs(found - mean) <= allowed, f"{label}: got {found}, expected {mean:.0f} ± {allowed:.0f}")


@dataclass(frozen=True)
class Traits:
    """What a caller can see of one result, besides its values."""

    strides: tuple[int, ...]
    is_argument: tuple[int, ...]
    shares_memory_with: tuple[int, ...]
    requires_grad: bool
    versions_added: tuple[int, ...]


def versions_of(arguments: Arguments) -> list[int]:
    return [item._version for item in arguments if isinstance(item, torch.Tensor)]


def traits_of(results: Any, arguments: Arguments, versions_before: list[int]) -> list[Traits]:
    tensors = {index: item for index, item in enumerate(arguments) if isinstance(item, torch.Tensor)}
    added = tuple(after - before for after, before in zip(versions_of(arguments), versions_before, strict=True))
    return [
        Traits(
            significant_strides(result.shape, result.stride()),
            tuple(index for index, tensor in tensors.items() if result is tensor),
            tuple(index for index, tensor in tensors.items() if shares_memory(result, [tensor])),
            result.requires_grad,
            added,
        )
        for result in as_tuple(results)
        if isinstance(result, torch.Tensor)
    ]
