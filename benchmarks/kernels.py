"""The generated `cuda` kernels on chosen calls, beside eager PyTorch, Inductor, FlagGems, Liger and a plain copy.

    pip install flag_gems liger-kernel
    python benchmarks/kernels.py [WORD]... [--json FILE]

Our results are checked against float32 before they are timed. The exit code is 1 if one is wrong or misses a target.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from contest import PEERS, Row, contest, machine, print_head, print_row
from kernel_cases import HOST_TARGET, chosen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the cases whose name holds one of these")
    parser.add_argument("--json", type=Path, help="write the figures here")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    cases, rows = partial(chosen, tuple(options.words)), list[Row]()
    print(machine())
    print_head("µs", "copy", *PEERS, "ours", "ratio", "target")
    for row in contest(cases):
        print_row(row, row["ratio"], row["target"])
        rows.append(row)
        if options.json:
            report = {"format": 2, **machine(), "rows": rows}
            options.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
    for row in rows:
        for library, reason in row["failed"].items():
            print(f"{library} fails {row['case']}: {reason}")
    missed = [row["case"] for row in rows if row["ratio"] < row["target"]]
    decoding = [row["ratio"] for row, case in zip(rows, cases(), strict=True) if case.on_host and not case.backward]
    if decoding and all(decoding):
        print(f"Geometric mean of {len(decoding)} small calls, on the host: {geometric_mean(decoding):.2f}")
        missed += ["that mean"] * (geometric_mean(decoding) < HOST_TARGET)
    print(f"Missed: {'; '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
