"""A formula's call of its CANN operators.

They take contiguous matrices of one dtype, each of them whole, one row, one column or one value. A tensor that is
anything else is copied first, and a call with several dtypes runs in float32, so that its result is still rounded once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from ..recipes.formula import Call, Formula, Operand, describe, reduce_gradient, unpacked
from ..recipes.strides import Shape
from ..target import Target, Unfused
from .built import Built

_COLUMNS_A_PART = 1024


@dataclass(frozen=True)
class _Matrix:
    """A tensor as the operator sees it."""

    aligned: Shape  # its own shape at the call's rank
    expanded: Shape  # the same, with any broadcast that the operator cannot do carried out
    order: Shape
    split: int  # how many dimensions, in that order, make the rows

    @property
    def shape(self) -> Shape:
        sizes = [self.expanded[axis] for axis in self.order]
        return math.prod(sizes[: self.split]), math.prod(sizes[self.split :])

    @property
    def added(self) -> int:
        return math.prod(self.expanded) - math.prod(self.aligned)

    def of(self, tensor: torch.Tensor, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        walked = tensor.expand(self.expanded).permute(self.order)
        if not walked.is_contiguous() or walked.dtype != dtype or walked.device != device:
            walked = torch.empty(walked.shape, dtype=dtype, device=device).copy_(walked)
        return walked.view(self.shape)

    def back(self, matrix: torch.Tensor) -> torch.Tensor:
        places = sorted(range(len(self.order)), key=self.order.__getitem__)
        return matrix.view([self.expanded[axis] for axis in self.order]).permute(places)


def _matrix(call: Call, shape: Shape, pieces: int, split: int) -> _Matrix:
    aligned = (1,) * (len(call.shape) - len(shape)) + tuple(shape)
    whole = (*call.shape[:-1], call.width * pieces) if call.shape else ()
    expanded = list(aligned)
    for axes in (call.order[:split], call.order[split:]):
        if any(aligned[axis] > 1 for axis in axes):
            for axis in axes:
                expanded[axis] = whole[axis]
    return _Matrix(aligned, tuple(expanded), call.order, split)


@dataclass(frozen=True)
class _Plan:
    call: Call
    dtype: torch.dtype
    rows: int
    columns: int
    operands: Sequence[_Matrix]
    results: Sequence[_Matrix]

    def matrices(self, layouts: Sequence[_Matrix], tensors: Sequence[torch.Tensor], dtype: torch.dtype) -> list[Any]:
        return [layout.of(tensor, dtype, self.call.device) for layout, tensor in zip(layouts, tensors, strict=True)]


class FormulaOperators:
    def __init__(self, recipe: Formula, forward: Built, backward: Built) -> None:
        self.recipe = recipe
        self._forward, self._backward = forward, backward
        self._plan = lru_cache(maxsize=1024)(self._make_plan)

    def forward(self, target: Target, tensors: Sequence[torch.Tensor], scalars: Sequence[float] = ()) -> Any:
        plan = self._plan(target, describe(tensors))
        if plan.dtype not in target.dtypes:
            raise Unfused(f"these dtypes meet in float32, which the spec does not list for {target.platform}")
        outputs = [result._replace(dtype=plan.dtype).empty() for result in plan.call.results]
        if plan.rows * plan.columns:
            inputs = plan.matrices(plan.operands, tensors, plan.dtype)
            self._forward(target, inputs, scalars, plan.matrices(plan.results, outputs, plan.dtype))
        return unpacked([output.to(result.dtype) for output, result in zip(outputs, plan.call.results, strict=True)])

    def backward(
        self,
        target: Target,
        needs: Sequence[bool],
        incoming: Sequence[torch.Tensor],
        tensors: Sequence[torch.Tensor],
        scalars: Sequence[float] = (),
    ) -> list[torch.Tensor | None]:
        plan = self._plan(target, describe(tensors))
        if not plan.rows * plan.columns:
            return [torch.zeros_like(tensor) if needed else None for tensor, needed in zip(tensors, needs, strict=True)]
        # The gradient of a tensor that had to be expanded is summed here, so it must not be rounded before.
        is_unfinished = any(needed and matrix.added for needed, matrix in zip(needs, plan.operands, strict=True))
        dtype = torch.float32 if is_unfinished or any(grad.dtype != plan.dtype for grad in incoming) else plan.dtype
        rooms = [self._room(target, plan, index, needed, dtype) for index, needed in enumerate(needs)]
        dense, sums = zip(*rooms, strict=True)
        inputs = plan.matrices([*plan.results, *plan.operands], [*incoming, *tensors], dtype)
        self._backward(target, inputs, scalars, [*dense, *sums] if len(tensors) > 1 else dense)
        return [
            reduce_gradient(matrix.back(parts.sum(0) if parts.numel() else whole), operand) if needed else None
            for needed, matrix, operand, whole, parts in zip(
                needs, plan.operands, plan.call.operands, dense, sums, strict=True
            )
        ]

    def _room(self, target: Target, plan: _Plan, index: int, needed: bool, dtype: torch.dtype) -> tuple[Any, Any]:
        """For a tensor's gradient, and for its partial sums. Whichever does not apply is empty."""
        assert target.backward_tiling
        rows, columns = plan.operands[index].shape
        has_columns = columns >= plan.columns
        is_dense = has_columns and rows == plan.rows
        # There is a part for each group of cores that shares the tensor, so the order of the sum is fixed.
        across = 1 if has_columns or self.recipe.reduces else -(-plan.columns // _COLUMNS_A_PART)
        parts = min(plan.rows // rows * across, target.backward_tiling.programs)
        device = plan.call.device
        whole = torch.empty((rows, columns) if needed and is_dense else (0,), dtype=dtype, device=device)
        sums_shape = (parts, rows * columns) if needed and not is_dense else (0,)
        return whole, torch.zeros(sums_shape, dtype=torch.float32, device=device)

    def _make_plan(self, target: Target, described: tuple[Any, ...]) -> _Plan:
        call = self.recipe.plan(target, described)
        last = max(len(call.shape) - 1, 0)

        def arranged(split: int) -> list[_Matrix]:
            pairs = zip(call.operands, call.pieces, strict=True)
            return [_matrix(call, operand.shape, pieces, split) for operand, pieces in pairs]

        splits = [last] if self.recipe.is_row_wise else range(last + 1)
        split = min(splits, key=lambda split: sum(matrix.added for matrix in arranged(split)))
        rows, columns = _Matrix(call.shape, call.shape, call.order, split).shape
        results = [_matrix(call, result.shape, 1, split) for result in call.results]
        return _Plan(call, _common_dtype([*call.operands, *call.results]), rows, columns, arranged(split), results)


def _common_dtype(operands: Sequence[Operand]) -> torch.dtype:
    """Any floating dtype holds a mask."""
    dtypes = {operand.dtype for operand in operands} - {torch.bool}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32
