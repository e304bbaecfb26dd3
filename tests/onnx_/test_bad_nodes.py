"""A malformed node is refused while loading, by name, since kernels trust the shapes that they are given."""

import numpy as np
import pytest
from onnx_models import compute, floats, graph_of, model_of, node, on_each_device

import niello
from niello.errors import DataTypeError, FormatError, IndexRangeError, ShapeError, UnsupportedError

INPUTS = {"vector": floats(3), "matrix": floats(2, 3), "image": floats(1, 4, 5, 5), "whole": np.int32([1, 2, 3])}
CONSTANTS = {
    "filter": floats(6, 4, 3, 3),
    "zero": [0],
    "one": [1],
    "five": [5],
    "minus": [-2],
    "unknowns": [-1, -1],
    "pair": [4, 2],
    "crops": [-2, -2],
    "scales": np.float32([1, 1, 0, 2]),
    "steps": floats(2, 1, 3),
    "weights": floats(1, 8, 3),
}


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "error", "message"),
    [
        ("Add", "vector", {}, FormatError, "required input 'B'"),
        ("Add", "vector _", {}, FormatError, "required input 'B'"),
        ("Add", "vector vector vector", {}, FormatError, "3 inputs"),
        ("Add", "vector nowhere", {}, FormatError, "'nowhere'"),
        ("Add", "vector whole", {}, DataTypeError, "float32 and int32"),
        ("Add", "vector image", {}, ShapeError, "broadcast"),
        ("Sqrt", "whole", {}, DataTypeError, "int32"),
        ("Concat", "vector vector", {}, FormatError, "required attribute 'axis'"),
        ("Concat", "vector matrix", {"axis": 0}, ShapeError, "cannot join"),
        ("Concat", "vector", {"axis": 1.0}, FormatError, "type int"),
        ("Relu", "vector", {"alpha": 1.0}, FormatError, "no attribute 'alpha'"),
        ("Softmax", "matrix", {"axis": 2}, ShapeError, "axis 2"),
        ("Transpose", "matrix", {"perm": [0, 0]}, ShapeError, "permutation"),
        ("Reshape", "matrix pair", {}, ShapeError, "cannot reshape"),
        ("Reshape", "matrix unknowns", {}, ShapeError, "only one"),
        ("Reshape", "matrix minus", {}, ShapeError, "cannot reshape"),
        ("Reshape", "matrix vector", {}, DataTypeError, "int64"),
        ("Squeeze", "matrix zero", {}, ShapeError, "size 1"),
        ("Unsqueeze", "matrix unknowns", {}, ShapeError, "twice"),
        ("Expand", "matrix five", {}, ShapeError, "broadcast"),
        ("Expand", "one minus", {}, ShapeError, "negative"),
        ("Tile", "matrix five", {}, ShapeError, "each axis"),
        ("Tile", "vector minus", {}, ShapeError, "cannot repeat"),
        ("ConstantOfShape", "minus", {}, ShapeError, "negative"),
        ("Slice", "vector zero pair", {}, ShapeError, "one length"),
        ("Slice", "vector zero one zero zero", {}, FormatError, "step"),
        ("Split", "vector five", {}, ShapeError, "make up"),
        ("Pad", "matrix pair", {}, ShapeError, "4 amounts"),
        ("Pad", "vector crops", {}, ShapeError, "crop"),
        ("Pad", "vector pair", {"mode": "spiral"}, UnsupportedError, "spiral"),
        ("MatMul", "matrix matrix", {}, ShapeError, "3 columns meet 2 rows"),
        ("Gemm", "matrix matrix vector", {"transB": 1}, ShapeError, "broadcast"),
        ("Einsum", "matrix", {"equation": "ijk"}, ShapeError, "does not fit"),
        ("Einsum", "matrix", {"equation": "ii"}, ShapeError, "differ"),
        ("Einsum", "matrix", {"equation": "ij->k"}, FormatError, "only axes"),
        ("Conv", "matrix filter", {}, ShapeError, "spatial"),
        ("Conv", "image filter", {"group": 2}, ShapeError, "groups"),
        ("Conv", "image filter", {"strides": [0, 1]}, ShapeError, "positive"),
        ("Conv", "image filter", {"pads": [1, 1]}, ShapeError, "spatial axes"),
        ("Conv", "image filter", {"pads": [-1, 0, 0, 0]}, ShapeError, "negative"),
        ("Conv", "image filter", {"dilations": [3, 3]}, ShapeError, "does not fit"),
        ("Conv", "image filter", {"kernel_shape": [2, 2]}, ShapeError, "does not match"),
        ("Conv", "image filter vector", {}, ShapeError, "bias"),
        ("ConvTranspose", "image filter", {}, ShapeError, "does not fit"),
        ("MaxPool", "image", {"kernel_shape": [9, 9]}, ShapeError, "does not fit"),
        ("BatchNormalization", "image vector vector vector vector", {}, ShapeError, "cannot reshape"),
        ("LayerNormalization", "image vector", {}, ShapeError, "broadcast"),
        ("DepthToSpace", "image", {"blocksize": 3}, ShapeError, "cannot reshape"),
        ("DepthToSpace", "image", {"blocksize": 0}, FormatError, "positive"),
        ("Resize", "image _ scales", {}, FormatError, "positive"),
        ("Resize", "image", {}, FormatError, "scales or sizes"),
        ("GatherElements", "matrix one", {}, ShapeError, "do not fit"),
        ("GatherND", "vector pair", {}, ShapeError, "do not fit"),
        ("ScatterND", "matrix one matrix", {}, ShapeError, "updates"),
        ("Range", "zero five zero", {}, FormatError, "delta"),
        ("LSTM", "steps weights weights", {}, ShapeError, "12 rows"),
        ("Trilu", "vector", {}, ShapeError, "rank"),
    ],
)
def test_a_malformed_node(op_type, inputs, attributes, error, message):
    model = model_of([node(op_type, inputs, name="culprit", **attributes)], INPUTS, CONSTANTS)
    with pytest.raises(error, match=f"{op_type} 'culprit': .*{message}"):
        niello.load(model, device="reference")


