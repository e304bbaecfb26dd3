"""One model serves all sizes, whether they are free input sizes or arrive as data."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_close, assert_matches_onnxruntime, code, floats, model_of, node, on_each_device

import niello

pytestmark = on_each_device
MATRIX = {"x": (np.float32, ["n", "m"])}
END = 2**63 - 1


def matrices(*shapes):
    return [{"x": floats(*shape)} for shape in shapes]


def test_an_exporters_shape_arithmetic_compiles_once(device):
    nodes = [
        node("Shape", "x", "shape"),
        node("Gather", "shape zero", "batch"),
        node("Gather", "shape one", "length"),
        node("Unsqueeze", "batch first", "batches"),
        node("Unsqueeze", "length first", "lengths"),
        node("Slice", "table first lengths", "positions"),
        node("Add", "x positions", "placed"),
        node("Concat", "batches lengths heads", "split", axis=0),
        node("Reshape", "placed split", "by_head"),
        node("Range", "zero length one", "steps"),
        node("Cast", "steps", "times", to=code(np.float32)),
        node("Reshape", "times column", "time_column"),
        node("Expand", "time_column split", "all_times"),
        node("Mul", "by_head all_times", "scaled"),
        node("Reshape", "scaled merged"),
    ]
    sizes = {"zero": 0, "one": 1, "first": [0], "heads": [2, 3], "column": [-1, 1, 1], "merged": [0, 0, -1]}
    model = model_of(nodes, {"x": (np.float32, ["batch", "length", 6])}, {"table": floats(16, 6), **sizes})
    feed_sets = matrices((2, 5, 6), (1, 1, 6), (1, 16, 6), (3, 1, 6))
    assert_matches_onnxruntime(model, device, *feed_sets)
    loaded = niello.load(model, device=device)
    loaded.run(feed_sets[0])
    with niello.trace() as trace:
        for feeds in feed_sets:
            loaded.run(feeds)
    assert trace.compiled == 0
    with pytest.raises(niello.ShapeError, match="length = 17"):
        loaded.run({"x": floats(1, 17, 6)})


@pytest.mark.parametrize("unknown", [None, "", "?", -1])
def test_each_unnamed_size_is_free_on_its_own(device, unknown):
    model = model_of([node("Add", "a b")], dict.fromkeys("ab", (np.float32, [unknown, unknown])))
    loaded = niello.load(model, device=device)
    for shapes in [((2, 3), (2, 3)), ((2, 1), (1, 3)), ((1, 1), (4, 0))]:
        a, b = (floats(*shape) for shape in shapes)
        assert_close(loaded.run({"a": a, "b": b})["y"], a + b)
    with pytest.raises(niello.ShapeError, match="broadcast"):
        loaded.run({"a": floats(2, 3), "b": floats(2, 4)})


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_of_a_free_size(device, step):
    bounds = [0, 1, 3, -1, -4, END, -END]
    pairs = list(itertools.product(bounds, bounds))[:: 1 if device == "reference" else 5]
    nodes = [node("Slice", f"x at{start} at{end} at0 step", f"from{start}to{end}") for start, end in pairs]
    constants = {"step": [step], **{f"at{bound}": [bound] for bound in bounds}}
    outputs = " ".join(each.output[0] for each in nodes)
    loaded = niello.load(model_of(nodes, {"x": (np.float32, ["n"])}, constants, outputs), device=device)
    for length in (7, 4, 2, 1, 0):
        x = floats(length)
        for (start, end), result in zip(pairs, loaded.run({"x": x}).values()):
            # Unlike Python, ONNX moves a start that lies before the first element onto it, also when going backward.
            assert_close(result, x[max(start, -length) : end : step])


def test_slice_bounds_as_data(device):
    inputs = {"x": (np.float32, [3, "m"]), **dict.fromkeys(["starts", "ends", "axes", "steps"], (np.int64, [1]))}
    model = model_of([node("Slice", "x starts ends axes steps")], inputs)
    bounds = [(1, END, 1, 1), (-3, -1, 1, 1), (5, 2, -1, 1), (-1, -END - 1, 0, -1), (0, 9, 1, 3)]
    names = list(inputs)[1:]
    feed_sets = [{"x": floats(3, 7), **{k: np.int64([v]) for k, v in zip(names, each)}} for each in bounds]
    assert_matches_onnxruntime(model, device, *feed_sets)


def test_a_reshapes_target_as_data(device):
    model = model_of([node("Reshape", "x shape")], {**MATRIX, "shape": (np.int64, [3])})
    targets = [[2, 3, 4], [0, -1, 2], [-1, 1, 8], [4, 0, 1]]
    assert_matches_onnxruntime(model, device, *({"x": floats(4, 6), "shape": np.int64(t)} for t in targets))


def test_a_free_size_of_zero_in_a_reshape_copies(device):
    nodes = [node("Shape", "z", "rows"), node("Concat", "rows rest", "shape", axis=0), node("Reshape", "x shape")]
    model = model_of(nodes, {**MATRIX, "z": (np.float32, ["k"])}, {"rest": [-1]})
    assert_matches_onnxruntime(model, device, *({"x": floats(4, 6), "z": floats(k)} for k in (2, 0, 1)))


def test_axes_as_data_may_decide_whether_later_nodes_fit(device):
    nodes = [node("ReduceSum", "x axes", "total", keepdims=0), node("Add", "total w")]
    feeds = {"x": floats(2, 3), "axes": np.int64([-1])}
    assert_matches_onnxruntime(model_of(nodes, feeds, {"w": floats(2)}), device, feeds)


def test_squeeze_without_axes_drops_free_sizes_of_one(device):
    assert_matches_onnxruntime(model_of([node("Squeeze", "x")], MATRIX), device, *matrices((2, 3), (1, 3), (1, 1)))


def test_expand_broadcasts_both_ways(device):
    model = model_of([node("Expand", "x shape")], MATRIX, {"shape": [2, 1, 3]})
    assert_matches_onnxruntime(model, device, *matrices((4, 3), (4, 1), (1, 1)))


@pytest.mark.parametrize(
    ("op_type", "factor", "rounding"),
    [("Mul", 0.5, "Floor"), ("Mul", 1.5, "Ceil"), ("Div", 3, "Ceil"), ("Div", 7, "Identity"), ("Mul", 0.7, "Floor")],
)
def test_float_arithmetic_on_sizes(device, op_type, factor, rounding):
    nodes = [
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=code(np.float32)),
        node(op_type, "real factor", "scaled"),
        node(rounding, "scaled", "rounded"),
        node("Cast", "rounded", "sizes", to=code(np.int64)),
        node("ConstantOfShape", "sizes"),
    ]
    model = model_of(nodes, MATRIX, {"factor": np.float32(factor)})
    assert_matches_onnxruntime(model, device, *matrices((10, 21), (1, 9), (20, 14)))


def test_the_count_of_nonzero_elements_is_a_size(device):
    nodes = [node("Relu", "x", "kept"), node("NonZero", "kept", "at"), node("Transpose", "at", "rows")]
    model = model_of([*nodes, node("GatherND", "x rows")], MATRIX)
    assert_matches_onnxruntime(model, device, *matrices((3, 4), (1, 9)), {"x": -abs(floats(2, 2))})


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_a_range_from_data(device, dtype):
    model = model_of([node("Range", "a b c")], dict.fromkeys("abc", (dtype, [])))
    triples = [(0, 10, 3), (10, 1, -3), (4, 4, 1), (5, 0, 2), (-7, -1, 2)]
    assert_matches_onnxruntime(model, device, *({k: np.array(v, dtype) for k, v in zip("abc", t)} for t in triples))


@pytest.mark.parametrize(
    "operation",
    [
        node("Conv", "x w", strides=[2, 3], auto_pad="SAME_UPPER"),
        node("Conv", "x w", strides=[2, 1], pads=[1, 0, 2, 1]),
        node("ConvTranspose", "x w", strides=[2, 3], pads=[1, 0, 1, 1], output_padding=[1, 0]),
        node("MaxPool", "x", kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
        node("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1),
        node("GlobalAveragePool", "x"),
        node("Resize", "x _ scales", mode="linear"),
        node("Resize", "x _ scales"),
        node("Pad", "x pads", mode="reflect"),
        node("Pad", "x pads"),
        node("Split", "x", "y z", axis=3, num_outputs=2),
    ],
    ids=lambda operation: operation.op_type,
)
def test_images_of_any_size(device, operation):
    constants = {"w": floats(2, 2, 3, 3), "scales": np.float32([1, 1, 2, 0.75]), "pads": [0, 0, 2, -1, 0, 0, 0, 1]}
    model = model_of([operation], {"x": (np.float32, ["n", 2, "h", "w"])}, constants)
    assert_matches_onnxruntime(model, device, *matrices((2, 2, 9, 8), (1, 2, 4, 5), (1, 2, 3, 13)))
