"""The compilers that need no device: where each lives, and its verdicts, which are cached by content."""

import hashlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import venv
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from opgen.errors import BlockedError
from opgen.sim.build import cache_folder, making
from opgen.spec.profile import Profile
from opgen.verify.compiling.launch import RecordedLaunch

# triton-ascend installs itself as `triton`, so it lives apart. The driver calls its internals, hence the pins.
_REQUIREMENTS = {"ascend": ("triton-ascend==3.2.0", "ascendnpu-ir==1.2.0", "pybind11", "setuptools")}
_TITLES = {"language": "Triton's front end", "nvidia": "Triton's compiler", "ascend": "Huawei's compiler"}
_DRIVER = Path(__file__).with_name("driver.py")
_SECONDS = 300  # for one launch


@dataclass(frozen=True)
class Compilation:
    error: str = ""
    remark: str = ""
    memory: int = 0  # bytes on the chip, where the compiler tells
    lasting: bool = True  # False if it may be this machine's fault, and so is not cached


@dataclass(frozen=True)
class Compiler:
    toolchain: str
    target: str = ""

    @classmethod
    def of(cls, profile: Profile) -> "Compiler | None":
        """Two vendors' compilers run without the chip. Huawei's takes the device's name as its target."""
        targets = {"nvidia": "sm_90", "ascend": profile.device_name.example}
        return cls(profile.vendor, targets[profile.vendor]) if targets.get(profile.vendor) else None

    @property
    def title(self) -> str:
        return _TITLES[self.toolchain]

    @property
    def requirements(self) -> Sequence[str]:
        """What it needs in an environment of its own. With none, it is the Triton beside opgen."""
        return _REQUIREMENTS.get(self.toolchain, ())

    @property
    def home(self) -> Path:
        return cache_folder() / f"{self.toolchain}-{_digest([sys.version_info[:2], self.requirements])[:16]}"

    @property
    def python(self) -> Path:
        return self.home / "bin" / "python" if self.requirements else Path(sys.executable)

    @property
    def is_installed(self) -> bool:
        return not self.requirements or ((self.home / "installed").exists() and self.python.exists())

    def install(self) -> None:
        with making(self.home):
            if self.is_installed:
                return
            try:
                venv.create(self.home, clear=True, symlinks=True, with_pip=True)
                pip = [str(self.python), "-I", "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
                subprocess.run([*pip, *self.requirements], check=True)
            except subprocess.CalledProcessError as error:
                raise BlockedError(f"could not install {', '.join(self.requirements)}: {error}") from None
            (self.home / "installed").touch()

    def compile(self, launches: Sequence[RecordedLaunch]) -> list[Compilation]:
        identity = [self.toolchain, self.target, self.requirements or _triton_version(), _DRIVER.read_text("utf-8")]
        files = [cache_folder() / "compiled" / f"{_digest([identity, asdict(launch)])}.json" for launch in launches]
        verdicts = {index: verdict for index, file in enumerate(files) if (verdict := _recalled(file))}
        # A launch that crashes the compiler ends one run, and the next takes up the rest.
        while waiting := [index for index in range(len(launches)) if index not in verdicts]:
            with closing(self._run([launches[index] for index in waiting])) as answers:
                for index, verdict in zip(waiting, answers, strict=False):
                    verdicts[index] = verdict
                    _remember(files[index], verdict)
        return [verdicts[index] for index in range(len(launches))]

    def _run(self, launches: Sequence[RecordedLaunch]) -> Generator[Compilation, None, None]:
        variables = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
        isolation = ["-E", "-s"] if self.requirements else []
        command = [str(self.python), *isolation, str(_DRIVER), self.toolchain, self.target]
        with tempfile.TemporaryFile() as requests, tempfile.TemporaryFile() as log:
            requests.writelines(json.dumps(asdict(launch)).encode() + b"\n" for launch in launches)
            requests.seek(0)
            with subprocess.Popen(
                command, 0, stdin=requests, stdout=subprocess.PIPE, stderr=log, env=variables, start_new_session=True
            ) as driver:
                assert driver.stdout
                try:
                    for _ in launches:
                        if not select.select([driver.stdout], [], [], _SECONDS)[0]:
                            yield Compilation(f"the compiler did not finish within {_SECONDS} s", lasting=False)
                            return
                        if not (line := driver.stdout.readline()):
                            log.seek(0)
                            said = log.read()[-500:].decode(errors="replace")
                            yield Compilation(f"the compiler crashed: {said}", lasting=False)
                            return
                        yield Compilation(**json.loads(line))
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(driver.pid, signal.SIGKILL)


def _triton_version() -> str:
    try:
        return version("triton")
    except PackageNotFoundError:
        return ""


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()


def _recalled(file: Path) -> Compilation | None:
    try:
        return Compilation(**json.loads(file.read_bytes())["verdict"])
    except (OSError, ValueError):  # also one that a kill left half written
        return None


def _remember(file: Path, verdict: Compilation) -> None:
    if verdict.lasting:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps({"format": 1, "verdict": asdict(verdict)}), "utf-8")
