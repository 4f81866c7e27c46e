"""Puts the stand-in device into this process, under the names that the vendor's module would give it."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import torch
from torch.utils import backend_registration

from opgen.sim.ascend.model import Model

_LIBRARIES: list[torch.library.Library] = []  # a Library that nobody holds unregisters itself
_AUTOCAST = "AutocastPrivateUse1"
_PRODUCTS = ("linear", "matmul", "mm", "bmm", "addmm", "baddbmm", "scaled_dot_product_attention")


def install(settings: Mapping[str, Any]) -> None:
    device = settings["device"]
    torch.ops.load_library(settings["library"])
    backend_registration.rename_privateuse1_backend(device)
    torch._register_device_module(device, _device_module(device, settings["device_name"]))
    backend_registration.generate_methods_for_privateuse1_backend()
    # A backward thread that outlives the interpreter aborts the process at exit.
    torch.autograd.set_multithreading_enabled(False)
    if settings["module"]:
        sys.modules[settings["module"]] = module_from_spec(ModuleSpec(settings["module"], None))
    if settings["ascendc"]:
        getattr(torch, device).ascendc_model = Model(**settings["ascendc"])
    library = torch.library.Library("aten", "IMPL")
    everything = torch.library.Library("_", "IMPL")
    _LIBRARIES.extend((library, everything))
    _mend_fallback(library, device)
    everything.fallback(torch.library.fallthrough_kernel, _AUTOCAST)
    for name in _PRODUCTS:
        library.impl(name, partial(_autocast, getattr(torch.ops.aten, name).default, device), _AUTOCAST)
    for refusal in settings["refuses"]:
        _refuse(library, **refusal)
    try:
        import triton  # noqa: F401
    except ImportError:
        return  # other kernels still run, and a Triton kernel says what it needs
    from opgen.sim import interpreter

    interpreter.install(settings["grid_limit"], settings["dtypes"])


def _device_module(device: str, name: str) -> Any:
    module = module_from_spec(ModuleSpec(f"torch.{device}", None))
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        device=lambda device: nullcontext(),
        get_device_name=lambda device=None: name,
        synchronize=lambda device=None: None,
        empty_cache=lambda: None,
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        # Random operators fall back to the CPU, so its generator is the device's.
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=torch.default_generator.manual_seed,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
    )
    return module


def _mend_fallback(library: torch.library.Library, device: str) -> None:
    def can_share(first: torch.Tensor, second: torch.Tensor) -> bool:
        return all(item.layout == torch.strided and item.device.type in ("cpu", device) for item in (first, second))

    # Without this, `Module.to()` makes new parameters, and silently unties shared weights.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        library.impl("_has_compatible_shallow_copy_type", can_share, key)
    # Without this, copying a lazily conjugated or negated view recurses until the stack overflows.
    for key in ("Conjugate", "Negative"):
        for operator in ("_copy_from", "_copy_from_and_resize"):
            library.impl(operator, torch.library.fallthrough_kernel, key)


def _autocast(operator: Any, device: str, /, *positional: Any, **named: Any) -> Any:
    def lowered(item: Any) -> Any:
        is_eligible = isinstance(item, torch.Tensor) and item.is_floating_point() and item.dtype != torch.float64
        return item.to(torch.get_autocast_dtype(device)) if is_eligible and item.device.type == device else item

    with torch._C._ExcludeDispatchKeyGuard(torch.DispatchKeySet(getattr(torch.DispatchKey, _AUTOCAST))):
        return operator(*map(lowered, positional), **named)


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
