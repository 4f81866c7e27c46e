"""`add-platform` and `new-platform`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from opgen.backends.package import Package
from opgen.cli.common import carry_out, commit, current_workspace, kernel_choice, progress, summarise
from opgen.cli.completion import any_operator, any_platform
from opgen.errors import InputError, Problem
from opgen.spec.document import shown
from opgen.spec.profile import Profile
from opgen.workspace.catalogue import find_specs, narrowed
from opgen.workspace.manifest import MANIFEST
from opgen.workspace.new_profile import ProfileRequest, new_profile
from opgen.workspace.plan import Change, Plan
from opgen.workspace.porting import placing_errors, signed, with_added_platform
from opgen.workspace.workspace import SpecSource, Workspace, yaml_files
from opgen.workspace.writer import locked

_MOST_NAMES = 8


def add_platform(
    platforms: Annotated[
        list[str],
        typer.Option(
            "--platform", "-p", help="Repeat it for several.", show_default=False, autocompletion=any_platform
        ),
    ],
    operators: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="OP", help="Of the workspace or the catalogue.", show_default=False, autocompletion=any_operator
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Port every operator of the workspace.")] = False,
    kernel: Annotated[str | None, typer.Option(help="triton, ascendc, torch, delegate or custom.")] = None,
) -> None:
    """Add platforms to each operator's spec, and generate. An operator that only the catalogue has is copied in."""
    if bool(operators) == every:
        raise InputError("name the operators to port, or give --all instead")
    workspace = current_workspace()
    with locked(workspace), placing_errors(workspace):
        profiles = {name: workspace.profiles[name] for name in workspace.platforms(platforms)}
        names = list(dict.fromkeys(operators or yaml_files(workspace.specs)))
        if not names:
            raise workspace.no_specs_error()
        drafts = _ported(workspace, names, profiles, kernel)
        plan = commit(workspace, drafts)
        outcome = _Outcome(plan)
        for draft in drafts:
            print(*outcome.of(draft, workspace.package(draft), profiles), sep="\n")
    print(summarise(plan))
    verify = "opgen verify" if every else f"opgen verify {' '.join(names)}"
    for profile in profiles.values():
        print(*_left_to_do(profile, verify), sep="\n")


def new_platform(
    name: Annotated[str, typer.Argument(help="The platform's name, such as acme-x1.", show_default=False)],
    like: Annotated[str, typer.Option(help="The platform to copy.", show_default=False, autocompletion=any_platform)],
    device: Annotated[str | None, typer.Option(help="The type of its tensors' device, if that differs.")] = None,
    module: Annotated[str | None, typer.Option(help="The module that adds the device, if that differs.")] = None,
) -> None:
    """Write specs/platforms/NAME.yaml, the profile of a new chip."""
    workspace = current_workspace()
    with locked(workspace):
        path, text = new_profile(workspace, ProfileRequest(name, like, device, module))
        plan = Plan(workspace)
        plan.add_user_file(path, text)
        if workspace.runtime.is_dir():  # which lists every platform
            plan.add_runtime(workspace.profiles_with({path: text}))
        carry_out(plan)
    print(f"{shown(path)} describes {name}. Its figures are those of {like}, marked unverified until you check them.")
    print(f"Next: opgen add-platform --all --platform {name}")


def _ported(
    workspace: Workspace, names: Sequence[str], platforms: Collection[str], kernel: str | None
) -> list[SpecSource]:
    drafts, problems = [], list[Problem]()
    for source in progress("Porting")(find_specs(workspace, names)):
        try:
            draft = source
            for platform in platforms:
                draft = with_added_platform(workspace, draft, platform, kernel)
            if not source.path.exists():
                draft = narrowed(workspace, draft, platforms)
            is_unchanged = draft is source and source.path.exists()
            drafts.append(draft if is_unchanged else signed(workspace, draft, platforms))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError(*problems)
    return drafts


class _Outcome:
    """What a plan that has been carried out did to each operator."""

    def __init__(self, plan: Plan) -> None:
        self._workspace = plan.workspace
        self._changes: dict[Path, list[Change]] = defaultdict(list)
        self._unchanged: dict[Path, list[Path]] = defaultdict(list)
        for change in plan.changes:
            self._changes[self._owner(change.path)].append(change)
        for path in plan.unchanged:
            self._unchanged[self._owner(path)].append(path)

    def of(self, draft: SpecSource, package: Package, platforms: Collection[str]) -> Iterator[str]:
        folder = self._workspace.package_folder(package.name)
        added = [port for port in package.ports if port.name in platforms]
        others = [port for port in package.ports if port.name not in platforms]
        spec = next(iter(self._changes[draft.path]), None)
        for port in added:
            yield f"{shown(draft.path)} {'now' if spec else 'already'} lists {kernel_choice(port)}"
        if spec and not spec.existed:
            yield "  Copied from the catalogue, without its records or its other platforms"
        if own := [shown(change.path) for change in self._changes[draft.path.with_suffix("")]]:
            yield f"  Yours to edit: {', '.join(own)}"
        changes = [change for change in self._changes[folder] if change.path.name != MANIFEST]
        for title, verb in (("New", "create"), ("Changed", "update"), ("Removed", "remove")):
            if names := [change.path.relative_to(folder).as_posix() for change in changes if change.verb == verb]:
                yield f"  {title}: {_some(names)}"
        if changes and (same := self._unchanged[folder]):
            kept = [port.name for port in others if all(folder / item.path in same for item in port.kernel.sources)]
            yield f"  Identical: {len(same)} files" + (f", with the kernels of {', '.join(kept)}" if kept else "")

    def _owner(self, path: Path) -> Path:
        """The spec, its folder or the package that `path` belongs to."""
        for root in (self._workspace.specs, self._workspace.index):
            if path.is_relative_to(root):
                return root / path.relative_to(root).parts[0]
        return path


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _left_to_do(profile: Profile, verify: str) -> Iterator[str]:
    verify += f" --platform {profile.name}"
    yield f"Next: {verify}"
    if profile.device == "cpu":
        return
    yield "Left to do on the chip, which simulation cannot stand in for:"
    if profile.unverified:
        yield f"  Check what the profile of {profile.name} marks as unverified: {', '.join(profile.unverified)}"
    yield f"  Run the tests, take the timings and record both: {verify} --require device --record"
