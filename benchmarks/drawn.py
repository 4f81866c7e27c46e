"""Calls that nobody has tuned to, drawn from a seed, beside eager PyTorch, Inductor, FlagGems, Liger and a plain copy.

    pip install flag_gems liger-kernel
    python benchmarks/drawn.py SEED [--count N] [--json FILE]

Each result of ours is checked against float32 before it is timed. The exit code is 1 if one is wrong.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from contest import PEERS, Row, contest, machine, print_head, print_row
from drawn_cases import drawn


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--json", type=Path, help="write the figures here, for plot_drawn.py")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    rows: list[Row] = []
    for row in contest(partial(drawn, options.seed, options.count)):
        rows.append(row)
        if options.json:
            report = {"format": 1, **machine(), "seed": options.seed, "rows": rows}
            options.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
    print_head("µs", "copy", *PEERS, "ours", "ratio")
    for row in sorted(rows, key=lambda row: -row["ratio"]):
        print_row(row, row["ratio"])
    wrong = [row for row in rows if "ours" in row["failed"]]
    for row in wrong:
        print(f"Ours fails {row['case']}: {row['failed']['ours']}")
    timed = [row for row in rows if row not in wrong]
    ours = geometric_mean(row["ratio"] for row in timed)
    copy = geometric_mean(row["ratio"] * row["times"]["ours"] / row["times"]["copy"] for row in timed)
    print(f"\n{machine()}\nGeometric mean of {len(timed)} cases: {ours:.2f}. A plain copy would have {copy:.2f}.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
