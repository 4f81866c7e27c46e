"""The plot in docs/performance.md, from the figures of `drawn.py --json`. It needs matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    report = json.loads(options.figures.read_bytes())
    rows = [row for row in report["rows"] if row["ratio"]]

    pyplot.rcParams |= {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "opgen"}
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    for label, is_backward, mark in (("forward", False, "o"), ("backward", True, "^")):
        chosen = [row for row in rows if ("backward" in row["case"]) == is_backward]
        axes.scatter([row["bytes"] for row in chosen], [row["ratio"] for row in chosen], marker=mark, s=22, label=label)
    axes.axhline(1, color="gray", linewidth=0.8, zorder=0)
    axes.set(xscale="log", xlabel="the least bytes that the call must move", ylabel="the best peer's time ÷ ours")
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title(f"Seed {report['seed']} on {report['card']}, torch {report['torch']}, Triton {report['triton']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
