"""The `niello` command."""

from __future__ import annotations

import sys

import typer

from niello.cli import demo, housekeeping, models, tune
from niello.errors import NielloError

app = typer.Typer(
    help="A JIT compiler and runtime for tensor graphs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo.demo, models.run, models.bench, models.explain, tune.tune, housekeeping.doctor):
    app.command()(command)
app.add_typer(housekeeping.cache_app, name="cache")
app.add_typer(tune.perfdb_app, name="perfdb")


def main() -> None:
    try:
        app()
    except (NielloError, OSError, MemoryError) as error:
        print(f"niello: {error or 'out of memory'}", file=sys.stderr)
        sys.exit(2)
