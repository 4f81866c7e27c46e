"""The performance gate: ours beside native on a real device, held to that platform's baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from opgen.backends.package import Package, Port
from opgen.render.reports import speedup_range
from opgen.spec.document import text_of
from opgen.spec.evidence import BASELINES, Baseline, BaselineCase, Timing, file_name, read_stored
from opgen.translation import Phrase
from opgen.verify.results import Check, Status
from opgen.verify.sites import Site
from opgen.verify.workers import Answer
from opgen.workspace.manifest import digest
from opgen.workspace.workspace import Workspace

WARN, FAIL = 1.2, 1.3
_FASTEST_MACHINE = 0.9  # beyond this, native has itself become faster, which is no fault of ours
_MOST_ROUNDS = 5
_BASELINE_ROUNDS = 3
_CAREFUL = {"seconds": 0.4}
# On the CPU, a figure that is neither stored nor judged is not worth a long wait.
_QUICK = {"seconds": 0.1, "fewest": 1, "total_seconds": 2}
_REHEARSAL = {"warmup": 0, "iterations": 1}

_Key = tuple[str, str]  # a case and a direction


@dataclass
class _Failure(Exception):
    answer: Answer


@dataclass(frozen=True)
class Measurement:
    check: Check
    timings: tuple[Timing, ...] = ()
    case: str = ""  # the one that went wrong before it could be timed


def baseline_of(workspace: Workspace, package: Package, platform: str) -> Baseline | None:
    folder, files = workspace.specs / package.name, package.operator.recipe.files
    return read_stored(Baseline, folder, files, file_name(BASELINES, platform))


def reference_digest(folder: Path) -> str:
    return digest(text_of(folder / "reference.py").partition("\n")[2].encode())


@dataclass
class Gate:
    package: Package
    port: Port
    folder: Path
    site: Site
    baseline: Baseline | None
    is_checked: bool = False  # whether the results of the timed cases are known to be right

    @property
    def needs_rehearsal(self) -> bool:
        return not self.site.absence and self.port.profile.device != "cpu"

    def rehearse(self) -> None:
        """Checks the cases and fills Triton's cache while other checks run, since timings run one at a time.

        A failure may come from sharing the device, so it only leaves the cases to be checked again.
        """
        self.is_checked = self.site.ask("timings", folder=str(self.folder), pace=_REHEARSAL, only=None).passed

    def measure(self, is_stored: bool, is_new_baseline: bool) -> Measurement:
        is_quick = self.port.profile.device == "cpu" and not (is_stored or is_new_baseline or self._expected)
        try:
            timings, left_out = self._time(_QUICK if is_quick else _CAREFUL)
            timings = self._fastest(timings) if is_new_baseline else self._confirmed(timings)
        except _Failure as failure:
            return Measurement(self._check("fail", failure.answer.detail), case=failure.answer.case)
        rows = tuple(timings.values())
        if not any(row.ours_ms for row in rows):
            reason = next((row.reasons["ours"] for row in rows if "ours" in row.reasons), "")
            detail = Phrase("no `bench` case could be timed: {reason}", reason=reason)
            return Measurement(self._check("fail" if self._expected else "not-run", detail), rows)
        status, verdict, notes = ("pass", Phrase("the new baseline"), []) if is_new_baseline else self._judge(rows)
        parts = [_summary(rows), verdict]
        if left_out:
            parts.append(Phrase("larger cases left to `--record`: {count}", count=left_out))
        return Measurement(self._check(status, Phrase.joined("; ", parts), notes), rows)

    def _check(self, status: Status, detail: str, notes: Sequence[str] = ()) -> Check:
        return Check(self.package.name, self.port.name, "performance", status, "device", detail, tuple(notes))

    def _time(self, pace: Mapping[str, float], only: Sequence[_Key] = ()) -> tuple[dict[_Key, Timing], int]:
        """Each round is a new process."""
        cases = [case for case, _ in only] or None
        answer = self.site.ask("timings", folder=str(self.folder), pace=pace, only=cases, checks=not self.is_checked)
        if not answer.passed:
            raise _Failure(answer)
        rows = map(Timing.model_validate, answer.report["rows"])
        return {(row.case, row.direction): row for row in rows}, answer.report["left_out"]

    def _fastest(self, timings: dict[_Key, Timing]) -> dict[_Key, Timing]:
        """Noise only ever adds time, and a slow baseline would hide a later slowdown."""
        rounds = [timings, *(self._time(_CAREFUL)[0] for _ in range(_BASELINE_ROUNDS - 1))]
        return {key: min((rows[key] for rows in rounds), key=lambda row: row.ours_ms or math.inf) for key in timings}

    def _confirmed(self, timings: dict[_Key, Timing]) -> dict[_Key, Timing]:
        """A case is slow only if it is slow in every round."""
        for _ in range(_MOST_ROUNDS - 1):
            if slow := [key for key, row in timings.items() if self._slowdown(row) > WARN]:
                again = self._time(_CAREFUL, slow)[0]
                timings |= {key: min(timings[key], again[key], key=self._slowdown) for key in slow}
        return timings

    @property
    def _expected(self) -> dict[_Key, BaselineCase]:
        if self.baseline is None or self.baseline.chip != self.site.environment.get("chip"):
            return {}
        return {(entry.case, entry.direction): entry for entry in self.baseline.cases.values()}

    def _slowdown(self, row: Timing) -> float:
        """How many times the baseline's time ours takes, less what the whole machine has slowed by."""
        entry = self._expected.get((row.case, row.direction))
        if entry is None or self.baseline is None:
            return 0.0
        if row.ours_ms is None:
            return math.inf
        is_override = self.package.operator.schema.is_override
        same_native = is_override or self.baseline.reference == reference_digest(self.folder)
        machine = row.native_ms / entry.native_ms if same_native and row.native_ms and entry.native_ms else 1.0
        return row.ours_ms / entry.metrics.latency_ms / max(machine, _FASTEST_MACHINE)

    def _judge(self, rows: Sequence[Timing]) -> tuple[Status, str, list[str]]:
        expected = self._expected
        gated = [row for row in rows if (row.case, row.direction) in expected]
        if self.baseline is None or not gated:
            return "pass", Phrase("NEW: not gated, for want of a baseline from this kind of chip"), []
        notes = environment_notes(Phrase("the baseline"), self.baseline.env_fingerprint, self.site.environment)
        if new := sum(bool(row.ours_ms) for row in rows if row not in gated):
            notes.append(Phrase("NEW, so not gated: {count} timings that the baseline lacks", count=new))
        worst = max(gated, key=self._slowdown)
        slowdown = self._slowdown(worst)
        if slowdown <= WARN:
            return "pass", Phrase("OK: within 20% of the baseline"), notes
        label = f"{worst.case} {worst.direction}"
        if worst.ours_ms is None:
            return "fail", Phrase("FAIL: {case} no longer runs: {why}", case=label, why=worst.reasons["ours"]), notes
        verdict = Phrase(
            "{word}: {case} is {share} slower than the baseline ({now} ms, was {then}), at best in {rounds} rounds",
            word="FAIL" if slowdown > FAIL else "WARN",
            case=label,
            share=f"{slowdown - 1:.0%}",
            now=f"{worst.ours_ms:.4g}",
            then=f"{expected[worst.case, worst.direction].metrics.latency_ms:.4g}",
            rounds=_MOST_ROUNDS,
        )
        if slowdown > FAIL:
            return "fail", verdict, notes
        return "pass", Phrase("within 30% of the baseline"), [verdict, *notes]


def _summary(rows: Sequence[Timing]) -> str:
    if speedups := speedup_range(rows):
        return Phrase("{speedups} times native speed", speedups=speedups)
    return Phrase("timed, with no native figure beside it")


def environment_notes(what: str, then: Mapping[str, str | None], now: Mapping[str, str]) -> list[str]:
    differences = [
        Phrase(
            "{name} {then} (here {now})",
            name=name,
            then=then[name] or Phrase("none"),
            now=now.get(name) or Phrase("none"),
        )
        for name in then
        if then[name] != now.get(name)
    ]
    listed = Phrase.joined(", ", differences)
    return [Phrase("{what} was made with {differences}", what=what, differences=listed)] if now and differences else []
