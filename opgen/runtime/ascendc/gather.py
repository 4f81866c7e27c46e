"""A gather's call of its CANN operator."""

import torch

from ..recipes.gather import require
from ..target import Target, Unfused
from .built import Built


class GatherOperator:
    def __init__(self, forward: Built, wraps: bool = False) -> None:
        """With `wraps`, a negative index counts from the end."""
        self._forward, self._wraps = forward, wraps

    def forward(self, target: Target, table: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        if table.dtype not in target.dtypes:
            raise Unfused(f"the spec does not list {table.dtype} for {target.platform}")
        indices = indices.to(table.device, torch.int32 if indices.dtype == torch.int32 else torch.int64)
        if self._wraps:
            indices = torch.where(indices < 0, indices + len(table), indices)
        require(target, table, indices)
        out = table.new_empty((*indices.shape, table.shape[1]))
        if out.numel():
            inputs = [table.contiguous(), indices.contiguous().view(-1)]
            self._forward(target, inputs, [], [out.view(-1, table.shape[1])])
        return out
