"""Work that is shared among threads, axes of up to 2^60 indices, and offsets of 64 bits."""

import pickle
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import networkx
import numpy as np
import pytest
import scipy.sparse
from graphblas_.peers import assert_same

import niello
from niello import algorithms, graphblas
from niello.engine.lazy.direction import SwitchPoints
from niello.engine.lazy.places import Place
from niello.graphblas import Matrix, Vector, io, semiring


def test_a_large_push_and_its_listing_do_not_depend_on_the_threads(monkeypatch, rng):
    monkeypatch.setattr(Place, "switch_points", SwitchPoints(push_edge=1e-3))
    size, count = 1_000_000, 10_000
    starts, ends = rng.choice(size, count, replace=False), rng.integers(40_000, size=20 * count) * 25
    edges = scipy.sparse.csr_array((rng.normal(size=20 * count), (starts.repeat(20), ends)), (size, size))
    A, values, results = io.from_scipy_sparse(edges), rng.normal(size=count), []
    for threads in (1, 2, 3):
        with graphblas.use(threads=threads), niello.trace() as trace:
            pushed = Vector.from_coo(starts, values, size=size).vxm(A, semiring.plus_times).new().wait()
            results.append((pushed.to_dense(0).tobytes(), (pushed * 3.0).reduce().value))
        assert {"push", "list_sweep"} <= {launch.solver for launch in trace.launches}
    assert results[0] == results[1] == results[2]
    expected = edges[starts].T @ values
    np.testing.assert_allclose(np.frombuffer(results[0][0]), expected, atol=1e-12)
    assert results[0][1] == pytest.approx(3 * expected.sum())


def test_short_rows_are_multiplied_with_a_hub():
    assert_same("""
rng = np.random.default_rng(0)
rows = np.r_[[0] * 900, np.arange(1, 1000).repeat(3)]
columns = np.r_[rng.permutation(990)[:900], rng.integers(1000, size=2997)]
A = Matrix.from_coo(rows, columns, rng.integers(9, size=len(rows)), nrows=1000, ncols=1000, dup_op=binary.plus)
mask = Matrix.from_coo(np.arange(1000), np.zeros(1000, int), True, ncols=1000)
seen += [A.mxm(A.T, op).new(mask=mask.S) for op in (semiring.plus_times, semiring.plus_pair)]
""")


RAW_IDS = """
n = 2**60
ids = np.array([0, 5, 2**31, 2**40 + 1, n - 1])
A = Matrix.from_coo(ids[[0, 1, 1, 2, 4]], ids[[1, 2, 4, 3, 0]], [1, 2, 3, 4, 5], nrows=n, ncols=n)
v = Vector.from_coo([5, 77, n - 1], [10, 20, 30], size=n)
"""


@pytest.mark.parametrize(
    "statements",
    [
        "seen += [v @ A, A @ v, A @ A.T, A + A.T, A.reduce_columnwise(), v.reduce(), A.select('tril')]",
        "v(~v.S, binary.plus) << A.T.mxv(v, semiring.min_plus); seen += [v, v.apply(indexunary.rowindex)]",
        "A[n - 2, 9] = 7; v[3] = 1; del v[77]; seen += [A, v, A[5, :], A[ids, ids], v[4 : 2**50], v[n - 1], A.diag()]",
        "v.resize(99); A(A.S) << 2; seen += [v, A, A.nvals]",
    ],
    ids=["products", "masks", "elements", "resize"],
)
def test_raw_ids(device, statements):
    assert_same(RAW_IDS + statements)


def test_what_would_fill_a_long_axis_is_refused(reference):
    v = Vector.from_coo([2**50], [1], size=2**60)
    for fill in (lambda: v.to_dense(0), lambda: v(~v.S).update(1), lambda: Vector.from_scalar(1, 2**60)):
        with pytest.raises(graphblas.exceptions.OutOfMemory):
            fill()
    assert pickle.loads(pickle.dumps(v)).to_dict() == {2**50: 1}


def test_algorithms_on_raw_ids_take_memory_by_the_entries(rng):
    ids, graph = rng.integers(2**40, size=300), networkx.DiGraph()
    graph.add_weighted_edges_from(np.c_[rng.choice(ids, (1000, 2)), rng.integers(1, 9, 1000)].tolist())
    edges, source = np.array(list(graph.edges(data="weight"))).T, max(graph, key=graph.out_degree)
    algorithms.sssp(Matrix.from_coo(*edges, nrows=2**40, ncols=2**40), source)
    tracemalloc.start()
    try:
        distances = algorithms.sssp(A := Matrix.from_coo(*edges, nrows=2**40, ncols=2**40), source).to_dict()
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()
    assert distances == networkx.single_source_dijkstra_path_length(graph, source)
    assert algorithms.bfs(A, source).to_dict() == networkx.single_source_shortest_path_length(graph, source)
    lowest = {vertex: min(part) for part in networkx.weakly_connected_components(graph) for vertex in part}
    assert algorithms.connected_components(A).to_dict() == lowest
    ranks = networkx.pagerank(graph, weight=None, tol=1e-14, max_iter=500)
    assert algorithms.pagerank(A, tol=1e-12).to_dict() == pytest.approx(ranks)


