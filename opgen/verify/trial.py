"""One operator on one platform, as today's run finds it, before its record is taken into account."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from opgen.lowering.package import Package, Port
from opgen.spec.document import shown
from opgen.spec.evidence import Baseline, Record, Timing
from opgen.translation import Phrase
from opgen.verify.performance import Gate
from opgen.verify.records import owner_command
from opgen.verify.results import Check, Status
from opgen.verify.sites import Site

_SCRIPTS = {"golden": "script/check_accuracy.py", "performance": "script/bench_perf.py"}
_STAND_IN_DELEGATE = Phrase("the vendor's operator did not run; torch's CPU kernel stood in")


@dataclass
class Trial:
    package: Package
    port: Port
    folder: Path
    site: Site
    baseline: Baseline | None
    fingerprint: str  # of the files on disk, before any check ran
    has_drifted: bool
    checks: list[Check] = field(default_factory=list)
    timings: tuple[Timing, ...] = ()

    @property
    def gate(self) -> Gate:
        return Gate(self.package, self.port, self.folder, self.site, self.baseline)

    def check_correctness(self, name: str) -> Check:
        answer = self.site.ask("correctness", folder=str(self.folder), check=name)
        status: Status = "pass" if answer.passed else "fail"
        check = Check(self.package.name, self.port.name, name, status, self.site.evidence, answer.detail)
        if answer.passed and self.site.absence and self.port.kind == "delegate":
            check = replace(check, notes=(_STAND_IN_DELEGATE,))
        return self._add(check)

    def check_performance(self, is_stored: bool, is_new_baseline: bool) -> Check:
        if self.site.absence:
            detail = Phrase("needs the chip ({absence})", absence=self.site.absence)
            check = Check(self.package.name, self.port.name, "performance", "not-run", "static", detail)
            return self._add(replace(check, command=owner_command(check)))
        measurement = self.gate.measure(is_stored, is_new_baseline)
        self.timings = measurement.timings
        return self._add(measurement.check)

    def may_replace(self, record: Record | None) -> bool:
        return not (self.site.absence and record and record.evidence == "device")

    def _add(self, check: Check) -> Check:
        if check.status == "fail" and not isinstance(self.site.worker, str):
            check = replace(check, command=self._reproduction(check.check))
        self.checks.append(check)
        return check

    def _reproduction(self, check: str) -> str:
        variables = [f"{self.package.name.upper()}_TEST_DEVICE={self.site.device}"] if self.site.device else []
        python = ["opgen", "simulate", self.port.name] if self.site.absence else ["python"]
        script = shown(self.folder / _SCRIPTS.get(check, f"test/{check}.py"))
        return shlex.join([*variables, *python, script, self.port.name])
