"""Products that the vendor's library takes, since their factors are batches of matrices as they lie."""

import math
from collections.abc import Sequence

import torch

from ...programs.frame import Slot
from ...recipes.strides import Shape, dense_strides, merge
from ..nests import Step
from .described import Matrix, Product

_FEW_ROWS = 32  # for which our tiles beat the vendor's

View = tuple[Shape, Shape, int]  # sizes, strides and an offset


def into_result(product: Product) -> list[Step]:
    """The whole launch, if it does nothing but multiply. Empty if the library cannot take it."""
    return _steps(product, [product.result], product.adds) if product.result else []


def takes_first_pass(product: Product) -> bool:
    return bool(into_partials(product, Slot(-1, torch.float32, stored=torch.float32)))


def into_partials(product: Product, partials: Slot) -> list[Step]:
    *leading, columns = (product.lengths[letter] for letter in product.order)
    sizes = *leading, len(product.factors), columns
    room = Slot(partials.index, partials.dtype, len(sizes), partials.stored, sizes, dense_strides(sizes))
    letters = f"{product.order[:-1]}-{product.order[-1]}"
    starts = ((*[0] * len(leading), place, 0) for place in range(len(product.factors)))
    return _steps(product, [Matrix(room, letters, start) for start in starts], adds=False)


def _steps(product: Product, results: Sequence[Matrix], adds: bool) -> list[Step]:
    dtype, *others = {*product.rounded, *(item.slot.stored for pair in product.factors for item in pair)}
    is_taken = not others and dtype.is_floating_point and dtype.itemsize > 1
    if not is_taken or results[0].slot.stored not in (dtype, torch.float32):
        return []
    if min(product.rows, product.columns) <= _FEW_ROWS:
        return []
    steps = []
    for pair, result in zip(product.factors, results, strict=True):
        if not (views := _views(product, *pair, result)):
            return []
        steps.append(Step(_multiply, [item.slot for item in (*pair, result)], (views, adds)))
    return steps


def _views(product: Product, *matrices: Matrix) -> tuple[View, ...]:
    """Of the two factors and the result, each with three dimensions. Empty if some do not merge."""
    if not all(item.is_inside(product.lengths) for item in matrices):
        return ()
    left, right, out = (set(item.letters) - {"-"} for item in matrices)
    letters = list(dict.fromkeys("".join(item.letters for item in reversed(matrices)).replace("-", "")))
    lengths = tuple(product.lengths[letter] for letter in letters)
    steps = [tuple(map(item.stride, letters)) for item in matrices]
    kinds = [left & right & out, left - right, right - left, (left & right) - out]
    merged = [merge(lengths, [at for at, letter in enumerate(letters) if letter in kind], steps) for kind in kinds]
    if any(len(found) > 1 for found in merged) or not math.prod(lengths):
        return ()
    sizes, strides = zip(*(found[0] if found else (1, (1, 1, 1)) for found in merged), strict=True)
    return tuple(
        (tuple(sizes[kind] for kind in own), tuple(strides[kind][place] for kind in own), matrices[place].offset)
        for place, own in enumerate([(0, 1, 3), (0, 3, 2), (0, 1, 2)])
    )


def _multiply(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor, views: Sequence[View], adds: bool) -> None:
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
        first, second, room = (
            item.as_strided(sizes, strides, item.storage_offset() + offset)
            for item, (sizes, strides, offset) in zip((left, right, out), views, strict=True)
        )
        wider = () if out.dtype == left.dtype else (out.dtype,)
        if adds:
            torch.baddbmm(room, first, second, *wider, out=room)
        else:
            torch.bmm(first, second, *wider, out=room)
