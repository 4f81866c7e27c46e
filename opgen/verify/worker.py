"""A warm process that imports torch once, and forks for each job.

    verify ──channel──> worker ──fork──> supervisor ──fork──> the job

Standard input is a socket, on which each job arrives as a channel of its own. A job that crashes, hangs or exits takes
only its own fork with it, and its supervisor answers in its place. When verify goes, so does every process here.

This file is run by its path and imports nothing of opgen, so that a job can see whether generated code does.
"""

import faulthandler
import gc
import importlib
import json
import logging
import os
import re
import select
import signal
import socket
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

_PACKAGE, _RUNTIME = os.environ["OPGEN_PACKAGE"], os.environ["OPGEN_RUNTIME"]  # in the output folder
# What most jobs would otherwise import again after the fork.
_WARM_MODULES = (
    "torch",
    "torch.fx.experimental.symbolic_shapes",
    *(f"{_RUNTIME}.checks.{name}" for name in ("kernel_level", "op_level", "framework_level", "scripts")),
)
_WARM_UP_SECONDS = 600
_CASE_LOGGER = f"{_RUNTIME}.checks"  # it hears the id of each case as that is taken up
_MOST_PATIENCE = 5
_LONGEST_DETAIL = 4000

Message = dict[str, Any]


def _run(job: Message, progress: IO[str], answer: IO[bytes], output: IO[bytes]) -> NoReturn:
    os.setpgid(0, 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output.fileno(), 1)
    os.dup2(output.fileno(), 2)
    faulthandler.enable()
    logger = logging.getLogger(_CASE_LOGGER)
    logger.addHandler(logging.StreamHandler(progress))
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        module, _, function = job["task"].partition(":")
        report = getattr(importlib.import_module(module), function)(**job["arguments"])
        text = json.dumps({"passed": True, "detail": str(report.get("detail", "")), "report": report}, default=str)
    except BaseException as error:
        text = json.dumps({"passed": False, "detail": _describe(error, job["output"])[:_LONGEST_DETAIL]})
    os.write(answer.fileno(), text.encode())
    os._exit(0)


def _describe(error: BaseException, output: str) -> str:
    frames = _frames(error)
    if isinstance(error, AssertionError) and str(error):
        return f"{error}{_place(frames, output, is_verdict=True)}"
    if isinstance(error, SystemExit):
        return f"it exited with code {error.code} before its end{_place(frames, output)}"
    return f"{type(error).__name__}: {error}{_place(frames, output)}"


def _frames(error: BaseException) -> list[tuple[str, Any]]:
    """Innermost first. Triton's interpreter wraps a kernel's error, whose line is then in the cause."""
    own = [(frame.filename, frame.lineno) for frame in reversed(traceback.extract_tb(error.__traceback__))]
    return [*(_frames(error.__cause__) if error.__cause__ else ()), *own]


def _place(frames: list[tuple[str, Any]], output: str, is_verdict: bool = False) -> str:
    """The innermost line of the operator's own files, or else of the runtime, unless a check has raised it there."""
    for folder in (Path(output, _PACKAGE), Path(output))[: 2 - is_verdict]:
        for name, line in frames:
            if Path(name).is_relative_to(folder) and "/test/" not in name.removeprefix(str(folder)):
                return f", at {name}:{line}"
    return ""


def _patience() -> float:
    """A busy machine is slow, which is no fault of the kernel's."""
    return min(max(os.getloadavg()[0] / (os.cpu_count() or 1), 1), _MOST_PATIENCE)


def _watch(child: int, progress: int, channel: socket.socket, seconds: float) -> tuple[int | None, str]:
    """The job's exit code, or None if it stalled, and the last case that it took up."""
    heard, since = b"", time.monotonic()
    while time.monotonic() - since < seconds * _patience():
        ready = select.select([progress, channel.fileno()], [], [], 0.5)[0]
        if channel.fileno() in ready:
            break  # verify has hung up
        if progress in ready and (news := os.read(progress, 1 << 16)):
            heard, since = (heard + news)[-1000:], time.monotonic()
        elif (ending := os.waitpid(child, os.WNOHANG))[0]:
            return os.waitstatus_to_exitcode(ending[1]), _last_line(heard)
        elif ready:
            time.sleep(0.005)
    os.kill(child, signal.SIGABRT)  # which has it print where it is
    time.sleep(0.2)
    return None, _last_line(heard)


def _last_line(text: bytes) -> str:
    return text.decode(errors="replace").strip().rpartition("\n")[2]


def _obituary(job: Message, code: int | None, printed: str) -> str:
    said, _, stack = printed.partition("Fatal Python error")
    place = _place(re.findall(r'File "(.+)", line (\d+)', stack), job["output"])
    if code is None:
        cause = f"it hung, with no progress for {job['seconds']:g} s"
    elif code < 0:
        cause = f"it crashed with {signal.Signals(-code).name}"
    else:
        cause = f"it exited with code {code} before its end"
    return f"{cause}{place}\n{said[-500:]}".strip()


def _supervise(channel: socket.socket) -> Message:
    job = json.loads(channel.makefile().readline())
    reading, writing = os.pipe()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as answer:
        if (child := os.fork()) == 0:
            channel.close()
            _run(job, os.fdopen(writing, "w"), answer, output)
        os.close(writing)
        try:
            code, case = _watch(child, reading, channel, job["seconds"])
        finally:
            with suppress(OSError):  # most often the job has ended, and has started nothing that lives on
                os.killpg(child, signal.SIGKILL)
                os.waitpid(child, 0)
        answer.seek(0)
        output.seek(0)
        if code == 0 and (text := answer.read()):
            outcome: Message = json.loads(text)
        else:
            outcome = {"passed": False, "detail": _obituary(job, code, output.read().decode(errors="replace"))}
        return outcome | {"case": case}


def _serve(descriptor: int) -> NoReturn:
    try:
        with socket.socket(fileno=descriptor) as channel:
            channel.sendall(json.dumps(_supervise(channel)).encode() + b"\n")
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _warm_up() -> None:
    signal.alarm(_WARM_UP_SECONDS)
    gc.disable()
    here = str(Path(__file__).resolve().parent)
    sys.path.insert(0, here)
    importlib.import_module("tasks")
    sys.path[:] = [entry for entry in sys.path if entry != here]
    for name in _WARM_MODULES:
        with suppress(Exception):  # each job then reports it
            importlib.import_module(name)
    gc.freeze()  # or a collection in a fork would search all of torch, and so copy its pages
    gc.enable()
    signal.alarm(0)


def main() -> None:
    _warm_up()
    with socket.socket(fileno=0) as control:
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if os.fork() == 0:
                _serve(descriptors[0])
            os.close(descriptors[0])
            os.waitpid(-1, os.WNOHANG)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


if __name__ == "__main__":
    main()
