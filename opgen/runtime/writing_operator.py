"""A new operator that changes some of its arguments.

To autograd it is a function that gives its results and the final value of each written argument, followed by a `copy_`
of each final value into its argument. So torch itself rewrites the history of views and bases. The kernel has already
put the values there, and torch skips a copy onto the same memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._C._autograd import CreationMeta, _get_creation_meta

from .backends import Backend
from .compiled_writes import define_copy, is_compiled, prepare
from .dispatch import Arguments, needs_gradient, run_inside, uncounted
from .gradients import Backward, Gradients, KernelFunction, as_tuple, generated_backward, unpacked
from .new_operator import NewOperator, Serve
from .overlap import require_apart
from .target import Unfused

_increment_version = torch._C._increment_version


class WritingOperator(NewOperator):
    def _implement(self, name: str) -> None:
        super()._implement(name)
        self._library.impl(name, self._at_versions, "ADInplaceOrView", with_keyset=True)

    def _define_backward(self, namespace: str, name: str, argument_types: Sequence[str]) -> None:
        super()._define_backward(namespace, name, argument_types)
        self._opaque_copy = define_copy(self._backward_library, f"{name}_copy")

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._opaque_copy(tensor) if is_compiled(tensor) else tensor.clone()

    def outputs(self, *arguments: Any) -> Arguments:
        def outputs_of(*copies: Any) -> Arguments:
            return (*as_tuple(self.reference(*copies)), *(copies[at] for at in self.written))

        outputs: Arguments = run_inside(self.on_copies, (outputs_of, *self.recipe.widened(arguments)))
        return outputs

    def _written_in(self, arguments: Arguments) -> list[torch.Tensor]:
        """The dispatcher leaves out an optional tensor at the end."""
        return [arguments[at] for at in self.written if at < len(arguments) and arguments[at] is not None]

    def _at_versions(self, keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        below = keys & torch._C._after_ADInplaceOrView_keyset
        return _as_one_change(
            self._written_in(positional), partial(self.overload.redispatch, below, *positional, **named)
        )

    def _at_backend(self, /, *positional: Any, **named: Any) -> Any:
        with uncounted():
            return self._routed(self.bind(*positional, **named), _without_autograd)

    def serve(self, backend: Backend, arguments: Arguments) -> Any:
        if not needs_gradient(arguments):
            return _as_one_change(self._written_in(arguments), run_inside, backend.forward, arguments)

        def in_place(*_: object) -> Arguments:
            with uncounted():
                results = as_tuple(backend.forward(*arguments))
            return (*results, *(None if arguments[at] is None else arguments[at].data for at in self.written))

        return self._with_history(backend, in_place, backend.backward, arguments)

    def _serving(self, backend: Backend, arguments: Arguments, has_history: bool) -> Serve:
        if has_history:
            return partial(self.serve, backend)
        written = [at for at in self.written if arguments[at] is not None]
        return lambda given: _as_one_change([given[at] for at in written], run_inside, backend.forward, given)

    def _traced(self, below_autograd: Callable[..., Any], arguments: Arguments) -> Any:
        """The compiler would take a write inside an autograd function for one without history, so it goes to a copy."""
        try:
            require_apart(arguments, self.written)
        except Unfused:
            return self.composed(*arguments)
        if not needs_gradient(arguments):
            for tensor in filter(is_compiled, self._written_in(arguments)):
                prepare(tensor, self._opaque_copy)
            return below_autograd(*arguments)

        def on_copies(*_: object) -> Arguments:
            copies = self.with_copies(arguments)
            return (*as_tuple(below_autograd(*copies)), *(copies[at] for at in self.written))

        return self._with_history(self._traced_backend(arguments), on_copies, self._traced_backward, arguments)

    def _with_history(
        self,
        backend: Backend | None,
        forward: Callable[..., Any],
        backward: Callable[..., Gradients] | None,
        arguments: Arguments,
    ) -> Any:
        needs = tuple(arguments[at] is not None and arguments[at].requires_grad for at in self.tensor_positions)
        count, is_generated = len(self.schema.returns), generated_backward(backend)
        # Nothing is known of what someone else's backward reads.
        unread = self.recipe.unread_for(needs) if is_generated or not (backend and backend.backward) else ()
        constant = self.recipe.constant_outputs(needs, count + len(self.written))
        for place, position in enumerate(self.written, count):
            if arguments[position] is not None:
                _require_writable(arguments[position], gains_history=place not in constant)
        before = self.with_copies(arguments, unless=unread)
        if any(
            before[at] is not None and before[at].is_inference() for at in self.tensor_positions if at not in unread
        ):
            raise RuntimeError("Inference tensors cannot be saved for backward. Clone them first.")
        is_bare = backward != self._traced_backward
        outputs = KernelFunction.apply(forward, Backward(self, backward, is_generated, unread, is_bare), *before)
        for position, final in zip(self.written, outputs[count:], strict=True):
            if final is not None:
                _ = arguments[position].grad_fn  # a view looks like a leaf until it learns that its base has history
                run_inside(arguments[position].copy_, [final])  # not an override's, which might move the data
        return unpacked(outputs[:count])

    def _batched(self, info: Any, dimensions: Sequence[Any], /, *positional: Any, **named: Any) -> tuple[Any, Any]:
        for position in self.written:
            if position < len(positional) and positional[position] is not None and dimensions[position] is None:
                name = self.schema.arguments[position].name
                raise RuntimeError(f"vmap: {self.name} writes `{name}` for each item, so that must be batched too")
        return super()._batched(info, dimensions, *positional, **named)


def _without_autograd(backend: Backend, arguments: Arguments) -> Any:
    return run_inside(backend.forward, arguments)


def _as_one_change(tensors: Sequence[torch.Tensor], write: Callable[..., Any], *arguments: Any) -> Any:
    for tensor in filter(torch.Tensor.is_inference, tensors):
        _require_versioned(tensor)
    with uncounted():
        results = write(*arguments)
    _increment_version(tensors)
    return results


def _require_versioned(tensor: torch.Tensor) -> None:
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("Inplace update to inference tensor outside InferenceMode is not allowed. Clone it first.")


def _require_writable(tensor: torch.Tensor, gains_history: bool) -> None:
    """Raises torch's own error for a leaf, a view of one, or a view whose history cannot be rewritten."""
    _require_versioned(tensor)
    base = tensor._base
    is_leaf = tensor.requires_grad and (tensor if base is None else base).is_leaf
    is_fixed = base is not None and _get_creation_meta(tensor) != CreationMeta.DEFAULT
    if is_leaf or (is_fixed and (tensor.requires_grad or gains_history)):
        tensor.copy_(tensor.detach().requires_grad_(tensor.is_floating_point()))
