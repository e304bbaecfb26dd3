from collections import Counter

import networkx
import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph

import niello
from niello import algorithms
from niello.graphblas import Matrix, io


def matrix_of(size, edges, dtype=float):
    rows, cols, weights = zip(*edges) if edges else ([], [], [])
    return scipy.sparse.coo_array((np.array(weights, dtype), (rows, cols)), (size, size))


def entries(vector):
    return dict(zip(*(part.tolist() for part in vector.to_coo())))


@pytest.fixture(params=[(1, 0), (6, 0), (1, 1), (9, 30), (70, 90), (300, 260), (200, 2000)], ids=str)
def graphs(request, rng):
    """A directed graph with zero weights and self-loops, as a SciPy array and in NetworkX."""
    size, count = request.param
    graph = networkx.empty_graph(size, networkx.DiGraph)
    graph.add_weighted_edges_from(np.c_[rng.integers(size, size=(count, 2)), rng.integers(9, size=count)].tolist())
    return matrix_of(size, list(graph.edges(data="weight"))), graph


def test_paths(graphs):
    matrix, graph = graphs
    source = max(graph, key=graph.out_degree)
    assert entries(algorithms.bfs(matrix, source)) == networkx.single_source_shortest_path_length(graph, source)
    assert entries(algorithms.sssp(matrix, source)) == networkx.single_source_dijkstra_path_length(graph, source)


@pytest.mark.parametrize("name", ["bfs", "sssp"])
def test_parents_make_a_tree_of_shortest_paths(graphs, name):
    matrix, graph = graphs
    source, weight = max(graph, key=graph.out_degree), "weight" if name == "sssp" else None
    lengths, parents = map(entries, getattr(algorithms, name)(matrix, source, parents=True))
    assert lengths == networkx.shortest_path_length(graph, source, weight=weight)
    assert parents.pop(source) == source
    tree = graph.edge_subgraph((parent, child) for child, parent in parents.items()).copy()
    tree.add_node(source)
    assert networkx.shortest_path_length(tree, source, weight=weight) == lengths


@pytest.mark.parametrize("spread", [0, 1, 8])
def test_paths_across_a_grid_whatever_the_spread_of_its_weights(rng, spread):
    matrix = networkx.to_scipy_sparse_array(networkx.grid_2d_graph(60, 70), dtype=float)
    matrix.data = np.exp(spread * rng.normal(size=matrix.nnz))
    assert np.array_equal(algorithms.sssp(matrix, 9).to_dense(), scipy.sparse.csgraph.dijkstra(matrix, indices=9))
    hops = scipy.sparse.csgraph.dijkstra(matrix, indices=9, unweighted=True)
    assert np.array_equal(algorithms.bfs(matrix, 9).to_dense(), hops)


