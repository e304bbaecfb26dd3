"""Combinations of attributes that the standard's node tests leave out."""

import numpy as np
import pytest
from onnx_models import assert_close, check_operator, compute, floats, on_each_device

pytestmark = on_each_device


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(np.random.default_rng([*shape, 1]).integers(limits.min, limits.max, shape, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        *[(f"A{name}", getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")],
        *[(name.capitalize(), getattr(np, name)) for name in ("sinh", "cosh", "log1p", "expm1")],
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_functions_are_accurate_over_their_whole_range(device, dtype, op_type, function):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 61), np.linspace(0, 3, 61), [1.0001, 0.9999, 80, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64)).astype(dtype)
    limits = np.finfo(dtype)
    assert_close(compute(device, op_type, {"x": x}, opset=29), expected, 16 * limits.eps, limits.tiny)


@pytest.mark.parametrize(
    ("space", "taps", "attributes"),
    [
        ((7,), (4,), {"strides": [3], "dilations": [2], "pads": [2, 0]}),
        ((5, 4), (3, 2), {"strides": [2, 3], "output_padding": [1, 2], "group": 2}),
        ((5, 4), (3, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((5, 4), (1, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((5, 4), (3, 3), {"strides": [2, 2], "output_shape": [10, 8], "group": 4}),
        ((3, 2, 3), (2, 3, 1), {"strides": [1, 2, 2], "dilations": [3, 1, 1], "pads": [1, 0, 0, 0, 1, 0]}),
    ],
)
def test_conv_transpose(device, space, taps, attributes):
    constants = {"w": floats(4, 3, *taps), "bias": floats(3 * attributes.get("group", 1))}
    check_operator(device, "ConvTranspose", {"x": floats(2, 4, *space)}, constants, **attributes)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices(device, storage_order):
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    x = np.round(floats(2, 3, 6, 5))
    check_operator(device, "MaxPool", {"x": x}, outputs="y at", storage_order=storage_order, **window)


@pytest.mark.parametrize("transformation", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("sizes", [[1, 2, 12, 3], [1, 2, 1, 13]])
def test_resize(device, transformation, mode, sizes):
    options = {"inputs": "x _ _ sizes", "mode": mode, "coordinate_transformation_mode": transformation}
    check_operator(device, "Resize", {"x": floats(1, 2, 4, 7)}, {"sizes": sizes}, **options)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_wider_than_the_tensor(device, mode):
    x = floats(1, 3)
    assert_close(compute(device, "Pad", {"x": x}, {"pads": [2, 7, 1, 8]}, mode=mode), np.pad(x, [(2, 1), (7, 8)], mode))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {"clip": 0.5}),
        ("GRU", 3, {"linear_before_reset": 0}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.75}),
        ("LSTM", 4, {"clip": 0.75}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_with_ragged_rows(device, direction, op_type, gates, attributes):
    count, hidden = 1 + (direction == "bidirectional"), 4
    feeds = {"x": floats(3, 2, 5), "lengths": np.int32([2, 3]), "h": floats(count, 2, hidden)}
    rows = gates * hidden
    constants = {"w": floats(count, rows, 5), "r": floats(count, rows, hidden), "b": floats(count, 2 * rows)}
    names = {"inputs": "x w r b lengths h", "outputs": "y last"}
    if op_type == "LSTM":
        constants |= {"c": floats(count, 2, hidden, seed=1), "p": floats(count, 3 * hidden)}
        names = {"inputs": "x w r b lengths h c p", "outputs": "y last cell"}
    check_operator(device, op_type, feeds, constants, direction=direction, hidden_size=hidden, **names, **attributes)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iij,k->jk", [(3, 3, 2), (4,)]),
        ("ij,ij->", [(2, 1), (2, 3)]),
        ("Ba,", [(2, 3), ()]),
    ],
)
def test_einsum(device, equation, shapes):
    feeds = {f"x{number}": floats(*shape, seed=number) for number, shape in enumerate(shapes)}
    assert_close(compute(device, "Einsum", feeds, equation=equation), np.asarray(np.einsum(equation, *feeds.values())))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_quantization_rounds_to_even_and_saturates(device, dtype):
    x = np.float32([[0.25, 0.75, -0.25, 1.25], [1e9, -1e9, 63.75, -64.25]])
    constants = {"scale": np.float32([0.5, 0.25]), "zero": np.array([3, 0], dtype)}
    check_operator(device, "QuantizeLinear", {"x": x}, constants, axis=0)
    check_operator(device, "DequantizeLinear", {"x": integers(dtype, 2, 9)}, constants, axis=0)


def test_dynamic_quantization_of_zeros(device):
    check_operator(device, "DynamicQuantizeLinear", {"x": np.zeros(5, np.float32)}, outputs="y scale zero")


def test_integer_products_with_a_zero_point_for_each_output(device):
    a, b, zeros = integers(np.uint8, 2, 3, 40), integers(np.int8, 40, 5), integers(np.int8, 5)
    result = compute(device, "MatMulInteger", {"a": a}, {"b": b, "a_zero": np.uint8(7), "b_zero": zeros})
    assert_close(result, (a.astype(np.int32) - 7) @ (b.astype(np.int32) - zeros))


@pytest.mark.parametrize("depth", [258, 259, 3001])
@pytest.mark.parametrize("has_constant_weights", [False, True])
def test_integer_products_are_exact_beyond_what_float32_holds(device, depth, has_constant_weights):
    a, b = np.full((3, depth), 255, np.uint8), np.full((depth, 5), 255, np.uint8)
    feeds, constants = ({"a": a}, {"b": b}) if has_constant_weights else ({"a": a, "b": b}, {})
    assert_close(compute(device, "MatMulInteger", feeds, constants), a.astype(np.int32) @ b.astype(np.int32))
