"""Checking and timing a kernel under other tilings than its own."""

import itertools
import logging
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..dispatch import run_inside
from ..target import Tiling, Unsupported
from .cases import Case
from .compare import ensure
from .expected import incoming_gradients, is_floating
from .guards import GuardedAllocations
from .layouts import place
from .subject import Report, Subject
from .timing import Call, Pace, time_in_turn

Tilings = Mapping[str, Mapping[str, Any]]  # the fields of each of the `Target`'s tilings

_PACE = Pace(warmup=3, iterations=25, seconds=2)
_CACHE_BYTES = 256 << 20  # more than any chip has
_FLUSHES = 3


def try_tilings(subject: Subject, cases: Sequence[Case], candidates: Sequence[Tilings]) -> Report:
    """For each candidate, its microseconds by column, or why it fails."""
    own = subject.backend.TARGET
    tilings: list[dict[str, Any]] = [{key: Tiling(**fields) for key, fields in item.items()} for item in candidates]
    targets = [replace(own, **item) for item in tilings]
    trials: list[dict[str, Any]] = [{"microseconds": {}, "failure": ""} for _ in targets]
    for case in cases:
        for direction, call, check in _workloads(subject, case):
            for target, trial in zip(targets, trials, strict=True):
                if trial["failure"]:
                    continue
                logging.getLogger(__name__).debug("%s, %s", case.id, target.tiling)
                subject.backend.TARGET = target
                try:
                    _check_guarded(case.id, call, check)
                    trial["microseconds"][f"{case.id} {direction}"] = _microseconds(subject, call)
                except Unsupported:
                    break  # the call goes to the native kernel, whatever the tiling
                except Exception as error:  # noqa: BLE001  # compilers refuse a tile with errors of every type
                    trial["failure"] = str(error).strip().partition("\n")[0] or type(error).__name__
                finally:
                    subject.backend.TARGET = own
    ensure(any(trial["microseconds"] or trial["failure"] for trial in trials), "the kernel declines every case")
    return subject.report(f"{len(trials)} tilings", trials=trials)


def _workloads(subject: Subject, case: Case) -> Iterator[tuple[str, Call, Callable[[Any], object]]]:
    values, backend = case.values(), subject.backend
    arguments, expected = case.placed(values, subject.device), subject.expected(case, values)

    def check_forward(results: Any) -> None:
        subject.check_results(case.id, results, expected, arguments=arguments)
        for position in subject.operator.written:  # or the next candidate would find its work done
            arguments[position].copy_(values[position])

    yield "forward", partial(run_inside, backend.forward, arguments), check_forward
    if backend.backward is None or not any(map(is_floating, values)):
        return
    incoming = incoming_gradients(case.id, [item.value for item in expected])
    needs = tuple(is_floating(values[position]) for position in subject.operator.tensor_positions)
    grads = [grad if grad is None else place(grad, "contiguous", subject.device) for grad in incoming]
    wanted = subject.oracle.gradients(values, incoming)
    yield (
        "backward",
        partial(run_inside, backend.backward, (needs, *grads, *arguments)),
        lambda gradients: subject.check_gradients(case.id, list(itertools.compress(gradients, needs)), wanted),
    )


def _check_guarded(label: str, call: Call, check: Callable[[Any], object]) -> None:
    """The outputs start as NaN, since fresh memory may still hold the last candidate's right answer."""
    with GuardedAllocations() as guards:
        results = call()
    guards.check(label)
    check(results)


def _microseconds(subject: Subject, call: Call) -> float:
    """The device's own time, where it has events. Flushing its cache keeps it busy while the host launches."""
    event = getattr(getattr(torch, subject.device.type), "Event", None)
    if event is None or subject.profile.synchronization != "device":
        return 1e3 * time_in_turn(subject, {"call": call}, _PACE).milliseconds["call"]
    cache = torch.empty(_CACHE_BYTES, dtype=torch.int8, device=subject.device)
    spans = [(event(enable_timing=True), event(enable_timing=True)) for _ in range(_PACE.iterations)]
    with getattr(torch, subject.device.type).device(subject.device.index):
        for start, end in spans:
            for _ in range(_FLUSHES):
                cache.zero_()
            start.record()
            call()
            end.record()
    subject.profile.synchronize(subject.device)
    return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in spans)
