"""What registration adds to a call: `opgen simulate PLATFORM benchmarks/dispatch.py`, in this repository.

Under `no_grad`, a registered call may cost at most 4 µs more than a direct one, which is a call of the package's own
function with nothing registered. Both are also shown over the bare kernel, which does no routing, autograd or
counting. These are figures of the host, and no claim about a chip.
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
    function(*arguments)
    start = time.thread_time_ns()
    for _ in range(calls):
        function(*arguments)
    return (time.thread_time_ns() - start) / calls / 1000


def compare(name: str, call: Callable[..., Any], arguments: tuple[Any, ...], options: argparse.Namespace) -> bool:
    package = importlib.import_module(f"ops.{name}")
    backend = importlib.import_module(f"ops.{name}.kernel.platform").get_backend(arguments[0].device)
    if backend.TARGET.profile.simulated and backend.TARGET.kernel not in ("torch", "delegate"):
        print(f"{name:10} not run: a simulated {backend.TARGET.kernel} kernel is so slow that it hides microseconds")
        return True
    added = {}
    for mode, context in MODES.items():
        rounds, counter = [], dict[str, int]()
        # Short rounds in turn, so that a change in the machine's speed falls on every route alike.
        for _ in range(options.rounds):
            with context():
                bare = microseconds(backend.forward, arguments, options.calls)
                direct = microseconds(getattr(package, name), arguments, options.calls)
                with package.register_a1(counter=counter, platform=backend.PLATFORM):
                    registered = microseconds(call, arguments, options.calls)
            rounds.append((bare, direct - bare, registered - bare, registered - direct))
        if counter != {"n": options.rounds * (1 + options.calls)}:
            sys.exit(f"the kernel of {name} did not serve every call: {counter}")
        bare, direct, registered, added[mode] = map(median, zip(*rounds, strict=True))
        print(f"{name:10} {mode:15}{bare:12.1f}{direct:+12.1f}{registered:+12.1f}{added[mode]:+22.1f}")
    return added["no_grad"] <= MOST_MICROSECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default=os.environ.get("OPGEN_DEVICE", "cpu"))
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--calls", type=int, default=100)
    options = parser.parse_args()
    silu_mul = importlib.import_module("ops.silu_mul").silu_mul
    table, indices = torch.randn(64, 16, device=options.device), torch.arange(8, device=options.device)
    print(f"{'µs of CPU time a call':26}{'bare kernel':>12}{'direct':>12}{'registered':>12}{'registered - direct':>22}")
    passed = [
        compare("embedding", torch.embedding, (table, indices, -1, False, False), options),
        compare("silu_mul", silu_mul, (table, table), options),
    ]
    print(f"{'PASS' if all(passed) else 'FAIL'}: at most {MOST_MICROSECONDS} µs under no_grad")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
