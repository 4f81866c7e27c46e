"""A formula's call of its CANN operators.

They take contiguous matrices of one dtype, each of them whole, one row, one column or one value. A tensor that is
anything else is copied first, and a call with several dtypes runs in float32, so that its result is still rounded once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..gradients import unpacked
from ..programs.call import Call, Operand
from ..recipes.strides import Shape, broadcast
from ..target import Target, Unfused, Unsupported
from .built import Built

_COLUMNS_A_PART = 1024
_LONGEST_COUNT = 2**20  # of the columns that an integer result is exact for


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


def _matrix(common: Shape, order: Shape, shape: Shape, pieces: int, split: int) -> _Matrix:
    aligned = (1,) * (len(common) - len(shape)) + tuple(shape)
    whole = (*common[:-1], common[-1] * pieces) if common else ()
    expanded = list(aligned)
    for axes in (order[:split], order[split:]):
        if any(aligned[axis] > 1 for axis in axes):
            for axis in axes:
                expanded[axis] = whole[axis]
    return _Matrix(aligned, tuple(expanded), order, split)


@dataclass(frozen=True)
class _Plan:
    device: torch.device
    dtype: torch.dtype
    rows: int
    columns: int
    operands: Sequence[_Matrix]
    results: Sequence[_Matrix]

    def matrices(self, layouts: Sequence[_Matrix], tensors: Sequence[torch.Tensor], dtype: torch.dtype) -> list[Any]:
        return [layout.of(tensor, dtype, self.device) for layout, tensor in zip(layouts, tensors, strict=True)]


@dataclass(frozen=True, eq=False)
class FormulaOperators:
    """Tensors are given by their positions among the formula's."""

    forward_operator: Built
    backward_operator: Built
    pieces: Sequence[int]  # that each tensor's last dimension is cut into
    per_row: Sequence[bool]  # for each result, whether it has one value for each row
    reduces: bool
    spanning: Sequence[Sequence[int]]  # sets of tensors, each of which must cover all the columns
    floating: Sequence[Sequence[int]] = ()  # sets of tensors, each of which must have one that is no integer
    masks: Sequence[int] = ()  # the tensors that must be bool

    def forward(
        self, target: Target, call: Call, tensors: Sequence[torch.Tensor], numbers: Sequence[float] = ()
    ) -> Any:
        plan = self._plan(call)
        if plan.dtype not in target.dtypes:
            raise Unfused(f"these dtypes meet in {plan.dtype}, which the spec does not list for {target.platform}")
        outputs = [result.operand._replace(dtype=plan.dtype).empty() for result in call.results]
        if plan.rows * plan.columns:
            inputs = plan.matrices(plan.operands, tensors, plan.dtype)
            self.forward_operator(target, inputs, numbers, plan.matrices(plan.results, outputs, plan.dtype))
        return unpacked([output.to(result.dtype) for output, result in zip(outputs, call.results, strict=True)])

    def backward(
        self,
        target: Target,
        call: Call,
        needs: Sequence[bool],
        given: Sequence[torch.Tensor | None],
        tensors: Sequence[torch.Tensor],
        numbers: Sequence[float] = (),
    ) -> list[torch.Tensor | None]:
        plan = self._plan(call)
        incoming = [
            result.operand._replace(dtype=plan.dtype).empty().zero_() if grad is None else grad
            for grad, result in zip(given, call.results, strict=True)
        ]
        if not plan.rows * plan.columns:
            return [torch.zeros_like(tensor) if needed else None for tensor, needed in zip(tensors, needs, strict=True)]
        # The gradient of a tensor that had to be expanded is summed here, so it must not be rounded before.
        is_unfinished = any(needed and matrix.added for needed, matrix in zip(needs, plan.operands, strict=True))
        dtype = torch.float32 if is_unfinished or any(grad.dtype != plan.dtype for grad in incoming) else plan.dtype
        rooms = [self._room(target, plan, index, needed, dtype) for index, needed in enumerate(needs)]
        dense, sums = zip(*rooms, strict=True)
        inputs = plan.matrices([*plan.results, *plan.operands], [*incoming, *tensors], dtype)
        self.backward_operator(target, inputs, numbers, [*dense, *sums] if len(tensors) > 1 else dense)
        return [
            matrix.back(parts.sum(0) if parts.numel() else whole)
            .sum_to_size(tensor.shape)
            .to(tensor.device, tensor.dtype)
            if needed
            else None
            for needed, matrix, tensor, whole, parts in zip(needs, plan.operands, tensors, dense, sums, strict=True)
        ]

    def _room(self, target: Target, plan: _Plan, index: int, needed: bool, dtype: torch.dtype) -> tuple[Any, Any]:
        """For a tensor's gradient, and for its partial sums. Whichever does not apply is empty."""
        assert target.backward_tiling
        rows, columns = plan.operands[index].shape
        has_columns = columns >= plan.columns
        is_dense = has_columns and rows == plan.rows
        # There is a part for each group of cores that shares the tensor, so the order of the sum is fixed.
        across = 1 if has_columns or self.reduces else -(-plan.columns // _COLUMNS_A_PART)
        parts = min(plan.rows // rows * across, target.backward_tiling.programs)
        device = plan.device
        whole = torch.empty((rows, columns) if needed and is_dense else (0,), dtype=dtype, device=device)
        sums_shape = (parts, rows * columns) if needed and not is_dense else (0,)
        return whole, torch.zeros(sums_shape, dtype=torch.float32, device=device)

    def _plan(self, call: Call) -> _Plan:
        if self not in call.plans:
            call.plans[self] = self._make_plan(call)
        return call.plans[self]  # type: ignore[no-any-return]

    def _make_plan(self, call: Call) -> _Plan:
        operands, results = ([item.operand for item in side if item] for side in (call.arguments, call.results))
        is_floating = all(any(operands[at].dtype.is_floating_point for at in tensors) for tensors in self.floating)
        if not is_floating or any(operands[at].dtype != torch.bool for at in self.masks):
            raise Unfused("the call computes with integers, and Ascend C in floating point")
        shape = self._common_shape(operands, results)
        last, order = max(len(shape) - 1, 0), call.results[0].full_order
        order = order if len(order) == len(shape) else tuple(range(len(shape)))

        def arranged(split: int) -> list[_Matrix]:
            pairs = zip(operands, self.pieces, strict=True)
            return [_matrix(shape, order, operand.shape, pieces, split) for operand, pieces in pairs]

        splits = [last] if self.reduces or max(self.pieces) > 1 else range(last + 1)
        split = min(splits, key=lambda split: sum(matrix.added for matrix in arranged(split)))
        rows, columns = _Matrix(shape, shape, order, split).shape
        if self.reduces and columns > _LONGEST_COUNT and not all(item.dtype.is_floating_point for item in results):
            raise Unfused("the rows are too long to be counted in float32")
        matrices = [_matrix(shape, order, result.shape, 1, split) for result in results]
        return _Plan(call.device, _common_dtype([*operands, *results]), rows, columns, arranged(split), matrices)

    def _common_shape(self, operands: Sequence[Operand], results: Sequence[Operand]) -> Shape:
        """What the tensors broadcast to, with one piece's width for the last dimension."""
        if any(math.prod(item.shape[-1:]) % pieces for item, pieces in zip(operands, self.pieces, strict=True)):
            raise Unfused("a tensor that the formula cuts into pieces is broadcast along them")
        shapes = [
            (*item.shape[:-1], *(size // pieces for size in item.shape[-1:]))
            for item, pieces in zip(operands, self.pieces, strict=True)
        ]
        try:
            shape = broadcast(shapes)
        except Unsupported:
            raise Unfused("the tensors have no common shape") from None
        for result, is_per_row in zip(results, self.per_row, strict=True):
            if tuple(result.shape) != ((*shape[:-1], 1) if is_per_row and shape else shape):
                raise Unfused("the results differ in shape")
        for tensors in self.spanning:
            if all(math.prod(shapes[at][-1:]) != math.prod(shape[-1:]) for at in tensors):
                raise Unfused("a reduction or a result is narrower than the other tensors")
        if shape[-1:] == (0,) and any(self.per_row):
            raise Unfused("the rows are empty")
        return shape


def _common_dtype(operands: Sequence[Operand]) -> torch.dtype:
    """Any floating dtype holds a mask."""
    dtypes = {operand.dtype for operand in operands} - {torch.bool}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32
