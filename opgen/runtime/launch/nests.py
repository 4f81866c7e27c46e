"""What a generated plan says of one launch: its kernels, its sizes and its tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..programs.frame import Frame, Slot
from ..recipes.strides import Shape


@dataclass(frozen=True)
class Kernels:
    """One launch, in each schedule that it has. `looped` has no masks, so its tile is no larger than the call.

    Their parameters are the tensors, the numbers, the strides of each tensor that is not dense, the `sizes`, and then
    the loop counts and constants by name.
    """

    pointwise: Any = None
    resident: Any = None
    looped: Any = None
    sizes: Sequence[str] = ()
    vectors: Sequence[str] = ()  # those of the sizes that decide how wide a load can be
    quotients: Mapping[str, int] = field(default_factory=dict)  # those of the sizes that are none of the call's own
    whole_lanes: Sequence[int] = ()  # that `looped` holds at once too
    sums: Mapping[int, str] = field(default_factory=dict)  # written tensors that rows add up to, and any flag for it
    gathers: bool = False
    skips: bool = False  # whether a lane takes every second element of a tensor, or fewer
    checks: bool = False

    def size(self, name: str, frame: Frame) -> int:
        return self.quotients[name] if name in self.quotients else getattr(frame.size, name)


@dataclass(frozen=True)
class WarpKernels(Kernels):
    """For a chip with warps. After the numbers they take the strides, the `positions`, the shape and the `sizes`."""

    counts: Sequence[str] = ()  # those of the sizes that only count rows
    positions: Sequence[int] = ()  # the outer axes whose positions they work out
    always_summed: Sequence[int] = ()  # those of the `sums` that lack an axis in every call
    reductions: int = 0  # of each row
    live_values: int = 0  # of each element
    work: int = 0  # roughly the instructions for each element
    loads: Sequence[int] = ()  # how often each tensor is loaded for an element, unless each is loaded once
    passes: int = 0  # in which `looped` reduces, if programs can share a row
    partials: int = 0  # the values that those leave for each part
    writes_rows: bool = False  # whether `looped` ends with a pass that stores
    rounds_products: bool = False  # whether a fused multiply-add would spoil an exact difference
    by_thread: bool = False  # whether it calls `threads`
    holds_runs: bool = False  # whether RUN decides which thread has which elements
    ranks: bool = False


@dataclass(frozen=True)
class Nested:
    """Rows along the `outer` axes, each taken along the `lanes`. A tensor has a letter for each dimension."""

    frame: Frame
    outer: Shape
    lanes: Shape
    reads: Mapping[Slot, str]
    writes: Mapping[Slot, str]

    @cached_property
    def letters(self) -> dict[Slot, str]:
        """In the order of the kernels' parameters."""
        return {**self.reads, **self.writes}

    @property
    def writes_in_place(self) -> bool:
        return not all(slot.is_dense for slot in self.writes)

    def has_work_for(self, kernels: Kernels) -> bool:
        """Otherwise nothing is launched. An empty row still has its sums and its checks."""
        return bool(math.prod(self.outer) and (kernels.checks or kernels.pointwise is None or self.lanes[0]))


@dataclass(frozen=True)
class Step:
    """A launch, or a function of torch's operators. That gets `sizes` after the operands, and may give tensors."""

    run: Callable[..., object]
    operands: Sequence[Slot]
    sizes: Sequence[Any] = ()
    gives: Sequence[Slot] = ()  # temporaries that have no room of their own


Temporary = Callable[..., Slot]  # from a dtype and sizes, or from None for a tensor that a kernel does without