def test_pagerank_with_weights_and_preferences(graphs):
    matrix, graph = graphs
    preferred = {0: 3, len(graph) // 2: 1}
    expected = networkx.pagerank(graph, personalization=preferred, tol=1e-15, max_iter=900)
    ranks = algorithms.pagerank(matrix, tol=1e-13, personalization=preferred, weighted=True)
    assert entries(ranks) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_spectral_centralities(rng, weight):
    graph = networkx.gnp_random_graph(60, 0.15, seed=1, directed=True)
    networkx.set_edge_attributes(graph, {edge: rng.random() for edge in graph.edges} if weight else 1, "weight")
    matrix, weighted = networkx.to_scipy_sparse_array(graph, dtype=float), weight is not None
    pairs = [
        (
            algorithms.eigenvector_centrality(matrix, weighted=weighted),
            networkx.eigenvector_centrality_numpy(graph, weight),
        ),
        (
            algorithms.katz_centrality(matrix, 0.05, weighted=weighted),
            networkx.katz_centrality_numpy(graph, 0.05, weight=weight),
        ),
        *zip(algorithms.hits(matrix, weighted=weighted), networkx.hits(graph)),
    ]
    for actual, expected in pairs:
        assert entries(actual) == pytest.approx(expected, abs=1e-8)
    with pytest.raises(niello.ConvergenceError, match="alpha"):
        algorithms.katz_centrality(matrix, 0.9, weighted=weighted)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_closeness(graphs, weight):
    matrix, graph = graphs
    expected = networkx.closeness_centrality(graph, distance=weight)
    assert entries(algorithms.closeness(matrix, weighted=bool(weight))) == pytest.approx(expected)


def test_strong_components(graphs):
    matrix, graph = graphs
    expected = {vertex: min(part) for part in networkx.strongly_connected_components(graph) for vertex in part}
    assert entries(algorithms.strongly_connected_components(matrix)) == expected


def test_cores_and_trusses(graphs):
    matrix, graph = graphs
    simple = graph.to_undirected()
    simple.remove_edges_from(list(networkx.selfloop_edges(simple)))
    assert entries(algorithms.core_number(matrix)) == networkx.core_number(simple)
    for k in (2, 3, 4):
        truss = networkx.k_truss(simple, k)
        expected = {(u, v): len(networkx.common_neighbors(truss, u, v)) for u in truss for v in truss[u]}
        rows, columns, support = algorithms.k_truss(matrix, k).to_coo()
        assert dict(zip(zip(rows.tolist(), columns.tolist()), support.tolist())) == expected


@pytest.mark.parametrize(
    "graph",
    [
        networkx.karate_club_graph(),
        networkx.planted_partition_graph(20, 30, 0.3, 0.01, seed=0),
        networkx.path_graph(500),
    ],
    ids=["karate", "planted", "path"],
)
def test_louvain_is_as_modular_as_that_of_networkx(graph):
    labels = entries(algorithms.louvain(networkx.to_scipy_sparse_array(graph), weighted=True))
    found, theirs = networkx.utils.groups(labels), networkx.community.louvain_communities(graph, seed=0)
    assert all(label == min(members) for label, members in found.items())
    assert networkx.community.modularity(graph, found.values()) > networkx.community.modularity(graph, theirs) - 0.01


def test_pagerank(graphs):
    matrix, graph = graphs
    expected = networkx.pagerank(graph, alpha=0.7, weight=None, tol=1e-14, max_iter=500)
    assert entries(algorithms.pagerank(matrix, damping=0.7, tol=1e-12)) == pytest.approx(expected, rel=1e-9)


def lasso(length, dtype=float):
    """A path that runs into a cycle, round which the rank goes on swinging."""
    return matrix_of(2 * length, [*((k, k + 1, 1) for k in range(2 * length - 1)), (2 * length - 1, length, 1)], dtype)


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-6), (np.float32, 1e-6), (np.float32, 1e-12)])
def test_pagerank_runs_until_it_has_converged(dtype, tol):
    matrix = lasso(200, dtype)
    exact = np.linalg.solve(np.eye(400) - 0.99 * matrix.toarray().T.astype(float), np.full(400, 0.01 / 400))
    assert np.abs(algorithms.pagerank(matrix, damping=0.99, tol=tol).to_dense() - exact).sum() < 1e-5


def test_pagerank_does_not_take_a_slow_leak_for_its_limit():
    leaky = np.kron(np.eye(2), np.ones((30, 30)))
    leaky[0, 30] = 1
    steps = (leaky / leaky.sum(1, keepdims=True)).T
    exact = np.linalg.solve(np.eye(60) - 0.999 * steps, np.full(60, 0.001 / 60))
    ranks = algorithms.pagerank(scipy.sparse.csr_array(leaky), damping=0.999, tol=2e-3)
    assert np.abs(ranks.to_dense() - exact).sum() < 2e-2


@pytest.mark.parametrize("damping", [0.99, 1])
def test_pagerank_that_runs_out_of_rounds_is_an_error_unless_they_were_asked_for(damping):
    matrix, expected = lasso(5), np.full(10, 0.1)
    with pytest.raises(niello.ConvergenceError, match=r"in 3 rounds.*tol=0"):
        algorithms.pagerank(matrix, damping, max_iter=3)
    for _ in range(3):
        expected = damping * (matrix.T @ expected) + (1 - damping) / 10
    assert algorithms.pagerank(matrix, damping, tol=0, max_iter=3).to_dense() == pytest.approx(expected)


def test_components(graphs):
    matrix, graph = graphs
    expected = {vertex: min(part) for part in networkx.weakly_connected_components(graph) for vertex in part}
    assert entries(algorithms.connected_components(matrix)) == expected


def test_triangles_and_clustering(graphs):
    matrix, graph = graphs
    graph.remove_edges_from(list(networkx.selfloop_edges(graph)))
    simple = graph.to_undirected()
    assert algorithms.triangle_count(matrix) == sum(networkx.triangles(simple).values()) // 3
    expected = {vertex: networkx.density(graph.subgraph(simple[vertex])) for vertex in graph}
    assert entries(algorithms.clustering(matrix)) == pytest.approx(expected)


def test_triangles_among_hubs():
    graph = networkx.barabasi_albert_graph(600, 3, seed=0)
    graph.add_edges_from([(0, 0), (5, 5), *((7, k) for k in range(0, 600, 2))])
    expected = sum(networkx.triangles(graph).values()) // 3
    assert algorithms.triangle_count(scipy.sparse.triu(networkx.to_scipy_sparse_array(graph))) == expected


