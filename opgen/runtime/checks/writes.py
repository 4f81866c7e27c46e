"""Which elements of its arguments an operator writes. A tolerance would hide damage to the rest of a cache."""

import math
from collections.abc import Iterator

import torch

from ..dispatch import Arguments
from ..operator import Operator
from .compare import ensure
from .expected import is_floating

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def untouched(operator: Operator, arguments: Arguments) -> Iterator[tuple[int, torch.Tensor]]:
    """For each floating-point argument that is written, its position and a mask of what the reference leaves alone."""
    positions = [position for position in operator.written if is_floating(arguments[position])]
    marked = tuple(_marked(item) if at in positions else item for at, item in enumerate(arguments))
    runs = [(before, operator.with_copies(before)) for before in (arguments, marked)]
    try:
        for _, after in runs if positions else ():
            operator.reference(*after)
    except (RuntimeError, IndexError, ValueError):
        return  # it needs real values in what it writes
    for position in positions:
        first, second = (_bits(before[position]) == _bits(after[position]) for before, after in runs)
        yield position, first & second


def check_untouched(label: str, operator: Operator, before: Arguments, after: Arguments) -> None:
    for position, mask in untouched(operator, before):
        changed = int((_bits(before[position]) != _bits(after[position].cpu()))[mask].sum())
        name = operator.schema.arguments[position].name
        ensure(
            not changed, f"{label}: the kernel changed {changed} elements of `{name}` that the reference leaves alone"
        )


def traffic(operator: Operator, arguments: Arguments, results: list[torch.Tensor]) -> int:
    """The bytes that a call moves. Of a tensor that is written in part, as a cache is, only that part counts."""
    total = operator.recipe.traffic(arguments, results)
    if operator.overload.namespace == "aten":
        return total
    for position, mask in untouched(operator, arguments):
        tensor = arguments[position]
        if mask.any():
            total -= int(mask.sum()) * tensor.itemsize
        else:
            total += tensor.nbytes  # it is read as well
    return total


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(_INTEGERS[tensor.itemsize])


def _marked(tensor: torch.Tensor) -> torch.Tensor:
    """Signalling NaNs, whose bits no arithmetic preserves. Float8 has none, and gets other signs."""
    if tensor.itemsize == 1:
        return (_bits(tensor) ^ -128).view(tensor.dtype)
    return (_bits(torch.full_like(tensor, math.inf)) + 1).view(tensor.dtype)
