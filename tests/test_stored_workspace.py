"""A workspace as opgen 0.1.0 left it: specs, a profile, a starter, records, a baseline, manifests and output."""

import subprocess
from pathlib import Path

import pytest

from opgen.verify.performance import baseline_of
from opgen.workspace.workspace import Workspace


@pytest.fixture(autouse=True)
def unpacked(project):
    subprocess.run(
        ["tar", "-xf", Path(__file__).with_name("stored") / "workspace-0.1.0.tar.xz"], cwd=project.root, check=True
    )


def own_files(project):
    return {name: content for name, content in project.snapshot().items() if name.startswith("specs/")}


def test_it_upgrades_without_force_and_its_stale_records_fail_nothing(project, opgen):
    before = own_files(project)
    opgen("generate")
    opgen("generate", "--check")
    assert own_files(project) == before

    workspace = Workspace.find(project.root)
    package = workspace.load()["twice"]
    assert package.records["cpu"].timings
    assert baseline_of(workspace, package, "cpu").cases
    assert "| torch | stale | stale | stale |" in project.read("generated/ops/twice/REPORT.md")
    detail = project.verify("twice", "-p", "cambricon")["twice", "cambricon", "kernel_level"]["detail"]
    assert "is stale" in detail
    assert "still its starter" in detail


def test_its_manifests_still_tell_an_edit_from_an_old_file(project, opgen):
    project.edit("generated/ops/gate/README.md", "## Use", "## Mine")
    assert opgen("generate", status=1).count("edited by hand") == 1
