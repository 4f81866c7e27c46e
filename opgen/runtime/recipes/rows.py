"""A formula's call as batches × rows × columns, which is all that a tiled kernel sees of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .formula import Call, Operand
from .strides import Shape, broadcast_strides, dense_strides, merge, reach


@dataclass(frozen=True)
class Rows:
    batches: int
    rows: int
    columns: int
    strides: tuple[Shape, ...]  # for each input: of batches, rows and columns
    copies: dict[int, Operand]  # the inputs that a kernel cannot read where they are, and what to copy them into
    row_vectors: frozenset[int]  # the inputs that are one row, shared by all the rows
    reach: int  # the largest offset into any input
    loaded_bytes: Sequence[int]  # of each input, for one element of the results, at most

    def readable(self, inputs: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if not self.copies:
            return inputs
        return [
            self.copies[index].empty().copy_(item) if index in self.copies else item
            for index, item in enumerate(inputs)
        ]


def arrange(call: Call, inputs: Sequence[Operand], row_wise: bool, with_gradients: bool = False) -> Rows:
    """Merge dimensions until three are left. Inputs that stand in the way of that are copied, the worst first."""
    inputs = list(inputs)
    copies = {
        index: Operand((), (), torch.float32, call.device)
        for index, item in enumerate(inputs)
        if not item.shape and (item.device != call.device or item.dtype == torch.float64)
    }
    rank = len(call.shape)
    # A gradient can be summed over rows inside the kernel only if no merged dimension is part shared and part not.
    broadcast = [
        index for index, item in enumerate(inputs) if with_gradients and math.prod(item.shape) < math.prod(call.shape)
    ]
    sums = [broadcast_strides(inputs[index].shape, dense_strides(inputs[index].shape), rank) for index in broadcast]
    while True:
        strides = [broadcast_strides(item.shape, item.strides, rank) for item in inputs]
        dimensions = _dimensions(call, [*strides, *sums], row_wise)
        if len(dimensions) <= 3:
            break
        if sums:
            broadcast, sums = [], []
            continue
        worst = max(range(len(inputs)), key=lambda index: len(_dimensions(call, [strides[index]], row_wise)))
        shape = (*call.shape[:-1], inputs[worst].shape[-1]) if row_wise else call.shape
        inputs[worst] = copies[worst] = inputs[worst]._replace(shape=shape, strides=dense_strides(shape, call.order))
    dimensions = [(1, (0,) * (len(inputs) + len(sums)))] * (3 - len(dimensions)) + dimensions
    (batches, rows, columns), steps = zip(*dimensions, strict=True)
    by_input = tuple(zip(*steps, strict=True))
    vectors = frozenset(
        index for index, walk in zip(broadcast, by_input[len(inputs) :], strict=True) if walk == (0, 0, 1)
    )
    farthest = max(reach(item.shape, item.strides) for item in inputs)
    loaded = [item.dtype.itemsize * max(call.pieces) for item in inputs]
    return Rows(batches, rows, columns, by_input[: len(inputs)], copies, vectors, farthest, loaded)


def _dimensions(call: Call, strides: Sequence[Shape], row_wise: bool) -> list[tuple[int, Shape]]:
    if not row_wise or not call.shape:
        return merge(call.shape, call.order, strides)
    return [*merge(call.shape, call.order[:-1], strides), (call.width, tuple(item[-1] for item in strides))]
