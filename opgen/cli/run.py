"""`simulate`."""

import os
import sys
from typing import Annotated

import typer

from opgen.cli.common import PlatformArgument, current_workspace


def simulate(
    platform: PlatformArgument,
    script: Annotated[list[str], typer.Argument(metavar="SCRIPT [ARG]...", show_default=False)],
) -> None:
    """Run `python SCRIPT ARG...` with the platform's stand-in device present, and the output folder importable."""
    from opgen.sim.environment import simulated_environment

    workspace = current_workspace()
    environment = simulated_environment(workspace.profile(platform), workspace.output)
    os.execve(sys.executable, [sys.executable, *script], environment)
