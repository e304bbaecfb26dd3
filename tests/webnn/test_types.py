"""Every operator in every data type that it takes, fed at awkward sizes, against NumPy and PyTorch."""

import functools
import math
import zlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from webnn_cases import on_each_device

from niello.webnn import MLGraphBuilder, ml

LIMITS = ml.create_context(device_type="reference").op_support_limits()
SHAPE, IMAGE = (3, 37), (2, 4, 7, 6)


class Maker:
    """Makes fed operands of one data type, and keeps their arrays in order."""

    def __init__(self, builder, operator, data_type):
        self.builder, self.data_type, self.feeds = builder, data_type, {}
        self.rng = np.random.default_rng(zlib.crc32(operator.encode()))

    def given(self, array):
        name = f"{self.data_type}/{len(self.feeds)}"
        self.feeds[name] = array
        return self.builder.input(name, array.dtype.name, array.shape)

    def between(self, low, high, shape=SHAPE, data_type=None):
        dtype = np.dtype(data_type or self.data_type)
        return self.given(self.rng.uniform(max(low, 0) if dtype.kind == "u" else low, high, shape).astype(dtype))

    def small(self, *shape):
        return self.between(-4, 4, shape or SHAPE)

    def extreme(self, shape=SHAPE):
        """Half of it is the type's most awkward values."""
        dtype = np.dtype(self.data_type)
        if dtype.kind == "f":
            odd = [0.0, -0.0, 0.5, 1.5, -2.5, np.nan, np.inf, -np.inf, np.finfo(dtype).smallest_subnormal, 60000, -200]
        else:
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            odd = [0, 1, low, low + 1, high, high - 1, high // 2 + 1, max(low, -1)]
        usual = self.rng.uniform(0 if dtype.kind == "u" else -9, 9, shape).astype(dtype)
        return self.given(np.where(self.rng.random(shape) < 0.5, self.rng.choice(np.array(odd, dtype), shape), usual))


def by_torch(function):
    return lambda *arrays: function(*(torch.from_numpy(x.astype(np.float64)) for x in arrays)).numpy()


def exactly(function):
    """On Python's integers, wrapping only the result."""

    def apply(a, b):
        exact = np.frompyfunc(function, 2, 1)(a.astype(object), b.astype(object))
        return (exact % 2**64).astype(np.uint64).astype(a.dtype)

    return apply


def divide(a, b):
    truncated = exactly(lambda x, y: 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1))
    return (np.divide if a.dtype.kind == "f" else truncated)(a, b)


def clamped(indices, extent):
    return np.clip(indices.astype(np.int64), -np.asarray(extent), np.asarray(extent) - 1) % extent


def scatter_elements(x, indices, updates):
    x = x.copy()
    for (row, column), index in np.ndenumerate(clamped(indices, 37)):
        x[row, index] = updates[row, column]
    return x


def scatter_nd(x, indices, updates):
    x = x.copy()
    for index, update in zip(clamped(indices, (3, 4)), updates):
        x[tuple(index)] = update
    return x


def blocks(parameter):
    return parameter.repeat(6, axis=1).astype(np.float64)


def resample(x):
    result = by_torch(lambda t: F.interpolate(t, (28, 3), mode="bilinear"))(x)
    return result if x.dtype.kind == "f" else np.rint(result)


