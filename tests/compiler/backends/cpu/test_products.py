"""Sizes that do not fill a vector, a tile or a block, and sizes of zero."""

import itertools

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello

on_cpu_and_gpu = pytest.mark.parametrize("device", ["cpu", "gpu"])


def whole_numbers(*shape, dtype=np.float32):
    """Their products and sums are exact in any order."""
    return np.round(floats(*shape) * 2).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "device"), [(np.float32, "cpu"), (np.float64, "cpu"), (np.int32, "cpu"), (np.int32, "gpu")]
)
def test_a_product_with_every_size_free(dtype, device):
    model = niello.load(
        model_of([node("MatMul", "a b")], {"a": (dtype, ["m", "k"]), "b": (dtype, ["k", "n"])}), device=device
    )
    for m, k, n in itertools.product((0, 1, 2, 5, 7, 13, 301), (0, 1, 3, 64, 1031), (0, 1, 15, 17, 65)):
        a, b = whole_numbers(m, k, dtype=dtype), whole_numbers(k, n, dtype=dtype)
        assert_close(model.run({"a": a, "b": b})["y"], a @ b, rtol=0, atol=0)


@pytest.mark.parametrize(("depth", "columns"), [(0, 5), (5, 0), (1, 1), (7, 3), (3, 4), (33, 17), (1100, 70)])
@on_cpu_and_gpu
def test_constant_weights_and_any_number_of_rows(depth, columns, device):
    w, b = whole_numbers(depth, columns), whole_numbers(columns)
    model = niello.load(
        model_of([node("Gemm", "x w b")], {"x": (np.float32, ["m", depth])}, {"w": w, "b": b}), device=device
    )
    for rows in (*range(15), 97, 600):
        x = whole_numbers(rows, depth)
        assert_close(model.run({"x": x})["y"], x @ w + b, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("left", "right"),
    [((9,), (9,)), ((9,), (2, 9, 5)), ((2, 5, 9), (9,)), ((2, 1, 5, 9), (3, 9, 6)), ((0, 5, 9), (1, 9, 6))],
)
@on_cpu_and_gpu
def test_vectors_and_batches_broadcast(left, right, device):
    feeds = {"a": whole_numbers(*left), "b": whole_numbers(*right)}
    actual = niello.load(model_of([node("MatMul", "a b")], feeds), device=device).run(feeds)["y"]
    assert_close(actual, np.asarray(feeds["a"] @ feeds["b"]), rtol=0, atol=0)


@on_cpu_and_gpu
def test_nan_and_infinity_stay_in_their_own_rows_and_columns(device):
    a, w = floats(13, 21), floats(21, 19)
    a[12, 20], a[3, 0], w[5, 18] = np.nan, np.inf, -np.inf
    actual = niello.load(model_of([node("MatMul", "a w")], {"a": a}, {"w": w}), device=device).run({"a": a})["y"]
    with np.errstate(invalid="ignore"):
        assert_close(actual, (a[:, :, None] * w).sum(1))


