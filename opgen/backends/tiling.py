"""The tiling plan: the largest tile whose live values fit in on-chip memory."""

from collections.abc import Mapping
from dataclasses import dataclass

from opgen.backends.kernel import Platform
from opgen.spec.values import format_bytes
from opgen.translation import Phrase

LARGEST_TILE = 1 << 20  # Triton's own ceiling
SMALLEST_TILE = 16
FLOAT32_BYTES = 4


@dataclass(frozen=True)
class Budget:
    name: str
    size: int
    reserve: int

    @property
    def usable(self) -> int:
        return self.size - self.reserve

    def __str__(self) -> str:
        size, reserve, usable = map(format_bytes, (self.size, self.reserve, self.usable))
        if not self.reserve:
            return Phrase("{size} of {name}", size=size, name=self.name)
        return Phrase(
            "{size} of {name} − {reserve} reserve = {usable}", size=size, name=self.name, reserve=reserve, usable=usable
        )


@dataclass(frozen=True)
class TilePlan:
    budget: Budget
    live_values: int
    width: int
    buffers: int
    block: int
    capacity: int  # the largest tile that a launch may choose
    programs: int
    launching: Mapping[str, int | None]  # what only the runtime reads

    @property
    def used(self) -> int:
        return self.block * self.live_values * self.width * self.buffers

    @property
    def arithmetic(self) -> str:
        return Phrase(
            "{block} elements × {values} live values × {width} B × {buffers} buffer(s) = {used}",
            block=self.block,
            values=self.live_values,
            width=self.width,
            buffers=self.buffers,
            used=format_bytes(self.used),
        )

    @property
    def longest_sweep(self) -> int:
        """With warps, a longer row would leave no room for a second program, to load while the first reduces."""
        eighths = 7 if self.capacity <= 8 * self.block else 6  # as measured, the largest tiles give out sooner
        shorter = max(self.block, self.capacity * eighths // 8)
        return shorter if self.launching.get("elements_per_warp") else self.capacity

    def settings(self, grows: bool = False) -> dict[str, int]:
        """The arguments of the runtime's `Tiling`. With `grows`, a launch may take a larger tile than `block`."""
        optional = {"capacity": self.capacity if grows else None, **self.launching}
        return {"block": self.block, "programs": self.programs} | {key: item for key, item in optional.items() if item}


def memory_budget(platform: Platform) -> Budget:
    memory, wanted = platform.profile.memory, platform.entry.ub
    if memory is None:
        raise platform.error(f"the profile of `{platform.name}` gives no `memory`, which a tiled kernel needs")
    size, reserve = (memory.size, memory.reserve) if wanted.size is None else (wanted.size, 0)
    if wanted.reserve is not None:
        reserve = wanted.reserve
    if size > memory.size:
        message = (
            f"{format_bytes(size)} is more than the {format_bytes(memory.size)} of {memory.name} on {platform.name}"
        )
        raise platform.error(message, "ub", "size")
    if reserve >= size:
        raise platform.error(f"a reserve of {format_bytes(reserve)} leaves nothing of {format_bytes(size)}", "ub")
    return Budget(memory.name, size, reserve)


def plan_tile(platform: Platform, live_values: int, width: int = FLOAT32_BYTES, may_shrink: bool = False) -> TilePlan:
    """With `may_shrink`, as for a backward, the spec's `block` is an upper limit instead of a demand."""
    defaults, wanted = platform.tiling_defaults, platform.entry.tiling
    if wanted.block and (wanted.block & (wanted.block - 1) or not SMALLEST_TILE <= wanted.block <= LARGEST_TILE):
        message = f"a Triton block is a power of two from {SMALLEST_TILE} to {LARGEST_TILE}, not {wanted.block}"
        raise platform.error(message, "tiling", "block")
    programs, limit = wanted.programs or defaults.programs, platform.profile.grid_limit
    if limit and programs > limit:
        raise platform.error(f"{platform.name} launches {limit} programs at most", "tiling", "programs")
    budget, buffers = memory_budget(platform), wanted.buffers or defaults.buffers
    room = max(budget.usable // (live_values * width * buffers), SMALLEST_TILE)
    capacity = min(1 << (room.bit_length() - 1), LARGEST_TILE)
    block = wanted.block if wanted.block and not may_shrink else min(wanted.block or defaults.block, capacity)
    if wanted.elements_per_warp:
        if not defaults.elements_per_warp:
            raise platform.error(f"{platform.name} leaves the warps to its compiler", "tiling", "elements_per_warp")
        defaults = defaults.model_copy(update={"elements_per_warp": wanted.elements_per_warp})
    launching = defaults.model_dump(exclude={"block", "buffers", "programs", "descriptors"})
    largest = block if wanted.block else capacity
    plan = TilePlan(budget, live_values, width, buffers, block, largest, programs, launching)
    if plan.used > budget.usable:
        advice = f"the largest block that fits is {capacity}" if capacity < block else "give it more memory"
        raise platform.error(f"the tile does not fit: {plan.arithmetic}, over {budget}; {advice}", "tiling", "block")
    return plan


def describe(forward: TilePlan, backward: TilePlan | None = None) -> dict[str, str]:
    alignment = forward.launching.get("alignment") or 0
    padding = Phrase(
        "up to {factor} times smaller, as the compiler pads each row and each strided element to {alignment} B",
        factor=alignment // FLOAT32_BYTES,
        alignment=alignment,
    )
    return {
        Phrase("On-chip memory"): str(forward.budget),
        Phrase("Forward tile"): forward.arithmetic,
        **({Phrase("Backward tile"): backward.arithmetic} if backward else {}),
        **({Phrase("Narrow or strided tiles"): padding} if alignment > FLOAT32_BYTES else {}),
        Phrase("Grid"): Phrase("at most {count} programs, each looping over its tiles", count=forward.programs),
    }
