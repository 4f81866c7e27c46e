"""Running every check that applies: as many at once as there are cores, and then the timings one by one."""

import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

from opgen.backends.package import Package, Port
from opgen.errors import InputError, unknown
from opgen.render.reports import Standing
from opgen.render.starters import starter_notes
from opgen.spec.document import shown
from opgen.spec.evidence import DEVICE_CHECKS
from opgen.spec.profile import Profile
from opgen.verify.compiling.check import check_compile, has_kernel_to_compile
from opgen.verify.origins import at_own_files
from opgen.verify.performance import baseline_of
from opgen.verify.records import standing_on_disk, with_record
from opgen.verify.results import ORDER, Check
from opgen.verify.signature import check_signature
from opgen.verify.sites import Site, Sites
from opgen.verify.static import check_drift, check_files, check_platform_docs, drifted_files
from opgen.verify.trial import Trial
from opgen.verify.workers import SECONDS
from opgen.workspace.plan import Plan
from opgen.workspace.workspace import Workspace

Progress = Callable[[Check], None]

_MOST_JOBS = 16
_MOST_SUGGESTED = 3


def spare_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_JOBS)


@dataclass(frozen=True)
class Options:
    platforms: Sequence[str] = ()  # none means all
    device: str | None = None
    needs_device: bool = False
    records: bool = False
    updates_baseline: bool = False
    jobs: int = field(default_factory=spare_cores)
    seconds: float = SECONDS


