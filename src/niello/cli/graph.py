"""The command that analyses a graph file."""

from __future__ import annotations

import csv
import enum
import functools
import io
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import typer

from niello import files
from niello.cli.console import milliseconds, print_table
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
    strong_components = "strong-components"
    cores = enum.auto()
    truss = enum.auto()
    louvain = enum.auto()
    eigenvector = enum.auto()
    katz = enum.auto()
    hits = enum.auto()
    closeness = enum.auto()


class _Settings(NamedTuple):
    sources: list[int]
    preferred: list[int]
    weighted: bool
    parents: bool
    damping: float
    rounds: int | None
    alpha: float | None
    resolution: float | None
    k: int | None


_LABELLING = "components", "strong-components", "labels", "louvain"
_TAKERS = {
    "source": ("bfs", "sssp", "betweenness"),
    "parents": ("bfs", "sssp"),
    "personalize": ("pagerank",),
    "weighted": ("sssp", "pagerank", "louvain", "eigenvector", "katz", "hits", "closeness"),
    "alpha": ("katz",),
    "resolution": ("louvain",),
    "k": ("truss",),
}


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
    parents: Annotated[bool, typer.Option("--parents", help="With bfs and sssp, the vertex before each.")] = False,
    personalize: Annotated[
        list[str] | None, typer.Option(metavar="V", help="Where the walks of pagerank start (default: anywhere).")
    ] = None,
    weighted: Annotated[bool, typer.Option("--weighted", help="Use the weights, as sssp always does.")] = False,
    alpha: Annotated[float | None, typer.Option(help="Of katz (default: 0.1).")] = None,
    resolution: Annotated[float | None, typer.Option(help="Of louvain (default: 1).")] = None,
    k: Annotated[
        int | None, typer.Option(min=0, help="Each edge of a truss is in k - 2 triangles (default: 3).")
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
    tune: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="First search for faster kernels for this job.")
    ] = None,
    device: DeviceName = "cpu",
    threads: Threads = None,
) -> None:
    """Run an algorithm on a graph file. The file's layout is worked out, unless options give it."""
    from niello import graphblas
    from niello.formats.graph import files_read, read_graph
    from niello.formats.options import Options

    inputs = files_read(file)
    given = source, parents or None, personalize, weighted or None, alpha, resolution, k
    for (option, takers), value in zip(_TAKERS.items(), given):
        if value is not None and algorithm not in takers:
            raise ArgumentError(f"{algorithm} takes no --{option}")
    _check_options(algorithm, inputs, source or [], output)
    start = time.perf_counter()
    chosen = [name.strip() for name in columns.split(",")] if columns else []
    options = Options(separator, header, chosen, decimal, names, comments, encoding, matrix)
    weighted = weighted or algorithm == "sssp"
    loaded = read_graph(file, options, weighted=weighted)
    for note in loaded.notes:
        print(f"niello: {note}", file=sys.stderr)
    sources = [loaded.find(name) for name in source or []]
    if not sources and algorithm in ("bfs", "sssp"):
        sources = [loaded.find(str(loaded.names[loaded.first]) if len(loaded.names) else "1")]
    preferred = [loaded.find(name) for name in personalize or []]
    settings = _Settings(sources, preferred, weighted, parents, damping, rounds, alpha, resolution, k)
    edges = loaded.adjacency(undirected)
    if not weighted:
        edges.data = np.ones(edges.nnz, bool)
    read = time.perf_counter()
    with graphblas.use(device, threads):
        if tune is not None:
            print(
                graphblas.tune(
                    functools.partial(_run, algorithm, graphblas.io.from_scipy_sparse(edges), settings), tune
                )
            )
            start, read = start + time.perf_counter() - read, time.perf_counter()
        result = _run(algorithm, edges, settings)
        table = {} if algorithm == "triangles" else _table(algorithm, result)
    times = f"read in {milliseconds(read - start)}, {algorithm} in {milliseconds(time.perf_counter() - read)}"
    print(f"{len(loaded.names)} vertices and {edges.nnz} directed edges; {times} with any compiling")
    if not table:
        print(f"triangles: {result}")
        return
    if output:
        vertices = {"vertex", "parent", "source", "target", *["value"] * (algorithm in _LABELLING)}
        named = {name: loaded.names[column] if name in vertices else column for name, column in table.items()}
        _write_csv(output, inputs, named, verbatim)
    _summarise(algorithm, loaded, sources, table)


