"""Linear layers that take the same input. Their products add up its gradient, where autograd would launch sums."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import torch

from ..dispatch import in_forward_mode
from ..guards import TENSOR_TYPES
from .linear import bare
from .place import has_saving_hooks

_LINEAR = torch._C._nn.linear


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
        if self._input is None and layer in self._layers and (results := _together(self._layers, x)):
            self._input, self._version, self._ready = x, x._version, dict(zip(self._layers, results, strict=True))
        elif not (layer in self._ready and x is self._input and x._version == self._version and _is_usual()):
            return bare(layer, x)
        return self._ready.pop(layer)


def _is_usual() -> bool:
    """Whether autograd records `F.linear` as the plain product, and nothing else sees it."""
    if not torch.is_grad_enabled() or torch.nn.functional.linear is not _LINEAR or torch._C._is_any_autocast_enabled():
        return False
    return not (torch._C._is_torch_function_mode_enabled() or in_forward_mode() or has_saving_hooks())


def _together(layers: Sequence[Any], x: torch.Tensor) -> Any:
    if not (len(layers) > 1 and type(x) is torch.Tensor and x.requires_grad and _is_usual()):
        return None
    if torch._C._are_functorch_transforms_active() or x.is_nested or not x.is_floating_point():
        return None
    weights = []
    for layer in layers:
        weights.append(weight := layer._parameters["weight"])
        if type(weight) not in TENSOR_TYPES or layer._parameters["bias"] is not None:
            return None
        # A hook would fire even if only another layer's result were used.
        is_hooked = weight._backward_hooks or weight._post_accumulate_grad_hooks
        if is_hooked or weight.dtype is not x.dtype or layer.in_features != layers[0].in_features:
            return None
    return _apply(x, *weights)


class _Projections(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, *weights: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # As torch's own, it keeps the input only for a weight that is trained.
        context.to_save, context.shape = (x if True in context.needs_input_grad[1:] else None, *weights), x.shape
        context.materialize_grads = False
        return tuple(map(_LINEAR, repeat(x), weights))

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        (x, *weights), total, gradients = context.saved_tensors, None, []
        rows, *grads = map(_as_rows, (x, *incoming))
        # FlopCounterMode counts no product in place.
        add = torch.addmm if torch._C._len_torch_dispatch_stack() else torch.Tensor.addmm_
        with torch._C._DisableAutocast():
            for grad, weight, is_needed in zip(grads, weights, context.needs_input_grad[1:], strict=True):
                if grad is not None:
                    total = grad.mm(weight) if total is None else add(total, grad, weight)
                gradients.append(grad.t().mm(rows) if grad is not None and is_needed else None)
        return None if total is None else total.view(context.shape), *gradients


def _as_rows(tensor: torch.Tensor | None) -> Any:
    return None if tensor is None else tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1])


_apply = super(torch.autograd.Function, _Projections).apply  # `Function.apply` would look for a transform again
