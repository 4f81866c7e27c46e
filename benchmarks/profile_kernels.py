"""What Nsight Compute counts for each library's call: the time of its kernels, and the bytes that reach memory.

    python benchmarks/profile_kernels.py WORD...

It runs the cases of kernels.py whose name holds one of the words, and needs `ncu` with access to the counters.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import torch
from contest import copy_of, least_bytes, prepare
from kernel_cases import chosen
from scratch import generate

TIME, BYTES = "gpu__time_duration.sum", "dram__bytes.sum"
MARK = "spin_kernel"  # that of `torch.cuda._sleep`, which follows each call


def make_calls(words: tuple[str, ...], folder: Path) -> None:
    """Runs under the profiler, and prints a label for each call."""
    sys.path.insert(0, str(folder / "generated"))
    for case in chosen(words):
        size = least_bytes(case)
        functions = {**case.libraries, "Inductor": torch.compile(case.libraries["eager"], dynamic=False)}
        for library, call in [
            *((name, prepare(case, item)) for name, item in functions.items()),
            ("copy", copy_of(size)),
        ]:
            call()
            with torch.cuda.profiler.profile():
                call()
                torch.cuda._sleep(1)
            print(f"| {case.name} | {size / 1e6:.0f} | {library}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="+")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        make_calls(tuple(options.words), options.inside)
        return
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), {case.operator: case.spec for case in chosen(tuple(options.words))})
        log = Path(folder, "log.csv")
        command = ["ncu", "--profile-from-start", "off", "--clock-control", "none", "--metrics", f"{TIME},{BYTES}"]
        command += ["--target-processes", "application-only", "--csv", "--page", "raw", "--log-file", str(log)]
        command += [sys.executable, __file__, "--inside", folder, *options.words]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        lines = [line for line in log.read_text("utf-8").splitlines() if line.startswith('"')]
    _units, *kernels = csv.DictReader(lines)
    calls = [list(group) for is_mark, group in groupby(kernels, lambda row: MARK in row["Kernel Name"]) if not is_mark]
    print("| case | least MB | library | kernels | µs | MB | TB/s |\n|---|--:|---|--:|--:|--:|--:|")
    for label, call in zip((line for line in printed.splitlines() if line.startswith("|")), calls, strict=True):
        nanoseconds, size = (sum(float(row[key].replace(",", "")) for row in call) for key in (TIME, BYTES))
        print(f"{label} | {len(call)} | {nanoseconds / 1e3:.1f} | {size / 1e6:.0f} | {size / nanoseconds / 1e3:.2f} |")


if __name__ == "__main__":
    main()
