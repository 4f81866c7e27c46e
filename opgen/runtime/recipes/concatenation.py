"""A call that joins tensors: each is copied to its place in the result."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from ..dispatch import Arguments
from ..overloads import Overload
from ..programs.call import Operand, describe
from ..rehearsal import rehearse, remember
from ..target import Target
from .base import Recipe
from .destinations import make_room, require_device, require_own_memory, uncounted
from .strided_copy import Write, write_all
from .strides import Shape

# The result, and the shape and offset in it of each tensor that has elements, by its place in the list.
_Layout = tuple[Operand, list[tuple[int, Shape, int]]]


class Concatenation(Recipe):
    has_native_backward = True

    def __init__(self, sources: int, dim: int) -> None:
        self.sources, self.dim = sources, dim
        self._layouts: dict[Any, _Layout] = {}

    def serve(self, overload: Overload, target: Target, kernel: Callable[..., Any], arguments: Arguments) -> Any:
        if not overload.written:
            return kernel(target, *arguments)
        given, destination = overload.as_defined(arguments), arguments[overload.written[0]]
        (form,) = rehearse(overload, arguments, kept=given[self.dim])
        assert form
        require_device([destination], given[self.sources][0].device)
        require_own_memory(destination, given[self.sources], may_be_one=False)
        result = kernel(target, *given)
        with uncounted():
            make_room(destination, form)
            return destination.copy_(result)

    def forward(self, target: Target, write: Write, arguments: Arguments) -> torch.Tensor:
        tensors, dim = arguments[self.sources], arguments[self.dim]
        key = describe(tensors), dim
        room, places = self._layouts.get(key) or remember(self._layouts, key, _layout(tensors, dim))
        target.require_dtype(room.dtype)
        result = room.empty()
        with uncounted():
            for place, shape, offset in places:
                piece = result.as_strided(shape, room.strides, result.storage_offset() + offset)
                write_all(target, write, piece, tensors[place])
        return result


@cache
def _cat() -> Overload:
    return Overload(torch.ops.aten.cat.default, torch.ops.aten.cat.default._schema)


def _layout(tensors: Sequence[torch.Tensor], dim: int) -> _Layout:
    (form,) = rehearse(_cat(), (tensors, dim), kept=dim)
    assert form
    require_device(tensors, tensors[0].device)
    places, offset = [], 0
    for place, tensor in enumerate(tensors):
        if tensor.numel():
            places.append((place, tuple(tensor.shape), offset))
            offset += tensor.shape[dim] * form.strides[dim]
    return Operand(*form, tensors[0].device), places
