"""What the kernel of a product is passed, and what it calls that."""

from collections.abc import Sequence
from dataclasses import dataclass

from opgen.backends.triton.parameters import Scalars, TensorParameter, singular, words_in
from opgen.ir.index import ZERO, Axis, Derived, Index, Symbol
from opgen.ir.node import Buffer, Labels, walk
from opgen.ir.program import Product
from opgen.naming import words


@dataclass(frozen=True)
class Side:
    """One of the two dimensions of a tile. If it runs over several axes, the last changes fastest."""

    axes: tuple[Axis, ...]
    width: str  # a constant of the kernel
    start: str = "0"


@dataclass(frozen=True)
class Block:
    """A tile that is loaded. With a `descriptor`, a copy engine may fetch it."""

    buffer: Buffer
    widths: tuple[str, ...]
    is_in_loop: bool
    descriptor: str = ""
    dimensions: tuple[tuple[int, ...], ...] = ()  # of the tensor, that each of the descriptor's stands for
    ends: tuple[Index, ...] = ()  # of the last two, past which a load gives zeros
    start: Index = ZERO  # along the last


class ProductParameters(Scalars):
    WORDS = words("""
        CASTS COLUMNS DEPTH EDGE INDEX OVERLAPS PASS PRECISION ROWS STAYS before blocks column_tile column_tiles edges
        first first_column first_row float functions highest inner inner_start inner_stop layout lowest maths part_count
        partials partials_pointer place raised range row_tile row_tiles start stop tile tiles tl triton turn
        turn_of_grid turn_of_sweep turns
    """)

    def __init__(self, product: Product, labels: Labels) -> None:
        places, layout = [store.place for store in product.stores], product.layout
        nodes = walk(product.roots)
        reads, writes = ({node.detail.key: node.detail for node in side if node.is_load} for side in (nodes, places))
        axes = [*layout.batch, *layout.rows, layout.column, *filter(None, [product.part])]
        axes += [axis for store in product.stores for axis in store.axes] + [node.bound for node in nodes if node.bound]
        sizes = [*(axis.size for axis in axes), *(size for item in (reads | writes).values() for size in item.sizes)]
        super().__init__([*sizes, *(node.detail for node in walk([*nodes, *places]) if node.operation == "index")])
        self.positions = {axis: self.scope.claim(_word(axis)) for axis in dict.fromkeys(axes)}
        self.reads, self.writes = list(reads.values()), list(writes.values())
        self.tensors = {key: self._tensor(buffer) for key, buffer in (reads | writes).items()}
        groups = (axis.size.atom for axis in self.positions if axis.size.atom and _word(axis) == "member")
        self.groups = {atom: Symbol(self.scope.claim("group")) for atom in dict.fromkeys(groups)}
        self.blocks: list[Block] = []
        self.widths: dict[Index, str] = {}  # the constants that hold whole heads
        self.claim_numbers(nodes, product.roots, labels)

    def _tensor(self, buffer: Buffer) -> TensorParameter:
        stem, last = buffer.word, len(buffer.sizes) - 1
        names = (self.position_word(size).removeprefix(f"{stem}_") for size in buffer.sizes)
        strides = tuple(
            ""
            if size.constant == 1 or (buffer.is_dense and place == last)
            else self.scope.claim(f"{stem}_{name}_stride")
            for place, (size, name) in enumerate(zip(buffer.sizes, names, strict=True))
        )
        return TensorParameter(buffer, stem, self.scope.claim(f"{stem}_pointer"), "", strides)

    def position_word(self, size: Index) -> str:
        return _word(Axis(size)).removesuffix("_at")

    def signature(self, body: Sequence[str]) -> list[list[str]]:
        """In groups, each of which starts a line."""
        used, tensors = words_in(body), self.tensors.values()
        descriptors = [block.descriptor for block in self.blocks if block.descriptor]
        constants = [*self.dtypes.values(), "ROWS", "COLUMNS", "DEPTH", *self.widths.values()]
        constants += ["INDEX", "PASS", "STAYS", "PRECISION", "OVERLAPS", "CASTS"]
        return [
            [*(tensor.pointer for tensor in tensors), *self.numbers.values()],
            [*descriptors, *["partials_pointer"] * ("partials_pointer" in used)],
            *([stride for stride in tensor.strides if stride] for tensor in tensors),
            [*self.sizes.values(), *(name for name in ("tiles", "turns", "part_count") if name in used)],
            [f"{name}: tl.constexpr" for name in constants if name in used],
        ]


def _word(axis: Axis) -> str:
    """For a position along it."""
    if isinstance(axis.size.atom, Derived) and axis.size.atom.operation == "//":
        return "member"
    name = getattr(axis.size.atom, "name", "")
    return singular(axis, "column" if name == "columns" else f"{name}_at" if name else "place")


def offset_of(at: Index, axis: Axis) -> Index | None:
    """What a position adds to an axis that it follows step by step."""
    rest = at - axis
    return rest if axis not in rest.axes and (rest == ZERO or axis in at.axes) else None
