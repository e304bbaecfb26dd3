"""Graph algorithms beside GAP, SciPy, igraph, NetworKit and SuiteSparse, and what a statement and a round cost.

Names pick graphs, algorithms, peers, louvain or overheads.
"""

import argparse
import contextlib
import functools
import re
import statistics
import time

import numpy as np
import scipy.sparse
import scipy.spatial

import niello
from benchmarks import graph_peers, graph_rivals
from niello import algorithms, graphblas
from niello.cli import peers
from niello.cli.console import print_table
from niello.cli.demo import rmat, weighted_both_ways
from niello.graphblas import Vector, binary, io, semiring
from niello.runtime.devices.cpu import limits, target

THREADS = 2
_CLOSE = 2  # A library that takes more than this many times the best peer's time in one call is not raced.
PEERS = ("gap", *graph_rivals.LIBRARIES, "suitesparse")
ALGORITHMS = {
    "bfs": algorithms.bfs,
    "pagerank": lambda A, _: algorithms.pagerank(A, tol=0, max_iter=graph_peers.ROUNDS),
    "sssp": algorithms.sssp,
    "triangles": lambda A, _: algorithms.triangle_count(A),
    "components": lambda A, _: algorithms.connected_components(A),
}


def grid(height: int, width: int) -> scipy.sparse.csr_array:
    vertex = np.arange(height * width, dtype=np.int32).reshape(height, width)
    ends = np.r_[vertex[:, 1:].ravel(), vertex[1:].ravel()], np.r_[vertex[:, :-1].ravel(), vertex[:-1].ravel()]
    pattern = scipy.sparse.csr_array((np.ones(len(ends[0]), bool), ends), (vertex.size, vertex.size))
    return weighted_both_ways(pattern, np.random.default_rng(0))


def roads(count: int, seed: int = 0) -> scipy.sparse.csr_array:
    """A triangulation of random points, numbered along a strip of 8 x 1, and thinned to 3.5 edges at each."""
    rng = np.random.default_rng(seed)
    corners = scipy.spatial.Delaunay(np.column_stack([np.sort(8 * rng.random(count)), rng.random(count)])).simplices
    sides = scipy.sparse.csr_array(
        (np.ones(corners.size, bool), (corners.ravel(), corners[:, [1, 2, 0]].ravel())), (count, count)
    )
    lower = scipy.sparse.tril(sides + sides.T, format="csr")
    lower.data = rng.random(lower.nnz) < 1.75 * count / lower.nnz
    lower.eliminate_zeros()
    return weighted_both_ways(lower, rng)


GRAPHS = {"rmat": lambda: rmat(18), "grid": lambda: grid(512, 512), "roads": lambda: roads(200_000)}


def finished(call, *arguments):
    """Both libraries may leave work pending."""
    result = call(*arguments)
    if hasattr(result, "wait"):
        result.wait()
    return result


def check(ours, theirs, name: str) -> None:
    if isinstance(ours, int):
        assert ours == theirs, name
    else:
        np.testing.assert_array_equal(ours.to_coo()[0], theirs.to_coo()[0], name)
        tolerance = 1e-3 if "pagerank" in name else 0
        np.testing.assert_allclose(ours.to_coo()[1], theirs.to_coo()[1], rtol=tolerance, err_msg=name)


def fastest(formulations, ours, cell: str):
    """Of SuiteSparse's. Each is checked, and those that come close get another try."""
    seconds = dict.fromkeys(formulations, np.inf)
    for attempt in range(2):
        for name, call in formulations.items():
            if attempt < 1 or seconds[name] < min(1, 1.5 * min(seconds.values())):
                start = time.perf_counter()
                theirs = finished(call)
                seconds[name] = min(seconds[name], time.perf_counter() - start)
                if not attempt:
                    check(ours, theirs, f"{cell}, {name}")
    return functools.partial(finished, formulations[min(seconds, key=seconds.get)])


def summary(name: str, result):
    """What the other libraries' results are compared with."""
    if name in ("sssp", "pagerank"):
        return result.to_dense(np.inf)
    return result if name == "triangles" else result.nvals if name == "bfs" else len(np.unique(result.to_dense()))


def check_gap(name: str, result, text: str) -> None:
    """It prints a count, or else the top ranks of another iteration than ours."""
    if found := re.search(r"Tree (?:has|reaches) (\d+) nodes|(\d+) triangles|are (\d+) comp", text):
        assert int(next(filter(None, found.groups()))) == (result.nvals if name == "sssp" else summary(name, result))
    assert found or name == "pagerank"


def cell(name: str, ours, libraries, suitesparse, gap, rounds: int) -> dict[str, float]:
    result, seconds, calls = ours(), {}, {"niello": ours}
    if gap:
        seconds["gap"], text = gap(name, rounds)
        check_gap(name, result, text)
    for library, (call, read) in ((library, own[name]) for library, own in libraries.items() if name in own):
        start, theirs = time.perf_counter(), call()
        seconds[library] = time.perf_counter() - start
        if read:
            np.testing.assert_allclose(
                summary(name, result), read(theirs), 1e-3 * (name == "pagerank"), err_msg=library
            )
    calls |= {
        x: own[name][0] for x, own in libraries.items() if name in own and seconds[x] < _CLOSE * min(seconds.values())
    }
    calls |= {"suitesparse": fastest(suitesparse[name], result, name)} if suitesparse else {}
    return seconds | peers.race(calls, rounds)


