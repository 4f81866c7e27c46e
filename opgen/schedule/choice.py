"""The schedules that a launch is printed in. A call takes the one that suits its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from opgen.ir.combiners import combined
from opgen.ir.node import Labels
from opgen.ir.program import Store
from opgen.ir.rewriting import rewrite
from opgen.schedule.loops import Loop, Tiled, at_once, in_passes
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
        looped = (tiled for tiled in self.schedules if tiled.schedule == "looped")
        return sum(isinstance(step, Loop) for tiled in looped for step in tiled.body)


def choose(
    nest: Nest,
    by_thread: bool,
    sums_under_masks: bool,
    is_long: bool = False,
    summable: Sequence[Store] | None = None,
    labels: Labels | None = None,
) -> Choice:
    """A chip that cannot sum under a mask reduces in passes, which have none. With `is_long`, no row fits a tile."""
    reduces = bool(nest.binders)
    sums = list(filter(nest.may_sum, nest.stores) if summable is None else summable)
    sums = [store for store in sums if sums_under_masks or not (reduces or is_summed(store))]
    whole = at_once(nest, loads_first=by_thread)
    schedules = [whole] if not reduces or (sums_under_masks and not is_long) else []
    schedules += [in_passes(_with_combiners(nest, labels) if by_thread else nest)] if reduces and not sums else []
    extra = 2 * bool(sums) if by_thread else reduces + bool(sums)  # a padded copy is one more tile
    return Choice(schedules, sums, whole.live_values + extra, reduces and bool(sums))


def _with_combiners(nest: Nest, labels: Labels | None) -> Nest:
    found = rewrite(nest.roots, combined, labels)
    return Nest(nest.outer, [effect.mapped(found.__getitem__) for effect in nest.effects])
