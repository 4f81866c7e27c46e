"""A call's tensors with the dimensions that it names made into one, where the formula expects it; and back again."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..programs.call import Operand
from ..rehearsal import Form
from ..target import Unsupported
from .strides import Shape, dense_strides, merge

Step = Callable[[Any], Any]


@dataclass(frozen=True)
class Along:
    """What a spec says of it. Arguments are given by their positions."""

    argument: int  # that names the dimensions
    tensors: Sequence[int]  # that have them
    is_shape: bool = False  # whether it gives their sizes instead, and they are the last ones
    may_be_empty: bool = False  # whether an empty list names no dimension, and not all
    has_inner: bool = False  # whether the dimensions after it become one more, which stays behind it
    index: int | None = None  # of a gather or a scatter, which leaves out what lies past its own sizes
    counts: bool = False  # whether the operator does arithmetic on the size along it


class Arrangement:
    """That of one call, which the native operator takes."""

    def __init__(self, along: Along, arguments: Sequence[Any]) -> None:
        self.along, named = along, arguments[along.argument]
        self._arguments = arguments
        self.rank = max(arguments[at].dim() for at in along.tensors if isinstance(arguments[at], torch.Tensor))
        if along.is_shape:
            named = range(-len(named), 0)
        listed = [named] if isinstance(named, int) else named or range(0 if along.may_be_empty else self.rank)
        self.axes = sorted(axis % self.rank for axis in listed) if self.rank else []
        if not (along.is_shape or along.has_inner or along.counts or along.index is not None):
            shapes = {item.shape for at in along.tensors if isinstance(item := arguments[at], torch.Tensor)}
            if len(shapes) > 1:  # some of torch's kernels neither broadcast nor check
                raise Unsupported("the tensors differ in shape")
        self._is_last = self.axes == list(range(self.rank - len(self.axes), self.rank))

    def _groups(self, rank: int) -> list[list[int]]:
        """The dimensions that make each of those that the formula sees."""
        if rank and rank != self.rank and (self.along.has_inner or not self._is_last):
            raise Unsupported("the tensors differ in rank")
        axes = [axis - self.rank + rank for axis in self.axes if axis - self.rank + rank >= 0]
        if self.along.has_inner:
            first = axes[0] if axes else 0
            return [list(range(first)), axes, list(range(first + 1, rank))]
        return [*([axis] for axis in range(rank) if axis not in axes), axes]

    def _cut(self, position: int) -> Shape:
        shape = tuple(self._arguments[position].shape)
        if self.along.index is None or len(wanted := self._arguments[self.along.index].shape) != len(shape):
            return shape
        whole = self.axes if position == self.along.tensors[0] else ()
        return tuple(size if axis in whole else min(size, wanted[axis]) for axis, size in enumerate(shape))

    def arranged(self, position: int, operand: Operand, is_written: bool) -> tuple[Operand, Step | None]:
        """What the formula sees of a tensor, and how to get that."""
        shape, groups = self._cut(position), self._groups(len(operand.shape))
        sizes = tuple(math.prod(shape[axis] for axis in axes) for axes in groups)
        merged = [merge(shape, axes, [operand.strides]) for axes in groups]
        if 0 not in sizes and any(len(parts) > 1 for parts in merged):
            if is_written:
                raise Unsupported("the dimensions of the tensor that is written do not merge")
            order = [axis for axes in groups for axis in axes]
            copy = partial(_copied, [shape[axis] for axis in order], [operand.strides[axis] for axis in order], sizes)
            return operand._replace(shape=sizes, strides=dense_strides(sizes)), copy
        if groups == [[axis] for axis in range(len(shape))] and sizes == tuple(operand.shape):
            return operand, None
        strides = tuple(parts[-1][1][0] if parts else 1 for parts in merged)
        return operand._replace(shape=sizes, strides=strides), lambda tensor: tensor.as_strided(sizes, strides)

    def strides_of(self, form: Form) -> Shape:
        """At which a result that the formula has made contiguous reads as the native one."""
        if len(form.shape) != self.rank or not self.rank:
            return dense_strides(form.shape)
        return dense_strides(form.shape, [axis for axes in self._groups(self.rank) for axis in axes])


def _copied(shape: Sequence[int], strides: Sequence[int], sizes: Shape, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided(shape, strides).contiguous().view(sizes)
