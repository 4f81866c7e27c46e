"""An operator that torch does not have, defined as `torch.ops.<namespace>.<name>`."""

import sys
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

from .backends import Backend
from .compile_cache import CodeVersion
from .dispatch import Arguments, count, in_forward_mode, is_plain, needs_gradient, run_inside
from .gradients import Gradients, KernelFunction, as_tuple, recompute
from .hits import Hits
from .operator import Operator
from .profiles import Profile
from .recipes.base import unshared
from .registration import Registration
from .target import Unfused, Unsupported

_DEFINED: dict[str, "NewOperator"] = {}


class NewOperator(Operator):
    def define(self, argument_types: Sequence[str]) -> "NewOperator":
        """Define the operator in torch, once in a process, and return the object that serves it."""
        namespace, _, name = self.schema.name.partition("::")
        if earlier := _DEFINED.get(self.schema.name):
            if earlier.folder != self.folder:
                raise ImportError(f"{self.schema.name} is already defined by {earlier.folder}; use another `namespace`")
            return earlier
        if torch._C._dispatch_has_kernel(self.schema.name):
            raise ImportError(f"{self.schema.name} is already defined by another package; use another `namespace`")
        self._version = CodeVersion(self.schema.name, self.folder)
        self._awaits_sharding = True
        self._pins: dict[str, tuple[Backend, Hits | None]] = {}
        self._routes: dict[torch.device, tuple[Backend, Hits | None]] = {}
        self._library = torch.library.Library(namespace, "FRAGMENT")
        self._library.define(str(self.schema).partition("::")[2], tags=(torch.Tag.pt2_compliant_tag,))
        self._library.impl(name, self._at_backend, "CompositeExplicitAutograd")
        self._library.impl(name, self._at_autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, self._fake, lib=self._library)
        torch.library.register_vmap(self.overload, self._batched, lib=self._library)
        self._define_backward(f"{namespace}_backward", name, argument_types)
        return _DEFINED.setdefault(self.schema.name, self)

    def _define_backward(self, namespace: str, name: str, argument_types: Sequence[str]) -> None:
        """torch.compile can trace an operator, but not a kernel, so the backward is an operator too."""
        parameters = ", ".join(f"{kind} argument_{index}" for index, kind in enumerate(argument_types))
        self._backward_library = torch.library.Library(namespace, "FRAGMENT")
        self._backward_library.define(f"{name}(Tensor[] incoming, {parameters}, bool[] needs) -> Tensor[]")
        self._backward_library.impl(name, self._backward_at_backend, "CompositeExplicitAutograd")
        self._backward = getattr(getattr(torch.ops, namespace), name).default
        torch.library.register_fake(self._backward, self._fake_backward, lib=self._backward_library)

    def composed(self, *arguments: Any) -> Any:
        return run_inside(self.recipe.compose, (self.reference, arguments))

    def attach(self, registration: Registration, profile: Profile, counter: Hits) -> None:
        self._pins[profile.device] = (self.backends.load(profile), counter)
        self._routes.clear()

        def unpin() -> None:
            del self._pins[profile.device]
            self._routes.clear()

        registration.on_close = unpin

    def _route(self, arguments: Arguments) -> tuple[Backend, Hits | None]:
        device = self.device_of(arguments)
        if (route := self._routes.get(device)) is None:
            route = self._routes[device] = self._pins.get(device.type) or (self.backend_for(device), None)
        return route

    def _counted(self, arguments: Arguments) -> Any:
        backend, counter = self._route(arguments)
        try:
            results = self.serve(backend, arguments)
        except Unfused as refusal:
            if counter is not None:
                counter.fall_back(str(refusal))
            return self.composed(*arguments)
        count(counter, "n")
        return results

    def _at_backend(self, /, *positional: Any, **named: Any) -> Any:
        arguments = self.bind(*positional, **named)
        if not torch.is_grad_enabled():  # as in inference mode; entering `no_grad` takes microseconds
            return self._counted(arguments)
        with torch.no_grad():
            return self._counted(arguments)

    def _at_autograd(self, keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        arguments = self.bind(*positional, **named)
        if is_plain(keys) and not in_forward_mode():
            return self._counted(arguments)
        if in_forward_mode() or (torch._C._are_functorch_transforms_active() and needs_gradient(arguments)):
            if (counter := self._pins.get(self.device_of(arguments).type, (None, None))[1]) is not None:
                counter.fall_back("a forward-mode derivative, or a torch.func transform that differentiates")
            return self.composed(*arguments)

        def below_autograd(*_: object) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *positional, **named)

        if not needs_gradient(arguments):
            return below_autograd()
        return KernelFunction.apply(self, below_autograd, self._traced_backward, *arguments)

    def _traced_backward(self, needs: Sequence[bool], *values: Any) -> Gradients:
        incoming, arguments = values[: len(self.schema.returns)], values[len(self.schema.returns) :]
        on_meta = self.device_of(arguments).type == "meta"
        if on_meta or self._route(arguments)[0].backward is None or not self.recipe.fuses(arguments):
            raise Unfused("there is no fused backward for this call")
        gradients = iter(self._backward(list(incoming), *arguments, list(needs)))
        return [next(gradients) if needed else None for needed in needs]

    def _backward_at_backend(self, incoming: list[torch.Tensor], *rest: Any) -> list[Any]:
        arguments, needs = rest[:-1], rest[-1]
        gradients = self._gradients(tuple(needs), tuple(incoming), arguments)
        tensors = [arguments[position] for position in self.tensor_positions]
        # Autograd takes None, a wider gradient or the incoming one itself, but `_fake_backward` has promised more.
        exact = [
            tensor.new_zeros(tensor.shape) if gradient is None else gradient.sum_to_size(tensor.shape).to(tensor)
            for gradient, tensor in compress(zip(gradients, tensors, strict=True), needs)
        ]
        return unshared(exact, (*incoming, *arguments), {})

    def _gradients(self, needs: tuple[bool, ...], incoming: Arguments, arguments: Arguments) -> Gradients:
        """A compiled graph was traced without the data, and perhaps for another platform, so the kernel may decline."""
        if backward := self._route(arguments)[0].backward:
            try:
                gradients: Gradients = run_inside(backward, (needs, *incoming, *arguments))
                return gradients
            except Unsupported:
                pass
        with torch.no_grad(), torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False):
            return recompute(self, needs, incoming, arguments)

    def _fake_backward(self, incoming: list[torch.Tensor], *rest: Any) -> list[torch.Tensor]:
        arguments, needs = rest[:-1], rest[-1]
        tensors = [arguments[position] for position, needed in zip(self.tensor_positions, needs, strict=True) if needed]
        return [tensor.new_empty(tensor.shape) for tensor in tensors]

    def _fake(self, /, *positional: Any, **named: Any) -> Any:
        self._introduce()
        arguments = self.bind(*positional, **named)
        results = self.recipe.fake(arguments)
        return self.composed(*arguments) if results is None else results

    def _introduce(self) -> None:
        """torch.compile and DTensor both start with a fake call, so a program that uses neither pays for neither."""
        self._version.announce()
        if self._awaits_sharding and "torch.distributed.tensor" in sys.modules:
            from .sharding import register_sharding

            register_sharding(self, self._backward)
            self._awaits_sharding = False

    def _batched(self, info: Any, dimensions: Sequence[Any], /, *positional: Any, **named: Any) -> tuple[Any, Any]:
        """vmap: one call if the recipe can take the batch as a leading dimension, and otherwise one for each item."""
        axes = [axis if isinstance(axis, int) else None for axis in dimensions]
        moved = [item if axis is None else item.movedim(axis, 0) for item, axis in zip(positional, axes, strict=True)]
        if (whole := self.recipe.batch(moved, [axis is not None for axis in axes])) is not None:
            return self.overload(*whole, **named), 0

        def call(index: int) -> tuple[Any, ...]:
            pairs = zip(moved, axes, strict=True)
            return as_tuple(
                self.overload(*(item if axis is None else _item(item, index) for item, axis in pairs), **named)
            )

        items = map(call, range(max(info.batch_size, 1)))
        stacked = tuple(torch.stack(results)[: info.batch_size] for results in zip(*items, strict=True))
        return (stacked[0], 0) if len(stacked) == 1 else (stacked, (0,) * len(stacked))


def _item(batch: torch.Tensor, index: int) -> torch.Tensor:
    """An empty batch gives zeros, which show the shapes of the results."""
    return batch[index] if len(batch) else batch.new_zeros(batch.shape[1:])
