"""The command that analyses a graph file."""

from __future__ import annotations

import csv
import enum
import io
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from niello import files
from niello.cli.console import milliseconds, print_table, progress_bars
from niello.cli.models import DeviceName, Threads
from niello.errors import ArgumentError

if TYPE_CHECKING:
    from niello.formats.graph import Graph

_SHOWN = 10
# Tighter than the library's default: a file of ranks should not depend on where the rounds happened to stop.
_PAGERANK_TOLERANCE = 1e-10
_LABEL_ROUNDS = 10
_FORMULA = re.compile(r"[=@\t\r]|[-+](?!\d+(\.\d+)?\Z)")


class Algorithm(enum.StrEnum):
    bfs = enum.auto()
    sssp = enum.auto()
    pagerank = enum.auto()
    triangles = enum.auto()
    components = enum.auto()
    labels = enum.auto()
    clustering = enum.auto()
    betweenness = enum.auto()


def graph(
    algorithm: Annotated[Algorithm, typer.Argument(metavar="ALGORITHM", help=f"One of {', '.join(Algorithm)}.")],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Edges as text or Parquet, .mtx, GraphML, GML, DIMACS, .npz.")
    ],
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="V", help="Where bfs and sssp start (default: the first vertex), or betweenness (all)."),
    ] = None,
    undirected: Annotated[bool, typer.Option("--undirected", help="Each edge also goes the other way.")] = False,
    output: Annotated[Path | None, typer.Option(help="Write each vertex's value to this CSV file.")] = None,
    damping: Annotated[float, typer.Option(help="Of pagerank.")] = 0.85,
    rounds: Annotated[
        int | None, typer.Option(min=0, help="Of pagerank (default: until it converges) and labels (10).")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="SOURCE,TARGET[,WEIGHT]", help="By name, or counting from 1.")
    ] = None,
    separator: Annotated[str | None, typer.Option(help="One character, tab or space.")] = None,
    header: Annotated[
        bool | None, typer.Option("--header/--no-header", help="Whether a line names the columns.")
    ] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark of weights: . or ,")] = None,
    names: Annotated[bool, typer.Option("--names", help="Allow a few words among numbered vertices.")] = False,
    comments: Annotated[str | None, typer.Option(metavar="MARKS", help="What begins a comment, or none.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of a file that is not UTF-8, such as cp1252.")] = None,
    matrix: Annotated[bool, typer.Option("--matrix", help="The table is an adjacency matrix.")] = False,
    verbatim: Annotated[
        bool, typer.Option("--verbatim", help="Write no ' before names that a spreadsheet would take for formulas.")
    ] = False,
    device: DeviceName = "cpu",
    threads: Threads = None,
) -> None:
    """Run an algorithm on a graph file. The file's layout is worked out, unless options give it."""
    from niello import graphblas
    from niello.formats.graph import files_read, read_graph
    from niello.formats.options import Options

    inputs = files_read(file)
    _check_options(algorithm, inputs, source or [], output)
    start = time.perf_counter()
    chosen = [name.strip() for name in columns.split(",")] if columns else []
    options = Options(separator, header, chosen, decimal, names, comments, encoding, matrix)
    loaded = read_graph(file, options, weighted=algorithm == "sssp")
    for note in loaded.notes:
        print(f"niello: {note}", file=sys.stderr)
    sources = [loaded.find(name) for name in source or []]
    if not sources and algorithm in ("bfs", "sssp"):
        sources = [loaded.find(str(loaded.names[loaded.first]) if len(loaded.names) else "1")]
    edges = loaded.adjacency(undirected)
    read = time.perf_counter()
    with progress_bars(), graphblas.use(device, threads):
        result = _run(algorithm, edges, sources, damping, rounds)
        vertices, values = (None, None) if algorithm == "triangles" else result.to_coo()
    times = f"read in {milliseconds(read - start)}, {algorithm} in {milliseconds(time.perf_counter() - read)}"
    print(f"{len(loaded.names)} vertices and {edges.nnz} directed edges; {times} with any compiling")
    if vertices is None or values is None:
        print(f"triangles: {result}")
        return
    if output:
        labelled = loaded.names[values] if algorithm in ("components", "labels") else values
        _write_csv(output, inputs, loaded.names[vertices], labelled, verbatim)
    _summarise(algorithm, loaded, sources, vertices, values)


