import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, on_each_device

import niello

X, IDS = floats(4, 3), np.array([2, 0, 1], np.int32)
EXPECTED = X[:, IDS]


@pytest.fixture(scope="module")
def model():
    inputs = {"values": (np.float32, ["rows", 3]), "ids": (np.int32, ["n"])}
    return niello.load(model_of([node("Gather", "values ids", axis=1)], inputs))


def test_a_model_describes_its_inputs_and_outputs(model):
    described = [(info.name, info.dtype, info.shape) for info in model.inputs + model.outputs]
    assert described == [("values", "float32", ("rows", 3)), ("ids", "int32", ("n",)), ("y", "float32", ("rows", "n"))]


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def as_torch(array):
    import torch

    return torch.from_numpy(np.asfortranarray(array))


FORMS = {
    "column-major": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "misaligned": lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "subclass": lambda x: x.view(np.recarray),
    "memoryview": memoryview,
    "list": lambda x: x.tolist(),
    "list of arrays": list,
    "dlpack": OnlyDLPack,
    "torch": as_torch,
}


@pytest.mark.parametrize("form", FORMS)
def test_anything_like_an_array_is_a_feed(model, form):
    result = model.run({"ids": FORMS[form](IDS), "values": FORMS[form](X)})["y"]
    assert type(result) is np.ndarray
    assert_close(result, EXPECTED)


@pytest.mark.parametrize(
    ("feeds", "builtin", "message"),
    [
        ({"values": X}, ValueError, "'ids' is missing"),
        ({"value": X, "ids": IDS}, ValueError, "no input 'value' .did you mean 'values'"),
        ({"values": X, "ids": IDS, 3: X}, ValueError, "no input 3"),
        ([X, IDS], TypeError, "must map the input names"),
        ({"values": X.astype(float), "ids": IDS}, TypeError, "'values' has type float64.*float32"),
        ({"values": X, "ids": IDS.astype(np.int64)}, TypeError, "'ids' has type int64.*int32"),
        ({"values": X, "ids": [0.5]}, TypeError, "'ids' has type float64"),
        ({"values": X, "ids": [2**32]}, TypeError, "'ids'.*int32"),
        ({"values": X, "ids": [np.array(2**32)]}, TypeError, "'ids'.*int32"),
        ({"values": X, "ids": None}, TypeError, "'ids' has type NoneType"),
        ({"values": X, "ids": np.array(["a"], np.dtypes.StringDType())}, TypeError, "'ids' has type String"),
        ({"values": [[1, 2, 3], [4]], "ids": IDS}, ValueError, "'values' cannot be read"),
        ({"values": X[0], "ids": IDS}, niello.ShapeError, "'values'.*rank 2, not 1"),
        ({"values": X.T, "ids": IDS}, niello.ShapeError, "'values'.*axis 1 must have size 3, not 4"),
    ],
)
def test_a_bad_feed_is_named_and_does_no_harm(model, feeds, builtin, message):
    with pytest.raises(niello.NielloError, match=message) as caught:
        model.run(feeds)
    assert isinstance(caught.value, builtin)
    assert_close(model.run({"values": X, "ids": IDS})["y"], EXPECTED)


def test_results_belong_to_the_caller(model):
    first = model.run({"values": X, "ids": IDS})["y"]
    model.run({"values": -X, "ids": IDS})["y"][:] = 0
    assert_close(first, EXPECTED)


@on_each_device
def test_a_scatter_leaves_its_feed_alone(device):
    feeds = {"x": X.copy(), "at": np.array([[1]]), "new": np.zeros((1, 3), np.float32)}
    result = niello.load(model_of([node("ScatterND", "x at new")], feeds), device=device).run(feeds)["y"]
    assert not result[1].any()
    assert_close(feeds["x"], X)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_an_index_out_of_range_on_any_thread_and_then_a_good_run(threads):
    table, ids = floats(50, 64), np.arange(20_000) % 50
    nodes = [node("Gather", "table ids", name="embed")]
    model = niello.load(model_of(nodes, {"ids": (np.int64, ["n"])}, {"table": table}), threads=threads)
    for position, index in [(0, 50), (9_999, -51), (19_999, 2**62), (slice(None), -(2**63))]:
        bad = ids.copy()
        bad[position] = index
        with pytest.raises(IndexError, match=f"embed.*index {index} .* size 50"):
            model.run({"ids": bad})
        assert_close(model.run({"ids": ids})["y"], table[ids])


@on_each_device
@pytest.mark.parametrize("side", [2**25, 2**40])
def test_a_result_too_large_for_memory(device, side):
    model = niello.load(
        model_of([node("Expand", "x shape")], {"x": X[:1, :1], "shape": (np.int64, [2])}), device=device
    )
    with pytest.raises(MemoryError):
        model.run({"x": X[:1, :1], "shape": np.array([side, side])})
    assert model.run({"x": X[:1, :1], "shape": np.array([2, 3])})["y"].shape == (2, 3)
