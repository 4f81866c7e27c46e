"""The schedules that a launch is printed in. A call takes the one that suits its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from opgen.ir.combiners import combined, in_parts
from opgen.ir.node import Labels
from opgen.ir.program import Store
from opgen.schedule.loops import Tiled, at_once, in_passes
from opgen.schedule.nests import Nest, is_summed


@dataclass(frozen=True)
class Choice:
    schedules: Sequence[Tiled]
    sums: Sequence[Store]  # that a program may add up over its rows
    live_values: int
    is_split_if_long: bool  # whether rows that fit no tile take `Scheduler.in_two`, since running sums are a row wide

    @property
    def passes(self) -> int:
        """Over a long row."""
        return sum(_passes(tiled) for tiled in self.schedules if tiled.schedule == "looped")


def choose(
    nest: Nest,
    by_thread: bool,
    shares_rows: bool,
    sums_under_masks: bool,
    is_long: bool,
    summable: Sequence[Store],
    labels: Labels,
) -> Choice:
    """A chip that cannot sum under a mask reduces in passes, which have none. With `is_long`, no row fits a tile."""
    reduces = bool(nest.binders)
    sums = [store for store in summable if sums_under_masks or not (reduces or is_summed(store))]
    whole = at_once(nest, loads_first=by_thread)
    schedules = [whole] if not reduces or (sums_under_masks and not is_long) else []
    if reduces and not sums:
        looped = _in_fewest_passes(nest, labels) if by_thread else in_passes(nest)
        schedules.append(_with_scans_in_parts(looped, labels) if shares_rows else looped)
    extra = 2 * bool(sums) if by_thread else reduces + bool(sums)  # a padded copy is one more tile
    return Choice(schedules, sums, whole.live_values + extra, reduces and bool(sums))


def _in_fewest_passes(nest: Nest, labels: Labels) -> Tiled:
    """Combiners cost instructions, so they have to save a pass."""
    nests = nest, nest.rewritten(combined, labels)
    return min((in_passes(item, defers=True) for item in nests), key=_passes)


def _with_scans_in_parts(tiled: Tiled, labels: Labels) -> Tiled:
    scanned = {node.detail for node in tiled.nest.binders if node.operation == "cumsum"} - set(tiled.whole_lanes)
    if not (scanned and tiled.may_be_shared):
        return tiled
    return in_passes(tiled.nest.rewritten(partial(in_parts, scanned), labels))


def _passes(tiled: Tiled) -> int:
    return sum(not loop.is_for_parts for loop in tiled.passes)
