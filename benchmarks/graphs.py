"""Graph algorithms beside SuiteSparse and SciPy, and what a statement and a level of a search cost.

`python -m benchmarks.graphs [NAME ...]` picks rmat, grid, an algorithm or overheads; quick takes one round.
"""

import functools
import statistics
import sys
import time
import timeit

import numpy as np
import scipy.sparse

from benchmarks import graph_peers
from niello import algorithms, graphblas
from niello.cli import peers
from niello.cli.console import print_table
from niello.cli.demo import rmat, weighted_both_ways
from niello.graphblas import Vector, binary, io
from niello.runtime.devices.cpu import limits, target

THREADS = 2
_LONGEST_REPEATED = 3  # Seconds. SciPy is timed just once where it takes longer.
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


GRAPHS = {"rmat": lambda: rmat(18), "grid": lambda: grid(512, 512)}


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


def fastest(formulations, ours, cell: str) -> str:
    """Each is checked, and those that come close get more tries."""
    seconds = dict.fromkeys(formulations, np.inf)
    for attempt in range(4):
        for name, call in formulations.items():
            if attempt < 1 or seconds[name] < max(0.3, 1.5 * min(seconds.values())):
                start = time.perf_counter()
                theirs = finished(call)
                seconds[name] = min(seconds[name], time.perf_counter() - start)
                if not attempt:
                    check(ours, theirs, f"{cell}, {name}")
    return min(seconds, key=seconds.get)


def cells(graphs, names, rounds: int) -> None:
    print(f"{target.host().name}, {THREADS} threads, {limits.bandwidth(THREADS) / 1e9:.0f} GB/s. Times in ms.")
    table, ratios = [["cell", "Niello", "SuiteSparse", "its best formulation", "SciPy"]], []
    for graph in graphs:
        edges = GRAPHS[graph]()
        A, source = io.from_scipy_sparse(edges), int(np.flatnonzero(np.diff(edges.indptr))[0])
        suitesparse = graph_peers.suitesparse_formulations(edges, source, THREADS)
        in_scipy = graph_peers.scipy_formulations(edges, source)
        for name in names:
            ours = functools.partial(finished, ALGORITHMS[name], A, source)
            best = fastest(suitesparse[name], ours(), cell := f"{name} {graph}")
            calls = {"ours": ours, "best": functools.partial(finished, suitesparse[name][best])}
            once = timeit.timeit(in_scipy[name], number=1)
            calls |= {"scipy": in_scipy[name]} if once < _LONGEST_REPEATED else {}
            own, *others = [*peers.race(calls, rounds).values(), once][:3]
            ratios.append([seconds / own for seconds in others])
            beside = [f"{seconds * 1e3:.1f} ({seconds / own:.2f}x)" for seconds in others]
            table.append([cell, f"{own * 1e3:.1f}", beside[0], best, beside[1]])
    print_table(table)
    means = map(statistics.geometric_mean, zip(*ratios))
    print("geometric mean: {:.2f}x SuiteSparse, {:.2f}x SciPy".format(*means))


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


def overheads(rounds: int) -> None:
    print(f"Recording a statement: {recording_seconds() * 1e6:.1f} µs")
    searches, levels = {}, {}
    # A frontier is a diagonal. The second grid has the same mean length as the first, and the third the same longest.
    for height, width in ((512, 512), (10240, 256), (5120, 512)):
        name = f"{height} x {width}"
        searches[name] = functools.partial(finished, algorithms.bfs, io.from_scipy_sparse(grid(height, width)), 0)
        levels[name] = searches[name]().to_dense().max() + 1
    for name, seconds in peers.race(searches, rounds).items():
        print(f"A level of BFS on the {name} grid: {seconds / levels[name] * 1e6:.1f} µs")


def main() -> None:
    words = set(sys.argv[1:])
    if unknown := words - {*GRAPHS, *ALGORITHMS, "overheads", "quick"}:
        sys.exit(f"there is no {unknown.pop()!r}\n{__doc__}")
    rounds = 1 if "quick" in words else 9
    words.discard("quick")
    with graphblas.use(threads=THREADS):
        if words != {"overheads"}:
            cells(*([name for name in group if name in words] or group for group in (GRAPHS, ALGORITHMS)), rounds)
        if not words or "overheads" in words:
            overheads(rounds)


if __name__ == "__main__":
    main()
