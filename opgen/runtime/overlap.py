"""Whether the tensors that a kernel writes have their memory to themselves."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

import torch

from .dispatch import is_alias_of
from .recipes.strides import Shape, reach
from .sizes import known
from .target import Unfused

_Layout = tuple[Shape, Shape, int, int]  # sizes, strides, offset, and the bytes of an element


def require_apart(arguments: Sequence[Any], written: Sequence[int]) -> None:
    """A kernel reads and writes in any order, so shared memory needs torch to run the statements in turn."""
    tensors = [item for item in arguments if isinstance(item, torch.Tensor)]
    for index in written:
        if not isinstance(tensor := arguments[index], torch.Tensor):
            continue
        if not tensor.is_contiguous() and repeats(tensor.shape, tensor.stride()):
            raise Unfused("elements of a tensor that is written share memory")
        if sum(map(is_alias_of, tensors, repeat(tensor))) > 1:
            _require_apart_from(tensor, (*arguments[:index], *arguments[index + 1 :]))


def _require_apart_from(tensor: torch.Tensor, others: Sequence[Any]) -> None:
    for other in others:
        if isinstance(other, torch.Tensor) and is_alias_of(tensor, other):
            are_apart = _are_apart_cached if type(tensor) is type(other) is torch.Tensor else _are_apart
            if not are_apart(_layout(tensor), _layout(other)):
                raise Unfused("a tensor that is written shares memory with another argument")


def repeats(shape: Shape, strides: Shape) -> bool:
    return any(known(stride == 0) and known(size > 1) for size, stride in zip(shape, strides, strict=True))


def _layout(tensor: torch.Tensor) -> _Layout:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.itemsize  # type: ignore[return-value]


def _are_apart(first: _Layout, second: _Layout) -> bool:
    """One lies after the other, or does so in each row of some pitch, as the parts of a fused projection do."""
    if any(known(size == 0) for size in (*first[0], *second[0])):
        return True
    ahead = second[2] * second[3] - first[2] * first[3]
    if known(ahead >= _extent(first)) or known(-ahead >= _extent(second)):
        return True
    pitches = [stride * first[3] for stride in first[1] if known(stride > 0)]
    return any(
        known(_extent(first, pitch) <= ahead % pitch) and known(ahead % pitch + _extent(second, pitch) <= pitch)
        for pitch in pitches
    )


_are_apart_cached = lru_cache(maxsize=1024)(_are_apart)  # symbolic sizes have no hash


def _extent(layout: _Layout, pitch: int | None = None) -> int:
    """The bytes that it spans, without the dimensions that step by whole rows of this pitch."""
    shape, strides, _, width = layout
    steps = [0 if pitch is not None and known(stride * width % pitch == 0) else stride for stride in strides]
    return (reach(shape, steps) + 1) * width
