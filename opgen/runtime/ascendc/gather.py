"""A gather's call of its CANN operator."""

import torch

from ..recipes.gather import require
from ..target import Target
from .built import Built


class GatherOperator:
    def __init__(self, forward: Built) -> None:
        self._forward = forward

    def forward(self, target: Target, table: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        require(target, table, indices)
        out = table.new_empty((*indices.shape, table.shape[1]))
        if out.numel():
            inputs = [table.contiguous(), indices.contiguous().view(-1)]
            self._forward(target, inputs, [], [out.view(-1, table.shape[1])])
        return out
