"""Starting a worker, and asking it to run jobs."""

import json
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

SECONDS = 90.0
_WORKER = Path(__file__).with_name("worker.py")
_STEADY = {
    "OMP_NUM_THREADS": "1",
    # By default glibc moves these as it goes, so a call on the CPU pays for page faults in one run and not the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


@dataclass(frozen=True)
class Job:
    task: str  # `module:function`, which returns a report or raises; `tasks` is the file beside this one
    arguments: Mapping[str, object]
    seconds: float = SECONDS  # the longest that it may spend on one case


@dataclass(frozen=True)
class Answer:
    passed: bool
    detail: str
    report: Mapping[str, Any] = field(default_factory=dict)
    case: str = ""  # the last one that the job took up


class Worker:
    """The process starts with the first job. Any number of threads may ask at once."""

    def __init__(self, environment: Mapping[str, str], output: Path) -> None:
        self._environment = {**environment, **_STEADY}
        self._output = output.resolve()
        self._lock = threading.Lock()
        self._control, self._far_end = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self._channels: set[socket.socket] = set()
        self._closed = False

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def ask(self, job: Job) -> Answer:
        """There is an answer also when the worker itself dies."""
        channel, far_end = socket.socketpair()
        with channel, suppress(OSError):
            with far_end:
                self._hand_over(channel, far_end)
            channel.sendall(json.dumps({**asdict(job), "output": str(self._output)}).encode() + b"\n")
            if line := channel.makefile("rb").readline():
                return Answer(**json.loads(line))
        with self._lock:
            if self._closed:
                raise CancelledError
            self._log.seek(0)
            cause = self._log.read()[-1000:].decode(errors="replace").strip()
        return Answer(False, f"the worker stopped: {cause or 'it was killed'}")

    def close(self) -> None:
        """Jobs that are still running are killed."""
        with self._lock:
            self._closed = True
            for channel in self._channels:
                with suppress(OSError):
                    channel.shutdown(socket.SHUT_RDWR)
            for resource in (self._control, self._far_end, self._log):
                resource.close()
            if self._process:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(1)
                self._process.kill()
                self._process.wait()

    def _hand_over(self, channel: socket.socket, far_end: socket.socket) -> None:
        with self._lock:
            if self._process is None and not self._closed:
                with self._far_end:
                    self._process = subprocess.Popen(
                        [sys.executable, "-B", str(_WORKER)],
                        env=self._environment,
                        stdin=self._far_end.fileno(),
                        stdout=self._log,
                        stderr=self._log,
                        start_new_session=True,  # Ctrl-C is for verify, which then closes this
                    )
            self._channels.add(channel)
            socket.send_fds(self._control, [b"."], [far_end.fileno()])
