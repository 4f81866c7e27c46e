"""An operator's records as its reports show them, and whether each still speaks for today's code."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from opgen.backends.package import Package, Port
from opgen.spec.evidence import DEVICE_CHECKS, Record, Timing
from opgen.translation import Phrase


@dataclass(frozen=True)
class Standing:
    """What is on record for one platform."""

    port: Port
    record: Record | None
    is_fresh: bool

    @property
    def name(self) -> str:
        return self.port.name

    @property
    def timings(self) -> tuple[Timing, ...]:
        """A stale figure is no figure."""
        return self.record.timings if self.record and self.is_fresh else ()

    def verdict(self, *checks: str) -> str:
        outcomes = [self.record.checks.get(name) for name in checks] if self.record else []
        statuses = {outcome.status if outcome else "not-run" for outcome in outcomes}
        if self.record is None or statuses == {"not-run"}:
            return Phrase("not measured")
        if not self.is_fresh:
            return Phrase("stale")
        if self.record.evidence == "device":
            return Phrase("passed on the chip") if statuses == {"pass"} else Phrase("FAILED on the chip")
        return Phrase("passed in simulation") if statuses == {"pass"} else Phrase("FAILED in simulation")

    @property
    def is_proved(self) -> bool:
        return self.verdict(*DEVICE_CHECKS) == "passed on the chip"

    @property
    def packages(self) -> str:
        environment = self.record.environment if self.record else {}
        return ", ".join(f"{name} {version}" for name, version in environment.items() if name != "chip")

    def detail(self, check: str) -> str:
        outcome = self.record.checks.get(check) if self.record and self.is_fresh else None
        return outcome.detail if outcome and outcome.status != "not-run" else ""

    @property
    def speedups(self) -> str:
        return speedup_range(self.timings)


def speedup_range(timings: Iterable[Timing]) -> str:
    figures = sorted(timing.speedup for timing in timings if timing.speedup)
    return "–".join(dict.fromkeys(f"{figure:.2f}" for figure in figures[:1] + figures[-1:]))


def performance_files(package: Package, standings: list[Standing]) -> Iterator[tuple[str, str]]:
    """`reports/perf_<dtype>_<platform>.json`, in the shape that `bench_perf.py --json-out` writes."""
    for standing in standings:
        for dtype in dict.fromkeys(timing.dtype for timing in standing.timings):
            content: Mapping[str, object] = {
                "format": 1,
                "op": package.name,
                "platform": standing.name,
                "environment": standing.record and standing.record.environment,
                "rows": [timing.model_dump() for timing in standing.timings if timing.dtype == dtype],
            }
            short = dtype.replace("bfloat", "bf").replace("float", "fp")
            yield f"reports/perf_{short}_{standing.name}.json", json.dumps(content, indent=2) + "\n"
