"""A new operator's products under `torch.autocast`: their factors are rounded to its dtype before the call."""

from functools import partial, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from .operator import Operator

_KEYS = ("AutocastCPU", "AutocastCUDA", "AutocastPrivateUse1")
AUTOCAST = reduce(or_, (torch.DispatchKeySet(getattr(torch.DispatchKey, key)) for key in _KEYS))
_ELIGIBLE = (torch.float16, torch.bfloat16, torch.float32)


def register_lowering(operator: "Operator", library: torch.library.Library) -> None:
    for key in _KEYS if operator.recipe.lowered else ():
        library.impl(operator.overload, partial(_lowering, operator), key, with_keyset=True)


def _lowering(operator: "Operator", keys: torch.DispatchKeySet, /, *positional: Any, **named: Any) -> Any:
    given = operator.bind(*positional, **named)
    arguments, device = list(given), operator.device_of(given)
    dtype = torch.get_autocast_dtype(device.type)
    if torch.is_autocast_enabled(device.type) and dtype in operator.backend_for(device).TARGET.dtypes:
        for position in operator.recipe.lowered:
            if arguments[position] is not None and arguments[position].dtype in _ELIGIBLE:
                arguments[position] = arguments[position].to(dtype)
        # Only a kernel multiplies tensors of two dtypes. The reference needs torch's own autocast for that.
        is_mixed = any(getattr(item, "dtype", None) in _ELIGIBLE and item.dtype != dtype for item in arguments)
        if is_mixed and not operator.recipe.fuses(tuple(arguments)):
            return operator.composed(*given)
    # A transform turns autocast on again below itself, where the reference's casts would get no derivative.
    if torch._C._are_functorch_transforms_active():
        by_position, by_name = operator.split(tuple(arguments))
        return operator.overload.redispatch(keys - AUTOCAST, *by_position, **by_name)
    with torch._C._ExcludeDispatchKeyGuard(AUTOCAST):
        return operator.dispatch(*arguments)
