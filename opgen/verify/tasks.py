"""What a worker's fork can be asked to do. Generated code is imported from the output folder, as it is on disk."""

import importlib
import os
from pathlib import Path
from typing import Any

Report = dict[str, Any]


def _runtime(name: str) -> Any:
    return importlib.import_module(f"{os.environ['OPGEN_RUNTIME']}.{name}")


def _subject(folder: str, platform: str) -> Any:
    return _runtime("checks.subject").Subject.at(Path(folder), platform)


def environment(platform: str, device: str | None) -> Report:
    """Fails if the platform cannot run here."""
    profile = _runtime("profiles").profile_named(platform)
    if reason := profile.absence():
        raise AssertionError(reason)
    found = _runtime("checks.environment").environment(profile, device or profile.device)
    return {"simulated": profile.simulated, "environment": found}


def packaging(folder: str) -> Report:
    return {"detail": _runtime("checks.packaging").check_packaging(Path(folder))}


def correctness(folder: str, platform: str, device: str | None, check: str, case: str | None = None) -> Report:
    """A level, `golden`, or `performance` with no timing. If it has no use for `case`, `instead` lists its own."""
    _choose_device(folder, device)
    if case is None:
        return _checked(folder, platform, check)
    selection = _runtime("checks.selection")
    try:
        with selection.only(case):
            return _checked(folder, platform, check, may_be_idle=True)
    except selection.CaseNotRun as error:
        return {"instead": error.known}


def share(folder: str, platform: str, device: str | None, share: int, shares: int) -> Report:
    _choose_device(folder, device)
    report: Report = _runtime("checks.kernel_level").run_share(_subject(folder, platform), share, shares)
    return report


def _checked(folder: str, platform: str, check: str, may_be_idle: bool = False) -> Report:
    if check == "golden":
        report = _runtime("checks.golden").check_golden(_subject(folder, platform))
    elif check == "performance":
        report = _runtime("checks.benchmark").check_untimed(_subject(folder, platform))
    else:
        report = _runtime("loading").module_at(Path(folder), f"test.{check}").run(platform)
    if not isinstance(report, dict) or report.get("ok") is not True:
        raise AssertionError(f"it did not report success: {report!r}")
    if not (report.get("cases") or report.get("hits") or may_be_idle):
        raise AssertionError("it reported success, but counted no case and no hit")
    return report


def timings(
    folder: str, platform: str, device: str | None, pace: Report, only: list[str] | None, checks: bool = True
) -> Report:
    _choose_device(folder, device)
    subject, benchmark = _subject(folder, platform), _runtime("checks.benchmark")
    cases = [case for case in benchmark.bench_cases(subject) if only is None or case.id in only]
    rows = list(benchmark.compare(subject, cases, ["ours", "native"], _runtime("checks.timing").Pace(**pace), checks))
    return {"rows": rows, "left_out": len(cases) - len({row["case"] for row in rows})}


def tunings(folder: str, platform: str, device: str | None, dtype: str, candidates: list[Report]) -> Report:
    _choose_device(folder, device)
    subject = _subject(folder, platform)
    cases = _runtime("checks.benchmark").bench_cases(subject)
    if not (chosen := [case for case in cases if str(case.dtype) == f"torch.{dtype}"]):
        raise AssertionError(f"the spec's `bench` has no {dtype} case; choose another with --dtype")
    report: Report = _runtime("checks.tuning").try_tilings(subject, chosen, candidates)
    return report


def _choose_device(folder: str, device: str | None) -> None:
    if device:
        os.environ[f"{Path(folder).name.upper()}_TEST_DEVICE"] = device
