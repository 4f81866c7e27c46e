"""What generating and verifying cost, as whole processes: `python benchmarks/generator.py`.

`new-op` for all seven platforms must stay within 80 MiB and three times the time that importing cookiecutter takes.
`verify` of one operator on one platform must stay within 15 s, once the stand-in device is built.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

MOST_TIMES_BASELINE = 3
MOST_MEBIBYTES = 80
MOST_VERIFY_SECONDS = 15

PLATFORMS = ("cpu", "cuda", "p800-kunlunxin", "cambricon", "ascend910b", "ascend910_93", "ascend950")
OPGEN = (sys.executable, "-m", "opgen")
BASELINE = (sys.executable, "-c", "import cookiecutter.main")
NEW_OP = (
    *(*OPGEN, "new-op", "swish_gate", "--formula", "x * sigmoid(1.702 * x) * y"),
    *(f"--platform={platform}" for platform in PLATFORMS),
)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.cpu_seconds:7.2f} s {self.mebibytes:7.0f} MiB"


def measure(command: Sequence[str], folder: str, environment: Mapping[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{output.read()}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def typical(costs: Sequence[Cost]) -> Cost:
    seconds, cpu_seconds, mebibytes = zip(*costs, strict=True)
    return Cost(median(seconds), median(cpu_seconds), max(mebibytes))


def measure_new_op(rounds: int) -> tuple[Cost, Cost]:
    """The two commands take turns, so that a busy machine slows both alike.

    An extra first round leaves both with bytecode, as pip does. A checkout may have none, and no right to write it.
    """
    baselines, runs = [], []
    with tempfile.TemporaryDirectory() as bytecode:
        environment = {**os.environ, "PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(1 + rounds):
            with tempfile.TemporaryDirectory() as folder:
                baselines.append(measure(BASELINE, folder, environment))
                runs.append(measure(NEW_OP, folder, environment))
    return typical(baselines[1:]), typical(runs[1:])


def measure_verify(platform: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        measure(NEW_OP, folder)
        measure((*OPGEN, "simulate", platform, "-c", "pass"), folder)  # builds the device
        return measure((*OPGEN, "verify", "swish_gate", "--platform", platform), folder)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--verify", nargs="*", default=["cambricon"], metavar="PLATFORM")
    parser.add_argument("--cpu-time", action="store_true", help="judge by CPU time, on a machine that is busy")
    options = parser.parse_args()

    def time_of(cost: Cost) -> float:
        return cost.cpu_seconds if options.cpu_time else cost.seconds

    baseline, new_op = measure_new_op(options.rounds)
    verifies = {f"verify on {platform}": measure_verify(platform) for platform in options.verify}
    print(f"{'':28}{'wall':>9} {'CPU':>9} {'peak memory':>11}")
    for name, cost in {"import cookiecutter.main": baseline, "new-op, seven platforms": new_op, **verifies}.items():
        print(f"{name:28}{cost}")
    limits = [
        ("new-op, times the baseline", time_of(new_op) / time_of(baseline), MOST_TIMES_BASELINE),
        ("new-op, MiB", new_op.mebibytes, MOST_MEBIBYTES),
        *((f"{name}, seconds", time_of(cost), MOST_VERIFY_SECONDS) for name, cost in verifies.items()),
    ]
    for name, figure, limit in limits:
        print(f"{'PASS' if figure <= limit else 'FAIL'} {name}: {figure:.1f}, at most {limit}")
    return 0 if all(figure <= limit for _, figure, limit in limits) else 1


if __name__ == "__main__":
    sys.exit(main())
