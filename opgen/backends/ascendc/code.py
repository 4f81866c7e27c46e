"""Straight-line vector code and its loops: which buffer each value gets, and where barriers go."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import count

_BARRIER = "PipeBarrier<PIPE_V>();"
_WIDTH = 104


class Level(IntEnum):
    """How many values something has."""

    SCALAR = 0
    ROW = 1
    ELEMENT = 2


@dataclass(eq=False)
class Register:
    """A value in UB."""

    name: str
    level: Level
    is_mask: bool = False
    is_loaded: bool = False  # its load declares it, since a float32 input is read where it lies in the queue
    index: int = -1

    def __str__(self) -> str:
        return self.name

    @property
    def pool(self) -> str:
        """A row's mask takes a whole buffer of row values, and an element's has a smaller one of its own."""
        return "Rows" if self.level is Level.ROW else "ElementMask" if self.is_mask else "Elements"

    @property
    def place(self) -> str:
        return f"core.{'RowMask' if self.is_mask and self.level is Level.ROW else self.pool}({self.index})"


@dataclass(frozen=True)
class Instruction:
    text: str  # `{place}` stands for the buffer of the first of `writes`
    reads: Sequence[Register] = ()
    writes: Sequence[Register] = ()
    is_routine: bool = False  # several instructions, which end in a barrier and may not write where they read


@dataclass
class Block:
    """Instructions that run once, or for each chunk of a long row."""

    is_loop: bool = False
    steps: list[Instruction] = field(default_factory=list)


def allocate(blocks: Sequence[Block]) -> Counter[str]:
    """Give each value the lowest buffer that is free, and count the buffers of each pool."""
    steps = [step for block in blocks for step in block.steps]
    last_use: dict[Register, int] = {}
    start = 0
    for block in blocks:
        end = start + len(block.steps)
        for position, step in enumerate(block.steps, start):
            for register in (*step.reads, *step.writes):
                # What belongs to the row must survive into the next turn of a loop.
                last_use[register] = end - 1 if block.is_loop and register.level is Level.ROW else position
        start = end
    live: list[Register] = []
    sizes: Counter[str] = Counter()
    for position, step in enumerate(steps):
        # One instruction may write over an operand that it reads for the last time, unless that is of another type.
        in_place = not step.is_routine and all(register.level is Level.ELEMENT for register in step.writes)
        live = [register for register in live if last_use[register] >= position + in_place]
        for register in step.writes:
            if register.index < 0:
                taken = {other.index for other in live if other.pool == register.pool}
                register.index = next(index for index in count() if index not in taken)
                sizes[register.pool] = max(sizes[register.pool], register.index + 1)
                live.append(register)
    return sizes


def declarations(blocks: Sequence[Block], level: Level) -> list[str]:
    """One statement for each buffer, which names the values that take turns in it."""
    written = (register for block in blocks for step in block.steps for register in step.writes)
    sharing: dict[str, list[Register]] = defaultdict(list)
    for register in dict.fromkeys(written):
        if register.level is level and not register.is_loaded:
            sharing[register.place].append(register)
    lines = []
    for place, (first, *others) in sorted(sharing.items()):
        names = [f"{first}\0=\0{place}", *(f"&{other}\0=\0{first}" for other in others)]
        statement = f"const {'Mask' if first.is_mask else 'Values'} {', '.join(names)};"
        lines += textwrap.wrap(statement, _WIDTH, subsequent_indent="    ", break_long_words=False)
    return [line.replace("\0", " ") for line in lines]


def statements(block: Block) -> list[str]:
    """With a barrier wherever an instruction meets a buffer that an unfinished one uses."""
    lines: list[str] = []
    reading: set[tuple[str, int]] = set()
    writing: set[tuple[str, int]] = set()
    for step in block.steps:
        reads, writes = ({(register.pool, register.index) for register in side} for side in (step.reads, step.writes))
        if (reads | writes) & writing or writes & reading:
            lines.append(_BARRIER)
            reading, writing = set(), set()
        lines.append(step.text.replace("{place}", step.writes[0].place) if step.writes else step.text)
        if not step.is_routine:
            reading |= reads
            writing |= writes
    return [*lines, _BARRIER] if writing else lines
