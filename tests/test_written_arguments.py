"""Operators that change their arguments, and the other calls that a formula allows, inside torch."""

import pytest
import wider_operators


@pytest.fixture(scope="module")
def workspace(shared_project):
    return wider_operators.generate(shared_project, "cpu", "cambricon")


@pytest.mark.parametrize(
    ("platform", "topic"), [("cpu", "written_arguments"), ("cpu", "wider_calls"), ("cpu", "sharded_writes")]
)
def test_behaviour(workspace, platform, topic):
    workspace.run_tests(platform, topic)
