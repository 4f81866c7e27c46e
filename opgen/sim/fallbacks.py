"""The stand-in's kernels for the calls that torch's fallback to the CPU gets wrong, or never sees."""

import warnings
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

_KEY = "PrivateUse1"


def mend_fallback(library: torch.library.Library, device: str) -> None:
    def can_share(first: torch.Tensor, second: torch.Tensor) -> bool:
        return all(item.layout == torch.strided and item.device.type in ("cpu", device) for item in (first, second))

    # Without this, `Module.to()` makes new parameters, and silently unties shared weights.
    for key in (_KEY, f"Autograd{_KEY}"):
        library.impl("_has_compatible_shallow_copy_type", can_share, key)
    # Without this, copying a lazily conjugated or negated view recurses until the stack overflows.
    for key in ("Conjugate", "Negative"):
        for operator in ("_copy_from", "_copy_from_and_resize"):
            library.impl(operator, torch.library.fallthrough_kernel, key)
    library.impl("histc", _histogram, _KEY)
    for name in ("bmm", "baddbmm"):
        library.impl(f"{name}.dtype_out", partial(_widened, getattr(torch, name)), _KEY)
    # Their composite kernels choose by the device's type, and know nothing of ours.
    for name in ("convolution", "convolution_backward"):
        library.impl(name, partial(_computed_on_host, getattr(torch.ops.aten, name).default, device), _KEY)


def serve_collectives() -> torch.library.Library:
    """Gloo takes the device's memory for the host's."""
    library = torch.library.Library("c10d", "IMPL")
    names = [name.removeprefix("c10d::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::")]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in names:
            library.impl(name, partial(_on_host, getattr(torch.ops.c10d, name)), _KEY, allow_override=True)
    return library


def _on_host(operator: Any, /, *positional: Any, **named: Any) -> Any:
    positional, named = tree_map_only(torch.Tensor, torch.ops.stand_in.on_host, (positional, named))
    return operator(*positional, **named)


def _computed_on_host(operator: Any, device: str, /, *positional: Any, **named: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda result: result.to(device), _on_host(operator, *positional, **named))


def _widened(product: Any, /, *positional: Any, out: torch.Tensor, **named: Any) -> torch.Tensor:
    """The CPU has no product whose result is wider than its factors."""
    *tensors, dtype = positional
    return out.copy_(product(*(item.to(dtype) for item in tensors), **named))


def _histogram(values: torch.Tensor, *options: Any) -> torch.Tensor:
    """Accelerators count integers too, which the CPU refuses."""
    host = values.cpu()
    return torch.histc(host if host.is_floating_point() else host.double(), *options).to(values)
