"""The manual is true: its commands run, its links lead somewhere, and its references are whole."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import typer.main
from conftest import REPOSITORY
from markdown_it import MarkdownIt

from opgen.cli import app
from opgen.frontend import library
from opgen.frontend.prelude import PRELUDE
from opgen.spec.base import keys, model_at
from opgen.spec.model import Spec
from opgen.spec.profile import Profile
from opgen.workspace.settings import Settings

PAGES = [path.relative_to(REPOSITORY).as_posix() for glob in ("*.md", "docs/*.md") for path in REPOSITORY.glob(glob)]
INSTALLING = re.compile(r"^(git clone|pip|make|python3? -m (venv|pip)|source|\.|cd opgen)(\s.*)?$", re.MULTILINE)
COMMANDS = typer.main.get_command(app).commands
every_page = pytest.mark.parametrize("page", sorted(PAGES))


def text_of(page):
    return (REPOSITORY / page).read_text("utf-8")


def tokens(page, *kinds):
    blocks = MarkdownIt().enable("table").parse(text_of(page))
    return [token for block in blocks for token in (block, *(block.children or ())) if token.type in kinds]


@pytest.fixture(scope="module")
def shell_environment(tmp_path_factory):
    """`opgen` and `python` are this checkout's, and git knows who commits."""
    folder = tmp_path_factory.mktemp("bin")
    for name, arguments in {"opgen": "-m opgen", "python": ""}.items():
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (folder / name).chmod(0o755)
    (folder / "gitconfig").write_text("[user]\nname = you\nemail = you@example.com\n")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
        "PATH": f"{folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(REPOSITORY),
        "GIT_CONFIG_GLOBAL": str(folder / "gitconfig"),
        "OMP_NUM_THREADS": "1",
    }


@every_page
def test_commands_run(page, project, shell_environment):
    """In order and in one folder: a fence with a title is written to that file, and an `sh` fence is run."""
    for fence in tokens(page, "fence"):
        if title := re.search(r'title="(.+?)"', fence.info):
            project.write(title[1], fence.content)
        elif fence.info == "sh":
            script = INSTALLING.sub("", fence.content) if page.startswith("README") else fence.content
            result = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", script],
                cwd=project.root,
                env=shell_environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                check=False,
            )
            assert result.returncode == 0, f"{page}:{fence.map[0] + 1}\n{result.stdout}\n{result.stderr}"


@every_page
def test_commands_that_are_only_quoted_exist_with_their_options(page):
    lines = [line for token in tokens(page, "fence", "code_inline") for line in token.content.splitlines()]
    for name, rest in re.findall(r"^(?:\$ )?opgen ([a-z][a-z-]+)\b([^#&\n]*)", "\n".join(lines), re.MULTILINE):
        options = {option for parameter in COMMANDS[name].params for option in parameter.opts}
        assert name == "simulate" or set(re.findall(r"(?<!\w)--[a-z-]+", rest)) <= {*options, "--help"}, name + rest


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    for link in tokens(page, "link_open"):
        path, _, anchor = link.attrs["href"].partition("#")
        if "://" not in path:
            target = (REPOSITORY / page).parent / path if path else REPOSITORY / page
            assert target.exists(), path
            headings = re.findall(r"^#+ (.+)", text_of(target), re.MULTILINE) if anchor else ()
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def all_keys(model):
    inner = {model_at(model, (name,)) for name in model.model_fields} - {model}
    return {*keys(model), *(key for other in inner for key in all_keys(other))}


@pytest.mark.parametrize(
    ("page", "words"),
    [
        ("docs/specs.md", all_keys(Spec)),
        ("docs/platforms.md", all_keys(Profile) | {path.stem for path in REPOSITORY.glob("specs/platforms/*")}),
        ("docs/formulas.md", {*library.FUNCTIONS, *library.METHODS, *re.findall(r"def ([a-z]\w*)", PRELUDE)}),
        ("docs/formulas.md", {path.stem for path in REPOSITORY.glob("specs/library/*.yaml")}),
        ("docs/workspaces.md", {*keys(Settings), *COMMANDS}),
    ],
)
def test_a_reference_leaves_nothing_out(page, words):
    named = {word for token in tokens(page, "code_inline") for word in re.findall(r"[\w-]+", token.content)}

    assert words - named == set()


@pytest.mark.parametrize(
    ("page", "name"),
    [("README.md", "rope_cached"), ("README.zh.md", "rope_cached"), ("docs/architecture.md", "normalise")],
)
def test_what_is_quoted_of_a_kernel_is_what_opgen_prints(project, opgen, page, name):
    """`...` stands for the rest of an expression."""
    fences = tokens(page, "fence")
    if spec := next((fence.content for fence in fences if fence.info.startswith("yaml")), None):
        project.write(f"specs/{name}.yaml", spec)
        opgen("generate")
    else:
        opgen(*shlex.split(next(fence for fence in fences if fence.info == "sh").content.splitlines()[0])[1:])
    printed = project.read(f"generated/ops/{name}/kernel/triton_level.py") + opgen("explain", name, "-p", "mlu", "--ir")

    quoted = [fence.content for fence in fences if fence.info == "python" or fence.content.startswith("for ")]
    assert quoted
    for line in "".join(quoted).splitlines():
        assert re.search(f" {re.escape(line.strip()).replace(re.escape('...'), '.+')}$", printed, re.MULTILINE), line
