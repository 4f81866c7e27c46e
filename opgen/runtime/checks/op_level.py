"""Level 2: the operator through the dispatcher."""

import gc
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..dispatch import HOST, Arguments, Counter
from .cases import Case
from .compare import ensure
from .expected import floating_in, gradients_of, incoming_gradients, is_floating, outcome
from .overloads import check_overloads
from .rules import Traits, traits_of, versions_of
from .selection import selected
from .subject import Report, Subject

_MODES = {"grad mode": torch.enable_grad, "no_grad": torch.no_grad, "inference_mode": torch.inference_mode}


def check_operator(subject: Subject) -> Report:
    beside_native = _beside_native(subject) if subject.is_override else []
    ordinary = subject.ordinary_cases if subject.is_registrable else []
    wanted = {case.id for case in selected([*beside_native, *ordinary])}
    compared = _check_against_native(subject, [case for case in beside_native if case.id in wanted])
    if not subject.is_registrable:
        return subject.report(f"{compared} cases match the native operator; {_refusal(subject)}", cases=compared)
    if not (ordinary := [case for case in ordinary if case.id in wanted]):
        return subject.report(f"{compared} cases match the native operator", cases=compared)
    counter: dict[str, int] = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        subject.register(counter)  # dropped on purpose: it must stay registered all the same
    ensure(not caught, f"registering warns: {caught and caught[0].message}")
    gc.collect()
    try:
        for case in ordinary:
            _check_modes(subject, case, counter)
            if subject.is_differentiable:
                _check_gradients(subject, case)
            if subject.is_override:
                check_overloads(subject, _alike(subject, case), counter)
        if subject.backend.backward is not None:
            _check_frozen(subject, ordinary[0])
    finally:
        subject.register({}).close()
    hits = counter["n"]
    _check_close(subject, ordinary[0], counter)
    return subject.report(f"{hits} hits in grad mode, no_grad and inference_mode", hits=hits)


def _alike(subject: Subject, case: Case) -> Case:
    """One in which nothing broadcasts, since an overload in place would refuse most that do."""
    dense = [item for item in subject.cases if item.id.startswith("dense-") and item.dtype == case.dtype]
    return min(dense, key=lambda item: abs(item.size - case.size), default=case)


def _refusal(subject: Subject) -> str:
    try:
        subject.register({}).close()
    except NotImplementedError as error:
        return str(error)
    raise AssertionError("register_a1 accepts an operator that cannot be registered")


def _trainable(subject: Subject, case: Case, values: Arguments, device: torch.device) -> Arguments:
    arguments = case.placed(values, device)
    for index, argument in enumerate(arguments):
        if index not in subject.operator.written and subject.is_differentiable:
            for tensor in floating_in((argument,)):
                tensor.requires_grad_()
    return arguments


def _observe(function: Callable[..., Any], arguments: Arguments) -> tuple[Any, list[Traits]]:
    versions = versions_of(arguments)
    results = function(*arguments)
    return results, traits_of(results, arguments, versions)


def _check_traits(subject: Subject, label: str, case: Case, values: Arguments, traits: list[Traits]) -> None:
    """Torch's CPU kernel and the vendor's do not always agree, and either is right."""
    for device in (HOST, subject.device):
        _, native = _observe(subject.operator.composed, _trainable(subject, case, values, device))
        if traits == native:
            return
    raise AssertionError(f"{label}: got {traits}, and the native operator gives {native}")


def _beside_native(subject: Subject) -> list[Case]:
    dtypes = [case.dtype for case in reversed(subject.cases)]
    commonest = max(dict.fromkeys(dtypes), key=dtypes.count)
    return [case for case in subject.cases if case.dtype == commonest and not case.draw and subject.is_defined(case)]


