import numpy as np
import pytest
from onnx_models import floats, model_of, node, run_onnxruntime

import niello


def conv_model(shape, outputs, pads=(1, 1, 1, 1), **attributes):
    constants = {"w": floats(outputs, shape[1], 3, 3), "b": floats(outputs)}
    nodes = [node("Conv", "x w b", "c", pads=pads, **attributes), node("LeakyRelu", "c")]
    return model_of(nodes, {"x": (np.float32, shape)}, constants)


def solvers_of(model):
    return [kernel.solver for kernel in model.explain().kernels]


def assert_within(actual, expected, share=1e-5):
    largest = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * largest)


@pytest.mark.parametrize(
    ("shape", "outputs", "pads"),
    [
        ((2, 80, 15, 18), 48, (1, 1, 1, 1)),
        ((1, 128, 6, 6), 128, (1, 1, 1, 1)),
        ((1, 32, 41, 23), 32, (0, 2, 0, 1)),
        ((2, 64, 13, 13), 75, (1, 1, 1, 1)),
        ((2, 70, 20, 22), 41, (1, 1, 1, 1)),
        ((1, 23, 30, 32), 29, (1, 1, 1, 1)),
    ],
)
def test_it_matches_onnxruntime(any_vectors, shape, outputs, pads):
    proto, feeds = conv_model(shape, outputs, pads), {"x": floats(*shape) + 1}
    model = niello.load(proto)
    assert "winograd" in solvers_of(model)
    assert_within(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0])


@pytest.mark.parametrize(
    ("shape", "filter_shape", "attributes"),
    [
        ((2, 32, 23, 29), (80, 32, 3, 3), {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
        ((1, 48, 31, 30), (32, 48, 3, 3), {"dilations": [4, 1]}),
        ((2, 16, 5, 12, 15), (16, 16, 3, 3, 3), {"pads": [1] * 6}),
        (
            (1, 48, 7, 11, 12),
            (32, 48, 2, 3, 3),
            {"strides": [2, 1, 1], "dilations": [3, 1, 1], "pads": [2, 0, 1, 0, 1, 1]},
        ),
        ((1, 128, 8, 9, 7), (128, 128, 3, 1, 1), {"pads": [1, 0, 0, 1, 0, 0]}),
        ((1, 64, 20, 30), (128, 64, 3, 5), {"strides": [1, 2], "pads": [1, 2, 1, 2]}),
        ((3, 128, 203), (128, 128, 3), {"dilations": [5], "pads": [10, 0]}),
    ],
)
def test_any_axis_of_three_taps_is_transformed(any_vectors, shape, filter_shape, attributes):
    feeds, constants = {"x": floats(*shape) + 1}, {"w": floats(*filter_shape), "b": floats(filter_shape[0])}
    proto = model_of([node("Conv", "x w b", **attributes)], feeds, constants)
    model = niello.load(proto)
    assert "winograd" in solvers_of(model)
    assert_within(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0])


@pytest.mark.parametrize("dilation", [1, 3])
def test_free_sizes(dilation):
    proto = conv_model(["batch", 32, "height", "width"], 32, [dilation] * 4, dilations=[dilation] * 2)
    model = niello.load(proto)
    assert "winograd" in solvers_of(model)
    for shape in [(1, 32, 1, 1), (3, 32, 5, 9), (2, 32, 33, 30)]:
        feeds = {"x": floats(*shape)}
        assert_within(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0])


def test_a_filter_that_is_an_input():
    feeds = {"x": floats(1, 32, 12, 12), "w": floats(32, 32, 3, 3)}
    proto = model_of([node("Conv", "x w")], feeds)
    assert_within(niello.load(proto).run(feeds)["y"], run_onnxruntime(proto, feeds)[0])


def convolve(image, weights):
    proto = model_of([node("Conv", "x w", pads=(1, 1, 1, 1))], {"x": image}, {"w": weights.astype(np.float32)})
    model, feeds = niello.load(proto), {"x": image}
    return model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0], solvers_of(model)


def test_counting_the_pixels_of_a_mask_is_exact(rng):
    mask = np.broadcast_to(rng.random((32, 32)) < 0.1, (1, 32, 32, 32)).astype(np.float32)
    actual, expected, solvers = convolve(mask, np.ones((32, 32, 3, 3)))
    assert "winograd" in solvers
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("seen_taps", [np.ones((3, 3)), np.eye(3), np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])])
def test_a_pixel_changes_only_the_outputs_that_see_it(rng, seen_taps):
    weights, image = rng.uniform(0.5, 1, (32, 32, 3, 3)) * seen_taps, np.ones((1, 32, 32, 32), np.float32)
    for place in [(3, 4, 4), (0, 11, 20), (31, 20, 11), (7, 27, 27)]:
        image[0][place] = 1e9
    actual, expected, solvers = convolve(image, weights)
    assert ("winograd" in solvers) == seen_taps.all()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_what_is_not_finite_spreads_no_further_than_the_filter_reaches():
    proto, image = conv_model((1, 32, 16, 16), 32), floats(1, 32, 16, 16)
    image[0, 3, 1, 2], image[0, 5, 8, 8], image[0, 31, 15, 4] = np.nan, np.inf, -np.inf
    model, expected = niello.load(proto), niello.load(proto, device="reference").run({"x": image})["y"]
    assert "winograd" in solvers_of(model)
    assert (np.isnan(expected).sum(), np.isinf(expected).sum()) == (9 * 32, 15 * 32)
    assert_within(model.run({"x": image})["y"], expected)


@pytest.mark.parametrize(("shape", "attributes"), [((1, 32, 16, 16), {"strides": [2, 2]}), ((1, 32, 1, 2), {})])
def test_it_is_not_used_where_it_does_not_fit_or_pay(shape, attributes):
    assert "winograd" not in solvers_of(niello.load(conv_model(shape, 32, **attributes)))
