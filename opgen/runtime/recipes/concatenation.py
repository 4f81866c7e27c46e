"""A call that joins tensors: each is copied to its place in the result."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from ..dispatch import Arguments, uncounted
from ..overlap import require_apart
from ..overloads import Overload
from ..programs.call import Operand, describe
from ..rehearsal import Form, rehearse, remember
from ..target import Target, Unsupported
from .base import Recipe
from .destinations import make_room, require_device, require_own_memory
from .strided_copy import Write, write_all
from .strides import Shape

# The result, and the shape, strides and offset in it of each tensor that has elements, by its place in the list.
_Layout = tuple[Operand, list[tuple[int, Shape, Shape, int]]]


class Concatenation(Recipe):
    has_native_backward = True

    def __init__(self, sources: int, dim: int | None = None, new_dim: int = 0) -> None:
        self.sources, self.dim, self.stacks = sources, new_dim if dim is None else dim, dim is None
        self._layouts: dict[Any, _Layout] = {}

    def serve(self, overload: Overload, target: Target, kernel: Callable[..., Any], arguments: Arguments) -> Any:
        if not overload.written:
            return kernel(target, *arguments)
        given, destination = overload.as_defined(arguments), arguments[overload.written[0]]
        form = self._layout(given[self.sources], given[self.dim])[0]
        if destination.dtype != form.dtype or (destination.numel() and destination.shape != form.shape):
            raise Unsupported("`out` differs from the result in its dtype or its shape")
        require_apart([destination], (0,))
        require_device([destination], given[self.sources][0].device)
        require_own_memory(destination, given[self.sources], may_be_one=False)
        result = kernel(target, *given)
        with uncounted():
            make_room(destination, Form(*form[:3]))
            return destination.copy_(result)

    def forward(self, target: Target, write: Write, arguments: Arguments) -> torch.Tensor:
        tensors, dim = arguments[self.sources], arguments[self.dim]
        room, places = self._layout(tensors, dim)
        target.require_dtype(room.dtype)
        result = room.empty()
        with uncounted():
            for place, shape, strides, offset in places:
                piece = result.as_strided(shape, strides, result.storage_offset() + offset)
                write_all(target, write, piece, tensors[place])
        return result

    def _layout(self, tensors: Sequence[torch.Tensor], dim: int) -> _Layout:
        key = describe(tensors), dim
        return self._layouts.get(key) or remember(self._layouts, key, _layout(tensors, dim, self.stacks))


@cache
def _cat() -> Overload:
    return Overload(torch.ops.aten.cat.default, torch.ops.aten.cat.default._schema)


def _layout(tensors: Sequence[torch.Tensor], dim: int, stacks: bool) -> _Layout:
    pieces = tensors
    if stacks and tensors:
        if len({item.shape for item in tensors}) > 1 or not -tensors[0].dim() - 1 <= dim <= tensors[0].dim():
            raise Unsupported("the tensors cannot be stacked along this dimension")
        pieces = [item.unsqueeze(dim) for item in tensors]
    (form,) = rehearse(_cat(), (pieces, dim), kept=dim)
    assert form
    require_device(tensors, tensors[0].device)
    strides = tuple(step for axis, step in enumerate(form.strides) if not stacks or axis != dim % len(form.shape))
    places, offset = [], 0
    for place, piece in enumerate(pieces):
        if piece.numel():
            places.append((place, tuple(tensors[place].shape), strides, offset))
            offset += piece.shape[dim] * form.strides[dim]
    return Operand(*form, tensors[0].device), places