def _check_against_native(subject: Subject, cases: list[Case]) -> int:
    judge, compared = replace(subject.judge, rounds_once=False), 0
    for case in cases:
        values, label = case.values(), f"{case.id}, beside the native operator"
        try:
            expected = subject.native.results(case, values)
        except (RuntimeError, IndexError):
            continue  # the recipe's own cases include shapes that this operator does not take
        arguments = _trainable(subject, case, values, subject.device)
        results, traits = _observe(subject.direct, arguments)
        subject.check_results(label, results, expected, judge, arguments)
        _check_traits(subject, label, case, values, traits)
        compared += 1
    return compared


def _check_modes(subject: Subject, case: Case, counter: Counter) -> None:
    values = case.values()
    expected = subject.expected(case, values)
    subject.reseed()
    direct = subject.direct(*case.placed(values, subject.device))
    for name, mode in _MODES.items():
        arguments, label = _trainable(subject, case, values, subject.device), f"{case.id}, under {name}"
        subject.reseed()
        before, versions = counter.get("n", 0), versions_of(arguments)
        with mode():
            results, traits = _observe(subject.operator.dispatch, arguments)
        hits = counter.get("n", 0) - before
        ensure(hits == 1, f"{case.id}: one call under {name} reached the kernel {hits} times")
        subject.check_results(label, results, expected, arguments=arguments)
        if subject.is_delegate:  # torch may pick other kernels where a gradient is needed
            subject.reseed()
            with mode():
                direct = subject.direct(*_trainable(subject, case, values, subject.device))
        subject.check_repeats(f"{label}, registered beside direct", results, direct)
        if subject.is_override and mode is torch.enable_grad:
            _check_traits(subject, label, case, values, traits)
        elif not subject.is_override:
            added = [after - before for after, before in zip(versions_of(arguments), versions, strict=True)]
            wanted = [int(at in subject.operator.written) for at, item in enumerate(arguments) if torch.is_tensor(item)]
            ensure(added == wanted, f"{label}: the tensors' versions rose by {added}, and not by {wanted}")


def _check_gradients(subject: Subject, case: Case) -> None:
    values = case.values()
    subject.reseed()
    results = subject.direct(*case.placed(values, subject.device))
    incoming = incoming_gradients(case.id, outcome(results, values, subject.operator.written))
    expected = subject.oracle_for(results).wrapped(subject.functional).gradients(values, incoming)
    for name, function in (("registered", subject.operator.dispatch), ("direct", subject.direct)):
        subject.reseed()
        gradients = gradients_of(subject.functional(function), case.placed(values, subject.device), incoming)
        subject.check_gradients(f"{case.id}, {name}", gradients, expected)


def _check_frozen(subject: Subject, case: Case) -> None:
    """A backward that is asked for only some gradients, as with a frozen weight, must still give those."""
    values = case.values()
    positions = [position for position, value in enumerate(values) if is_floating(value)]
    if len(positions) < 2 or (subject.operator.written and subject.is_override):
        return
    incoming = incoming_gradients(case.id, [item.value for item in subject.expected(case, values)])
    for position in (positions[0], positions[-1]):
        expected = (
            subject.oracle.wrapped(subject.functional).wrapped(partial(_frozen, position)).gradients(values, incoming)
        )
        ours = _frozen(position, subject.functional(subject.operator.dispatch))
        gradients = gradients_of(ours, case.placed(values, subject.device), incoming)
        subject.check_gradients(f"{case.id}, with argument {position} frozen", gradients, expected)


def _frozen(position: int, function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(
        *(item.detach() if index == position else item for index, item in enumerate(values))
    )


def _check_close(subject: Subject, case: Case, replaced: Counter) -> None:
    counter: dict[str, int] = {}
    before, arguments = dict(replaced), case.placed(case.values(), subject.device)
    with subject.register(counter) as registration:
        ensure(isinstance(registration, torch.library.Library), "register_a1 does not return a Library")
        subject.operator.dispatch(*arguments)
    ensure(counter.get("n") == 1, f"one call after registering again counted {counter}")
    subject.operator.dispatch(*arguments)
    ensure(counter["n"] == 1 and replaced == before, "a closed or replaced registration still counts calls")
