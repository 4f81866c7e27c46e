"""`explain`, `list` and `schema`: the commands that only read."""

import sys
from typing import Annotated

import typer

from opgen.backends.package import Package, Port
from opgen.cli.common import Platform, current_workspace, print_table
from opgen.cli.completion import any_operator
from opgen.errors import BlockedError
from opgen.render.starters import kernel_labels, starter_notes
from opgen.spec.json_schema import spec_schema
from opgen.spec.profile import GAPS, Profile
from opgen.workspace.aten import all_families, catalogued
from opgen.workspace.catalogue import catalogue_specs, find_spec
from opgen.workspace.porting import placing_errors, with_added_platform
from opgen.workspace.workspace import SpecSource, Workspace


def explain(
    operator: Annotated[str, typer.Argument(metavar="OP", show_default=False, autocompletion=any_operator)],
    platform: Platform,
    ir: Annotated[
        bool, typer.Option("--ir", help="Also show the programs, and each kernel's tiles and loops.")
    ] = False,
    cost: Annotated[bool, typer.Option(help="Show an Ascend C kernel's modelled cost. It takes some seconds.")] = True,
) -> None:
    """Show the kernel, tiling and memory plan of an operator on a platform."""
    workspace = current_workspace()
    source = find_spec(workspace, operator)
    for name in workspace.platforms([platform]):
        with placing_errors(workspace):
            _explain(workspace, source, workspace.profiles[name], ir, cost)


def _explain(workspace: Workspace, source: SpecSource, profile: Profile, shows_ir: bool, shows_cost: bool) -> None:
    draft = with_added_platform(workspace, source, profile.name, None)
    package = workspace.package(draft)
    port = package.port(profile.name)
    assert port
    kernel = starter_notes(workspace.renderer, package).get(port.name, port.kind)
    print(f"{source.name} on {profile.title}" + ("" if draft is source else ", as `add-platform` would make it"))
    rows = {"Kernel": kernel, "Dtypes": ", ".join(port.platform.dtypes), "Dispatch key": port.dispatch_key}
    print_table([["", name, text.replace("`", "")] for name, text in {**rows, **port.kernel.bindings}.items()])
    for gap in port.gaps:
        print(f"  - {GAPS[gap]}")
    if shows_cost and port.is_ascend_c:
        _print_costs(workspace, package, port)
    if shows_ir:
        from opgen.backends.listing import listing

        print(*listing(package.operator, port), sep="\n")


def _print_costs(workspace: Workspace, package: Package, port: Port) -> None:
    from opgen.verify.modelled import LABEL, bench_dtype, modelled_costs

    dtype = bench_dtype(package, port)
    print(f"\nCost in {dtype}, {LABEL}. Cycles and barriers are the busiest core's.", flush=True)
    try:
        costs = modelled_costs(workspace, package, port, dtype)
    except BlockedError as error:
        print(f"  Not modelled: {error}")
        return
    rows = [["", "modelled launch", "cores", "vector cycles", "bytes moved", "barriers", "cycles in all", "limited by"]]
    for call, cost in costs:
        figures = (cost.cores, cost.vector_cycles, cost.bytes, cost.barriers, cost.cycles)
        rows.append(["", call, *map(str, figures), cost.limit])
    print_table(rows)


def list_operators(
    aten: Annotated[
        bool, typer.Option("--aten", help="Show the aten operators that `new-op --aten` needs no formula for.")
    ] = False,
) -> None:
    """Show which operator has which kernel on which platform."""
    if aten:
        _list_aten()
        return
    workspace = current_workspace()
    packages = workspace.load()
    platforms = list(dict.fromkeys(port.name for package in packages.values() for port in package.ports))
    rows, remarks = [], list[str]()
    for name, package in sorted(packages.items()):
        notes = starter_notes(workspace.renderer, package)
        labels = kernel_labels(package, notes)
        rows.append([name, *(labels.get(platform, "-") for platform in platforms)])
        remarks += [f"{name} on {platform}: {note}" for platform, note in notes.items()]
    if rows:
        print_table([["operator", *platforms], *rows])
    else:
        print("This workspace has no operators; start one with `opgen new-op`.")
    if remarks:
        print("", *remarks, sep="\n")
    if others := [name for name in catalogue_specs() if name not in packages]:
        print(f"\nIn the catalogue, for `add-platform` and `new-op --like`: {', '.join(others)}")
    if unused := [name for name in workspace.profiles if name not in platforms]:
        print(f"\nOther platforms: {', '.join(unused)}")


def _list_aten() -> None:
    rows = [[f"--aten {family.option}", " ".join(family.names)] for family in all_families()]
    rows += [[f"--like {name}", overload.removeprefix("aten::")] for overload, name in catalogued().items()]
    overloads = [name for _, names in rows for name in names.split()]
    operators = {name.partition(".")[0].removesuffix("_") for name in overloads}
    print_table([["new-op NAME", "serves"], *sorted(rows, key=lambda row: row[0].replace(" _", " "))])
    print(f"\n{len(overloads)} overloads of {len(operators)} operators")


def schema() -> None:
    """Print the JSON Schema of a spec, with this workspace's platforms."""
    sys.stdout.write(spec_schema(current_workspace().profiles))
