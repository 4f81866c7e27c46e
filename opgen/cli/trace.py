"""`trace`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from opgen.cli.common import PlatformArgument, commit, current_workspace, print_table, summarise
from opgen.errors import BlockedError, InputError
from opgen.spec.document import shown
from opgen.workspace.workspace import Workspace
from opgen.workspace.writer import locked

if TYPE_CHECKING:
    from opgen.tracing.census import Tally
    from opgen.tracing.run import TracedRun


def trace(
    platform: PlatformArgument,
    script: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARG]...", show_default=False)],
    add: Annotated[bool, typer.Option("--add", help="Write the missing specs, and generate them.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON; all else goes to stderr.")] = False,
) -> None:
    """Run `python SCRIPT ARG...` on the chip or its stand-in, and list the operators and layers that it calls."""
    from opgen.tracing import report
    from opgen.tracing.run import TracedRun

    workspace = current_workspace()
    profile = workspace.profile(platform)
    if not script[0].startswith("-") and not Path(script[0]).exists():
        raise InputError(f"there is no script {script[0]}")
    if script[0] in ("--add", "--json"):
        raise InputError(f"{script[0]} goes before the platform: opgen trace {script[0]} {platform} SCRIPT")
    with TemporaryDirectory(prefix="opgen-trace-") as folder:
        run = TracedRun(workspace, profile, Path(folder))
        code = run.run(script, is_quiet=as_json)
        try:
            with redirect_stdout(sys.stderr if as_json else sys.stdout):
                ending = f" The script ended with exit code {code}, so this may not be all." if code else ""
                print(f"\n{profile.name}, {'simulated' if run.is_simulated else 'on the chip'}.{ending}")
                if add:
                    _add(workspace, profile.name, run)
                tallies = _report(profile.name, run, has_table=not as_json)
        except (BlockedError, InputError) as error:
            if not code:
                raise
            print(error, file=sys.stderr)
            raise typer.Exit(code) from None
    if as_json:
        print(json.dumps(report.as_json(tallies), indent=2))
    raise typer.Exit(code)


def _add(workspace: Workspace, platform: str, run: "TracedRun") -> None:
    from opgen.tracing.adding import additions
    from opgen.tracing.census import Census

    census, groups, sightings = Census(run.packages, platform), run.examine(is_timed=False).groups, run.sightings()
    with locked(workspace):
        found = additions(workspace, platform, list(census.missing(groups)), sightings)
        plan = commit(workspace, found.drafts)
    names = [draft.name for draft in found.drafts]
    run.packages |= workspace.load(names) if names else {}
    print(fill(f"Added to {shown(workspace.specs)}: {', '.join(names)}.", 120) if names else "No spec is missing.")
    for name, reason in found.refused.items():
        print(f"Could not add {name}: {reason}")
    print(summarise(plan))
    if unported := sorted(census.unported(groups, (item.operator for item in sightings))):
        print(f"Some specs lack the platform. Run: opgen add-platform {' '.join(unported)} --platform {platform}")
    module = workspace.index.name + ".whole_model" * (workspace.index / "__init__.py" in plan.skipped)
    print(f"Next: opgen verify; then `import {module}; {module}.register_all(); {module}.patch(model)`")


def _report(platform: str, run: "TracedRun", has_table: bool) -> "list[Tally]":
    from opgen.tracing import report
    from opgen.tracing.census import Census

    examination, census = run.examine(is_timed=has_table), Census(run.packages, platform)
    tallies = census.tallies(examination.groups)
    if has_table and any(tally.computes for tally in tallies):
        print()
        print_table(report.operator_table(tallies, examination.microseconds))
    print("", *report.summary(tallies, examination, run.device), sep="\n")
    if sightings := run.sightings():
        print()
        print_table(report.layer_table(sightings, census))
    return tallies
