"""Level 1: the kernel alone, against a float64 reference."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from ..dispatch import Arguments, run_inside
from ..gradients import as_tuple
from .cases import Case, place, repeated
from .compare import check_identical, ensure
from .expected import Expected, expected_gradients, incoming_gradients, is_floating
from .guards import GuardedAllocations
from .rules import check_draws
from .selection import is_narrowed, selected
from .subject import Report, Subject

_GRADIENT_LAYOUTS = ("contiguous", "sliced", "contiguous", "expanded", "transposed")


def check_kernel(subject: Subject) -> Report:
    served = gradients = 0
    error = 0.0
    offered = [case for case in subject.cases if case.draw == 0]
    layouts = dict(zip((case.id for case in offered), itertools.cycle(_GRADIENT_LAYOUTS)))
    for case in (cases := selected(offered)):
        values = case.values()
        expected = subject.expected(case, values)
        try:
            error = max(error, _check_forward(subject, case, values, expected))
        except subject.refusal:
            continue  # the golden data holds the operator to these
        served += 1
        if subject.backend.backward is not None and not case.is_special and any(map(is_floating, values)):
            _check_backward(subject, case, values, expected, layouts[case.id])
            gradients += 1
    ensure(served or is_narrowed(), "the kernel served none of the cases")
    declined = f"; it declines {len(cases) - served}" if served < len(cases) else ""
    detail = f"{served} cases, {gradients} with gradients{declined}"
    return subject.report(detail, cases=served, gradients=gradients, error=error)


def _guarded(label: str, function: Any, arguments: Arguments, written: Sequence[int] = ()) -> Any:
    """Call a kernel on outputs full of NaN, and see that it changes neither its inputs nor its outputs' neighbours."""
    before = {index: _memory(item) for index, item in enumerate(arguments) if isinstance(item, torch.Tensor)}
    with torch.no_grad(), GuardedAllocations() as guards:
        results = run_inside(function, arguments)
    guards.check(label)
    for index, memory in before.items():
        tensor, fault = arguments[index], f"changed its input {index}"
        if index in written and 0 not in tensor.stride():
            memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(tensor)
            fault = f"wrote between the elements of its argument {index}"
        check_identical(f"{label}: the kernel {fault}", _memory(tensor), memory)
    return results


def _memory(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of the whole storage, gaps included."""
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0).to("cpu", copy=True)


def _check_forward(subject: Subject, case: Case, values: Arguments, expected: Sequence[Expected]) -> float:
    arguments = case.placed(values, subject.device)
    subject.reseed()
    results = _guarded(case.id, subject.backend.forward, arguments, subject.operator.written)
    error = subject.check_results(case.id, results, expected, arguments=arguments)
    if subject.operator.recipe.is_random:
        _check_advances(subject, case.id, arguments, results)
    # A cache or a tuning run can make only the second call go wrong.
    subject.reseed()
    again = run_inside(subject.backend.forward, case.placed(values, subject.device))
    subject.check_repeats(f"{case.id}, called again", again, results)
    for first, second in zip(as_tuple(results), as_tuple(again), strict=True):
        is_reused = torch.is_tensor(first) and first.numel() and torch._C._is_alias_of(first, second)  # type: ignore[attr-defined]
        ensure(not is_reused, f"{case.id}: two calls return the same memory, so the second overwrites the first")
    return error


def _check_advances(subject: Subject, label: str, arguments: Arguments, earlier: Any) -> None:
    recipe = subject.operator.recipe
    first, chance = recipe.draws(arguments, earlier)
    second, _ = recipe.draws(arguments, run_inside(subject.backend.forward, arguments))
    check_draws(f"{label}, beside the next call", first.cpu() == second.cpu(), chance**2 + (1 - chance) ** 2)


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
