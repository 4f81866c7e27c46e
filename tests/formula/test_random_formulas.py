"""Random formulas, shapes, strides and dtypes give torch's results and gradients. FORMULA_COUNT draws more of them."""

import json
import os

import pytest
import random_formulas

COUNT = int(os.environ.get("FORMULA_COUNT", 0))
CALLS = 4
SMALL_TILES = {"tiling": {"block": 64, "programs": 3}}


@pytest.mark.parametrize(
    ("platform", "settings", "count"),
    [
        ("cpu", [{}], 24),
        ("cambricon", [{}, SMALL_TILES], 16),
        ("cuda", [{}, SMALL_TILES], 8),
        ("p800-kunlunxin", [{}, SMALL_TILES], 6),
        ("ascend950", [{}, {"tiling": {"block": 64}}], 4),
    ],
    ids=["torch", "triton", "threads", "two_stage", "ascendc"],
)
def test_forward_and_backward_match_torch(project, platform, settings, count):
    first = int(os.environ.get("FORMULA_SEED", sum(platform.encode())))
    seeds = range(first, first + (COUNT or count))
    random_formulas.write_specs(project.root, seeds, platform, settings)
    project.opgen("generate")

    totals = json.loads(project.opgen("simulate", platform, random_formulas.__file__, platform, CALLS).stdout)

    print(totals)
    assert totals["biting"] > 0.98 * totals["comparisons"], "the tolerance would let zeros pass"
    assert totals["served"] > 0.75 * CALLS * len(seeds), "too many calls went round the kernel"
