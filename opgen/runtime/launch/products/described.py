"""What a generated plan says of a product's launch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...programs.frame import Slot
from ...recipes.strides import Shape


@dataclass(frozen=True, eq=False)
class Block:
    """A tile that the kernel loads, with the constant that is each of its sides.

    If a descriptor can stand for the tensor, each of its `dimensions` is some of the tensor's, and the last two have
    these `ends`.
    """

    slot: Slot
    height: str
    width: str
    is_in_loop: bool = True
    dimensions: Sequence[Shape] = ()
    ends: Shape = ()


@dataclass(frozen=True)
class Product:
    """The kernel takes the tensors, the numbers, a descriptor or None for some blocks, the strides and the `sizes`."""

    kernel: Any
    batches: int
    rows: int
    columns: int
    totals: Sequence[str]  # the constant that is the width of each tile which it accumulates
    tensors: Mapping[Slot, Shape]  # with the dimensions whose strides it takes
    writes: Sequence[Slot]
    sizes: Sequence[int]
    blocks: Sequence[Block]
    rounded: Sequence[torch.dtype] = ()  # what the factors that it computes are rounded to
    depth: int = 0  # of the sums, unless tiles hold whole heads
    sweeps: int = 1  # that a program makes over the columns
    widths: Mapping[str, int] = field(default_factory=dict)  # of those
    scores: int = 0  # the products that a sweep makes of each tile of columns
    rounds_products: bool = False  # whether a fused multiply-add would spoil an exact difference
    plain: Sequence[tuple[Slot, str]] = ()  # if it only multiplies two tensors: those and the result, as for `einsum`
    lengths: Mapping[str, int] = field(default_factory=dict)  # of each letter

    def factor_bytes(self, blocks: Iterable[Block]) -> int:
        """Of an element, once these and the computed factors have met in one dtype."""
        return max(dtype.itemsize for dtype in (*self.rounded, *(block.slot.stored for block in blocks)))
