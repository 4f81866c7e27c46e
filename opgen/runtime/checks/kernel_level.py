"""Level 1: the kernel alone, against a float64 reference."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ..dispatch import Arguments, run_inside
from ..gradients import as_tuple
from ..target import Unfused
from .cases import Case, place, repeated
from .compare import check_identical
from .expected import Expected, expected_gradients, expected_results, incoming_gradients, is_floating
from .guards import GuardedAllocations
from .subject import Report, Subject, ensure

_GRADIENT_LAYOUTS = ("contiguous", "sliced", "contiguous", "expanded", "transposed")


def check_kernel(subject: Subject) -> Report:
    served = gradients = 0
    error = 0.0
    cases = [case for case in subject.cases if case.draw == 0]
    for case, layout in zip(cases, itertools.cycle(_GRADIENT_LAYOUTS)):
        values = case.values()
        expected = expected_results(subject.operator.reference, values, subject.inputs.rule)
        try:
            error = max(error, _check_forward(subject, case, values, expected))
        except Unfused:
            continue  # the golden data holds the operator to these
        served += 1
        if subject.backend.backward is not None and not case.is_special and any(map(is_floating, values)):
            _check_backward(subject, case, values, expected, layout)
            gradients += 1
    ensure(served, "the kernel served none of the cases")
    return subject.report(f"{served} cases, {gradients} with gradients", cases=served, gradients=gradients, error=error)


def _guarded(label: str, function: Any, arguments: Arguments) -> Any:
    """Call a kernel on outputs full of NaN, and see that it changes neither its inputs nor its outputs' neighbours."""
    tensors = {
        index: item.to("cpu", copy=True) for index, item in enumerate(arguments) if isinstance(item, torch.Tensor)
    }
    with torch.no_grad(), GuardedAllocations() as guards:
        results = run_inside(function, arguments)
    guards.check(label)
    for index, before in tensors.items():
        check_identical(f"{label}: the kernel changed its input {index}", arguments[index], before)
    return results


def _check_forward(subject: Subject, case: Case, values: Arguments, expected: Sequence[Expected]) -> float:
    results = _guarded(case.id, subject.backend.forward, case.placed(values, subject.device))
    error = subject.check_results(case.id, results, expected)
    # A cache or a tuning run can make only the second call go wrong.
    again = run_inside(subject.backend.forward, case.placed(values, subject.device))
    for first, second in zip(as_tuple(results), as_tuple(again), strict=True):
        check_identical(f"{case.id}, called again", second, first)
    return error


def _check_backward(subject: Subject, case: Case, values: Arguments, expected: Sequence[Expected], layout: str) -> None:
    incoming = incoming_gradients(case.id, [item.value for item in expected])
    if layout == "expanded":
        incoming = [grad if grad is None else repeated(grad) for grad in incoming]
    needs = tuple(is_floating(values[position]) for position in subject.operator.tensor_positions)
    grads = [grad if grad is None else place(grad, layout, subject.device) for grad in incoming]
    label = f"{case.id}, backward from a {layout} gradient"
    gradients = _guarded(label, subject.backend.backward, (needs, *grads, *case.placed(values, subject.device)))
    wanted = expected_gradients(subject.operator.reference, values, incoming)
    subject.check_gradients(label, list(itertools.compress(gradients, needs)), wanted)
