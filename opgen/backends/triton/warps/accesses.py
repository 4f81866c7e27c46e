"""Loads and stores where a tile's lines may walk any of the outer axes, through the runtime's `layout`."""

from collections.abc import Sequence

from opgen.backends.host import indented
from opgen.backends.triton.accesses import AccessWriter, under
from opgen.backends.triton.dialect import Dialect
from opgen.backends.triton.parameters import TensorParameter
from opgen.backends.triton.values import Values, conjunction
from opgen.backends.triton.warps.parameters import WarpParameters
from opgen.ir.index import ZERO, Axis, Index, divisions_in, index
from opgen.ir.node import Node, load
from opgen.ir.printer import SUM, Code
from opgen.ir.program import Store
from opgen.schedule.loops import Loop, Tiled

IN_ROWS = Code("in_rows")


class WarpValues(Values):
    forms = Values.forms | {name: f"functions.{name}({{}})" for name in ("exp", "sigmoid", "tanh", "erf", "sin", "cos")}
    forms |= {"round": "functions.rounded({})"}

    def _parts(
        self, tensor: TensorParameter, positions: Sequence[Index], inner: frozenset[Axis]
    ) -> tuple[str, list[str]]:
        start, rest = [tensor.pointer], list[str]()
        start += [f"layout.offset(at, {tensor.steps})"] * any(item.isdigit() or item == "c" for item in tensor.walk)
        for at, letter, stride in zip(tensor.joined(positions), tensor.walk, tensor.strides, strict=True):
            if "j" in tensor.walk and letter in "cC" and at != ZERO:  # its stride may not be linear
                (rest if at.axes & inner else start).append(self.scaled(self.wide(at), stride))
            elif not letter.isdigit():
                (rest if at.axes & inner else start).extend(self._along(at, stride))
        return " + ".join(start), rest

    def scaled(self, position: Code, stride: str) -> str:
        return f"layout.times({position.text}, {stride})" if stride else position.within(SUM)


