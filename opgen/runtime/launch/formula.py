"""The host side of a formula's Triton kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch

from ..recipes.formula import Call, Formula, Operand, describe, reduce_gradient, unpacked
from ..recipes.rows import Rows, arrange
from ..recipes.strides import dense_strides
from ..target import Target, Tiling
from .launcher import Launch, grid_of, index_type, stored_dtype, tile_shape, tiles

_TRANSPOSED_WIDTH = 64
_MOST_PARTIAL_SUMS = 512


@dataclass(frozen=True)
class Kernels:
    """One direction. `sweep` holds a whole row in a tile if the formula reduces; `passes` loops over a longer one."""

    sweep: Any = None
    passes: Any = None
    flags: Sequence[tuple[str, str | None]] = ()  # for each tensor: the constants that store, and sum, its gradient


@dataclass(frozen=True)
class _Plan:
    call: Call
    outputs: Sequence[Operand | None]
    rows: Rows | None = None  # None when there is nothing to compute
    launch: Launch | None = None
    summed: frozenset[int] = frozenset()

    def run(self, inputs: Sequence[torch.Tensor], scalars: Sequence[float]) -> list[Any]:
        outputs = [output and output.empty() for output in self.outputs]
        if self.rows and self.launch:
            self.launch(*self.rows.readable(inputs), *outputs, *map(float, scalars))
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
        if target.lacks("bfloat16_casts"):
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
            if index in plan.summed:
                gradients[index] = gradients[index].sum(0).view(operand.shape)
            if needs[index]:
                gradients[index] = reduce_gradient(gradients[index], operand)
        return gradients

    def _plan_forward(self, target: Target, tensors: tuple[Any, ...]) -> _Plan:
        call = self.recipe.plan(target, tensors)
        outputs = [result._replace(dtype=stored_dtype(target, result.dtype)) for result in call.results]
        if not math.prod(call.shape):
            return _Plan(call, outputs)
        assert target.tiling
        rows = arrange(call, call.operands, self.recipe.is_row_wise)
        tiled = _Tiled(self.kernels["forward"], target.tiling, rows, self.recipe.reduces)
        return _Plan(call, outputs, rows, tiled.launch(target, call, {}))

    def _plan_backward(
        self, target: Target, needs: tuple[bool, ...], tensors: tuple[Any, ...], incoming: tuple[Any, ...]
    ) -> _Plan:
        call, kernels = self.recipe.plan(target, tensors), self.kernels["backward"]
        outputs = [_gradient(target, call, index) if needed else None for index, needed in enumerate(needs)]
        if not math.prod(call.shape):
            return _Plan(call, outputs)
        assert target.backward_tiling
        inputs = [*(Operand(*fields) for fields in incoming), *call.operands]
        rows = arrange(call, inputs, self.recipe.is_row_wise, with_gradients=True)
        tiled = _Tiled(kernels, target.backward_tiling, rows, self.recipe.reduces)
        summed = frozenset(
            index
            for index, (_, sum_flag) in enumerate(kernels.flags)
            if needs[index] and sum_flag and not tiled.in_passes and index + len(incoming) in rows.row_vectors
        )
        if summed:
            tiled.row_programs = min(tiled.row_programs, _MOST_PARTIAL_SUMS)
        flags = {}
        for index, (store_flag, sum_flag) in enumerate(kernels.flags):
            flags[store_flag] = needs[index] and index not in summed
            if sum_flag and not tiled.in_passes:
                flags[sum_flag] = index in summed
            if index in summed:  # each program has a row of its own, so the order of the sum is fixed
                outputs[index] = Operand(
                    (tiled.row_programs, rows.columns), (rows.columns, 1), torch.float32, call.device
                )
        return _Plan(call, outputs, rows, tiled.launch(target, call, flags), summed)


def _gradient(target: Target, call: Call, index: int) -> Operand:
    """Room for a gradient at every element. That of a broadcast tensor stays in float32 until it is summed."""
    operand, pieces = call.operands[index], call.pieces[index]
    shape = (*call.shape[:-1], call.width * pieces) if call.shape else ()
    is_final = tuple(operand.shape) == shape and operand.dtype != torch.float64
    dtype = stored_dtype(target, operand.dtype) if is_final else torch.float32
    return Operand(shape, dense_strides(shape, call.order), dtype, call.device)


class _Tiled:
    """The kernel, tile and grid for one arrangement of rows."""

    def __init__(self, kernels: Kernels, tiling: Tiling, rows: Rows, reduces: bool) -> None:
        self.tiling, self.rows, self.reduces = tiling, rows, reduces
        self.in_passes = reduces and (kernels.sweep is None or rows.columns > tiling.longest_row)
        self.kernel = kernels.passes if self.in_passes else kernels.sweep
        if reduces:
            widest = tiling.block if self.in_passes else tiling.longest_row
        else:
            # A square tile reads runs of neighbouring elements from a transposed input too.
            is_transposed = any(row == 1 and column > 1 for _, row, column in rows.strides)
            widest = min(tiling.block, _TRANSPOSED_WIDTH) if is_transposed else tiling.block
        self.height, self.width = tile_shape(tiling.block, rows.rows, rows.columns, widest)
        self.row_tiles, self.column_tiles = tiles(rows.rows, self.height), tiles(rows.columns, self.width)
        if reduces:
            self.column_programs, self.row_programs = 1, min(rows.batches * self.row_tiles, tiling.programs)
        else:
            self.column_programs, self.row_programs = grid_of(
                tiling.programs, self.column_tiles, rows.batches * self.row_tiles
            )

    def launch(self, target: Target, call: Call, flags: dict[str, bool]) -> Launch:
        rows = self.rows
        grid = (self.row_programs,) if self.reduces else (self.column_programs, self.row_programs)
        strides = [stride for walk in rows.strides for stride in walk]
        sizes = [*strides, rows.batches, rows.rows, rows.columns, self.row_tiles, self.column_tiles]
        reach = max(rows.reach, math.prod(call.shape) * max(call.pieces))
        constants = {
            **flags,
            "ROWS": self.height,
            "COLUMNS": self.width,
            "INDEX": index_type(reach, self.height * self.width),
        }
        return Launch(self.kernel, target, self.tiling, call.device, grid, sizes, constants)
