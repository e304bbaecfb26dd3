"""The `niello` command."""

from __future__ import annotations

import sys
import warnings
from typing import Annotated

import typer

import niello
from niello.cli import demo, generate, graph, housekeeping, models, tune
from niello.errors import NielloError
from niello.runtime import progress

app = typer.Typer(
    help="A JIT compiler and runtime for tensor graphs.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, generate.generate, models.info, models.run, models.bench, models.explain, tune.tune):
    app.command()(command)
app.command("compile")(models.compile_)
app.command()(graph.graph)
app.command()(housekeeping.doctor)
app.add_typer(housekeeping.cache_app, name="cache")
app.add_typer(tune.perfdb_app, name="perfdb")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"niello {niello.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    progress.quiet_seconds = 0
    warnings.formatwarning = lambda message, *_, **__: f"niello: warning: {message}\n"
    try:
        sys.exit(app(prog_name="niello", standalone_mode=False))
    except typer.TyperException as error:
        message = error.format_message()
    except (NielloError, OSError, MemoryError) as error:
        message = str(error) or "out of memory"
    # With no command, the "error" is the page of help.
    print(message if message.startswith("Usage:") else f"niello: {message}", file=sys.stderr)
    sys.exit(2)
