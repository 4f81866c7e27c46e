"""The functions that an override gives the dispatcher, and their way back to the native kernel."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import has_torch_function

from .backends import Backend
from .dispatch import THREAD, Arguments, are_plain, count, in_forward_mode, is_plain, never_traced, run_inside
from .hits import Hits
from .overloads import NUMBERS, Overload
from .target import Unsupported

if TYPE_CHECKING:
    from .override import Override

NO_NUMBERS = "a Python number stands for a tensor"
# An operator with a kernel at one of these keys leaves such tensors for its backend kernel to deal with.
_LAZY_KEYS = ("Conjugate", "Negative", "ZeroTensor", "Named")


def forward_of(operator: "Override", overload: Overload, backend: Backend) -> Callable[..., Any]:
    return backend.forward if overload is operator.own else partial(vars(backend)["forward_as"], overload)


class _Interceptor:
    def __init__(self, operator: "Override", overload: Overload, backend: Backend, counter: Hits, key: str) -> None:
        self.operator = operator
        self.overload = overload
        self.backend = backend
        self.counter = counter
        self.key = key
        self._native = torch.library.get_kernel(overload.name, key)
        self._meets_lazy_tensors = not overload.native_keys.isdisjoint(_LAZY_KEYS)
        self._only_tensors = () if operator.recipe.takes_numbers else overload.tensor_positions

    def objection(self, arguments: Arguments) -> str:
        """Nothing, if each tensor is what its memory says."""
        for position in self._only_tensors:
            if type(arguments[position]) in NUMBERS:
                return NO_NUMBERS
        if self._meets_lazy_tensors and not are_plain(arguments):
            return "a tensor is lazily conjugated, negated or zero, or has names"
        return ""

    def fall_back(self, reason: str, keys: torch.DispatchKeySet, positional: Arguments, named: dict[str, Any]) -> Any:
        self.counter.fall_back(reason)
        return run_inside(self.native, (keys, positional, named))

    def native(self, keys: torch.DispatchKeySet, positional: Arguments, named: dict[str, Any]) -> Any:
        overload = self.overload
        numbers = [at for at in overload.tensor_positions if at < len(positional) and type(positional[at]) in NUMBERS]
        if numbers and not overload.wraps_numbers:
            positional = overload.with_tensors(positional)
        elif numbers and not THREAD.wraps_numbers:
            # A wrapped number promotes unlike any other tensor, and can be made only during a call of torch.ops.
            THREAD.wraps_numbers = True
            try:
                key = getattr(torch.DispatchKey, self.key)
                return run_inside(lambda: overload.function._op_dk(key, *positional, **named), ())
            finally:
                THREAD.wraps_numbers = False
        THREAD.wraps_numbers = False
        return self._native.call_boxed(keys, *positional, **named)


class AtBackend(_Interceptor):
    def __init__(self, operator: "Override", overload: Overload, backend: Backend, counter: Hits, key: str) -> None:
        super().__init__(operator, overload, backend, counter, key)
        self._forward = forward_of(operator, overload, backend)
        # Nothing lies below this key, and asking the dispatcher for each call's keys costs 2 µs.
        self._keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))

    @never_traced
    def call(self, /, *positional: Any, **named: Any) -> Any:
        if THREAD.inside:
            return self.native(self._keys, positional, named)
        if has_torch_function(positional):
            # A native kernel is invisible to `__torch_function__`.
            with torch._C.DisableTorchFunction():
                return self.call(*positional, **named)
        arguments = self.overload.bind(*positional, **named)
        if not (reason := self.objection(arguments)):
            try:
                results = run_inside(self._forward, arguments)
            except Unsupported as refusal:
                reason = str(refusal)
            else:
                count(self.counter, "n")
                return results
        return self.fall_back(reason, self._keys, positional, named)


class AtAutograd(_Interceptor):
    @never_traced
    def call(self, keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        if THREAD.inside:
            return self.native(keys, positional, named)
        if has_torch_function(positional):
            with torch._C.DisableTorchFunction():
                return self.call(keys, *positional, **named)
        if not is_plain(keys) or in_forward_mode():
            if not self.operator.is_composite:
                # Native autograd handles the transform or subclass, and then reaches our kernel at the backend key.
                return self.native(keys, positional, named)
            reason = "a tensor subclass, a dispatch mode, a torch.func transform or a forward-mode derivative"
        elif not (reason := self.objection(arguments := self.operator.bind(*positional, **named))):
            try:
                results = self.operator.serve(self.backend, arguments)
            except Unsupported as refusal:
                reason = str(refusal)
            else:
                count(self.counter, "n")
                return results
        return self.fall_back(reason, keys, positional, named)