def _check_options(algorithm: Algorithm, inputs: list[Path], sources: list[str], output: Path | None) -> None:
    if len(sources) > 1 and algorithm != "betweenness":
        raise ArgumentError(f"{algorithm} takes one --source, not {len(sources)}")
    if output is None:
        return
    if algorithm == "triangles":
        raise ArgumentError("triangles has no value for each vertex to write to --output; clustering has")
    files.check_output(output, inputs)
    if (path := files.expanded(output)).is_dir() or not path.parent.is_dir():
        raise ArgumentError(f"--output {output} must name a file in a folder that exists")


def _run(algorithm: Algorithm, matrix: Any, settings: _Settings) -> Any:
    from niello import algorithms

    sources, preferred, weighted, parents, damping, rounds, alpha, resolution, k = settings
    match algorithm:
        case "bfs":
            return algorithms.bfs(matrix, sources[0], parents)
        case "sssp":
            return algorithms.sssp(matrix, sources[0], parents)
        case "pagerank":
            tolerance = _PAGERANK_TOLERANCE if rounds is None else 0
            return algorithms.pagerank(
                matrix, damping, tolerance, rounds, dict.fromkeys(preferred, 1) or None, weighted
            )
        case "triangles":
            return algorithms.triangle_count(matrix)
        case "components":
            return algorithms.connected_components(matrix)
        case "strong-components":
            return algorithms.strongly_connected_components(matrix)
        case "labels":
            return algorithms.label_propagation(matrix, _LABEL_ROUNDS if rounds is None else rounds)
        case "louvain":
            return algorithms.louvain(matrix, 1.0 if resolution is None else resolution, weighted)
        case "clustering":
            return algorithms.clustering(matrix)
        case "cores":
            return algorithms.core_number(matrix)
        case "truss":
            return algorithms.k_truss(matrix, 3 if k is None else k).select("triu").new()
        case "eigenvector":
            return algorithms.eigenvector_centrality(matrix, weighted=weighted)
        case "katz":
            return algorithms.katz_centrality(matrix, 0.1 if alpha is None else alpha, weighted=weighted)
        case "hits":
            return algorithms.hits(matrix, weighted=weighted)
        case "closeness":
            return algorithms.closeness(matrix, weighted)
    return algorithms.betweenness(matrix, sources or None)


def _table(algorithm: Algorithm, result: Any) -> dict[str, np.ndarray]:
    """The columns of the output, with vertices by their numbers."""
    if not isinstance(result, tuple):
        return dict(
            zip(("source", "target", "value") if algorithm == "truss" else ("vertex", "value"), result.to_coo())
        )
    names = ("vertex", "hub", "authority") if algorithm == "hits" else ("vertex", "value", "parent")
    return dict(zip(names, (*result[0].to_coo(), result[1].to_coo()[1])))


def _summarise(algorithm: Algorithm, loaded: Graph, sources: list[int], table: dict[str, np.ndarray]) -> None:
    if algorithm == "truss":
        vertices, values = np.unique(np.r_[table["source"], table["target"]], return_counts=True)
        print(f"the truss has {len(vertices)} vertices and {len(table['value'])} edges; with the most edges:")
    else:
        vertices, values = table["vertex"], table["authority" if algorithm == "hits" else "value"]
    heading = "vertex", {"hits": "authority", "truss": "edges", "cores": "core"}.get(algorithm, str(algorithm))
    if algorithm in ("bfs", "sssp"):
        print(f"{len(vertices)} vertices can be reached from {loaded.names[sources[0]]}; the farthest:")
        heading = "vertex", "level" if algorithm == "bfs" else "distance"
    elif algorithm in _LABELLING:
        vertices, values = np.unique(values, return_counts=True)
        print(f"{len(vertices)} {'communities' if algorithm == 'louvain' else algorithm}; the largest:")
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


def _write_csv(path: Path, inputs: list[Path], table: dict[str, np.ndarray], verbatim: bool) -> None:
    def cells(column: np.ndarray) -> Iterable[object]:
        if verbatim or column.dtype != object:
            return column.tolist()
        return (f"'{name}" if _FORMULA.match(name) else name for name in column)

    text = io.StringIO()
    text.write(",".join(table) + "\n")
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(zip(*map(cells, table.values())))
    with files.saving(path, inputs) as file:
        file.write(text.getvalue().encode())
