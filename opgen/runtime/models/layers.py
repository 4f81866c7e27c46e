"""The places that are a whole layer, or the gate of an MLP."""

import inspect
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn

from .fused import Fused
from .linear import bare, bare_children
from .miniature import Draw
from .place import (
    Misfit,
    Place,
    Swap,
    attribute,
    has_saving_hooks,
    is_checkpointed,
    is_hooked,
    is_named,
    names_in_forward,
    replaced_forward,
)

_ATTRIBUTES = {"eps": ("eps", "variance_epsilon", "epsilon")}  # what a layer may call an operator's argument
_WIDTH = 48  # of a trial's input, where the layer does not say


class WholeLayer(Place):
    """The operator takes the layer's inputs, and then the attributes that its other arguments are named for."""

    name = "layer"

    def is_claimed(self, layer: nn.Module, patterns: Collection[str]) -> bool:
        return is_named(layer, patterns) and self.is_in(layer)

    def is_in(self, layer: nn.Module) -> bool:
        return not isinstance(layer, nn.RMSNorm)  # which is one kernel already

    def swap(self, layer: nn.Module, fused: Fused) -> Swap:
        return Swap(layer, "forward", partial(_whole_layer, layer, fused, *self._arguments(layer, fused)))

    def exercise(self, layer: nn.Module, fused: Fused, draw: Draw) -> Any:
        width = next((item.shape[-1] for item in layer.parameters() if item.dim()), _WIDTH)
        return layer(*(draw.tokens(width) for _ in range(self._arguments(layer, fused)[0])))

    def _arguments(self, layer: nn.Module, fused: Fused) -> tuple[int, Sequence[str]]:
        """The number of inputs, and the attributes."""
        arguments = [*fused.required, *fused.optional]
        found = [attribute_for(layer, name) for name in arguments]
        inputs = next((place for place, name in enumerate(found) if place and name), len(fused.required))
        inputs = min(inputs, len(inspect.signature(type(layer).forward).parameters) - 1)
        while len(found) > max(len(fused.required), inputs) and not found[-1]:
            found.pop()
        if missing := [arguments[place] for place in range(inputs, len(found)) if not found[place]]:
            raise Misfit(f"the layer has no attribute `{missing[0]}`")
        return inputs, found[inputs:]


def attribute_for(layer: nn.Module, argument: str) -> str:
    return next((name for name in _ATTRIBUTES.get(argument, [argument]) if getattr(layer, name, None) is not None), "")


def _whole_layer(layer: Any, fused: Fused, count: int, attributes: Sequence[str], /, *inputs: Any, **named: Any) -> Any:
    if len(inputs) == count and not named:
        result = fused(*inputs, *[attribute(layer, name) for name in attributes])
        if result is not None:
            return result
    return type(layer).forward(layer, *inputs, **named)


def may_be_skipped(layer: Any, kind: type[nn.Module]) -> bool:
    """Whether a layer that is fused with its neighbours is still the one that was tried, with nothing round it."""
    if type(layer) is not kind or is_hooked(layer):
        return False
    return getattr(layer.__dict__.get("forward"), "func", None) is _whole_layer or not replaced_forward(layer)


class GatedMlp(Place):
    """The operator takes the results of the `projections`, and `down_proj` takes its own."""

    def __init__(self, name: str, *projections: str) -> None:
        self.name = name
        self._projections = projections

    def is_in(self, layer: nn.Module) -> bool:
        return all(name in layer._modules for name in (*self._projections, "down_proj"))

    def swap(self, layer: nn.Module, fused: Fused) -> Swap:
        return Swap(layer, "forward", partial(_gated_mlp, layer, fused, self._projections))

    def exercise(self, layer: Any, fused: Fused, draw: Draw) -> Any:
        return layer(draw.tokens(getattr(layer, self._projections[0]).in_features))


def _gated_mlp(layer: Any, fused: Fused, projections: Sequence[str], /, *inputs: Any, **named: Any) -> Any:
    if len(inputs) != 1 or named or is_checkpointed(layer):
        return type(layer).forward(layer, *inputs, **named)
    (x,), (*ups, down) = inputs, map(layer._modules.__getitem__, names := (*projections, "down_proj"))
    if torch.compiler.is_compiling() or type(x) is not torch.Tensor or not bare_children(layer).keys() >= {*names}:
        gated = fused(*[up(x) for up in ups])
        return type(layer).forward(layer, x) if gated is None else down(gated)
    # Each product of more dimensions would add two views to autograd's graph.
    rows = x.flatten(0, -2) if x.ndim > 2 and torch.is_grad_enabled() and not (x.is_nested or has_saving_hooks()) else x
    if (gated := fused(*[bare(up, rows) for up in ups])) is None:
        return type(layer).forward(layer, x)
    result = bare(down, gated)
    return result if rows is x else result.view(*x.shape[:-1], result.shape[-1])


class Experts(Place):
    """`_apply_gate`, which transformers calls between the two grouped products of a mixture of experts."""

    name = "gate_up"
    members = ("act_fn",)

    def is_in(self, layer: nn.Module) -> bool:
        return hasattr(type(layer), "_apply_gate") and getattr(layer, "has_gate", True)

    def obstacle(self, layer: Any) -> str:
        if "_apply_gate" in vars(layer):
            return "its gate has been replaced already"
        is_eager = getattr(getattr(layer, "config", None), "_experts_implementation", None) in (None, "eager")
        is_skipped = is_eager and "_apply_gate" not in names_in_forward(layer)
        return "its `eager` implementation has no hook for the gate" if is_skipped else ""

    def swap(self, layer: nn.Module, fused: Fused) -> Swap:
        return Swap(layer, "_apply_gate", partial(_gate, layer, fused))

    def exercise(self, layer: Any, fused: Fused, draw: Draw) -> Any:
        return layer._apply_gate(draw.tokens(_WIDTH))


def _gate(layer: Any, fused: Fused, gate_up: torch.Tensor) -> Any:
    gated = fused(gate_up)
    return type(layer)._apply_gate(layer, gate_up) if gated is None else gated
