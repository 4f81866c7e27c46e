"""The steps that run a product: its kernel in one pass or two, with or without descriptors, or the vendor's library."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import torch
import triton
import triton.language as tl

from ...programs.frame import Slot
from ...recipes.strides import Shape, merge, reach
from ...target import Tiling
from ..launcher import ALIGNMENT, Launch, chip_of, index_type, is_recent, overlapping, tiles
from ..nests import Step, Temporary
from . import vendor
from .choice import filling, joining, tile_of
from .described import Block, Product
from .estimates import suits_vendor
from .tile import Chip, Tile

_LONG_LAUNCH = 1 << 31  # multiplications if all cores are busy, which outlast the making of descriptors
_SPARE_MEMORY = 1 << 10  # that a kernel needs beside its blocks

Description = tuple[Shape, Shape]  # a descriptor's shape and strides


class _Shrinking(Launch):
    """Only the compiler knows all that a kernel keeps in shared memory. If it is too much, it has fewer stages."""

    def start(self, grid: Sequence[int], operands: Sequence[Any], sizes: Sequence[Any], options: Any) -> Any:
        try:
            return super().start(grid, operands, sizes, options)
        except triton.OutOfResources:
            if options.get("num_stages", 1) < 2:
                raise
            return self.start(grid, operands, sizes, options | {"num_stages": options["num_stages"] - 1})


def chip_for(tiling: Tiling, device: torch.device) -> Chip:
    properties = chip_of(tiling, device)
    memory = getattr(properties, "shared_memory_per_block_optin", tiling.shared_memory)
    return Chip(tiling, getattr(properties, "multi_processor_count", tiling.matrix_cores), memory - _SPARE_MEMORY)


def takes_tf32() -> bool:
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def plan_product(
    product: Product,
    tiling: Tiling,
    device: torch.device,
    temporary: Temporary,
    numbers: Sequence[Slot],
    constants: Mapping[str, Any],
) -> list[Step]:
    if not (product.batches and product.rows and (product.columns or product.scores)):
        return []
    chip, may_delegate = chip_for(tiling, device), tiling.vendor_products and product.factors
    if may_delegate and (steps := vendor.into_result(product)):
        return steps
    tile = filling(product, tile_of(product, chip), chip)
    offered = {**constants, "PRECISION": "tf32" if tiling.elements_per_warp and takes_tf32() else "ieee"}
    offered |= {"enable_fp_fusion": not product.rounds_products} if tile.stages else {}

    is_outdone = may_delegate and product.may_split and suits_vendor(product, tile, chip)
    is_delegated = bool(is_outdone) and vendor.takes_first_pass(product)
    tile = replace(tile, parts=1) if is_delegated else tile
    sums = product.batches * product.rows, len(product.totals) * tile.parts, product.columns
    partials = temporary(torch.float32, *sums) if is_delegated or tile.parts > 1 else temporary(None)
    steps = vendor.into_partials(product, partials) if is_delegated else []
    launch = partial(_launch, product, chip, device, offered | {"part_count": tile.parts})
    descriptors = {block: temporary(None) for block in product.blocks if block.dimensions}

    def step(run: Launch, described: Iterable[Slot]) -> Step:
        return Step(run, [*product.tensors, *numbers, *described, *[partials] * product.may_split])

    if not steps:
        own = launch(tile, int(partials.is_wanted))
        if own.options["INDEX"] == tl.int32 and is_recent(tiling, device):
            steps += _descriptions(product, tile, chip, descriptors)
        steps.append(step(own, descriptors.values()))
    if partials.is_wanted:
        steps.append(step(launch(joining(product, tile, chip), 2), [temporary(None)] * len(descriptors)))
    return steps


def _launch(
    product: Product, chip: Chip, device: torch.device, offered: Mapping[str, Any], tile: Tile, number: int
) -> Launch:
    """`number` is that of its pass."""
    count = tile.programs(product)
    sums = product.batches * product.rows * product.columns * len(product.totals) if number else 0
    farthest = max(count * tile.rows, sums, *(reach(slot.sizes, slot.strides) for slot in product.tensors))
    grid = min(count, chip.cores if tile.stays else chip.tiling.programs), tile.parts
    options = {**offered, **tile.constants, "INDEX": index_type(farthest, 1 << 16), "PASS": number, "STAYS": tile.stays}
    # If the first pass started early, it would crowd on the first cores that have room.
    options |= overlapping(chip.tiling, device, grid, is_early=number == 2)
    options |= {"tiles": count, "turns": tiles(count, grid[0])} | ({"num_stages": tile.stages} if tile.stages else {})
    strides = [
        slot.strides[place] if slot.is_wanted else 0 for slot, places in product.tensors.items() for place in places
    ]
    return _Shrinking.of(product.kernel, chip.tiling, device, grid, (*strides, *product.sizes), options, tile.warps)


def _descriptions(product: Product, tile: Tile, chip: Chip, descriptors: Mapping[Block, Slot]) -> Iterator[Step]:
    """The steps that make those which are worth the host's time."""
    depth = (product.depth or 2 * sum(product.widths.values())) * product.sweeps // tile.parts
    programs = max(tile.programs(product) * tile.parts, chip.cores)
    is_long = programs * tile.rows * (product.columns if product.scores else tile.columns) * depth >= _LONG_LAUNCH
    for block, slot in descriptors.items():
        if found := _description(block):
            shape, strides = found
            # Triton loads single elements from rows whose strides it does not know 16 to divide.
            if is_long or shape[-1] % ALIGNMENT or (shape[-2] > 1 and strides[-2] % ALIGNMENT):
                slot.is_tensor = False
                yield Step(partial(_descriptor, _box(block, tile)), [block.slot], found, gives=[slot])


def _box(block: Block, tile: Tile) -> list[int]:
    return [*[1] * (len(block.dimensions) - 2), tile.constants[block.height], tile.constants[block.width]]


def _description(block: Block) -> Description | None:
    """None unless the copy engine can walk the tensor."""
    slot, pitch = block.slot, ALIGNMENT // block.slot.stored.itemsize
    merged = [merge(slot.sizes, group, [slot.strides]) or [(1, (pitch,))] for group in block.dimensions]
    shape, strides = [found[0][0] for found in merged], [found[0][1][0] for found in merged]
    is_walkable = strides[-1] == 1 and all(stride and stride % pitch == 0 for stride in strides[:-1])
    if not is_walkable or block.start % pitch or any(len(found) > 1 for found in merged) or 0 in (*shape, *block.ends):
        return None
    return (*shape[:-2], *block.ends), tuple(strides)


def _descriptor(box: list[int], tensor: torch.Tensor, shape: Shape, strides: Shape) -> tuple[Any]:
    kind = import_module("triton.tools.tensor_descriptor").TensorDescriptor  # which vendors' forks lack
    return (None if tensor.data_ptr() % ALIGNMENT else kind(tensor, shape, strides, box),)
