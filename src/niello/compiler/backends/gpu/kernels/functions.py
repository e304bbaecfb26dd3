"""Elementary functions in float32 and float64.

SPIR-V has none for float64. Its float32 ones may be off in the third digit, and are undefined for large or negative
operands. The float32 `log` and `erf` are the CPU's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from decimal import Decimal
from itertools import pairwise

import numpy as np

from niello.compiler.emit.control import Local, repeat, when
from niello.compiler.emit.expansions import Expansion, polynomial
from niello.compiler.emit.registers import Reg, constant
from niello.ir import scalar
from niello.ir.dtypes import FLOAT64, INT32, DType
from niello.ir.scalar import ScalarOp

# ln 2 in two parts; the first has so few bits that its product with an exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = float(Decimal(2).ln() - Decimal(_LN2_HIGH))
_LOG2E_HIGH = 739 / 512
_LOG2E_LOW = float(1 / Decimal(2).ln() - Decimal(_LOG2E_HIGH))
_WHOLE_POWER_BITS = 4  # A whole exponent of so few bits is done by multiplying, which keeps 3 ** 2 exact.


def bits_of(x: Reg, kind: str = "i") -> Reg:
    return x.bits_as(np.dtype(f"{kind}{x.dtype.itemsize}"))


def is_nan(x: Reg) -> Reg:
    """By its bits, since a driver may assume that `x == x`."""
    return _magnitude(x) > _infinity(x.dtype)


def _is_finite(x: Reg) -> Reg:
    return _magnitude(x) < _infinity(x.dtype)


def _magnitude(x: Reg) -> Reg:
    return bits_of(x, "u") << 1 >> 1


def _infinity(dtype: DType) -> int:
    return int(np.array(math.inf, dtype).view(f"u{dtype.itemsize}"))


def _with_sign_of(x: Reg, size: Reg) -> Reg:
    return ((bits_of(x, "u") ^ _magnitude(x)) | bits_of(size, "u")).bits_as(x.dtype)


def _round(x: Reg) -> Reg:
    return x.call(scalar.ROUND_EVEN)


class _Functions:
    def __init__(self, dtype: DType, settled: Callable[[Reg], Reg]) -> None:
        self._dtype, self._settled = dtype, settled
        self._width, self._mantissa, self._bias = 8 * dtype.itemsize, np.finfo(dtype).nmant, np.finfo(dtype).maxexp - 1
        self._signed = np.dtype(f"i{dtype.itemsize}")
        self._reach = self._bias + self._mantissa + 3  # A power of 2 beyond this is 0 or infinite.
        self._degree = 13 if dtype == FLOAT64 else 7  # Of a Taylor series that is exact within ln 2 / 2.

    def exp(self, x: Reg) -> Reg:
        limit = self._reach * math.log(2)
        bounded = (x > limit).select(limit, (x < -limit).select(-limit, x))
        n = _round(bounded * math.log2(math.e))
        rest = self._settled(bounded - n * _LN2_HIGH) - n * _LN2_LOW
        return is_nan(x).select(x, self._scaled(self._exp_near_zero(rest), n.cast_by("arith.fptosi", INT32)))

    def round_even(self, x: Reg) -> Reg:
        """Mesa's own rounds float64 toward zero."""
        below = abs(x).call(scalar.FLOOR)
        is_odd, excess = (below * 0.5).call(scalar.FLOOR) * 2 < below, abs(x) - below
        return _with_sign_of(x, ((excess > 0.5) | (is_odd & (excess >= 0.5))).select(below + 1, below))

    def log(self, x: Reg) -> Reg:
        exponent, high, low = self._log_parts(x)
        result = self._settled(exponent * _LN2_HIGH + high) + self._settled(exponent * _LN2_LOW + low)
        return (x < 0).select(math.nan, x.equals(0).select(-math.inf, _is_finite(x).select(result, x)))

    def tanh(self, x: Reg) -> Reg:
        twice = 2 * abs(x).min(20)
        series = twice * polynomial(twice, [1 / math.factorial(k + 1) for k in range(self._degree)])
        grown = (twice < 0.35).select(series, self.exp(twice) - 1)
        # A GELU adds 1 to the result, so near -1 its last digit counts.
        size = (twice < 1).select(grown / (grown + 2), 1 - 2 / (grown + 2))
        return is_nan(x).select(x, _with_sign_of(x, size))

    def erf(self, x: Reg) -> Reg:
        """By the series whose terms are all positive."""
        size = abs(x).min(6)
        series = polynomial(2 * size * size, [1 / math.prod(range(1, 2 * k + 2, 2)) for k in range(104)])
        result = (2 / math.sqrt(math.pi) * size * series * self.exp(-size * size)).min(1)
        return _with_sign_of(x, size.equals(6).select(1, result))

    def sin(self, x: Reg) -> Reg:
        quadrant, sine, cosine = self._circle(x)
        size = (quadrant & 1).equals(0).select(sine, cosine)
        return _is_finite(x).select(((quadrant & 2).differs(0) ^ (bits_of(x) < 0)).select(-size, size), math.nan)

    def cos(self, x: Reg) -> Reg:
        quadrant, sine, cosine = self._circle(x)
        size = (quadrant & 1).equals(0).select(cosine, sine)
        return _is_finite(x).select(((quadrant + 1) & 2).differs(0).select(-size, size), math.nan)

    def tan(self, x: Reg) -> Reg:
        quadrant, sine, cosine = self._circle(x)
        size = (quadrant & 1).equals(0).select(sine / cosine, -cosine / sine)
        return _is_finite(x).select((bits_of(x) < 0).select(-size, size), math.nan)

    def pow(self, x: Reg, y: Reg) -> Reg:
        if y.literal in range(2**_WHOLE_POWER_BITS):
            whole = int(y.literal or 0)
            return _by_squaring(x, lambda bit, old, new: new if whole >> bit & 1 else old)
        is_whole, size = _round(y).equals(y), abs(x)
        count = abs(y).to(INT32)
        product = _by_squaring(x, lambda bit, old, new: (count & 1 << bit).equals(0).select(old, new))
        extreme = ((size > 1) ^ (y > 0)).select(0, x.like(math.inf))
        result = (_is_finite(x) & _is_finite(y) & x.differs(0)).select(self._positive_power(size, y), extreme)
        result = size.equals(1).select(1, result)
        result = ((bits_of(x) < 0) & is_whole & _round(y * 0.5).differs(y * 0.5)).select(-result, result)
        is_undefined = is_nan(x) | is_nan(y) | ((x < 0) & _is_finite(x) & ~is_whole)
        result = (is_undefined & x.differs(1)).select(math.nan, result)
        is_small = is_whole & (count < 2**_WHOLE_POWER_BITS)
        return is_small.select((y < 0).select(1 / product, product), result)

    def rem(self, a: Reg, b: Reg) -> Reg:
        """Exactly, by long division of the mantissas."""
        (dividend, high), (divisor, low) = self._integer_parts(a), self._integer_parts(b)
        divisor = divisor.max(1)
        rest, left = Local(dividend % divisor), Local(high - low)
        with repeat() as again, when(left.get() > 0):
            again.set(True)
            step = left.get().min(self._width - self._mantissa - 1)
            rest.set((rest.get() << step.to(divisor.dtype)) % divisor)
            left.set(left.get() - step)
        result = (abs(a) < abs(b)).select(a, _with_sign_of(a, self._scaled(rest.get().to(self._dtype), low)))
        return (_is_finite(a) & ~is_nan(b) & b.differs(0)).select(result, math.nan)

    def _exp_near_zero(self, x: Reg) -> Reg:
        return polynomial(x, [1 / math.factorial(k) for k in range(self._degree + 1)])

    def _scaled(self, x: Reg, exponent: Reg) -> Reg:
        """x 2^exponent, in two steps, since the exponent can lie beyond those of normal numbers."""
        first, second = (
            ((part + self._bias).to(self._signed) << self._mantissa).bits_as(self._dtype)
            for part in (exponent >> 1, exponent - (exponent >> 1))
        )
        return self._settled(x * first) * second

    def _integer_parts(self, x: Reg) -> tuple[Reg, Reg]:
        """An unsigned m and an int32 e with |x| = m 2^e."""
        biased, fraction = (_magnitude(x) >> self._mantissa).to(INT32), bits_of(x, "u") & (2**self._mantissa - 1)
        return (biased > 0).select(fraction | 2**self._mantissa, fraction), biased.max(1) - self._bias - self._mantissa

    def _halves(self, x: Reg) -> tuple[Reg, Reg]:
        """Two numbers that add up to `x`. The product of two such first halves is exact."""
        high = (bits_of(x) & -(2 ** (self._mantissa // 2 + 1))).bits_as(self._dtype)
        return high, self._settled(x - high)

    def _log_parts(self, x: Reg) -> tuple[Reg, Reg, Reg]:
        """e and two halves of log(1 + f), where x = (1 + f) 2^e and 1 + f lies within a factor of root 2 from 1."""
        is_subnormal = x < 2.0 ** (1 - self._bias)
        bits = bits_of(is_subnormal.select(x * 2.0**self._mantissa, x))
        exponent = (bits - bits_of(x.like(math.sqrt(0.5)))) >> self._mantissa
        f = self._settled((bits - (exponent << self._mantissa)).bits_as(self._dtype) - 1)
        ratio = f / (2 + f)
        (high, _), (f_high, f_low) = self._halves(ratio), self._halves(f)
        low = (self._settled(self._settled(f - 2 * high) - high * f_high) - high * f_low) / (2 + f)
        series = polynomial(ratio * ratio, [2 / (2 * k + 3) for k in range(self._degree - 2)])
        exponent = is_subnormal.select(exponent - self._mantissa, exponent).to(self._dtype)
        return exponent, 2 * high, self._settled(2 * low + ratio * ratio * ratio * series)

    def _positive_power(self, x: Reg, y: Reg) -> Reg:
        """2^(y log2(x)). The power magnifies any error in that product, so both factors are kept in two halves."""
        exponent, first, second = self._log_parts(x)
        first, second = self._settled(first * _LOG2E_HIGH), first * _LOG2E_LOW + second * math.log2(math.e)
        (log_high, _), (y_high, y_low) = self._halves(log := exponent + first + second), self._halves(y)
        log_low = self._settled(self._settled(exponent - log_high) + first) + second
        n = _round(y * log)
        rest = self._settled(y_high * log_high - n) + self._settled(y_low * log_high + y * self._settled(log_low))
        result = self._scaled(self._exp_near_zero(rest * math.log(2)), n.to(INT32))
        return (n > self._reach).select(math.inf, (n < -self._reach).select(0, result))

    def _circle(self, x: Reg) -> tuple[Reg, Reg, Reg]:
        """q, sin(r) and cos(r), where |x| = q pi/2 + r and r is small.

        The turns are found in fixed point, from only those digits of 1/(2 pi) that reach the product's fraction.
        """
        width, (mantissa, exponent) = self._width, self._integer_parts(x)
        start = (exponent + width).max(0)
        first, shift = start // width, (start % width).to(mantissa.dtype)
        rows = (self._bias + width) // width + 1
        table = _inverse_turn(width, rows + 3)
        words = [mantissa.like(0)] * 4
        for row in range(rows):
            words = [first.equals(row).select(table[row + k], word) for k, word in enumerate(words)]
        a, b, c = ((word << shift) | (after >> 1 >> (width - 1 - shift)) for word, after in pairwise(words))
        low = mantissa * b + (carried := high_product(mantissa, c))
        high = mantissa * a + high_product(mantissa, b) + (low < carried).to(low.dtype) + (low >> (width - 1))
        quadrant = (high + 2 ** (width - 3)) >> (width - 2)
        coarse, fine = (part.bits_as(self._signed).to(self._dtype) for part in (high - (quadrant << (width - 2)), low))
        is_near = abs(x) < 0.78
        rest = is_near.select(abs(x), (coarse + fine * 2.0**-width) * (math.tau * 2.0**-width))
        terms = range(self._degree // 2 + 3)
        sine = rest * polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
        cosine = polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k) for k in terms])
        return is_near.select(constant(0), quadrant.to(INT32)), sine, cosine


def _by_squaring(x: Reg, choose: Callable[[int, Reg, Reg], Reg]) -> Reg:
    result = x.like(1)
    for bit in range(_WHOLE_POWER_BITS):
        result, x = choose(bit, result, result * x), x * x
    return result


def high_product(a: Reg, b: Reg) -> Reg:
    half = 4 * a.dtype.itemsize
    mask = 2**half - 1
    middle = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half)
    other_middle = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other_middle >> half)


@functools.cache
def _inverse_turn(width: int, count: int) -> list[int]:
    """The leading words of 1/(2 pi), the first of them before the point. Pi is from Machin's formula."""
    digits = width * (count - 1)
    one = 1 << (digits + 64)

    def arctan_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(digits))

    inverse = (one << digits) // (32 * arctan_of_inverse(5) - 8 * arctan_of_inverse(239))
    return [inverse >> (width * k) & (2**width - 1) for k in reversed(range(count))]


_IN_BOTH_TYPES = (scalar.EXP, scalar.SIN, scalar.COS, scalar.TAN, scalar.POW, scalar.REM, scalar.TANH)
_IN_FLOAT64 = (scalar.ROUND_EVEN, scalar.LOG, scalar.ERF)


def find(op: ScalarOp, dtype: DType, settled: Callable[[Reg], Reg]) -> Expansion | None:
    """`settled` is the identity, but keeps the driver from reassociating across it."""
    if dtype.kind == "f" and (op in _IN_BOTH_TYPES or (op in _IN_FLOAT64 and dtype == FLOAT64)):
        return getattr(_Functions(dtype, settled), op.name)
    return None