UNARY = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "relu": lambda x: np.maximum(x, 0),
    "identity": lambda x: x,
    "is_nan": np.isnan,
    "is_infinite": np.isinf,
    "logical_not": np.logical_not,
    "round_even": np.rint,
    **{name: getattr(np, name) for name in ["ceil", "floor", "cos", "sin", "tan", "exp", "log", "sqrt", "tanh"]},
    "reciprocal": np.reciprocal,
    "erf": by_torch(torch.erf),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "hard_swish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    **{name: by_torch(getattr(F, name)) for name in ["sigmoid", "softplus", "softsign", "elu", "leaky_relu"]},
    "hard_sigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "linear": lambda x: x,
    "transpose": np.transpose,
    "reverse": np.flip,
    "triangular": np.triu,
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": divide,
    "max": np.maximum,
    "min": np.minimum,
    "lesser": np.less,
    "lesser_or_equal": np.less_equal,
    "greater_or_equal": np.greater_equal,
    **{
        name: getattr(np, name)
        for name in ["equal", "not_equal", "greater", "logical_and", "logical_or", "logical_xor"]
    },
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
}
REDUCTIONS = {
    "reduce_sum": lambda x: x.sum(1),
    "reduce_sum_square": lambda x: (x * x).sum(1),
    "reduce_l1": lambda x: abs(x).sum(1),
    "reduce_l2": lambda x: np.linalg.norm(x, axis=1),
    "reduce_mean": lambda x: x.mean(1),
    "reduce_log_sum": lambda x: np.log(x.sum(1)),
    "reduce_log_sum_exp": lambda x: np.logaddexp.reduce(x, 1),
    "reduce_max": lambda x: x.max(1),
    "reduce_min": lambda x: x.min(1),
}
# For each operator: its call on a Maker's operands, and its meaning on their arrays, whose floats come as float64.
OPERATORS = {
    **{name: (lambda op, m: op(m.extreme()), meaning) for name, meaning in UNARY.items()},
    **{name: (lambda op, m: op(m.extreme(), m.extreme((37,))), meaning) for name, meaning in BINARY.items()},
    **{name: (lambda op, m: op(m.extreme((37, 5)), axes=[1]), meaning) for name, meaning in REDUCTIONS.items()},
    "reduce_product": (lambda op, m: op(m.small(37, 5), axes=[1]), lambda x: x.prod(1)),
    "pow": (lambda op, m: op(m.extreme(), m.between(0, 9)), np.power),
    "clamp": (lambda op, m: op(m.extreme(), min_value=1, max_value=np.inf), lambda x: np.maximum(x, 1)),
    "where": (lambda op, m: op(m.between(0, 3, (37,), "uint8"), m.extreme(), m.extreme((3, 1))), np.where),
    "cast": (lambda op, m: op(m.extreme(), "float16"), lambda x: x),
    "arg_min": (lambda op, m: op(m.extreme(), 1), lambda x: x.argmin(1)),
    "arg_max": (lambda op, m: op(m.extreme(), 0, output_data_type="int64"), lambda x: x.argmax(0)),
    "cumulative_sum": (
        lambda op, m: op(m.small(), 1, exclusive=True, reversed=True),
        lambda x: x.sum(1, keepdims=True) - x.cumsum(1),
    ),
    "softmax": (lambda op, m: op(m.between(-90, 90), 0), by_torch(lambda x: x.softmax(0))),
    "batch_normalization": (
        lambda op, m: op(m.small(), m.small(37), m.between(1, 2, (37,)), scale=m.small(37), bias=m.small(37)),
        by_torch(F.batch_norm),
    ),
    "instance_normalization": (
        lambda op, m: op(m.small(*IMAGE), scale=m.small(4), bias=m.small(4)),
        by_torch(lambda x, scale, bias: F.instance_norm(x, weight=scale, bias=bias)),
    ),
    "layer_normalization": (
        lambda op, m: op(m.small(*IMAGE), scale=m.small(6, 4, 7), axes=[3, 1, 2]),
        by_torch(lambda x, scale: F.layer_norm(x, (4, 7, 6), scale.permute(1, 2, 0))),
    ),
    "matmul": (lambda op, m: op(m.small(2, 1, 5, 7), m.small(3, 7, 19)), np.matmul),
    "gemm": (
        lambda op, m: op(m.small(7, 5), m.small(19, 7), c=m.small(5, 1), beta=-3, a_transpose=True, b_transpose=True),
        lambda a, b, c: a.T @ b.T - 3 * c,
    ),
    "conv2d": (
        lambda op, m: op(m.small(*IMAGE), m.small(6, 2, 3, 2), groups=2, bias=m.small(6)),
        by_torch(functools.partial(F.conv2d, groups=2)),
    ),
    "conv_transpose2d": (
        lambda op, m: op(m.small(*IMAGE), m.small(4, 3, 3, 2), groups=2, strides=[2, 3], bias=m.small(6)),
        by_torch(functools.partial(F.conv_transpose2d, groups=2, stride=(2, 3))),
    ),
    "average_pool2d": (lambda op, m: op(m.small(*IMAGE)), lambda x: x.mean((2, 3), keepdims=True)),
    "l2_pool2d": (lambda op, m: op(m.small(*IMAGE)), lambda x: np.sqrt((x * x).sum((2, 3), keepdims=True))),
    "max_pool2d": (
        lambda op, m: op(m.extreme(IMAGE), window_dimensions=[2, 1], padding=[1, 0, 0, 0]),
        lambda x: np.maximum(x, x[:, :, [0, *range(6)]]),
    ),
    "resample2d": (lambda op, m: op(m.between(-100, 100, IMAGE), mode="linear", scales=[4, 0.5]), resample),
    "quantize_linear": (
        lambda op, m: op(
            m.between(-90, 90, (3, 18)),
            m.given(np.array([[0.25, 0.5, 2]], m.data_type)),
            m.between(-9, 9, (1, 3), "int8"),
        ),
        lambda x, scale, zero: np.clip(np.rint(x / blocks(scale)) + blocks(zero), -128, 127),
    ),
    "dequantize_linear": (
        lambda op, m: op(m.extreme((3, 18)), m.between(0.1, 2, (3, 3), "float32"), m.extreme((3, 3))),
        lambda x, scale, zero: (x - blocks(zero)) * blocks(scale),
    ),
    "reshape": (lambda op, m: op(m.extreme(), [37, 1, 3]), lambda x: x.reshape(37, 1, 3)),
    "expand": (lambda op, m: op(m.extreme((3, 1)), [2, 3, 37]), lambda x: np.broadcast_to(x, (2, 3, 37))),
    "concat": (lambda op, m: op([m.extreme(), m.extreme((3, 1)), m.extreme()], 1), lambda *x: np.concatenate(x, 1)),
    "split": (lambda op, m: op(m.extreme(), [4, 33], axis=1)[1], lambda x: x[:, 4:]),
    "slice": (lambda op, m: op(m.extreme(), [1, 2], [2, 34], strides=[5, 3]), lambda x: x[1:3:5, 2:36:3]),
    "pad": (
        lambda op, m: op(m.extreme(), [2, 0], [1, 36], mode="reflection"),
        lambda x: np.pad(x, [(2, 1), (0, 36)], "reflect"),
    ),
    "tile": (lambda op, m: op(m.extreme(), [2, 3]), lambda x: np.tile(x, (2, 3))),
    "gather": (
        lambda op, m: op(m.extreme(), m.between(-50, 50, (2, 9), "int32"), axis=1),
        lambda x, indices: x[:, clamped(indices, 37)],
    ),
    "gather_elements": (
        lambda op, m: op(m.extreme(), m.between(0, 5, (5, 37), "uint32")),
        lambda x, indices: np.take_along_axis(x, clamped(indices, 3), 0),
    ),
    "gather_nd": (
        lambda op, m: op(m.extreme(), m.between(-50, 50, (19, 2), "int64")),
        lambda x, indices: x[tuple(clamped(indices, SHAPE).T)],
    ),
    "scatter_elements": (
        lambda op, m: op(m.extreme(), m.between(-50, 50, (3, 20), "int64"), m.extreme((3, 20)), axis=1),
        scatter_elements,
    ),
    "scatter_nd": (
        lambda op, m: op(m.extreme((3, 4, 19)), m.between(-6, 6, (7, 2), "int32"), m.extreme((7, 19))),
        scatter_nd,
    ),
}
RECURRENT = {"gru", "gru_cell", "lstm", "lstm_cell"}  # These are in test_options.py.


