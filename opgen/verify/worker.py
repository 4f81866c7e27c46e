"""A warm process that imports torch once, and forks for each check.

It reads a list of jobs on standard input, and answers each with a line of JSON. A check that crashes, hangs or exits
takes only its own fork with it. Generated code is imported from the output folder, which is on the path.
"""

import importlib
import json
import os
import select
import signal
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

# What most checks would otherwise import again after the fork.
_WARM_MODULES = ("torch", "torch.fx.experimental.symbolic_shapes", "yaml")


def _runtime(name: str) -> Any:
    return importlib.import_module(f"opgen_runtime.{name}")


def _run(job: dict[str, Any]) -> str:
    folder, check = Path(job["folder"]), job["check"]
    if check == "presence":
        if reason := _runtime("profiles").profile_named(job["platform"]).absence():
            raise RuntimeError(reason)
        return "present"
    if check == "packaging":
        return str(_runtime("checks.packaging").check_packaging(folder))
    if check == "golden":
        report = _runtime("checks.golden").check_golden(_runtime("checks.subject").Subject.at(folder, job["platform"]))
    else:
        report = _runtime("loading").module_at(folder, f"test.{check}").run(job["platform"])
    if not isinstance(report, dict) or report.get("ok") is not True:
        raise AssertionError(f"the level did not report success: {report!r}")
    return str(report.get("detail", ""))


def _describe(error: BaseException) -> str:
    if isinstance(error, AssertionError) and str(error):
        return str(error)
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"


def _in_fork(job: dict[str, Any]) -> dict[str, Any]:
    reading, writing = os.pipe()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as answer:
        if (child := os.fork()) == 0:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            try:
                outcome = {"passed": True, "detail": _run(job)}
            except BaseException as error:
                outcome = {"passed": False, "detail": _describe(error)}
            os.write(answer.fileno(), json.dumps(outcome).encode())
            os._exit(0)
        os.close(writing)
        # The pipe closes when the fork ends, however it ends.
        finished = select.select([reading], [], [], job["seconds"])[0]
        os.close(reading)
        if not finished:
            os.kill(child, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        answer.seek(0)
        if text := answer.read():
            return dict(json.loads(text))
        output.seek(0)
        ending = f"crashed with {signal.Signals(-code).name}" if code < 0 else f"exited with code {code} before its end"
        cause = ending if finished else f"did not finish within {job['seconds']} s"
        return {
            "passed": False,
            "detail": f"the check {cause}. {output.read()[-500:].decode(errors='replace')}".strip(),
        }


def main() -> None:
    jobs = json.load(sys.stdin)
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a vendor's module prints must not be taken for an answer
    for name in _WARM_MODULES:
        with suppress(ImportError):  # each check then reports it
            importlib.import_module(name)
    for job in jobs:
        print(json.dumps(_in_fork(job)), file=answers, flush=True)


if __name__ == "__main__":
    main()
