"""`verify` and `simulate`: the commands that run generated code. Each imports what it needs, to keep start-up short."""

import json
import os
import sys
from typing import Annotated

import typer

from opgen.cli.common import Operators, Platforms, current_workspace
from opgen.errors import InputError
from opgen.spec.document import shown
from opgen.workspace.workspace import select


def verify(
    operators: Operators = None,
    platform: Platforms = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON, and nothing else.")] = False,
) -> None:
    """Run the delivery checklist: on each chip that is present, and in simulation for the others."""
    from rich.console import Console
    from rich.progress import Progress

    from opgen.verify import checklist, results
    from opgen.verify.run import Verification

    workspace = current_workspace()
    everything = workspace.load()
    if not everything:
        raise InputError(f"there are no specs in {shown(workspace.specs)}; start one with `opgen new-op`")
    packages = select(everything, operators or ())
    platforms = [workspace.profile(name).name for name in platform or ()]
    for name in platforms:
        if not any(package.port(name) for package in packages):
            raise InputError(
                f"no such operator lists {name}; run `opgen add-platform {packages[0].name} --platform {name}`"
            )
    verification = Verification(workspace, packages, platforms)
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Starting", total=verification.steps)

        def advance(check: results.Check) -> None:
            description = " ".join(filter(None, (check.op, check.platform, check.check)))
            bar.update(task, advance=1, description=description)
            if bar.disable:
                sys.stderr.write(f"{check.status}: {description}\n")

        checks = verification.run(everything, advance)
    if as_json:
        print(json.dumps(results.as_json(checks), indent=2))
    else:
        console = Console(soft_wrap=True, highlight=False)
        for line in checklist.checklist(checks):
            console.print(line)
    raise typer.Exit(0 if results.is_ok(checks) else 1)


def simulate(
    platform: Annotated[str, typer.Argument(show_default=False)],
    script: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARG]...", show_default=False)],
) -> None:
    """Run `python SCRIPT ARG...` with the platform's stand-in device present, and the output folder importable."""
    from opgen.sim.environment import simulated_environment

    workspace = current_workspace()
    environment = simulated_environment(workspace.profile(platform), workspace.output)
    os.execve(sys.executable, [sys.executable, *script], environment)
