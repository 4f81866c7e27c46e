"""What a platform's record adds to today's checks, and what `--require device` makes of them."""

from collections.abc import Mapping
from dataclasses import replace

from opgen.backends.package import Package, Port
from opgen.render.package import port_code
from opgen.render.reports import Standing
from opgen.spec.evidence import DEVICE_CHECKS
from opgen.translation import Phrase
from opgen.verify.performance import environment_notes
from opgen.verify.results import Check
from opgen.verify.static import drifted_files
from opgen.workspace.plan import Plan


def owner_command(check: Check) -> str:
    return f"opgen verify {check.op} --platform {check.platform} --record"


def standing_on_disk(plan: Plan, package: Package, port: Port) -> Standing:
    """A record is fresh if the spec yields the code that it was made from, and that code is what is on disk."""
    if (record := package.records.get(port.name)) is None:
        return Standing(port, None, is_fresh=False)
    workspace = plan.workspace
    code, folder = port_code(workspace.renderer, package, port), workspace.package_folder(package.name)
    paths = {*(folder / name for name in code.package), *(workspace.runtime / name for name in code.runtime)}
    return Standing(
        port, record, record.fingerprint == code.fingerprint and paths.isdisjoint(drifted_files(package, plan))
    )


def with_record(check: Check, standing: Standing, environment: Mapping[str, str], needs_device: bool) -> Check:
    """A failure today stands, whatever is on record."""
    record = standing.record
    notes = tuple(_notes(standing, environment, check.evidence == "device"))
    check = replace(check, notes=check.notes + notes)
    if check.status == "fail" or check.evidence == "device":
        return check
    outcome = record.checks.get(check.check) if record and record.evidence == "device" and standing.is_fresh else None
    if record and outcome and (outcome.status == "fail" or (outcome.status == "pass" and needs_device)):
        detail = Phrase("by the record of {date}: {detail}", date=record.date, detail=outcome.detail)
        return Check(check.op, check.platform, check.check, outcome.status, "device", detail, notes)
    if needs_device and check.check in DEVICE_CHECKS:
        detail = Phrase(
            "it passed only in simulation, and {reason}; the chip's owner runs `{command}`",
            reason=_shortfall(standing),
            command=owner_command(check),
        )
        return replace(check, status="fail", detail=detail, command="")
    return check


def _shortfall(standing: Standing) -> str:
    if standing.record is None or standing.record.evidence != "device":
        return Phrase("there is no record from the chip")
    return Phrase("its record lacks this check") if standing.is_fresh else Phrase("its record is stale")


def _notes(standing: Standing, environment: Mapping[str, str], on_chip: bool) -> list[str]:
    record = standing.record
    if record is None:
        return []
    date, chip = record.date, record.environment.get("chip", "?")
    if not standing.is_fresh:
        return [Phrase("the record of {date} is stale: the code or the cases have changed since", date=date)]
    notes: list[str] = []
    if record.evidence == "device" and not on_chip:
        notes.append(Phrase("a fresh record of {date} is from {chip}", date=date, chip=chip))
    # A stand-in's name says nothing about the chip.
    then = {name: value for name, value in record.environment.items() if on_chip or name != "chip"}
    return notes + environment_notes(Phrase("the record"), then, environment)
