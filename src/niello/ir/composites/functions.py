"""Mathematical functions that have no scalar operation of their own."""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, clamp, logical_not, unary, where, widened
from niello.ir.dtypes import FLOAT64, INT64, is_float
from niello.ir.primitives import Bitcast

# Beyond this, x * x + 1 rounds to x * x even in float64.
_SQUARE_SWAMPS_ONE = 1e9


def sign(x: Value) -> Value:
    """NaN stays NaN."""
    positive = where(x > 0, 1, x)
    return positive if x.dtype.kind == "u" else where(x < 0, -1, positive)


def is_infinite(x: Value) -> Value:
    return abs(x).equals(math.inf) if is_float(x.dtype) else x.differs(x)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def sign_bit(x: Value) -> Value:
    return x.then(Bitcast(np.dtype(f"i{x.dtype.itemsize}"))) < 0


def copy_sign(x: Value, y: Value) -> Value:
    return where(sign_bit(y), -abs(x), abs(x))


def power(base: Value, exponent: Value) -> Value:
    """The result has the type of `base`; the exponent may have another."""
    known = exponent.known
    if known is not None and known.size == 1 and known.item() in (1, 2, 3):
        shape = base.builder.broadcast_shapes(base.shape, exponent.shape)
        return base.builder.broadcast(_repeated_product(base, int(known.item())), shape)
    has_float = is_float(base.dtype) or is_float(exponent.dtype)
    common = base.dtype if base.dtype == exponent.dtype else FLOAT64 if has_float else INT64
    return cast(base.builder.map(scalar.POW, cast(base, common), cast(exponent, common)), base.dtype)


def floored_remainder(a: Value, b: Value) -> Value:
    """The remainder with the sign of the divisor, as in Python."""
    rest = a.builder.map(scalar.REM, a, b)
    if a.dtype.kind == "u":
        return rest
    return where(rest.differs(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def bitwise_not(x: Value) -> Value:
    if x.dtype.kind == "b":
        return logical_not(x)
    return x ^ (-1 if x.dtype.kind == "i" else int(np.iinfo(x.dtype).max))


def shift_left(x: Value, bits: Value) -> Value:
    """A negative count, or one beyond the width, shifts everything out."""
    width = 8 * x.dtype.itemsize
    return where((bits >= 0) & (bits < width), x * _power_of_two(bits, width - 1), 0)


def shift_right(x: Value, bits: Value) -> Value:
    """Signed values keep their sign. A negative count, or one beyond the width, shifts everything out."""
    width = 8 * x.dtype.itemsize - (x.dtype.kind == "i")
    shifted = where(x < 0, bitwise_not(x), x) / _power_of_two(bits, width - 1)
    shifted = where((bits >= 0) & (bits < width), shifted, 0)
    return where(x < 0, bitwise_not(shifted), shifted)


@widened
def log1p(x: Value) -> Value:
    # The quotient undoes the rounding of 1 + x.
    rounded = 1 + x
    return where(rounded.equals(1) | x.equals(math.inf), x, unary(scalar.LOG, rounded) * (x / (rounded - 1)))


@widened
def expm1(x: Value) -> Value:
    half = unary(scalar.TANH, x * 0.5)
    return where(abs(x) < 0.5, 2 * half / (1 - half), unary(scalar.EXP, x) - 1)


@widened
def sinh(x: Value) -> Value:
    grown = expm1(x)
    return where(abs(x) < 1, 0.5 * (grown + grown / (grown + 1)), _half_exp(x) - _half_exp(-x))


@widened
def cosh(x: Value) -> Value:
    return _half_exp(x) + _half_exp(-x)


@widened
def asinh(x: Value) -> Value:
    size = abs(x)
    moderate = log1p(size + size * size / (1 + unary(scalar.SQRT, 1 + size * size)))
    return _with_sign_of(x, where(size > _SQUARE_SWAMPS_ONE, _log_of_double(size), moderate))


@widened
def acosh(x: Value) -> Value:
    excess = x - 1
    moderate = log1p(excess + unary(scalar.SQRT, excess) * unary(scalar.SQRT, x + 1))
    return where(x > _SQUARE_SWAMPS_ONE, _log_of_double(x), moderate)


@widened
def atanh(x: Value) -> Value:
    size = abs(x)
    return _with_sign_of(x, 0.5 * log1p(2 * size / (1 - size)))


@widened
def atan(x: Value) -> Value:
    size = abs(x)
    small = where(size > 1, 1 / size, size)
    # Halving the angle twice brings the tangent under 0.2, where each term of the series adds 1.4 digits.
    for _ in range(2):
        small = small / (1 + unary(scalar.SQRT, 1 + small * small))
    square = small * small
    series = x.builder.constant(0, x.dtype)
    for term in reversed(range(12 if x.dtype == FLOAT64 else 6)):
        series = 1 / (2 * term + 1) - square * series
    angle = 4 * small * series
    return _with_sign_of(x, where(size > 1, math.pi / 2 - angle, angle))


@widened
def asin(x: Value) -> Value:
    return atan(x / unary(scalar.SQRT, (1 - x) * (1 + x)))


@widened
def acos(x: Value) -> Value:
    return 2 * atan(unary(scalar.SQRT, (1 - x) / (1 + x)))


@widened
def cube_root(x: Value) -> Value:
    estimate = copy_sign(x.builder.map(scalar.POW, abs(x), 1 / 3), x)
    # A third is rounded, and one Newton step takes that error out.
    return where(is_finite(x) & x.differs(0), estimate + (x / (estimate * estimate) - estimate) / 3, x)


@widened
def atan2(y: Value, x: Value) -> Value:
    # The quotient of two zeros or of two infinities would be NaN.
    slope = where(y.equals(0) & x.equals(0), 0, where(abs(y).equals(abs(x)), 1, abs(y / x)))
    angle = atan(slope)
    return copy_sign(where(sign_bit(x), math.pi - angle, angle), y)


@widened
def _repeated_product(x: Value, count: int) -> Value:
    return functools.reduce(operator.mul, [x] * count)


def _power_of_two(bits: Value, most: int) -> Value:
    return bits.builder.map(scalar.POW, 2, clamp(bits, 0, most))


def _half_exp(x: Value) -> Value:
    """exp(x) / 2, also where exp(x) itself would overflow."""
    root = unary(scalar.EXP, x * 0.5)
    return 0.5 * root * root


def _log_of_double(x: Value) -> Value:
    return unary(scalar.LOG, x) + math.log(2)


def _with_sign_of(x: Value, size: Value) -> Value:
    return where(x < 0, -size, size)


def logarithm(x: Value, base: int) -> Value:
    """Exact at the powers of the base, since programs take its floor."""
    estimate = unary(scalar.LOG, x) * (1 / math.log(base))
    whole = unary(scalar.ROUND_EVEN, estimate)
    return where(x.builder.map(scalar.POW, base, whole).equals(x), whole, estimate)
