"""What keeps Inductor right about a tensor that an operator writes. It has these faults with any custom operator."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from .sizes import known

# Operators that Inductor may find to change nothing, and the position of their source.
_COPIES = {"clone": 0, "_to_copy": 0, "repeat": 0, "constant_pad_nd": 0, "cat": 0, "copy": 1}


def is_compiled(tensor: object) -> bool:
    """Whether the compiler is turning this tensor's writes into new values."""
    module = sys.modules.get("torch._subclasses.functional_tensor")
    return module is not None and isinstance(tensor, module.FunctionalTensor)


def prepare(tensor: torch.Tensor, copy: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Before a compiled write to it. `copy` is from `define_copy`."""
    base = tensor if tensor._base is None else tensor._base
    if base is not tensor:
        _specialise(tensor.storage_offset())
    if _copies_a_shifted_view(base):
        with torch.no_grad():
            base.copy_(copy(base))


def _specialise(offset: int | torch.SymInt) -> None:
    """Inductor takes a view's symbolic offset for 0, so the graph is held to the sizes that this one comes from."""
    if isinstance(offset, torch.SymInt):
        environment = offset.node.shape_env
        for symbol in offset.node.expr.free_symbols:
            if not environment.is_unbacked_symint(symbol):
                environment.evaluate_expr(symbol)


def _copies_a_shifted_view(tensor: Any) -> bool:
    """As `x[1].clone()` does. Inductor puts the view in the copy's place, and goes on to read it from offset 0."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot  # slow, and only for the compiler

    mode = get_proxy_mode()
    slot = mode and get_proxy_slot(tensor.from_functional(), mode.tracer, None)
    node: Any = slot and slot.proxy.node
    is_copy = False
    while node and (name := str(node.target).partition(".")[2].partition(".")[0]) in _COPIES:
        source = node.args[_COPIES[name]]
        node, is_copy = source[0] if isinstance(source, list) else source, True
    return is_copy and not known(node.meta["val"].storage_offset() == 0)


def define_copy(library: torch.library.Library, name: str) -> Any:
    """A `clone` that Inductor cannot see through.

    It drops a `clone`, and then writes at the wrong offset, or saves for the backward an input that is overwritten.
    """
    library.define(f"{name}(Tensor source) -> Tensor")
    library.impl(name, torch.clone, "CompositeExplicitAutograd")
    copy = getattr(getattr(torch.ops, library.ns), name).default
    torch.library.register_fake(copy, lambda source: torch.empty_like(source), lib=library)
    torch.library.register_autograd(copy, lambda context, grad: grad, lib=library)
    return copy
