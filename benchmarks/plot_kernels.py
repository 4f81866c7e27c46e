"""The plot in docs/performance.md, from the figures of `kernels.py --json`. It needs matplotlib."""

import argparse
import json
from pathlib import Path

from matplotlib import pyplot

MARKS = {"eager": "s", "Inductor": "^", "FlagGems": "D", "Liger": "v"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    report = json.loads(options.figures.read_bytes())
    rows = report["device"]

    def shares(library: str) -> list[float]:
        return [100 * row["floor"] / row["alone"].get(library, float("nan")) for row in rows]

    pyplot.rcParams |= {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "opgen"}
    figure, axes = pyplot.subplots(figsize=(9.5, 1.2 + 0.24 * len(rows)), layout="constrained")
    names = [row["case"] for row in rows]
    axes.barh(names, shares("ours"), height=0.7, color="#cfd8e3", label="ours")
    for library, mark in MARKS.items():
        axes.scatter(shares(library), names, marker=mark, s=22, label=library, zorder=2)
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="floor ÷ time of the kernels alone, in %; further right is faster")
    axes.set_title(f"{report['card']}, torch {report['torch']}, Triton {report['triton']}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(MARKS) + 1, frameon=False)
    figure.savefig(options.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
