"""`build` and `export`: the two ways from generated Ascend C to CANN."""

import subprocess
from pathlib import Path
from typing import Annotated

import typer

from opgen.cli.common import PlatformArgument, current_workspace, progress, what_changed
from opgen.cli.completion import own_operator
from opgen.errors import BlockedError, InputError
from opgen.spec.document import shown
from opgen.workspace.manifest import MANIFEST
from opgen.workspace.plan import Plan
from opgen.workspace.writer import locked, write


def build(platform: PlatformArgument) -> None:
    """Build all of the workspace's Ascend C as one vendor package, with its PyTorch binding. It needs CANN."""
    from opgen.verify.compiling.check import build_command

    workspace = current_workspace()
    profiles = [workspace.profiles[name] for name in workspace.platforms([platform])]
    if not all(profile.ascendc for profile in profiles):
        others = ", ".join(name for name, profile in workspace.profiles.items() if profile.ascendc)
        raise InputError(f"{platform} has nothing to build, since only Ascend C is built ahead of time: on {others}")
    with locked(workspace):
        names, plan, folders = {profile.name for profile in profiles}, Plan(workspace), dict[str, list[Path]]()
        for package in workspace.packages(workspace.spec_files(), progress("Reading")):
            chips = [port.profile.ascendc for port in package.ports if port.name in names and port.is_ascend_c]
            for soc in {chip.soc for chip in chips if chip}:
                folders.setdefault(soc, []).append(workspace.package_folder(package.name))
            if chips:
                plan.add_package(package)
        if not folders:
            raise InputError(f"no operator has Ascend C on {platform}; run `opgen add-platform OP -p {platform}`")
        plan.add_runtime(workspace.profiles)
    if stale := [change.path for change in plan.changes if not change.conflict and change.path.name != MANIFEST]:
        raise BlockedError(f"{shown(stale[0])} is not what the specs yield; run `opgen generate`")
    for soc, packages in sorted(folders.items()):
        output = workspace.root / "build" / "ascendc" / soc
        if subprocess.run(build_command(workspace.runtime, soc, output, packages), check=False).returncode:
            raise typer.Exit(1)
        print(f"Built {', '.join(package.name for package in packages)} for {soc}.")
        print(f"Before you start Python: source {shown(output / 'set_env.sh')}")


def export(
    operators: Annotated[list[str], typer.Argument(metavar="OP...", show_default=False, autocompletion=own_operator)],
    to: Annotated[Path, typer.Option(metavar="OPS_NN", help="A checkout of CANN ops-nn.", show_default=False)],
) -> None:
    """Write operators' Ascend C into a checkout of CANN ops-nn, as whole folders under experimental/."""
    from opgen.workspace.ops_nn import Export

    workspace = current_workspace()
    packages = workspace.load(operators).values()
    if faults := [package.name for package in packages if not any(port.is_ascend_c for port in package.ports)]:
        advice = "`opgen explain {0} -p ascend950` says whether it can, and `opgen add-platform` adds it"
        raise InputError(*(f"{name} has no Ascend C kernel; {advice.format(name)}" for name in faults))
    exported = Export(to)
    with locked(exported.plan.workspace):
        exported.add(workspace.renderer, packages)
        write(exported.plan)
    for folder in exported.folders:
        done = what_changed(change for change in exported.plan.changes if change.path.is_relative_to(folder))
        print(f"{shown(folder)}: {done or 'up to date'}.")
    for folder in exported.outdated:
        print(f"{shown(folder)} has other shared headers, which must not be linked with these; export it again.")
    chip = next(port.profile.ascendc for package in packages for port in package.ports if port.is_ascend_c)
    assert chip
    listed = ",".join(folder.name for folder in exported.folders)
    print(f"Next, in ops-nn: bash build.sh --pkg --experimental --soc={chip.soc} --ops={listed}")
