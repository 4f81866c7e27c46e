"""Timing an operator on a real device."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from ..gradients import as_tuple
from .cases import Case
from .subject import Subject, ensure


def bench_cases(subject: Subject) -> list[Case]:
    ensure(not subject.profile.simulated, "simulation gives no performance figures; run this on the chip")
    return [case for case in subject.inputs.bench if subject.takes(case)] or subject.ordinary_cases


def milliseconds(subject: Subject, call: Callable[[], Any], warmup: int, iterations: int) -> float:
    """The median time of one call, waiting for the device after each."""
    times = []
    for _ in range(warmup + iterations):
        start = time.perf_counter()
        subject.profile.synchronize(subject.device, call())
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[warmup:])


def measure(subject: Subject, case: Case, route: str, warmup: int, iterations: int) -> dict[str, Any]:
    """Time one of the routes `native`, `direct` and `registered`."""
    arguments, counter = case.placed(case.values(), subject.device), dict[str, int]()
    function = {"native": subject.operator.composed, "direct": subject.direct, "registered": subject.operator.dispatch}[
        route
    ]
    registration = subject.register(counter) if route == "registered" else None
    with torch.no_grad():
        latency = milliseconds(subject, lambda: function(*arguments), warmup, iterations)
        tensors = [item for item in (*arguments, *as_tuple(function(*arguments))) if isinstance(item, torch.Tensor)]
    if registration:
        registration.close()
        ensure(counter.get("n", 0) > warmup + iterations, "the registered calls did not reach the kernel")
    return {
        "case": case.id,
        "route": route,
        "latency_ms": latency,
        "GBps": sum(item.nbytes for item in tensors) / latency / 1e6,
    }
