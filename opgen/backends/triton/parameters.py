"""What the kernels of one launch are passed, and what they call it."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from opgen.ir.dtypes import INT64, Dtype
from opgen.ir.index import (
    ONE,
    ZERO,
    Atom,
    Axis,
    Derived,
    Index,
    Symbol,
    flat_position,
    fresh_axis,
    index,
    is_nonnegative,
    symbols_of,
)
from opgen.ir.node import Buffer, Key, Labels, Node, cast, constant, make
from opgen.ir.printer import noun
from opgen.ir.program import IndexCheck, Store
from opgen.naming import Scope, words
from opgen.schedule.nests import Nest, is_summed

# A launch takes these by name, beside the kernel's own parameters.
_OPTIONS = words("debug enable_fp_fusion grid launch_pdl num_stages num_warps sanitize_overflow warmup")
_NEUTRALS = {"sum": 0, "cumsum": 0, "preceding": 0, "prod": 1, "amax": "lowest", "amin": "highest"}
_LIMITS: dict[str, dict[object, float]] = {
    "float32": {"lowest": -math.inf, "highest": math.inf},
    "int64": {"lowest": -(2**63), "highest": 2**63 - 1},
}


def neutral(node: Node) -> Node:
    """What padding counts as, in a reduction."""
    value, dtype = _NEUTRALS[node.operation], node.dtype
    if isinstance(value, int):
        return constant(value, dtype)
    if dtype.name in _LIMITS:
        return constant(_LIMITS[dtype.name][value], dtype)
    return cast(make("limit", (), INT64, (dtype, value)), dtype)


@dataclass(frozen=True)
class Lane:
    axis: Axis
    column: str  # its positions in a tile
    width: str
    turns: str
    mask: str
    inside: str
    lane: str


@dataclass(frozen=True)
class TensorParameter:
    buffer: Buffer
    stem: str
    pointer: str
    walk: str  # a letter for each dimension, as the runtime's `Plan.launch` takes them
    strides: tuple[str, ...]
    steps: str = ""  # the tuple of its strides along the outer axes, where a kernel takes one

    def joined(self, positions: Sequence[Index]) -> Sequence[Index]:
        """Each dimension with a `j` is walked as part of the last."""
        count = self.walk.count("j") + 1
        if count == 1:
            return positions
        return [
            *positions[:-count],
            *[ZERO] * (count - 1),
            flat_position(positions[-count:], self.buffer.sizes[-count:]),
        ]


class Scalars:
    """What any kernel is passed beside its tensors."""

    WORDS: frozenset[str]

    def __init__(self, sizes: Iterable[Index], taken: Iterable[str] = ()) -> None:
        self.scope = Scope([*self.WORDS, *_OPTIONS, *taken])
        self.sizes = {name: self.scope.claim(name) for name in symbols_of(sizes)}
        self.quotients: dict[Atom, str] = {}  # of sizes, which the host works out, each with its key in `sizes`
        self.widened = set[str]()  # the sizes whose arithmetic needs the type of an offset
        self.numbers: dict[Node, str] = {}
        self.dtypes: dict[Dtype, str] = {}

    def with_quotients(self, value: Index) -> Index:
        if self.quotients.keys().isdisjoint(value.atoms):
            return value
        return value.replace(lambda atom: index(Symbol(self.quotients[atom])) if atom in self.quotients else None)

    def claim_numbers(self, nodes: Sequence[Node], roots: Sequence[Node], labels: Labels) -> None:
        """Those that the host works out, and the dtypes that only a call shows."""
        numbers = [*(operand for node in nodes if not node.is_host for operand in node.operands), *roots]
        self.numbers = {
            node: self.scope.claim(noun(node, labels))
            for node in dict.fromkeys(numbers)
            if node.is_host and not is_inline(node)
        }
        dtypes = dict.fromkeys(node.dtype for node in (*nodes, *self.numbers))
        self.dtypes = {dtype: self.scope.claim(_constant_name(dtype)) for dtype in dtypes if dtype.rule != "fixed"}

    def keep_used(self, bodies: Iterable[Sequence[str]]) -> None:
        """Drop what no kernel turned out to need."""
        used = words_in(line for body in bodies for line in body)
        self.sizes = {symbol: name for symbol, name in self.sizes.items() if name in used}
        self.dtypes = {dtype: name for dtype, name in self.dtypes.items() if name in used}

    def opening(self) -> list[str]:
        """A kernel's first statements, which give its sizes."""
        return [f"{name} = tl.full([], {name}, INDEX)" for symbol, name in self.sizes.items() if symbol in self.widened]

    def signature(self, body: Sequence[str]) -> list[list[str]]:
        """In groups, each of which starts a line."""
        raise NotImplementedError


