"""Scalar operations in generated code, against NumPy and Python's own numbers."""

import functools
import math

import numpy as np
import pytest
from onnx_models import code, compute, model_of, node

import niello

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "float32", "float64"]
TYPES = ["bool", *INTEGERS, *FLOATS]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
erf = np.vectorize(math.erf)


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return request.param


def is_flushed(device, x):
    """A GPU may take a subnormal float32 or float64 for 0, whether it is an operand or a result."""
    if device == "cpu" or x.dtype not in (np.float32, np.float64):
        return np.zeros(x.shape, bool)
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


def awkward(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True] * 3)
    if dtype.kind != "f":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        numbers = [low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 100, 2049, 2**24 + 1, 2**53 + 2**29 + 1, high - 1, high]
        return np.array([x for x in numbers if low <= x <= high], dtype)
    limits = np.finfo(dtype)
    numbers = [0, limits.smallest_subnormal, limits.tiny, 0.3, 0.5, 1, 1 + 2**-11 + 2**-30, 1.5, 2.5, 3, 127.9, 255.5]
    numbers += [65519.9, 2.0**31, 2.0**32, 2.0**63, 2.0**64, limits.max, np.inf]
    return np.array([*numbers, *(-float(x) for x in numbers), np.nan]).astype(dtype)


def evaluate(device, nodes, feeds, constants=None):
    """The nodes' results, from one model with a free size, so that both whole and ragged vectors are used."""
    inputs = {name: (array.dtype, ["n"]) for name, array in feeds.items()}
    return niello.load(model_of(nodes, inputs, constants, " ".join(x.output[0] for x in nodes)), device=device).run(
        feeds
    )


def check_all(device, cases, feeds, constants=None):
    """Each case is (operator, inputs, attributes, expected). They are joined into one kernel for each result type."""
    nodes = [node(op_type, inputs, f"y{k}", **attributes) for k, (op_type, inputs, attributes, _) in enumerate(cases)]
    groups = {}
    for k, case in enumerate(cases):
        groups.setdefault(case[3].dtype.name, []).append(k)
    nodes += [node("Concat", " ".join(f"y{k}" for k in ks), name, axis=0) for name, ks in groups.items()]
    inputs = {name: (array.dtype, ["n"]) for name, array in feeds.items()}
    has_flushed_operand = np.any([is_flushed(device, x) for x in feeds.values()], axis=0)
    results = niello.load(model_of(nodes, inputs, constants, " ".join(groups)), device=device).run(feeds)
    for name, ks in groups.items():
        for k, actual in zip(ks, results[name].reshape(len(ks), -1)):
            op_type, _, attributes, expected = cases[k]
            label, is_judged = f"{op_type} {attributes}", ~has_flushed_operand & ~is_flushed(device, expected)
            actual, expected = actual[is_judged], expected[is_judged]
            if op_type in ("Pow", "Exp", "Log", "Tanh", "Erf", "Sin", "Cos", "Tan") and expected.dtype.kind == "f":
                limits = np.finfo(expected.dtype)
                np.testing.assert_allclose(actual, expected, 8 * limits.eps, limits.smallest_subnormal, err_msg=label)
            else:
                np.testing.assert_array_equal(actual, expected, err_msg=label, strict=True)


def pairs(dtype):
    return (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype)))


def common_cases(a, b):
    binary = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Max": np.maximum, "Min": np.minimum}
    binary |= {"Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater}
    cases = [(op_type, "a b", {}, function(a, b)) for op_type, function in binary.items()]
    cases += [("Abs", "a", {}, np.abs(a)), ("Sign", "a", {}, np.sign(a)), ("Where", "c a b", {}, np.where(a < b, a, b))]
    cases += [("Mod", "a b", {"fmod": 1}, np.fmod(a, b))]
    return cases + [("Neg", "a", {}, -a)] * (a.dtype.kind != "u")


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations(dtype, device):
    a, b = pairs(dtype)

    def exactly(function):
        return np.array([function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist())], np.uint64).astype(dtype)

    quotient = exactly(lambda x, y: y and abs(x) // abs(y) * (-1 if x * y < 0 else 1))
    cases = [*common_cases(a, b), ("Div", "a b", {}, quotient), ("Mod", "a b", {}, exactly(lambda x, y: y and x % y))]
    cases += [("BitwiseAnd", "a b", {}, a & b), ("BitwiseOr", "a b", {}, a | b), ("BitwiseXor", "a b", {}, a ^ b)]
    cases += [("BitwiseNot", "a", {}, ~a)]
    if a.dtype.kind == "u":
        cases += [("BitShift", "a b", {"direction": "LEFT"}, exactly(lambda x, y: x << min(y, 64)))]
        cases += [("BitShift", "a b", {"direction": "RIGHT"}, exactly(lambda x, y: x >> min(y, 64)))]
    if dtype in ("int32", "int64"):
        cases += [("Pow", "a b", {}, exactly(lambda x, y: pow(x, y, 2**64) if y >= 0 or abs(x) == 1 else 0))]
    check_all(device, cases, {"a": a, "b": b, "c": a < b})


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operations(dtype, device):
    a, b = pairs(dtype)
    wide = a.astype(np.float64)
    unary = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt, "Exp": np.exp, "Log": np.log}
    unary |= {"Tanh": np.tanh, "Erf": erf, "Sin": np.sin, "Cos": np.cos, "Tan": np.tan}
    cases = [(op_type, "a", {}, function(wide).astype(dtype)) for op_type, function in unary.items()]
    cases += [("Div", "a b", {}, a / b), ("Pow", "a b", {}, (wide**b).astype(dtype))]
    cases += [("IsNaN", "a", {}, np.isnan(a))]
    check_all(device, common_cases(a, b) + cases, {"a": a, "b": b, "c": a < b})


