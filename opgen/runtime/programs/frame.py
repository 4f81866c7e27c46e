"""A call's tensors as kernels see them: with the leading dimensions folded, and room for the outputs."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from ..recipes.strides import Shape, broadcast_strides, dense_strides, merge
from ..target import Unfused
from .call import Call, Group, Operand, Shaped

_USUAL_FOLDS = 3

Convert = Callable[[torch.Tensor], torch.Tensor]


@dataclass(eq=False)
class Slot:
    """One of the values that a program runs on. Strides are 0 where a call stretches the tensor."""

    index: int
    dtype: torch.dtype = torch.float32  # that the formula knows it by
    ndim: int = 0
    stored: torch.dtype = torch.float32
    sizes: Shape = ()
    strides: Shape = ()
    is_dense: bool = True  # so that kernels need not be told its strides
    is_wanted: bool = True
    is_tensor: bool = True  # or else a descriptor of one
    own: "Slot | None" = None  # of the gradient of a stretched tensor: how it lies once it is summed
    compound: int = 0  # the dimension that stands for those which the frame has left unfolded
    inner: Shape = ()  # its strides along those, unless they are dense

    @property
    def is_row(self) -> bool:
        """Of a gradient: whether its tensor is one row, which all the others share."""
        return self.own is not None and not any(self.own.strides[:-1]) and self.own.strides[-1] == 1

    def view(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.as_strided(self.sizes, self.strides)


class Frame:
    """The inputs come first among the slots, and then the outputs."""

    def __init__(
        self,
        call: Call,
        inputs: Sequence[Shaped | None],
        outputs: Sequence[Shaped | None],
        stored: Callable[[torch.dtype], torch.dtype],
        written: Sequence[int] = (),
        are_gradients: bool = False,
        unfolds: str = "",
    ) -> None:
        """`stored` gives the dtype that a kernel can hold for each that the call has.

        With `unfolds`, that size of the call's one group stands for as many dimensions as it takes, and those before
        it are 1. Otherwise inputs are copied until the group has a size for each dimension.
        """
        self.call, self.size, self.device = call, copy(call.size), call.device
        self.outputs = list(outputs)
        self.copies: dict[int, Convert] = {}
        self.has_sized_copies = False
        self.unfolded: Shape = ()
        self._compound = 0
        self._inner: dict[Shaped, Shape] = {}
        self.inputs = [item and self._reachable(index, item, stored) for index, item in enumerate(inputs)]
        self._folds: dict[Group, tuple[Shape, dict[Shaped, Shape]]] = {}
        self._is_free = not any(outputs) and len(call.groups) == 1 and len(call.groups[0].names) > _USUAL_FOLDS
        shared = [_densely(item) for item in outputs if item and are_gradients and item.is_stretched]
        for group in call.groups:
            own = [item for item in shared if item.group is group]
            self._unfold(group, own, unfolds) if unfolds else self._fold(group, own, written)
        self.slots = [
            self._input(index, item, given) for index, (item, given) in enumerate(zip(self.inputs, inputs, strict=True))
        ]
        self.rooms: list[Operand | None] = []
        self.finishers: dict[int, Convert] = {}
        for place, item in enumerate(outputs):
            self._add_output(place, item, stored, are_gradients, shared)

    def _reachable(self, index: int, item: Shaped, stored: Callable[[torch.dtype], torch.dtype]) -> Shaped:
        """As in torch, a tensor on the host without dimensions is a number, which goes with any other."""
        operand = item.operand
        dtype = stored(operand.dtype) if operand.dtype == torch.float64 else operand.dtype
        if operand.shape or (operand.device, operand.dtype) == (self.device, dtype):
            return item
        self.copies[index] = lambda tensor: scalar_on(self.device, tensor.to(dtype))
        return replace(item, operand=Operand((), (), dtype, self.device))

    def _fold(self, group: Group, shared: Sequence[Shaped], written: Sequence[int]) -> None:
        """Merge dimensions until few enough are left. Inputs that stand in the way are copied, the worst first."""
        members = {index: item for index, item in enumerate(self.inputs) if item and item.group is group}

        merged = partial(_merged, group)
        # A gradient can be summed over rows in a kernel only if no folded dimension is part shared and part not.
        shared = shared if len(merged([*members.values(), *shared])) <= len(group.names) else []
        while len(dimensions := merged([*members.values(), *shared])) > len(group.names):
            free = [index for index in members if index not in written and len(merged([members[index]])) > 1]
            if not free or self._is_free:
                raise Unfused(f"a tensor that is written has over {len(group.names)} dimensions that do not merge")
            worst = max(free, key=lambda index: len(merged([members[index]])))
            members[worst] = self.inputs[worst] = self._copied(worst, members[worst])
        if self._is_free and len(dimensions) > 2:
            # Where an input runs along another dimension than the last, a tile spans both, and both sides coalesce.
            dimensions[:-1] = sorted(dimensions[:-1], key=lambda item: item[1][-1] == 1)
        self._keep(group, [*members.values(), *shared], dimensions)

    def _unfold(self, group: Group, shared: Sequence[Shaped], name: str) -> None:
        items = [*(item for item in self.inputs if item and item.group is group), *shared]
        dimensions, self._compound = _merged(group, items), group.names.index(name)
        cut = len(dimensions) - (len(group.names) - 1 - self._compound)
        if cut > 1:
            self.unfolded, steps = zip(*dimensions[:cut], strict=True)
            self._inner = dict(zip(items, zip(*steps, strict=True), strict=True))
            dimensions[:cut] = [(math.prod(self.unfolded), (0,) * len(items))]
        self._keep(group, items, dimensions)

    def _keep(self, group: Group, items: Sequence[Shaped], dimensions: Sequence[tuple[int, Shape]]) -> None:
        sizes, steps = zip(*[(1, (0,) * len(items))] * (len(group.names) - len(dimensions)), *dimensions, strict=True)
        self._folds[group] = sizes, dict(zip(items, zip(*steps, strict=True), strict=True))
        vars(self.size).update(zip(group.names, sizes, strict=True))

    def _copied(self, index: int, item: Shaped) -> Shaped:
        assert item.group
        shape = (*item.group.shape, *(item.size(place) for place in range(-len(item.sizes), 0)))
        room = item.operand._replace(shape=shape, strides=dense_strides(shape, item.full_order))
        earlier, self.has_sized_copies = self.copies.get(index, lambda tensor: tensor), True
        self.copies[index] = lambda tensor: room.empty().copy_(earlier(tensor))
        return replace(item, operand=room)

    def _sizes(self, item: Shaped) -> Shape:
        return (*(self._folds[item.group][0] if item.group else ()), *item.sizes)

    def _strides(self, item: Shaped) -> Shape:
        own = _stretched(item)
        return (*(self._folds[item.group][1][item] if item.group else ()), *own[len(own) - len(item.sizes) :])

    def _input(self, index: int, item: Shaped | None, given: Shaped | None) -> Slot:
        if not (item and given):
            return Slot(index, is_wanted=False)
        return self._strided(Slot(index, given.dtype, given.ndim, item.dtype, is_dense=False), item)

    def _strided(self, slot: Slot, item: Shaped) -> Slot:
        inner = self._inner.get(item, ())
        return replace(slot, sizes=self._sizes(item), strides=self._strides(item), compound=self._compound, inner=inner)

    def _add_output(
        self,
        place: int,
        item: Shaped | None,
        stored: Callable[[torch.dtype], torch.dtype],
        is_gradient: bool,
        shared: Sequence[Shaped],
    ) -> None:
        if item is None:
            self.slots.append(Slot(len(self.slots), is_wanted=False))
            self.rooms.append(None)
            return
        # The gradient of a stretched tensor stays wide until it is summed.
        dtype = (
            stored(torch.float64 if item.dtype == torch.float64 else torch.float32)
            if is_gradient and item.is_stretched
            else stored(item.dtype)
        )
        lacking = 0 if item.is_stretched else len(item.full_shape) - item.ndim
        room = Operand(
            item.full_shape[lacking:], dense_strides(item.full_shape, item.full_order)[lacking:], dtype, self.device
        )
        if item.is_stretched or (dtype, self.device) != (item.dtype, item.operand.device):
            self.finishers[place] = partial(reduce_gradient if is_gradient else _first_copy, operand=item.operand)
        sizes = self._sizes(item)
        dense = next((other for other in shared if other.name == item.name), None)
        slot = Slot(len(self.slots), item.dtype, item.ndim, dtype, sizes, dense_strides(sizes))
        if dense and (not item.group or dense in self._folds[item.group][1]):
            slot.own = self._strided(slot, dense)
        self.slots.append(slot)
        self.rooms.append(room)

    def values(self, inputs: Sequence[Any]) -> list[Any]:
        """The tensor of each slot."""
        values: list[Any] = [*inputs, *[room and room.empty() for room in self.rooms]]
        for index, convert in self.copies.items():
            values[index] = convert(values[index])
        return values

    def finish(self, values: Sequence[Any]) -> list[Any]:
        """The outputs, in the shapes and dtypes that the caller expects."""
        outputs = list(values[len(self.inputs) : len(self.slots)])
        for place, convert in self.finishers.items():
            outputs[place] = convert(outputs[place])
        return outputs

    def open(self, *inputs: Any) -> tuple[list[Any], list[Any]]:
        """For a kernel of torch's operators: the values, and each as a folded view whose writes count no version."""
        values = self.values(inputs)
        with torch._C._AutoDispatchBelowADInplaceOrView():
            return values, [
                slot.view(value) if slot.is_wanted else None for slot, value in zip(self.slots, values, strict=True)
            ]