CONVOLUTIONS = {
    "pointwise": ((19, 21, 1, 1), {}),
    "strided pointwise": ((19, 21, 1, 1), {"strides": [2, 3]}),
    "padded": ((35, 17, 3, 3), {"pads": [1, 1, 1, 1]}),
    "padded beyond the window": ((9, 17, 2, 1), {"pads": [3, 0, 2, 4]}),
    "stem": ((20, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    "dilated": ((7, 18, 3, 2), {"pads": [2, 3, 2, 3], "dilations": [2, 3]}),
    "same": ((7, 5, 3, 4), {"auto_pad": "SAME_LOWER", "strides": [2, 3]}),
    "grouped": ((15, 6, 3, 3), {"pads": [1] * 4, "group": 3}),
    "depthwise": ((19, 1, 3, 3), {"pads": [1] * 4, "group": 19, "strides": [2, 1]}),
    "depthwise with a multiplier": ((22, 1, 3, 3), {"pads": [2] * 4, "group": 11, "dilations": [2, 2]}),
    "one channel": ((6, 1, 5, 3), {"pads": [2, 1, 2, 1]}),
    "one channel, many outputs": ((150, 1, 21), {"pads": [10, 10], "strides": [4]}),
    "one output": ((1, 9, 3, 3), {"pads": [1] * 4}),
    "1d": ((13, 6, 5), {"pads": [4, 0]}),
    "3d": ((6, 5, 3, 1, 2), {"pads": [1, 0, 1, 1, 0, 0]}),
}


@pytest.mark.parametrize(
    ("kind", "is_constant", "device"),
    [(kind, True, "cpu") for kind in CONVOLUTIONS]
    + [
        (kind, False, device) for kind in ("padded", "grouped", "depthwise", "one channel") for device in ("cpu", "gpu")
    ],
)
def test_convolutions_of_any_image(kind, is_constant, device):
    shape, attributes = CONVOLUTIONS[kind]
    channels, axes = shape[1] * attributes.get("group", 1), len(shape) - 2
    weights = {"w": whole_numbers(*shape), "b": whole_numbers(shape[0])}
    fed = {} if is_constant else weights
    inputs = {"x": (np.float32, ["batch", channels, *"hwd"[:axes]]), **fed}
    source = model_of([node("Conv", "x w b", **attributes)], inputs, weights if is_constant else {})
    model = niello.load(source, device=device)
    for batch, *image in [(1, 1, 1, 1), (3, 5, 7, 2), (1, 23, 18, 3), (2, 2, 1, 1)]:
        feeds = {"x": whole_numbers(batch, channels, *image[:axes]), **fed}
        (expected,) = run_onnxruntime(source, feeds)
        assert_close(model.run(feeds)["y"], expected, rtol=0, atol=0)
        assert model.run({**feeds, "x": feeds["x"][:0]})["y"].shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("shape", [(6, 0, 3, 3), (0, 4, 3, 3)], ids=["no inputs", "no outputs"])
def test_an_empty_filter_is_refused(shape):
    with pytest.raises(niello.ShapeError, match=r"filter .* is empty"):
        niello.load(model_of([node("Conv", "x w")], {"x": floats(2, shape[1], 5, 5)}, {"w": floats(*shape)}))


def test_an_image_smaller_than_the_window_is_refused():
    inputs = {"x": (np.float32, [1, 4, "h", "w"])}
    model = niello.load(model_of([node("Conv", "x f")], inputs, {"f": floats(6, 4, 5, 5)}))
    with pytest.raises(niello.ShapeError, match="Conv"):
        model.run({"x": floats(1, 4, 2, 9)})


@pytest.mark.parametrize("mode", ["linear", "cubic", "nearest"])
@pytest.mark.parametrize("scales", [[3.5, 2.25], [0.5, 4], [2.5, 0.5]])
def test_a_mask_is_resized_with_its_channels_first(mode, scales):
    nodes = [
        node("Conv", "x w", "logits"),
        onnx.helper.make_node("Resize", ["logits", "", "scales"], ["large"], mode=mode),
        node("Sigmoid", "large"),
    ]
    constants = {"w": floats(21, 8, 1, 1), "scales": np.float32([1, 1, *scales])}
    proto = model_of(nodes, {"x": (np.float32, ["batch", 8, 8, 12])}, constants)
    model, feeds = niello.load(proto), {"x": floats(2, 8, 8, 12)}
    assert_close(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0], atol=1e-5)
    assert not any("gather" in x.text and "transpose" in x.text for x in model.signatures)


@pytest.mark.parametrize(
    ("filter_shape", "attributes"),
    [
        ((16, 32, 3, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [1, 1]}),
        ((8, 3, 3, 3), {"strides": [2, 2]}),
        ((8, 1, 7, 2), {"strides": [2, 2], "group": 8}),
        ((6, 16, 1, 4), {"strides": [2, 3], "group": 2}),
        ((8, 40, 5, 2), {"strides": [4, 2], "pads": [2, 0, 1, 0]}),
        ((8, 16, 3, 3), {"strides": [1, 2], "dilations": [3, 1], "pads": [2, 1, 0, 0]}),
    ],
)
def test_a_transposed_convolution_multiplies_no_zeros_between_its_taps(filter_shape, attributes):
    """They would turn an infinite pixel into NaN."""
    inputs = {"x": (np.float32, ["batch", filter_shape[0], "height", "width"])}
    proto = model_of([node("ConvTranspose", "x w", **attributes)], inputs, {"w": floats(*filter_shape)})
    model = niello.load(proto)
    for batch, height, width in [(1, 1, 1), (2, 5, 7)]:
        feeds = {"x": floats(batch, filter_shape[0], height, width)}
        feeds["x"][0, 0, height // 2, width // 2] = np.inf
        assert_close(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0], atol=1e-4)
