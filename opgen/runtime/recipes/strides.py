"""Shapes and strides: broadcasting, the order of a result's dimensions, and merging dimensions."""

from collections.abc import Iterable, Sequence

import torch

from ..sizes import assume, known
from ..target import Unsupported

Shape = tuple[int, ...]


def broadcast(shapes: Iterable[Sequence[int]]) -> Shape:
    result: list[int] = []
    for shape in shapes:
        result = [1] * (len(shape) - len(result)) + result
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if known(result[axis] == 1):
                result[axis] = size
            elif not known(size == 1) and not assume(size == result[axis]):
                raise Unsupported(f"the shapes do not broadcast: size {result[axis]} meets {size} at dimension {axis}")
    return tuple(result)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], rank: int) -> Shape:
    return (0,) * (rank - len(shape)) + tuple(
        0 if known(size == 1) else step for size, step in zip(shape, strides, strict=True)
    )


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides with no gaps, with the dimensions laid out in `order`, outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1) if type(shape[axis]) is int else torch.sym_max(shape[axis], 1)
    return tuple(strides)


def memory_order(shape: Shape, operands: Sequence[Shape]) -> Shape:
    """The dimensions from outermost to innermost, as torch orders a pointwise result: earlier operands decide first."""

    def is_outside(first: int, second: int) -> bool | None:
        for strides in operands:
            one, other = strides[first], strides[second]
            if known(one == 0) or known(other == 0):
                continue
            if not known(one == other):
                return known(one >= other) or (not known(one <= other) and known(one % other == 0))
            if known(shape[first] > shape[second]):
                return True
        return None

    inner_first = list(reversed(range(len(shape))))
    for position in range(1, len(shape)):
        moving = position
        for other in reversed(range(position)):
            outside = is_outside(inner_first[other], inner_first[moving])
            if outside:
                inner_first[other], inner_first[moving], moving = inner_first[moving], inner_first[other], other
            elif outside is not None:
                break
    return tuple(reversed(inner_first))


def merge(shape: Shape, axes: Iterable[int], operands: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """The size, and each operand's stride, of the fewest dimensions that walk `axes` in that order."""
    merged: list[tuple[int, Shape]] = []
    for axis in axes:
        size, strides = shape[axis], tuple(operand[axis] for operand in operands)
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple(size * stride for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged


def significant_strides(shape: Sequence[int], strides: Sequence[int]) -> Shape:
    """Those that say where an element is. Two tensors of one shape lie alike if these are equal."""
    return () if 0 in shape else tuple(stride for size, stride in zip(shape, strides, strict=True) if size > 1)


def lie_alike(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    return significant_strides(shape, first) == significant_strides(shape, second)


def reach(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The largest offset of any element."""
    return sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True))