def test_label_propagation(graphs):
    matrix, graph = graphs
    labels = {vertex: vertex for vertex in graph}
    for _ in range(3):
        votes = {v: Counter(labels[u] for u in networkx.all_neighbors(graph, v) if u != v) for v in graph}
        labels = {v: max(sorted(votes[v]), key=votes[v].get, default=labels[v]) for v in graph}
    assert entries(algorithms.label_propagation(matrix, max_iter=3)) == labels


def test_betweenness(graphs):
    matrix, graph = graphs
    sources = list(graph)[:: 1 if len(graph) < 100 else 29]
    expected = networkx.betweenness_centrality_subset(graph, sources, list(graph))
    assert entries(algorithms.betweenness(matrix, sources)) == pytest.approx(expected)


def test_components_of_long_shuffled_paths(rng):
    order = rng.permutation(3000).tolist()
    matrix = matrix_of(3000, [(order[k], order[k + 1], 1) for k in range(2999) if k != 999])
    expected = dict.fromkeys(order[:1000], min(order[:1000])) | dict.fromkeys(order[1000:], min(order[1000:]))
    assert entries(algorithms.connected_components(matrix)) == expected


def test_a_graph_without_vertices():
    matrix = matrix_of(0, [])
    assert algorithms.triangle_count(matrix) == 0
    assert algorithms.k_truss(matrix, 3).shape == (0, 0)
    for name in sorted(set(algorithms.__all__) - {"bfs", "sssp", "triangle_count", "k_truss", "hits"}):
        assert getattr(algorithms, name)(matrix).size == 0


def test_repeated_entries_mean_their_sum_as_in_scipy_and_the_array_is_left_alone():
    matrix = scipy.sparse.csr_array(([0.0, 5, 3], [1, 2, 2], [0, 1, 3, 3]), (3, 3))
    assert entries(algorithms.sssp(matrix, 0)) == {0: 0, 1: 0, 2: 8}
    assert matrix.nnz == 3


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize(
    ("dtype", "weight"), [(np.int8, 100), (np.uint8, 128), (np.int32, 2**30), (np.int64, 2**53 + 1), (np.uint64, 2**63)]
)
def test_the_sum_of_repeated_entries_does_not_wrap_round(form, dtype, weight):
    matrix = scipy.sparse.csr_array((np.full(2, weight, dtype), [1, 1], [0, 2, 2]), (2, 2))
    matrix = matrix.tobsr((1, 1)) if form == "bsr" else matrix.asformat(form)
    assert entries(algorithms.sssp(matrix, 0)) == {0: 0, 1: 2 * weight}


@pytest.mark.parametrize("form", ["csr", "coo"])
def test_repeated_truth_values_weigh_what_they_do_in_scipy(form):
    matrix = scipy.sparse.csr_array(([True, True], [1, 1], [0, 2, 2]), (2, 2)).asformat(form)
    assert algorithms.sssp(matrix, 0).to_dense().tolist() == scipy.sparse.csgraph.dijkstra(matrix, indices=0).tolist()


@pytest.mark.parametrize(("dtype", "weight"), [(np.int8, 127), (np.int64, 2**53 + 1), (np.int64, 2**62), (bool, True)])
def test_distances_do_not_overflow(dtype, weight):
    matrix = matrix_of(4, [(k, k + 1, weight) for k in range(3)], dtype)
    assert entries(algorithms.sssp(matrix, 0)) == {k: k * weight for k in range(4)}


def test_negative_edges_zero_cycles_and_cycles_out_of_reach_are_no_error():
    path = [(k, k + 1, -1) for k in range(299)] + [(k + 1, k, 1) for k in range(299)]
    matrix = matrix_of(302, [*path, (300, 301, -1), (301, 300, -1)])
    assert entries(algorithms.sssp(matrix, 0)) == {k: -k for k in range(300)}