class WarpAccesses(AccessWriter):
    parameters: WarpParameters

    def __init__(self, tiled: Tiled, values: Values, dialect: Dialect) -> None:
        super().__init__(tiled, values, dialect)
        self.is_folded = dialect.deals_by_thread(self.nest) and not self.is_looped
        # Triton follows a lane through a division only if no hint has cut it into runs.
        places = [*self.nest.nodes, *(at for store in self.nest.stores for at in store.place.operands)]
        divides = any(node.operation == "index" and divisions_in(node.detail) for node in places)
        self._is_dealt = dialect.deals_by_thread(self.nest) or tiled.schedule == "pointwise"
        self.holds_runs = self._is_dealt and not divides
        passes = sum(isinstance(step, Loop) for step in tiled.body)
        self._only_reads = passes < 2 and bool(self.nest.binders) and not any(map(self.nest.lane_of, self.nest.effects))

    def row_test(self) -> Code:
        return IN_ROWS

    def inside(self, axis: Axis) -> Code:
        return Code(self.parameters.lanes[axis].inside) if self.is_folded else super().inside(axis)

    def _tile_mask(self, axes: frozenset[Axis]) -> list[Code]:
        lanes = self._whole_lanes(axes)
        if axes.isdisjoint(self.parameters.outer):
            return list(map(self.inside, lanes))
        if lanes and not self.is_looped:
            return [Code(self.parameters.lanes[lanes[0]].mask)]
        return [IN_ROWS, *map(self.inside, lanes)]

    def _loading(self, node: Node, hint: str) -> str:
        values, tensor = self.values, self.parameters.tensors[node.detail.key]
        if (repeated := self.parameters.repeated(node)) and not values.bounds(node):
            return self._loading_repeated(node, *repeated)
        bounds, is_single = values.bounds(node), node.axes.isdisjoint(self.inner)
        hint = ", eviction_policy=EVICTION" if self._only_reads and not is_single else hint
        if "c" not in tensor.walk or (bounds and not is_single):
            return super()._loading(node, hint)
        place, row = tensor.walk.index("c"), values.row_start(node, self.inner)
        if is_single:
            inside = f", {conjunction(bounds).text}" if bounds else ""
            return f"layout.load({row}, tl.zeros([1, 1], INDEX), {tensor.strides[place]}, in_rows{inside})"
        *start, column = values.lane_parts(position := tensor.joined(node.positions)[place])
        in_runs = self.holds_runs or (self._is_dealt and position.atom in self.inner)
        operands = [row, column.text, tensor.strides[place], IN_ROWS.text]
        operands += [self.inside(axis).text for axis in self._whole_lanes(node.axes)]
        operands += [*(f"start={item.text}" for item in start), *["RUN=RUN"] * in_runs]
        return f"layout.load({', '.join(operands)}{hint})"

    def _loading_repeated(self, node: Node, first: Index, repeats: Index) -> str:
        values, (lane,) = self.values, self.nest.lanes
        row = values.address(load(node.detail, [*node.positions[:-1], first]), self.inner)
        stride = self.parameters.tensors[node.detail.key].strides[-1] or "(1,)"
        mask = conjunction(self._tile_mask(node.axes | {self.row})).text
        column, repeated = values.position(index(lane)).text, values.position(repeats).text
        return f"layout.load_repeated({row}, {column}, {repeated}, {stride}, {mask}, RUN)"

    def store(self, store: Store) -> list[str]:
        if store not in self.sums:
            return self._write(store)
        tensor, flag, lane = self._tensor(store), self.parameters.flags[store.buffer], self._lane(store).axis
        mask, value = self._stored_mask(store)[0].text, self._stored(store)
        padded, is_cut = f"tl.where({mask}, {value}, 0.0)", self.tiled.schedule == "pointwise"
        across = f"threads.row_sum({padded}, FOLDS)" if self.is_folded else f"tl.sum({padded}, axis=1)[:, None]"
        in_row = f"{tensor.pointer} + layout.offset(at, {tensor.steps}{', column_tile' * is_cut})"
        whole = f"{tensor.pointer} + layout.offset(at, {tensor.steps}) + {self._summed_column(store)}"
        return [
            *under(f'{flag} == "down" or {flag} == "both"', [f"{self.sums[store]} += {padded}"]),
            f'elif {flag} == "across":',
            *indented([f"tl.store({in_row}, {across}, mask={self._in_call(is_cut, lane)})"]),
            f"elif {tensor.pointer} is not None:",
            *indented([f"tl.store({whole}, {value}, mask={mask})"]),
        ]

    def _in_call(self, is_cut: bool, axis: Axis) -> str:
        """The last turn of a pointwise kernel may take a tile that lies past the row."""
        lane, size = self.parameters.lanes[axis], self.values.position(axis.size).text
        return f"in_rows & (column_tile * {lane.width} < {size})" if is_cut else "in_rows"

    def column_sums(self, grid_axis: int) -> tuple[list[str], list[str]]:
        before, after = super().column_sums(grid_axis)
        for store, total in self.sums.items():
            lane, inside = self._lane(store), ""
            own, size = self._sum_start(store, grid_axis), self.values.position(lane.axis.size).text
            if self.tiled.schedule == "pointwise":
                inside = f", mask=column_tile * {lane.width} < {size}"
            after += under(
                f'{self.parameters.flags[store.buffer]} == "both"', [f"tl.store({own}, tl.sum({total}){inside})"]
            )
        return before, after

    def _sum_start(self, store: Store, grid_axis: int) -> str:
        program = f"tl.program_id({grid_axis}).to(INDEX)"
        tensor, tile = self._tensor(store), "column_tile" if self.tiled.schedule == "pointwise" else "tl.program_id(1)"
        return f"{tensor.pointer} + layout.sum_offset({program}, shape, {tensor.steps}, {tile})"

    def _summed_stride(self, store: Store) -> str:
        return next(filter(None, self._tensor(store).strides), "")

    def _summed_column(self, store: Store) -> str:
        return self.values.scaled(Code(self._lane(store).column), self._summed_stride(store))

    def _sum_test(self, store: Store) -> str:
        return f'{self.parameters.flags[store.buffer]} == "down"'

    def _sum_statements(self, store: Store, own: str) -> tuple[str, str]:
        lane, stride = self._lane(store), self._summed_stride(store)
        if not self.is_folded:
            place, total = (
                f"{own} + {self._summed_column(store)}",
                f"threads.column_sums({self.sums[store]}, 1, HALVED)",
            )
            return f"[ROWS, {lane.width}]", f"tl.store({place}, {total}, mask={self.inside(lane.axis).text})"
        size = self.values.position(lane.axis.size).text
        step = f"layout.number({stride})" if stride else "1"
        stored = f"threads.store_column_sums({own}, {step}, {self.sums[store]}, {size}, FOLDS, HALVED)"
        return f"[FOLDS * ROWS, {lane.width} // FOLDS]", stored

    def _any_row(self) -> Code:
        return IN_ROWS

    def _fresh(self) -> list[Code]:
        return [self.inside(self.values.moving)] if self.values.moving else []

    def _lacking(self, store: Store) -> list[str]:
        lanes = [axis for axis in self.nest.lanes if axis in store.axes and axis not in store.place.axes]
        rows = ["line"] * store.place.axes.isdisjoint(self.nest.outer)
        return rows + [self.values.position(index(axis)).text for axis in lanes]
