"""What several commands share."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from opgen.spec.document import shown
from opgen.workspace.flagos import entries_to_add
from opgen.workspace.manifest import MANIFEST
from opgen.workspace.plan import Plan
from opgen.workspace.workspace import Workspace

Operators = Annotated[
    list[str] | None, typer.Argument(metavar="[OP]...", help="By default, all of them.", show_default=False)
]
Platform = Annotated[str, typer.Option("--platform", "-p", help="A platform's name or alias.", show_default=False)]
Platforms = Annotated[
    list[str] | None, typer.Option("--platform", "-p", help="Repeat it for several.", show_default=False)
]


def current_workspace() -> Workspace:
    return Workspace.find(Path.cwd())


def summarise(plan: Plan) -> str:
    """What a plan that has been carried out did to the output folder."""
    output = plan.workspace.output
    generated = [change for change in plan.changes if not change.path.is_relative_to(plan.workspace.specs)]
    counts = Counter(change.verb for change in generated if change.path.name != MANIFEST)
    lines = [f"Left {shown(path)} alone: it is not opgen's." for path in plan.skipped]
    done = ", ".join(f"{verb}d {count}" for verb, count in counts.items())
    lines.append(f"{shown(output)}: {done} files." if done else f"{shown(output)} is up to date.")
    return "\n".join([*lines, *entries_to_add(plan)])
