"""`verify`. It imports what it needs as it runs, to keep the start-up of other commands short."""

import json
import re
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgen.backends.package import Package
from opgen.cli.common import Operators, Platforms, current_workspace
from opgen.errors import InputError, unknown
from opgen.workspace.workspace import yaml_files

if TYPE_CHECKING:
    from opgen.verify.results import Check


def verify(
    operators: Operators = None,
    platform: Platforms = None,
    device: Annotated[str | None, typer.Option(help="Run on this device, such as cuda:1.")] = None,
    case: Annotated[str | None, typer.Option(metavar="ID", help="Rerun one case, as a failure names it.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON, and nothing else.")] = False,
    as_markdown: Annotated[bool, typer.Option("--markdown", help="Print the checklist for a pull request.")] = False,
    record: Annotated[bool, typer.Option("--record", help="Store the results in specs/, and regenerate.")] = False,
    require: Annotated[
        str | None, typer.Option(metavar="device", help="Fail what has not passed on the chip, now or in a record.")
    ] = None,
    handwritten: Annotated[
        Path | None, typer.Option("--package", metavar="DIR", help="Check a hand-written package, which has no spec.")
    ] = None,
    update_baseline: Annotated[
        bool, typer.Option("--update-baseline", help="Make today's timings the ones that later runs are held to.")
    ] = False,
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", min=1, help="Checks at once; one a core by default.")
    ] = None,
    timeout: Annotated[float | None, typer.Option(min=1, help="Seconds that a check may spend on one case.")] = None,
) -> None:
    """Run the delivery checklist: on each chip that is present, and in simulation for the others."""
    from opgen.verify.progress import ProgressLines
    from opgen.verify.recording import store_baselines, store_records
    from opgen.verify.run import Options, Verification, spare_cores
    from opgen.verify.workers import SECONDS

    if as_json and as_markdown:
        raise InputError("choose one of --json and --markdown")
    if require not in (None, "device"):
        raise InputError(unknown("value of --require:", str(require), ["device"]))
    if device is not None and not re.fullmatch(r"[a-z_]+(:\d+)?", device):
        raise InputError(f"--device takes a device as torch writes it, such as cuda:1, and not {device!r}")
    if case is not None and (record or update_baseline or require or handwritten or as_markdown):
        raise InputError(
            "one case is no checklist: --case takes no --record, --update-baseline, --require, --package or --markdown"
        )
    workspace = current_workspace()
    show = partial(_show, as_json=as_json, as_markdown=as_markdown, language=workspace.settings.language)
    if handwritten:
        if operators or record or update_baseline or not platform:
            raise InputError("--package needs --platform, and takes no operator, --record or --update-baseline")
        from opgen.verify.handwritten.run import verify_package

        options = Options(workspace.platforms(platform), device, bool(require), seconds=timeout or SECONDS)
        checks = verify_package(workspace, handwritten, options)
        raise typer.Exit(show(checks))
    if not yaml_files(workspace.specs):
        raise workspace.no_specs_error()
    selected = list(workspace.load(operators or ()).values())
    platforms = [name for text in platform or () for name in _listed(selected, workspace.platforms([text]))]
    packages = _listing(selected, platforms, are_named=bool(operators))
    options = Options(
        platforms, device, bool(require), record, update_baseline, jobs or spare_cores(), timeout or SECONDS
    )
    verification = Verification(workspace, packages, options)
    if case is not None:
        raise typer.Exit(show(verification.rerun(case)))
    with ProgressLines() as progress:
        checks, trials = verification.run(progress.expect, progress.advance)
    code = show(checks)
    if update_baseline:
        sys.stderr.writelines(f"{line}\n" for line in store_baselines(workspace, trials))
    if record:
        sys.stderr.writelines(f"{line}\n" for line in store_records(workspace, trials))
    raise typer.Exit(code)


def _listed(packages: Sequence[Package], family: Sequence[str]) -> Sequence[str]:
    """A family's name asks for those of its chips that the specs have."""
    return [name for name in family if any(package.port(name) for package in packages)] or family


def _listing(packages: Sequence[Package], platforms: Sequence[str], are_named: bool) -> list[Package]:
    """Those that list one of the platforms. An operator or platform that is named must not go unchecked."""
    listing = [package for package in packages if not platforms or any(map(package.port, platforms))]
    gaps = [(packages[0].name, name) for name in platforms if not any(package.port(name) for package in packages)]
    gaps += [(package.name, platforms[0]) for package in packages if are_named and package not in listing]
    if gaps:
        raise InputError(
            *(f"{op} does not list {name}; run `opgen add-platform {op} --platform {name}`" for op, name in gaps)
        )
    return listing


def _show(checks: Sequence["Check"], as_json: bool, as_markdown: bool, language: str) -> int:
    """Print the results, and return the exit code."""
    from rich.console import Console

    from opgen.verify import checklist, results

    if as_json:
        print(json.dumps(results.as_json(checks), indent=2))
    elif as_markdown:
        print(*checklist.markdown(checks, language), sep="\n")
    else:
        Console(soft_wrap=True, highlight=False).print(*checklist.checklist(checks, language), sep="\n")
    sys.stdout.flush()
    return 0 if results.is_ok(checks) else 1
