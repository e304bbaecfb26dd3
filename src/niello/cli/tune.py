"""The commands that fill the perf-db, and move it between machines."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import niello
from niello import settings
from niello.cli import arrays
from niello.cli.console import progress_bars
from niello.cli.models import DeviceName, Inputs, ModelArgument, Shapes, Threads
from niello.errors import FormatError

perfdb_app = typer.Typer(help="Export or import what tuning has found.", no_args_is_help=True)


def tune(
    source: ModelArgument,
    seconds: Annotated[float, typer.Option(help="About how long to search.")] = 60,
    inputs: Inputs = None,
    shape: Shapes = None,
    threads: Threads = None,
    device: DeviceName = "cpu",
) -> None:
    """Search for faster kernels for a model. They are for one set of shapes, and are kept in the perf-db."""
    with progress_bars():
        model = niello.load(source, device=device, threads=threads)
        feeds = arrays.gather_feeds(model, inputs, shape or [])
        report = model.tune(feeds, seconds=seconds)
    print(", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items()) + arrays.remark(feeds, inputs))
    print(report)
    print(f"the perf-db is {settings.perf_db_path()}")


@perfdb_app.command("export")
def export() -> None:
    """Print the perf-db as text."""
    from niello.tuning import PerfDb

    print(PerfDb().export_text(), end="")


@perfdb_app.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="What `niello perfdb export` printed.")],
    encoding: Annotated[str | None, typer.Option(help="Of a file that is not UTF-8.")] = None,
) -> None:
    """Merge an exported perf-db into this machine's."""
    from niello.formats.text import read_text
    from niello.tuning import PerfDb

    text = read_text(file, encoding).content  # PowerShell's `>` writes UTF-16.
    try:
        count = PerfDb().import_text(text)
    except FormatError as error:
        raise FormatError(f"{file}: {error}") from None
    print(f"imported {count} entries into {settings.perf_db_path()}")
