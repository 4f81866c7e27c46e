"""No edit is ever lost: not by a regeneration, an error, a kill or two runs at once."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import REPOSITORY, Project
from jinja2 import Template, UndefinedError

NEW_OP = ("new-op", "gate", "--formula", "x * sigmoid(y)", "--platform", "cpu", "--platform", "cambricon")
SPEC = "specs/gate.yaml"
PACKAGE = "generated/ops/gate"
KERNEL = f"{PACKAGE}/kernel/cambricon.py"
PLATFORMS = ["cpu", "cuda", "p800-kunlunxin", "cambricon", "ascend910b", "ascend910_93", "ascend950"]


@pytest.fixture(autouse=True)
def gate(opgen):
    opgen(*NEW_OP)


def edit_by_hand(project, name=KERNEL):
    project.write(name, project.read(name) + "# mine\n")


def test_the_same_command_again_touches_no_file(project, opgen):
    def stamps():
        return {name: (project.root / name).stat().st_mtime_ns for name in project.snapshot()}

    before = stamps()
    for command in (NEW_OP, ("add-platform", "gate", "-p", "mlu"), ("generate",), ("generate", "--check")):
        opgen(*command)
    assert stamps() == before


def test_new_op_never_replaces_another_spec(project, opgen):
    before = project.snapshot()
    assert SPEC in opgen("new-op", "gate", "--formula", "x + y", status=2)
    assert project.snapshot() == before


def test_output_is_a_function_of_the_specs_alone(project, tmp_path_factory):
    elsewhere = Project(tmp_path_factory.mktemp("else where"))
    elsewhere.write(SPEC, project.read(SPEC))
    home, temporary = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("temporary")
    variables = {"HOME": home, "XDG_CACHE_HOME": home, "TMPDIR": temporary, "PYTHONHASHSEED": 7, "TZ": "Asia/Shanghai"}
    elsewhere.opgen("generate", environment={name: str(value) for name, value in variables.items()})
    assert elsewhere.snapshot() == project.snapshot()
    assert [*home.iterdir(), *temporary.iterdir()] == []


def test_generating_imports_no_heavy_package(project):
    result = project.opgen("add-platform", "embedding", "-p", "ascend950", environment={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert "jinja2" in imported
    assert not imported & {"torch", "torchgen", "triton", "numpy", "cookiecutter", "rich"}


@pytest.mark.parametrize("operator", ["gate", "embedding"])
def test_a_new_platform_leaves_the_other_kernels_byte_identical(project, opgen, operator):
    kernels = {}
    for platform in PLATFORMS:
        opgen("add-platform", operator, "--platform", platform)
        found = project.snapshot()
        assert {name: found.get(name) for name in kernels} == kernels
        kernels = {
            name: content
            for name, content in found.items()
            if f"/{operator}/kernel/" in name or f"/{operator}/ascendc/op_kernel/" in name
            if not name.endswith(("/platform.py", "/CMakeLists.txt"))  # these list the platforms
        }
        assert f"generated/ops/{operator}/kernel/{platform.replace('-', '_')}.py" in kernels


@pytest.mark.parametrize("command", [("generate",), ("add-platform", "gate", "-p", "cuda"), NEW_OP])
def test_edits_stop_the_run_before_any_write_and_are_all_listed(project, opgen, command):
    edited = [KERNEL, f"{PACKAGE}/README.md", "generated/opgen_runtime/target.py"]
    for name in edited:
        edit_by_hand(project, name)
    project.edit(SPEC, "formula:", "summary: Changed.\nformula:")
    before = project.snapshot()
    report = opgen(*command, status=1)
    assert all(name in report for name in edited)
    assert "--force" in report
    assert project.snapshot() == before


def test_a_strangers_file_in_the_way_stops_even_the_spec(project, opgen):
    project.write("generated/ops/other/register.py", "mine = 1\n")
    before = project.snapshot()
    assert "ops/other/register.py" in opgen("new-op", "other", "--formula", "2 * x", status=1)
    assert project.snapshot() == before


def test_someone_elses_index_and_neighbours_are_left_alone(project, opgen):
    names = ["__init__.py", "README.md", "test_packaging.py", "theirs/kernel.py"]
    (project.root / "generated").rename(project.root / "earlier")
    for name in names:
        project.write(f"generated/ops/{name}", "# theirs\n")
    opgen("generate")
    opgen("generate", "--force")
    opgen("generate", "--check")
    assert [project.read(f"generated/ops/{name}") for name in names] == ["# theirs\n"] * len(names)


def test_force_backs_an_edit_up_first(project, opgen):
    original = project.read(KERNEL)
    edit_by_hand(project)
    opgen("generate", "--force")
    assert project.read(KERNEL) == original
    assert (original + "# mine\n").encode() in project.snapshot().values()


def test_check_and_dry_run_show_drift_and_write_nothing(project, opgen):
    project.edit(SPEC, "formula:", "summary: Changed.\nformula:")
    (project.root / KERNEL).unlink()
    before = project.snapshot()
    assert KERNEL in opgen("generate", "--check", status=1)
    assert '+"""Changed."""' in opgen("generate", "--dry-run")
    assert project.snapshot() == before


def test_files_that_a_spec_no_longer_yields_go_only_if_unedited(project, opgen):
    original = project.read(KERNEL)
    edit_by_hand(project)
    project.edit(SPEC, "  cambricon:\n", "")
    before = project.snapshot()
    assert KERNEL in opgen("generate", status=1)
    assert project.snapshot() == before
    project.write(KERNEL, original)
    opgen("generate")
    assert not [name for name in project.snapshot() if name.startswith(PACKAGE) and "cambricon" in name]


def test_renaming_an_operator_keeps_edits_and_the_users_own_files(project, opgen):
    original = project.read(KERNEL)
    project.write(f"{PACKAGE}/reports/mine.txt", "figures\n")
    edit_by_hand(project)
    project.write("specs/door.yaml", project.read(SPEC).replace("gate", "door"))
    (project.root / SPEC).unlink()
    assert KERNEL in opgen("generate", status=1)
    project.write(KERNEL, original)
    opgen("generate")
    assert [name for name in project.snapshot() if name.startswith(PACKAGE)] == [f"{PACKAGE}/reports/mine.txt"]


def test_crlf_line_ends_are_no_edit(project, opgen):
    for name, content in project.snapshot().items():
        (project.root / name).write_bytes(content.replace(b"\n", b"\r\n"))
    opgen("generate", "--check")
    opgen("add-platform", "gate", "-p", "cuda")
    assert "cuda" in project.read(f"{PACKAGE}/PLATFORM.md")


def test_a_broken_manifest_vouches_for_no_edit_and_is_mended(project, opgen):
    before, original = project.snapshot(), project.read(KERNEL)
    project.write(f"{PACKAGE}/.opgen-manifest.json", "<<<<<<< HEAD\n")
    edit_by_hand(project)
    opgen("generate", status=1)
    project.write(KERNEL, original)
    opgen("generate")
    assert project.snapshot() == before


@pytest.mark.parametrize("name", [KERNEL, f"{PACKAGE}/script", "generated"])
def test_nothing_is_written_through_a_link_out_of_the_workspace(project, opgen, tmp_path_factory, name):
    outside = Project(tmp_path_factory.mktemp("outside"))
    (project.root / name).symlink_to((project.root / name).rename(outside.root / "moved"))
    project.edit(SPEC, "[float16, ", "[")
    before = outside.snapshot()
    assert name in opgen("generate", "--force", status=1)
    assert outside.snapshot() == before


def test_an_undefined_template_variable_changes_nothing(project, opgen, monkeypatch):
    render = Template.render

    def render_wrongly(template, *arguments, **context):
        broken = template.environment.from_string("{{ no_such_variable }}")
        return render(broken if "README" in template.name else template, *arguments, **context)

    before = project.snapshot()
    monkeypatch.setattr(Template, "render", render_wrongly)
    with pytest.raises(UndefinedError):
        opgen("add-platform", "gate", "-p", "cuda")
    assert project.snapshot() == before


def test_a_full_disk_changes_nothing(project, opgen, monkeypatch):
    write, room = Path.write_bytes, iter(range(20))

    def write_until_full(path, content):
        if next(room, None) is None:
            write(path, content[:10])
            raise OSError(28, "No space left on device")
        return write(path, content)

    before = sorted(project.root.rglob("*")), project.snapshot()
    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    assert "No space left" in opgen("add-platform", "embedding", "-p", "ascend950", status=1)
    assert (sorted(project.root.rglob("*")), project.snapshot()) == before


# Runs opgen, and kills it just before the nth time that it makes, renames or removes anything in the workspace.
KILLED = """
import os, signal, sys
from opgen.cli import main

