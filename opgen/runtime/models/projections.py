"""Linear layers that take the same input. Their products add up its gradient, where autograd would launch sums."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import torch

from ..dispatch import in_forward_mode
from ..guards import TENSOR_TYPES
from .linear import bare


def projected(layers: Sequence[Any], x: torch.Tensor) -> Sequence[torch.Tensor]:
    """What each of these bare layers gives."""
    results: Sequence[torch.Tensor] = _together(layers, x) or [bare(layer, x) for layer in layers]
    return results


class Siblings:
    """Stands for `bare` in one forward. The first of these layers to be called computes the others' results too."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._layers = layers
        self._input: torch.Tensor | None = None
        self._ready: dict[Any, torch.Tensor] = {}

    def __call__(self, layer: Any, x: torch.Tensor) -> torch.Tensor:
        if self._input is None and layer in self._layers:
            self._input = x
            self._ready.update(zip(self._layers, _together(self._layers, x) or (), strict=False))
        return self._ready.pop(layer) if layer in self._ready and x is self._input else bare(layer, x)


def _together(layers: Sequence[Any], x: torch.Tensor) -> Any:
    if not (torch.is_grad_enabled() and x.requires_grad and len(layers) > 1) or type(x) is not torch.Tensor:
        return None
    if torch._C._is_any_autocast_enabled() or torch._C._are_functorch_transforms_active() or in_forward_mode():
        return None
    weights = []
    for layer in layers:
        weights.append(weight := layer._parameters["weight"])
        is_alike = layer._parameters["bias"] is None and layer.in_features == layers[0].in_features
        if not is_alike or type(weight) not in TENSOR_TYPES:
            return None
    return _apply(x, *weights) if x.is_floating_point() and not x.is_nested else None


class _Projections(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, *weights: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # As torch's own, it keeps the input only for a weight that is trained.
        context.to_save, context.shape = (x if True in context.needs_input_grad[1:] else None, *weights), x.shape
        context.materialize_grads = False
        return tuple(map(torch.nn.functional.linear, repeat(x), weights))

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        (x, *weights), total, gradients = context.saved_tensors, None, []
        rows, *grads = map(_as_rows, (x, *incoming))
        with torch._C._DisableAutocast():
            for grad, weight, is_needed in zip(grads, weights, context.needs_input_grad[1:], strict=True):
                if grad is not None:
                    total = grad.mm(weight) if total is None else total.addmm_(grad, weight)
                gradients.append(grad.t().mm(rows) if grad is not None and is_needed else None)
        return None if total is None else total.view(context.shape), *gradients


def _as_rows(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])


_apply = super(torch.autograd.Function, _Projections).apply  # `Function.apply` would look for a transform again
