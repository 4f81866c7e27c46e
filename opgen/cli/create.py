"""`new-op`."""

import sys
from typing import Annotated

import typer

from opgen.cli.common import Platforms, commit, current_workspace, kernel_choice, summarise
from opgen.cli.completion import any_operator
from opgen.errors import InputError
from opgen.spec.document import shown
from opgen.workspace.aten import aten_schema, inner_offer
from opgen.workspace.drafts import Request, at_option, new_spec
from opgen.workspace.porting import placing_errors
from opgen.workspace.writer import locked


def new_op(
    name: Annotated[str | None, typer.Argument(help="The operator's name.", show_default=False)] = None,
    formula: Annotated[str | None, typer.Option(help='What it computes, such as "x * sigmoid(x) * y".')] = None,
    schema: Annotated[str | None, typer.Option(help="Its PyTorch schema; by default every name is a tensor.")] = None,
    tensor: Annotated[list[str] | None, typer.Option(help=r'Declare one, as "at: int\[tokens]". Repeat it.')] = None,
    aten: Annotated[str | None, typer.Option(help="Override this aten operator, such as softmax.int.")] = None,
    like: Annotated[
        str | None, typer.Option(help="Copy a spec of the workspace or the catalogue.", autocompletion=any_operator)
    ] = None,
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
    request = Request(name, formula, schema, aten, like, dtype or (), platform or (), tensor or ())
    with locked(workspace), placing_errors(workspace):
        draft = new_spec(workspace, request)
        try:
            plan = commit(workspace, [draft])
        except InputError as error:
            raise InputError(*(at_option(problem, request, draft) for problem in error.problems)) from None
        package = workspace.package(draft)
    print(f"{shown(draft.path)}: {package.operator.schema}")
    for port in package.ports:
        print(f"  {kernel_choice(port)}")
    if aten and draft.document.data.get("recipe") == "reference":
        print(_why_it_delegates(aten))
    print(summarise(plan))
    print(f"Next: opgen verify {name}")


def _why_it_delegates(aten: str) -> str:
    opening = f"opgen has no formula for {aten}, so this calls the native operator."
    if not (inner := inner_offer(aten_schema(aten))):
        return f"{opening} Give your own with --formula."
    option = f"--aten {inner.aten}" if inner.aten else f"--like {inner.like}"
    return f"{opening} Torch hands its work to another, for which {option} writes a kernel."
