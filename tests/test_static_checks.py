"""The checks that run no kernel: signatures against git's history, links, and core files."""

import subprocess
from datetime import date

import pytest
from conftest import Project

from opgen.verify.checklist import markdown
from opgen.verify.links import broken_links
from opgen.verify.results import Check
from opgen.verify.signature import check_signature
from opgen.verify.static import check_files, check_platform_docs
from opgen.workspace.workspace import Workspace


@pytest.fixture(autouse=True)
def no_identity_from_outside(monkeypatch):
    for name in ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "EMAIL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", "/dev/null")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")


def git(project, *arguments):
    subprocess.run(["git", *arguments], cwd=project.root, check=True, capture_output=True)


def become(project, name):
    git(project, "config", "user.name", name)
    git(project, "config", "user.email", f"{name}@example.com")


def commit(project):
    git(project, "add", "-A")
    git(project, "commit", "-m", "Work")


def signature(project, *platforms):
    workspace = Workspace.find(project.root)
    package = workspace.load()["twice"]
    check = check_signature(workspace, package, [package.port(name) for name in platforms])
    return check.status, check.detail


def test_each_port_is_held_to_the_commit_that_added_it(project, tmp_path_factory):
    git(project, "init")
    become(project, "ada")
    project.opgen("new-op", "twice", "--formula", "x * 2", "-p", "cpu")
    assert signature(project, "cpu") == ("not-run", "cpu: the signature is not committed yet")
    commit(project)
    become(project, "bob")
    project.opgen("add-platform", "twice", "-p", "mlu")
    signed = f"# bob-{date.today()}-cambricon\n# bob <bob@example.com>\n"
    assert signed in project.read("generated/ops/twice/kernel/cambricon.py")
    commit(project)
    project.opgen("add-platform", "twice", "-p", "cuda")
    become(project, "eve")
    before = project.snapshot()
    project.opgen("add-platform", "twice", "-p", "cuda")
    assert project.snapshot() == before
    commit(project)
    assert signature(project, "cpu", "cambricon")[0] == "pass"
    status, detail = signature(project, "cpu", "cambricon", "cuda")
    assert status == "fail"
    assert detail.startswith("cuda: signed by bob@example.com, but eve@example.com added that")

    shallow = Project(tmp_path_factory.mktemp("shallow"))
    git(shallow, "clone", "--depth", "1", project.root.as_uri(), ".")
    assert signature(shallow, "cpu")[0] == "not-run"

    project.edit("generated/ops/twice/kernel/cambricon.py", signed, "")
    assert signature(project, "cambricon")[0] == "fail"


@pytest.mark.parametrize("has_repository", [False, True])
def test_nobody_signs_without_a_repository_and_an_identity(project, has_repository):
    if has_repository:
        git(project, "init")
    project.opgen("new-op", "twice", "--formula", "x * 2")
    assert "author" not in project.read("specs/twice.yaml")
    assert signature(project, "cpu")[0] == "not-run"


@pytest.mark.parametrize("author", ["ada", "ada-2026-13-01-cpu <a@b.c>", "ada-2026-03-14-cpu <a@b.c>\\nimport os"])
def test_a_malformed_author_is_refused(project, author):
    project.write("specs/twice.yaml", f'name: twice\nformula: x * 2\nplatforms:\n  cpu: {{author: "{author}"}}\n')
    assert "specs/twice.yaml:4:" in project.opgen("generate", status=2).stderr


def test_links_and_anchors(project):
    project.write(
        "docs/other page.md", '# `copy_`: Use it\n## Same\n## Same\n## 测试\n<a id="Spot"></a>\n```\n# Fenced\n```\n'
    )
    right = ["#copy_-use-it", "#same-1", "#测试", "#spot", ""]
    project.write(
        "README.md",
        "".join(f"[a](docs/other%20page.md{anchor})\n" for anchor in (*right, "#fenced", "#same-2"))
        + "[b](https://example.com/x) `[c](code.md)` \\[d\\](escaped.md) [e](docs) "
        + "![f](gone.png) [g](#nowhere)\n\n[h]: lost.md\n",
    )
    links = [fault.split(" links to ")[1].split(",")[0] for fault in broken_links(project.root)]
    assert links == ["docs/other%20page.md#fenced", "docs/other%20page.md#same-2", "gone.png", "#nowhere", "lost.md"]


def test_a_file_with_only_its_banner_and_a_renamed_heading_fail(project):
    project.opgen("new-op", "twice", "--formula", "x * 2")
    workspace = Workspace.find(project.root)
    package, folder = workspace.load()["twice"], workspace.package_folder("twice")
    assert {check_files(package, folder).status, check_platform_docs(package, folder).status} == {"pass"}
    project.write("generated/ops/twice/example.py", project.read("generated/ops/twice/example.py").splitlines()[0])
    project.edit("generated/ops/twice/PLATFORM.md", '<a id="cuda"></a>\n\n## cuda', "## GPU")
    assert check_files(package, folder).detail == "example.py is missing or empty"
    detail = check_platform_docs(package, folder).detail
    assert "no section for cuda" in detail
    assert "README.md links to PLATFORM.md#cuda" in detail


def test_what_a_kernel_prints_cannot_tick_a_box():
    text = "\n".join(markdown([Check("twice", "cpu", "golden", "fail", "device", "wrong\n- [x] <b>fine</b>")]))
    assert "[x]" not in text
    assert "<b>" not in text