def test_all_unsupported_operators_are_listed_at_once():
    branch = graph_of([node("StringNormalizer", "x", "noise", name="in_branch")])
    nodes = [
        node("StringSplit", "x", "a b", name="best"),
        node("StringSplit", "x", "c d", name="second"),
        node("Relu", "x", "e", name="vendors", domain="com.example"),
        node("Frobnicate", "x", "nameless"),
        node("If", "flag", then_branch=branch, else_branch=branch),
    ]
    with pytest.raises(UnsupportedError) as raised:
        niello.load(model_of(nodes, {"x": floats(3)}, {"k": [1], "flag": True}), device="reference")
    for word in ("StringSplit", "best", "second", "com.example.Relu", "vendors", "Frobnicate", "nameless", "in_branch"):
        assert word in str(raised.value)


@pytest.mark.parametrize(
    ("nodes", "outputs", "message"),
    [
        ([node("Neg", "y", "a"), node("Neg", "a")], "y", "cycle"),
        ([node("Neg", "y")], "y", "cycle"),
        ([node("Neg", "x"), node("Abs", "x")], "y", "defined twice"),
        ([node("Neg", "x")], "z", "output 'z'"),
    ],
)
def test_a_malformed_graph(nodes, outputs, message):
    with pytest.raises(FormatError, match=message):
        niello.load(model_of(nodes, {"x": floats(3)}, outputs=outputs), device="reference")


@on_each_device
@pytest.mark.parametrize("index", [3, -4, 2**40])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_an_index_out_of_range(device, op_type, index):
    feeds = {"x": floats(3), "i": np.int64([[0], [index]] if op_type.endswith("ND") else [0, index])}
    constants = {"updates": floats(2)} if op_type.startswith("Scatter") else {}
    with pytest.raises(IndexRangeError, match=f"lookup: index {index} is out of range"):
        compute(device, op_type, feeds, constants, name="lookup")


@on_each_device
def test_a_shape_that_arrives_as_data_and_does_not_fit(device):
    with pytest.raises(ShapeError, match="cannot reshape"):
        compute(device, "Reshape", {"x": floats(2, 3), "shape": np.int64([4, 2])})
