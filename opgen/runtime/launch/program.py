"""One direction of a formula in Triton: from a call's geometry to the function that runs it."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from ..dispatch import THREAD
from ..guards import Guards
from ..programs.call import describe
from ..programs.frame import Slot, backward_frame, forward_frame
from ..recipes.formula import Formula
from ..replay import noted
from ..target import Target
from .launcher import stored_dtype
from .nests import Kernels, WarpKernels
from .plan import NeedsSizes, Plan
from .products.described import Block, Matrix, Product
from .products.steps import takes_tf32
from .script import Binder, Run, Script
from .varying import Answers, flattened

__all__ = ["Block", "Kernels", "Matrix", "Product", "Program", "WarpKernels"]

_MOST_FIXED, _MOST_PLANS, _MOST_COMPARED = 1024, 64, 16
_default_dtype = torch.get_default_dtype

# The tensors and then any incoming gradients, each as `describe` gives it; and all else that a plan depends on.
Key = tuple[tuple[Any, ...], tuple[Any, ...]]


class Program:
    """`steps` takes a plan, and a slot for each input, output and number.

    `unfolds` names the size that stands for any number of leading dimensions, if the kernels can walk those.
    """

    def __init__(
        self,
        steps: Callable[..., None],
        formula: Formula,
        unfolds: str = "",
        tells_sizes: bool = False,
        multiplies: bool = False,
    ) -> None:
        self._steps, self._formula, self._unfolds, self._tells_sizes = steps, formula, unfolds, tells_sizes
        self._settings = (lambda: (_default_dtype(), takes_tf32())) if multiplies else _default_dtype
        self._guards = Guards[Run]()
        self._fixed: dict[Key, Run] = {}  # of the geometries that plans were made for
        self._binders: list[Binder] = []  # of the plans that serve many geometries, the latest to be used first
        self._planned: deque[Key] = deque(maxlen=_MOST_COMPARED)

    def forward(self, target: Target, tensors: Sequence[Any], deciding: Any = (), saves: bool = False) -> Run:
        """It takes the tensors, the numbers, a dict to fill if it saves, and perhaps room for its result."""
        context = target, deciding, self._settings(), saves, None
        return self._guards.find(tensors, context) or self._find(tensors, context)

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
        tensors, context = (*tensors, *incoming), (target, deciding, self._settings(), saves, tuple(needs))
        run = self._guards.find(tensors, context) or self._find(tensors, context)
        return run if THREAD.runs is None or self._settings is not _default_dtype else noted(run)

    def _find(self, tensors: Sequence[Any], context: tuple[Any, ...]) -> Run:
        key = describe(tensors), context
        if key not in self._fixed and (binder := self._among_varying(key)):
            self._guards.add(tensors, context, finder=binder.by_tensors, layouts=binder.layouts)
            return binder.by_key(key)
        if (run := self._fixed.get(key)) is None:
            if len(self._fixed) >= _MOST_FIXED:
                self._fixed.clear()
            run = self._fixed[key] = self._planned_anew(key).by_key(key)
        self._guards.add(tensors, context, run, layouts=[fields[:2] for fields in key[0] if fields])
        return run

    def _among_varying(self, key: Key) -> Binder | None:
        for binder in (binders := self._binders):
            if binder.by_key(key):
                if binder is not binders[0]:
                    self._binders = [binder, *(other for other in binders if other is not binder)]
                return binder
        return None

    def _planned_anew(self, key: Key) -> Binder:
        """The sizes in which it differs from the most similar call so far are expected to change again."""
        similar = [earlier for earlier in list(self._planned) if _kind(earlier) == _kind(key)]
        self._planned.append(key)
        if similar:
            nearest, answers = min(reversed(similar), key=partial(_distance, key)), Answers()
            tensors = _with_varying(key[0], nearest[0], answers)
            with suppress(NeedsSizes):
                binder = self._plan((tensors, key[1]), answers)
                self._binders = [*[binder] * bool(answers.unknowns), *self._binders][:_MOST_PLANS]
                return binder
        return self._plan(key, Answers())

    def _plan(self, key: Key, answers: Answers) -> Binder:
        (target, deciding, _, saves, needs), count = key[1], len(self._formula.names)
        tensors, incoming = key[0][:count], key[0][count:]
        call, stored = self._formula.check(target, tensors, deciding), partial(stored_dtype, target)
        if needs is None:
            frame, tiling = forward_frame(call, stored, self._unfolds), target.tiling
        else:
            frame, tiling = backward_frame(call, stored, needs, incoming, self._unfolds), target.backward_tiling
        numbers = self._steps.__code__.co_argcount - 1 - len(frame.slots)
        plan = Plan(target, tiling, frame, saves, numbers, varies=bool(answers.unknowns))
        self._steps(plan, *frame.slots, *map(Slot, range(-numbers, 0)))
        plan.settle(needs is not None)
        return Script(plan, needs is not None).compiled(key, answers, self._tells_sizes)


def _kind(key: Key) -> Any:
    return [fields and (len(fields[0]), *fields[2:]) for fields in key[0]], key[1]


def _distance(key: Key, other: Key) -> int:
    return sum(own != theirs for own, theirs in zip(flattened(key[0]), flattened(other[0]), strict=True))


def _with_varying(own: Any, other: Any, answers: Answers) -> Any:
    if isinstance(own, tuple):
        return tuple(_with_varying(*pair, answers) for pair in zip(own, other, strict=True))
    return answers.varying(own) if own != other and own > 1 else own