def test_all_95_operators_are_here():
    declared = set(LIMITS) - {"preferred_input_layout", "max_tensor_byte_length", "input", "constant", "output"}
    assert declared == OPERATORS.keys() | RECURRENT
    assert len(declared) == 95


@pytest.mark.parametrize("operator", OPERATORS)
@on_each_device
def test_operator_in_each_type(operator, device):
    call, meaning = OPERATORS[operator]
    context = ml.create_context(device_type=device)
    builder = MLGraphBuilder(context)
    main_operand = next(limit for name, limit in LIMITS[operator].items() if name != "condition")
    makers = [Maker(builder, operator, data_type) for data_type in main_operand["data_types"]]
    graph = builder.build({maker.data_type: call(getattr(builder, operator), maker) for maker in makers})
    results = context.compute(graph, {name: x for maker in makers for name, x in maker.feeds.items()})
    for maker in makers:
        actual = results[maker.data_type]
        assert actual.dtype.name in LIMITS[operator].get("output", main_operand)["data_types"]
        with np.errstate(all="ignore"):
            arrays = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in maker.feeds.values()]
            expected = meaning(*arrays).astype(actual.dtype)
        if actual.dtype.kind == "f":
            tolerance = {"rtol": 1e-3, "atol": 1e-4} if actual.dtype == np.float16 else {"rtol": 1e-5, "atol": 1e-5}
            np.testing.assert_allclose(actual, expected, **tolerance, strict=True, err_msg=maker.data_type)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True, err_msg=maker.data_type)


@pytest.mark.parametrize("source", LIMITS["cast"]["input"]["data_types"])
@on_each_device
def test_cast_to_each_type(source, device):
    context = ml.create_context(device_type=device)
    builder = MLGraphBuilder(context)
    maker = Maker(builder, "cast", source)
    operand = maker.extreme()
    graph = builder.build({target: builder.cast(operand, target) for target in LIMITS["cast"]["output"]["data_types"]})
    (x,) = maker.feeds.values()
    for target, actual in context.compute(graph, maker.feeds).items():
        if x.dtype.kind == "f" and actual.dtype.kind != "f":
            low, high = np.iinfo(target).min, np.iinfo(target).max
            saturated = [0 if math.isnan(value) else int(min(max(value, low), high)) for value in x.ravel().tolist()]
            expected = np.array(saturated, target).reshape(x.shape)
        else:
            with np.errstate(over="ignore"):
                expected = x.astype(target)
        np.testing.assert_array_equal(actual, expected, strict=True)
