"""The language as Ascend C, on the model and against torch: `on_the_model.py table [FIRST COUNT]` or `FIRST COUNT`.

The SoCs, their tiles and their numbers of cores take turns. With UNIT_TESTS set, each folder's own tests run too.
"""

import os
import random
import re
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import kernels  # first, since it sets torch and the runtime up
import torch

# isort: split
import oracle
from comparison import Comparison
from programs import draw_program
from pydantic import ValidationError
from table import TABLE

from opgen.backends.package import lower, obstacle, shared_sources
from opgen.sim.ascend.model import ChipModel
from opgen.sim.environment import ascendc_settings
from opgen.spec.model import PlatformEntry
from opgen_runtime.ascendc import launcher  # noqa: F401  # before `sys.modules` is patched
from opgen_runtime.ascendc.built import SHARED
from opgen_runtime.target import Target, Tiling

SOCS, SHORT = ("ascend950", "ascend910b"), oracle._SIZES


class Saturating(Comparison):
    """What infinity or NaN becomes as int32 or int64 is up to the chip."""

    def check(self, kernel, expected):
        if not re.search(r"\.(int|long)\(|int(32|64)\)", self.program.text) or all(
            leaf.isfinite().all() for leaf in expected.leaves.values()
        ):
            super().check(kernel, expected)


def kernel_of(compiled, soc, block, folder):
    operator, profile = compiled._operator, kernels._WORKSPACE.profile(soc)
    port = lower(
        operator,
        profile,
        PlatformEntry.model_validate({"kernel": "ascendc", "tiling": {"block": block} if block else {}}),
    )
    for source in (*port.kernel.sources, *shared_sources(operator, [port])):
        if source.path.endswith((".h", ".cpp", ".json", ".txt")):
            (path := folder / source.path).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(compiled._text(source), "utf-8")
    tilings = {keyword: Tiling(**settings) for keyword, settings in port.kernel.tilings.items()}
    target = Target(soc, "ascendc", tuple(getattr(torch, name) for name in port.platform.dtypes), True, **tilings)
    module = SimpleNamespace(__package__="modelled.kernel", __file__=str(folder / "kernel" / "own.py"), source="")
    with patch.dict(sys.modules, {"modelled.definition": kernels._load("modelled.definition", compiled._recipe_text)}):
        exec(compiled._text(port.kernel.sources[0]), vars(module))
    return kernels.Kernel(module, target)


def check(program, seed, counts):
    generator = random.Random(seed)
    compiled = kernels.Compiled(program.text, program.declarations, program.parameters)
    if reason := obstacle(compiled._operator, "ascendc"):
        counts[f"programs where {reason}"] += 1
        return
    soc, block = SOCS[0] if "float8" in str(program) else generator.choice(SOCS), generator.choice([0, 64, 64, 128])
    model = ChipModel(**ascendc_settings(kernels._WORKSPACE.profile(soc)))
    getattr(torch, os.environ["OPGEN_DEVICE"]).ascendc_model = model
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("KEEP", scratch), "ops", "f")
        kernel = kernel_of(compiled, soc, block, folder)
        comparison = Saturating(program, compiled.reference, compiled.written, generator, counts)
        for sizes in (SHORT, [2, 3, 3, 70, 70], [1, 2, 5, 150, 257]):
            model.cores = generator.choice([1, 3, 40])
            with patch.multiple(oracle, _SIZES=sizes, _LARGEST_TENSOR=4000):
                comparison.run({(soc, block, model.cores): kernel}, calls=4)
        for own in folder.glob("ascendc*") if os.environ.get("UNIT_TESTS") else ():
            failures = {name: failure for name, failure in model.unit_tests(own, SHARED) if failure}
            assert not failures, f"{failures}\n{program}"
    counts["programs"] += 1


def main(*arguments):
    counts = Counter(failures=0)
    if arguments[0] == "table":
        first, count = map(int, arguments[1:] or (0, len(TABLE)))
        programs = list(enumerate(TABLE.values()))[first : first + count]
    else:
        programs = [(seed, draw_program(seed)) for seed in range(int(arguments[0]), sum(map(int, arguments)))]
    for seed, program in programs:
        try:
            check(program, seed, counts)
        except ValidationError:
            counts["refused programs"] += 1
        except Exception:
            counts["failures"] += 1
            print(f"seed {seed}: {traceback.format_exc(-2)}", flush=True)
    print(*(f"{number:8} {name}" for name, number in sorted(counts.items())), sep="\n")
    return counts["failures"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
