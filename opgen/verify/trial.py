"""One operator on one platform, as today's run finds it, before its record is taken into account."""

import shlex
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from opgen.backends.package import Package, Port
from opgen.spec.evidence import Baseline, Record, Timing
from opgen.translation import Phrase
from opgen.verify.performance import Gate
from opgen.verify.records import owner_command
from opgen.verify.results import Check, Status
from opgen.verify.sites import Site
from opgen.verify.workers import Answer

_STAND_IN_DELEGATE = Phrase("the vendor's operator did not run; torch's CPU kernel stood in")


@dataclass
class Trial:
    package: Package
    port: Port
    folder: Path
    site: Site
    baseline: Baseline | None
    has_drifted: bool
    starter: str = ""  # says so, if a custom kernel is still its starter
    checks: list[Check] = field(default_factory=list)
    timings: tuple[Timing, ...] = ()

    @cached_property
    def gate(self) -> Gate:
        return Gate(self.package, self.port, self.folder, self.site, self.baseline)

    def check_correctness(self, name: str) -> Check:
        return self.judged(name, self.ask(name))

    def ask(self, check: str, case: str | None = None) -> Answer:
        return self.site.ask("correctness", folder=str(self.folder), check=check, case=case)

    def judged(self, name: str, answer: Answer) -> Check:
        status: Status = "pass" if answer.passed else "fail"
        check = Check(self.package.name, self.port.name, name, status, self.site.evidence, answer.detail)
        if answer.passed and self.site.absence and self.port.kind == "delegate":
            check = replace(check, notes=(_STAND_IN_DELEGATE,))
        if self.starter:
            check = replace(check, notes=(*check.notes, self.starter))
        return self._add(check, answer.case)

    def check_performance(self, is_stored: bool, is_new_baseline: bool) -> Check:
        if self.site.absence:
            detail = Phrase("needs the chip ({absence})", absence=self.site.absence)
            check = Check(self.package.name, self.port.name, "performance", "not-run", "static", detail)
            return self._add(replace(check, command=owner_command(check)))
        measurement = self.gate.measure(is_stored, is_new_baseline)
        self.timings = measurement.timings
        return self._add(measurement.check, measurement.case)

    def may_replace(self, record: Record | None) -> bool:
        return not (self.site.absence and record and record.evidence == "device")

    def _add(self, check: Check, case: str = "") -> Check:
        if check.status == "fail" and not isinstance(self.site.worker, str):
            check = replace(check, command=self._reproduction(case))
        self.checks.append(check)
        return check

    def _reproduction(self, case: str) -> str:
        """Through verify, since a script in the package cannot tell that it is behind the specs."""
        options = {"--platform": self.port.name, "--device": self.site.device, "--case": case}
        words = [word for option, value in options.items() if value for word in (option, value)]
        return shlex.join(["opgen", "verify", self.package.name, *words])
