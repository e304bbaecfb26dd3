"""Aggregators of entries whose sums cancel, overflow or underflow, against decimal arithmetic of many digits."""

import decimal
import math
import statistics
from decimal import Decimal

import numpy as np
import pytest

from niello.graphblas import Matrix, Vector, agg, use

ROWS = [
    [1.7e9, 1.7e9 + 1, 1.7e9 + 5],
    [1e16, 1, -1e16],
    [1e16, 1e16 + 2, 1e16 + 2],
    [0.1] * 7,
    [1.5e308, 0.5e308],
    [1e154, 3e154, 2e154],
    [3e-200, 4e-200],
    [1e300, 1e300, 1e-300, 1e-300],
    [-800, -800],
    [800, 801, 3],
    [0.25, -50],
    [2, 8],
]


def log_add_exp(values, base):
    peak = max(values)
    return peak + sum(base ** (x - peak) for x in values if x - peak > -5000).ln() / base.ln()


EXACT = {
    "mean": statistics.mean,
    "varp": statistics.pvariance,
    "vars": statistics.variance,
    "stdp": statistics.pstdev,
    "stds": statistics.stdev,
    "hypot": lambda values: sum(x * x for x in values).sqrt(),
    "root_mean_square": lambda values: statistics.mean(x * x for x in values).sqrt(),
    "harmonic_mean": lambda values: len(values) / sum(1 / x for x in values),
    "geometric_mean": lambda values: (math.prod(values).ln() / len(values)).exp(),
    "logaddexp": lambda values: log_add_exp(values, Decimal(1).exp()),
    "logaddexp2": lambda values: log_add_exp(values, Decimal(2)),
}


def exactly(name, values):
    with decimal.localcontext(prec=100, traps=[]):
        return float(EXACT[name](list(map(Decimal, values))))


@pytest.mark.parametrize(("name", "device"), [*((name, "cpu") for name in EXACT), ("mean", "gpu"), ("stdp", "gpu")])
def test_of_awkward_rows(name, device):
    A = Matrix.from_dicts([dict(enumerate(row)) for row in ROWS], float)
    expected, op = [exactly(name, row) for row in ROWS], getattr(agg, name)
    with use(device=device):
        np.testing.assert_allclose(A.reduce_rowwise(op).to_dense(), expected, rtol=1e-12)
        wholes = [Vector.from_dense(row, dtype=float).reduce(op).value for row in ROWS]
        np.testing.assert_allclose(wholes, expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["mean", "varp", "stds"])
@pytest.mark.parametrize("values", [[2**62, 2**62 + 1, 2**62 + 5], [2**60 + 1, -(2**60)], [2048, -2047, 0]])
def test_of_integers_that_float64_cannot_hold(reference, name, values):
    actual = Vector.from_dense(values).reduce(getattr(agg, name)).value
    assert actual == pytest.approx(exactly(name, values), rel=1e-15)


@pytest.mark.parametrize("name", ["mean", "geometric_mean"])
@pytest.mark.parametrize(("value", "count"), [(3e38, 3), (0.1, 100_000)])
def test_a_float32_mean_of_one_number_is_that_number(name, value, count):
    values = np.full(count, value, np.float32)
    assert Vector.from_dense(values).reduce(getattr(agg, name)).value == values[0]


@pytest.mark.parametrize("values", [[0, -50], [-np.inf, -np.inf], [np.inf, np.inf, 1], [np.nan, 1], [-np.inf, 0]])
def test_at_zero_and_infinity_as_numpy(reference, values):
    v = Vector.from_dense(values, dtype=float)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.reduce(values), np.mean(values), np.var(values), np.linalg.norm(values)
    actual = [v.reduce(op).value for op in (agg.logaddexp, agg.mean, agg.varp, agg.L2norm)]
    np.testing.assert_allclose(actual, expected, rtol=1e-14)
