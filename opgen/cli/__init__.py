"""The `opgen` command."""

import sys
from typing import Annotated

import typer

from opgen import __version__
from opgen.cli import ascend, compiler, create, generate, init, inspect, port, run, trace, tune, verify
from opgen.errors import BlockedError, InputError

app = typer.Typer(
    help="One YAML spec becomes a tested PyTorch operator package for every chip that it lists.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("init")(init.init)
app.command("new-op")(create.new_op)
app.command("add-platform")(port.add_platform)
app.command("new-platform")(port.new_platform)
app.command("generate")(generate.generate)
app.command("verify")(verify.verify)
app.command("simulate", context_settings={"allow_interspersed_args": False})(run.simulate)
app.command("trace", context_settings={"allow_interspersed_args": False})(trace.trace)
app.command("tune")(tune.tune)
app.command("build")(ascend.build)
app.command("export")(ascend.export)
app.command("install-compiler")(compiler.install_compiler)
app.command("explain")(inspect.explain)
app.command("list")(inspect.list_operators)
app.command("schema")(inspect.schema)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"opgen {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version, and exit.")
    ] = False,
) -> None:
    """Declares the options that come before a command."""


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
