"""Flat memory that just holds the last element, seen through the given strides."""

import torch

_LARGEST = 1 << 58  # beyond it the byte count may overflow, which the native kernel reports in its own words


def _span(size, stride):
    return 0 if 0 in size else 1 + sum((length - 1) * step for length, step in zip(size, stride, strict=True))


def empty_strided_reference(size, stride, *, dtype=None, layout=None, device=None, pin_memory=None):
    memory = torch.empty(_span(size, stride), dtype=dtype, device=device)
    # Untracked, so that the result is no view and has never been changed.
    with torch._C._AutoDispatchBelowADInplaceOrView():
        return memory.as_strided_(size, stride)


def supports(size, stride, *, dtype=None, layout=None, device=None, pin_memory=None):
    if layout not in (None, torch.strided) or pin_memory or len(size) != len(stride):
        return False
    return all(number >= 0 for number in (*size, *stride)) and _span(size, stride) < _LARGEST
