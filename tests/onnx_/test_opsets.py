"""Operators whose spelling or meaning changed between opsets."""

import numpy as np
import pytest
from onnx_models import check_operator, floats, on_each_device

pytestmark = on_each_device
X = {"x": floats(2, 1, 4, 6)}


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("attributes", [{}, {"axis": 2}])
def test_a_row_was_everything_from_the_axis_on(device, op_type, opset, attributes):
    check_operator(device, op_type, X, opset=opset, **attributes)


@pytest.mark.parametrize(
    ("op_type", "since", "arguments"),
    [
        ("Squeeze", 13, {"axes": [1]}),
        ("Unsqueeze", 13, {"axes": [4, 0]}),
        ("ReduceSum", 13, {"axes": [0, -1]}),
        ("ReduceMean", 18, {"axes": [-2]}),
        ("ReduceL2", 18, {"axes": [2, 3]}),
        ("Slice", 10, {"starts": [1, -4], "ends": [9, -1], "axes": [2, 3]}),
        ("Pad", 11, {"pads": [0, 1, 2, -1, 0, 0, 1, 3], "value": np.float32(1.5)}),
        ("Clip", 11, {"min": np.float32(-0.5), "max": np.float32(0.25)}),
        ("Dropout", 12, {"ratio": np.float32(0.5)}),
        ("Upsample", 9, {"scales": np.float32([1, 1, 2, 1.5])}),
    ],
)
def test_attributes_became_inputs(device, op_type, since, arguments):
    attributes = {name: np.asarray(value).tolist() for name, value in arguments.items()}
    check_operator(device, op_type, X, opset=since - 1, **attributes)
    check_operator(device, op_type, X, arguments, opset=since)


@pytest.mark.parametrize(
    ("opset", "constants", "attributes"),
    [(11, {}, {"split": [1, 2, 3]}), (13, {"split": [1, 0, 5]}, {}), (13, {}, {}), (18, {}, {"num_outputs": 3})],
)
def test_split(device, opset, constants, attributes):
    check_operator(device, "Split", X, constants, outputs="a b c", opset=opset, axis=-1, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [0.6, 1.5, 2])
def test_resize_before_and_after_it_had_a_region(device, mode, scale):
    scales = np.float32([1, 1, scale, scale])
    check_operator(device, "Resize", X, {"scales": scales}, opset=10, mode=mode)
    check_operator(device, "Resize", X, {"roi": np.float32([]), "scales": scales}, opset=11, mode=mode)


@pytest.mark.parametrize(
    ("opset", "shape", "attributes"), [(7, (1, 4, 6), {"spatial": 0}), (9, (1,), {}), (15, (1,), {})]
)
def test_batch_normalization(device, opset, shape, attributes):
    constants = {name: abs(floats(*shape, seed=seed)) for seed, name in enumerate(["scale", "bias", "mean", "var"])}
    check_operator(device, "BatchNormalization", X, constants, opset=opset, **attributes)


@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_normalization_scaled_each_group(device, opset, count):
    constants = {"scale": floats(count), "bias": floats(count, seed=1)}
    check_operator(device, "GroupNormalization", {"x": floats(2, 6, 5)}, constants, opset=opset, num_groups=2)


def test_layer_normalization_ahead_of_its_opset(device):
    check_operator(device, "LayerNormalization", X, {"scale": floats(6), "bias": floats(6, seed=1)}, opset=12)
