"""The algorithms give on the GPU what they give on the CPU."""

import json

import numpy as np
import pytest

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
