"""Each workspace that `init` makes has an import name of its own, so several can be installed together."""

import sys

import pytest
from test_install import install, run

KERNEL = """
    import opgen_runtime

    def forward(target, x):
        if x.dim() > 4:
            raise opgen_runtime.Unsupported("too many dimensions")
        return {factor} * x
"""
BOTH = """if True:
    import pytest, torch
    import team_a.embedding, team_a.gate, team_b.embedding, team_b.gate, team_b_runtime

    x = torch.ones(1)
    assert (team_a.gate.gate(x).item(), team_b.gate.gate(x).item()) == (2, 3)
    assert (torch.ops.team_a.gate(x).item(), torch.ops.team_b.gate(x).item()) == (2, 3)
    with pytest.raises(team_b_runtime.Unsupported):
        team_b.gate.gate(x.view(1, 1, 1, 1, 1))

    # The later override replaces the earlier one, and still finds the native kernel when that is closed.
    first, second = team_a.embedding.register_a1("CPU"), team_b.embedding.register_a1("CPU", counter := {})
    first.close()
    for dtype in (torch.float32, torch.complex64):
        assert torch.embedding(torch.ones(2, 1, dtype=dtype), torch.tensor([1])).item() == 1
    assert counter == {"n": 1, "fallback": 1}
"""


def test_two_workspaces_work_in_one_process_and_either_can_be_removed(project, opgen, monkeypatch):
    for folder, factor in (("team-a", 2), ("team-b", 3)):
        opgen("init", project.root / folder)
        monkeypatch.chdir(project.root / folder)
        spec = f"name: gate\nformula: {factor} * x\nplatforms: {{cpu: {{kernel: custom}}}}\n"
        project.write(f"{folder}/specs/gate.yaml", spec)
        project.write(f"{folder}/specs/gate/cpu.py", KERNEL.format(factor=factor))
        opgen("add-platform", "embedding", "--platform", "cpu")
        opgen("generate")
        python = install(project.root / folder, project.root / "users") / "python"
    assert "from team_b.gate import gate" in project.read("team-b/generated/team_b/gate/README.md")

    run(python, "-c", BOTH, cwd=python.parent)
    run(sys.executable, "-m", "pip", "--python", python, "uninstall", "--yes", "team-b", cwd=python.parent)
    alone = "import torch; from team_a.gate import gate; assert gate(torch.ones(1)).item() == 2"
    run(python, "-c", alone, cwd=python.parent)


def test_verify_points_into_the_kernel_of_a_named_package(project, opgen):
    opgen("init", "--package", "mine")
    spec = "name: gate\nformula: 2 * x\ndtypes: [float32]\nplatforms: {cpu: {kernel: custom}}\n"
    project.write("specs/gate.yaml", spec)
    project.write("specs/gate/cpu.py", "def forward(target, x):\n    return 1 / 0\n")
    opgen("generate")

    detail = project.verify("gate", status=1)["gate", "cpu", "kernel_level"]["detail"]

    assert "ZeroDivisionError" in detail and "specs/gate/cpu.py:2" in detail


@pytest.mark.parametrize(
    ("folder", "package"),
    [
        ("Team Ops.v2", "team_ops_v2"),
        ("3d", "my_3d"),
        ("ops", "my_ops"),
        ("torch", "my_torch"),
        ("json", "my_json"),
        ("transformers", "my_transformers"),
        ("算子", "operators_31d8"),
    ],
)
def test_the_name_comes_from_the_folder_and_hides_no_module(project, opgen, folder, package):
    opgen("init", folder)

    assert sorted(path.name for path in (project.root / folder / "generated").iterdir()) == [
        package,
        f"{package}_runtime",
    ]
    assert f'name = "{package.replace("_", "-")}"' in project.read(f"{folder}/pyproject.toml")


@pytest.mark.parametrize("name", ["my-ops", "torch", "os", "aten", ""])
def test_a_bad_name_is_refused_before_any_write(project, opgen, name):
    assert "cannot name" in opgen("init", "--package", name, status=2)
    assert project.snapshot() == {}


def test_operators_that_are_there_keep_their_name_through_init(project, opgen):
    opgen("new-op", "gate", "--formula", "2 * x", "--platform", "cpu")
    before = project.snapshot()

    opgen("init")

    assert before.items() <= project.snapshot().items()
    assert "up to date" in opgen("generate", "--check")
    assert 'set `package = "other"`' in opgen("init", "--package", "other", status=2)


def test_renaming_the_package_moves_its_files_and_loses_no_edit(project, opgen):
    opgen("init", "--package", "ops")
    before = project.snapshot()
    project.edit("pyproject.toml", 'package = "ops"', 'package = "mine"')
    project.edit("generated/ops/example_gate/reference.py", "import torch", "import torch  # edited")
    assert "edited by hand" in opgen("generate", status=1)
    project.edit("generated/ops/example_gate/reference.py", "  # edited", "")

    opgen("generate")
    assert sorted(path.name for path in (project.root / "generated").iterdir()) == ["mine", "mine_runtime"]

    project.edit("pyproject.toml", 'package = "mine"', 'package = "ops"')
    opgen("generate")
    assert project.snapshot() == before
