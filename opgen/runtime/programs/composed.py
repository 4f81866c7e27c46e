"""What a kernel of torch's operators calls. Each value has a dimension for every axis of its program."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from ..gradients import unpacked
from .call import Call, describe
from .dtypes import limit
from .frame import Frame, backward_frame, forward_frame, scalar_on

_EXACT_BYTES = 1024


def wide_dtype(call: Call) -> torch.dtype:
    """Float32, unless the call's outputs are wider."""
    outputs = [*call.results, *(call.arguments[index] for index in call.written)]
    return torch.float64 if any(item and item.dtype == torch.float64 for item in outputs) else torch.float32


def forward(call: Call) -> Frame:
    if "composed" not in call.plans:
        call.plans["composed"] = forward_frame(call, _as_it_is)
    return call.plans["composed"]  # type: ignore[no-any-return]


def backward(call: Call, needs: Sequence[bool], incoming: Sequence[Any]) -> Frame:
    if (key := (tuple(needs), describe(incoming))) not in call.plans:
        call.plans[key] = backward_frame(call, _as_it_is, *key)
    return call.plans[key]  # type: ignore[no-any-return]


def results(frame: Frame, values: Sequence[Any]) -> Any:
    return unpacked(frame.finish(values))


def _as_it_is(dtype: torch.dtype) -> torch.dtype:
    return dtype


def converted(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """What a call stretches is converted once, and not once for each copy."""
    if values.dtype == dtype or 0 not in values.stride():
        return values.to(dtype)
    sizes = [min(size, 1) if stride == 0 else size for size, stride in zip(values.shape, values.stride(), strict=True)]
    return values.as_strided(sizes, values.stride()).to(dtype).expand(values.shape)


def number(value: float, dtype: torch.dtype, frame: Frame) -> torch.Tensor:
    """`torch.full` refuses one that the dtype cannot hold, where a kernel takes it as infinity or wraps it."""
    exact = torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None, device="cpu")
    return scalar_on(frame.device, exact.to(dtype))


def positions(size: int, place: int, rank: int, frame: Frame) -> torch.Tensor:
    return torch.arange(size, device=frame.device).view([size if at == place else 1 for at in range(rank)])


def product(left: torch.Tensor, right: torch.Tensor, summed: Sequence[int]) -> torch.Tensor:
    """The sum of `left * right` along those dimensions, which it keeps."""
    if not left.is_floating_point():  # few devices multiply integers, and float32 holds such a sum of bytes exactly
        pairs = zip(*(item.float().split(_EXACT_BYTES, summed[0]) for item in (left, right)), strict=True)
        return reduce(torch.add, (product(first, second, summed).int() for first, second in pairs))
    wide, every = torch.promote_types(left.dtype, torch.float32), list(range(left.dim()))
    with torch._C._DisableAutocast():
        total = torch.einsum(left.to(wide), every, right.to(wide), every, [at for at in every if at not in summed])
    return reduce(torch.unsqueeze, summed, total)


def spread(values: torch.Tensor, place: int, size: int, rank: int) -> torch.Tensor:
    values = values.view([1] * rank) if not values.dim() else values
    return values.expand([size if at == place else -1 for at in range(rank)])


def extreme(values: torch.Tensor, place: int, is_largest: bool) -> torch.Tensor:
    if not values.shape[place]:  # torch refuses the maximum of nothing, and `all` of nothing is true
        neutral = limit(values.dtype, "lowest" if is_largest else "highest")
        return torch.full_like(values.sum(place, keepdim=True), neutral, dtype=values.dtype)
    return (values.amax if is_largest else values.amin)(place, keepdim=True)


def top(values: torch.Tensor, along: int, place: int, count: int, is_largest: bool) -> torch.Tensor:
    order = values.sort(dim=along, descending=is_largest, stable=True).indices
    return order.narrow(along, 0, count).transpose(along, place)


