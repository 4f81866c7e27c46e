"""An operator that torch does not have, defined as `torch.ops.<namespace>.<name>`."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import compress
from types import NoneType
from typing import Any

import torch

from .autocast import AUTOCAST, register_lowering
from .backends import Backend
from .compile_cache import CodeVersion
from .dispatch import (
    Arguments,
    are_plain,
    count,
    in_forward_mode,
    is_intercepted,
    is_plain,
    is_watched,
    needs_gradient,
    run_inside,
)
from .gradients import Backward, Gradients, KernelFunction, as_tuple, generated_backward, recompute, unpacked
from .guards import TENSOR_TYPES, Guards
from .hits import Hits
from .operator import Operator
from .profiles import Profile
from .recipes.base import unshared
from .registration import Registration
from .target import Unfused, Unsupported

_DEFINED: dict[str, "NewOperator"] = {}
_TYPES = {"Tensor": TENSOR_TYPES, "float": (float,), "int": (int,), "bool": (bool,)}
_PLAIN_TYPES = {**_TYPES, **{f"Optional[{name}]": (*kinds, NoneType) for name, kinds in _TYPES.items()}}
_is_dynamo_compiling, _is_excluded = torch.compiler.is_dynamo_compiling, torch._C._dispatch_tls_is_dispatch_key_excluded
_is_grad_enabled, _is_autocasting = torch.is_grad_enabled, torch._C._is_any_autocast_enabled
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality

Serve = Callable[[Arguments], Any]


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
        self._short_ways = Guards[tuple[Serve, Hits | None]]()
        self._plain_types = [_PLAIN_TYPES.get(str(item.real_type), ()) for item in self.schema.arguments]
        self._pins: dict[str, tuple[Backend, Hits | None]] = {}
        self._routes: dict[torch.device, tuple[Backend, Hits | None]] = {}
        self._library = torch.library.Library(namespace, "FRAGMENT")
        self._library.define(str(self.schema).partition("::")[2], tags=(torch.Tag.pt2_compliant_tag,))
        self._implement(name)
        # DTensor takes an operator whose name ends in `_` to return its first argument.
        self._define_backward(f"{namespace}_backward", f"{name}_gradients", argument_types)
        return _DEFINED.setdefault(self.schema.name, self)

    def _implement(self, name: str) -> None:
        self._library.impl(name, self._at_backend, "CompositeExplicitAutograd")
        self._library.impl(name, self._at_autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.overload, self._fake, lib=self._library)
        torch.library.register_vmap(self.overload, self._batched, lib=self._library)
        register_lowering(self, self._library)

    def _define_backward(self, namespace: str, name: str, argument_types: Sequence[str]) -> None:
        """torch.compile can trace an operator, but not a kernel, so the backward is an operator too.

        `incoming` has the gradients of the outputs that are `used`.
        """
        unmarked = [re.sub(r"\(.*\)", "", kind) for kind in argument_types]  # it writes nothing
        parameters = ", ".join(f"{kind} argument_{index}" for index, kind in enumerate(unmarked))
        self._backward_library = torch.library.Library(namespace, "FRAGMENT")
        self._backward_library.define(f"{name}(Tensor[] incoming, {parameters}, bool[] used, bool[] needs) -> Tensor[]")
        self._backward_library.impl(name, self._backward_at_backend, "CompositeExplicitAutograd")
        self._backward = getattr(getattr(torch.ops, namespace), name).default
        torch.library.register_fake(self._backward, self._fake_backward, lib=self._backward_library)

    def direct(self, *arguments: Any) -> Any:
        """A call of the package's function. Where the dispatcher would only hand it back, it takes a shorter way."""
        if _is_dynamo_compiling() or is_watched() or (_is_autocasting() and self._has_rule_for_autocast()):
            return self.dispatch(*arguments)
        way = self._short_ways.find(arguments, _is_grad_enabled()) or self._find_short_way(arguments)
        return self._counted(arguments, *way) if way else self.dispatch(*arguments)

    def _has_rule_for_autocast(self) -> bool:
        """Products bring one, and a user can add one at any time, with `torch.library.register_autocast`."""
        return torch._C._dispatch_has_kernel_for_any_dispatch_key(self.schema.name, AUTOCAST)

    def _find_short_way(self, arguments: Arguments) -> tuple[Serve, Hits | None] | None:
        """All that it looks at is in the guard, so its answer holds for the calls that pass that."""
        if is_intercepted() or not are_plain(arguments):
            return None
        if not all(type(item) in types for item, types in zip(arguments, self._plain_types, strict=True)):
            return None
        has_history = needs_gradient(arguments)
        if has_history and _is_excluded(_AUTOGRAD):  # as inside another operator
            return None
        backend, counter = self._route(arguments)
        way = self._serving(backend, arguments, has_history), counter
        if has_history and self.constants:
            way = partial(self._detaching, way[0]), counter
        self._short_ways.add(arguments, _is_grad_enabled(), way)
        return way

    def _serving(self, backend: Backend, arguments: Arguments, has_history: bool) -> Serve:
        """`serve`, for calls like this one."""
        if has_history:
            function = self.with_autograd(backend)
            return lambda arguments: function(*arguments)
        return partial(run_inside, backend.forward)

    def _detaching(self, serve: Serve, arguments: Arguments) -> Any:
        positional, named = self.split(arguments)
        return serve(self.bind(*positional, **named))

    def composed(self, *arguments: Any) -> Any:
        return run_inside(self.recipe.compose, (self.reference, arguments))

    def attach(self, registration: Registration, profile: Profile, counter: Hits) -> None:
        self._pins[profile.device] = (self.backends.load(profile), counter)
        self._forget_routes()

        def unpin() -> None:
            del self._pins[profile.device]
            self._forget_routes()

        registration.on_close = unpin

    def _forget_routes(self) -> None:
        self._routes.clear()
        self._short_ways.clear()

    def _route(self, arguments: Arguments) -> tuple[Backend, Hits | None]:
        device = self.device_of(arguments)
        if (route := self._routes.get(device)) is None:
            route = self._routes[device] = self._pins.get(device.type) or (self.backend_for(device), None)
        return route

    def _routed(self, arguments: Arguments, serve: Callable[[Backend, Arguments], Any]) -> Any:
        backend, counter = self._route(arguments)
        return self._counted(arguments, partial(serve, backend), counter)

    def _counted(self, arguments: Arguments, serve: Serve, counter: Hits | None) -> Any:
        try:
            results = serve(arguments)
        except Unfused as refusal:
            if counter is not None:
                counter.fall_back(str(refusal))
            return self.composed(*arguments)
        if counter is not None:
            count(counter, "n")
        return results

    def _at_backend(self, /, *positional: Any, **named: Any) -> Any:
        arguments = self.bind(*positional, **named)
        if not torch.is_grad_enabled():  # as in inference mode; entering `no_grad` takes microseconds
            return self._routed(arguments, self.serve)
        with torch.no_grad():
            return self._routed(arguments, self.serve)

    def _at_autograd(self, keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        arguments = self.bind(*positional, **named)
        if is_plain(keys) and not in_forward_mode():
            return self._routed(arguments, self.serve)
        if in_forward_mode() or (torch._C._are_functorch_transforms_active() and needs_gradient(arguments)):
            if (counter := self._pins.get(self.device_of(arguments).type, (None, None))[1]) is not None:
                counter.fall_back("a forward-mode derivative, or a torch.func transform that differentiates")
            return self.composed(*arguments)

        def below_autograd(*values: Any) -> Any:
            # Inductor cannot write through the alias that `bind` makes of a tensor without a gradient.
            given = dict(zip(map(id, arguments), positional, strict=False))
            by_position, by_name = self.split(tuple(given.get(id(value), value) for value in values))
            with torch._C._AutoDispatchBelowAutograd():
                return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *by_position, **by_name)

        return self._traced(below_autograd, arguments)

    def _traced(self, below_autograd: Callable[..., Any], arguments: Arguments) -> Any:
        """A call that a subclass or a mode has yet to see, such as the compiler's."""
        if not needs_gradient(arguments):
            return below_autograd(*arguments)
        takes_none = generated_backward(self._traced_backend(arguments))
        backward = Backward(self, self._traced_backward, takes_none, self.recipe.unread)
        return KernelFunction.apply(below_autograd, backward, *arguments)

    def _traced_backend(self, arguments: Arguments) -> Backend | None:
        return None if self.device_of(arguments).type == "meta" else self._route(arguments)[0]

    def _traced_backward(self, needs: Sequence[bool], *values: Any) -> Gradients:
        outputs = len(self.schema.returns) + len(self.written)
        incoming, arguments = values[:outputs], values[outputs:]
        backend = self._traced_backend(arguments)
        # The compiler cannot differentiate every reference that writes, so that is left until the graph runs.
        if backend is None or not (self.written or (backend.backward and self.recipe.fuses(arguments))):
            raise Unfused("there is no fused backward for this call")
        used = [grad is not None for grad in incoming]
        gradients = iter(self._backward(list(compress(incoming, used)), *arguments, used, list(needs)))
        return [next(gradients) if needed else None for needed in needs]

    def _backward_at_backend(self, incoming: list[torch.Tensor], *rest: Any) -> list[Any]:
        arguments, (used, needs), given = rest[:-2], rest[-2:], iter(incoming)
        gradients = self._gradients(tuple(needs), tuple(next(given) if flag else None for flag in used), arguments)
        tensors = [arguments[position] for position in self.tensor_positions]
        # Autograd takes None, a wider gradient or the incoming one itself, but `_fake_backward` has promised more.
        exact = [
            tensor.new_zeros(tensor.shape) if gradient is None else gradient.sum_to_size(tensor.shape).to(tensor)
            for gradient, tensor in compress(zip(gradients, tensors, strict=True), needs)
        ]
        return unshared(exact, (*incoming, *arguments), {})

    def _gradients(self, needs: tuple[bool, ...], incoming: Arguments, arguments: Arguments) -> Gradients:
        """A compiled graph was traced without the data, and perhaps for another platform, so the kernel may decline."""
        backend = self._route(arguments)[0]
        if backend.backward and (generated_backward(backend) or self._has_all(incoming, arguments)):
            try:
                gradients: Gradients = run_inside(backend.backward, (needs, *incoming, *arguments))
                return gradients
            except Unsupported:
                pass
        with (
            torch.no_grad(),
            torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.AutogradFunctionality, False),
            torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.ADInplaceOrView, False),
        ):
            return recompute(self, needs, incoming, arguments)

    def _has_all(self, incoming: Arguments, arguments: Arguments) -> bool:
        absent = sum(arguments[position] is None for position in self.written)
        return sum(grad is None for grad in incoming) == absent

    def _fake_backward(self, incoming: list[torch.Tensor], *rest: Any) -> list[torch.Tensor]:
        arguments, needs = rest[:-2], rest[-1]
        tensors = [arguments[position] for position, needed in zip(self.tensor_positions, needs, strict=True) if needed]
        return [tensor.new_empty(tensor.shape) for tensor in tensors]

    def _fake(self, /, *positional: Any, **named: Any) -> Any:
        self._introduce()
        arguments = self.bind(*positional, **named)
        results = self.recipe.fake(arguments)
        if results is not None or not self.schema.returns:
            return results
        return self.composed(*self.with_copies(arguments))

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
        return unpacked(stacked), 0 if stacked else None


def _item(batch: torch.Tensor, index: int) -> torch.Tensor:
    """An empty batch gives zeros, which show the shapes of the results."""
    return batch[index] if len(batch) else batch.new_zeros(batch.shape[1:])
