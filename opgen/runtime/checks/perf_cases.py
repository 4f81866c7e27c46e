"""An operator's cases in FlagOS-OP's own performance gate."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..loading import operator_at
from .benchmark import Workload, bench_cases, forward, headline_case, require_hit
from .implementations import variant
from .subject import Subject
from .timed import check_timed
from .timing import Call

_LEVELS = ("triton", "torch")


@dataclass
class PerfCase:
    """It has the fields of their `common.perf.PerfCase`, which cannot be imported outside their repository."""

    case_id: str
    group: str
    level: str
    make_fn: Callable[[Any], Call]
    derived: Callable[[float], dict[str, float]] | None = None
    label: str = ""
    warmup: int = 20
    iters: int = 100


def cases_of(folder: Path, platform: object) -> list[PerfCase]:
    """Their baselines are keyed by these ids, so they follow both of their conventions. No device is touched."""
    operator = operator_at(folder)
    profile = operator.backends.choose(platform)
    tag = profile.tag or str(getattr(platform, "name", platform or profile.name))
    names = {f"{tag}.forward": "ours", "native.forward": "native"}
    if (kernel := operator.backends.load(profile).TARGET.kernel) in _LEVELS:
        levels = dict.fromkeys([kernel, "torch"])  # another chip's Triton kernel has tiles that may not fit this one
        names |= {level: level for level in levels if variant(operator, profile, level)} | {"reference": "reference"}
    return [_case(folder, f"ops.{operator.name}.{suffix}", name) for suffix, name in names.items()]


def _case(folder: Path, case_id: str, name: str) -> PerfCase:
    made: list[Workload] = []

    def make(platform: object) -> Call:
        subject = Subject.at(folder, platform)
        case = headline_case(bench_cases(subject))
        arguments = case.placed(case.values(), subject.device)
        if name == "ours":
            check_timed(subject, case)
            require_hit(subject, case, arguments)
        made[:] = [workload := forward(subject, name, arguments)]

        def call() -> Any:
            # Their timer waits for CUDA and MLU devices alone, and never reads a result back.
            subject.profile.synchronize(subject.device, results := workload.call())
            return results

        return call

    def derived(milliseconds: float) -> dict[str, float]:
        bandwidth = made[0].bandwidth(milliseconds) if made else None
        return {} if bandwidth is None else {"GBps": bandwidth}

    return PerfCase(case_id, "ops", "kernel", make, derived)
