"""The outcome of one check, and the checklist that they fill in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from opgen.spec.evidence import LEVELS
from opgen.translation import Phrase

Status = Literal["pass", "fail", "not-run"]
Evidence = Literal["device", "simulated", "compiled", "static"]

CHECKLIST: dict[str, tuple[str, ...]] = {
    Phrase("Core files"): ("files", "drift"),
    Phrase("Three test levels"): LEVELS,
    Phrase("Performance beside native"): ("performance",),
    Phrase("Golden data"): ("golden",),
    Phrase("Packaging"): ("packaging",),
    Phrase("Platform docs"): ("platform_docs",),
    Phrase("Signature"): ("signature",),
}
BESIDE_THE_CHECKLIST: dict[str, tuple[str, ...]] = {Phrase("Compiled with no device"): ("compile",)}
ORDER = [name for names in (CHECKLIST | BESIDE_THE_CHECKLIST).values() for name in names]


@dataclass(frozen=True)
class Check:
    op: str
    platform: str | None
    check: str
    status: Status
    evidence: Evidence
    detail: str
    notes: tuple[str, ...] = ()  # what a reader must see even beside a pass
    command: str = ""  # reproduces a failure, or runs what was not run

    @property
    def advice(self) -> str:
        if self.command and self.status == "fail":
            return Phrase("to reproduce: `{command}`", command=self.command)
        return self.command and Phrase("its owner runs `{command}`", command=self.command)

    def as_json(self) -> dict[str, object]:
        detail = "; ".join(filter(None, (self.detail, *self.notes, self.advice)))
        fields = {name: getattr(self, name) for name in ("op", "platform", "check", "status", "evidence")}
        return {**fields, "detail": detail}


def verdict(operator: str, check: str, faults: Sequence[str], success: str) -> Check:
    """The outcome of a check that belongs to no one platform."""
    return Check(operator, None, check, "fail" if faults else "pass", "static", Phrase.joined("; ", faults) or success)


def is_ok(checks: Sequence[Check]) -> bool:
    return all(check.status != "fail" for check in checks)


def as_json(checks: Sequence[Check]) -> dict[str, object]:
    return {"format": 1, "ok": is_ok(checks), "checks": [check.as_json() for check in checks]}
