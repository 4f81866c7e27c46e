"""A backward that is just like an earlier one goes straight to the plan that served that.

Autograd runs it on a thread of its own, whose caches are cold, so each line of Python on the way costs microseconds.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import torch

from .dispatch import THREAD, Arguments, is_watched, run_inside
from .guards import guard_of

Run = Callable[..., Sequence[torch.Tensor | None]]
# From the incoming gradients and the saved tensors, the other arguments, and any dict that the forward has filled.
Replay = Callable[[Arguments, object, Arguments], Arguments | None]

_is_grad_enabled = torch.is_grad_enabled


def noted(run: Run) -> Run:
    """A plan's function, for a thread that is listening."""

    def noting(*given: Any) -> Sequence[torch.Tensor | None]:
        assert THREAD.runs is not None
        THREAD.runs.append((run, given, found := run(*given)))
        return found

    vars(noting).update(vars(run))  # the sizes that it tells
    return noting


@contextmanager
def listening() -> Iterator[list[tuple[Run, Arguments, object]]]:
    """It gives the plans that run meanwhile, each with its arguments and its results."""
    THREAD.runs = runs = list[Any]()
    try:
        yield runs
    finally:
        THREAD.runs = None


def replay_of(
    run: Run, given: Arguments, tensors: Arguments, others: object, notes: Arguments, order: Sequence[int]
) -> Replay | None:
    """The run was `given` these tensors and notes, and numbers that follow from their shapes and the `others`.

    `order` has the place among its gradients of each that autograd wants, or -1.
    """
    layouts = [(item.shape, item.stride()) for item in tensors if item is not None]
    guard = guard_of(tensors, others, True, layouts=layouts)
    numbers = tuple(item for item in given if not isinstance(item, torch.Tensor | dict))
    places = {id(item): place for place, item in enumerate((*tensors, *notes, *numbers))}
    if guard is None or not all(id(item) in places for item in given):
        return None
    pick, arrange = itemgetter(*(places[id(item)] for item in given)), itemgetter(*order)

    def replay(tensors: Arguments, others: object, notes: Arguments) -> Arguments | None:
        if guard(tensors, others) and not (_is_grad_enabled() or is_watched()):
            found: Arguments = arrange((*run_inside(run, pick(tensors + notes + numbers)), None))
            return found
        return None

    return replay
