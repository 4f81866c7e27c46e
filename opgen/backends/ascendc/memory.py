"""The UB plan. `op_host/common/stage_plan.h` does the same arithmetic on the chip, with the size that it is told."""

import math
from dataclasses import astuple, dataclass, replace

from opgen.backends.ascendc.names import braced
from opgen.backends.kernel import Platform
from opgen.backends.tiling import FLOAT32_BYTES, Budget, memory_budget
from opgen.spec.profile import AscendChip
from opgen.spec.values import format_bytes
from opgen.translation import Phrase

LANES = 64
LARGEST_BLOCK = 256 * LANES  # 255 repeats and a tail
_MOST_BUFFERS = 8
_DATA_BLOCK = 32
_SELECT_SCRATCH = 8 << 10


@dataclass(frozen=True)
class Footprint:
    """What a stage keeps in UB, counted in values, in a call of one dtype in which nothing is broadcast."""

    inputs: int = 0
    results: int = 0
    element_values: int = 0
    element_masks: int = 0
    row_values: int = 0
    sums: int = 0

    def regions(self, block: int, buffers: int, width: int) -> list[tuple[Phrase, int]]:
        """The parts of UB."""
        mask = -(-block // (8 * _DATA_BLOCK)) * _DATA_BLOCK
        early = block * FLOAT32_BYTES // 8 + LANES * _DATA_BLOCK
        late = -(-early // (8 * _DATA_BLOCK)) * _DATA_BLOCK + LANES * _DATA_BLOCK
        regions = [
            _region(Phrase("input queue"), buffers, self.inputs, block * width),
            _region(Phrase("result queue"), buffers, self.results, block * width),
            _region(Phrase("scratch"), early + late),
            _region(Phrase("row values"), self.row_values, LANES * FLOAT32_BYTES),
            _region(Phrase("temporaries"), self.element_values, block * FLOAT32_BYTES),
            _region(Phrase("masks"), self.element_masks, mask),
            _region(Phrase("sums"), self.sums, block * FLOAT32_BYTES),
        ]
        return [(text, size) for text, size in regions if size]

    def bytes(self, block: int, buffers: int, width: int) -> int:
        return sum(size for _, size in self.regions(block, buffers, width))

    def arithmetic(self, block: int, buffers: int, width: int) -> Phrase:
        parts = Phrase.joined(" + ", [text for text, _ in self.regions(block, buffers, width)])
        total = self.bytes(block, buffers, width)
        return Phrase("{block} elements: {parts} = {total} B", block=block, parts=parts, total=total)


def _region(name: Phrase, *factors: int) -> tuple[Phrase, int]:
    """Its arithmetic, and its size. The last factor is in bytes."""
    return Phrase.joined(" ", [name, " × ".join(map(str, factors)), "B"]), math.prod(factors)


@dataclass(frozen=True)
class TilingSettings:
    """The spec's `ub` and `tiling`, as the host's tiling gets them. A zero means that it asks the platform."""

    ub_size: int
    ub_reserve: int
    buffers: int
    largest_block: int
    most_cores: int

    def __str__(self) -> str:
        return braced(astuple(self))


def chip_of(platform: Platform) -> AscendChip:
    if platform.profile.ascendc is None:
        raise platform.error(f"the profile of `{platform.name}` has no `ascendc` section, which this kernel needs")
    return platform.profile.ascendc


def budget_of(platform: Platform) -> Budget:
    """The host never takes more than the platform reports."""
    budget, memory = memory_budget(platform), platform.profile.memory
    assert memory
    return Budget(budget.name, min(budget.size, memory.size - chip_of(platform).withheld), budget.reserve)


def settings_of(platform: Platform) -> TilingSettings:
    defaults, wanted = platform.tiling_defaults, platform.entry.tiling
    if wanted.block and wanted.block % LANES:
        raise platform.error(f"an Ascend C block is a multiple of {LANES}, not {wanted.block}", "tiling", "block")
    buffers = wanted.buffers or defaults.buffers
    if buffers > _MOST_BUFFERS:
        raise platform.error(f"a queue has {_MOST_BUFFERS} buffers at most, not {buffers}", "tiling", "buffers")
    block = wanted.block or min(max(defaults.block // LANES, 1) * LANES, LARGEST_BLOCK)
    return TilingSettings(
        platform.entry.ub.size or 0, budget_of(platform).reserve, buffers, block, wanted.programs or 0
    )


def fit_block(platform: Platform, footprint: Footprint, width: int, may_shrink: bool) -> int:
    """With `may_shrink`, as for a backward, the spec's `block` is an upper limit instead of a demand."""
    budget, settings = budget_of(platform), settings_of(platform)
    low, high = 0, LARGEST_BLOCK // LANES
    while low < high:
        middle = (low + high + 1) // 2
        fits = footprint.bytes(middle * LANES, settings.buffers, width) <= budget.usable
        low, high = (middle, high) if fits else (low, middle - 1)
    capacity = low * LANES
    is_demand = bool(platform.entry.tiling.block) and not may_shrink
    block = settings.largest_block if is_demand else max(min(settings.largest_block, capacity), LANES)
    if footprint.bytes(block, settings.buffers, width) > budget.usable:
        advice = f"the largest block that fits is {capacity}" if capacity else "give it more memory"
        arithmetic = footprint.arithmetic(block, settings.buffers, width)
        message = f"the tile does not fit: {arithmetic}, over the usable {budget.usable} B ({budget}); {advice}"
        raise platform.error(message, *(("tiling", "block") if capacity else ("ub",)))
    if block > LARGEST_BLOCK:
        raise platform.error(f"an Ascend C block has {LARGEST_BLOCK} elements at most, not {block}", "tiling", "block")
    return block


def check_select_scratch(platform: Platform, used: int) -> None:
    """On the older chips `Select` works in the last 8 KiB of UB, whoever else has put something there."""
    assert platform.profile.memory
    limit = platform.profile.memory.size - _SELECT_SCRATCH
    if not chip_of(platform).regbase and used > limit:
        sizes = f"{format_bytes(platform.profile.memory.size)} − {format_bytes(_SELECT_SCRATCH)} = {limit} B"
        message = f"this formula selects, which on {platform.name} leaves tiles {sizes}, and the plan takes {used} B"
        raise platform.error(f"{message}; lower `size` or raise `reserve`", "ub")


def below_select_scratch(platform: Platform, settings: TilingSettings) -> TilingSettings:
    """A call fills what its tiles leave with rows that it keeps, so the host must know where to stop."""
    assert platform.profile.memory
    excess = budget_of(platform).usable - (platform.profile.memory.size - _SELECT_SCRATCH)
    return (
        settings
        if chip_of(platform).regbase or excess <= 0
        else replace(settings, ub_reserve=settings.ub_reserve + excess)
    )
