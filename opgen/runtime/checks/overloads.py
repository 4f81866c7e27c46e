"""An override's other overloads, each beside the native one: those in place, with `out`, and with numbers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..dispatch import HOST, Arguments, Counter, run_inside
from ..gradients import as_tuple
from ..overloads import Overload
from ..override import Override
from .cases import Case, map_tensors
from .compare import ensure
from .expected import copied, outcome
from .subject import Subject


def as_taken_by(overload: Overload, given: Sequence[Any], rooms: Sequence[torch.Tensor] = ()) -> Arguments:
    """The nearest call of an overload to one of the spec's schema. `rooms` are for its `out`."""
    arguments: list[Any] = [None] * len(overload.parameters)
    for item, position in zip(given, overload.sources, strict=True):
        if position is not None:
            arguments[position] = _converted(item, overload.parameters[position], overload.wraps_numbers)
    for position, room in zip(overload.outs, rooms, strict=False):
        arguments[position] = room
    return tuple(arguments)


def _converted(item: Any, parameter: Any, wraps_numbers: bool) -> Any:
    kind = str(parameter.type)
    if "number" in kind and torch.is_tensor(item):
        return item.reshape(-1)[0].item() if item.numel() else 2
    if kind == "Tensor" and not torch.is_tensor(item) and not wraps_numbers:
        return torch.tensor(item, device=HOST)
    return _as_dimensions(item, kind) if parameter.name == "dim" else item


def _as_dimensions(dim: Any, kind: str) -> Any:
    """One dimension, a list of them or None, as the nearest value of a parameter of that type."""
    is_list, is_optional = "List" in kind, "Optional" in kind
    if isinstance(dim, int):
        return [dim] if is_list else dim
    if is_list:
        return [] if dim is None and not is_optional else dim
    if dim:
        return dim[0]
    return None if is_optional else 0


def _natively(overload: Overload, *arguments: Any) -> Any:
    return run_inside(overload.call, arguments)


def check_overloads(subject: Subject, case: Case, counter: Counter) -> None:
    """While the operator is registered with this counter."""
    operator, judge = subject.operator, replace(subject.judge, rounds_once=False)
    assert isinstance(operator, Override)
    for overload in (item for item in operator.overloads.values() if item is not operator.own):
        native = partial(_natively, overload)
        oracle = replace(subject.native, function=native, peers=[native], written=overload.written, rule="tolerance")
        try:
            arguments = as_taken_by(overload, case.values(), _rooms(operator, overload, case))
            expected = oracle.values(arguments)
        except (RuntimeError, IndexError):
            continue  # as for a result that is too large or too wide to be written in place
        placed = map_tensors(lambda item: item.to(subject.device, copy=True), arguments)
        before, label = sum(counter.values()), f"{case.id}, as {overload.name}"
        results = overload.call(*placed)
        ensure(sum(counter.values()) > before, f"{label}: the call did not reach the override")
        given_back = all(item is placed[at] for item, at in zip(as_tuple(results), overload.written, strict=False))
        ensure(given_back, f"{label}: the result is not the tensor that it writes")
        for result, wanted in zip(outcome(results, placed, overload.written), expected, strict=True):
            judge.check(label, result, wanted)


def _rooms(operator: Override, overload: Overload, case: Case) -> list[torch.Tensor]:
    if not overload.outs:
        return []
    empty = [item.new_empty(0) for item in as_tuple(operator.composed(*copied(case.values(), None)))]
    results = _natively(overload, *as_taken_by(overload, case.values(), empty))
    return list(map(torch.zeros_like, as_tuple(results)))
