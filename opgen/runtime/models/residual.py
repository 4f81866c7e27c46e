"""The place in a decoder layer where attention's result joins the residual, and the sum is normed for the MLP."""

import inspect
from functools import partial
from typing import Any

import torch
from torch import nn

from .fused import Fused
from .layers import attribute_for, may_be_skipped
from .miniature import Draw
from .place import Misfit, Place, Swap, attribute, has_saving_hooks, is_checkpointed, names_in_forward, replaced_forward

_NORM = "post_attention_layernorm"
_PARTS = frozenset(["input_layernorm", "self_attn", _NORM, "mlp"])


class ResidualNorm(Place):
    """The backward keeps both addends in place of their sum, but the layer's first norm usually keeps one anyway."""

    name = "residual_norm"
    members = ("input_layernorm", _NORM)

    def is_in(self, layer: nn.Module) -> bool:
        """Our forward takes the place of one that mentions nothing else, and so has no setting to branch on."""
        is_plain = set(names_in_forward(layer)) == _PARTS and layer._modules.keys() >= _PARTS
        return is_plain and hasattr(layer._modules[_NORM], "weight")

    def obstacle(self, layer: Any) -> str:
        return replaced_forward(layer) or replaced_forward(layer._modules[_NORM])

    def swap(self, layer: Any, fused: Fused) -> Swap:
        if not (eps := attribute_for(norm := layer._modules[_NORM], "eps")):
            raise Misfit("its norm has no epsilon")
        return Swap(
            layer, "forward", partial(_decoder_layer, layer, fused, type(norm), eps, frozenset(_keywords(layer)))
        )

    def exercise(self, layer: Any, fused: Fused, draw: Draw) -> Any:
        width = layer._modules[_NORM].weight.shape[-1]
        attended = draw.tokens(width)

        def attention(hidden_states: torch.Tensor, **named: int) -> tuple[torch.Tensor, None]:
            """Its result shows which arguments have reached it."""
            return attended * (1 + hidden_states.to(attended.dtype).sin() + sum(named.values()) / 64), None

        layer._modules.update(self_attn=attention, mlp=torch.sin)
        named = {name: 1 << place for place, name in enumerate([*_keywords(layer), "unheard_of"])}
        return layer(draw.tokens(width), **named)


def _keywords(layer: nn.Module) -> list[str]:
    parameters = list(inspect.signature(type(layer).forward).parameters.values())[2:]
    return [item.name for item in parameters if item.kind is not item.VAR_KEYWORD]


def _decoder_layer(
    layer: Any, fused: Fused, kind: Any, eps: str, keywords: frozenset[str], /, *inputs: Any, **named: Any
) -> Any:
    parts = layer._modules
    is_eager = not (torch.compiler.is_compiling() or is_checkpointed(layer) or has_saving_hooks())
    if not (is_eager and len(inputs) == 1 and named.keys() >= keywords and may_be_skipped(norm := parts[_NORM], kind)):
        return type(layer).forward(layer, *inputs, **named)
    attended, _ = parts["self_attn"](hidden_states=parts["input_layernorm"](*inputs), **named)
    both = fused(attended, *inputs, attribute(norm, "weight"), getattr(norm, eps))
    normed, residual = both or (norm(total := inputs[0] + attended), total)
    return residual + parts["mlp"](normed)
