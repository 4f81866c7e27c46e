"""The steps of ATen's composite, in its order, so that rounding, random draws and errors are the same."""

import math

import torch


def sdpa_math_reference(
    query,
    key,
    value,
    attn_mask=None,
    dropout_p=0.0,
    is_causal=False,
    dropout_mask=None,
    *,
    scale=None,
    enable_gqa=False,
):
    dtype = query.dtype
    query, key, value = (tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in (query, key, value))
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    root = math.sqrt(abs(scale))  # half on each side, so that the product does not overflow
    if enable_gqa and not query.shape[-3] == key.shape[-3] == value.shape[-3]:
        key, value = (tensor.repeat_interleave(query.shape[-3] // tensor.shape[-3], -3) for tensor in (key, value))
    scores = (query * (-root if scale < 0 else root)) @ (key.mT * root)
    if is_causal:
        attn_mask = scores.new_full(scores.shape[-2:], -math.inf).triu(1)
    if attn_mask is not None:
        scores.add_(attn_mask)
    weights = torch.ops.aten._safe_softmax(scores, -1)  # a row with nothing to attend to gives zeros
    if dropout_p > 0 and dropout_mask is not None:
        # A given mask scales the values and leaves the weights that are returned unscaled.
        weights, value = weights.masked_fill(dropout_mask.logical_not(), 0), value * (1 / (1 - dropout_p))
    elif dropout_p > 0:
        weights = torch.dropout(weights, dropout_p, True)
    return (weights @ value).to(dtype), weights.to(dtype)


def supports(
    query,
    key,
    value,
    attn_mask=None,
    dropout_p=0.0,
    is_causal=False,
    dropout_mask=None,
    *,
    scale=None,
    enable_gqa=False,
):
    tensors = (query, key, value)
    if any(tensor.dtype != query.dtype or tensor.dim() < 2 + enable_gqa or not tensor.numel() for tensor in tensors):
        return False
    if enable_gqa and any(query.shape[-3] % tensor.shape[-3] for tensor in tensors):
        return False
    if torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed():
        return False
    return query.is_floating_point() and dropout_p < 1 and not (is_causal and attn_mask is not None)
