"""How long a product takes with a tile, or in the vendor's library. The figures are fitted to a sweep over shapes."""

from ..launcher import tiles
from .described import Product
from .tile import GROUP_ROWS, Chip, Tile, most_sums

# Times, in that of one multiplication of 16-bit factors on a core.
_LOAD_TIME = 32  # of a byte that a core takes from the cache
_MEMORY_TIME = 13  # of ten bytes that the chip takes from memory
_WAIT_TIME, _FEW_ROWS_WAIT_TIME = 900, 2000  # for each position along the summed axis
_LAUNCH_TIME, _OVERLAPPED_LAUNCH_TIME = 10_000_000, 7_000_000
_STARTING_DEPTH = 80  # a tile's start takes as long as so many positions
_ENDING_TIME = 250  # for each sum that a tile stores, if it fills a core and so leaves the matrix unit idle


def time_of(product: Product, chip: Chip, tile: Tile) -> int:
    """An estimate, in which the last wave of programs takes as long as a full one."""
    looped, sums = product.looped, tile.rows * tile.columns * len(product.totals)
    programs = tile.count(product) * tile.parts  # a sweep's columns are shared in parts too
    is_small = sums < most_sums(product)
    together = 2 if is_small and programs > chip.cores else 1
    waves = tiles(programs, together * chip.cores) * together
    loads = _LOAD_TIME * sum(tile.bytes(block) for block in looped) // tile.depth
    wait = _WAIT_TIME if tile.rows >= GROUP_ROWS else _FEW_ROWS_WAIT_TIME
    wait += sums // 6 if is_small else 0  # its loads hide less of its multiplications
    turn = max(sums * product.factor_bytes(looped) // 2, loads + wait) + loads // 8
    ending = 0 if is_small or product.scores else sums * _ENDING_TIME
    own = _beside_memory(product, waves * ((product.depth // tile.parts + _STARTING_DEPTH) * turn + ending))
    return own + (_OVERLAPPED_LAUNCH_TIME + _time_of_joining(product, tile.parts) if tile.parts > 1 else 0)


def _beside_memory(product: Product, time: int) -> int:
    """The cores' time and that of reading the factors once hide most of each other."""
    sides = (
        (product.rows if "ROWS" in (item.height, item.width) else product.columns, item) for item in product.looped
    )
    size = product.batches * product.depth * sum(side * block.slot.stored.itemsize for side, block in sides)
    reading = size * _MEMORY_TIME // 10
    return (time + reading + 3 * max(time, reading)) // 4


def _time_of_joining(product: Product, parts: int) -> int:
    """Each partial sum is stored and loaded."""
    return 8 * product.batches * product.rows * product.columns * len(product.totals) * parts


def suits_vendor(product: Product, tile: Tile, chip: Chip) -> bool:
    """Whether its library, which has tiles for any shape, makes up for a second pass."""
    count, size = len(product.totals), product.factor_bytes(product.looped)
    work = product.batches * product.rows * product.columns * product.depth * count * size // 2
    theirs = _beside_memory(product, work // chip.cores * 11 // 10) + count * _LAUNCH_TIME
    has_tiles = tile.parts <= 2  # or else it takes two passes as well
    return has_tiles and theirs + _time_of_joining(product, 1) < time_of(product, chip, tile)
