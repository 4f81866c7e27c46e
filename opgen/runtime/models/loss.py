"""The places of a language model's loss: alone, or with the product of its head."""

import inspect
from collections.abc import Callable, Collection
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import nn

from ..guards import TENSOR_TYPES
from .deferred import Deferred, Factors
from .fused import Fused
from .linear import is_linear
from .miniature import Draw
from .place import Place, Swap, names_in_forward, replaced_forward

_CLASSES, _WIDTH = 48, 16  # of a trial
_DEFERRED: ContextVar[list[Factors] | None] = ContextVar("deferred", default=None)  # in a forward that has labels

Mean = Callable[[torch.Tensor, torch.Tensor, int, int], Any]  # from logits, targets, classes and the one to ignore


class CausalLoss(Place):
    """`loss_function`. The operator takes logits of any dtype, targets and the one to ignore, and gives a mean."""

    name = "causal_loss"
    members: Collection[str] = ()

    def is_in(self, layer: Any) -> bool:
        return "loss_function" in names_in_forward(layer) and hasattr(layer, "can_generate") and layer.can_generate()

    def obstacle(self, layer: nn.Module) -> str:
        return "its loss has been replaced already" if "_loss_function" in vars(layer) else ""

    def swap(self, layer: Any, fused: Fused) -> Swap:
        return Swap(layer, "_loss_function", partial(_causal_loss, layer.loss_function, partial(_of_logits, fused)))

    def exercise(self, layer: Any, fused: Fused, draw: Draw) -> Any:
        return _losses(layer, draw.tokens(_CLASSES, (1, 3, 1)))


def _losses(layer: Any, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    labels = torch.tensor([[3, 7, 11], [5, -100, 2]], device="cpu")
    loss = partial(layer.loss_function, logits=logits, labels=labels, vocab_size=_CLASSES)
    return loss(), loss(num_items_in_batch=5)


def _of_logits(fused: Fused, logits: torch.Tensor, targets: torch.Tensor, classes: int, ignored: int) -> Any:
    return fused(logits.reshape(-1, classes), targets, ignored)


def _causal_loss(
    original: Any,
    find_mean: Mean,
    /,
    logits: torch.Tensor,
    labels: torch.Tensor,
    vocab_size: int,
    num_items_in_batch: Any = None,
    ignore_index: int = -100,
    shift_labels: torch.Tensor | None = None,
    **rest: Any,
) -> Any:
    # The labels are shifted instead of the logits, which are never copied.
    shifted = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index) if shift_labels is None else shift_labels
    targets = shifted.reshape(-1).to(logits.device)
    mean = find_mean(logits, targets, vocab_size, ignore_index)
    if mean is None:
        return original(logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels, **rest)
    if num_items_in_batch is None:
        return mean
    # One of several accumulated batches may have no target at all, and then adds 0.
    count = (targets != ignore_index).sum()
    return torch.where(count > 0, mean * count, 0.0) / torch.as_tensor(num_items_in_batch, device=mean.device)


class HeadAndLoss(CausalLoss):
    """In a forward with labels and gradients, `lm_head` defers its product, and the loss takes the two factors.

    The model's own forward runs. If that changes the logits, as a soft cap does, they are computed after all.
    """

    name = "head_and_loss"
    part = "lm_head"
    members = (part,)

    def is_in(self, layer: Any) -> bool:
        head = layer._modules.get(self.part)
        return type(head) is nn.Linear and head.bias is None and super().is_in(layer)

    def obstacle(self, layer: Any) -> str:
        return super().obstacle(layer) or replaced_forward(layer) or replaced_forward(layer.lm_head)

    def swap(self, layer: Any, fused: Fused) -> Swap:
        head = layer.lm_head
        beside = [Swap(layer, "forward", _NoticingLabels(layer)), Swap(head, "forward", partial(_head, head))]
        loss = partial(_causal_loss, layer.loss_function, partial(_of_factors, fused))
        return Swap(layer, "_loss_function", loss, beside)

    def exercise(self, layer: Any, fused: Fused, draw: Draw) -> Any:
        hidden, weight = draw.tokens(_WIDTH, (0.3, 1, 0.3)), draw.parameter(_CLASSES, _WIDTH).to(draw.inputs)
        return _losses(layer, Deferred.of(Factors(hidden, weight)))


class _NoticingLabels:
    def __init__(self, model: nn.Module) -> None:
        self._model = model

    @property
    def __signature__(self) -> inspect.Signature:
        """`generate` and Trainer choose their arguments by it."""
        return inspect.signature(type(self._model).forward.__get__(self._model))

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        model = self._model
        if named.get("labels") is None or not torch.is_grad_enabled() or torch.compiler.is_compiling():
            return type(model).forward(model, *arguments, **named)
        token = _DEFERRED.set(deferred := list[Factors]())
        try:
            outputs = type(model).forward(model, *arguments, **named)
        finally:
            _DEFERRED.reset(token)
        for factors in deferred:
            factors.outlast_the_step()
        return outputs


def _head(head: Any, input: torch.Tensor) -> Any:
    deferred = None if torch.compiler.is_compiling() else _DEFERRED.get()
    if deferred is None or not is_linear(head) or head.bias is not None or torch._C._are_functorch_transforms_active():
        return type(head).forward(head, input)
    if type(input) is not torch.Tensor or type(weight := head.weight) not in TENSOR_TYPES or input.ndim < 2:
        return type(head).forward(head, input)
    if torch.is_autocast_enabled(device := input.device.type) and torch.float64 not in (input.dtype, weight.dtype):
        input, weight = (item.to(torch.get_autocast_dtype(device)) for item in (input, weight))
    deferred.append(factors := Factors(input, weight))
    return Deferred.of(factors)


def _of_factors(fused: Fused, logits: torch.Tensor, targets: torch.Tensor, classes: int, ignored: int) -> Any:
    if type(logits) is not Deferred or logits.value is not None or logits.shape[-1] != classes:
        return None
    return fused(logits.factors.hidden.flatten(0, -2), logits.factors.weight, targets, ignored)
