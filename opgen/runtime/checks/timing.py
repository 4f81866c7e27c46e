"""Timing calls on a real device."""

import math
import resource
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .subject import Subject

Call = Callable[[], Any]


@dataclass(frozen=True)
class Pace:
    warmup: int = 20
    iterations: int = 100
    seconds: float = math.inf  # for one comparison; slow calls get fewer runs, though never fewer than `fewest`
    fewest: int = 5
    total_seconds: float = math.inf  # after which no more cases are begun


@dataclass(frozen=True)
class Timings:
    milliseconds: Mapping[str, float]  # the median of each call
    warmup: int
    iterations: int


def time_in_turn(subject: Subject, calls: Mapping[str, Call], pace: Pace) -> Timings:
    """The calls take turns, so that whatever else slows the machine slows them alike."""
    warmup = len(_rounds(subject, calls, pace.warmup, 0, pace.seconds / 5))
    rounds = _rounds(subject, calls, pace.iterations, pace.fewest, pace.seconds)
    medians = {name: 1e3 * statistics.median(times[name] for times in rounds) for name in calls}
    return Timings(medians, warmup, len(rounds))


def _rounds(
    subject: Subject, calls: Mapping[str, Call], most: int, fewest: int, seconds: float
) -> list[dict[str, float]]:
    clock = _on_host if subject.device.type == "cpu" else _on_accelerator
    rounds: list[dict[str, float]] = []
    spent = 0.0
    while len(rounds) < most and (len(rounds) < fewest or spent < seconds):
        rounds.append({name: clock(subject, call) for name, call in calls.items()})
        spent += sum(rounds[-1].values())
    return rounds


def _on_accelerator(subject: Subject, call: Call) -> float:
    start = time.perf_counter()
    subject.profile.synchronize(subject.device, call())
    return time.perf_counter() - start


def _on_host(subject: Subject, call: Call) -> float:
    """Time for which another process had the core is not the call's. Time for which it chose to wait is."""
    waits, busy, start = _waits(), time.thread_time(), time.perf_counter()
    call()
    elapsed, busy = time.perf_counter() - start, time.thread_time() - busy
    return min(elapsed, busy) if busy and _waits() == waits else elapsed


def _waits() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
