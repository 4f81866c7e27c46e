"""`new-op` and `add-platform`: the commands that write a spec, and then generate."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from opgen.cli.common import Platform, Platforms, current_workspace, summarise
from opgen.errors import InputError
from opgen.lowering.package import Package, Port
from opgen.spec.document import shown
from opgen.workspace.drafts import Request, find_spec, new_spec, with_added_platform
from opgen.workspace.plan import Plan, plan_generation
from opgen.workspace.workspace import SpecSource, Workspace
from opgen.workspace.writer import locked, write


def new_op(
    name: Annotated[str | None, typer.Argument(help="The operator's name.", show_default=False)] = None,
    formula: Annotated[str | None, typer.Option(help='What it computes, such as "x * sigmoid(x) * y".')] = None,
    schema: Annotated[str | None, typer.Option(help="Its PyTorch schema; by default every name is a tensor.")] = None,
    aten: Annotated[str | None, typer.Option(help="Override this aten operator, such as softmax.int.")] = None,
    like: Annotated[str | None, typer.Option(help="Copy a spec of the workspace or the catalogue.")] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="Repeat it for several.")] = None,
    platform: Platforms = None,
) -> None:
    """Write specs/NAME.yaml, and generate its package."""
    if sys.stdin.isatty():
        name = name or typer.prompt("Name")
        formula = formula if formula or like or schema or aten else typer.prompt("Formula")
    if name is None:
        raise InputError('the operator needs a name: opgen new-op NAME --formula "x * sigmoid(x)"')
    workspace = current_workspace()
    with locked(workspace):
        draft = new_spec(workspace, Request(name, formula, schema, aten, like, dtype or (), platform or ()))
        plan, (package,) = _commit(workspace, [draft])
    print(f"{shown(draft.path)}: {package.operator.schema}")
    for port in package.ports:
        print(f"  {_choice(port)}")
    print(summarise(plan))
    print(f"Next: opgen verify {name}")


def add_platform(
    operators: Annotated[list[str], typer.Argument(metavar="OP...", show_default=False)],
    platform: Platform,
    kernel: Annotated[str | None, typer.Option(help="triton, ascendc, torch, delegate or custom.")] = None,
) -> None:
    """Add a platform to each operator's spec, and generate. An operator that only the catalogue has is copied in."""
    workspace = current_workspace()
    with locked(workspace):
        name = workspace.profile(platform).name
        drafts = [
            with_added_platform(workspace, find_spec(workspace, item), name, kernel)
            for item in dict.fromkeys(operators)
        ]
        plan, packages = _commit(workspace, drafts)
    changes = {change.path: change for change in plan.changes}
    for draft, package in zip(drafts, packages, strict=True):
        port = package.port(name)
        assert port
        change = changes.get(draft.path)
        how = (
            "already lists"
            if change is None
            else "now lists"
            if change.existed
            else "is copied from the catalogue, and lists"
        )
        print(f"{shown(draft.path)} {how} {_choice(port)}")
    print(summarise(plan))
    print(f"Next: opgen verify {' '.join(operators)} --platform {name}")


def _commit(workspace: Workspace, drafts: Sequence[SpecSource]) -> tuple[Plan, list[Package]]:
    """Write the drafts and all that they yield, or nothing."""
    everything = workspace.load(drafts)
    plan = Plan(workspace)
    for draft in drafts:
        # The spec comes after its files, so a kill never leaves one that lacks them.
        for name, text in draft.files.items():
            if not (path := draft.path.with_suffix("") / name).exists():
                plan.add_user_file(path, text)
        plan.add_user_file(draft.path, draft.text)
    packages = [everything[draft.name] for draft in drafts]
    write(plan_generation(plan, everything, packages))
    return plan, packages


def _choice(port: Port) -> str:
    others = f" (or: {', '.join(port.alternatives)})" if port.alternatives else ""
    return f"{port.name}: {port.kind} kernel{others}"