@dataclass(frozen=True)
class Verification:
    workspace: Workspace
    packages: Sequence[Package]
    options: Options = field(default_factory=Options)

    def ports_of(self, package: Package) -> list[Port]:
        return [port for port in package.ports if not self.options.platforms or port.name in self.options.platforms]

    def run(self, expect: Callable[[int], None], progress: Progress) -> tuple[list[Check], list[Trial]]:
        """`expect` hears how many checks `progress` will hear of."""
        pool = ThreadPoolExecutor(self.options.jobs)
        try:
            with Sites(self.workspace, self.options.seconds) as sites:
                trials = list(self._trials(sites))
                steps = sum(len(DEVICE_CHECKS) + 1 + has_kernel_to_compile(trial.port) for trial in trials)
                expect(len(self.packages) + steps)
                checks = [*self._static(), *self._in_parallel(pool, sites.host, trials, progress)]
                for trial in trials:
                    progress(trial.check_performance(self.options.records, self.options.updates_baseline))
                checks += [check for trial in trials for check in self._with_record(trial)]
        finally:
            pool.shutdown(cancel_futures=True)
        return self._reported(checks), trials

    def rerun(self, case: str) -> list[Check]:
        """The checks that run one case, after `drift` if what ran is not what the specs yield."""
        drift = [check for package in self.packages if (check := check_drift(package, self._plan)).status == "fail"]
        with ThreadPoolExecutor(self.options.jobs) as pool, Sites(self.workspace, self.options.seconds) as sites:
            trials = list(self._trials(sites))
            steps = [(trial, name) for trial in trials for name in DEVICE_CHECKS]
            steps += [(trial, "performance") for trial in trials if not trial.site.absence]
            answers = list(pool.map(lambda step: step[0].ask(step[1], case), steps))
        ran = [(step, answer) for step, answer in zip(steps, answers, strict=True) if "instead" not in answer.report]
        if not ran:
            known = dict.fromkeys(name for answer in answers for name in answer.report["instead"])
            nearest = get_close_matches(case, known, n=_MOST_SUGGESTED, cutoff=0)
            raise InputError(unknown("case", case, nearest), *(check.detail for check in drift))
        return self._reported([*drift, *(trial.judged(name, answer) for (trial, name), answer in ran)])

    def _reported(self, checks: Sequence[Check]) -> list[Check]:
        """In the order of the checklist, and pointing into the user's own files."""
        names = [package.name for package in self.packages]
        located = [at_own_files(check, self.workspace, self.packages[names.index(check.op)]) for check in checks]
        return sorted(located, key=lambda check: (names.index(check.op), ORDER.index(check.check)))

    @cached_property
    def _plan(self) -> Plan:
        plan = Plan(self.workspace)
        plan.add_generated(self.packages)
        return plan

    def _static(self) -> Iterator[Check]:
        for package in self.packages:
            folder = self.workspace.package_folder(package.name)
            yield check_files(package, folder)
            yield check_drift(package, self._plan)
            yield check_platform_docs(package, folder)
            yield check_signature(self.workspace, package, self.ports_of(package))

    def _trials(self, sites: Sites) -> Iterator[Trial]:
        profiles = {port.name: port.profile for package in self.packages for port in self.ports_of(package)}
        located = self._locate(sites, list(profiles.values()))
        for package in self.packages:
            folder, has_drifted = self.workspace.package_folder(package.name), bool(drifted_files(package, self._plan))
            starters = starter_notes(self.workspace.renderer, package)
            for port in (port for port in self.ports_of(package) if port.name in located):
                baseline = baseline_of(self.workspace, package, port.name)
                yield Trial(
                    package, port, folder, located[port.name], baseline, has_drifted, starters.get(port.name, "")
                )

    def _locate(self, sites: Sites, profiles: Sequence[Profile]) -> dict[str, Site]:
        """Whoever names a device, or asks for a baseline, does not want simulation in its place."""
        device = self.options.device
        kind = device and device.partition(":")[0]
        meant = [profile for profile in profiles if kind in (None, profile.device)]
        if not meant:
            raise InputError(
                f"--device {device}: none of {', '.join(item.name for item in profiles)} has such a device"
            )
        chosen = profiles if self.options.platforms else meant
        located = {profile.name: sites.locate(profile, device if profile in meant else None) for profile in chosen}
        if (device or self.options.updates_baseline) and all(located[profile.name].absence for profile in meant):
            reasons = "; ".join(f"{profile.name}: {located[profile.name].absence}" for profile in meant)
            raise InputError(f"{f'--device {device}' if device else '--update-baseline'} needs the chip ({reasons})")
        only_present = device and not self.options.platforms
        return {name: site for name, site in located.items() if not (only_present and site.absence)}

    def _in_parallel(
        self, pool: ThreadPoolExecutor, host: Site, trials: Sequence[Trial], progress: Progress
    ) -> list[Check]:
        """Returns the checks that no trial keeps."""

        def submit(step: Callable[..., Check], *arguments: object) -> Future[Check]:
            def run() -> Check:
                progress(check := step(*arguments))
                return check

            return pool.submit(run)

        others = [submit(self._packaging, host, package) for package in self.packages]
        batches: list[tuple[Site, list[Future[Any]]]] = []
        for platform, site in {trial.port.name: trial.site for trial in trials}.items():
            here = [trial for trial in trials if trial.port.name == platform]
            compiled = [trial for trial in here if has_kernel_to_compile(trial.port)]
            # These take longest.
            rehearsals = [pool.submit(trial.gate.rehearse) for trial in here if trial.gate.needs_rehearsal]
            warming = [pool.submit(step) for step in self._warming(compiled)]
            # Check by check, so that one operator's checks seldom compile the same kernel at the same time.
            batch: list[Future[Any]] = [
                submit(trial.check_correctness, name) for name in DEVICE_CHECKS for trial in here
            ]
            compiling = [submit(check_compile, trial.port, trial.folder, site) for trial in compiled]
            batches.append((site, [*warming, *batch, *compiling, *rehearsals, pool.submit(site.probe)]))
            others += compiling
        for site, batch in batches:
            for future in batch:
                future.result()
            if site.absence:
                site.close()  # each holds a copy of torch
        return [future.result() for future in others]

    def _warming(self, trials: Sequence[Trial]) -> list[Callable[[], object]]:
        """On a chip the kernel level compiles some hundred kernels. Shares of its cases fill Triton's cache at once."""
        trials = [trial for trial in trials if not (trial.site.absence or trial.port.is_ascend_c)]
        shares = -(-2 * self.options.jobs // max(len(trials), 2))
        return [
            partial(trial.site.ask, "share", folder=str(trial.folder), share=share, shares=shares)
            for share in range(shares if min(self.options.jobs, shares) > 1 else 0)
            for trial in trials
        ]

    def _packaging(self, host: Site, package: Package) -> Check:
        answer = host.ask("packaging", folder=str(self.workspace.package_folder(package.name)))
        if answer.passed:
            return Check(package.name, None, "packaging", "pass", "static", answer.detail)
        command = shlex.join(["pytest", shown(self.workspace.index / "test_packaging.py"), "-k", package.name])
        return Check(package.name, None, "packaging", "fail", "static", answer.detail, command=command)

    def _with_record(self, trial: Trial) -> list[Check]:
        standing = standing_on_disk(self._plan, trial.package, trial.port)
        if self.options.records and not trial.has_drifted and trial.may_replace(standing.record):
            standing = Standing(trial.port, None, is_fresh=False)
        environment = trial.site.environment
        return [with_record(check, standing, environment, self.options.needs_device) for check in trial.checks]