def scalar_on(device: torch.device, scalar: torch.Tensor) -> torch.Tensor:
    """By a fill, since a copy from the host would wait for the device, and no CUDA graph could capture it."""
    return scalar if scalar.device == device else torch.full((), scalar.item(), dtype=scalar.dtype, device=device)


def _stretched(item: Shaped) -> Shape:
    return broadcast_strides(item.operand.shape, item.operand.strides, len(item.full_shape))


def _merged(group: Group, items: Sequence[Shaped]) -> list[tuple[int, Shape]]:
    if 0 in group.shape:  # no copy would make its dimensions merge
        return [(0, (0,) * len(items))]
    return merge(group.shape, group.order, [_stretched(item)[: len(group.shape)] for item in items])


def _densely(item: Shaped) -> Shaped:
    return replace(item, operand=item.operand._replace(strides=item.dense_strides))


def reduce_gradient(gradient: torch.Tensor, operand: Operand) -> torch.Tensor:
    return gradient.sum_to_size(operand.shape).to(operand.device, operand.dtype)


def _first_copy(values: torch.Tensor, operand: Operand) -> torch.Tensor:
    """A result that does not depend on the widest tensors has been computed once for each of their elements."""
    with torch._C._AutoDispatchBelowADInplaceOrView():  # so that its version stays 0
        return operand.empty().copy_(
            values.as_strided(operand.shape, values.stride()[values.dim() - len(operand.shape) :])
        )


