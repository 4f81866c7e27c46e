"""A formula's call of one of its CANN operators.

Contiguous tensors whose dtypes a binary lists go as they are. Any others go as their bytes, and the attribute `layout`
gives their dtypes and strides, so neither a broadcast nor a strided row is copied.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..gradients import unpacked
from ..programs.call import Call, Operand, describe
from ..programs.frame import Frame, Slot, backward_frame, forward_frame, reduce_gradient
from ..recipes.strides import broadcast_strides, dense_strides, reach, significant_strides
from ..target import Target, Unfused
from .built import Built

# In the order of `Dtype` and `Role` in op_kernel/common/tile_layout.h.
_DTYPES = (
    *(torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64),
    *(torch.bool, torch.float8_e4m3fn, torch.float8_e5m2),
)
_UNWANTED, _PLAIN, _SUMMED = range(3)
_LARGEST_RANK = 8  # of aclnn


def _stored(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.float64 else dtype


@dataclass(frozen=True)
class Definition:
    """What a CANN operator takes. Its tensors are the frame's, less the gradients that no variant has."""

    built: Built
    sizes: Sequence[str]
    binaries: Sequence[str]  # the dtypes of each one's tensors, after the spec's dtype that it is built for
    gradients: Sequence[int] = ()  # the arguments that have one
    checks: bool = False  # whether its last output is a flag for an index out of range


@dataclass(frozen=True, eq=False)
class Launcher:
    """One direction of one variant. Tensors are given by their positions in the frame."""

    definition: Definition
    floating: Sequence[Sequence[int]] = ()  # sets of arguments, each of which must have one that is no integer
    masks: Sequence[int] = ()  # the arguments that must be bool
    sums: Sequence[int] = ()  # the gradients that the kernel adds up, if their tensor is one row
    dense: Sequence[int] = ()  # the inputs that a scatter takes

    @staticmethod
    def code(dtype: torch.dtype) -> int:
        return _DTYPES.index(_stored(dtype))

    def forward(self, target: Target, call: Call, tensors: Sequence[Any], numbers: Sequence[float] = ()) -> Any:
        if (runner := call.plans.get(self)) is None:
            dtypes = [item and item.dtype for item in call.arguments]
            is_floating = all(
                any(getattr(dtypes[at], "is_floating_point", False) for at in group) for group in self.floating
            )
            if not is_floating or any(dtypes[at] != torch.bool for at in self.masks):
                raise Unfused("the call computes with integers, and Ascend C in floating point")
            frame = forward_frame(call, _stored)
            outputs = [*range(len(call.arguments), len(frame.slots)), *call.written]
            runner = call.plans[self] = _Runner(self, target, frame, outputs, call.written)
        return unpacked(runner.run(tensors, numbers))

    def backward(
        self,
        target: Target,
        call: Call,
        needs: tuple[bool, ...],
        incoming: Sequence[Any],
        tensors: Sequence[Any],
        numbers: Sequence[float] = (),
    ) -> list[Any]:
        if (runner := call.plans.get(key := (self, needs, describe(incoming)))) is None:
            frame = backward_frame(call, _stored, *key[1:])
            outputs = [len(incoming) + len(tensors) + at for at in self.definition.gradients]
            runner = call.plans[key] = _Runner(self, target, frame, outputs, (), key[2])
        return runner.run((*incoming, *tensors), numbers)