def test_logic(device):
    a, b = pairs(bool)
    cases = [("And", "a b", {}, a & b), ("Or", "a b", {}, a | b), ("Xor", "a b", {}, a ^ b), ("Not", "a", {}, ~a)]
    # Any byte but 0 is true, as in NumPy.
    check_all(device, [*cases, ("Equal", "a b", {}, a == b)], {"a": (a * np.uint8(2)).view(bool), "b": b})


def cast(x, dtype):
    """As in NumPy, except that floats saturate and NaN becomes 0."""
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if math.isnan(v) else int(min(max(v, low), high)) for v in x.tolist()], dtype)


@pytest.mark.parametrize("target", TYPES)
def test_casts_from_every_type(target, device):
    feeds = {f"from_{source}": np.resize(awkward(source), 43) for source in TYPES}
    check_all(device, [("Cast", name, {"to": code(target)}, cast(x, target)) for name, x in feeds.items()], feeds)


@functools.cache
def spread_of_floats():
    """Every 4099th bit pattern, and more where the functions bend."""
    patterns = np.arange(0, 2**32, 4099).astype(np.uint32).view(np.float32)
    return np.concatenate([patterns, np.linspace(-105, 90, 200_000), np.linspace(-4, 4, 200_000)], dtype=np.float32)


@pytest.mark.parametrize(
    ("op_type", "function", "most_ulps"),
    [("Exp", np.exp, 2), ("Log", np.log, 1), ("Tanh", np.tanh, 6), ("Erf", erf, 6)],
)
def test_accuracy_of_float32_functions(op_type, function, most_ulps, device):
    x = np.concatenate([spread_of_floats(), awkward("float32")])
    actual, exact = evaluate(device, [node(op_type, "x")], {"x": x})["y"], function(x.astype(np.float64))
    rounded = exact.astype(np.float32)
    is_judged = ~is_flushed(device, x) & ~is_flushed(device, rounded)
    x, actual, exact, rounded = (each[is_judged] for each in (x, actual, exact, rounded))
    is_special = ~np.isfinite(rounded) | ~np.isfinite(x) | (exact == 0)
    np.testing.assert_array_equal(actual[is_special], rounded[is_special])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    ulps = np.abs(actual - exact) / np.spacing(np.minimum(np.abs(rounded), np.float32(2e38)))
    assert ulps[~is_special].max() <= most_ulps


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((20_000_000,), [0]), ((3_000_000, 4), [0]), ((1_000_000, 2, 3), [0, 2]), ((500_000, 2, 9), [0, 2])],
)
def test_long_sums_do_not_drift(shape, axes, device):
    x = np.full(shape, 0.1, np.float32)
    actual = compute(device, "ReduceSum", {"x": x}, {"axes": axes}, keepdims=0)
    np.testing.assert_allclose(actual, x.sum(tuple(axes), np.float64), rtol=2e-5)


def test_float16_sums_and_products_are_taken_in_float32(device):
    x = np.ones((2, 5000), np.float16)
    np.testing.assert_array_equal(compute(device, "ReduceSum", {"x": x}, {"axes": [1]}), np.full((2, 1), 5000))
    np.testing.assert_array_equal(compute(device, "MatMul", {"x": x, "w": x.T}), np.full((2, 2), 5000))


def test_layer_norm_of_values_far_from_zero(rng, device):
    x = (rng.standard_normal((3, 768)) + 1000).astype(np.float32)
    actual, wide = compute(device, "LayerNormalization", {"x": x}, {"gain": np.ones(768, np.float32)}), x.astype(float)
    np.testing.assert_allclose(actual, (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True), atol=1e-3)
