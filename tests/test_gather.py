"""The shipped embedding beside torch's own. The tests themselves are in simulated/gather.py."""

import pytest


@pytest.mark.parametrize("platform", ["cpu", "p800-kunlunxin", "cuda"], ids=["torch", "delegate", "triton"])
def test_embedding_is_native_embedding(project, opgen, platform):
    opgen("add-platform", "embedding", "--platform", platform)
    project.run_tests(platform, "gather")
