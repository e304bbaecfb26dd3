"""Rounding to whole numbers, beyond the scalar floor, ceiling and rounding to even."""

from __future__ import annotations

from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, unary, where
from niello.ir.composites.functions import sign
from niello.ir.dtypes import is_float


def truncate(x: Value) -> Value:
    return where(x < 0, unary(scalar.CEIL, x), unary(scalar.FLOOR, x)) if is_float(x.dtype) else x


def round_half_away(x: Value) -> Value:
    """Halves go away from zero, as in C."""
    whole = truncate(x)
    return where(abs(x - whole) >= 0.5, whole + sign(x), whole)


def round_half_down(x: Value) -> Value:
    whole = unary(scalar.FLOOR, x)
    return where(x - whole > 0.5, whole + 1, whole)


def floor_divide(a: Value, b: Value) -> Value:
    """As in Python, but an integer divided by zero is 0. Flooring the rounded quotient would make 1 // 0.1 ten."""
    rest = a.builder.map(scalar.REM, a, b)
    excess = cast(rest.differs(0) & b.differs(0) & ((rest < 0) ^ (b < 0)), a.dtype)
    if not is_float(a.dtype):
        return a / b - excess
    return where(b.equals(0), a / b, round_half_down((a - rest) / b - excess))