class Parameters(Scalars):
    WORDS = words("""
        AT_ONCE CASTS EVICTION FOLDS HALVED INDEX LONGEST OVERLAPS PARTS PASS ROUNDED ROWS RUN SHORTEST STAGES STRIPES
        THREADS VECTOR column_tile column_turn fault_pointer first_column first_row float is_new line maths range
        ranking start threads tile tl triton turn turns
    """)

    def __init__(self, nest: Nest, labels: Labels, sums: Sequence[Store]) -> None:
        self.nest, self.sums = nest, sums
        self.outer = nest.outer or (fresh_axis(ONE, {*nest.lanes}),)  # that of `topk(1)` is as long
        nodes = [*nest.nodes, *(store.place for store in nest.stores)]
        buffers = [node.detail for node in nodes if node.is_load]
        sizes = [axis.size for axis in (*nest.outer, *nest.lanes)]
        sizes += [node.bound.size for node in nodes if node.bound]
        sizes += [size for buffer in buffers for size in buffer.sizes]
        sizes += [node.detail for node in nest.nodes if node.operation == "index"]
        suffixes = {axis: f"_{place + 1}" if place else "" for place, axis in enumerate(nest.lanes)}
        # The runtime knows a lane's width and turns by name, so no size may take those.
        super().__init__(sizes, (word + suffix for suffix in suffixes.values() for word in ("COLUMNS", "column_turns")))
        scope = self.scope
        self._claim_quotients(sizes)
        self.lanes = {axis: self._lane(axis, suffix) for axis, suffix in suffixes.items()}
        self.rows = {
            axis: scope.claim(singular(axis, "row" if axis == self.outer[-1] else "batch")) for axis in self.outer
        }
        self.vectors = {name: scope.claim("vectors") for name in self.names_in(a for a in nest.lanes if a.size.atom)}
        self.reads = self._tensors((node for node in nest.nodes if node.is_load), known={})
        self.writes = self._tensors((store.place for store in nest.stores), known=self.reads)
        self.flags = {store.buffer: self.flag(store) for store in sums if not is_summed(store)}
        neutrals = (neutral(node) for node in nest.nodes if node.operation in _NEUTRALS)
        self.claim_numbers(nest.nodes, [*nest.roots, *neutrals], labels)

    def _claim_quotients(self, sizes: Sequence[Index]) -> None:
        """A kernel that divided its sizes would not know what divides the result, and so load narrowly."""
        counted = {atom for axis in (*self.nest.outer, *self.nest.lanes) for atom in axis.size.atoms}
        for atom in dict.fromkeys(atom for size in sizes for atom in size.atoms if isinstance(atom, Derived)):
            is_safe = is_nonnegative(index(atom)) and (atom.right.constant or atom in counted)  # never a division by 0
            if atom.operation == "//" and is_safe and symbols_of([index(atom)]) and not index(atom).axes:
                name = self.quotients[atom] = self.scope.claim("half" if atom.right.constant == 2 else "part")
                self.sizes[name] = name

    def names_in(self, axes: Iterable[Axis]) -> list[str]:
        """The keys in `sizes` that their sizes are made of."""
        return symbols_of(self.with_quotients(axis.size) for axis in axes)

    def flag(self, store: Store) -> str:
        return self.scope.claim(f"SUM_{store.buffer.name.upper()}")

    def _lane(self, axis: Axis, suffix: str) -> Lane:
        column, mask, inside, lane = (self.scope.claim(word + suffix) for word in ("column", "mask", "inside", "lane"))
        return Lane(axis, column, f"COLUMNS{suffix}", f"column_turns{suffix}", mask, inside, lane)

    @cached_property
    def _places(self) -> dict[Key, list[Node]]:
        places: dict[Key, list[Node]] = {}
        for node in self.nest.places:
            places.setdefault(node.detail.key, []).append(node)
        return places

    def _tensors(self, nodes: Iterable[Node], known: dict[Key, TensorParameter]) -> dict[Key, TensorParameter]:
        found = {node.detail.key: node.detail for node in nodes}
        return {key: known.get(key) or self._tensor(buffer) for key, buffer in found.items()}

    def _tensor(self, buffer: Buffer) -> TensorParameter:
        stem = buffer.word
        walk, strides = "", []
        for positions in zip(*(node.positions for node in self._places[buffer.key]), strict=True):
            axes = frozenset[Axis]().union(*(at.axes for at in positions))
            letter = "c" if axes & set(self.lanes) else "r" if self.outer[-1] in axes else "b"
            walk += "-" if all(at.constant == 0 for at in positions) else letter
            named = [self.rows[at.atom] for at in positions if at.atom in self.rows]
            word = "column" if letter == "c" and len(walk) == len(buffer.sizes) else next(iter(named), "outer")
            strides.append("" if buffer.is_dense or walk[-1] == "-" else self.scope.claim(f"{stem}_{word}_stride"))
        return TensorParameter(buffer, stem, self.scope.claim(f"{stem}_pointer"), walk, tuple(strides))

    @property
    def tensors(self) -> dict[Key, TensorParameter]:
        return self.reads | self.writes

    @property
    def checks(self) -> bool:
        return any(isinstance(effect, IndexCheck) for effect in self.nest.effects)

    def keep_used(self, bodies: Iterable[Sequence[str]]) -> None:
        super().keep_used(bodies)
        self.vectors = {symbol: name for symbol, name in self.vectors.items() if symbol in self.sizes}

    def opening(self) -> list[str]:
        return [*self._sizes(), *super().opening()]

    def _sizes(self) -> list[str]:
        return [f"{self.sizes[symbol]} = {count} * VECTOR" for symbol, count in self.vectors.items()]

    def signature(self, body: Sequence[str]) -> list[list[str]]:
        used, tensors = words_in(body), self.tensors.values()
        pointers = [*(tensor.pointer for tensor in tensors), *["fault_pointer"] * self.checks, *self.numbers.values()]
        sizes = [self.vectors.get(symbol, name) for symbol, name in self.sizes.items()]
        counts = ["turns", *(lane.turns for lane in self.lanes.values() if lane.turns in used)]
        strides = [[stride for stride in tensor.strides if stride] for tensor in tensors]
        return [pointers, *strides, sizes + counts, *self._constants(used)]

    def _constants(self, used: set[str]) -> list[list[str]]:
        shape = ["ROWS", *(lane.width for lane in self.lanes.values()), "VECTOR", "INDEX"]
        tuning = ["STAGES", "RUN", "THREADS", "FOLDS", "SHORTEST", "LONGEST", "ROUNDED", "PASS", "PARTS", "STRIPES"]
        tuning += ["HALVED", "AT_ONCE", "EVICTION", "OVERLAPS", "CASTS"]
        groups = [
            [*self.dtypes.values(), *self.flags.values()],
            *([name for name in names if name in used] for names in (shape, tuning)),
        ]
        return [[f"{name}: tl.constexpr" for name in names] for names in groups]


def words_in(lines: Iterable[str]) -> set[str]:
    """The variables, without attributes, texts and comments."""
    return set(re.findall(r'(?<![.\w"])\w+', "\n".join(line.partition("#")[0] for line in lines)))


def is_inline(node: Node) -> bool:
    """Whether a kernel spells a number out itself."""
    return node.operation in ("constant", "index") or (
        node.operation == "cast" and node.operands[0].operation == "index"
    )


def singular(axis: Axis, otherwise: str) -> str:
    match = isinstance(axis.size.atom, Symbol) and re.fullmatch(
        r"(\w{2,}?)(?:(?<=ch|ss)es|s)(_\d+)?", axis.size.atom.name
    )
    return re.sub("ie$", "y", match[1]) + (match[2] or "") if match and match[1] != "column" else otherwise


def _constant_name(dtype: Dtype) -> str:
    return f"{'_'.join(sorted(dtype.arguments)[:2]).upper() or 'DEFAULT'}_{'TYPE' if dtype.rule == 'held' else 'DTYPE'}"
