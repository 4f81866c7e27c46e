"""Decorators for a platform's `forward` and `backward`, against states of a vendor's stack that spoil a kernel.

They stand round the whole call, so they cover a custom kernel as they do a generated one.
"""

import importlib
import sys
from collections.abc import Callable
from functools import cache, wraps
from importlib.util import find_spec
from typing import Any

import torch

from .dispatch import THREAD
from .profiles import Profile
from .target import Target, Unfused

Function = Callable[..., Any]


def in_plain_formats(target: Target, *, copies: bool) -> Callable[[Function], Function]:
    """A tensor in a private format has ordinary strides over memory in another order, which only the vendor can read.

    With `copies` the kernel gets a plain copy of such a tensor, and otherwise it declines the call.
    """

    def plain(item: Any) -> Any:
        if isinstance(item, list):
            return [plain(element) for element in item]
        if not isinstance(item, torch.Tensor) or not _is_private(target.profile, item):
            return item
        if not copies:
            raise Unfused(f"a tensor is in one of {target.profile.module}'s private formats")
        # `empty_like` on the device would keep the format.
        return item.new_empty_strided(item.shape, torch.empty_like(item, device="meta").stride()).copy_(item)

    def decorate(function: Function) -> Function:
        @wraps(function)
        def on_plain(*arguments: Any, **named: Any) -> Any:
            return function(*map(plain, arguments), **{key: plain(item) for key, item in named.items()})

        return on_plain

    return decorate


def _is_private(profile: Profile, tensor: torch.Tensor) -> bool:
    if tensor.device.type != profile.device:
        return False
    return getattr(sys.modules[str(profile.module)], profile.format_query)(tensor) not in profile.plain_formats


def in_launch_order(target: Target) -> Callable[[Function], Function]:
    """The vendor's operators wait in a queue on the host, and a Triton launch may go straight to the device's stream.

    So each launch inside the function first lets the queue run empty. Other code's launches are left as they are.
    """

    def decorate(function: Function) -> Function:
        @wraps(function)
        def ordered(*arguments: Any, **named: Any) -> Any:
            _watch_launches()
            outer, THREAD.queued_device = THREAD.queued_device, target.profile.device
            try:
                return function(*arguments, **named)
            finally:
                THREAD.queued_device = outer

        return ordered

    return decorate


def _after_the_queue(launch: Function) -> Function:
    @wraps(launch)
    def waiting(*positional: Any, **named: Any) -> Any:
        if (device := THREAD.queued_device) and hasattr(torch, device):
            # The raw handle is given out only once the queue is empty. This does not wait for the device.
            getattr(getattr(torch, device).current_stream(), f"{device}_stream")
        return launch(*positional, **named)

    return waiting


@cache
def _watch_launches() -> None:
    if find_spec("triton") is None:
        return
    triton = importlib.import_module("triton")
    triton.JITFunction.run = _after_the_queue(triton.JITFunction.run)
    # FlagGems' `libentry` launches the compiled kernel itself, and Triton 3.5's interpreter has no `run` to wrap.
    kinds = [triton.compiler.CompiledKernel]
    if interpreter := sys.modules.get("triton.runtime.interpreter"):
        kinds.append(interpreter.InterpretedFunction)
    for kind in kinds:
        kind.__getitem__ = lambda kernel, grid, with_grid=kind.__getitem__: _after_the_queue(with_grid(kernel, grid))
