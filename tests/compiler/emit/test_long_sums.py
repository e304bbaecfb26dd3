"""A million float32 tenths come to 100,000, by whichever kernel they are added. One by one they come to 100,958."""

import numpy as np
import pytest
import scipy.sparse
from onnx_models import floats, model_of, node, one_operator

import niello
from niello import algorithms, graphblas
from niello.graphblas import Matrix, Vector, binary, semiring

COUNT = 10**6
TENTH = np.float32(0.1)
DEVICES = ["cpu", "gpu", "reference"]


def assert_accurate(actual, expected=COUNT / 10):
    np.testing.assert_allclose(actual, expected, rtol=2e-5)


def run(device, nodes, feeds, constants=None):
    return niello.load(model_of(nodes, feeds, constants or {}), device=device).run(feeds)["y"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(COUNT,), (COUNT, 3)])
def test_running_sum(device, shape):
    sums = run(device, [node("CumSum", "x axis")], {"x": np.full(shape, TENTH)}, {"axis": np.array(0)})
    assert_accurate(sums, np.full(shape, 0.1).cumsum(0))


@pytest.mark.parametrize("device", DEVICES)
def test_sum_of_columns(device):
    assert_accurate(
        run(device, [node("ReduceSum", "x axes")], {"x": np.full((COUNT, 8), TENTH)}, {"axes": np.array([0])})
    )


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("features", [(16,), (2, 8)])
def test_messages_to_one_row(device, features):
    feeds = {"base": np.zeros((2, *features), np.float32), "rows": np.zeros((COUNT, 1), np.int64)}
    feeds["x"] = np.full((COUNT, *features), TENTH)
    feeds["x"][7].flat[0] = np.inf
    expected = np.full(features, COUNT / 10)
    expected.flat[0] = np.inf
    assert_accurate(run(device, [node("ScatterND", "base rows x", reduction="add")], feeds)[0], expected)


def column(height):
    return Matrix.from_coo(np.arange(COUNT), np.zeros(COUNT, int), np.full(COUNT, TENTH), nrows=height, ncols=2)


def ones(size):
    return Vector.from_coo(np.arange(COUNT), np.ones(COUNT, np.float32), size=size)


SPARSE_SUMS = {
    "vector": lambda: ones(COUNT).apply(binary.times, TENTH).reduce().value,
    "listed vector": lambda: ones(40 * COUNT).apply(binary.times, TENTH).reduce().value,
    "matrix": lambda: column(COUNT).reduce_scalar().value,
    "columns": lambda: column(COUNT).reduce_columnwise()[0].value,
    "vector by matrix": lambda: ones(COUNT).vxm(column(COUNT))[0].value,
    "listed vector by matrix": lambda: ones(40 * COUNT).vxm(column(40 * COUNT))[0].value,
    "matrices": lambda: column(COUNT).T.mxm(column(COUNT), semiring.plus_first).new()[0, 0].value,
    "masked matrices": lambda: (
        column(COUNT).T.mxm(column(COUNT), semiring.plus_first).new(mask=Matrix.from_dense(np.eye(2)).V)[0, 0].value
    ),
    "duplicates": lambda: Vector.from_coo(np.zeros(COUNT, int), np.full(COUNT, TENTH), dup_op=binary.plus)[0].value,
}


@pytest.mark.parametrize("name", SPARSE_SUMS)
def test_sparse_sum(name):
    assert_accurate(SPARSE_SUMS[name]())


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_the_hub_of_a_star(device):
    spokes = scipy.sparse.coo_array(
        (np.ones(COUNT - 1), (np.zeros(COUNT - 1, int), np.arange(1, COUNT))), (COUNT, COUNT)
    )
    with graphblas.use(device=device):
        hub = algorithms.pagerank((spokes + spokes.T).astype(np.float32), tol=0, max_iter=100)[0].value
    assert_accurate(hub, (0.15 / COUNT + 0.85) / 1.85)


@pytest.mark.parametrize("axes", [[0], [0, 1]])
def test_a_long_reduction_is_shared_out_and_threads_do_not_change_it(axes):
    proto = one_operator("ReduceSumSquare", {"x": (np.float32, ["n", 37])}, {"axes": np.array(axes)})
    models = [niello.load(proto, threads=threads) for threads in (1, 3)]
    assert [kernel.solver for kernel in models[0].explain().kernels] == ["split_reduction"]
    for x in (floats(rows, 37) for rows in (0, 5, 1000, 40_003)):
        alone, shared = (model.run({"x": x})["y"] for model in models)
        np.testing.assert_array_equal(alone, shared)
        np.testing.assert_allclose(alone, (x.astype(np.float64) ** 2).sum(tuple(axes), keepdims=True), rtol=1e-6)
