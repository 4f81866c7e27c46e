"""Running every check that applies, each platform on its chip if that is present and otherwise simulated."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

from opgen.errors import BlockedError
from opgen.lowering.package import Package, Port
from opgen.sim.build import torch_folder
from opgen.sim.environment import real_environment, simulated_environment
from opgen.spec.profile import Profile
from opgen.verify.results import CHECKLIST, DEVICE_CHECKS, Check, Evidence
from opgen.verify.static import check_drift, check_files, check_platform_docs
from opgen.verify.workers import Answer, Job, run_jobs
from opgen.workspace.plan import Plan, plan_generation
from opgen.workspace.workspace import Workspace

_ORDER = [check for checks in CHECKLIST.values() for check in checks]
_MOST_WORKERS = 4


@dataclass(frozen=True)
class Verification:
    workspace: Workspace
    packages: Sequence[Package]
    platforms: Sequence[str] = ()  # none means all

    def ports(self) -> list[tuple[Package, Port]]:
        pairs = [(package, port) for package in self.packages for port in package.ports]
        return [(package, port) for package, port in pairs if not self.platforms or port.name in self.platforms]

    @property
    def steps(self) -> int:
        """How many checks will be reported to `progress`."""
        return len(self.packages) + len(self.ports()) * len(DEVICE_CHECKS)

    def run(self, everything: Mapping[str, Package], progress: Callable[[Check], None]) -> list[Check]:
        def collect(checks: Iterator[Check]) -> list[Check]:
            return [check for check in checks if progress(check) is None]  # type: ignore[func-returns-value]

        profiles = {port.name: port.profile for _, port in self.ports()}
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_WORKERS)) as pool:
            batches = pool.map(collect, [*map(self._on_platform, profiles.values()), self._packaging()])
            checks = list(self._static(everything)) + [check for batch in batches for check in batch]
        names = [package.name for package in self.packages]
        return sorted(checks, key=lambda check: (names.index(check.op), _ORDER.index(check.check)))

    def _static(self, everything: Mapping[str, Package]) -> Iterator[Check]:
        plan = plan_generation(Plan(self.workspace), everything, self.packages)
        for package in self.packages:
            folder = self.workspace.package_folder(package.name)
            yield from (check_files(package, folder), check_drift(package, plan), check_platform_docs(package, folder))
            yield Check(package.name, None, "signature", "not-run", "static", "a reviewer checks the commit's author")
        for package, port in self.ports():
            command = f"python ops/{package.name}/script/bench_perf.py {port.name}"
            yield Check(package.name, port.name, "performance", "not-run", "static", f"on the chip, run `{command}`")

    def _job(self, package: Package, check: str, platform: str | None) -> Job:
        return Job(str(self.workspace.package_folder(package.name)), check, platform)

    def _packaging(self) -> Iterator[Check]:
        jobs = [self._job(package, "packaging", None) for package in self.packages]
        answers = _answers(jobs, lambda: real_environment(None, self.workspace.output))
        for package, answer in zip(self.packages, answers, strict=True):
            yield Check(package.name, None, "packaging", "pass" if answer.passed else "fail", "static", answer.detail)

    def _on_platform(self, profile: Profile) -> Iterator[Check]:
        present = self._is_present(profile)
        evidence: Evidence = "device" if present else "simulated"
        wanted = [
            (package, port, check)
            for package, port in self.ports()
            if port.name == profile.name
            for check in DEVICE_CHECKS
        ]
        jobs = [self._job(package, check, profile.name) for package, _, check in wanted]
        environment = real_environment if present else simulated_environment
        answers = _answers(jobs, lambda: environment(profile, self.workspace.output))
        for (package, port, check), answer in zip(wanted, answers, strict=True):
            caveat = (
                "; the vendor's operator did not run, torch's CPU kernel stood in" if port.kind == "delegate" else ""
            )
            detail = answer.detail + (caveat if answer.passed and not present else "")
            yield Check(package.name, profile.name, check, "pass" if answer.passed else "fail", evidence, detail)

    def _is_present(self, profile: Profile) -> bool:
        if profile.device == "cpu":
            return True
        if profile.module and find_spec(profile.module.name) is None:
            return False
        jobs = [Job("", "presence", profile.name)]
        return all(answer.passed for answer in _answers(jobs, lambda: real_environment(profile, self.workspace.output)))


def _answers(jobs: Sequence[Job], environment: Callable[[], Mapping[str, str]]) -> Iterator[Answer]:
    """Where a missing package or compiler prevents even simulation, every job fails and names the cure."""
    try:
        torch_folder()
        variables = environment()
    except BlockedError as error:
        return iter([Answer(False, str(error))] * len(jobs))
    return run_jobs(jobs, {"OMP_NUM_THREADS": "1", **variables})
