"""How generating grows with a workspace: `python benchmarks/scale.py`.

Each operator has a Triton kernel and an Ascend C folder. Ten times the operators may take at most fifteen times the
CPU time, memory must stay under 500 MiB, and a second run must rewrite no file.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from generator import OPGEN, measure

MOST_MEBIBYTES = 500
MOST_GROWTH = 1.5  # of the time for each operator

SPEC = """\
name: gate_{number}
formula: x * sigmoid({number}.5 / 1000 * x) * y
platforms: [cpu, cambricon, ascend950]
"""


def modification_times(folder: Path) -> list[int]:
    """`rglob` would keep every path, and a child's peak memory starts from that of this process."""
    return sorted(Path(parent, name).stat().st_mtime_ns for parent, _, names in os.walk(folder) for name in names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[200, 2000], metavar="OPERATORS")
    seconds_each, mebibytes, rewritten = [], [], False
    print(f"{'':32}{'wall':>9} {'CPU':>9} {'peak memory':>11}")
    for count in parser.parse_args().counts:
        with tempfile.TemporaryDirectory() as folder:
            specs, output = Path(folder, "specs"), Path(folder, "generated")
            specs.mkdir()
            for number in range(count):
                (specs / f"gate_{number}.yaml").write_text(SPEC.format(number=number))
            first = measure((*OPGEN, "generate"), folder)
            times = modification_times(output)
            second = measure((*OPGEN, "generate"), folder)
            rewritten |= modification_times(output) != times
            print(
                f"{f'{count} operators, {len(times)} files':32}{first}\n{'  again, unchanged':32}{second}", flush=True
            )
        seconds_each.append(first.cpu_seconds / count)
        mebibytes += [first.mebibytes, second.mebibytes]
    growth = seconds_each[-1] / seconds_each[0]
    verdicts = {
        f"time for each operator grows {growth:.2f} times, at most {MOST_GROWTH}": growth <= MOST_GROWTH,
        f"{max(mebibytes):.0f} MiB, under {MOST_MEBIBYTES}": max(mebibytes) < MOST_MEBIBYTES,
        "a second run rewrites nothing": not rewritten,
    }
    for claim, holds in verdicts.items():
        print("PASS" if holds else "FAIL", claim)
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
