"""Level 2: the operator through the dispatcher."""

import gc
import warnings
from dataclasses import replace

import torch

from ..dispatch import Counter
from ..gradients import as_tuple
from .cases import Case
from .compare import check_identical
from .expected import expected_gradients, expected_results, gradients_of, incoming_gradients, is_floating
from .subject import Report, Subject, ensure

_MODES = {"grad mode": torch.enable_grad, "no_grad": torch.no_grad, "inference_mode": torch.inference_mode}


def check_operator(subject: Subject) -> Report:
    if subject.is_override:
        _check_against_native(subject)
    counter: dict[str, int] = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        subject.register(counter)  # dropped on purpose: it must stay registered all the same
    ensure(not caught, f"registering warns: {caught and caught[0].message}")
    gc.collect()
    try:
        for case in subject.ordinary_cases:
            _check_modes(subject, case, counter)
            _check_gradients(subject, case)
    finally:
        subject.register({}).close()
    hits = counter["n"]
    _check_close(subject, counter)
    return subject.report(f"{hits} hits in grad mode, no_grad and inference_mode", hits=hits)


def _check_against_native(subject: Subject) -> None:
    """An override must mean what the operator that it replaces means, whatever its own reference says."""
    judge = replace(subject.judge, rounds_once=False)
    for case in subject.cases:
        if case.draw == 0 and case.dtype == subject.cases[-1].dtype:
            values = case.values()
            try:
                expected = expected_results(subject.operator.composed, values, subject.inputs.rule)
            except (RuntimeError, IndexError):
                continue  # the recipe's own cases include shapes that this operator does not take
            results = subject.direct(*case.placed(values, subject.device))
            subject.check_results(f"{case.id}, beside the native operator", results, expected, judge)


def _check_modes(subject: Subject, case: Case, counter: Counter) -> None:
    values = case.values()
    expected = expected_results(subject.operator.reference, values, subject.inputs.rule)
    direct = subject.direct(*case.placed(values, subject.device))
    for name, mode in _MODES.items():
        arguments = case.placed(values, subject.device)
        for argument in filter(is_floating, arguments):
            argument.requires_grad_()
        before = counter.get("n", 0)
        with mode():
            results = subject.operator.dispatch(*arguments)
        hits = counter.get("n", 0) - before
        ensure(hits == 1, f"{case.id}: one call under {name} reached the kernel {hits} times")
        subject.check_results(f"{case.id}, under {name}", results, expected)
        for registered, called in zip(as_tuple(results), as_tuple(direct), strict=True):
            check_identical(f"{case.id}, registered beside direct, under {name}", registered, called)


def _check_gradients(subject: Subject, case: Case) -> None:
    values = case.values()
    incoming = incoming_gradients(case.id, as_tuple(subject.operator.reference(*case.values())))
    expected = expected_gradients(subject.operator.reference, values, incoming)
    for name, function in (("registered", subject.operator.dispatch), ("direct", subject.direct)):
        gradients = gradients_of(function, case.placed(values, subject.device), incoming)
        subject.check_gradients(f"{case.id}, {name}", gradients, expected)


def _check_close(subject: Subject, replaced: Counter) -> None:
    case, counter = subject.ordinary_cases[0], dict[str, int]()
    before, arguments = dict(replaced), case.placed(case.values(), subject.device)
    with subject.register(counter) as registration:
        ensure(isinstance(registration, torch.library.Library), "register_a1 does not return a Library")
        subject.operator.dispatch(*arguments)
    ensure(counter.get("n") == 1, f"one call after registering again counted {counter}")
    subject.operator.dispatch(*arguments)
    ensure(counter["n"] == 1 and replaced == before, "a closed or replaced registration still counts calls")