def forward_frame(call: Call, stored: Callable[[torch.dtype], torch.dtype], unfolds: str = "") -> Frame:
    return Frame(call, call.arguments, call.results, stored, call.written, unfolds=unfolds)


def backward_frame(
    call: Call,
    stored: Callable[[torch.dtype], torch.dtype],
    wanted: Sequence[bool],
    incoming: Sequence[Any],
    unfolds: str = "",
) -> Frame:
    """`incoming` describes the gradient of each result and then of each written argument, or has None for zeros."""
    given, conversions = list[Shaped | None](), dict[int, Convert]()
    for index, (output, fields) in enumerate(
        zip([*call.results, *(call.arguments[at] for at in call.written)], incoming, strict=True)
    ):
        if output is None:
            given.append(None)
            continue
        operand = Operand(*fields) if fields else Operand((), (), torch.float32, call.device)
        if not fields:  # what an integer gets reaches only integers, so it needs no launch
            make = torch.zeros if output.dtype.is_floating_point else torch.empty
            conversions[index] = partial(_absent, make, call.device)
        elif output.is_stretched:  # each of its copies takes a share
            share = math.prod(operand.shape) / max(math.prod(output.full_shape), 1)
            operand = Operand(
                operand.shape,
                dense_strides(operand.shape),
                torch.promote_types(operand.dtype, torch.float32),
                operand.device,
            )
            conversions[index] = partial(_scaled, room=operand, factor=share)
        given.append(replace(output, operand=operand))
    gradients = [item if is_wanted else None for item, is_wanted in zip(call.arguments, wanted, strict=True)]
    frame = Frame(call, [*given, *call.arguments], gradients, stored, are_gradients=True, unfolds=unfolds)
    frame.has_sized_copies |= any(
        fields and item and item.is_stretched for item, fields in zip(given, incoming, strict=True)
    )
    for index, first in conversions.items():
        frame.copies[index] = partial(_both, first, frame.copies[index]) if index in frame.copies else first
    return frame


def _absent(make: Callable[..., torch.Tensor], device: torch.device, _: None) -> torch.Tensor:
    return make((), dtype=torch.float32, device=device)


def _scaled(tensor: torch.Tensor, room: Operand, factor: float) -> torch.Tensor:
    return room.empty().copy_(tensor).mul_(factor)


def _both(first: Convert, second: Convert, tensor: torch.Tensor) -> torch.Tensor:
    return second(first(tensor))
