"""`init`."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from opgen.cli.common import carry_out, commit, summarise
from opgen.errors import InputError, as_input_error
from opgen.naming import check_namespace, check_package_name
from opgen.spec.document import shown
from opgen.spec.values import one_of
from opgen.translation import LANGUAGES
from opgen.workspace.catalogue import with_schema_line
from opgen.workspace.plan import Plan
from opgen.workspace.settings import Settings, read_settings
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files
from opgen.workspace.writer import locked


def init(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="By default, this folder.", show_default=False)
    ] = Path(),
    template: Annotated[str | None, typer.Option(help="Your own cookiecutter template: a folder or a git URL.")] = None,
    run_hooks: Annotated[bool, typer.Option("--run-hooks", help="Run that template's hooks and extensions.")] = False,
    package: Annotated[str | None, typer.Option(help="The operators' import name; by default the folder's.")] = None,
    language: Annotated[str, typer.Option(help="Of the documents: en or zh.")] = "en",
) -> None:
    """Make a workspace: settings, a first operator, CI and a pull-request checklist. No file is overwritten."""
    from opgen.workspace.scaffold import installed_from, own_scaffold, rendered_scaffold

    root = folder.resolve()
    with as_input_error():
        language = one_of("language", LANGUAGES, language)
        package = _package(_workspace(root), package)
    if template is None:
        scaffold = own_scaffold(root, package, language)
    else:
        scaffold = rendered_scaffold(template, root, package, language, run_hooks, ask=sys.stdin.isatty())
    root.mkdir(parents=True, exist_ok=True)
    with locked(before := _workspace(root)):
        is_new = not yaml_files(before.specs)
        starters = {
            name: text for name, text in scaffold.files.items() if template is None and name.startswith("specs/")
        }
        _write_missing(before, {name: text for name, text in scaffold.files.items() if name not in starters})
        if is_new:
            _generate(_workspace(root), starters)
    if read_settings(root) is None:
        print(f"Add a `[tool.opgen]` table to {shown(root / 'pyproject.toml')}, so that subfolders find the workspace.")
    if scaffold.has_hooks and not run_hooks:
        print("The template's hooks were not run; --run-hooks runs them.")
    if template is None and not installed_from():
        print("The CI workflow needs the repository variable OPGEN_SOURCE: the git URL or wheel to install opgen from.")
    print("Next: " + ("" if root == Path.cwd() else f"cd {shlex.quote(str(folder))} && ") + "opgen verify")


def _workspace(root: Path) -> Workspace:
    """Even inside another workspace, this folder is one of its own."""
    return Workspace(root, read_settings(root) or Settings())


def _package(workspace: Workspace, wanted: str | None) -> str:
    """Only a folder with no operators yet takes its own name, since programs may import those that are there."""
    from opgen.workspace.scaffold import package_for

    settings, current = workspace.root / "pyproject.toml", workspace.settings.package
    if wanted is None:
        return current if settings.exists() or yaml_files(workspace.specs) else package_for(workspace.root)
    if settings.exists() and wanted != current:
        raise InputError(f'init keeps your {shown(settings)}; set `package = "{wanted}"` in its `[tool.opgen]`')
    return check_namespace(check_package_name(wanted))


def _write_missing(workspace: Workspace, files: Mapping[str, bytes]) -> None:
    kept = [name for name in files if os.path.lexists(workspace.root / name)]
    plan = Plan(workspace)
    for name, content in files.items():
        if name not in kept:
            plan.add_user_file(workspace.root / name, content)
    carry_out(plan)
    for name in files:
        print(f"Kept your {shown(workspace.root / name)}" if name in kept else f"Wrote {shown(workspace.root / name)}")


def _generate(workspace: Workspace, starters: Mapping[str, bytes]) -> None:
    """The settings that are now on disk say where the first specs go."""
    drafts = [SpecSource.read(path) for path in yaml_files(workspace.specs).values()] or [
        SpecSource(workspace.specs / Path(name).name, with_schema_line(workspace, content.decode()), {})
        for name, content in starters.items()
    ]
    if drafts:
        plan = commit(workspace, drafts)
        print(*(f"Wrote {shown(draft.path)}" for draft in drafts if starters), summarise(plan), sep="\n")
