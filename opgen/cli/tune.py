"""`tune`. It imports what it needs as it runs, to keep the start-up of other commands short."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from opgen.backends.package import Package
from opgen.cli.common import Platform, commit, current_workspace, print_table, summarise
from opgen.cli.completion import own_operator
from opgen.errors import BlockedError, InputError, unknown
from opgen.spec.document import shown
from opgen.spec.edit import flow
from opgen.spec.profile import Profile
from opgen.workspace.workspace import SpecSource, Workspace
from opgen.workspace.writer import locked

if TYPE_CHECKING:
    from opgen.verify.sites import Sites
    from opgen.verify.tuning import TilingTrial


def tune(
    operator: Annotated[str, typer.Argument(metavar="OP", show_default=False, autocompletion=own_operator)],
    platform: Platform,
    device: Annotated[str | None, typer.Option(help="Run on this device, such as cuda:1.")] = None,
    dtype: Annotated[str | None, typer.Option(help="Time this dtype; by default the platform's first.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the table, and leave the spec as it is.")] = False,
) -> None:
    """Try each tiling that fits over the spec's `bench`, and write the fastest.

    Triton is checked and timed on the chip. Ascend C needs no chip: its cycles are modelled.
    """
    from opgen.verify import tuning

    workspace = current_workspace()
    source = SpecSource.read(workspace.spec_files([operator])[0])
    package = workspace.package(source)
    profile = _chip(workspace, package, platform, device)
    if (port := package.port(profile.name)) is None:
        raise InputError(f"{operator} does not list {profile.name}; run `opgen add-platform {operator} -p {platform}`")
    if dtype and dtype not in port.platform.dtypes:
        raise InputError(unknown(f"dtype of {operator} on {profile.name}:", dtype, port.platform.dtypes))
    if device and port.is_ascend_c:
        raise InputError("Ascend C is tuned on the model, so `--device` would do nothing; leave it out")
    candidates = tuning.candidates(workspace, source, port)
    subject = f"{len(candidates)} tilings of {operator} on {profile.title}"
    if port.is_ascend_c:
        from opgen.verify.modelled import LABEL, bench_dtype

        print(f"Running {subject}. Cycles are {LABEL}.", flush=True)
        trials = list(tuning.modelled(workspace, port.name, candidates, dtype or bench_dtype(package, port)))
        with locked(workspace):
            _conclude(workspace, port.name, trials, dry_run)
        return
    with locked(workspace), _sites(workspace) as sites:
        if not (folder := workspace.package_folder(operator)).exists():
            raise BlockedError(f"{shown(folder)} is missing; run `opgen generate`")
        if (site := sites.locate(profile, device)).absence:
            raise BlockedError(f"{profile.name} is not present: {site.absence}. Simulation gives no timings.")
        if not dry_run:
            commit(workspace, [source])  # what is timed must be what the spec yields
        print(f"Checking and timing {subject}.", file=sys.stderr)
        trials = tuning.measured(site, str(folder), candidates, dtype or port.platform.dtypes[0])
        _conclude(workspace, port.name, trials, dry_run)


def _sites(workspace: Workspace) -> "Sites":
    from opgen.verify.sites import Sites
    from opgen.verify.workers import SECONDS

    return Sites(workspace, SECONDS)


def _chip(workspace: Workspace, package: Package, platform: str, device: str | None) -> Profile:
    """Of a family, the one that is present, since only that can be timed; else one that the spec lists."""
    family = [workspace.profiles[name] for name in workspace.platforms([platform])]
    listed = next((chip for chip in family if package.port(chip.name)), family[0])
    if len(family) == 1:
        return listed
    with _sites(workspace) as sites:
        return next((chip for chip in family if not sites.locate(chip, device).absence), listed)


def _conclude(workspace: Workspace, platform: str, trials: Sequence["TilingTrial"], dry_run: bool) -> None:
    from opgen.verify import tuning

    _print_trials(trials)
    source, best = trials[0].source, tuning.winner(trials)
    basis = " as modelled" if best.cycles else ""
    if best is trials[0]:
        print(
            f"No tiling is {tuning.NOISE:.0%} faster{basis} than the present one, so {shown(source.path)} is unchanged."
        )
    elif dry_run:
        print(f"The fastest{basis} is `tiling: {flow(best.settings)}`.")
    elif SpecSource.read(source.path).text != source.text:
        raise BlockedError(f"{shown(source.path)} has changed meanwhile; add `tiling: {flow(best.settings)}` yourself")
    else:
        print(summarise(commit(workspace, [best.source])))
        why = f", the fastest{basis}" if basis else ""
        print(f"{shown(source.path)} now has `tiling: {flow(best.settings)}` for {platform}{why}.")
        print(f"Next: opgen verify {source.name} --platform {platform}")


def _print_trials(trials: Sequence["TilingTrial"]) -> None:
    def name(trial: "TilingTrial") -> str:
        return flow(trial.settings) if trial.settings else "as it is"

    passed = sorted((trial for trial in trials if not trial.failure), key=lambda trial: trial.score)
    if passed:
        unit, places = ("modelled cycles", 0) if passed[0].cycles else ("µs", 1)
        rows = [[name(trial), *(f"{x:.{places}f}" for x in (trial.score, *trial.figures.values()))] for trial in passed]
        print_table([["tiling", f"mean {unit}", *passed[0].figures], *rows])
    for trial in trials:
        if trial.failure:
            print(f"{name(trial)} fails: {trial.failure}")
