"""Several people in one workspace: real git merges, and commands that touch only their own operator."""

import re
import subprocess

import pytest
import yaml
from conftest import REPOSITORY

MARKER = re.compile(r"^([<=>|]){7}.*\n", re.MULTILINE)


@pytest.fixture
def git(project, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")

    def run(*arguments, check=True):
        return subprocess.run(["git", *arguments], cwd=project.root, capture_output=True, text=True, check=check).stdout

    run("init", "--initial-branch=main")
    run("config", "user.name", "you")
    run("config", "user.email", "you@example.com")
    return run


@pytest.fixture
def merge(git, opgen):
    """Run one command on each of two branches, merge them, and return the files in conflict."""

    def commit(*command):
        opgen(*command)
        git("add", "--all")
        git("commit", "--message", command[0])

    def run(ours, theirs):
        commit("new-op", "gate", "--formula", "x * sigmoid(y)", "-p", "cpu")
        git("switch", "--create", "theirs")
        commit(*theirs.split())
        git("switch", "main")
        commit(*ours.split())
        git("merge", "--no-edit", "theirs", check=False)
        return git("diff", "--name-only", "--diff-filter=U").split()

    return run


@pytest.mark.parametrize("theirs", ["new-op half --formula x/2", "add-platform gate -p cambricon"])
def test_branches_that_change_different_operators_merge_cleanly(merge, opgen, project, theirs):
    assert merge("new-op halt --formula x*0 -p ascend950", theirs) == []
    assert (project.root / "generated/ops/halt").is_dir()
    opgen("generate", "--check")


@pytest.mark.parametrize(
    ("ours", "theirs", "style"), [("cuda", "cambricon", "merge"), ("ascend910b", "ascend950", "diff3")]
)
def test_generate_settles_two_ports_of_one_operator(merge, git, opgen, project, ours, theirs, style):
    git("config", "merge.conflictStyle", style)
    conflicts = merge(f"add-platform gate -p {ours}", f"add-platform gate -p {theirs}")
    assert "generated/ops/gate/.opgen-manifest.json" in conflicts
    assert "specs/gate.yaml:8:1: this merge conflict is not settled" in opgen("generate", status=2)

    project.write("specs/gate.yaml", MARKER.sub("", project.read("specs/gate.yaml")))
    assert "Settled" in opgen("generate")

    opgen("generate", "--check")
    git("add", "--all")
    git("commit", "--no-edit")
    assert git("grep", "--files-with-matches", "^<<<<<<<", check=False) == ""


def test_settling_removes_a_port_that_was_given_up_and_spares_an_edit(merge, git, opgen, project):
    merge("add-platform gate -p cuda", "add-platform gate -p cambricon")
    git("checkout", "--ours", "specs/gate.yaml")
    kernel = "generated/ops/gate/kernel/cpu.py"
    project.write(kernel, project.read(kernel) + "# mine\n")
    assert re.findall(r"^  (\S+): ", opgen("generate", status=1), re.MULTILINE) == [kernel]

    project.edit(kernel, "# mine\n", "")
    opgen("generate")
    assert git("diff", "HEAD", "--stat") == ""
    assert not (project.root / "generated/ops/gate/kernel/cambricon.py").exists()


def test_a_command_reads_only_the_specs_that_it_names(project, opgen):
    project.write("specs/unfinished.yaml", "name: [")
    project.write("specs/Gate_2.yaml", "name: [")
    opgen("new-op", "gate", "--formula", "2 * x", "-p", "cpu")
    opgen("add-platform", "gate", "-p", "cuda")
    opgen("generate", "gate", "--check")

    assert "unfinished.yaml" in opgen("generate", status=2)
    assert "differ too little" in opgen("new-op", "gate2", "--formula", "2 * x", status=2)


def listed(project, name):
    return yaml.safe_load(project.read(f"specs/{name}.yaml"))["platforms"]


def test_a_copy_from_the_catalogue_brings_only_the_platforms_asked_for(project, opgen):
    names = [path.stem for path in (REPOSITORY / "specs").glob("*.yaml")]
    opgen("new-op", "attention", "--like", "sdpa", "-p", "ascend910b")
    opgen("new-op", "norm", "--like", "rms_norm")
    opgen("add-platform", *names, "-p", "cambricon")

    assert [list(listed(project, name)) for name in names] == [["cambricon"]] * len(names)
    assert listed(project, "embedding") == {"cambricon": {"kernel": "delegate"}}
    assert [path.name for path in (project.root / "specs/sdpa_math").iterdir()] == ["reference.py"]
    assert list(listed(project, "norm")) == ["cpu", "cuda"]
    assert list(listed(project, "attention")) == ["ascend910b"]

    opgen("add-platform", "embedding", "sdpa", "-p", "p800", "-p", "ascend910b")
    assert listed(project, "embedding")["p800-kunlunxin"] == {"kernel": "delegate"}
    assert listed(project, "sdpa")["ascend910b"]["kernel"] == "triton"
    assert "starter" not in opgen("list")
