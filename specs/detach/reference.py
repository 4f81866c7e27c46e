"""Sharing the version counter is the work of the layers above a kernel, so the kernel only passes the call on."""

from contextlib import contextmanager
from functools import wraps

import torch

_MAKE_SUBCLASS = torch._C.TensorBase._make_subclass
_registrations = 0


def detach_reference(self):
    return self.detach()


def _reaches_our_kernel(data):
    keys = torch._C._dispatch_keys(data)
    return keys.has(torch.DispatchKey.Dense) and not keys.has(torch.DispatchKey.Python)


@wraps(_MAKE_SUBCLASS)
def _make_subclass(cls, data, *arguments, **options):
    if not (isinstance(data, torch.Tensor) and _reaches_our_kernel(data)):
        return _MAKE_SUBCLASS(cls, data, *arguments, **options)
    # The Meta key outranks every backend's, and has the same native kernel.
    with torch._C._PreserveDispatchKeyGuard():
        torch._C._set_meta_in_tls_dispatch_include(True)
        return _MAKE_SUBCLASS(cls, data, *arguments, **options)


@contextmanager
def while_registered():
    """Keeps `nn.Parameter` working.

    `_make_subclass` gives a class to the result of `detach`, and fails if Python has already seen that result as a
    plain Tensor, as it has in any Python kernel. So that one call goes round ours.
    """
    global _registrations
    _registrations += 1
    torch.Tensor._make_subclass = staticmethod(_make_subclass)
    try:
        yield
    finally:
        _registrations -= 1
        if not _registrations:
            del torch.Tensor._make_subclass