def test_more_entries_than_32_bit_offsets_can_count(device, monkeypatch):
    monkeypatch.setattr("niello.ir.sparse.restructuring.MOST_ENTRIES", 70)
    assert_same("""
rng = np.random.default_rng(0)
A, B = (Matrix.from_coo(*np.divmod(rng.permutation(900)[:k], 30), np.arange(k), nrows=30, ncols=30) for k in (200, 60))
one, full = Vector.from_coo([3], [2], size=30), Vector.from_dense(np.arange(30))
seen += [(one @ A).new(), (A @ full).new(), (full @ A).new(), (B @ B).new(), (A + B).new(), A.select(">", 9).new()]
""")


@pytest.mark.parametrize("threads", [1, 3])
def test_a_transpose_is_the_same_however_its_sort_is_shared(threads):
    edges = scipy.sparse.random_array((4000, 900), density=0.05, format="csr", rng=np.random.default_rng(0))
    with graphblas.use(threads=threads):
        actual = graphblas.io.from_scipy_sparse(edges).T.new().to_csr()
    for ours, theirs in zip(actual, ((x := edges.T.tocsr()).indptr, x.indices, x.data)):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("size", [2**24 + 1, 2**40])
@pytest.mark.parametrize("moved", [lambda v: v[[1, 2, 3]], lambda v: v.reposition(-1, size=3)], ids=["list", "shift"])
def test_a_step_does_not_take_the_places_of_raw_ids_for_indices(size, moved):
    v, part = Vector.from_coo([1, 2, 500], [20, 50, 10], size=size), Vector(int, 3)

    def step(_):
        part << moved((v + 1).new())

    if size < 2**31:
        graphblas.repeat(step, 1)
        assert part.to_dict() == {0: 21, 1: 51}
    else:
        with pytest.raises(niello.NielloError, match="step of repeat is recorded"):
            graphblas.repeat(step, 1)


def test_a_long_axis_with_few_entries_is_linked():
    labels = Matrix.from_coo([2**24], [7], nrows=2**24 + 1, ncols=2**24 + 1).link().new()
    assert [labels.get(vertex) for vertex in (6, 7, 2**24)] == [6, 7, 7]


@pytest.mark.parametrize("size", [1000, 2**40])
def test_threads_may_read_one_matrix_whatever_that_does_to_its_storage(reference, size):
    """The first reader merges the elements in, and each product on raw ids gives the matrix another key."""
    expected, interval = {k: {k + 1: k} for k in range(50)}, sys.getswitchinterval()

    def read(A, k):
        Vector.from_coo([999 - k], 1, size=size).vxm(A.T).new()
        return A.get(k, k + 1) == k and A.to_dicts() == expected

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(20):
                A = Matrix(int, size, size)
                for k in expected:
                    A[k, k + 1] = k
                assert all(pool.map(read, [A] * 12, range(12)))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("ncols", [2**41, 2])
def test_positions_in_a_matching_of_two_kinds_of_ids(device, ncols):
    """Among the ids in use, the matrix looks like its own transpose."""
    last = min(ncols - 1, 77)
    R = Matrix.from_coo([20, 2**35], [0, last], 1, nrows=2**40, ncols=ncols)
    products = {"firsti": [20, 2**35], "firstj": [0, last], "secondi": [0, last], "secondj": [20, 2**35]}
    for name, expected in products.items():
        assert R.mxm(R.T, getattr(semiring, f"min_{name}")).to_coo()[2].tolist() == expected


def test_raw_ids_go_through_a_matrix_market_file(tmp_path):
    A = Matrix.from_coo([1, 2**35], [2**35, 2**24 + 1], 1.5, nrows=2**40, ncols=2**40)
    with pytest.raises(niello.NielloError, match="not symmetric"):
        io.mmwrite(tmp_path / "a.mtx", A, symmetry="symmetric")
    for matrix, symmetry in ((A, None), (A + A.T, "symmetric")):
        io.mmwrite(tmp_path / "a.mtx", matrix, symmetry=symmetry)
        assert io.mmread(tmp_path / "a.mtx").to_dicts() == matrix.to_dicts()
