"""The host side of a formula's Triton kernels."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import torch

from ..recipes.formula import Call, Formula, Operand, describe, reduce_gradient, unpacked
from ..recipes.rows import Rows, arrange
from ..recipes.strides import dense_strides
from ..target import Target, Tiling
from .launcher import Launch, stored_dtype
from .partial_sums import plan_total
from .row_tiles import Kernels, RowTiles
from .warp_tiles import WarpTiles

__all__ = ["FormulaKernels", "Kernels"]


@dataclass(frozen=True)
class _Plan:
    call: Call
    outputs: Sequence[Operand | None]
    rows: Rows | None = None  # None when there is nothing to compute
    launch: Launch | None = None
    totals: Mapping[int, Callable[[torch.Tensor], torch.Tensor]] = field(default_factory=dict)  # of partial sums
    twins: Mapping[int, int] = field(default_factory=dict)
    keeping: tuple[Launch, Operand] | None = None  # an earlier launch, and the values that it keeps for each row

    @cached_property
    def narrows(self) -> bool:
        """Whether a result is stored wider than it is returned."""
        return tuple(self.outputs) != self.call.results

    def run(self, inputs: Sequence[torch.Tensor], scalars: Sequence[float]) -> list[Any]:
        outputs = [output and output.empty() for output in self.outputs]
        if self.rows and self.launch:
            inputs = self.rows.readable(inputs)
            rest: list[Any] = [*map(float, scalars)]
            if self.keeping:
                launch, kept = self.keeping
                rest.append(kept.empty())
                launch(*inputs, *[None] * len(outputs), *rest)
            self.launch(*inputs, *outputs, *rest)
        return outputs


class FormulaKernels:
    def __init__(self, recipe: Formula, forward: Kernels, backward: Kernels) -> None:
        self.recipe = recipe
        self.kernels = {"forward": forward, "backward": backward}
        self._forward_plan = lru_cache(maxsize=1024)(self._plan_forward)
        self._backward_plan = lru_cache(maxsize=1024)(self._plan_backward)

    def forward(self, target: Target, tensors: Sequence[torch.Tensor], scalars: Sequence[float] = ()) -> Any:
        plan = self._forward_plan(target, describe(tensors))
        outputs = plan.run(tensors, scalars)
        if plan.narrows:
            outputs = [output.to(result.dtype) for output, result in zip(outputs, plan.call.results, strict=True)]
        return unpacked(outputs)

    def backward(
        self,
        target: Target,
        needs: tuple[bool, ...],
        incoming: Sequence[torch.Tensor],
        tensors: Sequence[torch.Tensor],
        scalars: Sequence[float] = (),
    ) -> list[torch.Tensor | None]:
        plan = self._backward_plan(target, needs, describe(tensors), describe(incoming))
        gradients = plan.run((*incoming, *tensors), scalars)
        for index, operand in enumerate(plan.call.operands):
            if total := plan.totals.get(index):
                gradients[index] = total(gradients[index])
            if index in plan.twins:
                gradients[index] = gradients[plan.twins[index]]
            elif needs[index] and not _is_like(gradients[index], operand):
                gradients[index] = reduce_gradient(gradients[index], operand)
        return gradients

    def _plan_forward(self, target: Target, tensors: tuple[Any, ...]) -> _Plan:
        call = self.recipe.plan(target, tensors)
        outputs = [result._replace(dtype=stored_dtype(target, result.dtype)) for result in call.results]
        if not math.prod(call.shape):
            return _Plan(call, outputs)
        assert target.tiling
        rows = arrange(call, call.operands, self.recipe.is_row_wise)
        tiled = _tiled(self.kernels["forward"], target.tiling, call, rows)
        return _Plan(call, outputs, rows, tiled.launch({}))

    def _plan_backward(
        self, target: Target, needs: tuple[bool, ...], tensors: tuple[Any, ...], incoming: tuple[Any, ...]
    ) -> _Plan:
        call, kernels = self.recipe.plan(target, tensors), self.kernels["backward"]
        outputs = [_gradient(target, call, index) if needed else None for index, needed in enumerate(needs)]
        if not math.prod(call.shape):
            return _Plan(call, outputs)
        tiling = target.backward_tiling
        assert tiling
        inputs = [*(Operand(*fields) for fields in incoming), *call.operands]
        rows = arrange(call, inputs, self.recipe.is_row_wise, with_gradients=True)
        can_sum = kernels.sweep is None or not target.lacks("masked_sum")
        twins = _twins(kernels, call, needs)
        computed = [needed and index not in twins for index, needed in enumerate(needs)]
        summed = [
            bool(can_sum and computed[index] and sum_flag) and index + len(incoming) in rows.row_vectors
            for index, (_, sum_flag) in enumerate(kernels.flags)
        ]
        tiled, keeping = _tiled(kernels, tiling, call, rows, sums=any(summed)), None
        if tiled.sums and tiled.in_passes and kernels.last_pass:
            keeping = _plan_keeping(kernels, tiling, call, rows)
            tiled = _tiled(replace(kernels, sweep=kernels.last_pass, passes=None), tiling, call, rows, sums=True)
        # Each partial sum has a row of its own, so the order of the whole sum is fixed.
        sums = Operand((tiled.partial_sums, rows.columns), (rows.columns, 1), torch.float32, call.device)
        flags, totals = {}, {}
        for index, (store_flag, sum_flag) in enumerate(kernels.flags):
            flags[store_flag] = computed[index] and not summed[index]
            if sum_flag:
                flags[sum_flag] = summed[index]
            if summed[index]:
                outputs[index], totals[index] = sums, plan_total(target, tiling, sums, call.operands[index])
            elif not computed[index]:
                outputs[index] = None
        return _Plan(call, outputs, rows, tiled.launch(flags), totals, twins, keeping)


def _tiled(kernels: Kernels, tiling: Tiling, call: Call, rows: Rows, sums: bool = False) -> RowTiles:
    return (WarpTiles if tiling.elements_per_warp else RowTiles)(kernels, tiling, call, rows, sums)


def _plan_keeping(kernels: Kernels, tiling: Tiling, call: Call, rows: Rows) -> tuple[Launch, Operand]:
    """The passes that reduce, without the one that stores."""
    launch = _tiled(kernels, tiling, call, rows).launch({store: False for store, _ in kernels.flags}, keeps=True)
    return launch, Operand((rows.batches * rows.rows, kernels.kept), (kernels.kept, 1), torch.float32, call.device)


def _is_like(gradient: torch.Tensor, operand: Operand) -> bool:
    """Quicker to ask than to have torch sum and convert nothing."""
    return (gradient.shape, gradient.dtype, gradient.device) == (operand.shape, operand.dtype, operand.device)


def _twins(kernels: Kernels, call: Call, needs: Sequence[bool]) -> dict[int, int]:
    """Equal gradients of like tensors are stored once and shared, as torch shares that of a sum."""
    kinds = [operand._replace(strides=()) for operand in call.operands]
    return {
        index: twin
        for index, twin in kernels.twins.items()
        if needs[index] and needs[twin] and kinds[index] == kinds[twin]
    }


def _gradient(target: Target, call: Call, index: int) -> Operand:
    """Room for a gradient at every element. That of a broadcast tensor stays in float32 until it is summed."""
    operand, pieces = call.operands[index], call.pieces[index]
    shape = (*call.shape[:-1], call.width * pieces) if call.shape else ()
    is_final = tuple(operand.shape) == shape and operand.dtype != torch.float64
    dtype = stored_dtype(target, operand.dtype) if is_final else torch.float32
    return Operand(shape, dense_strides(shape, call.order), dtype, call.device)
