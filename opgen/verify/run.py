"""Running every check that applies: as many at once as there are cores, and then the timings one by one."""

import os
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from opgen.errors import InputError
from opgen.lowering.package import Package, Port
from opgen.render.reports import Standing, fingerprint
from opgen.spec.document import shown
from opgen.spec.evidence import DEVICE_CHECKS, Baseline, Timing
from opgen.spec.profile import Profile
from opgen.translation import Phrase
from opgen.verify.compiling.check import check_compile, has_kernel_to_compile
from opgen.verify.performance import Gate, baseline_of
from opgen.verify.records import owner_command, with_record
from opgen.verify.results import ORDER, Check, Status
from opgen.verify.signature import check_signature
from opgen.verify.sites import Site, Sites
from opgen.verify.static import check_drift, check_files, check_platform_docs, drifted_files, reader
from opgen.verify.workers import SECONDS
from opgen.workspace.plan import Plan, plan_generation
from opgen.workspace.workspace import Workspace

Progress = Callable[[Check], None]

_MOST_JOBS = 16
_SCRIPTS = {"golden": "script/check_accuracy.py", "performance": "script/bench_perf.py"}
_STAND_IN_DELEGATE = Phrase("the vendor's operator did not run; torch's CPU kernel stood in")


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


@dataclass
class PortResult:
    """What ran today for one operator on one platform, before its record is taken into account."""

    package: Package
    port: Port
    folder: Path
    site: Site
    baseline: Baseline | None
    fingerprint: str
    has_drifted: bool
    checks: list[Check] = field(default_factory=list)
    timings: tuple[Timing, ...] = ()

    @property
    def gate(self) -> Gate:
        return Gate(self.package, self.port, self.folder, self.site, self.baseline)

    def check_correctness(self, name: str) -> Check:
        answer = self.site.ask("correctness", folder=str(self.folder), check=name)
        notes = (_STAND_IN_DELEGATE,) if answer.passed and self.site.absence and self.port.kind == "delegate" else ()
        status: Status = "pass" if answer.passed else "fail"
        return self._add(
            Check(self.package.name, self.port.name, name, status, self.site.evidence, answer.detail, notes)
        )

    def check_performance(self, options: Options) -> Check:
        if self.site.absence:
            check = Check(
                self.package.name, self.port.name, "performance", "not-run", "static", Phrase("needs the chip")
            )
            return self._add(replace(check, command=owner_command(check)))
        measurement = self.gate.measure(options.records, options.updates_baseline)
        self.timings = measurement.timings
        return self._add(measurement.check)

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


@dataclass(frozen=True)
class Verification:
    workspace: Workspace
    everything: Mapping[str, Package]
    packages: Sequence[Package]
    options: Options = field(default_factory=Options)

    def ports_of(self, package: Package) -> list[Port]:
        return [port for port in package.ports if not self.options.platforms or port.name in self.options.platforms]

    @property
    def steps(self) -> int:
        """How many checks will be reported to `progress`."""
        ports = [port for package in self.packages for port in self.ports_of(package)]
        return len(self.packages) + sum(len(DEVICE_CHECKS) + 1 + has_kernel_to_compile(port) for port in ports)

    def run(self, progress: Progress) -> tuple[list[Check], list[PortResult]]:
        pool = ThreadPoolExecutor(self.options.jobs)
        try:
            with Sites(self.workspace, self.options.seconds) as sites:
                results = list(self._results(sites))
                checks = [*self._static(), *self._in_parallel(pool, sites.host, results, progress)]
                for result in results:
                    progress(result.check_performance(self.options))
                checks += [check for result in results for check in self._with_record(result)]
        finally:
            pool.shutdown(cancel_futures=True)
        names = [package.name for package in self.packages]
        return sorted(checks, key=lambda check: (names.index(check.op), ORDER.index(check.check))), results

    @cached_property
    def _plan(self) -> Plan:
        return plan_generation(Plan(self.workspace), self.everything, self.packages)

    def _static(self) -> Iterator[Check]:
        for package in self.packages:
            folder = self.workspace.package_folder(package.name)
            yield check_files(package, folder)
            yield check_drift(package, self._plan)
            yield check_platform_docs(package, folder)
            yield check_signature(self.workspace, package, self.ports_of(package))

    def _results(self, sites: Sites) -> Iterator[PortResult]:
        profiles = {port.name: port.profile for package in self.packages for port in self.ports_of(package)}
        located = self._locate(sites, list(profiles.values()))
        for package in self.packages:
            folder, has_drifted = self.workspace.package_folder(package.name), bool(drifted_files(package, self._plan))
            for port in (port for port in self.ports_of(package) if port.name in located):
                baseline = baseline_of(self.workspace, package, port.name)
                digest = fingerprint(port, reader(folder))
                yield PortResult(package, port, folder, located[port.name], baseline, digest, has_drifted)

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
        self, pool: ThreadPoolExecutor, host: Site, results: Sequence[PortResult], progress: Progress
    ) -> list[Check]:
        """Returns the checks that belong to no `PortResult`."""

        def submit(step: Callable[..., Check], *arguments: object) -> Future[Check]:
            def run() -> Check:
                progress(check := step(*arguments))
                return check

            return pool.submit(run)

        others = [submit(self._packaging, host, package) for package in self.packages]
        batches: list[tuple[Site, list[Future[Any]]]] = []
        for site in {result.port.name: result.site for result in results}.values():
            here = [result for result in results if result.site is site]
            compiled = [result for result in here if has_kernel_to_compile(result.port)]
            compiling = [submit(check_compile, result.port, result.folder, site) for result in compiled]
            others += compiling
            # Check by check, so that one operator's checks seldom compile the same kernel at the same time.
            batch: list[Future[Any]] = [
                submit(result.check_correctness, name) for name in DEVICE_CHECKS for result in here
            ]
            if site.evidence == "device" and here[0].port.profile.device != "cpu":
                batch += [pool.submit(result.gate.rehearse) for result in here]
            batches.append((site, [*compiling, *batch, pool.submit(getattr, site, "probe")]))
        for site, batch in batches:
            for future in batch:
                future.result()
            if site.absence:
                site.close()  # each holds a copy of torch
        return [future.result() for future in others]

    def _packaging(self, host: Site, package: Package) -> Check:
        answer = host.ask("packaging", folder=str(self.workspace.package_folder(package.name)))
        if answer.passed:
            return Check(package.name, None, "packaging", "pass", "static", answer.detail)
        command = shlex.join(["pytest", shown(self.workspace.output / "ops" / "test_packaging.py"), "-k", package.name])
        return Check(package.name, None, "packaging", "fail", "static", answer.detail, command=command)

    def _with_record(self, result: PortResult) -> list[Check]:
        standing = Standing.of(result.package, result.port, reader(result.folder))
        record = standing.record
        is_replaced = self.options.records and not result.has_drifted
        if is_replaced and not (result.site.absence and record and record.evidence == "device"):
            standing = Standing(result.port, None, is_fresh=False)
        environment = result.site.environment
        return [with_record(check, standing, environment, self.options.needs_device) for check in result.checks]
