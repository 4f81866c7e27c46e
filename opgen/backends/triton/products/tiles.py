"""The values of a product's kernel. Each is a scalar, or a tile along two sides."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from opgen.backends.host import indented, wrapped
from opgen.backends.triton.accesses import under
from opgen.backends.triton.dialect import Dialect, reaches_back
from opgen.backends.triton.products.parameters import Block, ProductParameters, Side, offset_of
from opgen.backends.triton.values import Arithmetic, conjunction
from opgen.backends.triton.warps.accesses import WarpValues
from opgen.ir.dtypes import BOOL
from opgen.ir.index import ZERO, Axis, Index, index, is_within, least
from opgen.ir.node import TRUE, Labels, Node, position, uncast, walk
from opgen.ir.printer import ATOM, COMPARISON, LONGEST_INLINE, PRODUCT, SUM, Code, infix, literal, shared_among
from opgen.ir.program import Store, memory_order
from opgen.schedule.groups import Equalities
from opgen.schedule.products.layouts import divides_scores, scores_in

_LN_2, _LOG2_E = 0.6931471805599453, 1.4426950408889634
_HIGHEST_RANK = 5  # of a descriptor


class Tiles(Arithmetic):
    parameters: ProductParameters

    def __init__(self, parameters: ProductParameters, labels: Labels, dialect: Dialect, equal: Equalities) -> None:
        super().__init__(parameters, labels)
        self._equal = equal
        self.forms = (WarpValues if dialect.walks_freely else Arithmetic).forms
        self.axes, self.dialect = dict(parameters.positions), dialect
        self.scalars = self.namer.codes.maps[0]
        self.is_in_loop = False
        self.tests: dict[Node, str] = {}  # what a condition is followed by, so that it costs nothing where it is sure
        self._sides: Sequence[Side] = ()

    @contextmanager
    def along(self, sides: Sequence[Side], *known: dict[Node, Code]) -> Iterator[dict[Node, Code]]:
        """What is computed in here lies along these sides. It gives the codes that are added to the `known` ones."""
        outer, own = (self.axes, self.namer.codes, self._sides), dict[Node, Code]()
        spreads = zip(sides, ("[:, None]", "[None, :]"), strict=False)
        names = self.parameters.positions
        self.axes = names | {axis: names[axis] + spread for side, spread in spreads for axis in side.axes}
        self.namer.codes, self._sides = ChainMap(own, *known, self.scalars), sides
        yield own
        self.axes, self.namer.codes, self._sides = outer

    def whole(self, axis: Axis) -> Side:
        widths = self.parameters.widths
        if axis.size not in widths:
            widths[axis.size] = self._new_parameter(getattr(axis.size.atom, "name", "width").upper())
        return Side((axis,), widths[axis.size])

    def _new_parameter(self, word: str) -> str:
        """Its name, which no value has or gets."""
        return self.parameters.scope.claim(self.namer.scope.claim(word))

    def groups(self) -> list[str]:
        """The statements that name the sizes which the formula divides out."""
        return [
            f"{name.name} = {Arithmetic.position(self, index(atom)).text}"
            for atom, name in self.parameters.groups.items()
        ]

    def position(self, value: Index, in_address: bool = False, as_value: bool = False) -> Code:
        groups = self.parameters.groups
        if value.axes and (named := self.namer.codes.get(position(value))):
            return named
        return super().position(
            value.replace(lambda atom: index(groups[atom]) if atom in groups else None), in_address, as_value
        )

    def limits(self, at: Index, size: Index) -> list[Code]:
        return [] if is_within(at, self._equal.get(size, size)) else super().limits(at, size)

    def _named_positions(self, place: Node) -> list[str]:
        """Those that several axes make up, as a head is of its group and its place in that."""
        lines = []
        for at, size in zip(place.operands, place.detail.sizes, strict=True):
            if len(at.axes) > 1 and not at.operands and at not in self.namer.codes:
                text, self.namer.labels[at] = self.position(at.detail).text, self.parameters.position_word(size)
                lines.append(f"{self.namer.name(at)} = {text}")
        return lines

    def positions(self, side: Side) -> list[str]:
        """The statements that give the positions along it."""
        names, counted = self.parameters.positions, f"tl.arange(0, {side.width})"
        counted = f"{counted}.to(INDEX)" if side.start == "0" else f"{side.start} + {counted}"
        if len(side.axes) == 1:
            return [f"{names[side.axes[0]]} = {counted}"]
        return [f"place = {counted}", *self.unravelled("place", side.axes)]

    def unravelled(self, flat: str, axes: Sequence[Axis]) -> list[str]:
        lines = list[str]()
        for place, axis in reversed(list(enumerate(axes))):
            size = self.position(axis.size).within(PRODUCT + 1)
            lines.insert(0, f"{self.parameters.positions[axis]} = {flat}{f' % {size}' * bool(place)}")
            flat = f"{flat} // {size}"
        return lines

    def inside(self, axis: Axis) -> Code:
        return infix(Code(self.axes[axis]), "<", COMPARISON, self.position(axis.size))

    def compute(self, roots: Sequence[Node], named: Iterable[Node] = ()) -> list[str]:
        """The statements after which each has a code. Whatever reduces must have one already."""
        codes, lines = self.namer.codes, list[str]()
        nodes = [node for node in walk(roots, lambda node: () if node in codes else node.operands) if node not in codes]
        nodes = [node for node in nodes if not node.is_host]
        shared = {*shared_among(roots, nodes), *named}
        unspelt = {node.operands[0] for node in nodes if self._power_of_two(node)} - shared
        for node in (node for node in nodes if node.operation != "index" and node not in unspelt):
            if node.is_load:
                lines += self._load(node)
            elif node in self.tests:
                lines += self.namer.define(node, Code(f"({self.computed(node).text}) {self.tests[node]}", 0), True)
            else:
                lines += self.namer.define(node, self.computed(node), node in shared)
        return lines

    def computed(self, node: Node) -> Code:
        if power := self._power_of_two(node):
            return Code(f"tl.exp2({self.code(power).text})")
        match node:
            case Node("exp", [power]) if power.operation == "subtract" and self._is_weight(node):
                return Code(f"tl.exp2({self.code(power).within(PRODUCT)} * {_LOG2_E})")
            case Node("divide", [values, divisor]) if self.dialect.has_warps and divides_scores(node):
                # Any other quotient may be computed in another kind of kernel too, and has to equal itself.
                is_plain = divisor.is_constant and 2**-100 < abs(divisor.detail) < 2**100
                inverse = (
                    literal(1 / divisor.detail) if is_plain else Code(f"(1.0 / {self.tensor(divisor).within(ATOM)})")
                )
                return infix(self.code(values), "*", PRODUCT, inverse)
        return super().computed(node)

    def _power_of_two(self, node: Node) -> Node | None:
        """The exponent, if the node is `exp(exponent * log(2))` and may be spelt so."""
        match node:
            case Node("exp", [Node("multiply", [power, factor])]) if factor.detail == _LN_2 and self._is_weight(node):
                return power
        return None

    def _is_weight(self, exponential: Node) -> bool:
        """Then it counts for nothing if `exp2` flushes it to zero, and no other kind of kernel has to equal it."""
        return self.dialect.walks_freely and self.is_in_loop and bool(scores_in(exponential))

    def factor(self, node: Node, sides: Sequence[Side]) -> tuple[list[str], Code, bool]:
        """It is loaded as it lies in memory, and its padding is 0. The flag says whether its sides are swapped."""
        order = memory_order([axis for side in sides for axis in side.axes], [node])
        is_swapped = order[-1] in sides[0].axes
        with self.along(sides[::-1] if is_swapped else sides):
            lines = self.compute([node])
            code = self.code(node)
            if not uncast(node).is_load:
                inside = conjunction([self.inside(side.axes[0]) for side in sides]).text
                code = Code(f"blocks.padded({code.text}, {inside})")
            if not code.text.isidentifier():
                lines.append(f"{self.namer.name(node)} = {code.text}")
            return lines, code if code.text.isidentifier() else self.code(node), is_swapped

    def _address(self, place: Node) -> list[str]:
        """Its terms, from what changes least to what changes most."""
        tensor, moving = self.parameters.tensors[place.detail.key], [set(side.axes) for side in self._sides]
        pairs = [(at, stride) for at, stride in zip(place.positions, tensor.strides, strict=True) if at != ZERO]
        pairs.sort(key=lambda pair: [bool(pair[0].axes & axes) for axes in reversed(moving)])
        codes = ((self.wide(at), stride) for at, stride in pairs)
        terms = (f"{code.within(PRODUCT)} * {stride}" if stride else code.within(SUM + 1) for code, stride in codes)
        return [tensor.pointer + self.dialect.hiding(reaches_back(place)), *terms]

    def _access(self, place: Node, tests: Sequence[Code] = ()) -> tuple[list[str], str, str]:
        """The statements before it, its address and its mask."""
        pointer, *terms = self._address(place)
        lines, stem = list[str](), self.parameters.tensors[place.detail.key].stem
        if len(" + ".join(terms)) > LONGEST_INLINE:
            name, count = self.namer.scope.claim(f"{stem}_at"), max(len(terms) - len(self._sides), 1)
            parts = [terms[:count], terms[count:]]
            lines = [
                f"{name} = {' + '.join([pointer, *parts[0]])}",
                *[f"{name} += {' + '.join(parts[1])}"] * bool(parts[1]),
            ]
            pointer, terms = name, []
        padded = [self.inside(side.axes[0]) for side in self._sides if side.axes[0] in place.axes]
        all_tests = list(dict.fromkeys([*padded, *self.bounds(place), *tests]))
        return lines, " + ".join([pointer, *terms]), conjunction(all_tests).text if all_tests else ""

    def _load(self, node: Node) -> list[str]:
        named, (lines, address, mask) = self._named_positions(node), self._access(node)
        block, name = self._block(node), self.namer.name(node)
        lines += wrapped(f"{name} = tl.load(", [address, *[f"mask={mask}", "other=0.0"] * bool(mask)], ")", 100)
        if node.dtype is BOOL:  # Triton 3.0 loads a bool as int8
            self.namer.codes[node] = Code(f"{name} != 0", COMPARISON)
        if not (block and block.descriptor):
            return [*named, *lines]
        starts = [self.position(self._start(node, group[0])).text for group in block.dimensions[:-2]]
        for side, group in zip(self._sides, block.dimensions[-2:], strict=True):
            offset = self.position(self._start(node, group[0])).text
            starts.append(" + ".join(part for part in (offset, side.start) if part != "0") or "0")
        reshaped = f".reshape({', '.join(block.widths)})" if len(starts) > 2 else ""
        fetched = wrapped(f"{name} = {block.descriptor}.load([", starts, f"]){reshaped}", 96)
        return [*named, f"if {block.descriptor} is None:", *indented(lines), "else:", *indented(fetched)]

    def _start(self, node: Node, dimension: int) -> Index:
        moving = {axis for side in self._sides for axis in side.axes}
        return node.positions[dimension].replace(lambda atom: ZERO if atom in moving else None)

    def _block(self, node: Node) -> Block | None:
        """Notes a load along both sides, which takes room on the chip."""
        if len(self._sides) < 2 or any(node.axes.isdisjoint(side.axes) for side in self._sides):
            return None
        block = Block(node.detail, tuple(side.width for side in self._sides), self.is_in_loop)
        groups = [[self._dimension(node, axis, len(side.axes) > 1) for axis in side.axes] for side in self._sides]
        walked = [place for group in groups for place in group if place is not None]
        others = [(place,) for place, at in enumerate(node.positions) if place not in walked and at != ZERO]
        is_plain = len(set(walked)) == sum(map(len, groups)) and not any(at.operands for at in node.operands)
        if is_plain and self.dialect.has_descriptors and len(others) + 2 <= _HIGHEST_RANK and node.dtype is not BOOL:
            dimensions = (*others, tuple(walked[: len(groups[0])]), tuple(walked[len(groups[0]) :]))
            ends = tuple(self._end(node, side, group) for side, group in zip(self._sides, dimensions[-2:], strict=True))
            name = self._new_parameter(f"{node.detail.word}_blocks")
            start = self._start(node, dimensions[-1][0])
            block = Block(block.buffer, block.widths, block.is_in_loop, name, dimensions, ends, start)
        self.parameters.blocks.append(block)
        return block

    def _dimension(self, node: Node, axis: Axis, is_packed: bool) -> int | None:
        """The only one that follows the axis, step by step, from a start that the host knows the end of."""
        places = [place for place, at in enumerate(node.positions) if axis in at.axes]
        offset = offset_of(node.positions[places[0]], axis) if len(places) == 1 else None
        is_whole = offset == ZERO and node.detail.sizes[places[0]] == axis.size
        return places[0] if offset is not None and not offset.axes and (is_whole or not is_packed) else None

    def _end(self, node: Node, side: Side, group: Sequence[int]) -> Index:
        end = index(1)
        for axis, place in zip(side.axes, group, strict=True):
            own, size = self._start(node, place) + axis.size, node.detail.sizes[place]
            end *= own if self._equal.get(size) == own else least(own, size)
        return end

    def store(self, store: Store, is_optional: bool) -> list[str]:
        tensor = self.parameters.tensors[store.buffer.key]
        named = self._named_positions(store.place)
        lines, address, mask = self._access(store.place, [self.tensor(store.mask)] * (store.mask is not TRUE))
        lines += wrapped("tl.store(", [address, self.stored(store, tensor.pointer), f"mask={mask}"], ")", 100)
        return [*named, *under(f"{tensor.pointer} is not None" if is_optional else "", lines)]
