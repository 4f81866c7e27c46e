"""Starting a worker, and reading its answers."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

_WORKER = Path(__file__).with_name("worker.py")


@dataclass(frozen=True)
class Job:
    folder: str
    check: str
    platform: str | None
    seconds: float = 600


@dataclass(frozen=True)
class Answer:
    passed: bool
    detail: str


def run_jobs(jobs: Sequence[Job], environment: Mapping[str, str]) -> Iterator[Answer]:
    """One answer for each job, in order, also when the worker itself dies."""
    # The worker is run as a file, so that the packaging check can see that generated code does not import opgen.
    command = [sys.executable, "-B", str(_WORKER)]
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
        ) as worker:
            assert worker.stdin and worker.stdout
            answered = 0
            try:
                worker.stdin.write(json.dumps([asdict(job) for job in jobs]).encode())
                worker.stdin.close()
            except BrokenPipeError:
                pass  # it died as it started, and has said why
            for line in worker.stdout:
                if line.startswith(b'{"passed"'):
                    answered += 1
                    yield Answer(**json.loads(line))
        errors.seek(0)
        cause = errors.read()[-1000:].decode(errors="replace").strip()
    yield from [Answer(False, f"the worker stopped with code {worker.returncode}: {cause}")] * (len(jobs) - answered)
