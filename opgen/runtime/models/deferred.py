"""Logits that are computed only if something other than the loss asks for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

# What needs no values. FSDP asks for the base of every output, and registers a hook on it.
_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "requires_grad", "is_cuda", "is_cpu", "is_nested", "_base")
_METHODS = ("size", "dim", "numel", "is_floating_point", "__len__", "register_hook")
_QUERIES = {getattr(torch.Tensor, name).__get__ for name in _PROPERTIES} | {
    getattr(torch.Tensor, name) for name in _METHODS
}


@dataclass
class Factors:
    hidden: torch.Tensor
    weight: torch.Tensor

    def outlast_the_step(self) -> None:
        """A script may read the logits after the weight has been changed or freed. The copy goes when they do."""
        if self.weight.is_leaf or self.weight._is_view():  # and so not autocast's copy
            self.weight = self.weight.detach().clone()


class Deferred(torch.Tensor):
    """To its users it is `linear(hidden, weight)`, with that gradient."""

    factors: Factors
    value: torch.Tensor | None = None  # once something has asked for it

    @staticmethod
    def of(factors: Factors) -> "Deferred":
        logits: Deferred = _Product.apply(factors, factors.hidden, factors.weight)
        return logits

    def computed(self) -> torch.Tensor:
        if self.value is None:
            with torch.inference_mode(False), torch.enable_grad(), torch.autocast(self.device.type, enabled=False):
                self.value = _Value.apply(self)
        return self.value

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if function in _QUERIES:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
        if function is torch.Tensor.float and args[0].value is None:  # as accelerate asks of every output
            return args[0] if args[0].dtype == torch.float32 else _Widened.apply(args[0])
        args, kwargs = tree_map_only(cls, cls.computed, (args, kwargs or {}))
        return function(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        args, kwargs = tree_map_only(cls, lambda item: item.computed().detach(), (args, kwargs or {}))
        return function(*args, **kwargs)


def _without_values(factors: Factors, dtype: torch.dtype) -> Deferred:
    shape = (*factors.hidden.shape[:-1], len(factors.weight))
    logits: Deferred = torch.Tensor._make_wrapper_subclass(Deferred, shape, dtype=dtype, device=factors.hidden.device)
    logits.factors = factors
    return logits


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, factors: Factors, hidden: torch.Tensor, weight: torch.Tensor) -> Deferred:
        context.save_for_backward(hidden, weight)
        context.set_materialize_grads(False)
        return _without_values(factors, hidden.dtype)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        if grad is None:
            return None, None, None
        (hidden, weight), (_, *needs) = context.saved_tensors, context.needs_input_grad
        return (
            None,
            grad @ weight if needs[0] else None,
            grad.flatten(0, -2).t() @ hidden.flatten(0, -2) if needs[1] else None,
        )


class _Same(torch.autograd.Function):
    """The logits in another form. Autograd converts the gradient's dtype."""

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> torch.Tensor:
        return grad


class _Widened(_Same):
    @staticmethod
    def forward(context: Any, logits: Deferred) -> Deferred:
        return _without_values(logits.factors, torch.float32)


class _Value(_Same):
    @staticmethod
    def forward(context: Any, logits: Deferred) -> torch.Tensor:
        # A view could not be changed in place.
        return torch.nn.functional.linear(logits.factors.hidden, logits.factors.weight).to(logits.dtype).detach()
