"""Attention as it is defined, in float32 at least."""

import math

import torch


def sdpa_reference(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    dtype = query.dtype
    query, key, value = (tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in (query, key, value))
    if enable_gqa:
        key, value = (tensor.repeat_interleave(query.shape[-3] // tensor.shape[-3], -3) for tensor in (key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = scores.new_ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores + (torch.where(attn_mask, 0.0, -math.inf) if attn_mask.dtype == torch.bool else attn_mask)
    is_blind = scores.isneginf().all(-1, keepdim=True)  # a row with nothing to attend to gives zeros
    weights = scores.masked_fill(is_blind, 0).softmax(-1).masked_fill(is_blind, 0)
    return (torch.nn.functional.dropout(weights, dropout_p) @ value).to(dtype)


def supports(query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False):
    """Calls that are valid, have elements, draw nothing and broadcast only their mask."""
    if dropout_p or not query.is_floating_point() or query.dim() < (3 if enable_gqa else 2) or not query.numel():
        return False
    for tensor in (key, value):
        if (tensor.dtype, tensor.dim(), tensor.shape[:-3]) != (query.dtype, query.dim(), query.shape[:-3]):
            return False
        if not tensor.numel():
            return False
        if query.shape[-3] % tensor.shape[-3] if enable_gqa else query.shape[:-2] != tensor.shape[:-2]:
            return False
    if key.shape[-1] != query.shape[-1] or key.shape[-2] != value.shape[-2]:
        return False
    if attn_mask is None:
        return True
    if is_causal or attn_mask.dtype not in (torch.bool, torch.float32, query.dtype):
        return False
    pairs = zip(reversed(attn_mask.shape), reversed((*query.shape[:-1], key.shape[-2])), strict=False)
    return 2 <= attn_mask.dim() <= query.dim() and all(size in (1, wanted) for size, wanted in pairs)
