"""Beside a tensor that has dimensions, one that has none counts only if its kind of number is wider."""

import torch


def _kind(dtype):
    return dtype.is_complex, dtype.is_floating_point, dtype != torch.bool


def result_type_reference(tensor, other):
    scalar, sized = sorted((tensor, other), key=torch.Tensor.dim)
    if scalar.dim() == 0 < sized.dim() and _kind(scalar.dtype) <= _kind(sized.dtype):
        return sized.dtype
    return torch.promote_types(tensor.dtype, other.dtype)