def cells(graphs, names, chosen, options) -> None:
    print(f"{target.host().name}, {THREADS} threads, {limits.bandwidth(THREADS) / 1e9:.0f} GB/s. Times in ms.")
    table, ratios = [["cell", "niello", *chosen, "the fastest but SuiteSparse", "SuiteSparse"]], []
    for graph in graphs:
        edges = GRAPHS[graph]()
        A, source = io.from_scipy_sparse(edges), int(np.flatnonzero(np.diff(edges.indptr) > 2)[0])
        libraries = {x: make(edges, source, THREADS) for x, make in graph_rivals.LIBRARIES.items() if x in chosen}
        suitesparse = "suitesparse" in chosen and graph_peers.suitesparse_formulations(edges, source, THREADS)
        with (
            graph_rivals.gap(options.gap, edges, source, THREADS)
            if "gap" in chosen
            else contextlib.nullcontext() as gap
        ):
            for name in names:
                ours = functools.partial(finished, ALGORITHMS[name], A, source)
                seconds = cell(name, ours, libraries, suitesparse, gap, options.rounds)
                times = [f"{seconds[x] * 1e3:.2f}" if x in seconds else "" for x in ("niello", *chosen)]
                own, theirs = seconds.pop("niello"), seconds.pop("suitesparse", np.nan)
                ratios.append([min(seconds.values(), default=np.nan) / own, theirs / own])
                table.append([f"{name} {graph}", *times, *("" if np.isnan(x) else f"{x:.2f}x" for x in ratios[-1])])
    print_table(table)
    print("geometric mean: {:.2f}x the fastest peer, {:.2f}x SuiteSparse".format(*np.exp(np.log(ratios).mean(0))))


def louvain(graphs, rounds: int) -> None:
    community = graph_rivals.networkit.community
    table = [["Louvain on", "niello, ms", "modularity", "NetworKit, ms", "modularity", "ratio"]]
    for graph in graphs:
        edges = GRAPHS[graph]()
        A, theirs = io.from_scipy_sparse(edges), graph_rivals.networkit_graph(edges, THREADS)
        calls = {"ours": functools.partial(algorithms.louvain, A), "theirs": lambda G=theirs: community.PLM(G).run()}
        labels = graph_rivals.networkit.Partition(edges.shape[0], calls["ours"]().to_dense().tolist())
        found = [community.Modularity().getQuality(x, theirs) for x in (labels, calls["theirs"]().getPartition())]
        own, other = peers.race(calls, rounds).values()
        figures = f"{own * 1e3:.0f} {found[0]:.5f} {other * 1e3:.0f} {found[1]:.5f} {other / own:.2f}x"
        table.append([graph, *figures.split()])
    print_table(table)


def recording_seconds() -> float:
    """Of one statement with a mask and an accumulator, in runs too short to fill the queue."""
    u, v, w = (Vector.from_dense(np.ones(8)) for _ in range(3))
    samples = []
    for _ in range(2000):
        start = time.perf_counter()
        for _ in range(8):
            w(u.S, binary.min) << u.ewise_mult(v, binary.times)
        samples.append((time.perf_counter() - start) / 8)
        w.wait()
    return statistics.median(samples)


def textbook_bfs(A, source: int) -> Vector:
    level, frontier = Vector(int, A.nrows), Vector.from_coo([source], True, size=A.nrows)

    def step(depth):
        level(frontier.S) << depth
        frontier(~level.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
        return frontier

    graphblas.repeat(step)
    return level


def overheads(rounds: int) -> None:
    print(f"Recording a statement: {recording_seconds() * 1e6:.1f} µs")
    path = io.from_scipy_sparse(grid(1, 200_000))
    for name, search in {"algorithms.bfs": algorithms.bfs, "the textbook's loop": textbook_bfs}.items():
        seconds = peers.race({name: functools.partial(finished, search, path, 0)}, rounds)[name]
        with niello.trace() as trace:
            finished(search, path, 0)
        print(f"A path of 200,000 vertices by {name}: {seconds * 1e3:.1f} ms, in {trace.submissions} submission")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.graphs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--gap", metavar="FOLDER", help="where the GAP suite's programs are")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    words, extras = set(options.names), {"louvain", "overheads"}
    if unknown := words - {*GRAPHS, *ALGORITHMS, *PEERS, *extras}:
        parser.error(f"there is no {unknown.pop()!r}")
    graphs, names, chosen = ([x for x in group if x in words] or list(group) for group in (GRAPHS, ALGORITHMS, PEERS))
    with graphblas.use(threads=THREADS):
        if words & set(ALGORITHMS) or not words & extras:
            cells(graphs, names, [peer for peer in chosen if peer != "gap" or options.gap], options)
        if not words or "louvain" in words:
            louvain(graphs, options.rounds)
        if not words or "overheads" in words:
            overheads(options.rounds)


if __name__ == "__main__":
    main()
