"""The algorithms give on the GPU what they give on the CPU."""

import json

import numpy as np
import pytest
import scipy.sparse

from niello import algorithms, graphblas
from niello.formats.graph import read_graph
from niello.graphblas import io


def answers(adjacency, device):
    hub, lengths = int(np.argmax(np.diff(adjacency.indptr))), adjacency.astype(float)
    lengths.data = np.abs(lengths.data) % 1000 + np.arange(lengths.nnz) % 3  # One type, and no negative cycle.
    with graphblas.use(device=device):
        A = io.from_scipy_sparse(lengths)
        exact = [algorithms.bfs(A, hub), algorithms.sssp(A, hub), algorithms.connected_components(A)]
        ranks = algorithms.pagerank(A, tol=0, max_iter=10).to_dense()
        return [algorithms.triangle_count(A), *(vector.to_dict() for vector in exact)], ranks


@pytest.mark.parametrize("number", range(18))
def test_collected_graphs(gpu, shared, number):
    facts = json.loads((shared / "graphs" / "expected.json").read_text())
    square = [name for name in facts if "shape" not in facts[name]]
    adjacency = read_graph(shared / "graphs" / square[number]).adjacency().tocsr()
    (exact, ranks), (expected, expected_ranks) = answers(adjacency, "gpu"), answers(adjacency, "cpu")
    assert exact == expected
    np.testing.assert_allclose(ranks, expected_ranks, rtol=1e-12)


@pytest.mark.parametrize(
    "name", ["strongly_connected_components", "core_number", "louvain", "closeness", "hits", "betweenness"]
)
def test_the_other_algorithms(gpu, name):
    edges, results = scipy.sparse.random_array((90, 90), density=0.04, rng=np.random.default_rng(0)), []
    for device in ("gpu", "cpu"):
        with graphblas.use(device=device):
            result = getattr(algorithms, name)(edges)
            results.append((result[0] if name == "hits" else result).to_dense())
    np.testing.assert_allclose(*results, atol=1e-9)
