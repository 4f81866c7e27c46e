"""Living beside the kernels that transformers takes from its hub.

A model from `from_pretrained` chooses them again whenever it changes between training and evaluation, and thereby
resets the forward of every layer that could have one.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from torch import nn

from .fused import Fused
from .place import Swap

_CHOOSING = ("set_use_kernels", "reset_kernels")


def keepers(model: nn.Module) -> Iterator[Swap]:
    """What keeps our replacements in place through that. Other layers get their kernels as before."""
    for layer in model.modules():
        for name in _CHOOSING:
            if hasattr(type(layer), name) and name not in vars(layer):
                yield Swap(layer, name, partial(_keeping_ours, layer, name))


def _keeping_ours(model: nn.Module, method: str, /, *arguments: Any, **named: Any) -> Any:
    holders = [item for layer in model.modules() for item in (layer, *vars(layer).get("_kernel_funcs", {}).values())]
    ours = [(holder, holder.forward) for holder in holders if _is_ours(holder.forward)]
    try:
        return getattr(type(model), method)(model, *arguments, **named)
    finally:
        for holder, forward in ours:
            vars(holder)["forward"] = forward


def _is_ours(forward: Any) -> bool:
    function = getattr(forward, "__func__", forward)
    return isinstance(function, partial) and any(isinstance(item, Fused) for item in function.args)
