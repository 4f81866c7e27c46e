"""Where each platform's checks run: on its chip if that is present, and otherwise on a stand-in."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.util import find_spec

from opgen.errors import BlockedError
from opgen.sim.build import torch_folder
from opgen.sim.environment import real_environment, simulated_environment
from opgen.spec.profile import Profile
from opgen.verify.results import Evidence
from opgen.verify.workers import Answer, Job, Worker
from opgen.workspace.workspace import Workspace

# Left over in a shell, these would have a check run somewhere else than it says.
_DIVERSIONS = ("_TEST_DEVICE", "_PROFILE", "TRITON_INTERPRET")


@dataclass(frozen=True)
class Site:
    worker: Worker | str  # or why nothing can run, with the cure
    seconds: float
    platform: str = ""
    device: str | None = None
    absence: str = ""  # why the chip itself is not used

    @property
    def evidence(self) -> Evidence:
        return "simulated" if self.absence else "device"

    def ask(self, task: str, **arguments: object) -> Answer:
        if isinstance(self.worker, str):
            return Answer(False, self.worker)
        where = {"platform": self.platform, "device": self.device} if self.platform else {}
        answer = self.worker.ask(Job(task if ":" in task else f"tasks:{task}", where | arguments, self.seconds))
        if answer.passed or answer.case in answer.detail:
            return answer
        return replace(answer, detail=f"{answer.case}: {answer.detail}")

    def probe(self) -> Answer:
        """Fails if the platform cannot run here. It is asked once."""
        return self._probe

    @cached_property
    def _probe(self) -> Answer:
        return self.ask("environment")

    @property
    def environment(self) -> Mapping[str, str]:
        """The chip's name, and the versions of packages."""
        return dict(self.probe().report.get("environment", {}))

    def close(self) -> None:
        if isinstance(self.worker, Worker):
            self.worker.close()


class Sites(ExitStack):
    """Owns the workers."""

    def __init__(self, workspace: Workspace, seconds: float) -> None:
        super().__init__()
        self._output = workspace.output
        self._names = {"OPGEN_PACKAGE": workspace.index.name, "OPGEN_RUNTIME": workspace.runtime.name}
        self._seconds = seconds
        self.host = Site(self._worker(None, simulated=False), seconds)

    def locate(self, profile: Profile, device: str | None) -> Site:
        if profile.module and find_spec(profile.module.name) is None:
            return self._stand_in(profile, f"`{profile.module.name}` is not installed")
        worker = self._worker(profile, simulated=False) if profile.environment else self.host.worker
        site = Site(worker, self._seconds, profile.name, device)
        if profile.device == "cpu" and device is None:
            return site
        if not (probe := site.probe()).passed:
            return self._stand_in(profile, probe.detail.rstrip("."))
        # Inside `opgen simulate`, what looks like the chip is its stand-in.
        return self._stand_in(profile, "this is a simulation") if probe.report["simulated"] else site

    def _stand_in(self, profile: Profile, absence: str) -> Site:
        return Site(self._worker(profile, simulated=True), self._seconds, profile.name, absence=absence)

    def _worker(self, profile: Profile | None, simulated: bool) -> Worker | str:
        try:
            torch_folder()
            real = real_environment(profile, self._output)
            variables = simulated_environment(profile, self._output) if profile and simulated else real
        except BlockedError as error:
            return str(error)
        kept = {name: value for name, value in variables.items() if not name.endswith(_DIVERSIONS)}
        interpreter = {"TRITON_INTERPRET": "1"} if simulated else {}
        return self.enter_context(Worker(kept | interpreter | self._names, self._output))
