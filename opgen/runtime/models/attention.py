"""The places in an attention layer: its rotary embedding, alone or with the norms of q and k before it.

The layer's own forward always runs, with its cache, masks and choice of attention. Only what it calls changes.
"""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn

from .fused import Fused
from .layers import attribute_for, may_be_skipped
from .linear import Direct, bare, bare_children
from .miniature import Draw
from .place import Misfit, Place, Swap, attribute, names_in_forward, replaced_forward

_HOOK = "rotary_pos_emb"  # transformers gives each attention layer a module of this name, for the function below
_FUNCTION = "apply_rotary_pos_emb"


class _InAttention(Place):
    def is_in(self, layer: nn.Module) -> bool:
        return hasattr(layer, "config") and any(name.startswith(_FUNCTION) for name in names_in_forward(layer))

    def obstacle(self, layer: nn.Module) -> str:
        hook = _hook(layer)
        return "its rotary embedding has been replaced already" if hook and replaced_forward(hook) else ""

    def exercise(self, layer: Any, fused: Fused, draw: Draw) -> Any:
        config = layer.config = copy.copy(layer.config)
        config._attn_implementation_internal = "eager"
        share = (getattr(config, "rope_parameters", None) or {}).get("partial_rotary_factor", 1)
        width = getattr(layer, "qk_rope_head_dim", None) or int(layer.head_dim * share)
        tokens = draw.tokens(config.hidden_size, (1, 1e-3, 0.5))
        angles = tuple(draw.normal(1, tokens.shape[1], width).sin().to(draw.parameters) for _ in range(2))
        # As in training with float32 weights: the products are in the dtype of the inputs.
        with torch.autocast("cpu", draw.inputs, enabled=draw.inputs != draw.parameters):
            return layer(hidden_states=tokens, position_embeddings=angles, attention_mask=None)[0]


class HookedRotary(_InAttention):
    name = "rotary"

    def is_in(self, layer: nn.Module) -> bool:
        return super().is_in(layer) and _hook(layer) is not None

    def swap(self, layer: nn.Module, fused: Fused) -> Swap:
        hook = _hook(layer)
        return Swap(hook, "forward", MethodType(partial(_hooked_rotary, fused), hook))


def _hook(layer: nn.Module) -> Any:
    return vars(layer).get("_kernel_funcs", {}).get(_HOOK)


def _hooked_rotary(fused: Fused, hook: Any, /, *arguments: Any, **named: Any) -> Any:
    # With no instance to look up, the hook's class calls the function that it was made from.
    return _rotated(fused, (), False, *arguments, **named) or type(hook).forward(None, *arguments, **named)


def _rotated(
    fused: Fused, extra: tuple[Any, ...], is_late: bool, /, *tensors: Any, unsqueeze_dim: int = 1, **unknown: Any
) -> Any:
    """Operators take heads after tokens, as the projections lay them out, and attention takes them before.

    With `is_late`, q and k have yet to be transposed.
    """
    if len(tensors) != 4 or unknown or unsqueeze_dim not in (1, 2):
        return None
    q, k, cos, sin = tensors
    if q.ndim != 4 or cos.ndim != 3 or cos.requires_grad or sin.requires_grad:
        return None
    if is_late != (unsqueeze_dim == 1):
        q, k = q.transpose(1, 2), k.transpose(1, 2)
    turned = fused(q, k, cos, sin, *extra)
    return turned if unsqueeze_dim == 2 or not turned else (turned[0].transpose(1, 2), turned[1].transpose(1, 2))


class CalledRotary(_InAttention):
    """A function that has no hook, such as DeepSeek's `apply_rotary_pos_emb_interleave`."""

    name = "rotary"

    def is_in(self, layer: nn.Module) -> bool:
        return super().is_in(layer) and bool(_plain_functions(layer))

    def obstacle(self, layer: nn.Module) -> str:
        return replaced_forward(layer)

    def swap(self, layer: nn.Module, fused: Fused) -> Swap:
        return Swap(layer, "forward", _ReboundForward(layer, fused))


def _called(layer: nn.Module) -> dict[str, Callable[..., Any]]:
    """The rotary functions that its forward calls. One with a hook is a module."""
    names = inspect.unwrap(type(layer).forward).__globals__
    return {name: names[name] for name in names_in_forward(layer) if name.startswith(_FUNCTION) and name in names}


def _plain_functions(layer: nn.Module) -> dict[str, Callable[..., Any]]:
    return {name: function for name, function in _called(layer).items() if inspect.isfunction(function)}


