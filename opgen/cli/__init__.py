"""The `opgen` command."""

import sys

import typer

from opgen.cli import create, generate, inspect, run
from opgen.errors import BlockedError, InputError

app = typer.Typer(
    help="One YAML spec becomes a tested PyTorch operator package for every chip that it lists.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("new-op")(create.new_op)
app.command("add-platform")(create.add_platform)
app.command("generate")(generate.generate)
app.command("verify")(run.verify)
app.command("simulate", context_settings={"allow_interspersed_args": False})(run.simulate)
app.command("explain")(inspect.explain)
app.command("list")(inspect.list_operators)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="opgen")
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
    except (BlockedError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
