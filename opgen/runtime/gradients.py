"""Autograd for a kernel whose results have no history of their own."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .dispatch import Arguments, are_plain, in_forward_mode, is_intercepted, run_inside
from .target import Unsupported

if TYPE_CHECKING:
    from .backends import Backend
    from .operator import Operator

Gradients = Sequence[torch.Tensor | None]
_PRINTED = ("triton", "torch", "ascendc")


def as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else () if results is None else (results,)


def unpacked(results: Sequence[torch.Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def generated_backward(backend: "Backend | None") -> bool:
    """Whether its backward is printed from the formula's derivative."""
    return backend is not None and backend.backward is not None and backend.TARGET.kernel in _PRINTED


class Passes(NamedTuple):
    forward: Callable[..., Any]
    backward: Callable[..., Gradients] | None
    takes_none: bool  # for the gradient of an output that is not used; otherwise it gets zeros
    unread: Collection[int]  # the positions of the tensors whose values it does not read
    is_bare: bool = False  # whether they run a kernel with no dispatcher between, and so on plain tensors

    def saving(self) -> "Passes":
        """For one call, with a dict that the forward fills for the backward."""
        saved: dict[int, torch.Tensor] = {}
        forward, backward = self.forward, self.backward
        assert backward
        return self._replace(forward=lambda *rest: forward(*rest, saved), backward=lambda *rest: backward(*rest, saved))


class KernelFunction(torch.autograd.Function):
    # `setup_context` would cost 16 µs more a call, and only function transforms need it, which never get here.
    @staticmethod
    def forward(context: Any, operator: "Operator", passes: Passes, *arguments: Any) -> Any:
        results = run_inside(passes.forward, arguments)
        context.set_materialize_grads(False)  # zeros times an infinite slope are NaN
        kept, saved = list(arguments), operator.tensor_positions
        if passes.unread:
            saved = [position for position in saved if position not in passes.unread]
            # A tensor whose values the backward never reads may change before then, so its version is not checked.
            for position in passes.unread:
                kept[position] = None if kept[position] is None else kept[position].detach()
        context.save_for_backward(*[arguments[position] for position in saved])
        for position in saved:
            kept[position] = None
        forms = None
        if type(results) is tuple and not passes.takes_none:
            forms = [None if item is None else (item.shape, item.dtype) for item in results]
        is_plain = passes.is_bare or are_plain(arguments)
        context.call = _Call(operator, passes.backward, passes.is_bare, is_plain, kept, saved, forms)
        if operator.recipe.reach:
            outputs = as_tuple(results)
            constant = operator.recipe.constant_outputs(_needs(operator, context), len(outputs))
            context.mark_non_differentiable(*[outputs[place] for place in constant if outputs[place] is not None])
        return results

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = context.call
        operator, arguments = call.operator, [*call.kept]
        for position, tensor in zip(call.saved, context.saved_tensors, strict=True):
            arguments[position] = tensor
        needs = _needs(operator, context)
        needs = operator.recipe.wanted(needs, incoming) if operator.recipe.reach else needs
        found: list[torch.Tensor | None] = [None] * (2 + len(arguments))
        if True in needs and (incoming[0] is not None or any(grad is not None for grad in incoming)):
            gradients = _fused(call, needs, incoming, arguments) or recompute(operator, needs, incoming, (*arguments,))
            for place, position in enumerate(operator.tensor_positions):
                found[2 + position] = gradients[place] if needs[place] else None
        return tuple(found)


# `Function.apply` first looks for a transform and its leftovers, which plain tensors rule out.
apply_to_plain = super(torch.autograd.Function, KernelFunction).apply


@dataclass(slots=True)
class _Call:
    """What the backward keeps. The forward is not among it, since that may hold tensors."""

    operator: "Operator"
    backward: Callable[..., Gradients] | None
    is_bare: bool
    is_plain: bool
    kept: Sequence[Any]  # the arguments, with None for those that autograd saves
    saved: Sequence[int]
    forms: Sequence[tuple[torch.Size, torch.dtype] | None] | None  # of the outputs, if zeros may be needed


def _needs(operator: "Operator", context: Any) -> tuple[bool, ...]:
    needs = context.needs_input_grad
    return tuple([needs[2 + position] for position in operator.tensor_positions])


def _with_zeros(incoming: Arguments, forms: Sequence[Any]) -> Arguments:
    like = next(grad for grad in incoming if grad is not None)
    pairs = zip(incoming, forms, strict=True)
    return tuple(like.new_zeros(form[0], dtype=form[1]) if grad is None and form else grad for grad, form in pairs)


def _fused(call: _Call, needs: Sequence[bool], incoming: Arguments, arguments: Sequence[Any]) -> Gradients | None:
    if call.backward is None or (call.is_plain and not are_plain(incoming)):
        return None
    if is_intercepted() if call.is_bare else in_forward_mode():
        return None
    # A kernel's gradient has no history either, so a second derivative goes through torch's own operators. But a chip
    # may refuse the native backward of an override, so a linear one is tried first: it shows whether it lost history.
    operator, needs_history = call.operator, torch.is_grad_enabled()
    if needs_history and not (operator.recipe.is_linear and operator.overload.namespace == "aten"):
        return None
    try:
        given = _with_zeros(incoming, call.forms) if call.forms else incoming
        gradients: Gradients = run_inside(call.backward, (needs, *given, *arguments))
    except Unsupported:
        return None
    if needs_history and any(grad is not None and grad.requires_grad for grad in incoming):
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
        results = operator.outputs(*values)
    pairs = [
        (result, grad)
        for result, grad in zip(results, incoming, strict=True)
        if grad is not None and result.requires_grad
    ]
    if not pairs:
        return [None] * len(needs)
    outputs, grads = zip(*pairs, strict=True)
    inputs = [values[position] for position in positions]
    found = iter(torch.autograd.grad(outputs, inputs, grads, create_graph=keep_history, allow_unused=True))
    return [next(found) if needed else None for needed in needs]
