"""Recipes that only move values do so in every dtype. The tests themselves are in simulated/exactness.py."""

import pytest

from opgen.naming import DTYPES, FLOATING_DTYPES


@pytest.mark.parametrize("platform", ["cpu", "cuda"], ids=["torch", "triton"])
def test_no_value_passes_through_a_narrower_dtype(project, opgen, repository, platform):
    for name, dtypes in {"copy_": DTYPES, "embedding": DTYPES, "dropout": FLOATING_DTYPES}.items():
        head = repository.read(f"specs/{name}.yaml").partition("\ndtypes:")[0]
        project.write(f"specs/{name}.yaml", f"{head}\ndtypes: [{', '.join(dtypes)}]\nplatforms: [{platform}]\n")
    opgen("generate")
    project.run_tests(platform, "exactness")
