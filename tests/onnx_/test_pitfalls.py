"""Kinds of fault that other runtimes have had."""

import itertools

import numpy as np
import pytest
from onnx_models import (
    assert_close,
    check_operator,
    code,
    compute,
    floats,
    model_of,
    node,
    on_each_device,
    run,
)

pytestmark = on_each_device
NAN, INF = np.nan, np.inf


def run_side_by_side(device, nodes, feeds, constants=None, opset=19):
    """The results of independent nodes, from one model."""
    outputs = " ".join(each.output[0] for each in nodes)
    return run(model_of(nodes, feeds, constants, outputs, opset), feeds, device)


def test_activations_keep_nan(device):
    op_types = (
        "Relu LeakyRelu Elu Selu Celu HardSigmoid HardSwish Softplus Softsign Mish Sigmoid Tanh Erf Gelu Sign Abs"
    )
    nodes = [node(op_type, "x", op_type) for op_type in op_types.split()]
    nodes += [node("Clip", "x low high", "Clip"), node("PRelu", "x high", "PRelu")]
    x = np.tile(np.float32([-3, NAN, 4]), 13)
    results = run_side_by_side(device, nodes, {"x": x}, {"low": np.float32(0), "high": np.float32(2)}, opset=20)
    for each, result in zip(nodes, results):
        assert np.array_equal(np.isnan(result), np.isnan(x)), each.op_type
    assert_close(results[0][:3], np.float32([0, NAN, 4]))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_max_and_min_keep_nan_on_either_side(device, dtype):
    a, b = np.tile(np.array([[NAN, 1, NAN, 2], [1, NAN, NAN, 3]], dtype), 9)
    larger, smaller = run_side_by_side(device, [node("Max", "a b", "p"), node("Min", "a b", "q")], {"a": a, "b": b})
    assert_close(larger, np.maximum(a, b))
    assert_close(smaller, np.minimum(a, b))


@pytest.mark.parametrize("length", [3, 37])
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_keep_nan_wherever_it_stands(device, length, axis):
    x = floats(length + 1, length)
    np.fill_diagonal(x, NAN)
    x = x if axis else x.T.copy()
    nodes = [node(op_type, "x", op_type, axes=[axis], keepdims=0) for op_type in ("ReduceMax", "ReduceMin")]
    nodes += [node(op_type, "x", op_type, axis=axis, keepdims=0) for op_type in ("ArgMax", "ArgMin")]
    results = run_side_by_side(device, nodes, {"x": x}, opset=13)
    for result, function in zip(results, [np.max, np.min, np.argmax, np.argmin]):
        assert_close(result, function(x, axis))


def test_max_pooling_keeps_nan(device):
    feeds = {"x": np.float32([[[NAN, 1, 2, NAN, 3, 4]]])}
    nodes = [node("MaxPool", "x", "local", kernel_shape=[2], strides=[2]), node("GlobalMaxPool", "x", "whole")]
    local, whole = run_side_by_side(device, nodes, feeds)
    assert_close(local, np.float32([[[NAN, NAN, 4]]]))
    assert_close(whole, np.float32([[[NAN]]]))


@pytest.mark.parametrize(("counts_padding", "expected"), [(0, [4.5, 9, 15, 18]), (1, [3, 9, 15, 9])])
def test_the_overhang_of_ceil_mode_is_not_averaged(device, counts_padding, expected):
    window = {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    feeds = {"x": np.float32([[[3, 6, 9, 12, 15, 18]]])}
    result = compute(device, "AveragePool", feeds, count_include_pad=counts_padding, **window)
    assert_close(result, np.float32([[expected]]))


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 0, 1, 2], [2, 1, 0, 1]])
@pytest.mark.parametrize("dilations", [[1, 1], [2, 1]])
def test_ceil_mode_averages_in_two_axes(device, counts_padding, pads, dilations):
    window = {"kernel_shape": [3, 3], "strides": [2, 3], "pads": pads, "dilations": dilations, "ceil_mode": 1}
    check_operator(device, "AveragePool", {"x": floats(2, 3, 8, 7)}, count_include_pad=counts_padding, **window)


