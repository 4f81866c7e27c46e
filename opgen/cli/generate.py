"""`generate`."""

import difflib
import sys
from typing import Annotated

import typer

from opgen.cli.common import Operators, current_workspace, summarise
from opgen.errors import BlockedError, InputError
from opgen.spec.document import shown
from opgen.workspace import writer
from opgen.workspace.plan import Change, Plan, plan_generation
from opgen.workspace.workspace import normalised, select


def generate(
    operators: Operators = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit 1 if anything would change.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing, and show the diff.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edited files, after backing them up.")] = False,
) -> None:
    """Render the specs into the output folder."""
    workspace = current_workspace()
    with writer.locked(workspace):
        everything = workspace.load()
        if not everything and not (workspace.specs.is_dir() and workspace.output.is_dir()):
            raise InputError(f"there are no specs in {shown(workspace.specs)}; start one with `opgen new-op`")
        plan = plan_generation(Plan(workspace), everything, select(everything, operators or ()), prune=not operators)
        if dry_run:
            sys.stdout.writelines(line for change in plan.changes for line in _diff(change))
        if check:
            _check(plan)
        elif dry_run:
            writer.check(plan, force)
        else:
            if backups := writer.write(plan, force):
                print(f"The files that were in the way are in {shown(backups)}.")
            print(summarise(plan))


def _check(plan: Plan) -> None:
    drifted = {change.path: change.conflict or f"would be {change.verb}d" for change in plan.changes} | plan.obstacles
    if drifted:
        lines = [f"  {shown(path)}: {reason}" for path, reason in drifted.items()]
        raise BlockedError("\n".join(["These are not what the specs yield; run `opgen generate`:", *lines]))
    print(summarise(plan))


def _diff(change: Change) -> list[str]:
    before = normalised(change.path.read_text("utf-8", errors="replace")) if change.existed else ""
    old, new = (text.splitlines(keepends=True) for text in (before, change.text or ""))
    return list(difflib.unified_diff(old, new, shown(change.path), shown(change.path)))
