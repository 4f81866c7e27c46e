"""Matrix products beside cuBLAS and Inductor, and attention beside FlexAttention, FlagGems and torch's own.

    pip install flag_gems
    python benchmarks/products.py SEED [--count N] [--drawn-only] [--json FILE]

Six chosen calls come first, and then N that are drawn from the seed. A product's ratio is to its best peer, and that of
attention to the best one in Triton. The exit code is 1 if a result of ours is wrong or misses its target.
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import torch
from contest import Row, contest, machine, print_head
from product_cases import ATTENTION_PEERS, PRODUCT_PEERS, listed

_COLUMNS = ("copy", *PRODUCT_PEERS, *ATTENTION_PEERS, "ours")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seed", type=int)
    parser.add_argument("--count", type=int, default=26)
    parser.add_argument("--drawn-only", action="store_true")
    parser.add_argument("--json", type=Path, help="write the figures here")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this needs a CUDA device")
    print(machine())
    print_head("µs", *_COLUMNS, "ratio", "target")
    rows: list[Row] = []
    for row in contest(partial(listed, options.seed, options.count, not options.drawn_only)):
        times, peers = row["times"], ATTENTION_PEERS if "attention" in row["case"] else PRODUCT_PEERS
        best = min((times[peer] for peer in peers if peer in times), default=float("nan"))
        rows.append(row | {"ratio": best / times.get("ours", float("inf"))})
        cells = [f"{times[name]:.1f}" if name in times else "fails" * (name in row["failed"]) for name in _COLUMNS]
        print("|", " | ".join([row["case"], *cells, f"{rows[-1]['ratio']:.2f}", str(row["target"])]), "|", flush=True)
        if options.json:
            report = {"format": 1, **machine(), "seed": options.seed, "rows": rows}
            options.json.write_text(json.dumps(report, indent=1, ensure_ascii=False), "utf-8")
    for row in rows:
        for library, reason in row["failed"].items():
            print(f"{library} fails {row['case']}: {reason}")
    return int(any(row["ratio"] < row["target"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
