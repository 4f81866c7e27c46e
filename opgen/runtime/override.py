"""An override of an aten operator.

Our kernel always goes in at the backend key, which every mode reaches, under torch's own autograd, view tracking and
version counters. A shim goes in at the Autograd key only where that is not enough: for a composite operator, which has
no derivative of its own; where the vendor has a kernel there; and for a kernel that brings its own backward.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cached_property
from typing import Any

import torch

from .backends import Backend
from .dispatch import Arguments, QuietMode, as_dtype, in_forward_mode, is_plain, needs_gradient, run_inside
from .guards import TENSOR_TYPES
from .hits import Hits
from .interception import NO_NUMBERS, AtAutograd, AtBackend, forward_of
from .operator import Operator
from .overloads import NUMBERS, Overload, find_overload
from .profiles import Profile
from .registration import Registration
from .target import Unsupported

_keys_of = torch._C._dispatch_keys


class Override(Operator):
    def __init__(
        self,
        schema: str,
        *,
        overloads: Sequence[str] = (),
        unregistrable: str = "",
        while_registered: Callable[[], AbstractContextManager[object]] = nullcontext,
        **parts: Any,
    ) -> None:
        super().__init__(schema, **parts)
        self._others = overloads
        self.unregistrable = unregistrable
        self._while_registered = while_registered
        with suppress(RuntimeError):  # a torch that lacks the operator is reported on first use
            _ = self.overload  # torch.compile cannot trace the look-up
        self._returns_dtype = [str(item.real_type) for item in self.schema.returns] == ["ScalarType"]
        self._device_positions = [
            index for index, item in enumerate(self.schema.arguments) if "Device" in str(item.real_type)
        ]

    @property
    def qualified_name(self) -> str:
        name: str = self.overload.name()
        return name

    @cached_property
    def own(self) -> Overload:
        return Overload(self.overload, self.schema, self.bind)

    @cached_property
    def overloads(self) -> dict[str, Overload]:
        """All that it serves, by their qualified names. Any that is composite in this torch leads to another."""
        others = (Overload(function, self.schema) for function in map(find_overload, self._others) if function)
        return {item.name: item for item in (self.own, *(other for other in others if not other.is_composite))}

    @property
    def names(self) -> Sequence[str]:
        return list(self.overloads)

    @cached_property
    def is_composite(self) -> bool:
        return self.own.is_composite

    @cached_property
    def _needs_native_autograd(self) -> bool:
        """Running the operator again, as our own autograd does, would draw again, write again or lose a view."""
        aliases = any(item.alias_info for item in self.schema.arguments)
        return not self.is_composite and (aliases or self.recipe.is_random)

    def device_of(self, arguments: Arguments) -> torch.device:
        for position in self._device_positions:
            if arguments[position] is not None:
                return torch.device(arguments[position])
        has_tensors = self.tensor_positions or self.list_positions
        return super().device_of(arguments) if has_tensors else torch.get_default_device()

    def reference(self, *arguments: Any) -> Any:
        return super().reference(*arguments) if self.recipe.is_spelt_out(arguments) else self.composed(*arguments)

    def composed(self, *arguments: Any) -> Any:
        results = run_inside(self.dispatch, arguments)
        return as_dtype(results) if self._returns_dtype else results

    def serve(self, backend: Backend, arguments: Arguments) -> Any:
        # `getattr` would build an AttributeError for most modules, which takes microseconds.
        if not (self.written or needs_gradient(arguments)) or vars(backend).get("HAS_HISTORY"):
            return run_inside(backend.forward, arguments)
        if self.written:
            raise Unsupported("only native autograd can track a change in place")
        if self.list_positions:
            raise Unsupported("only native autograd can track a list of tensors")
        if backend.backward is None:
            results = self.recipe.with_history(backend.forward, arguments)
            if results is not None:
                return results
        has_numbers = any(type(arguments[at]) in NUMBERS for at in self.tensor_positions)
        return super().serve(backend, self.own.with_tensors(arguments) if has_numbers else arguments)

    def direct(self, *arguments: Any) -> Any:
        """Run the kernel of the tensors' platform, whether or not it is registered."""
        if torch.compiler.is_dynamo_compiling():
            return self.dispatch(*arguments)  # the compiler knows the aten operator, and cannot trace a kernel
        if not self._is_ordinary(arguments):
            return self.composed(*arguments)
        backend = self.backend_for(self.device_of(arguments))
        if self._runs_below_autograd(backend, arguments):
            with _BelowAutograd(self, backend):
                return self.composed(*arguments)
        try:
            return self.serve(backend, arguments)
        except Unsupported:
            pass
        return self.composed(*arguments)

    def objection(self, name: str, positional: Arguments, named: Mapping[str, Any]) -> str:
        """Why the kernel would pass on this call of an overload, if it would. It runs, and writes to other memory."""
        overload = self.overloads[name.removesuffix(".default")]
        arguments = overload.bind(*positional, **named)
        if not self.recipe.takes_numbers and any(type(arguments[at]) in NUMBERS for at in overload.tensor_positions):
            return NO_NUMBERS
        backend = self.backend_for(self.device_of(tuple(overload.as_defined(arguments))))
        copies = [_twin(item) if at in overload.written else item for at, item in enumerate(arguments)]
        try:
            run_inside(forward_of(self, overload, backend), copies)
        except Unsupported as refusal:
            return str(refusal)
        return ""

    def _runs_below_autograd(self, backend: Backend, arguments: Arguments) -> bool:
        if self._needs_native_autograd:
            return needs_gradient(arguments) or not self.recipe.is_random
        # Only native autograd knows which results have a gradient: that of `empty_like` has none.
        is_bare = backend.backward is None and (backend.TARGET.kernel == "custom" or self.recipe.has_native_backward)
        return is_bare and not self.is_composite and needs_gradient(arguments)

    def _is_ordinary(self, arguments: Arguments) -> bool:
        """Whether the dispatcher would do nothing but autograd on the way to a dense kernel."""
        if in_forward_mode() or torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active():
            return False
        if "AutocastCUDA" in self.own.native_keys and torch._C._is_any_autocast_enabled():
            return False
        if self._device_positions and self.device_of(arguments).type == "meta":
            return False
        tensors = [arguments[position] for position in self.tensor_positions]
        for tensor in tensors + self.listed(arguments) if self.list_positions else tensors:
            if tensor is not None and (type(tensor) not in TENSOR_TYPES or not is_plain(_keys_of(tensor))):
                return False
        return True

    def attach(self, registration: Registration, profile: Profile, counter: Hits) -> None:
        if self.unregistrable:
            raise NotImplementedError(f"{self.qualified_name} cannot be registered. {self.unregistrable}")
        native = self.overload._schema
        if [str(item.type) for item in native.arguments] != [str(item.type) for item in self.schema.arguments]:
            raise RuntimeError(f"the spec says {self.schema}, but this torch has {native}")
        backend, autograd_key = self.backends.load(profile), f"Autograd{profile.backend_key}"
        # All native kernels are captured before any key changes.
        kernels: list[AtBackend | AtAutograd] = [
            AtBackend(self, overload, backend, counter, profile.backend_key) for overload in self.overloads.values()
        ]
        has_own = backend.backward is not None or _has_kernel(self.qualified_name, autograd_key)
        if self.is_composite or (has_own and not self._needs_native_autograd):
            kernels.append(AtAutograd(self, self.own, backend, counter, autograd_key))
        stack = ExitStack()
        registration.on_close = stack.close
        stack.enter_context(self._while_registered())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for kernel in kernels:
                options = {"with_keyset": isinstance(kernel, AtAutograd), "allow_override": True}
                registration.impl(kernel.overload.function, kernel.call, kernel.key, **options)
        # The compiler remembers which key has the kernel. Once that is stale, it drops gradients or crashes.
        for overload in self.overloads.values():
            overload.function._dispatch_cache.clear()
            stack.callback(overload.function._dispatch_cache.clear)


def _twin(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride())


def _has_kernel(name: str, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


class _BelowAutograd(QuietMode):
    """Stands in for the backend key during one call, so that no registration is needed to get there."""

    def __init__(self, operator: Override, backend: Backend) -> None:
        super().__init__()
        self.operator = operator
        self.backend = backend

    def __torch_dispatch__(self, function: Any, types: object, args: Arguments = (), kwargs: Any = None) -> Any:
        if function is self.operator.overload:
            try:
                return self.backend.forward(*self.operator.bind(*args, **(kwargs or {})))
            except Unsupported:
                pass
        return function(*args, **(kwargs or {}))
