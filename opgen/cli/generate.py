"""`generate`."""

import difflib
import sys
from typing import Annotated

import typer

from opgen.cli.common import Operators, carry_out, current_workspace, progress, summarise
from opgen.errors import BlockedError
from opgen.spec.document import normalised, shown
from opgen.workspace import writer
from opgen.workspace.plan import Change, Plan
from opgen.workspace.workspace import yaml_files


def generate(
    operators: Operators = None,
    check: Annotated[bool, typer.Option("--check", help="Write nothing, and exit 1 if anything would change.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing, and show the diff.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite edited files, after backing them up.")] = False,
) -> None:
    """Render the specs into the output folder."""
    workspace = current_workspace()
    with writer.locked(workspace):
        if not yaml_files(workspace.specs) and not (workspace.specs.is_dir() and workspace.output.is_dir()):
            raise workspace.no_specs_error()
        plan, specs = Plan(workspace), workspace.spec_files(operators or ())
        plan.add_generated(workspace.packages(specs, progress("Rendering")), are_all=not operators)
        if dry_run:
            sys.stdout.writelines(line for change in plan.changes for line in _diff(plan, change))
        if check:
            _check(plan)
        elif dry_run:
            writer.check(plan, force)
        else:
            carry_out(plan, force)
            print(summarise(plan))


def _check(plan: Plan) -> None:
    drifted = {change.path: change.conflict or f"would be {change.verb}d" for change in plan.changes} | plan.obstacles
    if drifted:
        lines = [f"  {shown(path)}: {reason}" for path, reason in drifted.items()]
        cause = [f"{plan.version_note}: generate again, or use that version."] if plan.version_note else []
        raise BlockedError("\n".join(["These are not what the specs yield; run `opgen generate`:", *lines, *cause]))
    print(summarise(plan))


def _diff(plan: Plan, change: Change) -> list[str]:
    contents = (change.path.read_bytes() if change.existed else b"", plan.content(change))
    old, new = (normalised(content.decode(errors="replace")).splitlines(keepends=True) for content in contents)
    return list(difflib.unified_diff(old, new, shown(change.path), shown(change.path)))
