"""The table, and the first random programs. `test_language.py` runs these in a process of their own."""

import os
import re
from collections import Counter

import pytest
from sweep import TRITON, check, check_seed
from table import TABLE

# The documented fallbacks: a written tensor whose leading dimensions lie in a random order, a size of 0, and half of 1.
_EXOTIC = r"do not merge|[\[ ]0[,\]]|// 2, and the arguments give columns = 1$"


@pytest.mark.parametrize(("place", "name"), list(enumerate(TABLE)), ids=list(TABLE))
def test_table(place, name):
    in_turn = [TRITON[place // 2 % 7]] * (place % 2)
    comparison = check(TABLE[name], name, TRITON[:7] if os.environ.get("EVERY_DIALECT") else in_turn)
    assert comparison.counts["torch forwards"]
    assert not [reason for reason in comparison.unfused if not re.search(_EXOTIC, reason)]


def test_random_programs():
    counts = Counter()
    for seed in range(300):
        check_seed(seed, counts, every=4)
    assert counts["refused programs"] < 0.03 * counts["programs"]
    assert counts["unfused calls"] < 0.02 * counts["torch forwards"]
    assert counts["triton backwards"] > 50
