"""Strides from a tensor that has no memory."""

import torch


def empty_reference(size, *, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
    strides = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return torch.empty_strided(size, strides, dtype=dtype, device=device)


def supports(size, *, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
    is_quantized = str(dtype).startswith("torch.q")
    return layout in (None, torch.strided) and not pin_memory and not is_quantized and min(size, default=0) >= 0
