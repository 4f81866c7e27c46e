"""Allocations that show a kernel's misses and overruns."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..dispatch import Arguments, run_inside
from ..recipes.strides import reach
from .cases import tensors_in
from .compare import check_identical

_ALLOCATORS = (
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.Tensor.new_empty,
    torch.Tensor.new_empty_strided,
)
_MARGIN = 1 << 16  # bytes; more than a tile, so that an unmasked store lands here instead of crashing
_GUARD = 0xA5
_INTACT = torch.full((_MARGIN,), _GUARD, dtype=torch.uint8)
_POISON = 0xFF  # NaN in every floating-point dtype


class GuardedAllocations(TorchFunctionMode):
    """While active, each uninitialised tensor is filled with NaN and lies between guard bytes."""

    def __init__(self) -> None:
        super().__init__()
        self._buffers: list[torch.Tensor] = []

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function not in _ALLOCATORS or result.is_meta or result.layout != torch.strided or not result.numel():
            return result
        size = result.element_size()
        buffer = torch.full(
            ((reach(result.shape, result.stride()) + 1) * size + 2 * _MARGIN,), _GUARD, dtype=torch.uint8
        )
        buffer[_MARGIN:-_MARGIN] = _POISON
        self._buffers.append(buffer.to(result.device))
        storage: Any = self._buffers[-1].untyped_storage()
        storage.guard_bytes = _MARGIN  # so that the stand-in sees a read there too
        return result.set_(storage, _MARGIN // size, result.shape, result.stride())

    def check(self, label: str) -> None:
        for buffer in self._buffers:
            for side, margin in (("before", buffer[:_MARGIN].cpu()), ("past", buffer[-_MARGIN:].cpu())):
                if not torch.equal(margin, _INTACT):
                    changed = int((margin != _GUARD).sum())
                    raise AssertionError(f"{label}: the kernel wrote {changed} bytes {side} its output")


def guarded(label: str, function: Callable[..., Any], arguments: Arguments, written: Sequence[int] = ()) -> Any:
    """Call a kernel on outputs full of NaN, and see that it changes neither its inputs nor its outputs' neighbours."""
    before = [(index, item, _memory(item)) for index, value in enumerate(arguments) for item in tensors_in([value])]
    with torch.no_grad(), GuardedAllocations() as guards:
        results = run_inside(function, arguments)
    guards.check(label)
    for index, tensor, memory in before:
        fault = f"changed its input {index}"
        if index in written and 0 not in tensor.stride():
            memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(tensor)
            fault = f"wrote between the elements of its argument {index}"
        check_identical(f"{label}: the kernel {fault}", _memory(tensor), memory)
    return results


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of the whole storage, gaps included."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0).to("cpu", copy=True)
