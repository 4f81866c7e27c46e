"""An override of an aten operator.

Our kernel always goes in at the backend key, which every mode reaches, under torch's own autograd, view tracking and
version counters. A shim goes in at the Autograd key only where that is not enough: for a composite operator, which has
no derivative of its own; where the vendor has a kernel there; and for a kernel that brings its own backward.
"""

import warnings
from typing import Any

import torch

from .backends import Backend
from .dispatch import THREAD, Arguments, Counter, are_plain, count, in_forward_mode, is_plain, run_inside
from .operator import Operator
from .profiles import Profile
from .registration import Registration
from .target import Unsupported


class Override(Operator):
    @property
    def qualified_name(self) -> str:
        name: str = self.overload.name()
        return name

    def composed(self, *arguments: Any) -> Any:
        return run_inside(self.dispatch, arguments)

    def direct(self, *arguments: Any) -> Any:
        """Run the kernel of the tensors' platform, whether or not it is registered."""
        if not are_plain(arguments) or in_forward_mode() or torch._C._len_torch_dispatch_stack():
            return self.composed(*arguments)
        try:
            return self.serve(self.backend_for(self.device_of(arguments)), arguments)
        except Unsupported:
            return self.composed(*arguments)

    def attach(self, registration: Registration, profile: Profile, counter: Counter | None) -> None:
        name, backend = self.qualified_name, self.backends.load(profile)
        if [str(item.type) for item in self.overload._schema.arguments] != [
            str(item.type) for item in self.schema.arguments
        ]:
            raise RuntimeError(f"the spec says {self.schema}, but this torch has {self.overload._schema}")
        keys = {profile.backend_key: _AtBackend}
        autograd_key = f"Autograd{profile.backend_key}"
        if backend.backward or _has_kernel(name, "CompositeImplicitAutograd") or _has_kernel(name, autograd_key):
            keys[autograd_key] = _AtAutograd
        # Both native kernels are captured before either key changes.
        kernels = {key: kind(self, backend, counter, torch.library.get_kernel(name, key)) for key, kind in keys.items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for key, kernel in kernels.items():
                registration.impl(self.overload, kernel.call, key, with_keyset=True, allow_override=True)


def _has_kernel(name: str, key: str) -> bool:
    return torch._C._dispatch_has_kernel_for_dispatch_key(name, key)


class _AtBackend:
    def __init__(self, operator: Override, backend: Backend, counter: Counter | None, native: Any) -> None:
        self.operator = operator
        self.backend = backend
        self.counter = counter
        self.native = native
        self.is_composite = _has_kernel(operator.qualified_name, "CompositeImplicitAutograd")

    def call(self, keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        if THREAD.inside:
            return self.native.call_boxed(keys, *positional, **named)
        try:
            results = run_inside(self.backend.forward, self.operator.bind(*positional, **named))
        except Unsupported:
            pass
        else:
            count(self.counter, "n")
            return results
        return self.fall_back(keys, positional, named)

    def fall_back(self, keys: torch.DispatchKeySet, positional: Arguments, named: dict[str, Any]) -> Any:
        count(self.counter, "fallback")
        return run_inside(lambda: self.native.call_boxed(keys, *positional, **named), ())


class _AtAutograd(_AtBackend):
    def call(self, keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        if THREAD.inside:
            return self.native.call_boxed(keys, *positional, **named)
        if is_plain(keys) and not in_forward_mode():
            try:
                results = self.operator.serve(self.backend, self.operator.bind(*positional, **named))
            except Unsupported:
                pass
            else:
                count(self.counter, "n")
                return results
        elif not self.is_composite:
            # Native autograd handles the transform or subclass, and then reaches our kernel at the backend key.
            return self.native.call_boxed(keys, *positional, **named)
        return self.fall_back(keys, positional, named)
