"""A formula's call of one of its CANN operators.

Contiguous tensors whose dtypes a binary lists go as they are. Any others go as their bytes, and the attribute `layout`
gives their dtypes and strides, so neither a broadcast nor a strided row is copied.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch

from ..gradients import unpacked
from ..programs.call import Call, Operand, describe
from ..programs.frame import Frame, Slot, backward_frame, forward_frame
from ..recipes.strides import Shape, broadcast_strides, dense_strides, lie_alike, merge, reach
from ..target import Target, Unfused
from .built import Built

# In the order of `Dtype` and `Role` in op_kernel/common/tile_layout.h.
_DTYPES = (
    *(torch.float32, torch.float16, torch.bfloat16, torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64),
    *(torch.bool, torch.float8_e4m3fn, torch.float8_e5m2),
)
_UNWANTED, _PLAIN, _SUMMED = range(3)
_LARGEST_RANK = 8  # of aclnn
_MOST_DIMENSIONS = 6  # of a `Layout`

Saved = dict[int, torch.Tensor] | None


def _stored(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype == torch.float64 else dtype


@dataclass(frozen=True)
class Definition:
    """What a CANN operator takes. Its tensors are the frame's, less the gradients that no variant has."""

    built: Built
    sizes: Sequence[str]
    binaries: Sequence[str]  # the dtypes of each one's tensors, after the spec's dtype that it is built for
    gradients: Sequence[int] = ()  # the arguments that have one
    saved: Sequence[str] = ()  # the dtype of each number that the forward may leave for the backward
    checks: bool = False  # whether its last output is a flag for an index out of range


@dataclass(frozen=True, eq=False)
class Launcher:
    """One direction of one variant. Tensors are given by their positions in the frame."""

    definition: Definition
    floating: Sequence[Sequence[int]] = ()  # sets of arguments, each of which must have one that is no integer
    masks: Sequence[int] = ()  # the arguments that must be bool
    unfolds: str = ""  # the size that may stand for several leading dimensions, since no tile runs along it

    @staticmethod
    def code(dtype: torch.dtype) -> int:
        return _DTYPES.index(_stored(dtype))

    def _frame(self, make: Callable[[str], Frame]) -> Frame:
        """Inputs are copied only if a layout has no room for the dimensions that do not merge."""
        frame = make(self.unfolds)
        return frame if all(len(slot.sizes + slot.inner) <= _MOST_DIMENSIONS for slot in frame.slots) else make("")

    def forward(
        self, target: Target, call: Call, tensors: Sequence[Any], numbers: Sequence[float] = (), saved: Saved = None
    ) -> Any:
        saves = saved is not None
        if (runner := call.plans.get(key := (self, saves))) is None:
            dtypes = [item and item.dtype for item in call.arguments]
            is_floating = all(
                any(getattr(dtypes[at], "is_floating_point", False) for at in group) for group in self.floating
            )
            if not is_floating or any(dtypes[at] != torch.bool for at in self.masks):
                raise Unfused("the call computes with integers, and Ascend C in floating point")
            frame = self._frame(partial(forward_frame, call, _stored))
            outputs = [*range(len(call.arguments), len(frame.slots)), *call.written]
            runner = call.plans[key] = _Runner(self.definition, target, frame, outputs, saves)
        return unpacked(runner.run(tensors, numbers, saved))

    def backward(
        self,
        target: Target,
        call: Call,
        needs: tuple[bool, ...],
        incoming: Sequence[Any],
        tensors: Sequence[Any],
        numbers: Sequence[float] = (),
        saved: Saved = None,
    ) -> list[Any]:
        described, saves = describe(incoming), bool(saved)
        if (runner := call.plans.get(key := (self, needs, described, saves))) is None:
            frame = self._frame(partial(backward_frame, call, _stored, needs, described))
            outputs = [len(incoming) + len(tensors) + at for at in self.definition.gradients]
            runner = call.plans[key] = _Runner(self.definition, target, frame, outputs, saves, described)
        return runner.run((*incoming, *tensors), numbers, saved)


