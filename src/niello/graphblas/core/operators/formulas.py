"""What the built-in operators compute, on IR values of one type. What GraphBLAS leaves open follows SuiteSparse."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import functions
from niello.ir.composites.elementwise import cast, clamp, is_nan, logical_not, maximum, minimum, unary, where
from niello.ir.composites.functions import is_finite, sign_bit
from niello.ir.composites.rounding import truncate
from niello.ir.dtypes import BOOL, FLOAT64, INT64

Formula = Callable[..., Value]


def truth(x: Value) -> Value:
    return cast(x, BOOL)


def primitive(op: scalar.ScalarOp) -> Formula:
    return lambda *operands: operands[0].builder.map(op, *operands)


def with_bool(numeric: Formula, logical: Formula) -> Formula:
    """The IR has no arithmetic on bools, and GraphBLAS has."""
    return lambda x, *rest: (logical if x.dtype == BOOL else numeric)(x, *rest)


def in_own_type(predicate: Formula) -> Formula:
    return lambda x, *rest: cast(predicate(x, *rest), x.dtype)


def on_truths(logical: Formula) -> Formula:
    return in_own_type(lambda *operands: logical(*map(truth, operands)))


def flipped(formula: Formula) -> Formula:
    return lambda x, y: formula(y, x)


def first(x: Value, *_: Value) -> Value:
    return x


def second(_: Value, y: Value) -> Value:
    return y


def one(x: Value, *_: Value) -> Value:
    """It is not broadcast, so a matrix of such results stores one value."""
    return x.builder.constant(np.ones((1,) * x.rank), x.dtype)


plus = with_bool(primitive(scalar.ADD), primitive(scalar.OR))
minus = with_bool(primitive(scalar.SUB), primitive(scalar.XOR))
times = with_bool(primitive(scalar.MUL), primitive(scalar.AND))
negative = with_bool(primitive(scalar.NEG), first)
absolute = with_bool(primitive(scalar.ABS), first)


def binomial(n: Value, k: Value) -> Value:
    """In int64. It is 0 where a product on the way would not fit, as in python-graphblas."""
    steps, result = minimum(k, n - k), where((k >= 0) & (k <= n), one(n), 0)
    for step in range(34):  # No more steps fit.
        factor = maximum(n - step, 1)
        product = where(result > (2**63 - 1) / factor, 0, result * factor)
        result = where(steps > step, product / (step + 1), result)
    return result


def greatest_common_divisor(x: Value, y: Value) -> Value:
    """Euclid's method, with the steps that two Fibonacci numbers would take."""
    for _ in range(math.ceil(8 * x.dtype.itemsize / math.log2((1 + 5**0.5) / 2)) + 1):
        x, y = where(y.equals(0), x, y), where(y.equals(0), y, x.builder.map(scalar.REM, x, y))
    return absolute(x) if x.dtype.kind == "i" else x


def count_bits(x: Value) -> Value:
    """Of the magnitude, as in NumPy."""
    bits = cast(absolute(x) if x.dtype.kind == "i" else x, np.dtype(f"u{x.dtype.itemsize}"))
    for width in (1 << power for power in range(x.dtype.itemsize.bit_length() + 2)):
        halves = (2 ** (8 * x.dtype.itemsize) - 1) // (2**width + 1)
        bits = (bits & halves) + (x.builder.map(scalar.SHR, bits, width) & halves)
    return bits


def smaller(x: Value, y: Value) -> Value:
    """A number wins over NaN."""
    return where((y < x) | is_nan(x), y, x) if x.dtype.kind == "f" else minimum(x, y)


def larger(x: Value, y: Value) -> Value:
    """A number wins over NaN."""
    return where((y > x) | is_nan(x), y, x) if x.dtype.kind == "f" else maximum(x, y)


def divide(x: Value, y: Value) -> Value:
    """Integers round toward zero, and saturate when divided by zero."""
    if x.dtype.kind in "bf":
        return x if x.dtype == BOOL else x / y
    limit = where(x > 0, dtypes.highest(x.dtype), where(x < 0, dtypes.lowest(x.dtype), x))
    return where(y.equals(0), limit, x / y)


def true_divide(x: Value, y: Value) -> Value:
    return x / y if x.dtype.kind == "f" else cast(x, FLOAT64) / cast(y, FLOAT64)


def power(x: Value, y: Value) -> Value:
    """NaN always wins. Integers go through float64, and so saturate."""
    if x.dtype == BOOL:
        return x | logical_not(y)
    if x.dtype.kind != "f":
        return cast(power(cast(x, FLOAT64), cast(y, FLOAT64)), x.dtype)
    return where(is_nan(x) | is_nan(y), math.nan, x.builder.map(scalar.POW, x, y))


def reciprocal(x: Value) -> Value:
    return divide(one(x), x)


def exp2(x: Value) -> Value:
    return x.builder.map(scalar.POW, 2, x)


def logarithm(base: int) -> Formula:
    return lambda x: functions.logarithm(x, base)


def hypot(x: Value, y: Value) -> Value:
    long, short = maximum(abs(x), abs(y)), minimum(abs(x), abs(y))
    plain = unary(scalar.SQRT, x * x + y * y)
    # Scaling saves the squares from overflow and underflow, but would spoil 3, 4, 5.
    is_safe = is_finite(plain) & (plain > math.sqrt(np.finfo(x.dtype).tiny / np.finfo(x.dtype).eps))
    ratio = where(long.equals(0), 0, short / long)
    length = where(is_safe, plain, long * unary(scalar.SQRT, 1 + ratio * ratio))
    return where(functions.is_infinite(x) | functions.is_infinite(y), math.inf, length)


def nearest_remainder(x: Value, y: Value) -> Value:
    """IEEE's remainder: the quotient is rounded to the nearest integer, and to the even one on a tie."""
    step = abs(y)
    rest = x.builder.map(scalar.REM, abs(x), 2 * step)
    rest = where(rest <= 0.5 * step, rest, where(rest - step < 0.5 * step, rest - step, rest - step - step))
    return where(sign_bit(x), -rest, rest)


def ldexp(x: Value, exponent: Value) -> Value:
    # In two halves, since the whole power may overflow where the product does not.
    most = 2 * (np.finfo(x.dtype).maxexp - 1)
    whole = clamp(cast(cast(exponent, INT64), x.dtype), -most, most)
    half = truncate(whole * 0.5)
    return x * exp2(half) * exp2(whole - half)


def _bit(x: Value, position: Value) -> Value:
    """The mask of a bit, counted from 1. It is 0 where the type has no such bit."""
    return functions.shift_left(one(x), position - 1)


def get_bit(x: Value, position: Value) -> Value:
    return cast((x & _bit(x, position)).differs(0), x.dtype)


def set_bit(x: Value, position: Value) -> Value:
    return x | _bit(x, position)


def clear_bit(x: Value, position: Value) -> Value:
    return x & functions.bitwise_not(_bit(x, position))


def shift(x: Value, bits: Value) -> Value:
    """Left for a positive count, right for a negative one. The count is an int8."""
    count = cast(cast(bits, np.int8), INT64)
    distance = cast(minimum(abs(count), 127), x.dtype)
    return where(count < 0, functions.shift_right(x, distance), functions.shift_left(x, distance))


def is_close(x: Value, y: Value, relative: Value, absolute_: Value) -> Value:
    """As `math.isclose`, with float64 tolerances."""
    a, b = cast(x, FLOAT64), cast(y, FLOAT64)
    gap = abs(a - b)
    return x.equals(y) | (is_finite(gap) & (gap <= maximum(relative * maximum(abs(a), abs(b)), absolute_)))
