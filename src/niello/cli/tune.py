"""The commands that fill the perf-db, and move it between machines."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

import niello
from niello import settings
from niello.cli import arrays, graph, language
from niello.cli.models import DeviceName, Inputs, Shapes, Threads, Weights, locate_any
from niello.errors import ArgumentError, FormatError
from niello.loading import is_checkpoint

perfdb_app = typer.Typer(help="Export or import what tuning has found.", no_args_is_help=True)


def tune(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="A model, a language model, or a graph algorithm.")],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The graph, for an algorithm.")] = None,
    seconds: Annotated[float, typer.Option(help="About how long to search.")] = 60,
    inputs: Inputs = None,
    shape: Shapes = None,
    threads: Threads = None,
    device: DeviceName = "cpu",
    weights: Weights = None,
) -> None:
    """Search for faster kernels, and keep them in the perf-db. They are for one set of shapes, or one size of graph."""
    settings.checked_seconds(seconds)
    if file is not None:
        if source not in list(graph.Algorithm) or inputs or shape or weights:
            names = ", ".join(graph.Algorithm)
            raise ArgumentError(f"a graph file follows one of {names}, with no --inputs, --shape or --weights")
        graph.graph(graph.Algorithm(source), file, device=device, threads=threads, tune=seconds)
    elif source in list(graph.Algorithm) and not Path(source).exists():
        raise ArgumentError(f"{source} needs a graph: niello tune {source} FILE")
    elif is_checkpoint(path := locate_any(source, weights, inputs=inputs)):
        decoder = niello.llm.load(path, device=device, threads=threads, weights=weights)
        sizes = {"tokens": min(256, decoder.context)} | language.sizes(shape or [])
        print(decoder.tune(**sizes, seconds=seconds))
    else:
        model = niello.load(path, device=device, threads=threads)
        feeds = arrays.gather_feeds(model, inputs, shape or [])
        print(", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items()) + arrays.remark(feeds, inputs))
        print(model.tune(feeds, seconds=seconds))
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
