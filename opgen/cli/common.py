"""What several commands share."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from opgen.backends.package import Port
from opgen.cli.completion import any_platform, own_operator
from opgen.spec.document import shown
from opgen.workspace.flagos import entries_to_add
from opgen.workspace.manifest import MANIFEST
from opgen.workspace.plan import MERGED, Change, Plan
from opgen.workspace.workspace import SpecSource, Track, Workspace
from opgen.workspace.writer import write

Operators = Annotated[
    list[str] | None,
    typer.Argument(metavar="OP", help="By default, all of them.", show_default=False, autocompletion=own_operator),
]
Platform = Annotated[
    str,
    typer.Option(
        "--platform", "-p", help="A platform's name or alias.", show_default=False, autocompletion=any_platform
    ),
]
PlatformArgument = Annotated[
    str, typer.Argument(help="A platform's name or alias.", show_default=False, autocompletion=any_platform)
]
Platforms = Annotated[
    list[str] | None,
    typer.Option("--platform", "-p", help="Repeat it for several.", show_default=False, autocompletion=any_platform),
]

_MANY_OPERATORS = 30
_MANY_FILES = 2000


def current_workspace() -> Workspace:
    return Workspace.find(Path.cwd())


def progress(description: str, least: int = _MANY_OPERATORS) -> Track:
    """A bar on a terminal, for a loop that is long enough to wait for."""

    def track(items: Collection[Any]) -> Iterable[Any]:
        if len(items) < least or not sys.stderr.isatty():
            return items
        from rich.console import Console
        from rich.progress import track

        return track(items, description, console=Console(stderr=True), transient=True)

    return track


def carry_out(plan: Plan, force: bool = False) -> None:
    if backups := write(plan, force, progress("Writing", _MANY_FILES)):
        if merged := sum(change.conflict == MERGED for change in plan.conflicts):
            print(f"Settled {merged} files that a merge had left; `git add {shown(plan.workspace.output)}` tells git.")
        print(f"The files that were in the way are in {shown(backups)}.")


def commit(workspace: Workspace, drafts: Sequence[SpecSource]) -> Plan:
    """Write the drafts and all that they yield, or nothing."""
    plan = Plan(workspace)
    for draft in drafts:
        plan.add_draft(draft)
    plan.add_generated(workspace.packages(drafts, progress("Rendering")))
    carry_out(plan)
    return plan


def kernel_choice(port: Port) -> str:
    others = f" (or: {', '.join(port.alternatives)})" if port.alternatives else ""
    reason = f"; not Ascend C, since {port.obstacle}" if port.obstacle else ""
    return f"{port.name}: {port.kind} kernel{others}{reason}"


def summarise(plan: Plan) -> str:
    """What a plan that has been carried out did to the output folder."""
    output = plan.workspace.output
    generated = [change for change in plan.changes if not change.path.is_relative_to(plan.workspace.specs)]
    lines = [f"Left {shown(path)} alone: it is not opgen's." for path in plan.skipped]
    lines += [f"{plan.version_note}."] if plan.version_note else []
    done = what_changed(generated)
    lines.append(f"{shown(output)}: {done}." if done else f"{shown(output)} is up to date.")
    return "\n".join([*lines, *entries_to_add(plan)])


def what_changed(changes: Iterable[Change]) -> str:
    """As `created 3, updated 1 files`, or nothing."""
    counts = Counter(change.verb for change in changes if change.path.name != MANIFEST)
    done = ", ".join(f"{verb}d {count}" for verb, count in counts.items())
    return done and f"{done} {'file' if counts.total() == 1 else 'files'}"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
