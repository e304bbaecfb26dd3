"""Convolutions that read their image in place, and skip the taps that lie in its padding."""

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello


def reads_in_place(model):
    return "@taps_" in model.explain().ir("payload")


@pytest.mark.parametrize(
    ("filter_shape", "attributes"),
    [
        ((70, 24, 3, 3), {"dilations": [9, 12], "pads": [9, 12, 9, 12]}),
        ((16, 9, 5, 2), {"strides": [2, 3], "pads": [7, 0, 1, 4]}),
        ((11, 3, 3, 7), {"pads": [1, 3, 1, 3]}),
        ((40, 20, 2, 2), {"group": 2, "pads": [1, 1, 0, 0]}),
        ((32, 300, 1, 5), {"pads": [0, 2, 0, 2]}),
        ((64, 32, 1, 1), {"strides": [2, 2]}),
    ],
)
def test_any_image_matches_onnxruntime(any_vectors, filter_shape, attributes):
    channels = filter_shape[1] * attributes.get("group", 1)
    inputs = {"x": (np.float32, ["batch", channels, "height", "width"])}
    proto = model_of([node("Conv", "x w", **attributes)], inputs, {"w": floats(*filter_shape)})
    model = niello.load(proto)
    assert reads_in_place(model)
    for batch, height, width in [(1, 1, 1), (3, 5, 4), (2, 21, 26)]:
        feeds = {"x": floats(batch, channels, height, width)}
        assert_close(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0], atol=2e-4)


@pytest.mark.parametrize("is_constant", [True, False])
def test_an_infinite_tap_meets_the_padding_too(is_constant):
    feeds, weights = {"x": np.ones((1, 16, 12, 12), np.float32)}, {"w": np.ones((8, 16, 2, 1), np.float32)}
    weights["w"][3, 0, 0] = np.inf
    feeds, weights = (feeds, weights) if is_constant else (feeds | weights, {})
    model = niello.load(model_of([node("Conv", "x w", pads=[1, 0, 0, 0])], feeds, weights))
    expected = np.full((1, 8, 12, 12), 32, np.float32)
    expected[:, :, 0], expected[0, 3], expected[0, 3, 0] = 16, np.inf, np.nan
    assert reads_in_place(model)
    np.testing.assert_array_equal(model.run(feeds)["y"], expected)


def test_a_nan_stays_out_of_the_window_beside_it(any_vectors):
    """Steps are taken in pairs, and a run of nine has one left over."""
    image = np.ones((1, 9, 4, 8), np.float32)
    image[0, 0, :, 1::2] = np.nan
    proto = model_of([node("Conv", "x w", strides=[2, 2])], {"x": image}, {"w": (weights := floats(16, 9, 2, 1))})
    model = niello.load(proto)
    assert reads_in_place(model)
    assert_close(model.run({"x": image})["y"], np.tile(weights.sum((1, 2, 3))[:, None, None], (1, 1, 2, 4)))
