"""`verify`. It imports what it needs as it runs, to keep the start-up of other commands short."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opgen.cli.common import Operators, Platforms, current_workspace
from opgen.errors import InputError, unknown
from opgen.spec.document import shown
from opgen.workspace.workspace import select

if TYPE_CHECKING:
    from opgen.verify.results import Check


def verify(
    operators: Operators = None,
    platform: Platforms = None,
    device: Annotated[str | None, typer.Option(help="Run on this device, such as cuda:1.")] = None,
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
    from opgen.verify.recording import store_baselines, store_records
    from opgen.verify.run import Options, Verification, spare_cores
    from opgen.verify.workers import SECONDS

    if as_json and as_markdown:
        raise InputError("choose one of --json and --markdown")
    if require not in (None, "device"):
        raise InputError(unknown("value of --require:", str(require), ["device"]))
    if device is not None and not re.fullmatch(r"[a-z_]+(:\d+)?", device):
        raise InputError(f"--device takes a device as torch writes it, such as cuda:1, and not {device!r}")
    workspace = current_workspace()
    if handwritten:
        if operators or record or update_baseline or not platform:
            raise InputError("--package needs --platform, and takes no operator, --record or --update-baseline")
        from opgen.verify.handwritten.run import verify_package

        options = Options(platform, device, bool(require), seconds=timeout or SECONDS)
        checks = verify_package(workspace, handwritten, options)
        raise typer.Exit(show(checks, as_json, as_markdown, workspace.settings.language))
    everything = workspace.load()
    if not everything:
        raise InputError(f"there are no specs in {shown(workspace.specs)}; start one with `opgen new-op`")
    packages = select(everything, operators or ())
    platforms = [workspace.profile(name).name for name in platform or ()]
    for name in platforms:
        if not any(package.port(name) for package in packages):
            cure = f"opgen add-platform {packages[0].name} --platform {name}"
            raise InputError(f"{packages[0].name} does not list {name}; run `{cure}`")
    listing = [package for package in packages if not platforms or any(map(package.port, platforms))]
    if operators and (missing := [package.name for package in packages if package not in listing]):
        cure = f"opgen add-platform {' '.join(missing)} --platform {platforms[0]}"
        raise InputError(f"{missing[0]} does not list {platforms[0]}; run `{cure}`")
    options = Options(
        platforms, device, bool(require), record, update_baseline, jobs or spare_cores(), timeout or SECONDS
    )
    verification = Verification(workspace, everything, listing, options)
    with progress_lines(verification.steps) as progress:
        checks, results = verification.run(progress)
    code = show(checks, as_json, as_markdown, workspace.settings.language)
    for wanted, store in ((update_baseline, store_baselines), (record, store_records)):
        for message in store(workspace, results) if wanted else ():
            print(message, file=sys.stderr)
    raise typer.Exit(code)


@contextmanager
def progress_lines(total: int) -> Iterator[Callable[["Check"], None]]:
    """A bar on a terminal, and a line for each check in a log. Both go to standard error."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}"))
    numbers = count(1)
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("starting torch", total=total)

        def advance(check: "Check") -> None:
            place = check.platform and f"on {check.platform}{' (simulated)' * (check.evidence == 'simulated')}"
            description = " ".join(filter(None, (check.op, check.check, place)))
            bar.update(task, advance=1, description=description)
            if bar.disable or check.status == "fail":
                status = check.status.replace("fail", "FAIL")
                sys.stderr.write(f"[{next(numbers):{len(str(total))}}/{total}] {status:7} {description}\n")
            else:
                next(numbers)

        yield advance


def show(checks: Sequence["Check"], as_json: bool, as_markdown: bool, language: str) -> int:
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
