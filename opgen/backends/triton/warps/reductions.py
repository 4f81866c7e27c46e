"""Reductions on a chip with warps, where programs may share a long row.

Threads meet only at a barrier, and nothing is loaded while they wait there. So if a tile is dealt out by thread, each
reduces its own elements until the row ends. The parts of a shared row then meet just as the threads have.
"""

from typing import NamedTuple

from opgen.backends.host import indented
from opgen.backends.triton.accesses import under
from opgen.backends.triton.parameters import neutral
from opgen.backends.triton.reductions import ALONG_ROW, STEPS, LoopLines, Reductions
from opgen.backends.triton.values import Values
from opgen.ir.dtypes import FLOAT32
from opgen.ir.node import Node, uncast
from opgen.schedule.loops import Loop, Tiled

_NO_PLACE = "0x7FFFFFFF"


class _Carried(NamedTuple):
    """A value that the launch of one pass leaves for the later ones."""

    own: str  # the variable of the loop, in which those take up the values of all the parts
    kept: str
    absent: str  # the value of a part that is not there
    width: str = ""  # if a part leaves more than one


class WarpReductions(Reductions):
    # How many values a row has while its loop runs, and what reduces a chunk to those.
    WIDTH, WITHIN = "1", ALONG_ROW

    def __init__(self, values: Values, tiled: Tiled) -> None:
        super().__init__(values, tiled.nest.roots)
        self.may_split, self.passes, self.partials = tiled.may_be_shared, 0, 0
        self._ranks = [values.parameters.lanes[axis].width for axis in tiled.whole_lanes]
        self._carried: list[_Carried] = []
        self._joining: list[str] = []  # what a later launch does with the values that it has taken up

    def accumulate(self, node: Node, loop: Loop, mask: str, lines: LoopLines) -> None:
        if node.operation != "preceding":
            return super().accumulate(node, loop, mask, lines)
        own = self._companion(node, "lanes")
        lines.before.append(self._start(node, own, self.values.parameters.lanes[node.detail].width))
        lines.body += under("" if loop.is_for_parts else "PASS > 0", [f"{own} += {self._padded(node, mask)}"])
        lines.after.append(f"{self._own(node)} = {ALONG_ROW.format('tl.sum', own)}")
        self._carry(own, self._own(node), "0")
        self._joining.append(f"{own} = parts.before_own({own})")
        self.ended(node)

    def end_pass(self, lines: LoopLines) -> None:
        """A launch of this pass keeps what its part gives, and a later one takes up that of all the parts."""
        taken, kept = list[str](), list[str]()
        for item in self._carried:
            slot, parts = self._slot(self.partials), ", ".join(filter(None, ["PARTS", item.width]))
            taken.append(f"{item.own} = parts.kept(partials, {slot}, {item.own}, {item.absent}, {parts})")
            kept.append(f"parts.keep(partials, {slot}, {item.kept}, PARTS)")
            self.partials += 1
        self.passes += 1
        if self.may_split:
            lines.after[:0] = [f"if PASS > {self.passes}:", *indented([*taken, *self._joining])]
            lines.after += [f"if PASS == {self.passes}:", *indented(kept)]
        self._carried, self._joining = [], []

    def _slot(self, number: int) -> str:
        """Beside a ranking, each value has as much room as the places take."""
        terms = [width if number == 1 else f"{number} * {width}" for width in self._ranks if number]
        return " + ".join(terms) or str(number)

    def _carry(self, own: str, row: str, absent: str) -> None:
        self._carried.append(_Carried(own, row, absent))

    def _extreme(self, node: Node, lanes: str, name: str, form: str) -> list[str]:
        return [f"{name} = {form.format(f'threads.{node.operation}', lanes)}"]

    def _top(self, node: Node, mask: str, lines: LoopLines) -> None:
        super()._top(node, mask, lines)
        keys, places = self._companion(node, "keys"), self._companion(node, "places")
        ranks = self.values.parameters.lanes[node.detail.place].width
        self._carried += [_Carried(keys, keys, "0", ranks), _Carried(places, places, _NO_PLACE, ranks)]
        operands = [keys, places, f"{places} != {_NO_PLACE}", self._count(node), "ROWS", ranks]
        self._joining.append(f"{places} = ranking.top({', '.join(operands)})")

    def _lane_by_lane(self, node: Node, mask: str, lines: LoopLines) -> str:
        own = super()._lane_by_lane(node, mask, lines)
        self._carry(own, self._own(node), self.values.code(neutral(node)).text)
        return own

    def _running(self, node: Node) -> str:
        return self._companion(node, "so_far")

    def _chunk_by_chunk(self, node: Node, mask: str, lines: LoopLines) -> str:
        own, chunk, padded = self._running(node), self._companion(node, "chunk"), self._padded(node, mask)
        lines.before.append(self._start(node, own, self.WIDTH))
        if node.operation != "sum" and node.detail in node.operands[0].axes:  # what chunks share changes no extreme
            padded = self.values.code(node.operands[0]).text
        if node.operation == "sum":
            lines.body.append(f"{own} += {self.WITHIN.format('tl.sum', padded)}")
        else:
            lines.body += self._across(node, padded, chunk, self.WITHIN)
            lines.body.append(f"{own} = {STEPS[node.operation].format(own, chunk)}")
        lines.after += self._across(node, own, self._own(node), ALONG_ROW)
        self._carry(own, self._own(node), self.values.code(neutral(node)).text)
        return own

    def _running_maximum(self, node: Node, mask: str, lines: LoopLines) -> None:
        name, rescale = self._own(node), self._companion(node, "rescale")
        lines.body.append(f"{self._companion(node, 'earlier')} = {self._running(node)}")
        so_far = self._chunk_by_chunk(node, mask, lines)
        # A row of nothing but -inf gives NaN here, as it does when it is read at once. A part of a row must not.
        is_void = f'({name} == float("-inf")) & (PASS == {self.passes + 1})'
        shift = f"tl.where({is_void}, 0.0, {name})" if self.may_split else name
        lines.after.append(f"{rescale} = tl.exp({so_far} - {shift})")
        lines.body += self._shift(node, so_far)

    def _running_sum(self, node: Node, maximum: Node, mask: str, lines: LoopLines) -> None:
        own, rescale = self._running(node), self._companion(maximum, "rescale")
        lines.before.append(self._start(node, own, self.WIDTH))
        lines.body.append(f"{own} = {own} * {rescale} + {self.WITHIN.format('tl.sum', self._padded(node, mask))}")
        lines.after.append(f"{self._own(node)} = {ALONG_ROW.format('tl.sum', f'{own} * {rescale}')}")
        self._carry(own, self._own(node), "0.0")


