"""What one program of a product's launch takes, and the chip that it has to fit."""

from dataclasses import dataclass

from ...target import Tiling
from ..launcher import tiles
from .described import Block, Product

GROUP_ROWS = 64  # that four warps take in one of Hopper's matrix instructions
_MOST_SUMS = 128 * 256  # of eight warps, whose registers they half fill


@dataclass(frozen=True)
class Chip:
    tiling: Tiling
    cores: int
    memory: int  # the bytes that a program's blocks may take


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    depth: int
    widths: dict[str, int]
    warps: int = 0
    stages: int = 0
    stays: bool = False  # whether each core keeps one program, which loads for its next tile while it stores
    parts: int = 1  # the programs that share its summed axis

    @property
    def constants(self) -> dict[str, int]:
        return {"ROWS": self.rows, "COLUMNS": self.columns, "DEPTH": self.depth, **self.widths}

    def bytes(self, block: Block) -> int:
        return self.constants[block.height] * self.constants[block.width] * block.slot.stored.itemsize

    def count(self, product: Product) -> int:
        return product.batches * tiles(product.rows, self.rows) * tiles(product.columns, self.columns)

    def programs(self, product: Product) -> int:
        """That of a sweep takes all the columns."""
        return product.batches * tiles(product.rows, self.rows) if product.scores else self.count(product)


def most_sums(product: Product) -> int:
    return _MOST_SUMS // (4 if product.factor_bytes(product.looped) > 2 else 1)
