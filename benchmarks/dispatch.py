"""What registration adds to a call: `opgen simulate PLATFORM benchmarks/dispatch.py`, in this repository.

Under `no_grad`, a call through the dispatcher may cost at most 4 µs more than a call of the platform's kernel. The
kernel's own time is part of neither, so the figure is host overhead, and no claim about a chip.
"""

import argparse
import importlib
import os
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

MOST_MICROSECONDS = 4
MODES = {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}


def microseconds(function: Callable[..., Any], arguments: tuple[Any, ...], calls: int) -> float:
    start = time.thread_time_ns()
    for _ in range(calls):
        function(*arguments)
    return (time.thread_time_ns() - start) / calls / 1000


def compare(name: str, call: Callable[..., Any], arguments: tuple[Any, ...], options: argparse.Namespace) -> bool:
    backend = importlib.import_module(f"ops.{name}.kernel.platform").get_backend(arguments[0].device)
    if backend.TARGET.profile.simulated and backend.TARGET.kernel not in ("torch", "delegate"):
        print(f"{name:10} not run: a simulated {backend.TARGET.kernel} kernel is so slow that it hides microseconds")
        return True
    counter: dict[str, int] = {}
    added = {}
    with importlib.import_module(f"ops.{name}").register_a1(counter=counter, platform=backend.PLATFORM):
        for mode, context in MODES.items():
            with context():
                # Short rounds in turn, so that a change in the machine's speed falls on both alike.
                rounds = [
                    [microseconds(function, arguments, options.calls) for function in (backend.forward, call)]
                    for _ in range(options.rounds)
                ]
            kernel = median(direct for direct, _ in rounds)
            added[mode] = median(registered - direct for direct, registered in rounds)
            print(f"{name:10} {mode:15} kernel {kernel:6.1f} µs, registration {added[mode]:+5.1f} µs")
    if counter != {"n": len(MODES) * options.rounds * options.calls}:
        sys.exit(f"the kernel of {name} did not serve every call: {counter}")
    return added["no_grad"] <= MOST_MICROSECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=os.environ.get("OPGEN_DEVICE", "cpu"))
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--calls", type=int, default=50)
    options = parser.parse_args()
    importlib.import_module("ops.silu_mul")
    table, indices = torch.randn(64, 16, device=options.device), torch.arange(8, device=options.device)
    passed = [
        compare("embedding", torch.embedding, (table, indices, -1, False, False), options),
        compare("silu_mul", torch.ops.opgen.silu_mul, (table, table), options),
    ]
    print(f"{'PASS' if all(passed) else 'FAIL'}: at most {MOST_MICROSECONDS} µs under no_grad")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
