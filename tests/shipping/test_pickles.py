"""Models and GraphBLAS objects through pickle and copy."""

import copy
import multiprocessing
import pickle

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats
from processes import run_script
from workloads import dense_layer

import niello
from niello.graphblas import Matrix, Scalar, Vector, binary, dtypes
from niello.onnx import InferenceSession

FEEDS = {"x": floats(7, 19)}
COPIERS = {"pickle": lambda x: pickle.loads(pickle.dumps(x)), "copy": copy.copy, "deepcopy": copy.deepcopy}
each_way = pytest.mark.parametrize("duplicate", COPIERS.values(), ids=COPIERS)


@each_way
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_model_keeps_its_device_and_compiles_nothing(duplicate, device):
    model = niello.load(dense_layer()[0], device=device, threads=3)
    with niello.trace() as trace:
        twin = duplicate(model)
        np.testing.assert_array_equal(twin.run(FEEDS)["y"], model.run(FEEDS)["y"])
    assert twin is not model and (twin.inputs, trace.compiled) == (model.inputs, 0)
    assert len({launch.solver for launch in trace.launches}) == 1
    assert device == "reference" or twin._device.threads == 3


def test_a_session():
    session = InferenceSession(dense_layer()[0])
    assert_close(COPIERS["pickle"](session).run(None, FEEDS)[0], session.run(None, FEEDS)[0])


def test_another_process_needs_neither_the_file_nor_the_cache_and_counts_its_own_cores(tmp_path):
    onnx.save(dense_layer()[0], source := tmp_path / "m.onnx")
    model, A = niello.load(source), Matrix.from_coo([0, 1], [1, 2], [2.0, 3.0], nrows=3, ncols=3)
    (tmp_path / "job").write_bytes(pickle.dumps((model, FEEDS, model.run(FEEDS), A.mxm(A).new())))
    source.unlink()
    script = """
        import pickle, sys, niello

        with niello.trace() as trace:
            model, feeds, expected, square = pickle.loads(open(sys.argv[1], "rb").read())
            assert (model.run(feeds)["y"] == expected["y"]).all()
        print(trace.compiled, model._device.threads, square.to_dicts())
    """
    output = run_script(script, tmp_path / "job", NIELLO_CACHE_DIR=str(tmp_path / "cache"), NIELLO_THREADS="5")
    assert output == "0 5 {0: {2: 6.0}}"


def test_a_spawned_pool():
    model = niello.load(dense_layer()[0])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_close(pool.apply_async(model.run, (FEEDS,)).get(600)["y"], model.run(FEEDS)["y"])
        assert pool.apply_async(Vector.to_dict, (Vector.from_coo([4], [1.5]),)).get(600) == {4: 1.5}


@each_way
def test_pending_work_is_done_first_and_the_two_are_then_apart(duplicate):
    A, u = Matrix.from_coo([0, 1], [1, 0], [2, 3], nrows=3, ncols=2), Vector.from_coo([0, 1], [5, 7], size=2)
    A[2, 1] = 4
    w = A.mxv(u).new()
    total = w.reduce().new()
    twins = [duplicate(x) for x in (total, w, A)]
    w << w.apply(binary.times, right=0)
    A.clear()
    total.clear()
    assert [twins[0].value, twins[1].to_dict(), twins[2].to_dicts()] == [
        57,
        {0: 14, 1: 15, 2: 28},
        {0: {1: 2}, 1: {0: 3}, 2: {1: 4}},
    ]


@each_way
@pytest.mark.parametrize("dtype", [dtypes.BOOL, dtypes.UINT64, dtypes.FP32], ids=str)
def test_types_shapes_and_names_are_kept_with_no_entries(duplicate, dtype):
    for x in (Matrix(dtype, 0, 4, name="x"), Matrix(dtype, 3, 0, name="x"), Vector(dtype, 9, name="x"), Scalar(dtype)):
        twin = duplicate(x)
        assert (type(twin), twin.dtype, twin.shape, twin.nvals) == (type(x), dtype, x.shape, 0)


@each_way
def test_a_transpose_and_the_largest_values(duplicate):
    A = Matrix.from_coo([0], [2], [2**64 - 1], dtypes.UINT64, nrows=2)
    assert duplicate(A.T).to_dicts() == {2: {0: 2**64 - 1}}
    assert duplicate(Scalar.from_value(2**64 - 1, dtypes.UINT64)).value == 2**64 - 1
