"""Autograd for a kernel whose results have no history of their own."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from .dispatch import Arguments, are_plain, in_forward_mode, is_intercepted, is_watched, never_traced, run_inside
from .guards import Guards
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


class Backward:
    """A kernel's backward, and what is the same for each of its calls."""

    def __init__(
        self,
        operator: "Operator",
        function: Callable[..., Gradients] | None,
        takes_none: bool,
        unread: Collection[int],
        is_bare: bool = False,
        saves: bool = False,
    ) -> None:
        self.operator = operator
        self.function = function
        self.takes_none = takes_none  # for the gradient of an output that is not used; otherwise it gets zeros
        self.unread = unread  # the positions of the tensors whose values it does not read
        self.read = [position for position in operator.tensor_positions if position not in unread]
        self.is_bare = is_bare  # whether it runs a kernel with no dispatcher between, and so on plain tensors
        self.saves = saves  # whether both directions take a last argument: a dict, which one fills for the other
        self._plain = Guards[bool]()  # the incoming gradients that are known to be
        self.flags = [2 + position for position in operator.tensor_positions]  # their places in `needs_input_grad`

    def fused(self, needs: Sequence[bool], incoming: Arguments, kept: Sequence[Any], forms: Any) -> Gradients | None:
        if self.function is None:
            return None
        if not (self.is_bare and not is_watched() and self._plain.find(incoming)) and not self._takes(incoming, kept):
            return None
        # A kernel's gradient has no history either, so a second derivative goes through torch's own operators. But a
        # chip may refuse the native backward of an override, so a linear one is tried first, and shows if it lost any.
        operator, needs_history = self.operator, torch.is_grad_enabled()
        if needs_history and not (operator.recipe.is_linear and operator.overload.namespace == "aten"):
            return None
        try:
            given = _with_zeros(incoming, forms) if forms else incoming
            gradients: Gradients = run_inside(self.function, (needs, *given, *kept))
        except Unsupported:
            return None
        if needs_history and any(grad is not None and grad.requires_grad for grad in incoming):
            return gradients if all(item is None or item.requires_grad for item in gradients) else None
        return gradients

    def _takes(self, incoming: Arguments, kept: Sequence[Any]) -> bool:
        """Whether no subclass, mode or transform would miss what it does."""
        if not self.is_bare:
            return not in_forward_mode() and (are_plain(incoming) or not are_plain(kept))
        if is_intercepted() or not are_plain(incoming):
            return False
        if not is_watched():
            self._plain.add(incoming, None, True)
        return True


class KernelFunction(torch.autograd.Function):
    # `setup_context` would cost 16 µs more a call, and only function transforms need it, which never get here.
    @staticmethod
    def forward(context: Any, forward: Callable[..., Any], backward: Backward, *arguments: Any) -> Any:
        kept = [*arguments, {}] if backward.saves else [*arguments]
        results = run_inside(forward, kept)
        context.materialize_grads = False  # zeros times an infinite slope are NaN
        # A tensor whose values the backward never reads may change before then, so its version is not checked.
        for position in backward.unread:
            kept[position] = None if kept[position] is None else kept[position].detach()
        saved = []
        for position in backward.read:
            saved.append(kept[position])
            kept[position] = None
        context.save_for_backward(*saved)
        forms = None  # of the outputs, if zeros may be needed
        if not backward.takes_none and type(results) is tuple:
            forms = [None if item is None else (item.shape, item.dtype) for item in results]
        needs = tuple(map(context.needs_input_grad.__getitem__, backward.flags))
        context.call = backward, needs, kept, forms  # and not the forward, which may hold tensors
        if (recipe := backward.operator.recipe).reach:
            outputs = as_tuple(results)
            if constant := recipe.constant_outputs(needs, len(outputs)):
                context.mark_non_differentiable(*[outputs[place] for place in constant if outputs[place] is not None])
        return results

    @staticmethod
    @never_traced
    def backward(context: Any, *incoming: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        backward, needs, [*kept], forms = context.call
        operator, found = backward.operator, [None] * (2 + len(kept) - backward.saves)
        for position, tensor in zip(backward.read, context.saved_tensors, strict=True):
            kept[position] = tensor
        needs = operator.recipe.wanted(needs, incoming) if operator.recipe.reach else needs
        if True in needs and (incoming[0] is not None or any(grad is not None for grad in incoming)):
            gradients = backward.fused(needs, incoming, kept, forms)
            gradients = gradients or recompute(operator, needs, incoming, (*kept[: len(found) - 2],))
            for place, needed, gradient in zip(backward.flags, needs, gradients, strict=False):
                found[place] = gradient if needed else None
        return tuple(found)


# `Function.apply` first looks for a transform and its leftovers, which plain tensors rule out.
apply_to_plain = super(torch.autograd.Function, KernelFunction).apply
# Torch's own only chooses between `backward` and `vjp`, on autograd's thread, whose caches are cold.
KernelFunction._backward_cls.apply = KernelFunction.backward  # type: ignore[attr-defined]


def _with_zeros(incoming: Arguments, forms: Sequence[Any]) -> Arguments:
    like = next(grad for grad in incoming if grad is not None)
    pairs = zip(incoming, forms, strict=True)
    return tuple(like.new_zeros(form[0], dtype=form[1]) if grad is None and form else grad for grad, form in pairs)


def recompute(operator: "Operator", needs: Sequence[bool], incoming: Arguments, arguments: Arguments) -> Gradients:
    """The gradients that autograd finds by running the operator again, composed from torch's operators."""
    keep_history = torch.is_grad_enabled()
    values = list(arguments)
    positions = [position for position, needed in zip(operator.tensor_positions, needs, strict=True) if needed]
    # The forward ran outside any transform that is now applied to its backward.
    with torch.enable_grad(), temporarily_clear_interpreter_stack():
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
