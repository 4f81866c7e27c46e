"""A kernel's loads, stores and checks in Triton, each with the mask that keeps it inside its tensor."""

from collections.abc import Sequence

from opgen.backends.host import indented
from opgen.backends.triton.dialect import Dialect, reaches_back, skips
from opgen.backends.triton.parameters import Lane, TensorParameter
from opgen.backends.triton.values import Values, conjunction
from opgen.ir.dtypes import BOOL
from opgen.ir.index import Axis, Loaded, index
from opgen.ir.node import TRUE, Node, within
from opgen.ir.printer import ATOM, COMPARISON, PRODUCT, Code, infix
from opgen.ir.program import Fusable, IndexCheck, Store
from opgen.schedule.loops import Tiled
from opgen.schedule.nests import is_summed

_EVICT_FIRST = ', eviction_policy="evict_first"'


class AccessWriter:
    def __init__(self, tiled: Tiled, values: Values, dialect: Dialect) -> None:
        self.tiled, self.nest, self.values, self.dialect = tiled, tiled.nest, values, dialect
        self.parameters, self.namer = values.parameters, values.namer
        self.is_looped = tiled.schedule == "looped"
        self.row, self.inner = self.parameters.outer[-1], frozenset(self.nest.lanes)
        self.sums = {store: self.namer.scope.claim(f"{self._tensor(store).stem}_sum") for store in self.parameters.sums}
        # Tiles of a looped kernel overlap, which does no harm unless a store depends on having been made once.
        scans = any(node.operation == "cumsum" for node in self.nest.nodes)
        self.is_exact = scans or any(store.buffer.role == "argument" for store in self.nest.stores)
        self.guards: set[Node] = set()
        self.serial: list[Axis] = []  # of the serial loops that the text is inside
        self.is_last_pass = False
        self._read_before: set[Node] = set()

    def row_test(self) -> Code:
        return infix(Code(self.values.axes[self.row]), "<", COMPARISON, self.values.position(self.row.size))

    def inside(self, axis: Axis) -> Code:
        """The lanes that are no padding."""
        lane = self.parameters.lanes[axis]
        if axis not in self.tiled.whole_lanes:
            return Code(lane.inside)
        return infix(Code(lane.column), "<", COMPARISON, self.values.position(axis.size))

    def _whole_lanes(self, axes: frozenset[Axis]) -> list[Axis]:
        return [axis for axis in self.tiled.whole_lanes if axis in axes and axis not in self.serial]

    def _stored_mask(self, effect: Fusable) -> list[Code]:
        return self._tile_mask(frozenset(effect.axes) | {self.row})

    def _tile_mask(self, axes: frozenset[Axis]) -> list[Code]:
        """What keeps an access along these axes inside the call."""
        lanes = self._whole_lanes(axes)
        if self.is_looped or self.row not in axes:
            return list(map(self.inside, lanes))
        return [Code(self.parameters.lanes[lanes[0]].mask)] if lanes else [self.row_test()]

    def _guard(self, place: Node) -> list[str]:
        """Names the test of each position that comes from data, since several accesses and a check may share it."""
        # A serial loop may walk an axis that is also a lane, and then the tile's test is not its own.
        lines, codes = [], self.namer.codes
        for at, size in zip(place.positions, place.detail.sizes, strict=True):
            known = codes if at.axes.isdisjoint(self.serial) else codes.maps[0]
            if isinstance(at.atom, Loaded) and (test := within([at], [size])) not in known:
                self.guards.add(test)
                self.namer.labels[test] = "in_range"
                lines += self.namer.define(test, conjunction(self.values.limits(at, size)), is_shared=True)
        return lines

    def load(self, node: Node) -> tuple[list[str], Code]:
        """With the statements that come before it."""
        values, lines = self.values, self._guard(node)
        lines += [] if self.serial or values.moving else values.row_pointer(node, self.inner)
        hint = _EVICT_FIRST if self.is_last_pass and node in self._read_before else ""
        self._read_before.add(node)
        text = self._loading(node, hint)
        # Triton 3.0 loads a bool as int8.
        return lines, Code(f"{text} != 0", COMPARISON) if node.dtype is BOOL else Code(text)

    def _loading(self, node: Node, hint: str) -> str:
        address = self.values.address(node, self.inner.union(self.serial)) + self.dialect.hiding(reaches_back(node))
        return f"tl.load({address}{_masked([*self._tile_mask(node.axes), *self.values.bounds(node)])}{hint})"

    def _any_row(self) -> Code:
        return Code(f"{self.values.axes[self.row]} >= 0", COMPARISON)

    def check(self, check: IndexCheck) -> list[str]:
        """Padding has loaded anything."""
        tests = self._stored_mask(check) or [self._any_row()]
        is_valid = f"{self.values.tensor(check.condition).within(ATOM)} | ~{conjunction(tests).within(ATOM)}"
        return [f"maths.require({is_valid}, fault_pointer)"]

    def store(self, store: Store) -> list[str]:
        if store not in self.sums:
            return self._write(store)
        mask = self._stored_mask(store)[0].text
        lines = under(self._sum_test(store), [f"{self.sums[store]} += tl.where({mask}, {self._stored(store)}, 0.0)"])
        if is_summed(store):
            return lines
        test, *written = self._write(store)
        return [*lines, f"el{test}", *written]

    def _write(self, store: Store) -> list[str]:
        values, place, lines = self.values, store.place, list[str]()
        tests = self._stored_mask(store)
        tests += [] if store.mask is TRUE else [values.tensor(store.mask)]
        if is_summed(store):  # the host adds the rows up
            address = f"{self._tensor(store).pointer} + {values.place_along(store.axes)}"
        else:
            lines += self._guard(place)
            lines += [] if values.moving or self._presence(store) else values.row_pointer(place, self.inner)
            terms = [values.address(place, self.inner), *(f"0 * {text}" for text in self._lacking(store))]
            address = " + ".join(terms) + self.dialect.hiding(skips(place, self.nest.lanes) or reaches_back(place))
            tests += values.bounds(place)
        tests += self._fresh() if self.is_looped and self.is_exact else []
        hint = _EVICT_FIRST if self.is_last_pass else ""
        written = f"tl.store({address}, {self._stored(store)}{_masked(tests)}{hint})"
        return [*lines, *under(self._presence(store), [written])]

    def _fresh(self) -> list[Code]:
        """The elements that no earlier tile has had."""
        rows = Code(f"{self.values.axes[self.row]} >= first_row", COMPARISON)
        return [rows, self.inside(self.values.moving)] if self.values.moving else [rows]

    def column_sums(self, grid_axis: int) -> tuple[list[str], list[str]]:
        """The statements before and after the loop over rows, for the stores that add those up."""
        before, after = [], []
        for store, total in self.sums.items():
            shape, last = self._sum_statements(store, self._sum_start(store, grid_axis))
            before.append(f"{total} = tl.zeros({shape}, tl.float32)")
            after += under(self._sum_test(store), [last])
        return before, after

    def _sum_start(self, store: Store, grid_axis: int) -> str:
        size = self.values.position(store.axes[-1].size).within(PRODUCT + 1)
        return f"{self._tensor(store).pointer} + tl.program_id({grid_axis}).to(INDEX) * {size}"

    def _sum_statements(self, store: Store, own: str) -> tuple[str, str]:
        """The shape of its running sums, and what stores them."""
        lane = self._lane(store)
        total = f"tl.sum({self.sums[store]}, axis=0)[None, :]"
        return (
            f"[ROWS, {lane.width}]",
            f"tl.store({own} + {self._summed_column(store)}, {total}, mask={self.inside(lane.axis).text})",
        )

    def _lane(self, store: Store) -> Lane:
        axis = self.nest.lane_of(store)
        assert axis
        return self.parameters.lanes[axis]

    def _summed_column(self, store: Store) -> str:
        return self._lane(store).column

    def _tensor(self, store: Store) -> TensorParameter:
        return self.parameters.writes[store.buffer.key]

    def _presence(self, store: Store) -> str:
        """The test for a tensor that a call may do without."""
        return f"{self._tensor(store).pointer} is not None" if store.buffer.role in ("gradient", "saved") else ""

    def _sum_test(self, store: Store) -> str:
        return self.parameters.flags.get(store.buffer) or self._presence(store)

    def _lacking(self, store: Store) -> list[str]:
        """The positions that an address has to be spread along, to have the shape of its mask."""
        rows = [self.row] if self.nest.outer or not store.place.axes & self.inner else []
        axes = [*rows, *(axis for axis in self.nest.lanes if axis in store.axes)]
        return [self.values.position(index(axis)).text for axis in axes if axis not in store.place.axes]

    def _stored(self, store: Store) -> str:
        return self.values.stored(store, self._tensor(store).pointer)


def _masked(tests: Sequence[Code]) -> str:
    return f", mask={conjunction(tests).text}" if tests else ""


def under(test: str, lines: Sequence[str]) -> list[str]:
    return [f"if {test}:", *indented(lines)] if test else list(lines)
