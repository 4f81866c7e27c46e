"""What a launch would cost, from the vendor's published figures. It is a model, and never a timing."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

SCALAR, VECTOR, COPY_IN, COPY_OUT = range(4)  # as `Pipe` in include/model/machine.h


class Price(NamedTuple):
    """In cycles. Instructions that follow each other overlap, so only a barrier costs a drain and a new start."""

    start: int
    repeat: int  # of 256 bytes
    drain: int


def _table(rows: Mapping[str, tuple[int, int, int]]) -> dict[str, Price]:
    return {name: Price(*figures) for names, figures in rows.items() for name in names.split()}


# The cost model of pto-isa, which was fitted to a 910B3. Where that has only a placeholder, the cycles of a repeat
# are those of the Ascend C API reference's appendix on theoretical performance.
_PRICES = _table(
    {
        "Add Sub Max Min": (10, 2, 14),
        "Mul": (10, 2, 15),
        "Div": (11, 4, 19),
        "Adds": (13, 1, 18),
        "Muls": (11, 1, 15),
        "Maxs Relu": (10, 1, 13),
        "Mins": (14, 1, 16),
        "Abs": (13, 1, 16),
        "Exp": (13, 2, 18),
        "Ln": (13, 2, 20),
        "Sqrt": (14, 2, 25),
        "And Or Not": (8, 2, 12),
        "Cast": (14, 2, 18),
        "Compare Compares": (14, 2, 22),
        "Select": (13, 2, 14),
        "Duplicate Copy CreateVecIndex ShiftLeft ShiftRight": (11, 1, 13),
        "Brcb": (0, 1, 18),
        "ReduceRepeat": (14, 7, 32),
        "ReduceDataBlock": (14, 1, 24),
        "Gather": (24, 13, 0),
    }
)
# The same appendix, for the register-based chips: a repeat takes one cycle, but for these. No start or drain is
# published for them, so those are the 910B's.
_SLOW_ON_REGBASE = {"Div": 4, "Exp": 4, "Ln": 4, "Sqrt": 4, "Gather": 2}


def prices(regbase: bool) -> dict[str, Price]:
    if not regbase:
        return _PRICES
    return {name: price._replace(repeat=_SLOW_ON_REGBASE.get(name, 1)) for name, price in _PRICES.items()}


class Issued(NamedTuple):
    name: str  # empty for a barrier
    core: int
    pipe: int
    repeats: int
    bytes: int  # of global memory
    awaited: Sequence[int]  # how many instructions of each pipe must have ended first


@dataclass(frozen=True)
class Cost:
    """Cycles and barriers are the busiest core's, and bytes are those of all the cores."""

    cycles: int  # from start to end, with the overlap that the kernel's queues allow
    vector_cycles: int
    memory_cycles: int
    barriers: int
    bytes: int
    cores: int

    @property
    def limit(self) -> str:
        return "vector unit" if self.vector_cycles > self.memory_cycles else "memory"


@dataclass
class _Core:
    prices: Mapping[str, Price]
    memory_rate: int
    vector_cycles: int = 0
    barriers: int = 0
    bytes: int = 0
    drain: int = 0  # what the vector unit still has in flight
    free: list[float] = field(default_factory=lambda: [0.0] * 4)  # when each pipe can start another instruction
    ends: list[list[float]] = field(default_factory=lambda: [[0.0] for _ in range(4)])  # of each one so far

    def run(self, step: Issued) -> None:
        if not step.name:
            self.barriers += 1
            self.vector_cycles += step.pipe == VECTOR
            self.free[step.pipe] += 1
            return
        start = max(self.free[step.pipe], *(ends[count] for ends, count in zip(self.ends, step.awaited, strict=True)))
        cycles, drain = step.bytes / self.memory_rate, 0
        if step.pipe == VECTOR:
            price, is_first = self.prices[step.name], step.awaited[VECTOR] == len(self.ends[VECTOR]) - 1
            cycles, drain = price.start * is_first + price.repeat * step.repeats, price.drain
            self.vector_cycles += cycles + self.drain * is_first
            self.drain = drain
        self.bytes += step.bytes
        self.free[step.pipe] = start + cycles
        self.ends[step.pipe].append(start + cycles + drain)

    @property
    def cost(self) -> Cost:
        memory = round(self.bytes / self.memory_rate)  # reads and writes share the rate
        vector, end = self.vector_cycles + self.drain, round(max(ends[-1] for ends in self.ends))
        return Cost(max(end, vector, memory), vector, memory, self.barriers, self.bytes, 1)


def cost_of(steps: Iterable[Issued], regbase: bool, memory_rate: int) -> Cost:
    """`memory_rate` is one core's share of global memory's bytes in a cycle."""
    table, cores = prices(regbase), dict[int, _Core]()
    for step in steps:
        if step.core not in cores:
            cores[step.core] = _Core(table, memory_rate)
        cores[step.core].run(step)
    costs = [core.cost for core in cores.values()]
    busiest = max(costs, key=lambda cost: cost.cycles, default=Cost(0, 0, 0, 0, 0, 0))
    return replace(busiest, bytes=sum(cost.bytes for cost in costs), cores=len(costs))
