"""Which kernels products run on, with their results checked against SciPy."""

import tracemalloc

import numpy as np
import scipy.sparse

import niello
from niello.graphblas import Matrix, Vector, binary, io, monoid, semiring


def solvers(trace):
    return [launch.solver for launch in trace.launches]


def test_a_masked_outer_product_visits_only_the_mask(rng):
    mask = scipy.sparse.random_array((70, 90), density=0.1, rng=rng, format="csr")
    u, v = rng.random(70), rng.random(90) * (rng.random(90) < 0.7)
    right = Vector.from_coo(np.flatnonzero(v), v[v != 0], size=90)
    with niello.trace() as trace:
        product = Vector.from_dense(u).outer(right, binary.times).new(mask=io.from_scipy_sparse(mask).S)
        expected = np.outer(u, v) * (mask.toarray() != 0)
        np.testing.assert_allclose(product.to_dense(0), expected)
    assert product.nvals == np.count_nonzero(expected)
    assert not any("mxm" in solver for solver in solvers(trace))


def test_a_layer_with_full_features_runs_on_the_dense_and_feature_kernels(rng):
    edges = scipy.sparse.random_array((130, 130), density=0.02, dtype=np.float32, rng=rng, format="csr")
    features, weights = rng.standard_normal((130, 33), np.float32), rng.standard_normal((33, 20), np.float32)
    A, X, W = io.from_scipy_sparse(edges), Matrix.from_dense(features), Matrix.from_dense(weights)
    with niello.trace() as trace:
        layer = A.mxm(X.mxm(W)).apply(binary.max, right=np.float32(0)).new().wait()
    np.testing.assert_allclose(layer.to_dense(0), np.maximum(edges @ (features @ weights), 0), atol=1e-4)
    assert layer.nvals == np.count_nonzero(np.diff(edges.indptr)) * 20
    assert [x for x in solvers(trace) if x in ("matmul", "spmm_pull") or "mxm" in x] == ["matmul", "spmm_pull"]


def test_an_unobserved_loop_keeps_little_pending():
    total, step = Vector.from_dense(np.zeros(50)), Vector.from_dense(np.arange(50.0))

    def run(steps):
        for _ in range(steps):
            total(binary.plus) << step

    run(200)
    tracemalloc.start()
    run(20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
    assert total.reduce(monoid.plus).new().value == 20_200 * np.arange(50).sum()


def test_a_masked_product_and_its_reduction_are_one_launch(rng):
    edges = scipy.sparse.tril(scipy.sparse.random_array((90, 90), density=0.2, rng=rng) != 0, -1).tocsr().astype(int)
    L = io.from_scipy_sparse(edges)
    with niello.trace() as trace:
        count = L.mxm(L, semiring.plus_pair[int]).new(mask=L.S).reduce_scalar(monoid.plus).new()
        assert count.value == (edges @ edges * edges).sum()
    assert solvers(trace) == ["mxm_push_rows"]


def test_semirings_that_give_the_row_or_the_column_of_each_result():
    A, full = Matrix.from_coo([19, 7], [2, 2], 2.0, nrows=65, ncols=64), Vector.from_dense(np.arange(65.0))
    for vector in (full, Vector.from_coo([7, 19], 1.0, size=65)):
        assert vector.vxm(A, semiring.ss.plus_secondj).new().to_dict() == {2: 4}
        assert A.T.mxv(vector, semiring.ss.min_firsti).new().to_dict() == {2: 2}
    product = Matrix.from_dense(np.ones((3, 65))).mxm(A, semiring.ss.plus_firsti).new()
    assert [x.tolist() for x in product.to_coo()] == [[0, 1, 2], [2, 2, 2], [0, 2, 4]]
