"""The kernel of a product: a tile of rows by columns is accumulated, and goes through the rest of a formula."""

from collections.abc import Sequence
from math import prod

from opgen.backends.host import indented
from opgen.backends.triton.accesses import under
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.kernel import BARRIER
from opgen.backends.triton.products.parameters import ProductParameters, Side
from opgen.backends.triton.products.tiles import Tiles
from opgen.ir.dtypes import INT32
from opgen.ir.index import ONE, Axis
from opgen.ir.node import Labels, Node, walk
from opgen.ir.printer import PRODUCT, Code
from opgen.ir.products import Contraction, Role, factors_of, narrowest
from opgen.ir.program import Product, Store, memory_order, sizes_of
from opgen.schedule.groups import Equalities

Factors = dict[Node, tuple[Code, bool]]  # each that is at hand, and whether its first side is the summed one


class ProductWriter:
    def __init__(self, product: Product, labels: Labels, dialect: Dialect, equal: Equalities) -> None:
        self.product, self.layout, self.dialect = product, product.layout, dialect
        self.parameters = ProductParameters(product, labels)
        self.tiles = Tiles(self.parameters, labels, dialect, equal)
        self.namer = self.tiles.namer
        self.rows = Side(self.layout.rows, "ROWS", "first_row")
        self.columns = Side((self.layout.column,), "COLUMNS", "first_column")
        # Scores that are computed again have to be summed in the order that a sweep has.
        self.keeps_order = self.layout.is_sweep or any(
            factors_of(node).role is not Role.PLAIN for node in product.totals
        )
        self.may_split = dialect.walks_freely and not self.keeps_order
        self.batch = (*self.layout.batch, *filter(None, [product.part]))
        self.of_rows: dict[Node, Code] = {}  # the values that have one for each row
        self.totals: dict[Node, Code] = {}
        self.sums: dict[Node, str] = {}  # the name of each product's tile
        self.accumulators: list[str] = []  # the width of each tile that is accumulated

    @property
    def live_values(self) -> int:
        """Tiles that exist at once, at most: what is loaded, what is accumulated, and two on the way."""
        return len(self.parameters.blocks) + len(self.accumulators) + 2

    def lines(self) -> list[str]:
        tiles, nodes = self.tiles, walk(self.product.roots)
        scalars = _scalars(nodes)
        head = ["layout.follow(OVERLAPS)"] * self.dialect.walks_freely
        head += [*tiles.typed_numbers(), *tiles.groups(), *tiles.compute(scalars, scalars)]
        rows = tiles.position(prod(sizes_of(self.layout.rows), start=ONE)).text
        head.append(f"row_tiles = tl.cdiv({rows}, ROWS)")
        body = [*self._place(), *tiles.positions(self.rows), *self._accumulate()]
        body += [*self._joins(rows), *under("PASS != 1", self._stores())] if self.may_split else self._stores()
        if self.dialect.walks_freely and self.layout.is_sweep:
            # Triton drops a loop of one turn, and with it the registers that it would hoist values into.
            tile = (
                "tile = tl.minimum(tl.full([], turn_of_grid, INDEX) * tl.num_programs(0) + tl.program_id(0), tiles - 1)"
            )
            return [*head, "for turn_of_grid in range(turns):", *indented([tile, *body])]
        turns = "tl.program_id(0), tiles, tl.num_programs(0)"
        turns = f"tl.range({turns}, flatten=STAYS)" if self.dialect.walks_freely else f"range({turns})"
        return [*head, f"for turn_of_grid in {turns}:", *indented(["tile = tl.full([], turn_of_grid, INDEX)", *body])]

    def _place(self) -> list[str]:
        """The statements that find a program's tile."""
        columns = self.tiles.position(self.layout.column.size).text
        return [
            f"column_tiles = tl.cdiv({columns}, COLUMNS)",
            *self.tiles.unravelled("tile // (row_tiles * column_tiles)", self.batch),
            "row_tile, column_tile = blocks.placed(tile, row_tiles, column_tiles)",
            "first_row, first_column = row_tile * ROWS, column_tile * COLUMNS",
            *self.tiles.positions(self.columns),
        ]

    def _accumulate(self) -> list[str]:
        lines, self.totals = self.multiplied(self.product.totals)
        return lines

    def _joins(self, rows: str) -> list[str]:
        columns, names = self.tiles.position(self.layout.column.size).text, self.sums.values()
        batch = "tile // (row_tiles * column_tiles)" if self.batch else "0"
        return [
            f"partials = partials_pointer, part_count, {batch}, first_row, first_column, {rows}, {columns}",
            *(f"{name} = blocks.joined({name}, partials, {at}, {len(names)}, PASS)" for at, name in enumerate(names)),
        ]

    def multiplied(self, products: Sequence[Node]) -> tuple[list[str], dict[Node, Code]]:
        """Tiles of rows by columns. Products along the same axes share a loop, and any factor that they both have."""
        groups: dict[frozenset[Axis], dict[Node, Contraction]] = {}
        for node in products:
            found = factors_of(node)
            groups.setdefault(frozenset(found.axes), {})[node] = found
        lines, codes, tiles, was_in_loop = list[str](), dict[Node, Code](), self.tiles, self.tiles.is_in_loop
        for axes, group in groups.items():
            *serial, last = memory_order(axes, list(group))
            depth, factors, tiles.is_in_loop = Side((last,), "DEPTH", "start"), Factors(), True
            body = ["start = tl.full([], turn, INDEX) * DEPTH", *tiles.positions(depth)]
            for node, found in group.items():
                name, is_whole = self.namer.word(node), _is_whole(found)
                lines.append(f"{name} = tl.zeros([ROWS, COLUMNS], tl.{'int32' if is_whole else 'float32'})")
                right, left = found.with_first(self.layout.column)
                operands = (
                    self.factor(left, self.rows, depth, factors),
                    self.factor(right, depth, self.columns, factors),
                )
                body += [*operands[0][0], *operands[1][0]]
                body.append(f"{name} = blocks.dot({operands[0][1]}, {operands[1][1]}, {name}, PRECISION)")
                codes[node] = Code(f"{name}.to(tl.float32)" if is_whole and node.dtype is not INT32 else name)
                self.accumulators.append("COLUMNS")
                self.sums[node] = name
            turns = f"tl.cdiv({tiles.position(last.size).text}, DEPTH)"
            own = [f"first, stop = blocks.share({turns}, PASS)"] * self.may_split
            loop = [*own, f"for turn in range({'first, stop' if own else turns}):", *indented(body)]
            lines += self.serially(serial, loop)
        tiles.is_in_loop = was_in_loop
        return lines, codes

    def serially(self, axes: Sequence[Axis], lines: list[str]) -> list[str]:
        for axis in reversed(axes):
            name = self.parameters.positions[axis]
            turn, size = self.namer.scope.claim(f"{name}_turn"), self.tiles.position(axis.size).text
            lines = [f"for {turn} in range({size}):", *indented([f"{name} = tl.full([], {turn}, INDEX)", *lines])]
        return lines

    def factor(self, node: Node, first: Side, second: Side, known: Factors) -> tuple[list[str], str]:
        """Its tile along these sides, after the statements that load it, unless it is `known`."""
        node, lines = narrowest(node), list[str]()
        is_usual = first.width < second.width
        if node not in known:
            lines, code, is_swapped = self.tiles.factor(node, (first, second))
            known[node] = code, is_usual != is_swapped
        code, lies_usually = known[node]
        return lines, code.text if lies_usually == is_usual else f"tl.trans({code.within(PRODUCT)})"

    def _stores(self) -> list[str]:
        groups: dict[tuple[Side, ...], list[Store]] = {}
        for store in self.product.stores:
            groups.setdefault(self._sides_of(store), []).append(store)
        lines, is_optional = list[str](), len(self.product.stores) > 1
        updates = bool({item.key for item in self.parameters.writes} & {item.key for item in self.parameters.reads})
        for sides, stores in groups.items():
            with self.tiles.along(sides, self.totals, self.of_rows):
                lines += self.tiles.compute([node for store in stores for node in store.nodes])
                lines += [BARRIER] * (updates and self.dialect.has_warps)
                for store in stores:
                    lines += self.tiles.store(store, is_optional and store.buffer.role != "result")
        return lines

    def _sides_of(self, store: Store) -> tuple[Side, ...]:
        return self.rows, self.columns


def _is_whole(product: Contraction) -> bool:
    return narrowest(product.left).dtype.name == narrowest(product.right).dtype.name == "int8"


def _scalars(nodes: Sequence[Node]) -> list[Node]:
    """The values along no axis that a kernel works out, and that tiles are computed from."""
    operands = (operand for node in nodes if node.axes for operand in node.operands)
    return list(
        dict.fromkeys(node for node in operands if not (node.axes or node.is_host or node.operation == "index"))
    )
