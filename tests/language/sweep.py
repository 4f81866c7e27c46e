"""Many random programs against torch: `sweep.py FIRST COUNT [EVERY]`.

Each runs as a `torch` kernel, and one in EVERY as a Triton kernel too, with the dialects and tiles in turn.
"""

import random
import re
import sys
import traceback
from collections import Counter

from kernels import Compiled  # first, since it sets torch and the runtime up

# isort: split
from comparison import Comparison
from programs import draw_program
from pydantic import ValidationError

# What torch takes and a formula does not: its meaning depends on the call, or on a rank that is open or 0.
_REFUSED = (
    "in some calls|declare (it|both)|expanded tensor|in rank|among [01]|one dimension|more dim|indices for|one mask"
    r"|the size \d+ to be at most \d+"  # which torch refuses too
)
TRITON = [(dialect, block) for block in (8, 0, 16) for dialect in ("plain", "warps", "unmasked")]
TRITON.insert(3, ("warps", 2))  # so small a tile that programs share a row


def check(program, seed, triton, counts=None):
    """`triton` has dialects, each with its block."""
    compiled = Compiled(program.text, program.declarations, program.parameters)
    comparison = Comparison(program, compiled.reference, compiled.written, random.Random(seed), counts)
    comparison.run({key: compiled.kernel(*key) for key in [("torch", 0), *triton]}, calls=4)
    return comparison


def check_seed(seed, counts, every=1):
    program, triton = draw_program(seed), [TRITON[seed // every % len(TRITON)]] * (seed % every == 0)
    try:
        check(program, seed, triton, counts)
    except ValidationError as error:
        assert re.search(_REFUSED, str(error)), f"{program}\n{error}"
        counts["refused programs"] += 1
        return
    counts.update(["programs", *["programs in Triton"] * len(triton)])


def main(first, count, every=1):
    counts = Counter(failures=0)
    for seed in range(first, first + count):
        try:
            check_seed(seed, counts, every)
        except Exception:
            counts["failures"] += 1
            print(f"seed {seed}: {traceback.format_exc(-3)}", flush=True)
    print(*(f"{number:8} {name}" for name, number in sorted(counts.items())), sep="\n")
    return counts["failures"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
