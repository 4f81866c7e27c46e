"""What an interpreted Triton kernel does with memory: each load and store is held to the tensors of its launch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

_MOST_SAMPLED_ACCESSES = 200
_BFLOAT16_INFINITIES = numpy.array([0x7F80, 0xFF80], numpy.uint16)


@dataclass
class LaunchSample:
    """A launch of which only the first program ran, and perhaps not to its end."""

    programs: int = 0
    span: int = 0  # the bytes of its largest tensor
    accesses: int = 0
    lanes: int = 0  # that those loads and stores had switched on
    is_whole: bool = True


class _EndOfSample(BaseException):
    """No `Exception`, which the interpreter would report as the kernel's."""


@dataclass(frozen=True)
class _Extent:
    name: str
    start: int
    end: int


class Accesses:
    """The stand-in device offers this as `torch.<device>.triton_accesses`."""

    def __init__(self) -> None:
        self._kernel = ""
        self._extents: Sequence[_Extent] | None = None  # None where nothing is known
        self._samples: list[LaunchSample] | None = None

    def install(self) -> None:
        builder = InterpreterBuilder
        load, to_pointer, enter = builder.create_masked_load, builder.create_int_to_ptr, builder.set_grid_idx

        def masked_load(this: Any, pointers: Any, mask: Any, other: Any, *rest: Any, **options: Any) -> Any:
            self._check("reads", pointers, mask)
            return load(this, pointers, mask, _undefined(pointers) if other is None else other, *rest, **options)

        def int_to_pointer(*arguments: Any) -> Any:
            self._extents = None  # a table of addresses may lead anywhere
            return to_pointer(*arguments)

        def enter_program(this: Any, *index: int) -> None:
            if self._samples is not None and any(index):
                raise _EndOfSample
            enter(this, *index)

        builder.create_masked_load = masked_load
        builder.create_masked_store = self._writing(builder.create_masked_store, pointers=0, mask=2)
        builder.create_atomic_rmw = self._writing(builder.create_atomic_rmw, pointers=1, mask=3)
        builder.create_int_to_ptr = int_to_pointer
        builder.set_grid_idx = enter_program

    @contextmanager
    def sampled(self) -> Iterator[list[LaunchSample]]:
        """Launches are only sampled, so any size takes a moment, and results are garbage."""
        self._samples = []
        try:
            yield self._samples
        finally:
            self._samples = None

    def count_programs(self, programs: int) -> bool:
        """Whether they are all going to run."""
        if self._samples:
            self._samples[-1].programs = programs
        return self._samples is None

    @contextmanager
    def launching(self, kernel: str, tensors: Sequence[tuple[str, torch.Tensor]]) -> Iterator[None]:
        self._kernel, self._extents = kernel, [_extent(name, tensor) for name, tensor in tensors]
        if self._samples is not None:
            self._samples.append(LaunchSample(span=max((item.end - item.start for item in self._extents), default=0)))
        with suppress(_EndOfSample):
            yield

    def _writing(self, write: Callable[..., Any], pointers: int, mask: int) -> Callable[..., Any]:
        def checked(this: Any, *arguments: Any) -> Any:
            self._check("writes", arguments[pointers], arguments[mask])
            return write(this, *arguments)

        return checked

    def _check(self, verb: str, pointers: Any, mask: Any) -> None:
        lanes, shape = numpy.asarray(mask.data, bool), pointers.data.shape
        addresses = pointers.data[lanes if lanes.shape == shape else numpy.broadcast_to(lanes, shape)]
        if self._samples:
            sample = self._samples[-1]
            sample.accesses, sample.lanes = sample.accesses + 1, sample.lanes + addresses.size
            if sample.accesses > _MOST_SAMPLED_ACCESSES:
                sample.is_whole = False
                raise _EndOfSample
        if self._extents is None or not addresses.size:
            return
        width = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
        low, high = addresses.item(addresses.argmin()), addresses.item(addresses.argmax()) + width  # faster than `min`
        if any(extent.start <= low and high <= extent.end for extent in self._extents):
            return
        for extent in self._extents:  # `tl.where` can give each lane a pointer into another tensor
            addresses = addresses[(addresses < extent.start) | (addresses + width > extent.end)]
        if addresses.size:
            raise IndexError(f"{self._kernel} {verb} out of bounds: {self._whereabouts(addresses, width)}")

    def _whereabouts(self, addresses: Any, width: int) -> str:
        def distance(extent: _Extent) -> int:
            return max(extent.start - address, address - extent.end)

        address = int(addresses[0])
        if not self._extents:
            return "it was given no tensor"
        near = min(self._extents, key=distance)
        count = (near.end - near.start) // width
        return f"at offset {(address - near.start) // width} of the {count} elements under `{near.name}`"


def _extent(name: str, tensor: torch.Tensor) -> _Extent:
    """The whole storage, since a view may stand for a start address. The checks mark the margins that they add."""
    storage = tensor.untyped_storage()
    margin = getattr(storage, "guard_bytes", 0)
    return _Extent(name, storage.data_ptr() + margin, storage.data_ptr() + storage.nbytes() - margin)


def _undefined(pointers: Any) -> Any:
    """What a load without `other` gives where it is masked. The stock zeros would let a sum over them come right."""
    dtype = pointers.get_element_ty()
    if dtype not in (tl.float16, tl.bfloat16, tl.float32, tl.float64):
        return None
    return TensorHandle(_infinities(pointers.data.shape, dtype.name), dtype)


@lru_cache(maxsize=64)
def _infinities(shape: tuple[int, ...], dtype: str) -> Any:
    """Of both signs, since the interpreter's maximum and minimum pass over NaN."""
    pair = _BFLOAT16_INFINITIES if dtype == "bf16" else numpy.array([numpy.inf, -numpy.inf], f"float{dtype[2:]}")
    return numpy.resize(pair, shape)
