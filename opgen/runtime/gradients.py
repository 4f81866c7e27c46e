"""Autograd for a kernel whose results have no history of their own."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from .dispatch import Arguments, are_plain, in_forward_mode, is_intercepted, is_watched, never_traced, run_inside
from .guards import Guards
from .replay import Replay, listening, replay_of
from .target import Unsupported

if TYPE_CHECKING:
    from .backends import Backend
    from .operator import Operator

Gradients = Sequence[torch.Tensor | None]
_PRINTED = ("triton", "torch", "ascendc")
_MOST_REPLAYS = 64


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
        is_planned: bool = False,
        spares: bool = False,
    ) -> None:
        self.operator = operator
        self.function = function
        self.takes_none = takes_none  # for the gradient of an output that is not used; otherwise it gets zeros
        self.unread = unread  # the positions of the tensors whose values it does not read
        self.read = [position for position in operator.tensor_positions if position not in unread]
        self.is_bare = is_bare  # whether it runs a kernel with no dispatcher between, and so on plain tensors
        self.saves = saves  # whether both directions take a last argument: a dict, which one fills for the other
        self.is_planned = is_planned  # whether all that it does is to run one plan
        # With `spares`, it does as well with zeros in any layout, for a tensor that it does not read.
        self.spared = cache(self._spared) if spares else None
        self.replays: dict[torch.Size | None, Replay | None] = {}  # by the shape of the first incoming gradient
        self._plain = Guards[bool]()  # the incoming gradients that are known to be

    def needs(self, flags: Sequence[bool]) -> tuple[bool, ...]:
        """Of each tensor, from `needs_input_grad`."""
        return tuple([flags[2 + position] for position in self.operator.tensor_positions])

    def _spared(self, flags: tuple[bool, ...]) -> list[int]:
        """The places among the saved tensors of those that the gradients which are needed do not read."""
        unread = self.operator.recipe.unread_for(self.needs(flags))
        return [place for place, position in enumerate(self.read) if position in unread]

    def gradients(self, call: Arguments, incoming: Arguments, saved: Arguments) -> Arguments:
        """Of all that `KernelFunction.forward` takes."""
        (flags, others), notes, forms = call
        operator, arguments, needs = self.operator, [*others], self.needs(flags)
        for position, tensor in zip(self.read, saved, strict=True):
            arguments[position] = tensor
        wanted = operator.recipe.wanted(needs, incoming) if operator.recipe.reach else needs
        order = [-1] * (2 + len(arguments))
        if True not in wanted or all(grad is None for grad in incoming):
            return (None,) * len(order)
        for place, position in enumerate(operator.tensor_positions):
            order[2 + position] = place if wanted[place] else -1
        shape = getattr(incoming[0], "shape", None)
        if self.is_planned and len(self.replays) < _MOST_REPLAYS and shape not in self.replays:
            with listening() as runs:
                found = self._fused(wanted, incoming, [*arguments, *notes], forms)
            # -0.0 equals 0.0, and may give other gradients.
            if found and not any(type(item) is float and not item for item in others):
                is_all = len(runs) == 1 and runs[0][2] is found
                parts = incoming + saved, (flags, others), notes, order
                self.replays[shape] = replay_of(*runs[0][:2], *parts) if is_all else None
        else:
            found = self._fused(wanted, incoming, [*arguments, *notes], forms)
        found = found or recompute(operator, wanted, incoming, (*arguments,))
        return tuple([None if place < 0 else found[place] for place in order])

    def _fused(self, needs: Sequence[bool], incoming: Arguments, kept: Sequence[Any], forms: Any) -> Gradients | None:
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
        notes: Arguments = ({},) if backward.saves else ()
        results, kept, saved = run_inside(forward, arguments + notes), [*arguments], []
        context.materialize_grads = False  # zeros times an infinite slope are NaN
        # A tensor whose values the backward never reads may change before then, so its version is not checked.
        for position in backward.unread:
            kept[position] = None if kept[position] is None else kept[position].detach()
        for position in backward.read:
            saved.append(kept[position])
            kept[position] = None
        for place in backward.spared(context.needs_input_grad) if backward.spared else ():
            # The gradient of a tensor that lies in another order may follow that.
            if (tensor := saved[place]) is not None and tensor.is_floating_point() and tensor.is_contiguous():
                saved[place] = _zeros(tensor.shape, tensor.dtype, tensor.device)
        # As autograd's own, what the forward has kept is freed by the backward, and dropped by a checkpoint.
        keys = [key for key, item in notes[0].items() if isinstance(item, torch.Tensor)] if notes else ()
        context.to_save = (*saved, *map(notes[0].pop, keys)) if keys else (*saved,)
        forms = None  # of the outputs, if zeros may be needed
        if not backward.takes_none and type(results) is tuple:
            forms = [None if item is None else (item.shape, item.dtype) for item in results]
        # The forward is not among these, since it may hold tensors.
        context.call = backward, (context.needs_input_grad, kept), notes, keys, forms
        if (recipe := backward.operator.recipe).reach:
            outputs = as_tuple(results)
            if constant := recipe.constant_outputs(backward.needs(context.needs_input_grad), len(outputs)):
                context.mark_non_differentiable(*[outputs[place] for place in constant if outputs[place] is not None])
        return results

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor | None) -> Arguments:
        """Only compiled autograd calls this."""
        found: Arguments = torch.compiler.disable(_backward)(context, *incoming)
        return found


@never_traced
def _backward(context: Any, *incoming: torch.Tensor | None) -> Arguments:
    (backward, others, notes, keys, forms), saved = context.call, context.saved_tensors
    if keys:
        kept = map(torch.Tensor.contiguous, saved[-len(keys) :])  # a hook may give them back in any layout
        notes, saved = (notes[0] | dict(zip(keys, kept, strict=True)),), saved[: -len(keys)]
    replay = backward.replays.get(getattr(incoming[0], "shape", None)) if backward.is_planned else None
    found: Arguments = (replay and replay(incoming + saved, others, notes)) or backward.gradients(
        (others, notes, forms), incoming, saved
    )
    return found


# Torch's own only chooses between `backward` and `vjp`, on autograd's thread, whose caches are cold.
KernelFunction._backward_cls.apply = _backward  # type: ignore[attr-defined]
# `Function.apply` first looks for a transform and its leftovers, which plain tensors rule out.
apply_to_plain = super(torch.autograd.Function, KernelFunction).apply


@lru_cache(maxsize=256)
def _zeros(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """They stand for a tensor, so that its memory can be freed."""
    return _zero(dtype, device).expand(shape)


@cache
def _zero(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.zeros((), dtype=dtype, device=device)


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
