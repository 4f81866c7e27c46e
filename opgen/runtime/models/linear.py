"""Linear layers without the five Python calls of a module, which a small model spends a twentieth of its time on."""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.modules import module

from .place import is_hooked

_FORWARD = nn.Linear.forward
_IS_TORCHS = _FORWARD.__code__.co_names == ("F", "linear", "weight", "bias")
_GLOBAL_HOOKS = [
    vars(module)[f"_global_{kind}_hooks"] for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


def is_linear(layer: Any) -> bool:
    """Whether the forward of its class is `F.linear` of its own parameters."""
    return type(layer) is nn.Linear and _IS_TORCHS and nn.Linear.forward is _FORWARD and len(layer._parameters) == 2


def bare_children(layer: Any) -> dict[str, Any]:
    """Those for which nothing would notice if `bare` were called instead."""
    if any(_GLOBAL_HOOKS):
        return {}
    return {
        name: child
        for name, child in layer._modules.items()
        if is_linear(child) and not ("forward" in child.__dict__ or child._compiled_call_impl or is_hooked(child))
    }


def bare(layer: Any, x: torch.Tensor) -> torch.Tensor:
    parameters = layer._parameters
    return nn.functional.linear(x, parameters["weight"], parameters["bias"])


class Direct(partial[torch.Tensor]):
    """`Direct(bare, layer)` stands for a bare layer."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.args[0], name)
