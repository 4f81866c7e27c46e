"""Random programs as the whole packages of this workspace, beside a platform's stand-in: `in_packages.py PLATFORM`."""

import json
import random
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path

from comparison import Comparison
from programs import draw_program

counts = Counter()
for name in sorted(path.stem for path in Path("specs").glob("drawn_*.yaml")):
    seed = int(name.removeprefix("drawn_"))
    reference = getattr(import_module(f"ops.{name}.reference"), f"{name}_reference")
    comparison = Comparison(draw_program(seed), reference, (), random.Random(seed), counts)
    comparison.run({name: import_module(f"ops.{name}.kernel.{sys.argv[1]}")}, calls=6)
print(json.dumps(counts))
