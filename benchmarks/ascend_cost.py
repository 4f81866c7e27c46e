"""Modelled vector cycles and bytes of the shipped Ascend C kernels. Nothing here is a timing.

python benchmarks/ascend_cost.py [--platform ascend910b] [--widths 12] [--cores 2] [OP...]

It exits with 1 if a kernel takes more vector cycles than the vendor's, or moves over 1.1 times the least bytes.
"""

import argparse
import math
import random
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from opgen.errors import InputError
from opgen.sim.ascend.costing import CostedKernels
from opgen.sim.ascend.model import ChipModel
from opgen.sim.environment import ascendc_settings
from opgen.verify.modelled import write_scratch
from opgen.workspace.catalogue import find_spec
from opgen.workspace.porting import with_added_platform
from opgen.workspace.workspace import Workspace

TILE = 8192  # float16 elements, which the cycles are given for
# On a 910B: asc-devkit's SoftMax between two casts, and ops-nn's rms_norm, traced under the vendor's headers and priced
# by the figures of opgen/sim/ascend/cost.py.
VENDOR_CYCLES = {
    ("softmax", 128): 2417,
    ("softmax", 1024): 2469,
    ("softmax", 4096): 2553,
    ("rms_norm", 4096): 2422,
    ("rms_norm", 8192): 2068,
}
MOST_TRAFFIC = 1.1
ROWS_A_CORE = 64  # at least; a call of 3072 rows gives each core of a 910B that many


def real(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16)


def places(count: int, limit: int) -> torch.Tensor:
    return torch.randperm(max(count, limit))[:count] % limit


# The arguments for so many rows of a width. A table has as many rows as are picked, so all of each tensor is needed.
CALLS: dict[str, Callable[[int, int], Sequence[Any]]] = {
    "silu_mul": lambda rows, width: (real(rows, width), real(rows, width)),
    "swiglu": lambda rows, width: (real(rows, width),),
    "softmax": lambda rows, width: (real(rows, width),),
    "rms_norm": lambda rows, width: (real(rows, width), real(width), 1e-6),
    "layer_norm": lambda rows, width: (real(rows, width), real(width), real(width), 1e-5),
    "add_rms_norm": lambda rows, width: (real(rows, width), real(rows, width), real(width), 1e-6),
    "add_rms_norm_quant": lambda rows, width: (real(rows, width), real(rows, width), real(width)),
    "cross_entropy": lambda rows, width: (real(rows, width), places(rows, width), -100),
    "moe_gate": lambda rows, width: (real(rows, width), 8),
    "embedding": lambda rows, width: (real(rows, width), places(rows, rows), -1, False, False),
    "rope_cached": lambda rows, width: (
        real(rows // 8, 8, width),
        real(rows // 8, width),
        places(rows // 8, rows // 8),
    ),
    "kv_cache_write": lambda rows, width: (*(real(rows, 1, width) for _ in range(4)), places(rows, rows)),
}
# The positions of the arguments that a backward does not read.
UNREAD = {"embedding": (0,), "layer_norm": (2,), "kv_cache_write": (0, 1, 2, 3)}


def moved(name: str, direction: str, arguments: Sequence[Any], results: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that any kernel has to read or write once."""
    given = [item for item in arguments if isinstance(item, torch.Tensor)]
    if direction == "forward":
        return [*given, *results]
    read = [item for position, item in enumerate(given) if position not in UNREAD.get(name, ())]
    return [*read, *(item for item in (*results, *given) if item.is_floating_point())]


def widest(tensors: Sequence[torch.Tensor], width: int, usable: int) -> int:
    """The largest even width at which UB holds a row of each of those tensors, and one of float32 to compute in."""
    return usable // (4 + sum(item.itemsize for item in tensors if item.shape[-1:] == (width,))) // 2 * 2


def cycles(kernels: CostedKernels, name: str, width: int, cores: int) -> float:
    rows = cores * ROWS_A_CORE * TILE // width
    return kernels.costs(CALLS[name](rows, width), backward=False)[0]["forward"].vector_cycles / ROWS_A_CORE


def traffic(
    kernels: CostedKernels, name: str, widths: Sequence[int], usable: int, cores: int
) -> Iterator[tuple[str, int, float, bool]]:
    """At those widths, and at the widest that fits, where UB is shortest."""
    waiting = list(widths)
    for width in waiting:
        arguments = CALLS[name](cores * max(ROWS_A_CORE, 8 * math.ceil(TILE / width)), width)
        costs, results = kernels.costs(arguments)
        for direction, cost in costs.items():
            tensors = moved(name, direction, arguments, results)
            limit = widest(tensors, width, usable)
            waiting += [limit] * (width == widths[-1] and limit < width and limit not in waiting)
            yield direction, width, cost.bytes / sum(item.nbytes for item in tensors), width <= limit


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("operators", nargs="*", metavar="OP", default=list(CALLS))
    parser.add_argument("--platform", default="ascend910b")
    parser.add_argument("--widths", type=int, default=12, help="how many to draw, beside 16 and 32768")
    parser.add_argument("--cores", type=int, default=2, help="each gets the same rows, so more take longer")
    options = parser.parse_args()
    draws = random.Random(0)
    widths = sorted({16, 32768, *(2 * round(2 ** draws.uniform(3, 14)) for _ in range(options.widths))})
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        sys.path.insert(0, scratch)
        verdicts = [report(name, options.platform, widths, options.cores, Path(scratch)) for name in options.operators]
    return int(not all(verdicts))


def report(name: str, platform: str, widths: Sequence[int], cores: int, scratch: Path) -> bool:
    workspace = Workspace.find(scratch)
    try:
        package = workspace.package(with_added_platform(workspace, find_spec(workspace, name), platform, "ascendc"))
    except InputError as error:
        print(f"{name} has no Ascend C on {platform}: {error}")
        return False
    port = package.port(platform)
    assert port and port.profile.memory
    model = ChipModel(**{**(ascendc_settings(port.profile) or {}), "cores": cores})
    kernels, holds = CostedKernels(write_scratch(workspace, package.narrowed(port), scratch), platform, model), True
    for (operator, width), vendor in VENDOR_CYCLES.items():
        if operator == name and not model.chip["regbase"]:
            ours = round(cycles(kernels, name, width, cores))
            print(
                f"{name}, width {width}: {ours} modelled vector cycles, the vendor's {vendor}",
                mark(ours <= vendor),
                sep="",
            )
            holds &= ours <= vendor
    found = list(traffic(kernels, name, widths, port.profile.memory.size - port.profile.memory.reserve, cores))
    for direction in dict.fromkeys(item[0] for item in found):
        ratios = [(ratio, width, is_inside) for side, width, ratio, is_inside in found if side == direction]
        (inside, width, _), (anywhere, *_) = max(item for item in ratios if item[2]), max(ratios)
        text = f"{inside:.3f} times the least bytes where a row fits (at width {width}), {anywhere:.3f} at any width"
        print(f"{name} {direction}: modelled at most {text}", mark(inside <= MOST_TRAFFIC), sep="", flush=True)
        holds &= inside <= MOST_TRAFFIC
    return holds


def mark(holds: bool) -> str:
    return "" if holds else " MISSED"


if __name__ == "__main__":
    sys.exit(main())
