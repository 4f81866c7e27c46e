"""Puts the stand-in device into this process, under the names that the vendor's module would give it."""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch.utils import backend_registration

from opgen.sim.ascend.model import ChipModel
from opgen.sim.fallbacks import mend_fallback, serve_collectives
from opgen.sim.modules import device_module, vendor_module

_LIBRARIES: list[torch.library.Library] = []  # a Library that nobody holds unregisters itself
_AUTOCAST = "AutocastPrivateUse1"
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention")
_NORMS = ("layer_norm", "group_norm")  # which autocast runs in float32


def install(settings: Mapping[str, Any]) -> None:
    device = settings["device"]
    torch.ops.load_library(settings["library"])
    backend_registration.rename_privateuse1_backend(device)
    torch._register_device_module(device, device_module(device, settings["device_name"], settings["dtypes"]))
    backend_registration.generate_methods_for_privateuse1_backend()
    # A backward thread that outlives the interpreter aborts the process at exit.
    torch.autograd.set_multithreading_enabled(False)
    if settings["module"]:
        sys.modules[settings["module"]] = vendor_module(settings["module"], device, settings["formats"])
    if settings["ascendc"]:
        getattr(torch, device).ascendc_model = ChipModel(**settings["ascendc"])
    library = torch.library.Library("aten", "IMPL")
    everything = torch.library.Library("_", "IMPL")
    _LIBRARIES.extend((library, everything))
    mend_fallback(library, device)
    if torch.distributed.is_available():
        _LIBRARIES.append(serve_collectives())
    everything.fallback(torch.library.fallthrough_kernel, _AUTOCAST)
    if not torch._C._dispatch_has_backend_fallback(torch.DispatchKey.AutogradPrivateUse1):  # torch 2.9 leaves it to us
        everything.fallback(torch.library.fallthrough_kernel, "AutogradPrivateUse1")
    for name in (*_PRODUCTS, *_NORMS):
        dtype = torch.float32 if name in _NORMS else None
        library.impl(name, partial(_autocast, getattr(torch.ops.aten, name).default, device, dtype), _AUTOCAST)
    for refusal in settings["refuses"]:
        _refuse(library, **refusal)
    try:
        import triton  # noqa: F401
    except ImportError:
        return  # other kernels still run, and a Triton kernel says what it needs
    from opgen.sim import interpreter

    interpreter.install(settings["grid_limit"], settings["dtypes"], settings["contracts"])


def _autocast(operator: Any, device: str, dtype: torch.dtype | None, /, *positional: Any, **named: Any) -> Any:
    def cast(item: Any) -> Any:
        is_eligible = isinstance(item, torch.Tensor) and item.is_floating_point() and item.dtype != torch.float64
        is_cast = is_eligible and item.device.type == device
        return item.to(dtype or torch.get_autocast_dtype(device)) if is_cast else item

    with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(getattr(torch.DispatchKey, _AUTOCAST))):
        return operator(*map(cast, positional), **named)


def _refuse(library: torch.library.Library, operator: str, argument: str) -> None:
    name, _, overload = operator.removeprefix("aten::").partition(".")
    target = getattr(getattr(torch.ops.aten, name), overload or "default")
    position = [item.name for item in target._schema.arguments].index(argument)
    native = torch.library.get_kernel(target, "PrivateUse1")

    def kernel(keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
        if positional[position] if position < len(positional) else named.get(argument):
            raise RuntimeError(f"{operator} does not support {argument} on this chip")
        return native.call_boxed(keys, *positional, **named)

    library.impl(target, kernel, "PrivateUse1", with_keyset=True)
