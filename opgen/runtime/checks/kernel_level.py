"""Level 1: the kernel alone, against a float64 reference. An override is held to the native operator too."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..dispatch import Arguments, run_inside
from ..gradients import as_tuple
from ..target import Unfused, Unsupported
from .attacks import Attack, attacks_on
from .cases import Case, tensors_in
from .compare import Judge, ensure
from .expected import Expected, Oracle, floating_in, gradients_of, incoming_gradients, is_floating, outcome
from .guards import guarded
from .layouts import place, repeated
from .rules import check_draws
from .selection import is_narrowed, selected
from .subject import Report, Subject
from .writes import check_untouched

_GRADIENT_LAYOUTS = ("contiguous", "sliced", "contiguous", "expanded", "transposed", "spaced", "expanded_columns")
_FROZEN_SHARE = 0.5  # of the derived cases, in which only some gradients may be asked for


def check_kernel(subject: Subject) -> Report:
    cases = selected(_cases(subject)) if is_narrowed() else _cases(subject)
    verdicts = [(case, verdict) for case in cases if (verdict := check_case(subject, case))]
    served = [(case, verdict) for case, verdict in verdicts if verdict.is_served]
    ensure(served or is_narrowed(), "the kernel served none of the cases")
    derived = sum(isinstance(case, Attack) for case, _ in served)
    gradients = sum(verdict.has_gradients for _, verdict in served)
    error = max((verdict.error for case, verdict in served if not isinstance(case, Attack)), default=0.0)
    declined = f"; it declines {len(verdicts) - len(served)}" if len(served) < len(verdicts) else ""
    detail = f"{len(served)} cases ({derived} derived), {gradients} with gradients{declined}"
    return subject.report(detail, cases=len(served), gradients=gradients, error=error)


def run_share(subject: Subject, share: int, shares: int) -> Report:
    """Some of the cases, so that several processes can compile the kernels for all."""
    cases = [*_cases(subject)][share::shares]
    return {"cases": sum(check_case(subject, case) is not None for case in cases)}


def _cases(subject: Subject) -> Iterator[Case]:
    """Deriving takes a second, which a kernel that fails the spec's own cases is spared."""
    yield from (case for case in subject.cases if case.draw == 0)
    yield from attacks_on(subject)


@dataclass(frozen=True)
class Verdict:
    is_served: bool
    has_gradients: bool = False
    error: float = 0.0


@dataclass(frozen=True)
class _Standard:
    """What an oracle expects of one case."""

    label: str
    oracle: Oracle
    judge: Judge
    results: Sequence[Expected]


def check_case(subject: Subject, case: Case) -> Verdict | None:
    """Forward and backward. None for a derived case that is no valid call."""
    is_derived = isinstance(case, Attack)
    try:
        values = case.values()
        standards = list(_standards(subject, case, values))
    except Exception:  # a reference refuses a call with errors of every type
        if is_derived:
            return None
        raise
    with _planned(subject, case.programs if isinstance(case, Attack) else None):
        try:
            error = _check_forward(subject, case, values, standards)
        except Unsupported as refusal:
            # The golden data holds the operator to the spec's own cases. Any other it may refuse, if it says so.
            if is_derived or isinstance(refusal, subject.refusal):
                return Verdict(is_served=False)
            raise
        return Verdict(True, _check_backward(subject, case, values, standards), error)


def _standards(subject: Subject, case: Case, values: Arguments) -> Iterator[_Standard]:
    judge = replace(subject.judge, is_extreme=isinstance(case, Attack) and case.is_extreme)
    yield _Standard(case.id, subject.oracle, judge, subject.expected(case, values))
    if not subject.is_override or not subject.is_defined(case):
        return
    try:
        native = subject.native.results(case, values)
    except (RuntimeError, IndexError, ValueError):
        if isinstance(case, Attack):
            raise
        return  # the recipe's own cases include shapes that this operator does not take
    if subject.inputs.rule in ("tolerance", "bitwise"):  # the others are about more than values, for the next level
        yield _Standard(
            f"{case.id}, beside the native operator", subject.native, replace(judge, rounds_once=False), native
        )


@contextmanager
def _planned(subject: Subject, programs: int | None) -> Iterator[None]:
    own = subject.backend.TARGET
    if programs:
        tilings = {key: getattr(own, key) for key in ("tiling", "backward_tiling")}
        fewer = {key: replace(item, programs=min(item.programs, programs)) for key, item in tilings.items() if item}
        subject.backend.TARGET = replace(own, **fewer)
    try:
        yield
    finally:
        subject.backend.TARGET = own


