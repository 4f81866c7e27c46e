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


# How that release's starters began, by the name that is gone.
STARTERS = {
    "opgen_runtime.launch.formula.Kernels": "from opgen_runtime.launch.formula import Kernels\n",
    "opgen_runtime.recipes.formula.widen": "from opgen_runtime.recipes.formula import widen\n",
    "opgen_runtime.recipes.gather.dense_gradient": "from opgen_runtime.recipes import gather\ngather.dense_gradient\n",
    "RECIPE.run": "from ..definition import RECIPE\nRECIPE.run\n",
}


@pytest.mark.parametrize("name", STARTERS)
def test_a_kernel_that_needs_its_runtime_is_refused_at_the_import_with_the_way_out(project, opgen, name):
    path = project.write("specs/twice/cambricon.py", f"import torch\n{STARTERS[name]}def forward(target, x): ...\n")
    before = project.snapshot()

    message = opgen("generate", status=2)
    assert message.startswith(f"specs/twice/cambricon.py:2:1: this release's runtime has no `{name}`")
    assert "rename it to cambricon.py.old" in message
    assert project.snapshot() == before

    path.rename(path.with_suffix(".py.old"))
    opgen("generate")
    assert path.exists() and own_files(project)["specs/twice/cambricon.py.old"] == before["specs/twice/cambricon.py"]


def test_a_kernel_on_the_documented_interface_works_unchanged(project, opgen):
    kernel = """
        import opgen_runtime
        from opgen_runtime import Unsupported

        try:
            from opgen_runtime.launch.formula import Kernels
        except ImportError:
            Kernels = None

        def forward(target, x):
            target.require(x)
            if not (isinstance(target, opgen_runtime.Target) and target.tiling.block and target.tiling.programs):
                raise Unsupported("no tiles")
            return x + x
    """
    project.write("specs/twice/cambricon.py", kernel)
    opgen("generate")

    script = "import torch; from ops.twice import twice; assert twice(torch.ones(3).to('mlu')).tolist() == [2] * 3"
    project.simulate("cambricon", script)
