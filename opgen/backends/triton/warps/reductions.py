"""Reductions that are dealt out by thread.

Threads meet only at a barrier, and nothing is loaded while they wait there. So each reduces its own elements of a long
row until the row ends. Where programs share the row, their parts then meet just as the threads have.
"""

from collections.abc import Sequence

from opgen.backends.host import indented
from opgen.backends.triton.parameters import neutral
from opgen.backends.triton.reductions import ALONG_ROW, STEPS, LoopLines, Reductions
from opgen.backends.triton.values import Values
from opgen.ir.dtypes import FLOAT32
from opgen.ir.node import Node
from opgen.schedule.loops import Loop

_WITHIN_THREAD = "{}({}, axis=0)"


class WarpReductions(Reductions):
    def _extreme(self, node: Node, lanes: str, name: str, form: str) -> list[str]:
        return [f"{name} = {form.format(f'threads.{node.operation}', lanes)}"]


class ThreadReductions(WarpReductions):
    def __init__(self, values: Values, roots: Sequence[Node], may_split: bool) -> None:
        super().__init__(values, roots)
        self.may_split, self.passes, self.partials = may_split, 0, 0
        self._carried: list[tuple[str, str, str]] = []  # by each thread, by the row, and by a part that is not there

    def _extreme(self, node: Node, lanes: str, name: str, form: str) -> list[str]:
        if node.operation == "amax" and node.operands[0].operation == "abs" and node.dtype is FLOAT32:
            bits = form.format("tl.max", f"{lanes}.to(tl.int32, bitcast=True)")
            return [f"{name} = {bits}.to(tl.float32, bitcast=True)  # as bits, NaN is the largest magnitude"]
        return super()._extreme(node, lanes, name, form)

    def _row_form(self, node: Node) -> str:
        return f"threads.row_{node.operation}({{1}}, FOLDS{', ROUNDED' * (node.operation == 'sum')})"

    def accumulate(self, node: Node, loop: Loop, mask: str, lines: LoopLines) -> None:
        if node.operation == "spread":
            self._spread(node, mask, lines)
        elif node.operation in ("argmax", "argmin"):
            self._place(node, lines)
        else:
            return super().accumulate(node, loop, mask, lines)
        self.ended(node)

    def end_pass(self, lines: LoopLines) -> None:
        """A launch of this pass keeps what its part gives, and a later one takes up that of all the parts."""
        carried, self._carried = list(enumerate(self._carried, self.partials)), []
        self.passes, self.partials = self.passes + 1, self.partials + len(carried)
        if self.may_split:
            taken = [f"{own} = parts.kept(partials, {at}, {own}, {absent}, PARTS)" for at, (own, _, absent) in carried]
            kept = [
                f"parts.keep(partials, {at}, {own} if STRIPES > 1 else {row}, PARTS)" for at, (own, row, _) in carried
            ]
            lines.after[:0] = [f"if PASS > {self.passes}:", *indented(taken)]
            lines.after += [f"if PASS == {self.passes}:", *indented(kept)]

    def _lane_by_lane(self, node: Node, mask: str, lines: LoopLines) -> str:
        own, chunk, padded = self._companion(node, "threads"), self._companion(node, "chunk"), self._padded(node, mask)
        lines.before.append(self._start(node, own, "THREADS"))
        if node.operation != "sum" and node.detail in node.operands[0].axes:  # what chunks share changes no extreme
            padded = self.values.code(node.operands[0]).text
        if node.operation == "sum":
            lines.body.append(f"{own} += {_WITHIN_THREAD.format('tl.sum', padded)}")
        else:
            lines.body += self._across(node, padded, chunk, _WITHIN_THREAD)
            lines.body.append(f"{own} = {STEPS[node.operation].format(own, chunk)}")
        lines.after += self._across(node, own, self._own(node), ALONG_ROW)
        self._carried.append((own, self._own(node), self.values.code(neutral(node)).text))
        return own

    def _running_maximum(self, node: Node, mask: str, lines: LoopLines) -> None:
        name, rescale = self._own(node), self._companion(node, "rescale")
        lines.body.append(f"{self._companion(node, 'earlier')} = {self._companion(node, 'threads')}")
        so_far = self._lane_by_lane(node, mask, lines)
        # A row of nothing but -inf gives NaN here, as it does when it is read at once. A part of a row must not.
        is_void = f'({name} == float("-inf")) & (PASS == {self.passes + 1})'
        shift = f"tl.where({is_void}, 0.0, {name})" if self.may_split else name
        lines.after.append(f"{rescale} = tl.exp({so_far} - {shift})")
        lines.body += self._shift(node, so_far)

    def _running_sum(self, node: Node, maximum: Node, mask: str, lines: LoopLines) -> None:
        own, rescale = self._companion(node, "threads"), self._companion(maximum, "rescale")
        lines.before.append(self._start(node, own, "THREADS"))
        lines.body.append(f"{own} = {own} * {rescale} + {_WITHIN_THREAD.format('tl.sum', self._padded(node, mask))}")
        lines.after.append(f"{self._own(node)} = {ALONG_ROW.format('tl.sum', f'{own} * {rescale}')}")
        self._carried.append((own, self._own(node), "0.0"))

    def _spread(self, node: Node, mask: str, lines: LoopLines) -> None:
        row = [self._companion(node, "count"), self._companion(node, "mean"), self._own(node)]
        own = [self._companion(node, word) for word in ("counts", "means", "threads")]
        state, values = ", ".join(own), self.values.tensor(node.operands[0]).text
        lines.before += [f"{name} = tl.zeros([ROWS, THREADS], tl.float32)" for name in own]
        lines.body.append(f"{state} = combiners.add_spread({state}, {values}, {mask})")
        lines.after.append(f"{', '.join(row)} = combiners.join_spread({state})")
        self._carried += zip(own, row, ["0.0"] * len(own), strict=True)

    def _place(self, node: Node, lines: LoopLines) -> None:
        row, own = (
            [self._companion(node, "key"), self._companion(node, "place")],
            [self._companion(node, w) for w in ("keys", "places")],
        )
        state, values = ", ".join(own), self.values.tensor(node.operands[0]).text
        lane = f"threads.by_thread({self.values.parameters.lanes[node.detail].lane}, THREADS, RUN)"
        chunk = [values, "start", lane, str(node.operation == "argmax")]
        lines.before.append(
            f"{state} = combiners.no_extreme(ROWS, THREADS, {self.values.dtype(node.operands[0].dtype)}, INDEX)"
        )
        lines.body.append(f"{state} = combiners.add_extreme({state}, {', '.join(chunk)})")
        lines.after.append(f"{', '.join(row)} = combiners.join_extreme({state})")
        lines.after.append(f"{self._own(node)} = {row[1]}.to(tl.int64)")
        self._carried += zip(own, row, [f"ranking.lowest_key({own[0]})", f"combiners.nowhere({own[1]})"], strict=True)