def _check_forward(subject: Subject, case: Case, values: Arguments, standards: Sequence[_Standard]) -> float:
    arguments = case.placed(values, subject.device)
    subject.reseed()
    results = guarded(case.id, subject.backend.forward, arguments, subject.operator.written)
    errors = [subject.check_results(item.label, results, item.results, item.judge, arguments) for item in standards]
    if subject.operator.written and not subject.is_override:
        check_untouched(case.id, subject.operator, values, arguments)
    if isinstance(case, Attack):
        return errors[0]
    if subject.operator.recipe.is_random:
        _check_advances(subject, case.id, arguments, results)
    # A cache or a tuning run can make only the second call go wrong.
    subject.reseed()
    fresh, written = case.placed(values, subject.device), subject.operator.written
    again = run_inside(subject.backend.forward, fresh)
    subject.check_repeats(
        f"{case.id}, called again", outcome(again, fresh, written), outcome(results, arguments, written)
    )
    for first, second in zip(tensors_in(as_tuple(results)), tensors_in(as_tuple(again)), strict=True):
        is_reused = first.numel() and torch._C._is_alias_of(first, second)  # type: ignore[attr-defined]
        ensure(not is_reused, f"{case.id}: two calls return the same memory, so the second overwrites the first")
    return errors[0]


def _check_advances(subject: Subject, label: str, arguments: Arguments, earlier: Any) -> None:
    recipe = subject.operator.recipe
    first, chance = recipe.draws(arguments, earlier)
    second, _ = recipe.draws(arguments, run_inside(subject.backend.forward, arguments))
    check_draws(f"{label}, beside the next call", first.cpu() == second.cpu(), chance**2 + (1 - chance) ** 2)


def _check_backward(subject: Subject, case: Case, values: Arguments, standards: Sequence[_Standard]) -> bool:
    """Whether there was a gradient of ours to check."""
    backend, choices, is_derived = subject.backend, random.Random(case.id), isinstance(case, Attack)
    is_composed = len(standards) > 1 and vars(backend).get("HAS_HISTORY") and not subject.is_delegate
    results = tuple(item.value for item in standards[0].results)
    is_differentiable = (
        floating_in(values) and floating_in(results) and not (subject.operator.written and subject.is_override)
    )
    is_open = case.is_special or (isinstance(case, Attack) and not case.has_gradients)
    if is_open or not is_differentiable or not (backend.backward or is_composed):
        return False
    layout = choices.choice(_GRADIENT_LAYOUTS)
    incoming = [grad if grad is None else repeated(grad, layout) for grad in incoming_gradients(case.id, results)]
    try:
        expected = [item.oracle.wrapped(subject.functional).gradients(values, incoming) for item in standards]
    except RuntimeError:
        if is_derived:
            return False  # torch has no gradient for this call
        raise
    grads = [grad if grad is None else place(grad, layout, subject.device) for grad in incoming]
    arguments, label = case.placed(values, subject.device), f"backward from a {layout} gradient"
    if backend.backward is None:
        gradients = dict(enumerate(gradients_of(lambda *items: run_inside(backend.forward, items), arguments, grads)))
    else:
        freezes = isinstance(case, Attack) and not case.is_extreme and choices.random() < _FROZEN_SHARE
        try:
            gradients = _kernel_gradients(
                subject, f"{case.id}, {label}", grads, arguments, choices if freezes else None
            )
        except (Unsupported, NotImplementedError) as refusal:
            if is_derived or (subject.is_override and isinstance(refusal, Unfused)):
                return False
            raise
    for item, right in zip(standards, expected, strict=True):
        subject.check_gradients(f"{item.label}, {label}", gradients, right, item.judge)
    return True


def _kernel_gradients(
    subject: Subject, label: str, grads: Sequence[Any], arguments: Arguments, freezer: random.Random | None
) -> dict[int, Any]:
    """Those that were asked for, by their place among the floating-point tensors."""
    operator, backward = subject.operator, subject.backend.backward
    assert backward is not None
    floating = [position for position in operator.tensor_positions if is_floating(arguments[position])]
    wanted = [position for position in floating if position not in operator.constants]
    if freezer and wanted:
        wanted = freezer.sample(wanted, freezer.randint(1, len(wanted)))
    needs = tuple(position in wanted for position in operator.tensor_positions)
    grads = list(grads)
    for index, position in enumerate(operator.written, len(operator.schema.returns)):
        if arguments[position] is None:
            grads.insert(index, None)
        elif position in operator.constants and grads[index] is not None:
            grads[index] = torch.zeros_like(grads[index])  # its final value has no history
    returned = dict(zip(operator.tensor_positions, guarded(label, backward, (needs, *grads, *arguments)), strict=True))
    return {len(floating_in(arguments[:position])): returned[position] for position in wanted}
