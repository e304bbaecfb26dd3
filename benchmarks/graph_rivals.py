"""The graph algorithms in SciPy, igraph, NetworKit and the GAP suite.

Each library gives, for an algorithm, a call and a function that turns its result into an array or a count.
"""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import igraph
import networkit
import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from benchmarks.graph_peers import ROUNDS
from niello.cli.peers import scipy_pagerank

_GAP_RUNS = {
    "bfs": [["bfs"]],
    "sssp": [["sssp", "-d", str(width)] for width in (2, 32, 500, 3000)],
    "pagerank": [["pr", "-i", str(ROUNDS), "-t", "0"]],
    "triangles": [["tc"]],
    "components": [["cc"]],
}


def in_scipy(edges, source, threads):
    doubles = edges.astype(np.float64)  # Or else csgraph converts it on each call.

    def triangle_count():
        lower = scipy.sparse.tril(edges, -1, format="csr").astype(bool).astype(np.int32)
        return int((lower @ lower).multiply(lower).sum())

    calls = {
        "bfs": (lambda: csgraph.breadth_first_order(doubles, source), lambda found: len(found[0])),
        "pagerank": (lambda: scipy_pagerank(edges, ROUNDS), np.asarray),
        "sssp": (lambda: csgraph.dijkstra(doubles, indices=source), np.asarray),
        # In a symmetric graph these are the weak ones, and SciPy finds them without a transpose.
        "components": (lambda: csgraph.connected_components(doubles, connection="strong"), lambda found: found[0]),
    }
    # Its product has no mask, so hubs make it take gigabytes.
    return calls | ({"triangles": (triangle_count, int)} if np.diff(edges.indptr).max() < 1000 else {})


def in_igraph(edges, source, threads):
    """Its PageRank takes no number of rounds."""
    lower = scipy.sparse.tril(edges).tocoo()
    graph = igraph.Graph(edges.shape[0], np.column_stack(lower.coords), edge_attrs={"weight": lower.data.tolist()})
    return {
        "bfs": (lambda: graph.bfs(source), lambda found: len(found[0])),
        "sssp": (lambda: graph.distances(source, weights="weight"), lambda found: np.array(found[0])),
        "triangles": (graph.transitivity_undirected, lambda share: round(share * _wedges(edges) / 3)),
        "components": (graph.connected_components, len),
    }


def _wedges(edges):
    degree = np.diff(edges.indptr).astype(np.int64)
    return int((degree * (degree - 1) // 2).sum())


def networkit_graph(edges, threads, weighted=False):
    networkit.setNumberOfThreads(threads)
    lower = scipy.sparse.tril(edges).tocoo()
    ends = tuple(axis.astype(np.uint64) for axis in lower.coords)
    graph = networkit.Graph(edges.shape[0], weighted=weighted)
    graph.addEdges((lower.data.astype(np.float64), ends) if weighted else ends)
    return graph


def in_networkit(edges, source, threads):
    graph, weighted = networkit_graph(edges, threads), networkit_graph(edges, threads, weighted=True)
    graph.indexEdges()

    def pagerank():
        ranks = networkit.centrality.PageRank(graph, tol=0)
        ranks.maxIterations = ROUNDS
        return ranks.run()

    def distances(search):
        found = np.array(search.getDistances())
        return np.where(found < 1e300, found, np.inf)

    return {
        "bfs": (lambda: networkit.distance.BFS(graph, source, False).run(), lambda x: np.isfinite(distances(x)).sum()),
        "sssp": (lambda: networkit.distance.Dijkstra(weighted, source, False).run(), distances),
        "pagerank": (pagerank, None),  # It drops the rank of vertices without edges in each round.
        "triangles": (lambda: networkit.sparsification.TriangleEdgeScore(graph).run(), lambda x: sum(x.scores()) // 3),
        "components": (lambda: networkit.components.ConnectedComponents(graph).run(), lambda x: x.numberOfComponents()),
    }


LIBRARIES = {"scipy": in_scipy, "igraph": in_igraph, "networkit": in_networkit}


@contextlib.contextmanager
def gap(folder, edges, source, threads):
    """Yields a function that gives the best seconds of an algorithm, as the program timed it, and what it printed."""
    with tempfile.TemporaryDirectory() as files:
        head = (
            b"\0" + np.array([edges.nnz, edges.shape[0]], np.int64).tobytes() + edges.indptr.astype(np.int64).tobytes()
        )
        Path(files, "g.sg").write_bytes(head + edges.indices.astype(np.int32).tobytes())
        Path(files, "g.wsg").write_bytes(head + np.column_stack([edges.indices, edges.data]).astype(np.int32).tobytes())

        def run(program, *options, trials):
            graph = Path(files, "g.wsg" if program == "sssp" else "g.sg")
            command = [Path(folder, program), "-f", graph, "-r", str(source), "-n", str(trials), "-a", *options]
            environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
            text = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
            return min(map(float, re.findall(r"Trial Time:\s+(\S+)", text))), text

        def best(name, trials):
            once, options = min((run(*options, trials=2)[0], options) for options in _GAP_RUNS[name])
            return run(*options, trials=max(2, min(4 * trials, int(2 / once))))

        yield best