class ThreadReductions(WarpReductions):
    WIDTH, WITHIN = "THREADS", "{}({}, axis=0)"

    def accumulate(self, node: Node, loop: Loop, mask: str, lines: LoopLines) -> None:
        if node.operation == "spread":
            self._spread(node, mask, lines)
        elif node.operation in ("argmax", "argmin"):
            self._place(node, lines)
        else:
            return super().accumulate(node, loop, mask, lines)
        self.ended(node)

    def _carry(self, own: str, row: str, absent: str) -> None:
        super()._carry(own, f"{own} if STRIPES > 1 else {row}", absent)

    def _extreme(self, node: Node, lanes: str, name: str, form: str) -> list[str]:
        if node.operation == "amax" and node.operands[0].operation == "abs" and node.dtype is FLOAT32:
            bits = form.format("tl.max", f"{lanes}.to(tl.int32, bitcast=True)")
            return [f"{name} = {bits}.to(tl.float32, bitcast=True)  # as bits, NaN is the largest magnitude"]
        return super()._extreme(node, lanes, name, form)

    def _row_form(self, node: Node) -> str:
        may_fuse = node.operation == "sum" and uncast(node.operands[0]).operation not in ("load", "add", "subtract")
        return f"threads.row_{node.operation}({{1}}, FOLDS{', ROUNDED' * may_fuse})"

    def _running(self, node: Node) -> str:
        return self._companion(node, "threads")

    def _lane_by_lane(self, node: Node, mask: str, lines: LoopLines) -> str:
        return self._chunk_by_chunk(node, mask, lines)

    def _spread(self, node: Node, mask: str, lines: LoopLines) -> None:
        row = [self._companion(node, "count"), self._companion(node, "mean"), self._own(node)]
        own = [self._companion(node, word) for word in ("counts", "means", "threads")]
        state, values = ", ".join(own), self.values.tensor(node.operands[0]).text
        lines.before += [f"{name} = tl.zeros([ROWS, THREADS], tl.float32)" for name in own]
        lines.body.append(f"{state} = combiners.add_spread({state}, {values}, {mask})")
        lines.after.append(f"{', '.join(row)} = combiners.join_spread({state})")
        for pair in zip(own, row, strict=True):
            self._carry(*pair, "0.0")

    def _place(self, node: Node, lines: LoopLines) -> None:
        key, place, keys, places = (self._companion(node, word) for word in ("key", "place", "keys", "places"))
        state, values = f"{keys}, {places}", self.values.tensor(node.operands[0]).text
        lane = f"threads.by_thread({self.values.parameters.lanes[node.detail].lane}, THREADS, RUN)"
        chunk = [values, "start", lane, str(node.operation == "argmax")]
        lines.before.append(
            f"{state} = combiners.no_extreme(ROWS, THREADS, {self.values.dtype(node.operands[0].dtype)}, INDEX)"
        )
        lines.body.append(f"{state} = combiners.add_extreme({state}, {', '.join(chunk)})")
        lines.after.append(f"{key}, {place} = combiners.join_extreme({state})")
        lines.after.append(f"{self._own(node)} = {place}.to(tl.int64)")
        self._carry(keys, key, f"ranking.lowest_key({keys})")
        self._carry(places, place, f"combiners.nowhere({places})")
