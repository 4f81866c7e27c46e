"""Running the checks of a hand-written package: on the chip if that is present, and otherwise simulated."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opgen.errors import InputError
from opgen.sim.environment import stand_in_device
from opgen.spec.document import shown
from opgen.spec.profile import Profile
from opgen.verify.handwritten.static import check_files, check_platform_docs
from opgen.verify.results import ORDER, Check, Status
from opgen.verify.run import Options
from opgen.verify.sites import Site, Sites
from opgen.verify.workers import Answer
from opgen.workspace.settings import Settings
from opgen.workspace.workspace import Workspace

_MODES = ("as a package", "as a script", "by path")
_DTYPES = ("float32", "float16", "bfloat16")


def verify_package(workspace: Workspace, path: Path, options: Options) -> list[Check]:
    folder = path.resolve()
    if not folder.is_dir() or len(folder.parents) < 2:
        raise InputError(f"--package takes the folder of one operator, such as ops/clone, and {shown(path)} is none")
    checks = [check_files(folder), check_platform_docs(folder, workspace.profiles.values())]
    # Its code may import what lies beside `ops/`, and must not find this workspace's operators under that name.
    repository = Workspace(folder.parents[1], Settings(output="."))
    for profile in map(workspace.profile, options.platforms):
        with Sites(repository, options.seconds) as sites, tempfile.TemporaryDirectory() as scratch:
            site = sites.locate(profile, options.device)
            if site.absence and options.device:
                raise InputError(f"--device {options.device} needs the chip ({profile.name}: {site.absence})")
            checks += _PackageChecks(folder, profile, site, str(Path(scratch, "samples.pt"))).checks()
    if options.needs_device:
        checks = [_on_device_only(check) if check.check == "op_level" else check for check in checks]
    return sorted(checks, key=lambda check: ORDER.index(check.check))


def _on_device_only(check: Check) -> Check:
    if check.status == "fail" or (check.status, check.evidence) == ("pass", "device"):
        return check
    return replace(check, status="fail", detail=f"--require device, and it has not passed on the chip: {check.detail}")


@dataclass(frozen=True)
class _PackageChecks:
    folder: Path
    profile: Profile
    site: Site
    samples: str  # the file in which one job leaves inputs for the others

    def checks(self) -> Iterator[Check]:
        mode, found = self._discover()
        if _status(found) == "pass":
            found = self._ask("prepare", operators=found.report["operators"], file=self.samples)
        yield self._packaging({mode: self._ask("packaging", mode=mode, file=self.samples) for mode in _MODES})
        answer = self._ask("op_level", mode=mode, file=self.samples) if _status(found) == "pass" else found
        yield self._check("op_level", [found, answer], answer.detail)
        for level in ("kernel_level", "framework_level"):
            detail = (
                f"only its own test knows this level; on the chip, run `python {shown(self.folder / 'example.py')}`"
            )
            yield Check(self.folder.name, self.profile.name, level, "not-run", "static", detail)

    def _discover(self) -> tuple[str, Answer]:
        """In the first load mode that works, so that a fault of one does not hide the package's other faults."""
        answers = {}
        for mode in _MODES:
            answers[mode] = self._ask("discover", mode=mode)
            if _status(answers[mode]) != "fail":
                return mode, answers[mode]
        return _MODES[0], answers[_MODES[0]]

    def _packaging(self, answers: dict[str, Answer]) -> Check:
        modes: dict[str, list[str]] = {}
        for mode, answer in answers.items():
            for finding in answer.detail.splitlines():
                modes.setdefault(finding, []).append(mode)
        findings = "\n".join(f"loaded {', '.join(own)}: {finding}" for finding, own in modes.items())
        verb = "loads and runs" if all(answer.report.get("called") for answer in answers.values()) else "loads"
        success = f"{verb} as a package, as a script and by path; register_a1 has the usual signature"
        return self._check("packaging", list(answers.values()), findings or success)

    def _check(self, name: str, answers: Sequence[Answer], detail: str) -> Check:
        status = min(map(_status, answers), key=("fail", "not-run", "pass").index)
        notes = tuple(dict.fromkeys(note for answer in answers for note in answer.report.get("notes", ())))
        return Check(self.folder.name, self.profile.name, name, status, self.site.evidence, detail, notes)

    def _ask(self, task: str, **arguments: object) -> Answer:
        profile, simulated = self.profile, bool(self.site.absence)
        device = stand_in_device(profile) if simulated else self.site.device or profile.device
        renamed = simulated and device != profile.device
        key = profile.dispatch_keys[0]
        placement = {
            "path": str(self.folder),
            "device": device,
            "dispatch_key": key.replace("CUDA", "PrivateUse1") if renamed else key,
            "chip_keys": profile.dispatch_keys,
            "platforms": [
                *dict.fromkeys(filter(None, [profile.name, profile.vendor, profile.family, *profile.aliases]))
            ],
            "vendor_module": profile.module and profile.module.name,
            "dtypes": [dtype for dtype in _DTYPES if dtype in profile.dtypes],
            "simulated": simulated,
            "renamed": renamed,
        }
        site = replace(self.site, platform="")  # `placement` says where
        return site.ask(f"opgen.verify.handwritten.tasks:{task}", placement=placement, **arguments)


def _status(answer: Answer) -> Status:
    """A job reports its findings, so one that has not passed has crashed or hung."""
    status: Status = answer.report.get("status", "pass") if answer.passed else "fail"
    return status
