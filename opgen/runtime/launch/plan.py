"""The launches of one call. The generated `plan_forward` and `plan_backward` list them, once for each geometry."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import triton.language as tl

from ..gradients import unpacked
from ..programs.call import Call, Operand, describe
from ..programs.frame import Frame, Slot, backward_frame, forward_frame, reduce_gradient
from ..recipes.strides import Shape, dense_strides, merge
from ..target import Target, Tiling
from .launcher import stored_dtype
from .maths import cast_gaps
from .partial_sums import plan_total
from .ranking import plan_sort
from .row_tiles import Geometry, Kernels, RowTiles
from .scatter import plan_scatter
from .warp_tiles import WarpTiles

__all__ = ["Kernels", "Program"]

_TRITON_NAMES = {torch.bool: "int1", torch.float8_e4m3fn: "float8e4nv", torch.float8_e5m2: "float8e5"}

Saved = dict[int, torch.Tensor] | None


@dataclass(frozen=True)
class _Step:
    run: Callable[..., object]
    operands: Sequence[Slot]


@dataclass
class Plan:
    target: Target
    tiling: Tiling
    frame: Frame
    saves: bool  # whether the forward keeps values for the backward
    steps: list[_Step] = field(default_factory=list)
    temporaries: list[Slot] = field(default_factory=list)
    kept: list[Slot] = field(default_factory=list)  # those of the temporaries
    twins: dict[int, int] = field(default_factory=dict)
    fault: Slot | None = None
    _waiting: list[tuple[Callable[[], None], Sequence[Slot], Sequence[Slot]]] = field(default_factory=list)

    @property
    def size(self) -> Any:
        return self.frame.size

    def temporary(self, dtype: torch.dtype, *sizes: int) -> Slot:
        stored = stored_dtype(self.target, dtype)
        index = len(self.frame.slots) + len(self.temporaries)
        self.temporaries.append(Slot(index, dtype, len(sizes), stored, sizes, dense_strides(sizes), is_wanted=False))
        return self.temporaries[-1]

    def saved(self, dtype: torch.dtype, *sizes: int) -> Slot:
        self.kept.append(slot := self.temporary(dtype, *sizes))
        slot.is_wanted = self.saves
        return slot

    def share(self, gradient: Slot, twin: Slot) -> None:
        """Equal gradients of like tensors are stored once, as torch shares that of a sum."""
        first = len(self.frame.slots) - len(self.frame.rooms)
        own, other = (self.frame.outputs[slot.index - first] for slot in (gradient, twin))
        if own and other and own.operand._replace(strides=()) == other.operand._replace(strides=()):
            self.twins[gradient.index - first] = twin.index - first
            gradient.is_wanted, self.frame.rooms[gradient.index - first] = False, None
            self.frame.finishers.pop(gradient.index - first, None)

    def fits(
        self, kernels: Kernels, outer: Shape, lanes: Shape, reads: Mapping[Slot, str], writes: Mapping[Slot, str]
    ) -> bool:
        """Whether a tile holds whole rows."""
        return not self._tiles(kernels, outer, lanes, reads, writes).in_passes

    def launch(
        self,
        kernels: Kernels,
        outer: Shape,
        lanes: Shape,
        reads: Mapping[Slot, str],
        writes: Mapping[Slot, str],
        numbers: Sequence[Slot] = (),
        **dtypes: torch.dtype,
    ) -> None:
        """A tensor has a letter for each dimension: `c` if a lane walks it, `r` if rows do, `b` if others, or `-`."""
        plan = partial(self._launch, kernels, outer, lanes, reads, writes, numbers, dtypes)
        self._waiting.append((plan, list(reads), [] if kernels.checks else list(writes)))

    def sort(self, order: Slot, keys: Slot, descending: bool) -> None:
        def plan() -> None:
            if count := math.prod(keys.sizes):
                run = plan_sort(self.tiling, self.frame.device, count, keys.sizes[-1], keys.stored, descending)
                self.steps.append(_Step(run, (keys, order)))

        self._waiting.append((plan, [keys], [order]))

    def scatter(self, table: Slot, keys: Slot, values: Slot, averages: Slot, rank: int, accumulates: bool) -> None:
        def plan() -> None:
            if math.prod(table.sizes):
                self.steps.append(
                    _Step(self._scatter(table, keys, values, rank, accumulates), (table, keys, values, averages))
                )

        self._waiting.append((plan, [keys, values], [table]))

    def settle(self) -> None:
        """Plan the launches that something needs."""
        needed = []
        for plan, reads, writes in reversed(self._waiting):
            if not writes or any(slot.is_wanted for slot in writes):
                needed.append(plan)
                for slot in reads:
                    slot.is_wanted = True
        for plan in reversed(needed):
            plan()

    def _summed(self, kernels: Kernels, writes: Mapping[Slot, str]) -> dict[Slot, bool]:
        """Whether the kernel adds up each of the tensors that it could."""
        can_sum, slots = not self.target.lacks("masked_sum"), list(writes)
        return {
            slots[at]: can_sum and slots[at].is_wanted and (slots[at].is_row or not flag)
            for at, flag in kernels.sums.items()
        }

    def _tiles(
        self, kernels: Kernels, outer: Shape, lanes: Shape, reads: Mapping[Slot, str], writes: Mapping[Slot, str]
    ) -> RowTiles:
        geometry = Geometry(
            self.frame.device, outer, lanes, reads, writes, [getattr(self.size, name) for name in kernels.vectors]
        )
        kind = WarpTiles if self.tiling.elements_per_warp else RowTiles
        return kind(kernels, self.tiling, geometry, any(self._summed(kernels, writes).values()), self.target)

    def _launch(
        self,
        kernels: Kernels,
        outer: Shape,
        lanes: Shape,
        reads: Mapping[Slot, str],
        writes: Mapping[Slot, str],
        numbers: Sequence[Slot],
        dtypes: Mapping[str, torch.dtype],
    ) -> None:
        tiled, summed = self._tiles(kernels, outer, lanes, reads, writes), self._summed(kernels, writes)
        constants: dict[str, Any] = {
            name: getattr(tl, _TRITON_NAMES.get(dtype) or str(dtype).removeprefix("torch."))
            for name, dtype in dtypes.items()
        }
        constants |= {flag: summed[list(writes)[at]] for at, flag in kernels.sums.items() if flag}
        constants["CASTS"] = cast_gaps(self.target)
        operands, totals = [*reads, *(slot for slot in writes if slot not in reads)], []
        for place, slot in enumerate(operands):
            slot.is_wanted |= slot in self.temporaries and slot not in self.kept
            is_static = slot in summed and not kernels.sums[list(writes).index(slot)]
            if slot.is_wanted and (summed.get(slot) or is_static):
                # Each partial sum has a row of its own, so the order of the whole sum is fixed.
                rows = (tiled.row_programs if summed[slot] else math.prod(outer)) * bool(math.prod(outer))
                operands[place] = self.temporary(
                    torch.float32, rows, slot.sizes[-1] if slot.is_row else math.prod(slot.sizes)
                )
                operands[place].is_wanted = True
                totals.append(_Step(self._total(operands[place], slot), (operands[place], slot)))
        options = {}
        if kernels.checks:
            if self.target.lacks("device_assert"):
                self.fault = self.fault or self.temporary(torch.int32)
                self.fault.is_wanted = True
            else:  # an assertion is compiled in only under `debug`, which would also check every addition for overflow
                options = {"debug": True, "sanitize_overflow": False}
            operands.append(self.fault or self.temporary(torch.int32))
        if math.prod(outer) and (kernels.checks or kernels.pointwise is None or lanes[0]):
            sizes = [getattr(self.size, name) for name in kernels.sizes]
            self.steps.append(_Step(tiled.launch(sizes, constants, options), (*operands, *numbers)))
        self.steps += totals

    def _total(self, sums: Slot, slot: Slot) -> Callable[..., object]:
        place = slot.index - len(self.frame.slots) + len(self.frame.rooms)
        if slot.is_row and (output := self.frame.outputs[place]):
            dtype = stored_dtype(self.target, output.dtype)
            self.frame.rooms[place] = Operand(
                output.operand.shape, dense_strides(output.operand.shape), dtype, self.frame.device
            )
            self.frame.finishers[place] = partial(reduce_gradient, operand=output.operand)
            if (dtype, self.frame.device) == (output.dtype, output.operand.device):
                del self.frame.finishers[place]
        return plan_total(self.target, self.tiling, self.frame.device, *sums.sizes)

    def _scatter(self, table: Slot, keys: Slot, values: Slot, rank: int, accumulates: bool) -> Callable[..., object]:
        table_matrix, is_direct = self._matrix(table, len(table.sizes) - rank)
        values_matrix, is_readable = self._matrix(values, len(keys.sizes))  # which lack the row's dimensions of 1
        scatter = plan_scatter(self.target, self.tiling, table_matrix, values_matrix, accumulates)

        def run(rows: torch.Tensor, keys: torch.Tensor, addends: torch.Tensor, averages: bool) -> None:
            room = rows if is_direct else table.view(rows).contiguous()
            scatter(room, keys, addends if is_readable else values.view(addends).contiguous(), bool(averages))
            if not is_direct:
                table.view(rows).copy_(room)

        return run

    def _matrix(self, slot: Slot, cut: int) -> tuple[Operand, bool]:
        """With the dimensions before `cut` as rows; and whether it lies so already, or has to be made contiguous."""
        shape = math.prod(slot.sizes[:cut]), math.prod(slot.sizes[cut:])
        sides = [merge(slot.sizes, axes, [slot.strides]) for axes in (range(cut), range(cut, len(slot.sizes)))]
        is_direct = all(len(side) <= 1 for side in sides)
        strides = tuple(side[0][1][0] if side else 1 for side in sides) if is_direct else dense_strides(shape)
        return Operand(shape, strides, slot.stored, self.frame.device), is_direct


class _Runner:
    """A plan, laid out to be quick to run. Its values are the inputs, the outputs, the temporaries and the numbers."""

    def __init__(self, plan: Plan, is_backward: bool) -> None:
        frame, self._fault = plan.frame, plan.fault and plan.fault.index
        rooms = [
            Operand(slot.sizes, slot.strides, slot.stored, frame.device) if slot.is_wanted else None
            for slot in plan.temporaries
        ]
        self._rooms = [
            room and partial(torch.empty_strided, *room[:2], dtype=room.dtype, device=room.device)
            for room in (*frame.rooms, *rooms)
        ]
        self._kept = [slot.index for slot in plan.kept if plan.saves]
        for index in self._kept if is_backward else ():
            self._rooms[index - len(frame.slots) + len(frame.rooms)] = None
        self._before = [*frame.copies.items(), *([(self._fault, torch.Tensor.zero_)] if self._fault else [])]
        self._steps = [(step.run, [slot.index for slot in step.operands]) for step in plan.steps]
        self._outputs = slice(len(frame.slots) - len(frame.rooms), len(frame.slots))
        self._finishers, self._twins = list(frame.finishers.items()), list(plan.twins.items())

    def run(self, inputs: Sequence[Any], numbers: Sequence[Any], saved: Any) -> list[Any]:
        values: list[Any] = [*inputs, *[room and room() for room in self._rooms], *numbers]
        for place, index in enumerate(self._kept):
            values[index] = saved.setdefault(place, values[index])
        for index, convert in self._before:
            values[index] = convert(values[index])
        for run, indices in self._steps:
            run(*map(values.__getitem__, indices))
        if self._fault and values[self._fault].item():
            raise IndexError("index out of range in self")  # as ATen words it
        outputs = values[self._outputs]
        for place, finish in self._finishers:
            outputs[place] = finish(outputs[place])
        for place, twin in self._twins:
            outputs[place] = outputs[twin]
        return outputs


class Program:
    """One direction of a formula. `steps` takes a plan, and a slot for each input, output and number."""

    def __init__(self, steps: Callable[..., None]) -> None:
        self._steps = steps

    def forward(
        self, target: Target, call: Call, tensors: Sequence[Any], numbers: Sequence[Any] = (), saved: Saved = None
    ) -> Any:
        if (runner := call.plans.get(key := self if saved is None else (self,))) is None:
            assert target.tiling
            frame = forward_frame(call, partial(stored_dtype, target))
            runner = call.plans[key] = self._planned(
                Plan(target, target.tiling, frame, saved is not None), len(numbers), False
            )
        return unpacked(runner.run(tensors, numbers, saved))

    def backward(
        self,
        target: Target,
        call: Call,
        needs: tuple[bool, ...],
        incoming: Sequence[Any],
        tensors: Sequence[Any],
        numbers: Sequence[Any] = (),
        saved: Saved = None,
    ) -> list[Any]:
        if (runner := call.plans.get(key := (self, bool(saved), needs, describe(incoming)))) is None:
            assert target.backward_tiling
            frame = backward_frame(call, partial(stored_dtype, target), *key[2:])
            runner = call.plans[key] = self._planned(
                Plan(target, target.backward_tiling, frame, bool(saved)), len(numbers), True
            )
        return runner.run((*incoming, *tensors), numbers, saved)

    def _planned(self, plan: Plan, numbers: int, is_backward: bool) -> _Runner:
        self._steps(plan, *plan.frame.slots, *map(Slot, range(-numbers, 0)))
        plan.settle()
        return _Runner(plan, is_backward)