class _Runner:
    """All that a call's shapes, strides and dtypes decide."""

    def __init__(
        self,
        launcher: Launcher,
        target: Target,
        frame: Frame,
        outputs: Sequence[int],
        written: Sequence[int],
        incoming: Sequence[Any] = (),
    ) -> None:
        self._definition, self._target, self._frame = launcher.definition, target, frame
        self._count = len(frame.slots) - len(frame.rooms)
        self._indices = [*range(self._count), *outputs]
        self._copies: dict[int, tuple[Slot, Operand]] = {}
        self._summed = list(filter(self._is_row, launcher.sums))
        for index in self._summed:
            self._sum(index)
        for slot in filter(lambda slot: slot.is_wanted, frame.slots[: self._count]):
            self._straighten(slot, slot.index in launcher.dense, slot.index in written)
        if unknown := [slot.stored for slot in frame.slots if slot.stored not in _DTYPES]:
            raise Unfused(f"Ascend C has no {unknown[0]}")
        given: list[Any] = [
            *(fields and Operand(*fields) for fields in incoming),
            *(item and item.operand for item in frame.call.arguments),
        ]
        self._dtypes = self._binary([*given, *frame.rooms])
        self._layout = [] if self._dtypes else self._described()
        self._spans = [_span(frame.slots[index], index in self._summed) for index in self._indices]

    def _is_row(self, index: int) -> bool:
        output = self._frame.outputs[index - self._count]
        return output is not None and self._frame.slots[index].is_row and 0 not in output.operand.shape[:-1]

    def _sum(self, index: int) -> None:
        """The gradient of a row that all others share is written in its own shape and dtype."""
        frame, place, slot = self._frame, index - self._count, self._frame.slots[index]
        output = frame.outputs[place]
        assert output
        slot.stored, slot.strides = _stored(output.dtype), (*[0] * (len(slot.sizes) - 1), 1)
        frame.rooms[place] = Operand(output.operand.shape, output.dense_strides, slot.stored, frame.device)
        frame.finishers[place] = partial(reduce_gradient, operand=output.operand)
        if (slot.stored, frame.device) == (output.dtype, output.operand.device):
            del frame.finishers[place]

    def _straighten(self, slot: Slot, is_dense: bool, is_written: bool) -> None:
        """The copy engine moves only runs of neighbours, so an input that has none is copied first."""
        lying = significant_strides(slot.sizes, slot.strides)
        if is_dense and lying != significant_strides(slot.sizes, dense_strides(slot.sizes)):
            if is_written:
                raise Unfused("Ascend C adds rows only into a contiguous tensor")
            shape = slot.sizes
        elif lying and lying[-1] > 1 and slot.sizes[-1] > 1 and not is_written:
            shape = tuple(size if stride else 1 for size, stride in zip(slot.sizes, slot.strides, strict=True))
        else:
            return
        room = Operand(shape, dense_strides(shape), slot.stored, self._frame.device)
        self._copies[slot.index] = Slot(slot.index, sizes=shape, strides=slot.strides), room
        slot.strides = broadcast_strides(shape, room.strides, len(shape))

    def _binary(self, operands: Sequence[Operand | None]) -> list[torch.dtype]:
        """The dtypes of a binary that takes the tensors as they are, if there is one."""
        frame, listed = self._frame, [operands[index] for index in self._indices]
        is_plain = not (frame.copies or frame.finishers or self._copies)
        is_plain = is_plain and all(list(group.order) == sorted(group.order) for group in frame.call.groups)
        for binary in self._definition.binaries if is_plain and all(map(_is_contiguous, filter(None, listed))) else ():
            lead, *dtypes = (getattr(torch, name) for name in binary.split())
            pairs = zip(listed, dtypes, strict=False)
            if lead in self._target.dtypes and all(item is None or item.dtype == dtype for item, dtype in pairs):
                return dtypes
        return []

    def _described(self) -> list[int]:
        layout = [getattr(self._frame.size, name, 0) for name in self._definition.sizes]
        for slot in map(self._frame.slots.__getitem__, self._indices):
            role = _SUMMED if slot.index in self._summed else _PLAIN if slot.is_wanted else _UNWANTED
            layout += [Launcher.code(slot.stored), role, len(slot.sizes), *slot.sizes, *slot.strides]
        return layout + [Launcher.code(torch.int32), _PLAIN, 0] * self._definition.checks

    def run(self, inputs: Sequence[Any], numbers: Sequence[float]) -> list[Any]:
        frame, device = self._frame, self._frame.device
        values = frame.values(inputs)
        for index, (slot, room) in self._copies.items():
            values[index] = room.empty().copy_(slot.view(values[index]))
        tensors = [values[index] for index in self._indices]
        if self._layout:
            tensors = [_bytes(tensor, span, device) for tensor, span in zip(tensors, self._spans, strict=True)]
        else:
            pairs = zip(tensors, self._dtypes, strict=False)
            tensors = [torch.empty(0, dtype=dtype, device=device) if item is None else item for item, dtype in pairs]
        flags = [torch.zeros(1, dtype=torch.int32, device=device)] if self._definition.checks else []
        tensors += [flag.view(torch.uint8) for flag in flags] if self._layout else flags
        self._definition.built(self._target, tensors[: self._count], [*numbers, *self._layout], tensors[self._count :])
        if flags and flags[0].item():
            raise IndexError("index out of range in self")  # as ATen words it
        return frame.finish(values)


def _is_contiguous(operand: Operand) -> bool:
    is_dense = significant_strides(*operand[:2]) == significant_strides(operand.shape, dense_strides(operand.shape))
    return is_dense and 0 not in operand.shape and len(operand.shape) <= _LARGEST_RANK


def _span(slot: Slot, is_summed: bool) -> int:
    if is_summed:  # also if there are no rows to add up
        return slot.sizes[-1]
    return reach(slot.sizes, slot.strides) + 1 if slot.is_wanted and 0 not in slot.sizes else 0


def _bytes(tensor: torch.Tensor, span: int, device: torch.device) -> torch.Tensor:
    if not span:
        return torch.empty(0, dtype=torch.uint8, device=device)
    return tensor.detach().as_strided((span,), (1,)).view(torch.uint8)
