"""Checking a call before it is timed, since a wrong kernel is often a fast one."""

from typing import Any

import torch

from ..gradients import as_tuple
from .cases import Case, map_tensors, name_of, tensors_in
from .compare import check_form, ensure
from .expected import gradients_of, incoming_gradients, is_floating, outcome
from .kernel_level import check_case
from .subject import Subject

_MOST_EXACT = 1 << 23  # elements for which float64 on the host is quick enough
_ROUNDINGS = 16
_ARITHMETIC_ERROR = 1e-3
_JUMPS = 1e-3  # the share of elements that may lie on the other side of a threshold or a tie


def check_timed(subject: Subject, case: Case) -> None:
    is_plain = subject.inputs.rule in ("tolerance", "bitwise")
    if not is_plain or subject.work_of(case) <= _MOST_EXACT:
        check_case(subject, case)
        return
    # What is timed beside it fits the device, so that is the standard. A formula's values are held in float32.
    values, written = case.values(), subject.operator.written
    ours, theirs = case.placed(values, subject.device), case.placed(values, subject.device)
    native = subject.operator.composed if subject.is_override else _in_float32(subject)
    with torch.no_grad():
        results = outcome(subject.direct(*ours), ours, written)
        _check_roughly(subject, case.id, results, outcome(native(*theirs), theirs, written))
    if subject.backend.backward is not None and not (written and subject.is_override):
        incoming = incoming_gradients(case.id, results)
        if written:
            ours, theirs = case.placed(values, subject.device), case.placed(values, subject.device)
        gradients = gradients_of(subject.functional(subject.direct), ours, incoming)
        expected = gradients_of(subject.functional(native), theirs, incoming)
        _check_roughly(subject, f"{case.id}, backward", gradients, expected)


def _in_float32(subject: Subject) -> Any:
    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if is_floating(tensor) and tensor.itemsize < 4 else tensor

    if subject.operator.written:
        return subject.operator.reference
    return lambda *arguments: as_tuple(subject.operator.reference(*map_tensors(widened, arguments)))


def _check_roughly(subject: Subject, label: str, results: Any, expected: Any) -> None:
    for result, wanted in zip(results, expected, strict=True):
        if not tensors_in([wanted]):
            continue
        check_form(label, result, wanted.to(getattr(result, "dtype", wanted.dtype)))
        name, size = name_of(result.dtype), wanted.float().abs().nan_to_num(0, 0, 0)
        share = _ROUNDINGS * torch.finfo(result.dtype).eps + _ARITHMETIC_ERROR if is_floating(result) else 0
        share = min(max(share, subject.inputs.relative.get(name, 0)), 0.25)
        floor = max(share * float(size.mean()), subject.inputs.absolute.get(name, 0), _step(result))
        is_right = torch.isclose(result.float(), wanted.float(), share, floor, equal_nan=True)
        wrong = result.numel() - int(is_right.sum())
        ensure(wrong <= _JUMPS * result.numel(), f"{label}: {wrong} of {result.numel()} elements are wrong")


def _step(result: torch.Tensor) -> float:
    """Between the dtype's smallest values."""
    limits = torch.finfo(result.dtype) if is_floating(result) else None
    return limits.smallest_normal * limits.eps if limits else 0.0
