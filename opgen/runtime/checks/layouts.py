"""The ways in which a tensor can lie in memory."""

import math

import torch

from ..recipes.strides import Shape, dense_strides, reach

_PADDING = 3
_REPEATED_DIMENSION = {"expanded": 0, "expanded_rows": -2, "expanded_columns": -1}


def is_repeating(layout: str | None) -> bool:
    return layout in _REPEATED_DIMENSION


def repeated(values: torch.Tensor, layout: str | None) -> torch.Tensor:
    """What the layout can hold. For an expanded one, that is its first slice, over and over."""
    return _stored(values, layout).expand_as(values).contiguous() if is_repeating(layout) else values


def place(values: torch.Tensor, layout: str | None, device: torch.device) -> torch.Tensor:
    """A copy on the device. Gaps between its elements hold NaN, which shows if a kernel reads them."""
    shape = tuple(values.shape)
    if not shape or not values.numel():
        return values.to(device, copy=True)
    stored = _stored(values, layout)
    strides, offset, after = _geometry(shape, layout)
    length = offset + reach(stored.shape, strides) + 1 + after
    storage = torch.full((length,), math.nan if values.is_floating_point() else 1, dtype=values.dtype)
    storage.as_strided(stored.shape, strides, offset).copy_(stored)
    return storage.to(device).as_strided(shape, strides, offset).detach()


def _dimension(rank: int, layout: str) -> int:
    return max(_REPEATED_DIMENSION[layout], -rank) % rank


def _stored(values: torch.Tensor, layout: str | None) -> torch.Tensor:
    if layout not in _REPEATED_DIMENSION or not values.dim() or not values.numel():
        return values
    return values.narrow(_dimension(values.dim(), layout), 0, 1)


def _geometry(shape: Shape, layout: str | None) -> tuple[Shape, int, int]:
    """The strides, and the elements of the storage before and after the tensor."""
    rank, dense = len(shape), dense_strides(shape)
    match layout:
        case "transposed":
            return dense_strides(shape, tuple(reversed(range(rank)))), 0, 0
        case "channels_last" if rank > 2:
            return dense_strides(shape, (0, *range(2, rank), 1)), 0, 0
        case "swapped" if rank > 2:  # as heads and positions are in attention
            return dense_strides(shape, (*range(rank - 3), rank - 2, rank - 3, rank - 1)), 0, 0
        case "sliced":
            return tuple(2 * stride for stride in dense), 1, 0
        case "padded":
            return dense_strides((*shape[:-1], shape[-1] + _PADDING)), 0, _PADDING
        case "offset":  # dense, at an address that no vector load can take
            return dense, _PADDING, 0
        case "packed":  # the middle of three tensors in one, as the keys are in a fused projection
            return dense_strides((*shape[:-1], 3 * shape[-1])), shape[-1], shape[-1]
        case "spaced":  # no two dimensions merge
            strides = dense_strides([size + 1 for size in shape])
            return strides, strides[0], 0
        case str() if layout in _REPEATED_DIMENSION:
            dimension = _dimension(rank, layout)
            strides = dense_strides([1 if index == dimension else size for index, size in enumerate(shape)])
            return (*strides[:dimension], 0, *strides[dimension + 1 :]), 0, 0
    return dense, 0, 0
