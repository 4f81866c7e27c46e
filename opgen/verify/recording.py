"""Storing what a run found in `specs/<op>/`: `--record` and `--update-baseline`."""

from collections.abc import Sequence
from datetime import date, datetime, timezone
from typing import Any

from opgen.backends.package import Package, Port
from opgen.errors import BlockedError
from opgen.render.package import port_code
from opgen.spec.document import LARGEST_FILE, shown
from opgen.spec.evidence import BASELINES, RECORDS, Baseline, BaselineCase, Metrics, Outcome, Record, Stored, file_name
from opgen.verify.performance import reference_digest
from opgen.verify.results import ORDER, Check
from opgen.verify.static import drifted_files
from opgen.verify.trial import Trial
from opgen.workspace.git import git
from opgen.workspace.plan import Plan
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files
from opgen.workspace.writer import locked, write

_FINGERPRINTED = ("torch", "triton", "flag_gems", "vllm_fl", "vllm")


def store_records(workspace: Workspace, trials: Sequence[Trial]) -> list[str]:
    """Write the records and the reports that they yield, or nothing. Returns a line about each."""
    messages, written = [], dict[str, dict[str, str]]()
    with locked(workspace):
        current = workspace.load(trial.package.name for trial in trials)
        present = Plan(workspace)
        present.add_generated(current.values())
        for trial in trials:
            operator, name = trial.package.name, file_name(RECORDS, trial.port.name)
            path = shown(workspace.specs / operator / name)
            if refusal := _refusal(trial, present, current[operator]):
                messages.append(f"Not recorded in {path}: {refusal}.")
                continue
            written.setdefault(operator, {})[name] = _text(_record(workspace, trial), path)
            messages.append(f"Recorded {path}{' (simulated)' if trial.site.absence else ''}.")
        plan, drafts = Plan(workspace), []
        for operator, files in written.items():
            source = SpecSource.read(yaml_files(workspace.specs)[operator])
            drafts.append(SpecSource(source.path, source.text, {**source.files, **files}))
            for name, text in files.items():
                plan.add_user_file(workspace.specs / operator / name, text)
        if drafts:
            plan.add_generated(workspace.packages(drafts))
            write(plan)
    return messages


def _text(stored: Stored, path: str) -> str:
    """A file that could not be read back would stop every later command."""
    if len((text := stored.text()).encode()) > LARGEST_FILE:
        raise BlockedError(f"{path} would be over the limit of {LARGEST_FILE >> 10} KiB; list fewer `bench` cases")
    return text


def _refusal(trial: Trial, present: Plan, package: Package) -> str:
    """A record vouches for what the spec yields, so that must be what ran, from the first check to the last."""
    if trial.has_drifted or drifted_files(package, present):
        return "the files are not what the spec yields; run `opgen generate`"
    workspace, port = present.workspace, package.port(trial.port.name)
    if port is None or _fingerprint(workspace, package, port) != _fingerprint(workspace, trial.package, trial.port):
        return "the kernel changed while it was being checked"
    if not trial.site.environment:
        return "nothing could run"
    if not trial.may_replace(package.records.get(trial.port.name)):
        return "a simulated result does not replace one from the chip"
    return ""


def _fingerprint(workspace: Workspace, package: Package, port: Port) -> str:
    return port_code(workspace.renderer, package, port).fingerprint


def _record(workspace: Workspace, trial: Trial) -> Record:
    def outcome(check: Check) -> Outcome:
        detail = "; ".join((check.detail, *check.notes))
        return Outcome(status=check.status, detail=detail.replace(f"{workspace.root.resolve()}/", ""))

    return Record(
        op=trial.package.name,
        platform=trial.port.name,
        evidence="simulated" if trial.site.absence else "device",
        date=str(date.today()),
        fingerprint=_fingerprint(workspace, trial.package, trial.port),
        environment=dict(trial.site.environment),
        checks={
            check.check: outcome(check) for check in sorted(trial.checks, key=lambda item: ORDER.index(item.check))
        },
        timings=trial.timings,
    )


def store_baselines(workspace: Workspace, trials: Sequence[Trial]) -> list[str]:
    messages, plan = [], Plan(workspace)
    with locked(workspace):
        for trial in (trial for trial in trials if not trial.site.absence):
            path = workspace.specs / trial.package.name / file_name(BASELINES, trial.port.name)
            if all(check.status == "pass" for check in trial.checks):
                plan.add_user_file(path, _text(_baseline(workspace, trial), shown(path)))
                messages.append(f"Wrote the baseline {shown(path)}.")
            else:
                messages.append(f"Left the baseline {shown(path)} alone: a check on {trial.port.name} did not pass.")
        write(plan)
    return messages


def _baseline(workspace: Workspace, trial: Trial) -> Baseline:
    now = datetime.now(timezone.utc).isoformat(timespec="seconds")
    commit = git(workspace.root, "rev-parse", "HEAD")
    provenance: dict[str, Any] = {
        "updated_at": now,
        "git_commit": commit,
        "git_dirty": None if commit is None else bool(git(workspace.root, "status", "--porcelain")),
        "env_fingerprint": {name: trial.site.environment.get(name) for name in _FINGERPRINTED},
    }
    prefix = f"ops.{trial.package.name}.{trial.port.profile.tag or trial.port.name}"
    cases = {}
    for row in trial.timings:
        if row.ours_ms:
            suffix = "" if row.headline else f".{row.case}"  # the headline has the id that `perf_cases` gives it
            metrics = Metrics(latency_ms=row.ours_ms, GBps=row.ours_GBps)
            method = row.model_dump(include={"warmup", "iters", "case", "direction", "native_ms"})
            cases[f"{prefix}.{row.direction}{suffix}"] = BaselineCase(metrics=metrics, **method, **provenance)
    return Baseline(
        schema=1,
        device=trial.port.name,
        chip=trial.site.environment["chip"],
        reference=reference_digest(workspace.package_folder(trial.package.name)),
        created_at=(trial.baseline and trial.baseline.created_at) or now,
        cases=dict(sorted(cases.items())),
        **provenance,
    )
