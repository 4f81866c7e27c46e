"""The step that runs a product: its kernel, with or without descriptors, or the vendor's own matrix product."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import torch
import triton
import triton.language as tl

from ...programs.frame import Slot
from ...recipes.strides import Shape, merge, reach
from ...target import Tiling
from ..launcher import ALIGNMENT, Launch, chip_of, index_type, is_recent, tiles
from ..nests import Step, Temporary
from .described import Block, Product
from .tiles import Chip, Tile, filling, tile_of

_LONG_LAUNCH = 1 << 31  # multiplications if all cores are busy, which outlast the making of descriptors
_SPARE_MEMORY = 1 << 10  # that a kernel needs beside its blocks
_FEW_ROWS = 32  # for which our tiles beat the vendor's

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
    if tiling.vendor_products and (step := _by_vendor(product)):
        return [step]
    chip = chip_for(tiling, device)
    tile = filling(product, tile_of(product, chip), chip)
    count = product.batches * tiles(product.rows, tile.rows)
    count *= 1 if product.scores else tiles(product.columns, tile.columns)
    farthest = max(count * tile.rows, *(reach(slot.sizes, slot.strides) for slot in product.tensors))
    options = {
        **constants,
        **tile.constants,
        "INDEX": index_type(farthest, 1 << 16),
        "tiles": count,
        "STAYS": tile.stays,
    }
    options["PRECISION"] = "tf32" if tiling.elements_per_warp and takes_tf32() else "ieee"
    options |= {"num_stages": tile.stages, "enable_fp_fusion": not product.rounds_products} if tile.stages else {}
    strides = [
        slot.strides[place] if slot.is_wanted else 0 for slot, places in product.tensors.items() for place in places
    ]
    grid = (min(count, chip.cores if tile.stays else tiling.programs),)
    options["turns"] = tiles(count, grid[0])
    launch = _Shrinking.of(product.kernel, tiling, device, grid, (*strides, *product.sizes), options, tile.warps)
    depth = (product.depth or 2 * sum(product.widths.values())) * product.sweeps
    work = max(count, chip.cores) * tile.rows * (product.columns if product.scores else tile.columns) * depth
    describes = options["INDEX"] == tl.int32 and is_recent(tiling, device)
    steps, descriptors = [], {block: temporary(None) for block in product.blocks if block.dimensions}
    for block, slot in descriptors.items():
        slot.is_tensor = False
        found = _description(block) if describes else None
        # Triton loads single elements from rows whose strides it does not know 16 to divide.
        if found and (
            work >= _LONG_LAUNCH or any(size % ALIGNMENT for size in (found[0][-1], found[1][-2] * (found[0][-2] > 1)))
        ):
            steps.append(Step(partial(_descriptor, _box(block, tile)), [block.slot], found, gives=[slot]))
    return [*steps, Step(launch, [*product.tensors, *numbers, *descriptors.values()])]


def _box(block: Block, tile: Tile) -> list[int]:
    return [*[1] * (len(block.dimensions) - 2), tile.constants[block.height], tile.constants[block.width]]


def _description(block: Block) -> Description | None:
    """None unless the copy engine can walk the tensor."""
    slot, pitch = block.slot, ALIGNMENT // block.slot.stored.itemsize
    merged = [merge(slot.sizes, group, [slot.strides]) or [(1, (pitch,))] for group in block.dimensions]
    shape, strides = [found[0][0] for found in merged], [found[0][1][0] for found in merged]
    is_walkable = strides[-1] == 1 and all(stride and stride % pitch == 0 for stride in strides[:-1])
    if not is_walkable or any(len(found) > 1 for found in merged) or 0 in (*shape, *block.ends):
        return None
    return (*shape[:-2], *block.ends), tuple(strides)


def _descriptor(box: list[int], tensor: torch.Tensor, shape: Shape, strides: Shape) -> tuple[Any]:
    kind = import_module("triton.tools.tensor_descriptor").TensorDescriptor  # which vendors' forks lack
    return (None if tensor.data_ptr() % ALIGNMENT else kind(tensor, shape, strides, box),)


def _by_vendor(product: Product) -> Step | None:
    """If each tensor is a batch of matrices as it lies, in one floating dtype."""
    if not product.plain or min(product.rows, product.columns) <= _FEW_ROWS:
        return None
    slots, (left, right, out) = [slot for slot, _ in product.plain], (set(walk) - {"-"} for _, walk in product.plain)
    if (
        len({slot.stored for slot in slots}) > 1
        or slots[0].stored.itemsize < 2
        or not slots[0].stored.is_floating_point
    ):
        return None
    letters = list(dict.fromkeys("".join(walk for _, walk in reversed(product.plain)).replace("-", "")))
    lengths = tuple(product.lengths[letter] for letter in letters)
    steps = [
        tuple(slot.strides[walk.index(letter)] if letter in walk else 0 for letter in letters)
        for slot, walk in product.plain
    ]
    kinds = [left & right & out, left - right, right - left, (left & right) - out]
    merged = [merge(lengths, [at for at, letter in enumerate(letters) if letter in kind], steps) for kind in kinds]
    if any(len(found) > 1 for found in merged) or not math.prod(lengths):
        return None
    sizes, strides = zip(*(found[0] if found else (1, (1, 1, 1)) for found in merged), strict=True)
    layouts = tuple(
        (tuple(sizes[kind] for kind in own), tuple(strides[kind][place] for kind in own))
        for place, own in enumerate([(0, 1, 3), (0, 3, 2), (0, 1, 2)])
    )
    return Step(_multiply, slots, (layouts,))


def _multiply(left: torch.Tensor, right: torch.Tensor, out: torch.Tensor, layouts: Sequence[Description]) -> None:
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
        first, second, room = (item.as_strided(*at) for item, at in zip((left, right, out), layouts, strict=True))
        torch.bmm(first, second, out=room)
