"""A function while it is printed: its instructions so far, the loops that are open, and what they have computed."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from opgen.backends.ascendc.code import Instruction, Register
from opgen.backends.ascendc.functions import is_real
from opgen.backends.ascendc.integers import Bounds
from opgen.backends.ascendc.members import Member, Members
from opgen.backends.ascendc.names import CppScope
from opgen.ir.dtypes import FLOAT32, FLOAT64
from opgen.ir.index import Axis, Index
from opgen.ir.node import COMPARISONS, Labels, Node, walk
from opgen.ir.printer import Namer
from opgen.schedule.loops import Tiled
from opgen.translation import Phrase

# The scalar unit has only these for floats. Any other function of numbers is computed as a value of the row.
_ON_NUMBERS = ("add", "subtract", "multiply", "divide", "negate", "where", "load", *COMPARISONS)


@dataclass(frozen=True)
class Access:
    """As the host's plan has it."""

    tensor: Member
    step: int = 1  # the tensor's columns for each of the tile's; 0 for one value a row
    lane: int = -1  # of an input that may stay in UB
    down: int = 0  # a bit for each dimension whose position changes with the row
    across: int = 0  # and with the batch


@dataclass
class Needs:
    """What a function keeps in UB, and asks of a call."""

    inputs: dict[Node, Access] = field(default_factory=dict)
    fetches: list[list[int]] = field(default_factory=list)
    sends: list[list[Access]] = field(default_factory=list)
    spares: int = 0
    exact: dict[Index, None] = field(default_factory=dict)  # bounds that must stay under 2**24
    walked: set[Index] = field(default_factory=set)  # the dimensions of the caller's tensors that a tile runs along
    headers: set[str] = field(default_factory=set)
    slowness: Phrase | None = None  # what the scalar unit does for each element of a result


def is_widening(node: Node) -> bool:
    """Whether it is a cast that leaves a value in UB as it is."""
    is_wide = node.dtype in (FLOAT32, FLOAT64) or (node.dtype.rule == "held" and is_real(node.dtype))
    return node.operation == "cast" and is_wide


class Frame:
    def __init__(self, tiled: Tiled, members: Members, bounds: Bounds, labels: Labels, first_home: int) -> None:
        self.tiled, self.nest = tiled, tiled.nest
        self.members, self.bounds, self.first_home = members, bounds, first_home
        self.namer = Namer(
            CppScope("rows", "size", "stage", "share", "ub", "traffic"),
            {node: text for node, text in labels.items() if text.isascii()},
        )
        self.needs = Needs()
        self.steps: list[Instruction] = []
        self.row = self.nest.outer[-1] if self.nest.outer else None
        self.axes: dict[Axis, str] = {axis: self.claim("batch") for axis in self.nest.outer[:-1]}
        self.tiles = {lane: self.claim("tile") if place else "tile" for place, lane in enumerate(self.nest.lanes)}
        self.serial: list[Axis] = []
        self.registers: ChainMap[tuple[Node, Axis | None], Register] = ChainMap()
        # Copies start together, at the head of the steps that share a buffer of the queue.
        self.head = 0
        self.fetched: dict[Node, str] = {}
        self._uniform: dict[Node, bool] = {}

    def claim(self, wanted: str) -> str:
        return self.namer.scope.claim(wanted)

    def lane_of(self, node: Node) -> Axis | None:
        return next((lane for lane in self.nest.lanes if lane in node.axes and lane not in self.serial), None)

    def tile(self, lane: Axis | None) -> str:
        return self.tiles[lane] if lane else "rows"

    def count(self, lane: Axis | None) -> str:
        return f"{self.tiles[lane]}.count" if lane else "kMostRows"

    def is_uniform(self, root: Node) -> bool:
        """Whether it is one number for a whole tile, which the scalar unit works out."""
        known = self._uniform
        for node in walk([root], lambda node: () if node in known or node.is_host else node.operands):
            if node not in known:
                known[node] = node.is_host or (self._is_plain(node) and all(known[item] for item in node.operands))
        return known[root]

    def _is_plain(self, node: Node) -> bool:
        if node.bound or self.row in node.axes or self.lane_of(node):
            return False
        if node.operation == "cast":
            return is_widening(node) or not is_real(node.dtype)
        return not is_real(node.dtype) or node.operation in _ON_NUMBERS

    def is_computed(self, node: Node) -> bool:
        """Whether the vector unit computes it where the tile IR has it. Any other value is made where it is used."""
        if node.is_load or node.operation == "index" or is_widening(node) or self.is_uniform(node):
            return False
        return bool(node.bound) or any(is_real(item.dtype) for item in (node, *node.operands))

    def emit(self, text: str, reads: Sequence[Register] = (), writes: Sequence[Register] = (), **options: bool) -> None:
        self.steps.append(Instruction(text, reads, writes, **options))

    def emit_ahead(self, text: str) -> None:
        self.steps.insert(self.head, Instruction(text))
        self.head += 1

    def release(self, has_sent: bool = False) -> None:
        if self.fetched or has_sent:
            self.emit("traffic.Release();", is_release=True)
        self.fetched, self.head = {}, len(self.steps)

    @contextmanager
    def loop(self, opening: str, serial: Axis | None = None) -> Iterator[None]:
        """Inside a serial loop its axis is one position, even if the tile outside spans it."""
        self.release()
        self.steps.append(Instruction(opening + " {", depth=1))
        outer = self.registers, self.namer.codes, self._uniform, list(self.serial), dict(self.axes)
        visible = {key: item for key, item in self.registers.items() if serial not in key[0].axes}
        self.registers, self.namer.codes = ChainMap(visible), self.namer.codes.new_child()
        if serial:
            self.serial.append(serial)
            self._uniform = {}
        self.head = len(self.steps)
        yield
        self.release()
        self.steps.append(Instruction("}", depth=-1))
        self.registers, self.namer.codes, self._uniform, self.serial, self.axes = outer
        self.head = len(self.steps)