left = int(sys.argv.pop(1))

def count(event, arguments):
    global left
    changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") or (event == "open" and arguments[1] == "w")
    if changes and str(arguments[0]).startswith(os.getcwd()) and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
main()
"""


@pytest.mark.parametrize(
    ("command", "spec", "step"),
    [
        (("add-platform", "embedding", "-p", "ascend950"), None, 29),
        (("generate",), "name: gate\nformula: x + y\nplatforms: [cpu]\n", 7),
    ],
    ids=["creating", "changing and removing"],
)
def test_a_kill_leaves_whole_files_and_a_rerun_finishes(
    project, opgen, tmp_path_factory, monkeypatch, command, spec, step
):
    if spec:
        project.write(SPEC, spec)
    old = project.snapshot()
    opgen(*command)
    new = project.snapshot()
    for steps in range(2, 1000, step):
        victim = Project(tmp_path_factory.mktemp("killed"))
        for name, content in old.items():
            (victim.root / name).parent.mkdir(parents=True, exist_ok=True)
            (victim.root / name).write_bytes(content)
        environment = {**os.environ, "PYTHONPATH": str(REPOSITORY)}
        run = subprocess.run([sys.executable, "-c", KILLED, str(steps), *command], cwd=victim.root, env=environment)
        if run.returncode == 0:
            break
        assert run.returncode == -signal.SIGKILL
        left = victim.snapshot()
        assert all(left.get(name) in (old.get(name), new.get(name)) for name in {*old, *new})
        monkeypatch.chdir(victim.root)
        opgen(*command)
        assert victim.snapshot() == new
    assert steps > 2 * step


def test_runs_at_once_take_turns(project, opgen):
    platforms = ["cuda", "p800-kunlunxin", "ascend950"]
    with ThreadPoolExecutor(len(platforms)) as pool:
        list(pool.map(lambda platform: project.opgen("add-platform", "gate", "-p", platform), platforms))
    assert all(platform in project.read(SPEC) for platform in platforms)
    opgen("generate", "--check")
