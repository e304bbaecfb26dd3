"""Operators written as Python functions. Running the function on each value says what is right."""

import math
from math import sqrt

import numpy as np
import pytest

import niello
from niello.graphblas import Matrix, Vector, binary, indexunary, monoid, select, semiring, unary
from niello.graphblas.exceptions import UdfParseError


def staircase(x, y):
    if x < 0 or y == 0:
        return -1
    for step in range(5):
        if x < step * y:
            return step
    return x if 1 < y <= 3 else y


def guarded(x, y):
    try:
        return x if x > y else y
    except Exception:
        return 0


FUNCTIONS = [
    staircase,
    guarded,
    lambda x, y: (x and y) + (not x),
    lambda x, y: min(x, y, 2) * max(abs(x), 1) - max([x, y]),
    lambda x, y: x // (abs(y) + 1) + x % 3 - divmod(y, 2)[1] + x**2,
    lambda x, y: math.exp(x / 4) + sqrt(abs(y)) + math.log(abs(x) + 1, 3) + math.atan2(x, y) * math.pi,
    lambda x, y: np.where(x > y, np.tanh(x), np.maximum(y, 0.5)) + np.clip(x, -1, 2) + np.float32(y),
    lambda x, y: int(x / 2) + round(y / 2) + math.floor(x / 3) + float(bool(y)) + (int(x) << 2 | int(y) & 5),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_gives_what_python_gives(device, function):
    x, y = (side.ravel() for side in np.meshgrid(np.arange(-4.0, 14), np.arange(-3.0, 6)))
    result = Vector.from_dense(x).ewise_mult(Vector.from_dense(y), binary.register_anonymous(function))
    expected = [float(function(a, b)) for a, b in zip(x.tolist(), y.tolist())]
    np.testing.assert_allclose(result.to_dense(), expected, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    ("dtype", "registered", "plain"),
    [("BOOL", "INT8", "INT64"), ("INT8", "INT8", "INT64"), ("UINT8", "UINT8", "INT64"), ("FP32", "FP32", "FP64")],
)
def test_types(reference, dtype, registered, plain):
    """These are python-graphblas's. Asking it would have Numba compile for seconds."""
    v = Vector.from_dense([100, 127, 0], dtype=dtype)
    halfway, tripled = binary.register_anonymous(lambda x, y: (x + y) // 2)(v & v), v.apply(lambda x: x * 3)
    assert (halfway.dtype, tripled.dtype) == (registered, plain)
    assert halfway.to_dict() == v.to_dict()
    assert tripled.to_dict() == {index: 3 * value for index, value in v.to_dict().items()}


def test_every_kind_of_operator(device, rng):
    dense = rng.integers(1, 9, (5, 5)).astype(float)
    A, rows, columns = Matrix.from_dense(dense), *np.indices(dense.shape)
    root_sum = monoid.register_anonymous(binary.register_anonymous(lambda x, y: sqrt(x * x + y * y)), 0.0)
    distance = semiring.register_anonymous(root_sum, binary.register_anonymous(lambda x, y: x - y))
    expected = np.linalg.norm(dense[:, None] - dense, axis=2)
    np.testing.assert_allclose(A.mxm(A.T, distance).to_dense(), expected)
    np.testing.assert_allclose(A.mxv(A[0, :], distance).to_dense(), expected[0])
    np.testing.assert_allclose(A.reduce_scalar(root_sum).value, np.linalg.norm(dense))
    weighted = indexunary.register_anonymous(lambda x, i, j, thunk: x * (i - j) + thunk)
    np.testing.assert_array_equal(A.apply(weighted, 2).to_dense(), dense * (rows - columns) + 2)
    chequered = select.register_anonymous(lambda x, i, j, thunk: (i + j) % 2 == 0 and x > thunk)
    np.testing.assert_array_equal(chequered(A, 3).to_dense(0), dense * ((rows + columns) % 2 == 0) * (dense > 3))


def test_it_fuses_and_a_function_made_again_compiles_nothing():
    v = Vector.from_dense(np.arange(-50.0, 50))
    for is_first in (True, False):
        with niello.trace() as trace:
            result = (v.apply(lambda x: x if x > 0 else x / 4) * 2).to_dense()
        assert len(trace.launches) == 1
        assert is_first or trace.compiled == 0
        np.testing.assert_array_equal(result, 2 * np.maximum(v.to_dense(), v.to_dense() / 4))


def test_closed_over_numbers_are_read_when_the_function_is_handed_in(reference):
    v, factor = Vector.from_dense([1, 2]), 2

    def scale(x):
        return x * factor

    registered, pending = unary.register_anonymous(scale), v.apply(scale).new()
    factor = 3
    assert [x.to_dict() for x in (v.apply(registered), pending, v.apply(scale))] == [{0: 2, 1: 4}] * 2 + [{0: 3, 1: 6}]


def test_names_and_parameters(reference):
    unary.register_new("tests.shifted", lambda by=1: lambda x: x + by, parameterized=True)
    v = Vector.from_dense([1, 2])
    assert v.apply(unary.tests.shifted(10)).to_dict() == {0: 11, 1: 12}
    assert v.apply("tests.shifted").to_dict() == {0: 2, 1: 3}
    assert v.apply(binary.numpy.logaddexp, 0).new().dtype == float
    with pytest.raises(AttributeError, match="already defined"):
        binary.register_new("plus", lambda x, y: x)


def halve_until_small(x):
    while x > 1:
        x /= 2
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (halve_until_small, "halve_until_small.*a loop or recursion that ends on a value"),
        (lambda x: sum(1 for k in range(12) if x > k), "more than 256 paths"),
        (lambda x: [1, 2, 3][x], "as an index"),
        (lambda x: {1: 2}.get(x, 0), "a key"),
        (lambda x: math.gamma(x), "needs the number itself"),
        (lambda x: np.nextafter(x, 0), "numpy.nextafter"),
        (lambda x: None, "None, which is not one real number"),
        (lambda x: x * 1j, "1j"),
        (lambda x: x.real_part, "AttributeError"),
        (lambda x, y: x, "missing 1 required positional argument"),
        (lambda x: (x / 2) & 1, "works with no type"),
        ("sqrt", "not from str"),
    ],
)
def test_a_function_that_cannot_be_traced_says_why(function, reason):
    with pytest.raises(UdfParseError, match=reason):
        unary.register_anonymous(function)
