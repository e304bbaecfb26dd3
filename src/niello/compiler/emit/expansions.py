"""Scalar operations that are written in terms of others.

MLIR turns float32 `exp` and its kin into one libm call for each lane, so they are polynomials here. The coefficients
are minimax fits of the relative error, lowest power first. Other types, and the trigonometric functions, use libm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from niello.compiler.emit.machine import EXPANSIONS
from niello.compiler.emit.registers import Reg
from niello.ir import scalar
from niello.ir.dtypes import FLOAT32, INT32
from niello.ir.scalar import ScalarOp

Expansion = Callable[..., Reg]

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def expands(op: ScalarOp, *types: str) -> Callable[[Expansion], Expansion]:
    """`types` are names of types, or letters for their kinds."""

    def register(function: Expansion) -> Expansion:
        EXPANSIONS.update({(op, name): function for name in types})
        return function

    return register


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _clamp(x: Reg, low: float, high: float) -> Reg:
    return x.max(low).min(high)


def _extreme(a: Reg, b: Reg, beats: Callable[[Reg, Reg], Reg]) -> Reg:
    """Compare-and-select is one x86 instruction, but keeps only the NaN of its second operand."""
    if b.literal is not None:
        a, b = b, a
    chosen = beats(a, b).select(a, b)
    return chosen if a.literal is not None and not math.isnan(a.literal) else a.differs(a).select(a, chosen)


@expands(scalar.MAX, "f")
def _maximum(a: Reg, b: Reg) -> Reg:
    return _extreme(a, b, lambda x, y: x > y)


@expands(scalar.MIN, "f")
def _minimum(a: Reg, b: Reg) -> Reg:
    return _extreme(a, b, lambda x, y: x < y)


@expands(scalar.NEG, "i", "u")
def _negate(x: Reg) -> Reg:
    return 0 - x


@expands(scalar.ABS, "i", "u")
def _absolute(x: Reg) -> Reg:
    return (x < 0).select(-x, x)


@expands(scalar.DIV, "i", "u")
def _divide(a: Reg, b: Reg) -> Reg:
    """The CPU traps on a divisor of 0, and on the lowest number over -1."""
    is_zero = b.equals(0)
    if a.dtype.kind == "u":
        return is_zero.select(0, a.call(scalar.RAW_DIV, is_zero.select(1, b)))
    is_special = is_zero | b.equals(-1)
    return is_special.select(a * b, a.call(scalar.RAW_DIV, is_special.select(1, b)))


@expands(scalar.REM, "i", "u")
def _remainder(a: Reg, b: Reg) -> Reg:
    return b.equals(0).select(0, a - a / b * b)


@expands(scalar.POW, "i", "u")
def _integer_power(base: Reg, exponent: Reg) -> Reg:
    result, square = base.like(1), base
    for bit in range(base.dtype.itemsize * 8):
        result = ((exponent >> bit) & 1).equals(1).select(result * square, result)
        square = square * square
    return ((exponent < 0) & abs(base).differs(1)).select(0, result)


@expands(scalar.EXP, "float32")
def _exp(x: Reg) -> Reg:
    """exp(x) = 2^n * exp(r), where r = x - n ln 2 is small."""
    underflows = x < -103.98
    # An underflowing multiply is slow on many CPUs, and a masked softmax has them everywhere.
    x = underflows.select(0, x.min(89.0))
    shifted, near_one = _split_exp(x, 0)
    # 2^n comes in two halves, since n can lie beyond the exponents of normal numbers.
    exponent = shifted.bits_as(INT32) << 23
    half = ((shifted.bits_as(INT32) >> 1) << 23) + (127 << 23)
    other_half = exponent - half + (254 << 23)
    return underflows.select(0, near_one * half.bits_as(FLOAT32) * other_half.bits_as(FLOAT32))


def exp_of_nonpositive(x: Reg) -> Reg:
    """A shorter float32 `exp` for a softmax. It gives 0 in place of a subnormal number."""
    shifted, near_one = _split_exp(x, 127)
    return (x < -87.3).select(0, near_one * (shifted.bits_as(INT32) << 23).bits_as(FLOAT32))


def _split_exp(x: Reg, bias: int) -> tuple[Reg, Reg]:
    """A number with n + `bias` in its low bits, and exp(r)."""
    rounder = 1.5 * 2**23 + bias  # Adding this leaves the nearest integer in the low bits.
    shifted = x.fma(math.log2(math.e), rounder)
    n = shifted - rounder
    r = n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))
    return shifted, polynomial(r, (1, 1, 0.499999934, 0.166665205, 0.0416683899, 0.0083687357, 0.00138145598))


@expands(scalar.LOG, "float32")
def _log(x: Reg) -> Reg:
    """log(x) = n ln 2 + log(1 + f), where 1 + f = x / 2^n lies within a factor of root 2 from 1."""
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.select(x * 2.0**23, x).bits_as(INT32)
    exponent = (bits - 0x3F3504F3) >> 23  # The bits of root 1/2.
    f = (bits - (exponent << 23)).bits_as(FLOAT32) - 1
    n = is_subnormal.select(exponent - 23, exponent).to(FLOAT32)
    curve = [-0.499999883, 0.333333256, -0.250015834, 0.200019766, -0.166090773]
    curve += [0.141817778, -0.132429778, 0.129046976, -0.0762211323]
    result = n.fma(_LN2_HIGH, (f * f).fma(polynomial(f, curve), n * _LN2_LOW) + f)
    special = (x < 0).select(math.nan, x.equals(0).select(-math.inf, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def _odd_rational(x: Reg, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Reg:
    """x P(x^2) / Q(x^2), for a function that is exactly 1 in float32 from `limit` on."""
    square = x * x
    ratio = _clamp(x * polynomial(square, numerator) / polynomial(square, denominator), -1, 1)
    sign = ((x.bits_as(INT32) & -(2**31)) | 0x3F800000).bits_as(FLOAT32)
    return (square > limit**2).select(sign, ratio)


@expands(scalar.TANH, "float32")
def _tanh(x: Reg) -> Reg:
    numerator = (1, 0.133797191, 0.00349403588, 2.05835015e-05, 1.33190973e-08)
    return _odd_rational(x, 9.02, numerator, (1, 0.467130343, 0.0258710783, 0.000328309493, 7.76203041e-07))


@expands(scalar.ERF, "float32")
def _erf(x: Reg) -> Reg:
    numerator = (1.12837915, 0.190407058, 0.0527488062, 0.00376564366, 0.000284883552, 2.05008566e-06)
    denominator = (1, 0.502076602, 0.114109361, 0.0149692698, 0.00116254241, 3.80917416e-05)
    return _odd_rational(x, 3.92, numerator, denominator)
