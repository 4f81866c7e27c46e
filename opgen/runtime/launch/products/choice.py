"""The choice of a product's tile, and of the parts that its sum or a sweep's columns are shared in."""

from dataclasses import replace
from functools import partial
from itertools import product as combinations

from ..launcher import power_of_two, power_within
from .described import Block, Product
from .estimates import time_of
from .tile import GROUP_ROWS, Chip, Tile, most_sums

_LEAST_SIDE = 16  # of a `tl.dot`
_LEAST_BYTES = 32  # along the summed side
_WIDEST_SWIZZLE = 128  # bytes
_WIDEST_SUMS = 256  # for each row of four warps
_STREAMED_BLOCK = 32 << 10  # bytes of the wide factor beside few rows; more at once only crowd the memory
_LONGEST_RUN = 512  # bytes
_SHORTEST_PART, _MOST_PARTS = 256, 32
_COLUMNS_TO_A_ROW = 4  # of a sweep's part, for which its row's partial sums are worth their trip through memory


def tile_of(product: Product, chip: Chip) -> Tile:
    sizes = [block.slot.stored.itemsize for block in product.blocks if block.is_in_loop]
    least = max(_LEAST_SIDE, _LEAST_BYTES // min(sizes))
    widths = {name: max(power_of_two(size), least) for name, size in product.widths.items()}
    whole = Tile(_side(product.rows, 256), _side(product.columns, 256, least), _side(product.depth, 512, least), widths)
    if not chip.tiling.elements_per_warp:
        return _in_one_buffer(product, whole, least, chip.tiling.block)
    tile = (_of_heads if product.widths else _of_matrices)(product, whole, least, chip)
    if tile.rows >= GROUP_ROWS and _mixes_swizzles(product, tile):
        return replace(tile, rows=GROUP_ROWS // 2, warps=4, stays=False)
    return tile


def _mixes_swizzles(product: Product, tile: Tile) -> bool:
    """Whether several products have blocks whose runs differ in length, and so lie differently in shared memory.

    If two of those take turns at one address, ptxas 12.8 gives Hopper's matrix instruction a wrong one. Fewer rows take
    the older instruction.
    """

    def run(block: Block) -> int:
        strides = block.slot.strides
        side = block.height if 1 in strides and strides[-1] != 1 else block.width
        return min(tile.constants[side] * block.slot.stored.itemsize, _WIDEST_SWIZZLE)

    factors = (item for item in product.blocks if item.is_in_loop and {item.height, item.width} != {"ROWS", "COLUMNS"})
    return (len(product.totals) > 1 or bool(product.widths)) and len(set(map(run, factors))) > 1


def _side(size: int, most: int, least: int = _LEAST_SIDE) -> int:
    return max(power_of_two(min(size, most)), least)


def _in_one_buffer(product: Product, whole: Tile, least: int, block: int) -> Tile:
    """No value is larger than a block."""
    side = max(block // max([power_within(1 << (block.bit_length() // 2)), *whole.widths.values()]), least)
    rows = min(whole.rows, side)
    columns = min(whole.columns, side if whole.widths else max(block // rows, least))
    return replace(whole, rows=rows, columns=columns, depth=min(whole.depth, max(block // max(rows, columns), least)))


def _of_matrices(product: Product, whole: Tile, least: int, chip: Chip) -> Tile:
    """Large tiles load the least, and small ones or parts of the summed axis keep every core busy."""
    looped, count = product.looped, len(product.totals)
    size, most = product.factor_bytes(looped), most_sums(product)
    # Several tiles that are loaded after the loop would not fit beside so many sums.
    room = most // (2 if count == 1 and len(product.blocks) - len(looped) > 1 else 1)
    heights = [side for side in (128, 64, 32, 16) if min(whole.rows // 2, GROUP_ROWS) <= side <= whole.rows]
    # In 16 columns, warps would repeat each other's work. More parts make as many programs.
    widths = [side for side in (256, 128, 64, 32) if least <= side <= whole.columns]
    widths += [least] * (not (widths and product.may_split) and least == _LEAST_SIDE)
    sides = [pair for pair in combinations(heights, widths) if pair[0] * pair[1] * count <= room]
    choices = [replace(whole, rows=rows, columns=columns) for rows, columns in sides or [(_LEAST_SIDE, least)]]
    choices += [replace(tile, parts=parts) for tile in choices if (parts := _parts_of_sum(product, tile, chip)) > 1]
    tile = min(choices, key=partial(time_of, product, chip))
    sums = tile.rows * tile.columns * count
    tile = replace(tile, warps=8 if 2 * sums >= most or tile.columns > 8 * tile.rows else 4)
    if tile.count(product) * tile.parts <= chip.cores and size <= 2:  # nothing else hides its waits
        if tile.rows >= GROUP_ROWS:
            return _staged(product, tile, least, chip.memory, range(4, 6))
        depth = min(whole.depth, max(_STREAMED_BLOCK // (tile.columns * size), least), _LONGEST_RUN // size)
        stages = range(4, 5 if depth * tile.columns * size >= _STREAMED_BLOCK else 7)
        return _staged(product, replace(tile, depth=depth), least, chip.memory, stages)
    # A few rows leave the matrix unit idle, and memory is fastest in long runs.
    tile = replace(tile, depth=min(whole.depth, max((_LONGEST_RUN if tile.rows < GROUP_ROWS else 128) // size, least)))
    if sums < most:  # two programs share a core, and one's sums go on while the other stores
        return _staged(product, tile, least, chip.memory // 2, range(3, 5))
    # The stores of a program that stays take shared memory too, and wide ones would leave it too few stages.
    slots = [*(slot for slot in product.writes if slot.is_wanted), *(block.slot for block in product.blocks)]
    if count == 1 and not product.scores and max(size, *(slot.stored.itemsize for slot in slots)) <= 2:
        return _staged(product, replace(tile, stays=True), least, chip.memory - 2 * sums, range(3, 5))
    return _staged(product, tile, least, chip.memory, range(3, 5))


def _parts_of_sum(product: Product, tile: Tile, chip: Chip) -> int:
    """As many as there are cores for."""
    programs = tile.programs(product)
    if not product.may_split or not programs or 2 * programs > chip.cores:
        return 1
    return power_within(max(min(chip.cores // programs, product.depth // _SHORTEST_PART, _MOST_PARTS), 1))


def _of_heads(product: Product, whole: Tile, least: int, chip: Chip) -> Tile:
    """Two small programs on a core beat a large one, since one's softmax goes on beside the other's products."""
    is_wide = (
        product.factor_bytes(block for block in product.blocks if {block.height, block.width} & {*whole.widths}) > 2
    )
    side = max(GROUP_ROWS // (2 if is_wide else 1), least)
    tile = replace(whole, rows=min(whole.rows, side), columns=min(whole.columns, side), warps=4)
    if _stages(product, tile, chip.memory // 2) >= 2:  # beside two sums, a third stage would spill registers
        return _staged(product, tile, least, chip.memory // 2, range(2, 3 if len(product.totals) > 1 else 4))
    sums = sum(whole.widths[name] for name in product.totals if name in whole.widths)
    rows = min(whole.rows, side * (2 if sums <= _WIDEST_SUMS and not is_wide else 1))
    tile = replace(tile, rows=rows, warps=8 if rows >= GROUP_ROWS else 4)
    return _staged(product, tile, least, chip.memory, range(2, 4))


def joining(product: Product, tile: Tile, chip: Chip) -> Tile:
    """Of the pass that adds up the partial sums, which is all loads."""
    wide = replace(tile, rows=_LEAST_SIDE, columns=_side(product.columns, 128), warps=4, stages=1, stays=False, parts=1)
    return wide if wide.programs(product) >= chip.cores else replace(wide, columns=_side(product.columns, 32))


def filling(product: Product, tile: Tile, chip: Chip) -> Tile:
    """A sweep that would leave most cores idle takes the fewest rows, and so more programs."""
    if not (tile.warps and product.widths) or 2 * tile.programs(product) > chip.cores:
        return tile
    columns = max(_side(product.columns, 2 * tile.columns), tile.columns)
    return _staged(
        product, replace(tile, rows=_LEAST_SIDE, columns=columns, warps=4), tile.columns, chip.memory, range(2, 4)
    )


def _stages(product: Product, tile: Tile, memory: int) -> int:
    """The turns whose blocks fit at once. What a product loads after its loop takes the same room again."""
    looped, once = (
        sum(tile.bytes(item) for item in product.blocks if item.is_in_loop == flag) for flag in (True, False)
    )
    is_in_registers = tile.rows < GROUP_ROWS and not product.widths  # one turn's blocks, for the older instruction
    return (memory - once * bool(product.scores)) // looped + is_in_registers


def _staged(product: Product, tile: Tile, least: int, memory: int, wanted: range) -> Tile:
    """It shrinks until enough turns can load ahead."""
    while (stages := _stages(product, tile, memory)) < wanted[0]:
        if tile.depth > least and not product.widths:
            tile = replace(tile, depth=tile.depth // 2)
        elif tile.columns > least:
            tile = replace(tile, columns=tile.columns // 2)
        elif tile.rows > _LEAST_SIDE:
            tile = replace(tile, rows=tile.rows // 2)
        else:
            break
    return replace(tile, stages=max(min(stages, wanted[-1]), 1))


def parts_of(product: Product, chip: Chip) -> int:
    """How many programs share each tile of rows, so that few rows keep all the cores busy."""
    tile = tile_of(product, chip)
    programs = tile.programs(product)
    if not programs or programs >= 2 * chip.cores or product.columns < 2 * _SHORTEST_PART:
        return 1
    shortest = min(max(_COLUMNS_TO_A_ROW * tile.rows, tile.columns), _SHORTEST_PART)
    return power_within(min(2 * chip.cores // programs, product.columns // shortest, _MOST_PARTS))
