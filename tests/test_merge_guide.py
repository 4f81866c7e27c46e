"""The commands in a package's MERGE.md can be pasted as they are."""

import re

import pytest
from conftest import REPOSITORY

SHIPPED = [path.stem for path in (REPOSITORY / "specs/platforms").glob("*.yaml")]


@pytest.mark.parametrize("platforms", [["cpu", "ascend950"], SHIPPED], ids=["some", "all"])
def test_its_commands_add_a_platform_and_name_real_socs(project, opgen, platforms):
    opgen("new-op", "twice", "--formula", "2 * x", *(f"--platform={name}" for name in platforms))
    guide = project.read("generated/ops/twice/MERGE.md")
    assert set(re.findall(r"--soc=(\w+)", guide)) <= set(platforms)
    assert "twice --platform ascend950 --require device" in guide

    printed = [opgen(*words.split()) for words in re.findall(r"^opgen (\w+-platform .*)", guide, re.MULTILINE)]
    assert "now lists" in printed[-1]
