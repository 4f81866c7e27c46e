"""Autograd for a kernel whose results have no history of their own."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .dispatch import Arguments, are_plain, run_inside
from .target import Unsupported

if TYPE_CHECKING:
    from .operator import Operator

Gradients = Sequence[torch.Tensor | None]


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else (results,)


class KernelFunction(torch.autograd.Function):
    # `setup_context` would cost 16 µs more a call, and only function transforms need it, which never get here.
    @staticmethod
    def forward(
        context: Any,
        operator: "Operator",
        forward: Callable[..., Any],
        backward: Callable[..., Gradients] | None,
        *arguments: Any,
    ) -> Any:
        results = run_inside(forward, arguments)
        context.operator, context.backward, context.plain = operator, backward, are_plain(arguments)
        context.arguments = list(arguments)
        context.positions = [index for index in operator.tensor_positions if index not in operator.recipe.unread]
        for position in operator.tensor_positions:
            # A tensor whose values the backward never reads may change before then, so its version is not checked.
            context.arguments[position] = None if position in context.positions else arguments[position].detach()
        context.save_for_backward(*(arguments[position] for position in context.positions))
        return results

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        operator: Operator = context.operator
        arguments = list(context.arguments)
        for position, tensor in zip(context.positions, context.saved_tensors, strict=True):
            arguments[position] = tensor
        needs = tuple(context.needs_input_grad[3 + position] for position in operator.tensor_positions)
        fused = _fused(context, needs, incoming, arguments)
        gradients = fused or recompute(operator, needs, incoming, tuple(arguments))
        by_position = dict(zip(operator.tensor_positions, gradients, strict=True))
        return (None, None, None, *(by_position.get(position) for position in range(len(arguments))))


def _fused(context: Any, needs: Sequence[bool], incoming: Arguments, arguments: Sequence[Any]) -> Gradients | None:
    if context.backward is None or (context.plain and not are_plain(incoming)):
        return None
    # A kernel's gradient has no history either, so a second derivative goes through torch's own operators. But a chip
    # may refuse the native backward of an override, so a linear one is tried first: it shows whether it lost history.
    operator, needs_history = context.operator, torch.is_grad_enabled()
    if needs_history and not (operator.recipe.is_linear and operator.overload.namespace == "aten"):
        return None
    try:
        gradients: Gradients = run_inside(context.backward, (needs, *incoming, *arguments))
    except Unsupported:
        return None
    if needs_history and any(grad.requires_grad for grad in incoming):
        return gradients if all(item is None or item.requires_grad for item in gradients) else None
    return gradients


def recompute(operator: "Operator", needs: Sequence[bool], incoming: Arguments, arguments: Arguments) -> Gradients:
    """The gradients that autograd finds by running the operator again, composed from torch's operators."""
    keep_history = torch.is_grad_enabled()
    values = list(arguments)
    positions = [position for position, needed in zip(operator.tensor_positions, needs, strict=True) if needed]
    with torch.enable_grad():
        for position in positions:
            tensor = values[position]
            # An alias for each position, or a tensor that is passed twice would get both shares twice.
            attached = keep_history and tensor.requires_grad
            values[position] = tensor.view_as(tensor) if attached else tensor.detach().requires_grad_()
        results = as_tuple(operator.composed(*values))
    pairs = [(result, grad) for result, grad in zip(results, incoming, strict=True) if result.requires_grad]
    if not pairs:
        return [None] * len(needs)
    outputs, grads = zip(*pairs, strict=True)
    inputs = [values[position] for position in positions]
    found = iter(torch.autograd.grad(outputs, inputs, grads, create_graph=keep_history, allow_unused=True))
    return [next(found) if needed else None for needed in needs]
