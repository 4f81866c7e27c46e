"""One direction of a formula in Triton: from a call's geometry to the function that runs it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from ..overlap import require_apart
from ..programs.call import describe
from ..programs.frame import Slot, backward_frame, forward_frame
from ..recipes.formula import Formula
from ..target import Target
from .launcher import stored_dtype
from .nests import Kernels, WarpKernels
from .plan import NeedsSizes, Plan
from .script import Bind, Run, Script
from .varying import Answers, flattened

__all__ = ["Kernels", "Program", "WarpKernels"]

_MOST_RUNS = 256  # more would set off the garbage collector
_MOST_FIXED, _MOST_PLANS, _MOST_COMPARED = 1024, 64, 16
_default_dtype = torch.get_default_dtype

# The tensors, each as `describe` gives it; the incoming gradients so; and all else that a plan depends on.
Key = tuple[Any, ...]


class Program:
    """`steps` takes a plan, and a slot for each input, output and number.

    `unfolds` names the size that stands for any number of leading dimensions, if the kernels can walk those.
    """

    def __init__(
        self, steps: Callable[..., None], formula: Formula, unfolds: str = "", tells_sizes: bool = False
    ) -> None:
        self._steps, self._formula, self._unfolds, self._tells_sizes = steps, formula, unfolds, tells_sizes
        self._fixed: dict[Key, Run] = {}  # of the plans that serve one geometry
        self._runs: dict[Key, Run] = {}
        self._binders: list[Bind] = []  # of the plans that serve many geometries, the latest to be used first
        self._planned: deque[Key] = deque(maxlen=_MOST_COMPARED)

    def forward(self, target: Target, tensors: Sequence[Any], deciding: Any = (), saves: bool = False) -> Run:
        """It takes the tensors, the numbers, a dict to fill if it saves, and perhaps room for its result."""
        key = describe(tensors), (), target, deciding, _default_dtype(), saves, None
        run = self._runs.get(key) or self._find(key)
        if self._formula.written:
            require_apart(tensors, self._formula.written)
        return run

    def backward(
        self,
        target: Target,
        needs: Sequence[bool],
        incoming: Sequence[Any],
        tensors: Sequence[Any],
        deciding: Any = (),
        saves: bool = False,
    ) -> Run:
        """It takes the incoming gradients first."""
        key = describe(tensors), describe(incoming), target, deciding, _default_dtype(), saves, tuple(needs)
        return self._runs.get(key) or self._find(key)

    def _find(self, key: Key) -> Run:
        if len(self._runs) >= _MOST_RUNS:
            self._runs.clear()
        binders = self._binders
        for bind in binders:
            if run := bind(key):
                if bind is not binders[0]:
                    self._binders = [bind, *(other for other in binders if other is not bind)]
                break
        else:
            if len(self._fixed) >= _MOST_FIXED:
                self._fixed.clear()
            run = self._fixed.get(key) or self._fixed.setdefault(key, self._planned_anew(key))
        self._runs[key] = run
        return run

    def _planned_anew(self, key: Key) -> Run:
        """The sizes in which it differs from the most similar call so far are expected to change again."""
        similar = [earlier for earlier in list(self._planned) if _kind(earlier) == _kind(key)]
        self._planned.append(key)
        if similar:
            nearest, answers = min(reversed(similar), key=partial(_distance, key)), Answers()
            tensors = _with_varying(key[:2], nearest[:2], answers)
            with suppress(NeedsSizes):
                bind = self._plan((*tensors, *key[2:]), answers)
                self._binders = [*[bind] * bool(answers.unknowns), *self._binders][:_MOST_PLANS]
                return bind(key)
        return self._plan(key, Answers())(key)

    def _plan(self, key: Key, answers: Answers) -> Bind:
        tensors, incoming, target, deciding, _, saves, needs = key
        call, stored = self._formula.check(target, tensors, deciding), partial(stored_dtype, target)
        if needs is None:
            frame, tiling = forward_frame(call, stored, self._unfolds), target.tiling
        else:
            frame, tiling = backward_frame(call, stored, needs, incoming, self._unfolds), target.backward_tiling
        numbers = self._steps.__code__.co_argcount - 1 - len(frame.slots)
        plan = Plan(target, tiling, frame, saves, numbers, varies=bool(answers.unknowns))
        self._steps(plan, *frame.slots, *map(Slot, range(-numbers, 0)))
        plan.settle()
        return Script(plan, needs is not None).compiled(key, answers, self._tells_sizes)


def _kind(key: Key) -> Any:
    return [fields and (len(fields[0]), *fields[2:]) for fields in (*key[0], *key[1])], key[2:]


def _distance(key: Key, other: Key) -> int:
    return sum(own != theirs for own, theirs in zip(flattened(key[:2]), flattened(other[:2]), strict=True))


def _with_varying(own: Any, other: Any, answers: Answers) -> Any:
    if isinstance(own, tuple):
        return tuple(_with_varying(*pair, answers) for pair in zip(own, other, strict=True))
    return answers.varying(own) if own != other and own > 1 else own
