"""The outcome of one check, and the checklist that they fill in."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

Status = Literal["pass", "fail", "not-run"]
Evidence = Literal["device", "simulated", "compiled", "static"]

LEVELS = ("kernel_level", "op_level", "framework_level")
DEVICE_CHECKS = (*LEVELS, "golden")
CHECKLIST = {
    "Core files": ("files", "drift"),
    "Three test levels": LEVELS,
    "Performance beside native": ("performance",),
    "Golden data": ("golden",),
    "Packaging": ("packaging",),
    "Platform docs": ("platform_docs",),
    "Signature": ("signature",),
}


@dataclass(frozen=True)
class Check:
    op: str
    platform: str | None
    check: str
    status: Status
    evidence: Evidence
    detail: str


def is_ok(checks: Sequence[Check]) -> bool:
    return all(check.status != "fail" for check in checks)


def as_json(checks: Sequence[Check]) -> dict[str, object]:
    return {"format": 1, "ok": is_ok(checks), "checks": [asdict(check) for check in checks]}