@pytest.mark.parametrize("size", [4, 100_000])
@pytest.mark.parametrize("cycle", [[(1, 1, -1)], [(1, 2, 4), (2, 3, -3), (3, 1, -2)]])
def test_a_negative_cycle_is_found_long_before_the_last_round(size, cycle):
    with niello.trace() as trace, pytest.raises(niello.NielloError, match="negative cycle"):
        algorithms.sssp(matrix_of(size, [(0, 1, 5), *cycle]), 0)
    assert len(trace.launches) < 1000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda A: algorithms.bfs(A, 3), "no source vertex 3"),
        (lambda A: algorithms.sssp(A, -1), "no source vertex -1"),
        (lambda A: algorithms.bfs(A, 1.5), "must be an integer"),
        (lambda A: algorithms.betweenness(A, [0, 9]), "no source vertex 9"),
        (lambda A: algorithms.betweenness(A, 1), "list of vertices"),
        (lambda A: algorithms.sssp(A * np.nan, 0), "NaN"),
        (lambda A: algorithms.pagerank(A, damping=1.5), "damping"),
        (lambda A: algorithms.pagerank(A, max_iter=-1), "max_iter"),
        (lambda A: algorithms.pagerank(A, personalization=[0, 0, 0]), "not all zero"),
        (lambda A: algorithms.pagerank(A, personalization=[1]), "size 1"),
        (lambda A: algorithms.louvain(-A, weighted=True), "negative"),
        (lambda A: algorithms.closeness(-A, weighted=True), "negative"),
        (lambda A: algorithms.k_truss(A, 2.5), "whole number"),
        (lambda A: algorithms.triangle_count(A.tocsr()[:2]), "square"),
        (lambda A: algorithms.clustering(A.toarray()), "not a numpy.ndarray"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(niello.NielloError, match=message):
        call(matrix_of(3, [(0, 1, 1)]))


def test_a_transposed_matrix_reverses_the_edges():
    A = io.from_scipy_sparse(matrix_of(3, [(0, 1, 1), (1, 2, 1)]))
    assert entries(algorithms.bfs(A.T, 2)) == {2: 0, 1: 1, 0: 2}


def test_a_round_of_pagerank_is_no_submission_and_at_most_two_launches(rng):
    A = io.from_scipy_sparse(scipy.sparse.random_array((500, 500), density=0.01, rng=rng))
    algorithms.pagerank(A, tol=0, max_iter=5)
    with niello.trace() as few:
        algorithms.pagerank(A, tol=0, max_iter=5)
    with niello.trace() as many:
        algorithms.pagerank(A, tol=0, max_iter=15)
    assert 10 <= len(many.launches) - len(few.launches) <= 20
    assert many.submissions == few.submissions


@pytest.mark.parametrize("size", [12, 15, 25, 40])
@pytest.mark.parametrize("tol", [1e-9, 0])
def test_katz_scores_that_grow_without_end_are_an_error(size, tol):
    matrix = networkx.to_scipy_sparse_array(networkx.complete_graph(size))
    with pytest.raises(niello.ConvergenceError, match="alpha must be under"):
        algorithms.katz_centrality(matrix, tol=tol, max_iter=50_000)


@pytest.mark.parametrize("scale", [np.float32(2.0**-140), np.float32(2.0**124), 2.0**-1030, 2.0**700], ids=str)
def test_centralities_do_not_depend_on_the_unit_of_the_weights(scale):
    graph = networkx.karate_club_graph()
    matrix = networkx.to_scipy_sparse_array(graph, dtype=type(scale)) * scale
    expected = networkx.pagerank(graph, tol=1e-12, max_iter=900)
    assert entries(algorithms.pagerank(matrix, weighted=True)) == pytest.approx(expected, abs=1e-5)
    expected = networkx.eigenvector_centrality_numpy(graph, "weight")
    assert entries(algorithms.eigenvector_centrality(matrix, weighted=True)) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("weight", [-(10**18), -1e307, -np.inf])
def test_a_negative_cycle_does_not_hide_in_an_overflow(weight):
    with pytest.raises(niello.NielloError, match="negative cycle"):
        algorithms.sssp(matrix_of(2, [(0, 1, weight), (1, 0, 1)], type(weight)), 0)


def test_rounding_on_a_cycle_that_weighs_nothing_loses_no_parent():
    distances, parents = algorithms.sssp(matrix_of(3, [(0, 1, 0.1), (1, 2, 0.7), (2, 1, -0.7)]), 0, parents=True)
    assert entries(distances) == pytest.approx({0: 0, 1: 0.1, 2: 0.8})
    assert entries(parents) == {0: 0, 1: 0, 2: 1}


def test_a_long_search_with_negative_weights_takes_memory_by_the_entries():
    ids = np.arange(200) * 10**7
    A = Matrix.from_coo(ids[:-1], ids[1:], -1, nrows=2 * 10**9, ncols=2 * 10**9)
    assert entries(algorithms.sssp(A, 0)) == dict(zip(ids.tolist(), range(0, -200, -1)))


def test_betweenness_in_a_deep_graph_from_more_sources_than_run_at_once(monkeypatch):
    monkeypatch.setattr("niello.algorithms.geodesics._SIZE_OF_COPIES", 4000)
    graph = networkx.convert_node_labels_to_integers(networkx.grid_2d_graph(3, 40))
    expected = networkx.betweenness_centrality(graph.to_directed(), normalized=False)
    assert entries(algorithms.betweenness(networkx.to_scipy_sparse_array(graph))) == pytest.approx(expected)


def test_more_shortest_paths_than_can_be_counted_are_an_error():
    layers = scipy.sparse.kron(scipy.sparse.eye_array(258, k=1), np.ones((16, 16)), "coo")
    with pytest.raises(niello.NielloError, match="more shortest paths"):
        algorithms.betweenness(layers, [0])
