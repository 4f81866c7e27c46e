"""An operator as a patched layer calls it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import torch

from ..target import Unsupported

_type_of = cache(attrgetter("type"))  # torch prints a device's type anew each time, which takes microseconds


@dataclass
class Fused:
    """It holds nothing that cannot be copied or pickled, since it becomes part of a model."""

    name: str
    function: Callable[..., Any]
    required: Sequence[str]  # its arguments that have no default
    optional: Sequence[str]
    served: Collection[tuple[str, torch.dtype]]  # the type of a device, and a dtype
    mixes: bool = True  # whether it promotes mixed dtypes as the layer does
    declined: int = 0

    def __call__(self, first: torch.Tensor, *others: Any) -> Any:
        """None if the layer's own code has to run, as after the model has moved to a device that has no kernel."""
        kind = first.device.type if torch.compiler.is_dynamo_compiling() else _type_of(first.device)
        if (kind, first.dtype) in self.served and (self.mixes or _are_like(first, others)):
            try:
                return self.function(first, *others)
            except Unsupported:
                pass
        if not torch.compiler.is_compiling():  # a graph would be compiled again for each count
            self.declined += 1
        return None


def _are_like(first: torch.Tensor, others: Sequence[Any]) -> bool:
    return all(item.dtype == first.dtype for item in others if torch.is_tensor(item) and item.is_floating_point())