def pick(table: torch.Tensor, *indices: Any) -> torch.Tensor:
    """A place outside the table gives anything."""
    tensors = [torch.as_tensor(index, device=table.device).long() for index in indices]
    if not table.numel():
        return table.new_zeros(torch.broadcast_shapes(*(index.shape for index in tensors)))
    return _bytes(table)[
        tuple(index.clamp(0, size - 1) for index, size in zip(tensors, table.shape, strict=True))
    ].view(table.dtype)


def pick_rows(table: torch.Tensor, index: torch.Tensor, rank: int) -> torch.Tensor:
    """`pick` along the first dimension alone. The table's others are the last of the result's."""
    outer = index.shape[: rank - table.dim() + 1] if index.dim() else [1] * (rank - table.dim() + 1)
    if not len(table):
        return table.new_zeros((*outer, *table.shape[1:]))
    return table.index_select(0, index.reshape(-1).clamp(0, len(table) - 1)).view((*outer, *table.shape[1:]))


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Few of torch's operators take float8."""
    return tensor.view(torch.uint8) if tensor.is_floating_point() and tensor.itemsize == 1 else tensor


def put(table: torch.Tensor, indices: Sequence[Any], values: torch.Tensor, mask: torch.Tensor | bool = True) -> None:
    """A place outside the table is skipped."""
    tensors = [torch.as_tensor(index, device=table.device).long() for index in indices]
    for index, size in zip(tensors, table.shape, strict=True):
        if not (is_inside := (index >= 0) & (index < size)).all():
            mask = mask & is_inside
    *tensors, values = _selected(torch.as_tensor(mask), [*tensors, _bytes(values.to(table.dtype))])
    _bytes(table).index_put_(tuple(tensors), values)


def _selected(mask: torch.Tensor, tensors: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
    """Their elements where it holds, in one shape. Whole slices are far quicker to pick than single elements."""
    varying = [place - mask.dim() for place, size in enumerate(mask.shape) if size != 1]
    if mask.numel() and mask.all():
        return list(torch.broadcast_tensors(*tensors))
    if len(varying) == 1 and len(kept := mask.flatten().nonzero()[:, 0]):
        place = varying[0]
        cut = [
            item.index_select(place, kept) if item.dim() >= -place and item.shape[place] > 1 else item
            for item in tensors
        ]
        return list(torch.broadcast_tensors(*cut))
    mask, *tensors = torch.broadcast_tensors(mask, *tensors)
    return [item[mask] for item in tensors]


def require(condition: torch.Tensor) -> None:
    if not condition.all():
        raise IndexError("index out of range in self")  # as ATen words it


def add_rows(
    table: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, rank: int, accumulates: bool, averages: bool
) -> None:
    outer, row = table.shape[: table.dim() - rank], table.shape[table.dim() - rank :]
    dtype = torch.promote_types(values.dtype, torch.float32) if table.is_floating_point() else table.dtype
    keys, values = keys.reshape(-1), values.reshape(keys.numel(), *row)
    rows, groups, counts = keys.unique(return_inverse=True, return_counts=True)
    totals = values.new_zeros((len(rows), *row), dtype=dtype).index_add_(0, groups, values.to(dtype))
    totals = totals / counts.view(-1, *[1] * rank) if averages else totals
    kept = (rows >= 0) & (rows < math.prod(outer))
    places = torch.unravel_index(rows[kept], outer) if len(outer) > 1 else (rows[kept],)
    table = table if outer else table[None]
    if not accumulates:
        table.zero_()
    table[places] = (totals[kept] + table[places]).to(table.dtype)


def gelu(values: torch.Tensor, approximate: str) -> torch.Tensor:
    """On the CPU, torch's gives rubbish for a tensor of six dimensions or more."""
    return torch.nn.functional.gelu(values.reshape(-1), approximate=approximate).view(values.shape)


def exact_divide(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return left / right if left.is_floating_point() else left // right


def safe_divisor(values: torch.Tensor) -> torch.Tensor:
    """A kernel divides by zero in silence, and often in an element that nothing chooses."""
    return values if values.is_floating_point() else values.where(values != 0, 1)


def random_bits(shape: Sequence[int], frame: Frame) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.int32, device=frame.device).random_()