def _check_options(algorithm: Algorithm, inputs: list[Path], sources: list[str], output: Path | None) -> None:
    if sources and algorithm not in ("bfs", "sssp", "betweenness"):
        raise ArgumentError(f"{algorithm} takes no --source")
    if len(sources) > 1 and algorithm != "betweenness":
        raise ArgumentError(f"{algorithm} takes one --source, not {len(sources)}")
    if output is None:
        return
    if algorithm == "triangles":
        raise ArgumentError("triangles has no value for each vertex to write to --output; clustering has")
    files.check_output(output, inputs)
    if (path := files.expanded(output)).is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"--output {output} must name a file in a folder that exists")


def _run(algorithm: Algorithm, matrix: Any, sources: list[int], damping: float, rounds: int | None) -> Any:
    from niello import algorithms

    if algorithm != "sssp":
        matrix.data = np.ones(matrix.nnz, bool)
    match algorithm:
        case "bfs":
            return algorithms.bfs(matrix, sources[0])
        case "sssp":
            return algorithms.sssp(matrix, sources[0])
        case "pagerank" if rounds is None:
            return algorithms.pagerank(matrix, damping, _PAGERANK_TOLERANCE)
        case "pagerank" if rounds is not None:
            return algorithms.pagerank(matrix, damping, 0, rounds)
        case "triangles":
            return algorithms.triangle_count(matrix)
        case "components":
            return algorithms.connected_components(matrix)
        case "labels":
            return algorithms.label_propagation(matrix, _LABEL_ROUNDS if rounds is None else rounds)
        case "clustering":
            return algorithms.clustering(matrix)
    return algorithms.betweenness(matrix, sources or None)


def _summarise(
    algorithm: Algorithm, loaded: Graph, sources: list[int], vertices: np.ndarray, values: np.ndarray
) -> None:
    heading = "vertex", str(algorithm)
    if algorithm in ("bfs", "sssp"):
        print(f"{len(vertices)} vertices can be reached from {loaded.names[sources[0]]}; the farthest:")
        heading = "vertex", "level" if algorithm == "bfs" else "distance"
    elif algorithm in ("components", "labels"):
        vertices, values = np.unique(values, return_counts=True)
        print(f"{len(vertices)} {algorithm}; the largest:")
        heading = "label", "vertices"
    elif algorithm == "clustering" and len(values):
        print(f"the mean is {values.mean():.6g}; the highest:")
    top = np.argsort(-values, kind="stable")[:_SHOWN]
    shown = [f"{value:.8g}" if isinstance(value, float) else value for value in values[top].tolist()]
    # A name may hold control characters, or ones that the terminal's encoding lacks.
    encoding = sys.stdout.encoding or "utf-8"
    printable = (name if str(name).isprintable() else repr(name) for name in loaded.names[vertices[top]])
    print_table(
        [heading, *zip((str(x).encode(encoding, "backslashreplace").decode(encoding) for x in printable), shown)]
    )


def _write_csv(path: Path, inputs: list[Path], names: np.ndarray, values: np.ndarray, verbatim: bool) -> None:
    def cells(column: np.ndarray) -> Iterable[object]:
        if verbatim or column.dtype != object:
            return column.tolist()
        return (f"'{name}" if _FORMULA.match(name) else name for name in column)

    text = io.StringIO()
    text.write("vertex,value\n")
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(zip(cells(names), cells(values)))
    with files.saving(path, inputs) as file:
        file.write(text.getvalue().encode())
