"""A function's instructions: which buffer each value gets, and where barriers go."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from opgen.ir.index import Axis

_BARRIER = "PipeBarrier<PIPE_V>();"
_WIDTH = 104


@dataclass(eq=False)
class Register:
    """A value in UB, for each element along a lane, or without one for each row."""

    name: str
    lane: Axis | None
    is_mask: bool = False
    is_loaded: bool = False  # its load declares it, since an input may be read where it lies
    index: int = -1

    def __str__(self) -> str:
        return self.name

    @property
    def pool(self) -> str:
        """A row's mask takes a whole buffer of row values, and an element's has a smaller one of its own."""
        return "Rows" if self.lane is None else "ElementMask" if self.is_mask else "Elements"

    @property
    def place(self) -> str:
        return f"ub.{'RowMask' if self.is_mask and self.lane is None else self.pool}({self.index})"


@dataclass(frozen=True)
class Instruction:
    text: str  # in a load, `{place}` stands for its buffer and `{load}` for its function
    reads: Sequence[Register] = ()
    writes: Sequence[Register] = ()
    is_apart: bool = False  # whether it may not write where it reads
    takes_scratch: bool = False
    is_release: bool = False  # of the queues' buffers
    depth: int = 0  # 1 opens a loop, and -1 closes it


def allocate(steps: Sequence[Instruction]) -> Counter[str]:
    """Give each value the lowest buffer that is free, and count the buffers of each pool."""
    last_use = _last_uses(steps)
    live: list[Register] = []
    sizes: Counter[str] = Counter()
    for position, step in enumerate(steps):
        # One instruction may write over an operand that it reads for the last time, unless that is of another type.
        in_place = not step.is_apart and all(register.lane for register in step.writes)
        live = [register for register in live if last_use[register] >= position + in_place]
        for register in step.writes:
            if register.index < 0:
                taken = {other.index for other in live if other.pool == register.pool}
                register.index = next(index for index in count() if index not in taken)
                sizes[register.pool] = max(sizes[register.pool], register.index + 1)
                live.append(register)
    return sizes


def _last_uses(steps: Sequence[Instruction]) -> dict[Register, int]:
    """What a loop takes from outside must survive into its next turn."""
    first_use: dict[Register, int] = {}
    last_use: dict[Register, int] = {}
    starts: list[int] = []
    for position, step in enumerate(steps):
        for register in (*step.reads, *step.writes):
            first_use.setdefault(register, position)
            last_use[register] = position
        if step.depth > 0:
            starts.append(position)
        elif step.depth < 0:
            start = starts.pop()
            last_use |= {item: position for item, last in last_use.items() if first_use[item] < start < last}
    return last_use


def declarations(steps: Sequence[Instruction]) -> list[str]:
    """One statement for each buffer, which names the values that take turns in it."""
    sharing: dict[str, list[Register]] = defaultdict(list)
    for register in dict.fromkeys(register for step in steps for register in step.writes):
        if not register.is_loaded:
            sharing[register.place].append(register)
    lines = []
    for place, (first, *others) in sorted(sharing.items()):
        names = [f"{first}\0=\0{place}", *(f"&{other}\0=\0{first}" for other in others)]
        statement = f"const {'Mask' if first.is_mask else 'Values'} {', '.join(names)};"
        lines += textwrap.wrap(statement, _WIDTH, subsequent_indent="    ", break_long_words=False)
    return [line.replace("\0", " ") for line in lines]


def statements(steps: Sequence[Instruction]) -> list[str]:
    """With a barrier wherever an instruction meets a buffer that an unfinished one uses, and at the edges of loops."""
    last_use = _last_uses(steps)
    releases = [position for position, step in enumerate(steps) if step.is_release]
    lines, indent = list[str](), ""
    reading: set[tuple[str, int]] = set()
    writing: set[tuple[str, int]] = set()
    for position, step in enumerate(steps):
        reads, writes = ({(register.pool, register.index) for register in side} for side in (step.reads, step.writes))
        writes |= {("Scratch", 0)} if step.takes_scratch else set()
        if (reads | writes) & writing or writes & reading or (step.depth and reading | writing):
            lines.append(indent + _BARRIER)
            reading, writing = set(), set()
        text = step.text
        if step.writes and (loaded := step.writes[0]).is_loaded:
            outlives = last_use[loaded] > next(release for release in releases if release > position)
            text = text.replace("{place}", loaded.place).replace("{load}", "LoadInto" if outlives else "Load")
        indent = indent[: -4 if step.depth < 0 else None]
        lines += [indent + line for line in text.splitlines()]
        indent += "    " * (step.depth > 0)
        reading |= reads
        writing |= writes
    return lines
