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
    these `ends`. The loads begin at `start` along the last.
    """

    slot: Slot
    height: str
    width: str
    is_in_loop: bool = True
    dimensions: Sequence[Shape] = ()
    ends: Shape = ()
    start: int = 0


@dataclass(frozen=True)
class Matrix:
    """A tensor with a letter for each dimension, as for `einsum`, or `-` if it stays at its start along that."""

    slot: Slot
    letters: str
    starts: Shape = ()

    def stride(self, letter: str) -> int:
        return sum(step for step, own in zip(self.slot.strides, self.letters, strict=True) if own == letter)

    @property
    def offset(self) -> int:
        return sum(start * step for start, step in zip(self.starts, self.slot.strides, strict=False))

    def is_inside(self, lengths: Mapping[str, int]) -> bool:
        """A slice's gradient reaches past its tensor, where a kernel's loads are masked."""
        spans = zip(self.starts or [0] * len(self.letters), self.letters, self.slot.sizes, strict=True)
        return all(0 <= start <= size - lengths.get(letter, 1) for start, letter, size in spans)


@dataclass(frozen=True)
class Product:
    """Its kernel takes the tensors, the numbers, a descriptor or None for some blocks, any partial sums, the strides
    and the `sizes`.
    """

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
    # For the vendor's library: the two factors of each total, the letters of those, and any tensor that a lone one is.
    factors: Sequence[tuple[Matrix, Matrix]] = ()
    order: str = ""
    result: Matrix | None = None
    adds: bool = False  # to that
    lengths: Mapping[str, int] = field(default_factory=dict)  # of each letter

    @property
    def may_split(self) -> bool:
        """Whether programs can share the summed axis."""
        return "PASS" in self.kernel.arg_names

    @property
    def looped(self) -> list[Block]:
        """Those that move along the summed axis."""
        return [block for block in self.blocks if "DEPTH" in (block.height, block.width)]

    def factor_bytes(self, blocks: Iterable[Block]) -> int:
        """Of an element, once these and the computed factors have met in one dtype."""
        return max(dtype.itemsize for dtype in (*self.rounded, *(block.slot.stored for block in blocks)))