@pytest.mark.parametrize("dtype", [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint32, np.uint64])
@pytest.mark.parametrize("divisor_is_constant", [False, True])
def test_integer_division_is_exact_and_rounds_toward_zero(device, dtype, divisor_is_constant):
    limits = np.iinfo(dtype)
    numbers = [n for n in (-9, 9, -4, 4, 3, 1, limits.max, limits.max - 2, limits.min + 1) if n >= limits.min]
    pairs = list(itertools.product(numbers, repeat=2))
    a, b = np.array(pairs, dtype).T.copy()
    feeds, constants = ({"a": a}, {"b": b}) if divisor_is_constant else ({"a": a, "b": b}, {})
    nodes = [node("Div", "a b", "quotient"), node("Mod", "a b", "floored"), node("Mod", "a b", "truncated", fmod=1)]
    quotient, floored, truncated = run_side_by_side(device, nodes, feeds, constants)
    expected = [abs(p) // abs(q) * (1 if (p < 0) == (q < 0) else -1) for p, q in pairs]
    assert quotient.tolist() == expected
    assert floored.tolist() == [p % q for p, q in pairs]
    assert truncated.tolist() == [p - q * whole for (p, q), whole in zip(pairs, expected)]


@pytest.mark.parametrize(("divisor", "expected"), [(1, [9007199254740993, -9]), (4, [2251799813685248, -2])])
def test_division_by_a_scalar_is_exact(device, divisor, expected):
    assert (
        compute(device, "Div", {"a": np.int64([9007199254740993, -9])}, {"b": np.int64(divisor)}).tolist() == expected
    )


def test_division_of_sizes_rounds_toward_zero(device):
    nodes = [node("Shape", "x", "shape"), node("Sub", "shape ten", "less"), node("Div", "less four")]
    model = model_of(nodes, {"x": (np.float32, ["n", "m"])}, {"ten": 10, "four": 4})
    assert run(model, {"x": floats(1, 19)}, device)[0].tolist() == [-2, 2]


@pytest.mark.parametrize("declared", [[2, 0], [2, "n"]])
def test_reducing_an_empty_axis_gives_the_identity(device, declared):
    identities = {"Sum": 0, "Prod": 1, "Max": -INF, "Min": INF, "L1": 0, "L2": 0, "SumSquare": 0, "LogSumExp": -INF}
    nodes = [node(f"Reduce{name}", "x axes", name) for name in identities]
    model = model_of(nodes, {"x": (np.float32, declared)}, {"axes": [1]}, " ".join(identities))
    for result, identity in zip(run(model, {"x": floats(2, 0)}, device), identities.values()):
        assert_close(result, np.full((2, 1), identity, np.float32))


@pytest.mark.parametrize("declared", [0, "n"])
def test_empty_integer_reductions_and_products(device, declared):
    nodes = [node("ReduceMax", "i", "high"), node("ReduceMin", "i", "low"), node("MatMul", "a b", "product")]
    inputs = {"i": (np.int32, [declared]), "a": (np.float32, [2, declared]), "b": (np.float32, [declared, 3])}
    feeds = {"i": np.int32([]), "a": floats(2, 0), "b": floats(0, 3)}
    high, low, product = run(model_of(nodes, inputs, outputs="high low product"), feeds, device)
    assert (high.tolist(), low.tolist()) == ([-(2**31)], [2**31 - 1])
    assert_close(product, np.zeros((2, 3), np.float32))


@pytest.mark.parametrize(
    "view",
    [
        lambda b: b.T,
        lambda b: b[:, ::-2],
        lambda b: b[::-1],
        lambda b: np.broadcast_to(b[0], (2, 3)),
        lambda b: b[1:, 1:],
        lambda b: np.frombuffer(b"\0" + b.tobytes(), b.dtype, offset=1).reshape(b.shape),
    ],
    ids=["transposed", "stepped", "reversed", "broadcast", "inner", "unaligned"],
)
def test_the_strides_of_an_input_count(device, view):
    x = view(np.arange(6, dtype=np.float32).reshape(2, 3))
    nodes = [node("Add", "x x", "twice"), node("Gemm", "x x", "gram", transB=1), node("Identity", "x", "same")]
    model = model_of(nodes, {"x": (np.float32, ["n", "m"])}, outputs="twice gram same")
    for result, expected in zip(run(model, {"x": x}, device), [x + x, x @ x.T, x]):
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("x", "through", "to"),
    [
        (np.float32([0.75, -0.5, 3.25]), np.int32, np.bool_),
        (np.float32([0.75, -1.5, 3.25]), np.int64, np.float32),
        (np.float32([2049, 1e-9]), np.float16, np.float32),
        (np.float64([1 + 2**-30]), np.float32, np.float64),
        (np.int64([2**24 + 1]), np.float32, np.int64),
        (np.int64([2**32 + 5]), np.int32, np.int64),
        (np.int32([-1, 256]), np.uint8, np.int32),
        (np.int32([-1, 5]), np.uint32, np.int64),
        (np.int32([0, 7]), np.bool_, np.int32),
    ],
)
def test_two_casts_lose_what_the_first_loses(device, x, through, to):
    nodes = [node("Cast", "x", "middle", to=code(through)), node("Cast", "middle", to=code(to))]
    assert_close(run(model_of(nodes, {"x": x}), {"x": x}, device)[0], x.astype(through).astype(to), 0, 0)


def test_float16_results_are_rounded_between_operators(device):
    feeds = {"x": np.float16([2048])}
    model = model_of([node("Add", "x one", "more"), node("Sub", "more x")], feeds, {"one": np.float16(1)})
    assert_close(run(model, feeds, device)[0], np.float16([0]))


def test_the_first_and_the_middle_bin_of_a_real_signal_are_real(device):
    """Vocoders take the phase, which jumps by a whole turn with the sign of an imaginary part near 0."""
    signal, constants = floats(1, 200), {"step": np.array(5), "window": np.float32(np.hanning(20))}
    spectrum = compute(device, "STFT", {"x": signal}, constants)[0]
    expected = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal[0], 20)[::5] * constants["window"])
    assert_close(spectrum.view(np.complex64)[..., 0].real, expected.real)
    np.testing.assert_array_equal(spectrum[..., 1] > 0, expected.imag > 0)
