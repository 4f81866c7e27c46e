"""The tensors that an overload writes its results to: `self`, or those given as `out`."""

from collections.abc import Iterable, Sequence

import torch

from ..dispatch import is_alias_of
from ..overlap import require_apart
from ..programs.call import describe
from ..rehearsal import Form
from ..target import Unsupported


def require_own_memory(destination: torch.Tensor, inputs: Iterable[object], may_be_one: bool) -> None:
    """With `may_be_one`, an input may be the destination itself. Other overlaps are left to the native kernel."""
    for item in inputs:
        if item is destination and may_be_one:
            continue
        if isinstance(item, torch.Tensor) and is_alias_of(item, destination):
            if item is destination:
                raise Unsupported("a result is written over an argument")
            is_same = item.data_ptr() == destination.data_ptr() and len(set(describe((item, destination)))) == 1
            if not (may_be_one and is_same):
                require_apart((destination, item), (0,))


def make_room(destination: torch.Tensor, form: Form) -> None:
    """An `out` without elements takes the result's shape and layout."""
    if destination.shape != form.shape:
        destination.resize_(form.shape).as_strided_(form.shape, form.strides)


def require_device(tensors: Sequence[torch.Tensor], device: torch.device) -> None:
    if others := [item.device for item in tensors if item.device != device]:
        raise Unsupported(f"the tensors are on two devices, {device} and {others[0]}")
