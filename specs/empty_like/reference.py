"""Strides from a tensor that has no memory, since a vendor's `empty_like` may lose those of a transposed one."""

import torch


def empty_like_reference(self, *, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
    strides = torch.empty_like(self, device="meta", memory_format=memory_format).stride()
    return torch.empty_strided(self.shape, strides, dtype=dtype or self.dtype, device=self.device)


def supports(self, *, dtype=None, layout=None, device=None, pin_memory=None, memory_format=None):
    is_quantized = str(dtype).startswith("torch.q")
    return layout in (None, torch.strided) and device in (None, self.device) and not pin_memory and not is_quantized