class _ReboundForward:
    """The forward of the layer's class, with other values for some of its globals."""

    def __init__(self, layer: nn.Module, fused: Fused, *settings: Any) -> None:
        self._layer, self._fused, self._settings = layer, fused, settings
        self._forward = _rebound(type(layer).forward, self._functions())

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        originals = _plain_functions(self._layer)
        return {name: partial(_called_rotary, self._fused, function) for name, function in originals.items()}

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        # The compiler looks globals up in their module.
        forward = type(self._layer).forward if torch.compiler.is_compiling() else self._forward
        return forward(self._layer, *arguments, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._layer, self._fused, *self._settings)


def _called_rotary(fused: Fused, original: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    return _rotated(fused, (), False, *arguments, **named) or original(*arguments, **named)


def _rebound(function: Any, names: Mapping[str, Any]) -> Callable[..., Any]:
    """A copy of the function that sees `names`, inside copies of its decorators."""
    scope, cells = function.__globals__, function.__closure__
    if inner := getattr(function, "__wrapped__", None):
        cells = tuple(CellType(_rebound(inner, names)) if cell.cell_contents is inner else cell for cell in cells)
    else:
        scope = {**scope, **names}
    twin = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


class NormAndRotary(_InAttention):
    """The forward runs on a view of the layer whose norms leave their work to its rotary function."""

    name = "norm_and_rotary"

    def is_in(self, layer: nn.Module) -> bool:
        norms = [layer._modules.get(name) for name in ("q_norm", "k_norm")]
        return all(hasattr(norm, "weight") for norm in norms) and super().is_in(layer)

    def obstacle(self, layer: Any) -> str:
        replaced = map(replaced_forward, (layer, layer.q_norm, layer.k_norm))
        return super().obstacle(layer) or next(filter(None, replaced), "")

    def swap(self, layer: Any, fused: Fused) -> Swap:
        eps = attribute_for(layer.q_norm, "eps")
        if not eps or getattr(layer.q_norm, eps) != getattr(layer.k_norm, eps, None):
            raise Misfit("its two norms do not share an epsilon")
        return Swap(layer, "forward", _WithLateNorms(layer, fused, eps, type(layer.q_norm), type(layer.k_norm)))


class _WithLateNorms(_ReboundForward):
    """Its settings are the name of the norms' epsilon, and their two classes."""

    def _functions(self) -> Mapping[str, Callable[..., Any]]:
        rotary = partial(_late_rotary, self._fused, self._settings[0])
        return {name: partial(rotary, function) for name, function in _called(self._layer).items()}

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        layer = self._layer
        children: dict[str, Any] = layer._modules
        q_norm, k_norm = children["q_norm"], children["k_norm"]
        is_eager = not torch.compiler.is_compiling()  # the compiler cannot trace the view
        is_as_tried = is_eager and all(map(may_be_skipped, (q_norm, k_norm), self._settings[1:]))
        if not is_as_tried or named.get("position_embeddings") is None:
            return type(layer).forward(layer, *arguments, **named)
        view = object.__new__(type(layer))
        # A child that is among the attributes is found in a tenth of the time.
        own = children | {name: Direct(bare, child) for name, child in bare_children(layer).items()}
        own.update(vars(layer), q_norm=partial(_Unnormed, q_norm), k_norm=partial(_Unnormed, k_norm))
        object.__setattr__(view, "__dict__", own)
        return self._forward(view, *arguments, **named)


class _Unnormed:
    """Stands for a norm's result on its way to the rotary function. Any other use runs the norm after all."""

    __slots__ = ("is_transposed", "norm", "x")

    def __init__(self, norm: Any, x: torch.Tensor, is_transposed: bool = False) -> None:
        self.norm, self.x, self.is_transposed = norm, x, is_transposed

    def transpose(self, *dimensions: int) -> Any:
        if dimensions == (1, 2) and self.x.ndim == 4:
            return _Unnormed(self.norm, self.x, not self.is_transposed)
        return self.normed().transpose(*dimensions)

    def normed(self) -> Any:
        return self.norm(self.x).transpose(1, 2) if self.is_transposed else self.norm(self.x)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.normed(), name)


def _late_rotary(fused: Fused, eps: str, original: Any, /, q: Any, k: Any, *rest: Any, **named: Any) -> Any:
    if type(q) is type(k) is _Unnormed and q.is_transposed == k.is_transposed:
        extra = attribute(q.norm, "weight"), attribute(k.norm, "weight"), getattr(q.norm, eps)
        if turned := _rotated(fused, extra, q.is_transposed, q.x, k.x, *rest, **named):
            return turned
    return original(*(item.normed() if type(item) is _Unnormed else item for item in (q, k)), *rest, **named)