class _Runner:
    """All that a call's shapes, strides and dtypes decide."""

    def __init__(
        self,
        definition: Definition,
        target: Target,
        frame: Frame,
        outputs: Sequence[int],
        saves: bool,
        incoming: Sequence[Any] = (),
    ) -> None:
        self._definition, self._target, self._frame = definition, target, frame
        self._saves, self._is_backward = saves, bool(incoming)
        self._count = len(frame.slots) - len(frame.rooms)
        self._indices = [*range(self._count), *outputs]
        self._summed = {index: found for index in outputs if incoming and (found := self._sum(index))}
        if unknown := [slot.stored for slot in frame.slots if slot.stored not in _DTYPES]:
            raise Unfused(f"Ascend C has no {unknown[0]}")
        given: list[Any] = [
            *(fields and Operand(*fields) for fields in incoming),
            *(item and item.operand for item in frame.call.arguments),
        ]
        self._dtypes = self._binary([*given, *frame.rooms])
        self._layout = [] if self._dtypes else self._described()
        self._spans = [self._span(frame.slots[index]) for index in self._indices]

    def _sum(self, index: int) -> list[tuple[int, bool]]:
        """The gradient of a broadcast tensor is written in its own shape and dtype.

        This gives the dimensions that it is broadcast to, in the order of memory, and whether each is summed.
        """
        frame, place = self._frame, index - self._count
        if (output := frame.outputs[place]) is None or not output.is_stretched or 0 in output.operand.shape:
            return []
        shape, slot = output.full_shape, frame.slots[index]
        strides = broadcast_strides(output.operand.shape, output.dense_strides, len(shape))
        extents = [(size, not step) for size, (step,) in merge(shape, output.full_order, [strides])]
        if len(extents) > _MOST_DIMENSIONS:
            return []
        slot.stored = _stored(output.dtype)
        frame.rooms[place] = Operand(output.operand.shape, output.dense_strides, slot.stored, frame.device)
        if (slot.stored, frame.device) == (output.dtype, output.operand.device):
            del frame.finishers[place]
        return extents

    def _dimensions(self, slot: Slot) -> tuple[Shape, Shape]:
        """The sizes and the strides, with the unfolded ones last."""
        return slot.sizes + (self._frame.unfolded if slot.inner else ()), slot.strides + slot.inner

    def _span(self, slot: Slot) -> int:
        if extents := self._summed.get(slot.index):  # also if there is nothing to add up
            return math.prod(size for size, is_summed in extents if not is_summed)
        return reach(*self._dimensions(slot)) + 1 if slot.is_wanted and 0 not in slot.sizes else 0

    def _binary(self, operands: Sequence[Operand | None]) -> list[torch.dtype]:
        """The dtypes of a binary that takes the tensors as they are, if there is one."""
        frame, listed = self._frame, [operands[index] for index in self._indices]
        is_plain = not (frame.copies or frame.finishers or frame.unfolded)
        is_plain = is_plain and all(list(group.order) == sorted(group.order) for group in frame.call.groups)
        for binary in self._definition.binaries if is_plain and all(map(_is_contiguous, filter(None, listed))) else ():
            lead, *dtypes = (getattr(torch, name) for name in binary.split())
            pairs = zip(listed, dtypes, strict=False)
            if lead in self._target.dtypes and all(item is None or item.dtype == dtype for item, dtype in pairs):
                return dtypes
        return []

    def _described(self) -> list[int]:
        definition, entries = self._definition, list[list[int]]()
        for slot in map(self._frame.slots.__getitem__, self._indices):
            extents = self._summed.get(slot.index)
            role = _SUMMED if extents else _PLAIN if slot.is_wanted else _UNWANTED
            sizes, strides = self._dimensions(slot)
            entries.append([Launcher.code(slot.stored), role, len(slot.sizes), len(slot.inner), *sizes, *strides])
            if extents:
                entries[-1] += [len(extents), *(size for size, _ in extents), *(int(flag) for _, flag in extents)]
        role, place = _PLAIN if self._saves else _UNWANTED, self._count if self._is_backward else len(entries)
        entries[place:place] = ([Launcher.code(getattr(torch, name)), role, 0, 0] for name in definition.saved)
        if definition.checks:
            entries.append([Launcher.code(torch.int32), _PLAIN, 0, 0])
        return [*(getattr(self._frame.size, name, 0) for name in definition.sizes), *chain.from_iterable(entries)]

    def _kept(self, saved: Saved) -> list[torch.Tensor]:
        """The tensors of what the forward saves. They are empty if it does not."""
        if saved and self._is_backward:
            return list(saved.values())
        dtypes = (getattr(torch, name) for name in self._definition.saved)
        return [torch.empty(int(self._saves), dtype=dtype, device=self._frame.device) for dtype in dtypes]

    def run(self, inputs: Sequence[Any], numbers: Sequence[float], saved: Saved) -> list[Any]:
        frame, device = self._frame, self._frame.device
        values = frame.values(inputs)
        tensors = [values[index] for index in self._indices]
        if self._layout:
            tensors = [_bytes(tensor, span, device) for tensor, span in zip(tensors, self._spans, strict=True)]
        else:
            pairs = zip(tensors, self._dtypes, strict=False)
            tensors = [torch.empty(0, dtype=dtype, device=device) if item is None else item for item, dtype in pairs]
        kept = self._kept(saved)
        flags = [torch.zeros(1, dtype=torch.int32, device=device)] if self._definition.checks else []
        more = [_bytes(item, item.numel(), device) if self._layout else item for item in (*kept, *flags)]
        cut = len(kept) if self._is_backward else 0
        given, outputs = [*tensors[: self._count], *more[:cut]], [*tensors[self._count :], *more[cut:]]
        self._definition.built(self._target, given, [*numbers, *self._layout], outputs)
        if saved is not None and not self._is_backward:
            saved.update(enumerate(kept))
        if flags and flags[0].item():
            raise IndexError("index out of range in self")  # as ATen words it
        return frame.finish(values)


def _is_contiguous(operand: Operand) -> bool:
    is_dense = lie_alike(operand.shape, operand.strides, dense_strides(operand.shape))
    return is_dense and 0 not in operand.shape and len(operand.shape) <= _LARGEST_RANK


def _bytes(tensor: torch.Tensor, span: int, device: torch.device) -> torch.Tensor:
    if not span:
        return torch.empty(0, dtype=torch.uint8, device=device)
    return tensor.detach().as_strided((span,), (1,)).view(torch.uint8)
