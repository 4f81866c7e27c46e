"""The processes of one trace."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from pydantic import TypeAdapter

from opgen.errors import BlockedError
from opgen.render.shared import render_runtime
from opgen.sim.build import torch_folder
from opgen.sim.environment import real_environment, simulated_environment
from opgen.spec.profile import Profile
from opgen.tracing.brief import Brief, Examination, Sighting
from opgen.tracing.claimants import claimants
from opgen.workspace.workspace import Workspace
from opgen.workspace.writer import write_files

_STARTUP = Path(__file__).with_name("startup")
_ASK_FOR_CHIP = "import sys, probe.profiles as known; sys.exit(bool(known.known_profiles()[sys.argv[1]].absence()))"


class TracedRun:
    def __init__(self, workspace: Workspace, profile: Profile, folder: Path) -> None:
        torch_folder()  # which says what to install
        self._workspace = workspace
        self._profile = profile
        self._folder = folder
        self.packages = workspace.load()
        self.is_simulated = not self._has_chip()

    def _has_chip(self) -> bool:
        profile = self._profile
        if profile.device == "cpu":
            return True
        if os.environ.get("OPGEN_SIMULATED") or (profile.module and find_spec(profile.module.name) is None):
            return False
        # The workspace may have generated nothing yet, so the runtime that recognises chips is written here.
        write_files(self._folder / "probe", render_runtime(self._workspace.profiles))
        command = [sys.executable, "-c", _ASK_FOR_CHIP, profile.name]
        environment = real_environment(profile, self._folder)
        return subprocess.run(command, env=environment, capture_output=True, check=False).returncode == 0

    @cached_property
    def _environment(self) -> dict[str, str]:
        return (simulated_environment if self.is_simulated else real_environment)(self._profile, self._workspace.output)

    @property
    def device(self) -> str:
        return self._environment["OPGEN_DEVICE"]

    def run(self, script: Sequence[str], is_quiet: bool) -> int:
        """The script's exit code, as a shell gives it. If `is_quiet`, its output goes to standard error."""
        self._brief().write(self._folder)
        environment = self._environment | {
            "OPGEN_TRACE": str(self._folder),
            "PYTHONPATH": os.pathsep.join([str(_STARTUP), self._environment["PYTHONPATH"]]),
            "TORCHDYNAMO_DISABLE": "1",  # compiled code would hide its operators
        }
        with subprocess.Popen([sys.executable, *script], env=environment, stdout=2 if is_quiet else None) as process:
            # Ctrl-C ends the script, and the report follows.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                code = process.wait()
            finally:
                signal.signal(signal.SIGINT, handler)
        return 128 - code if code < 0 else code

    def examine(self, is_timed: bool) -> Examination:
        """By the workspace's generated code as it is now."""
        timed = ["--timed"] if is_timed and not self.is_simulated else []
        command = [sys.executable, "-m", "opgen.tracing.examining", str(self._folder), *timed]
        result = subprocess.run(command, env=self._environment, capture_output=True, errors="replace", check=False)
        if result.returncode:
            raise BlockedError(f"{result.stderr}The kernels could not be asked about the calls; run `opgen generate`.")
        return Examination.read(self._folder)

    def sightings(self) -> list[Sighting]:
        """Processes that run one model all see its layers."""
        paths = sorted(self._folder.glob(f"*{Sighting.SUFFIX}"))
        lines = dict.fromkeys(line for path in paths for line in path.read_text("utf-8").splitlines())
        return list(map(TypeAdapter(Sighting).validate_json, lines))

    def _brief(self) -> Brief:
        profile, workspace = self._profile, self._workspace
        ported = [package.operator for package in self.packages.values() if package.port(profile.name)]
        return Brief(
            profile.name,
            self.device,
            "PrivateUse1" if self.is_simulated else profile.dispatch_keys[0].removeprefix("Autograd"),
            workspace.index.name,
            workspace.runtime.name,
            overloads=sorted({name for operator in ported for name in operator.overloads}),
            claimants=claimants(workspace, self.packages),
        )
