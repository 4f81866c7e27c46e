"""The launches of one call. The generated `plan_forward` and `plan_backward` list them, once for each geometry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import triton.language as tl

from ..programs.call import Operand, Shaped
from ..programs.frame import Frame, Slot, reduce_gradient
from ..recipes.strides import Shape, broadcast_strides, dense_strides
from ..target import Target, Tiling
from .launcher import is_recent, power_of_two, power_within, stored_dtype
from .maths import cast_gaps
from .nests import Kernels, Nested, Step, WarpKernels
from .partial_sums import plan_totals
from .products.choice import parts_of
from .products.described import Product
from .products.steps import chip_for, plan_product
from .ranking import plan_sort
from .row_tiles import RowTiles
from .scatter import plan_scatter
from .warps.launches import WarpLaunches

_SLAB_ELEMENTS, _NARROWEST_SLAB = 1 << 24, 3072  # each slab adds to the sums over all of them
_TRITON_NAMES = {torch.bool: "int1", torch.float8_e4m3fn: "float8e4nv", torch.float8_e5m2: "float8e5"}


class NeedsSizes(Exception):
    """A step of the plan keeps its sizes to itself, so none of them may vary."""


@dataclass
class Plan:
    target: Target
    tiling: Tiling
    frame: Frame
    saves: bool  # whether the forward keeps values for the backward
    numbers: int
    varies: bool  # whether any size does
    steps: list[Step] = field(default_factory=list)
    temporaries: list[Slot] = field(default_factory=list)
    kept: list[Slot] = field(default_factory=list)  # those of the temporaries
    aliases: dict[int, int] = field(default_factory=dict)  # the slot whose tensor an output is
    views: dict[int, tuple[int, Shape, Shape]] = field(default_factory=dict)  # the slot, shape and strides of such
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
        self._alias(gradient, twin, self.frame.outputs[twin.index - self._first_output])

    def hand_on(self, gradient: Slot, incoming: Slot) -> None:
        """As in torch, a gradient that equals the incoming one is that tensor."""
        if incoming.index not in self.frame.copies:
            self._alias(gradient, incoming, self.frame.inputs[incoming.index])

    def repeat(self, gradient: Slot, incoming: Slot, places: Sequence[int | None]) -> None:
        """As in torch, a sum's gradient is a view. `places` has the incoming one's dimension for each of its own."""
        own, like = self.frame.outputs[gradient.index - self._first_output], self.frame.inputs[incoming.index]
        if not (own and like) or own.is_stretched or own.dtype != like.dtype or incoming.index in self.frame.copies:
            return
        leading = len(places) - len(own.sizes)
        kept = list(range(leading)) if like.group else [None] * leading
        if own.operand.device != like.operand.device or like.group not in (None, own.group) or places[:leading] != kept:
            return
        steps, rank = broadcast_strides(*like.operand[:2], len(like.full_shape)), len(own.full_shape) - len(own.sizes)
        strides = [*(steps[:rank] if like.group else [0] * rank)]
        strides += [0 if at is None else steps[at - len(incoming.sizes)] for at in places[leading:]]
        # A leaf may keep a gradient as it is, unless that overlaps itself.
        if any(size > 1 and step == 0 for size, step in zip(own.full_shape, strides, strict=True)):
            self.views[gradient.index] = incoming.index, tuple(own.operand.shape), tuple(strides[-own.ndim :])
            self._spare(gradient)

    def _alias(self, gradient: Slot, other: Slot, like: Shaped | None) -> None:
        own = self.frame.outputs[gradient.index - self._first_output]
        if own and like and own.operand._replace(strides=()) == like.operand._replace(strides=()):
            self.aliases[gradient.index] = self.aliases.get(other.index, other.index)
            self._spare(gradient)

    def _spare(self, gradient: Slot) -> None:
        place = gradient.index - self._first_output
        gradient.is_wanted, self.frame.rooms[place] = False, None
        self.frame.finishers.pop(place, None)

    @property
    def _first_output(self) -> int:
        return len(self.frame.inputs)

    def fits(
        self, kernels: Kernels, outer: Shape, lanes: Shape, reads: Mapping[Slot, str], writes: Mapping[Slot, str]
    ) -> bool:
        """Whether a tile holds whole rows."""
        return self._tiles(kernels, Nested(self.frame, outer, lanes, reads, writes)).holds_rows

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
        plan = partial(self._launch, kernels, Nested(self.frame, outer, lanes, reads, writes), numbers, dtypes)
        self._waiting.append((plan, list(reads), [] if kernels.checks else list(writes)))

    def sort(self, order: Slot, keys: Slot, descending: bool) -> None:
        steps = partial(plan_sort, self.tiling, self.frame.device, self._scratch, keys, order, descending)
        self._waiting.append((lambda: self.steps.extend(steps()), [keys], [order]))

    def scatter(self, table: Slot, keys: Slot, values: Slot, averages: Slot, rank: int, accumulates: bool) -> None:
        device, slots = self.frame.device, (table, keys, values, averages)
        steps = partial(plan_scatter, self.target, self.tiling, device, self._scratch, slots, rank, accumulates)
        self._waiting.append((lambda: self.steps.extend(steps()), [keys, values], [table]))

    def product(self, product: Product, numbers: Sequence[Slot] = (), **dtypes: torch.dtype) -> None:
        def plan() -> None:
            constants, device = self._constants(dtypes), self.frame.device
            self.steps += plan_product(product, self.tiling, device, self._scratch, numbers, constants)

        self._waiting.append(
            (plan, [block for block in product.tensors if block not in product.writes], product.writes)
        )

    def parts(self, product: Product) -> int:
        return parts_of(product, chip_for(self.tiling, self.frame.device))

    def slab(self, columns: int, rows: int) -> int:
        """How many columns of a matrix are in memory at once."""
        return min(columns, max(power_within(max(_SLAB_ELEMENTS // power_of_two(rows), 1)), _NARROWEST_SLAB))

    def slabs(self, columns: int, widest: int) -> list[tuple[int, int]]:
        """The first column of each, and their number."""
        return [(first, min(widest, columns - first)) for first in range(0, max(columns, 1), max(widest, 1))]

    def settle(self, is_backward: bool) -> None:
        """Plan the launches that something needs."""
        needed, given = [], self.kept if is_backward and self.saves else []
        for plan, reads, writes in reversed(self._waiting):
            if not writes or any(slot.is_wanted and slot not in given for slot in writes):
                needed.append(plan)
                for slot in reads:
                    slot.is_wanted = True
        for plan in reversed(needed):
            plan()
        if self.varies and (self.frame.finishers or self.frame.has_sized_copies):
            raise NeedsSizes

    def _tiles(self, kernels: Kernels, nest: Nested) -> RowTiles | WarpLaunches:
        if isinstance(kernels, WarpKernels):
            return WarpLaunches(kernels, self.tiling, nest)
        return RowTiles(kernels, self.tiling, nest, self.target)

    def _scratch(self, dtype: torch.dtype | None, *sizes: int) -> Slot:
        slot = self.temporary(dtype or torch.int32, *sizes)
        slot.is_wanted = dtype is not None
        return slot

    def _constants(self, dtypes: Mapping[str, torch.dtype]) -> dict[str, Any]:
        names = {key: _TRITON_NAMES.get(dtype) or str(dtype).removeprefix("torch.") for key, dtype in dtypes.items()}
        casts = cast_gaps(self.target, is_recent(self.tiling, self.frame.device))
        return {key: getattr(tl, name) for key, name in names.items()} | {"CASTS": casts}

    def _launch(self, kernels: Kernels, nest: Nested, numbers: Sequence[Slot], dtypes: Mapping[str, Any]) -> None:
        # A kernel stores its temporaries whether or not a later one reads them, unless it has a flag for one.
        optional = [*self.kept, *(list(nest.writes)[at] for at, flag in kernels.sums.items() if flag)]
        for slot in nest.letters:
            slot.is_wanted |= slot in self.temporaries and slot not in optional
        constants, faults = self._constants(dtypes), []
        if kernels.checks:
            if self.target.lacks("device_assert"):
                self.fault = self.fault or self._scratch(torch.int32)
            else:  # an assertion is compiled in only under `debug`, which would also check every addition for overflow
                constants |= {"debug": True, "sanitize_overflow": False}
            faults.append(self.fault or self._scratch(None))
        steps, totals = self._tiles(kernels, nest).steps(self._scratch, (*faults, *numbers), constants)
        if nest.has_work_for(kernels):
            self.steps += steps
        for _, slot in totals:
            self._keep_summed(slot)
        parts = [(sums, slot) for sums, slot in totals if sums is not slot]
        self.steps += plan_totals(self.target, self.tiling, self.frame.device, self._scratch, parts)

    def _keep_summed(self, slot: Slot) -> None:
        """A stretched tensor's gradient then needs only as much room as the tensor."""
        place = slot.index - self._first_output
        if slot.own and (output := self.frame.outputs[place]):
            dtype, operand = stored_dtype(self.target, output.dtype), output.operand
            self.frame.rooms[place] = Operand(operand.shape, output.dense_strides, dtype, self.frame.device)
            self.frame.finishers[place] = partial(reduce_gradient, operand=operand)
            if (dtype, self.frame.device) == (output.dtype, operand.device):
                del self.frame.finishers[place]
