"""The share of mutants that verify catches, among those that change what a generated Triton kernel does.

    python benchmarks/mutation/score.py [OP:PLATFORM ...] [--seed N] [--each N]

It exits 1 below 98%. `OP:PLATFORM:3,17` tries only the mutants with those numbers.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Between them, these have every schedule, and run all of the launch code but that of `sort`.
PORTS = (
    *("rms_norm:cambricon", "swiglu:cambricon", "silu_mul:cuda", "softmax:cuda", "layer_norm:p800-kunlunxin"),
    *("embedding:cuda", "copy_:cambricon", "dropout:cambricon"),
    *("moe_gate:cuda", "cross_entropy:cambricon", "kv_cache_write:cuda"),
)
TARGET = 0.98


def trials(port, options):
    name, platform, *only = port.split(":")
    numbers = only[0].split(",") if only else []
    arguments = [HERE / "trials.py", options.output, name, platform, options.seed, options.each, *numbers]
    command = [sys.executable, "-m", "opgen", "simulate", platform, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, "OMP_NUM_THREADS": "1"}) as process:
        yield from ({"port": f"{name}:{platform}", **json.loads(line)} for line in process.stdout)
    if process.returncode:
        sys.exit(f"the trials of {port} stopped")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ports", nargs="*", default=PORTS, metavar="OP:PLATFORM")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--each", type=int, default=30, help="the mutants of each port")
    parser.add_argument("--output", type=Path, default=Path("generated"), help="the workspace's output folder")
    parser.add_argument("--json-out", type=Path, help="also write what became of each mutant to this file")
    options = parser.parse_args()
    results = []
    for port in options.ports:
        results += (own := list(trials(port, options)))
        if options.json_out:
            options.json_out.write_text(json.dumps(results, indent=1) + "\n")
        print(f"{port:28}{dict(Counter(item['verdict'] for item in own))}", flush=True)
        for item in own:
            if item["verdict"] == "survived":
                print(f"  {item['number']}: {item['place']}: {item['mutant']} changes {item['change']}", flush=True)
    counts = Counter(item["verdict"] for item in results)
    changing = counts["caught"] + counts["survived"]
    print(
        f"Of {len(results)} mutants, {counts['same']} change nothing and {counts['slow']} are too slow to tell. "
        f"Verify catches {counts['caught']} of the other {changing} ({counts['caught'] / max(changing, 1):.1%}), "
        f"in {sum(os.times()[2:4]):.0f} s of processor time."
    )
    return counts["caught"] < TARGET * changing


if __name__ == "__main__":
    sys.exit(main())
