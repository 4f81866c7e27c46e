"""The kernel of a sweep: a tile of rows meets one tile of columns after another, and their scores are never stored."""

from math import prod

from opgen.backends.host import indented, wrapped
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.products.kernel import Factors, ProductWriter
from opgen.backends.triton.products.parameters import Side
from opgen.ir.index import ONE, Axis, Loaded, Symbol, spell
from opgen.ir.node import Labels, Node, computed_among, outermost_binders, pointwise, uncast, walk
from opgen.ir.printer import ATOM, PRODUCT, Code
from opgen.ir.products import contraction_of, factors_of, narrowest
from opgen.ir.program import Product, Store, sizes_of
from opgen.schedule.groups import Equalities
from opgen.schedule.products.layouts import guarded, shift_of, sides_of
from opgen.schedule.products.masks import Limit, limits_of

_LOWEST = 'float("-inf")'


class SweepWriter(ProductWriter):
    def __init__(self, product: Product, labels: Labels, dialect: Dialect, equal: Equalities) -> None:
        super().__init__(product, labels, dialect, equal)
        self.weights = {total: sides_of(total)[0] for total in product.totals}
        self.running = {total: found for total in product.totals if (found := shift_of(total))}
        self.scores = [
            node for node in pointwise(self.weights.values()) if contraction_of(node) and node not in self.weights
        ]
        self.limits = list(limits_of(product.totals, self.layout))
        self._factors = Factors()

    @property
    def rounds_products(self) -> bool:
        """A score has to equal the maximum that it was, however large. Under a soft cap none is large."""
        return all(node.operation != "tanh" for node in pointwise(self.weights.values()))

    def _place(self) -> list[str]:
        # Under a causal mask the last rows see the most, and so start first.
        is_reversed = any(limit.is_stop and limit.rises for limit in self.limits)
        place = "(row_tiles - 1 - tile % row_tiles)" if is_reversed else "tile % row_tiles"
        return [*self.tiles.unravelled("tile // row_tiles", self.batch), f"first_row = {place} * ROWS"]

    def _width_of(self, node: Node) -> Side | None:
        """The side, beside the rows, of a value that is multiplied out."""
        axis = next(iter(node.axes - {*self.batch, *self.layout.rows}), None)
        return self.tiles.whole(axis) if axis else None

    def _sides_of(self, store: Store) -> tuple[Side, ...]:
        return self.rows, *filter(None, [self._width_of(store.place)])

    def _accumulate(self) -> list[str]:
        tiles, lines = self.tiles, self._before()
        for total in self.product.totals:
            width, name = self._width_of(total), self.namer.word(total)
            self.totals[total] = Code(name if width else f"{name}[:, None]")
            self.accumulators += [width.width] if width else []
            shape = f"[ROWS, {width.width}]" if width else "[ROWS, 8]" if total in self._unjoined else "[ROWS]"
            if total.operation == "sum":
                lines.append(f"{name} = tl.zeros({shape}, tl.float32)")
            else:
                lines.append(f"{name} = tl.full({shape}, {_LOWEST}, tl.float32)")
        lines += self.serially(self.layout.serial, [*self._range(), *self._loop()])
        lines += [f"{name} = tl.sum({name}, 1)" for name in map(self._name, self._unjoined)]
        for total, (maximum, shift) in self.running.items():
            if shift is maximum and not self.product.part:  # as the formula has it, for a row that sees nothing
                own = self._name(total)
                largest = self.totals[maximum].text if self._width_of(total) else self._name(maximum)
                lines.append(f'{own} = tl.where({largest} == {_LOWEST}, float("nan"), {own})')
        tiles.is_in_loop = False
        return lines

    @property
    def _unjoined(self) -> list[Node]:
        """The sums of a row that each thread keeps to itself until the sweep ends."""
        sums = (total for total in self.product.totals if total.operation == "sum" and not sides_of(total)[1])
        return list(sums) if self.dialect.walks_freely else []

    def _name(self, total: Node) -> str:
        return self.totals[total].text.removesuffix("[:, None]")

    def _before(self) -> list[str]:
        """What all the turns share: the rows' own factors and values."""
        tiles, layout, lines = self.tiles, self.layout, list[str]()
        heads = [factors_of(node) for node in self.scores if layout.holds_heads]
        widths = [self.tiles.whole(found.axes[0]) for found in heads]
        for side in dict.fromkeys([*widths, *filter(None, map(self._width_of, self.product.totals))]):
            lines += tiles.positions(side)
        for found, width in zip(heads, widths, strict=True):
            factor = found.with_first(layout.column)[1]
            if factor.axes.isdisjoint(layout.serial):
                lines += self.factor(factor, self.rows, width, self._factors)[0]
        moving, nodes = {layout.column, *layout.serial}, pointwise(self.weights.values())
        late = {node for node in nodes if outermost_binders([node]) or node.axes & moving}
        read = computed_among(item for node in nodes if node in late and not node.bound for item in node.operands)
        shared = [node for node in dict.fromkeys(read) if node.axes and node not in late]
        with tiles.along([self.rows]) as self.of_rows:
            return [*lines, *tiles.compute(shared, shared)]

    def _range(self) -> list[str]:
        """The tiles of columns in which the rows see something, and those in which they see everything."""
        columns, lines = self.tiles.position(self.layout.column.size).text, list[str]()
        group = self.tiles.position(prod(sizes_of(self.layout.rows[1:]), start=ONE)).within(PRODUCT + 1)
        ends = ["first_row", "(first_row + ROWS - 1)"]
        if group != "1" and self.limits:
            lines.append(f"lowest, highest = {ends[0]} // {group}, {ends[1]} // {group}")
            ends = ["lowest", "highest"]
        unknowns = [atom.node for limit in self.limits for atom in limit.column.atoms if isinstance(atom, Loaded)]
        with self.tiles.along([]):
            lines += self.tiles.compute(unknowns)
            bounds = {"start": "0", "inner_start": "0", "inner_stop": columns, "stop": columns}
            for limit in self.limits:
                least, most = (self._column(limit, end) for end in (ends if limit.rises else ends[::-1]))
                function = "tl.minimum" if limit.is_stop else "tl.maximum"
                names = ("inner_stop", "stop") if limit.is_stop else ("start", "inner_start")
                bounds |= {
                    name: f"{function}({bounds[name]}, {at})" for name, at in zip(names, (least, most), strict=True)
                }
        lines += [f"{name} = {text}" for name, text in bounds.items() if text not in ("0", columns)]
        arguments = [text if text in ("0", columns) else name for name, text in bounds.items()]
        part = self.product.part
        arguments += [self.parameters.positions[part], self.tiles.position(part.size).text] if part else ["0", "1"]
        found = f"first, {'before' if self.dialect.walks_freely else '_'}, inner, edges"
        return [*lines, *wrapped(f"{found} = blocks.chunks(", [*arguments, "COLUMNS"], ")")]

    def _column(self, limit: Limit, row: str) -> str:
        def name_of(atom: Symbol | Axis | Loaded) -> str:
            if isinstance(atom, Loaded):
                return f"blocks.tamed({self.tiles.tensor(atom.node).text})"
            if isinstance(atom, Symbol):
                return self.parameters.sizes[atom.name]
            return row if atom == self.layout.rows[0] else self.parameters.positions[atom]

        return spell(limit.column, name_of, "tl.minimum")

    def _loop(self) -> list[str]:
        """With warps it is compiled twice, and only the tiles at an edge pay for the masks."""
        tiles, is_twice = self.tiles, self.dialect.walks_freely
        tiles.is_in_loop = True
        if not is_twice:
            start = "first_column = (first + tl.full([], turn_of_sweep, INDEX)) * COLUMNS"
            return ["for turn_of_sweep in range(inner + edges):", *indented([start, *self._turn("")])]
        tiles.tests = {limit.condition: "| (EDGE == 0)" if limit.truth else "& (EDGE == 1)" for limit in self.limits}
        start = "first_column = blocks.chunk(turn_of_sweep, first, before, inner, EDGE).to(INDEX) * COLUMNS"
        loop = [
            "for turn_of_sweep in range(edges if EDGE else inner):",
            *indented([start, *self._turn(" | (EDGE == 0)")]),
        ]
        tiles.tests = {}
        return ["for EDGE in tl.static_range(2):", *indented(loop)]

    def _turn(self, unless_inner: str) -> list[str]:
        tiles, factors, lines = self.tiles, dict(self._factors), self.tiles.positions(self.columns)
        scores: dict[Node, Code] = {}
        if not self.layout.holds_heads:
            more, scores = self.multiplied(self.scores)
            lines += more
        with tiles.along([self.rows, self.columns], scores, self.of_rows) as own:
            inside, test = self.namer.scope.claim("inside"), tiles.inside(self.layout.column)
            lines.append(f"{inside} = {test.within(ATOM if unless_inner else 0)}{unless_inner}")
            decays: dict[Node, str] = {}
            for total, weights in self.weights.items():
                for node in pointwise([weights]):
                    if node in self.scores and node not in self.namer.codes:
                        lines += self._score(node, factors, own)
                if total.operation == "amax":
                    lines += self._maximum(total, inside, own, decays)
                else:
                    lines += self._sum(total, inside, factors, decays)
        return lines

    def _score(self, node: Node, factors: Factors, codes: dict[Node, Code]) -> list[str]:
        found = factors_of(node)
        (right, left), width = found.with_first(self.layout.column), self.tiles.whole(found.axes[0])
        first, second = self.factor(left, self.rows, width, factors), self.factor(right, width, self.columns, factors)
        codes[node] = Code(self.namer.word(node))
        operands = [first[1], second[1], "tl.zeros([ROWS, COLUMNS], tl.float32)", "PRECISION"]
        return [*first[0], *second[0], *wrapped(f"{codes[node].text} = blocks.dot(", operands, ")", 100)]

    def _later(self, node: Node) -> list[Node]:
        """The values in it that other accumulators need too."""
        others = [weights for weights in self.weights.values() if uncast(weights) is not uncast(node)]
        own = set(pointwise([node]))
        reached = walk(others, lambda item: () if item in own or item.bound else item.operands)
        return [item for item in reached if item in own]

    def _maximum(self, maximum: Node, inside: str, codes: dict[Node, Code], decays: dict[Node, str]) -> list[str]:
        tiles, name, (scores,) = self.tiles, self._name(maximum), maximum.operands
        lines, seen = tiles.compute([scores], self._later(scores)), tiles.code(scores).text
        seen, codes[scores] = f"tl.where({inside}, {seen}, {_LOWEST})", Code(own := self.namer.scope.claim("seen"))
        lines += [f"{own} = {seen}", f"raised = tl.maximum({name}, tl.max({own}, 1))"]
        sums = [total for total, found in self.running.items() if found[0] is maximum]
        if sums:
            shift, weights = self.namer.scope.claim("shift"), uncast(self.weights[sums[0]])
            lines.append(f"{shift} = tl.where(raised == {_LOWEST}, 0.0, raised)")
            with tiles.along([], {scores: Code(name), maximum: Code(shift), guarded(maximum): Code(shift)}):
                lines += tiles.compute(weights.operands)
                decays[maximum] = self.namer.scope.claim("decay")
                lines.append(f"{decays[maximum]} = {tiles.computed(weights).text}")
            codes |= dict.fromkeys([maximum, guarded(maximum)], Code(f"{shift}[:, None]"))
        return [*lines, f"{name} = raised"]

    def _sum(self, total: Node, inside: str, factors: Factors, decays: dict[Node, str]) -> list[str]:
        """Padding counts for nothing below a maximum, where its scores are minus infinity."""
        tiles, name, (weights, values) = self.tiles, self._name(total), sides_of(total)
        weights = narrowest(weights) if values else weights  # only the matrix unit adds narrow values up in float32
        is_rounded = weights.operation == "cast" and values is not None
        wide = weights.operands[0] if is_rounded else weights
        is_shared = sum(uncast(other) is uncast(weights) for other in self.weights.values()) > 1
        lines = tiles.compute([wide], [*self._later(weights), *[wide] * is_shared])
        code, decay = tiles.code(wide), decays[self.running[total][0]] if total in self.running else ""
        code = code if decay else Code(f"tl.where({inside}, {code.text}, 0.0)")
        if total in self._unjoined:
            return [*lines, f"{name} = {name}{f' * {decay}[:, None]' * bool(decay)} + blocks.by_thread({code.text})"]
        if values is None:
            return [*lines, f"{name} = {name}{f' * {decay}' * bool(decay)} + tl.sum({code.text}, 1)"]
        with tiles.along([], {wide: code}):
            code = tiles.cast(wide, weights.dtype) if is_rounded else code
        width = self._width_of(total)
        assert width
        more, other = self.factor(values, self.columns, width, factors)
        operands = [code.text, other, f"{name} * {decay}[:, None]" if decay else name, "PRECISION"]
        return [*lines, *more, *wrapped(f"{name} = blocks.dot(", operands, ")", 100)]
