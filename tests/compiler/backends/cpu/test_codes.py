"""8-bit activations stay in 8 bits through pools and concatenations, with ONNX Runtime's results."""

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, floats, model_of, node

import niello


def through_codes(source, result):
    return [
        node("QuantizeLinear", f"{source} scale zero", f"{result}_codes"),
        node("DequantizeLinear", f"{result}_codes scale zero", result),
    ]


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-5)])
@pytest.mark.parametrize("window", [{"pads": [1, 1, 2, 0]}, {"strides": [2, 2], "ceil_mode": 1}, {"dilations": [1, 2]}])
def test_a_maximum_is_taken_of_the_codes(zero, window):
    feeds, channels_first = {"x": floats(2, 8, 9, 20) - 1}, node("Transpose", "x", "t", perm=[0, 3, 1, 2])
    nodes = [channels_first, *through_codes("t", "a"), node("MaxPool", "a", kernel_shape=[3, 3], **window)]
    model = model_of(nodes, feeds, {"scale": np.float32(0.03), "zero": zero})
    assert_matches_onnxruntime(model, "cpu", feeds)
    assert niello.load(model).signatures[0].outputs[0].dtype == zero.dtype


def test_a_negative_scale_makes_the_least_code_the_largest():
    feeds, nodes = {"x": floats(1, 4, 4, 4)}, [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), *through_codes("t", "a")]
    nodes.append(node("MaxPool", "a", kernel_shape=[4, 4]))
    model = model_of(nodes, feeds, {"scale": np.float32(-0.25), "zero": np.int8(0)})
    expected = np.round(feeds["x"].max((1, 2)) * 4).reshape(1, 4, 1, 1) / 4
    np.testing.assert_array_equal(niello.load(model).run(feeds)["y"], expected)


def test_the_parts_of_a_concatenation_are_stored_as_codes():
    feeds, weights = {"x": np.round(floats(5, 8) * 4)}, {"v": np.round(floats(8, 32)), "w": np.round(floats(8, 48))}
    nodes = [node("MatMul", "x v", "p"), node("MatMul", "x w", "q"), *through_codes("p", "a"), *through_codes("q", "b")]
    model = model_of(
        [*nodes, node("Concat", "a b", axis=1)], feeds, {"scale": np.float32(2), "zero": np.uint8(9), **weights}
    )
    assert_matches_onnxruntime(model, "cpu", feeds)
    assert [x.outputs[0].dtype.name for x in niello.load(model).signatures] == ["uint8", "uint8", "float32"]
