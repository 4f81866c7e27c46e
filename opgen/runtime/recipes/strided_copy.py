"""A call of a strided copy: what it gives, and which calls only the native kernel can answer exactly."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any

import torch

from ..dispatch import Arguments, run_inside
from ..programs.call import describe
from ..target import Target, Unfused, Unsupported
from .base import Recipe, require_usual_version
from .strides import Shape, broadcast_strides, merge, reach

# Writes the source, broadcast and cast, into a destination that has elements. It may raise Unsupported first.
Write = Callable[[Target, torch.Tensor, torch.Tensor], object]

_FOLDS = 5  # the dimensions of the kernel
_CHANNELS_LAST = (torch.channels_last, torch.channels_last_3d)


class StridedCopy(Recipe):
    """Built from the position of the argument that plays each role.

    With `reuses`, a source that already has the dtype and layout is itself the result.
    """

    def __init__(
        self,
        source: int,
        destination: int | None = None,
        like: int | None = None,
        memory_format: int | None = None,
        reuses: bool = False,
    ) -> None:
        self.source = source
        self.destination = destination
        self.like = like
        self.memory_format = memory_format
        self.reuses = reuses

    def forward(self, target: Target, write: Write, arguments: Arguments) -> torch.Tensor:
        source = arguments[self.source]
        if self.destination is not None:
            destination: torch.Tensor = arguments[self.destination]
            _require_independent(destination, source)
        else:
            self._require_expressible(target, arguments)
            if self.is_identity(arguments):
                return source  # type: ignore[no-any-return]
            destination = self.fake(arguments)
        write_all(target, write, destination, source)
        return destination

    def fake(self, arguments: Arguments) -> Any:
        # ATen's own copies allocate with `empty_like`, so its strides and its errors are theirs.
        source = arguments[self.source]
        dtype = source.dtype if self.like is None else arguments[self.like].dtype
        return torch.empty_like(source, dtype=dtype, memory_format=self._format(arguments))

    def conform(self, results: Any, arguments: Arguments) -> Any:
        return self.fake(arguments).copy_(results)

    def is_identity(self, arguments: Arguments) -> bool:
        if not self.reuses:
            return False
        source, wanted = arguments[self.source], self._format(arguments)
        if self.like is not None and arguments[self.like].dtype != source.dtype:
            return False
        return wanted == torch.preserve_format or source.is_contiguous(memory_format=wanted)

    def with_history(self, forward: Callable[..., Any], arguments: Arguments) -> Any:
        if self.destination is not None:
            return None
        if self.is_identity(arguments):
            return run_inside(forward, arguments)
        return _Copy.apply(arguments[self.source], forward, arguments)

    def _format(self, arguments: Arguments) -> torch.memory_format:
        wanted = None if self.memory_format is None else arguments[self.memory_format]
        return torch.preserve_format if wanted is None else wanted

    def _require_expressible(self, target: Target, arguments: Arguments) -> None:
        source = arguments[self.source]
        require_usual_version(source)
        if self.like is not None and arguments[self.like].device != source.device:
            raise Unsupported("the copy is to another device")
        if self.memory_format is None:
            return
        wanted = arguments[self.memory_format]
        if wanted in _CHANNELS_LAST and target.lacks("channels_last"):
            raise Unfused(f"{target.platform} has no channels-last layout")
        if self.reuses and wanted == torch.preserve_format:
            raise Unsupported("`preserve_format` names no layout to convert to")


def write_all(target: Target, write: Write, destination: torch.Tensor, source: torch.Tensor) -> None:
    target.require_dtype(source.dtype)
    target.require_dtype(destination.dtype)
    if destination.numel():
        for place in _places(target, describe((destination, source))):
            parts = (destination[place], source.expand_as(destination)[place]) if place else (destination, source)
            write(target, *parts)


class _Copy(torch.autograd.Function):
    """Like ATen's, it keeps no tensor alive. Autograd itself casts the gradient back to the source's dtype."""

    @staticmethod
    def forward(context: Any, source: torch.Tensor, forward: Callable[..., Any], arguments: Arguments) -> Any:
        context.set_materialize_grads(False)
        return run_inside(forward, arguments)

    @staticmethod
    def backward(context: Any, *incoming: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return incoming[0], None, None


@lru_cache(maxsize=1024)
def _places(target: Target, described: tuple[Any, ...]) -> list[tuple[Any, ...]]:
    """The index of each part that takes a launch: one, unless more dimensions than a kernel has do not merge."""
    (shape, strides, dtype, _), (source_shape, source_strides, source_dtype, _) = described
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    steps = strides, broadcast_strides(source_shape, source_strides, len(shape))
    if target.kernel != "torch":
        _require_exact(target, dtype, source_dtype, all(step == (1, 1) for _, step in merge(shape, order, steps)))
    outer = order[: next(count for count in range(len(order) + 1) if len(merge(shape, order[count:], steps)) <= _FOLDS)]
    ranges = [range(size) if axis in outer else [slice(None)] for axis, size in enumerate(shape)]
    return list(product(*ranges)) if outer else [()]


def _require_exact(target: Target, dtype: torch.dtype, source_dtype: torch.dtype, is_flat: bool) -> None:
    if source_dtype.is_floating_point and not dtype.is_floating_point and dtype != torch.bool:
        raise Unfused("what NaN, or a value out of range, becomes as an integer differs between compilers")
    if not is_flat and dtype.itemsize > source_dtype.itemsize and target.lacks("strided_widening"):
        raise Unfused(f"Triton cannot widen strided elements on {target.platform}")


def _require_independent(destination: torch.Tensor, source: torch.Tensor) -> None:
    """Overlap is an error, a race or nothing at all, by rules that are best left to the native kernel."""
    if source.device != destination.device:
        raise Unsupported("the copy is between devices")
    written, read = _spans(destination.shape, destination.stride(), source.shape, source.stride())
    ahead = source.data_ptr() - destination.data_ptr()
    if -read * source.itemsize < ahead < written * destination.itemsize:
        raise Unsupported("the source and the destination may share memory")


@lru_cache(maxsize=1024)
def _spans(shape: Shape, strides: Shape, source_shape: Shape, source_strides: Shape) -> tuple[int, int]:
    """How many elements lie from the first of each tensor to its last."""
    paired = zip(reversed(source_shape), reversed(shape), strict=False)
    if len(source_shape) > len(shape) or any(size not in (1, wanted) for size, wanted in paired):
        raise Unsupported("the source does not broadcast to the destination")
    span = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < span:
            raise Unsupported("the destination's elements may share memory")
        span += max(size - 1, 0) * stride
    return (0, 0) if 0 in shape else (span, reach(source_shape, source_strides) + 1)
