"""Element-wise operations, with XLA's answers where StableHLO leaves them open."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from niello.errors import UnsupportedError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, rounding, shapes
from niello.ir.composites.elementwise import cast, clamp, is_nan, sigmoid, unary, where, widened
from niello.ir.composites.reductions import reduce
from niello.ir.dtypes import BOOL, DType
from niello.ir.primitives import Bitcast
from niello.ir.scalar import ScalarOp
from niello.stablehlo.hlo_call import HloCall, converts

_RELATIONS = {
    "EQ": Value.equals,
    "NE": Value.differs,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}
_SCALAR_OPS = {
    "abs": scalar.ABS,
    "add": scalar.ADD,
    "and": scalar.AND,
    "ceil": scalar.CEIL,
    "cosine": scalar.COS,
    "exponential": scalar.EXP,
    "floor": scalar.FLOOR,
    "log": scalar.LOG,
    "maximum": scalar.MAX,
    "minimum": scalar.MIN,
    "multiply": scalar.MUL,
    "negate": scalar.NEG,
    "or": scalar.OR,
    "power": scalar.POW,
    "round_nearest_even": scalar.ROUND_EVEN,
    "select": scalar.SELECT,
    "sine": scalar.SIN,
    "sqrt": scalar.SQRT,
    "subtract": scalar.SUB,
    "tan": scalar.TAN,
    "tanh": scalar.TANH,
    "xor": scalar.XOR,
}
_ON_BOOLS = {"add": scalar.MAX, "or": scalar.MAX, "multiply": scalar.MIN, "and": scalar.MIN}


def scalar_op(name: str, dtype: DType) -> ScalarOp | None:
    """The scalar operation that means just what the operation `name` does."""
    return _ON_BOOLS[name] if dtype == BOOL and name in _ON_BOOLS else _SCALAR_OPS.get(name)


def total_order_key(x: Value) -> Value:
    """Integers that are ordered as -NaN < -inf < -0 < +0 < +inf < +NaN."""
    bits = _bits(x, "i")
    return where(bits < 0, bits ^ int(np.iinfo(bits.dtype).max), bits)


@converts(*_SCALAR_OPS)
def apply_scalar_op(call: HloCall, *operands: Value) -> Value:
    op = scalar_op(call.operation.name, call.dtype)
    assert op is not None
    _check_accuracy(call)
    return call.builder.map(op, *_alike(operands))


@converts("compare")
def compare(call: HloCall, a: Value, b: Value) -> Value:
    if call.get("compare_type", None) == "TOTALORDER":
        a, b = total_order_key(a), total_order_key(b)
    result: Value = _RELATIONS[call["comparison_direction"]](*_alike([a, b]))
    return result


@converts("convert")
def convert(call: HloCall, x: Value) -> Value:
    return cast(x, call.dtype)


@converts("bitcast_convert")
def bitcast_convert(call: HloCall, x: Value) -> Value:
    """A wider element is made of the narrower ones along a last axis, the least significant first."""
    if BOOL in (x.dtype, call.dtype) and x.dtype != call.dtype:
        raise UnsupportedError("the bits of a bool are not supported")
    narrow, wide = sorted((x.dtype.itemsize, call.dtype.itemsize))
    if narrow != wide:
        weights = x.builder.constant([1 << 8 * start for start in range(0, wide, narrow)], f"u{wide}")
        if x.dtype.itemsize == wide:
            x = cast(shapes.unsqueeze(_bits(x, "u"), [x.rank]) / weights, f"u{narrow}")
        else:
            last = [x.rank - 1]
            x = shapes.squeeze(reduce(cast(_bits(x, "u"), weights.dtype) * weights, scalar.ADD, last), last)
    return _bits(x, call.dtype.kind)


@converts("reduce_precision")
def reduce_precision(call: HloCall, x: Value) -> Value:
    """Rounds to even. What the exponent cannot hold becomes infinite, or zero."""
    info, bits = np.finfo(x.dtype), _bits(x, "u")
    result = x
    if (dropped := info.nmant - call["mantissa_bits"]) > 0:
        unit = 1 << dropped
        result = _bits((bits + (unit // 2 - 1) + (bits / unit & 1)) / unit * unit, "f")
    if call["exponent_bits"] < info.nexp:
        limit = 2.0 ** (2 ** (call["exponent_bits"] - 1))
        result = where(abs(result) >= limit, result * math.inf, where(abs(result) < 4 / limit, result * 0, result))
    return where(is_nan(x), x, result)


def _check_accuracy(call: HloCall) -> None:
    """Each function has one implementation, which is so both the default and the most accurate."""
    if "TOLERANCE" in str(call.get("result_accuracy", "")):
        raise UnsupportedError("a result_accuracy that sets a tolerance is not supported")


def _alike(operands: tuple[Value, ...] | list[Value]) -> list[Value]:
    """Only scalars broadcast: the bounds of a clamp, a select's condition, and the constants in a region."""
    shape = max((x.shape for x in operands), key=len)
    problem = f"shapes {' and '.join(str(list(x.shape)) for x in operands)} must be equal"
    return [x.builder.conform(x, shape, problem) if x.rank else x for x in operands]


def _bits(x: Value, kind: str) -> Value:
    return x if x.dtype.kind == kind else x.then(Bitcast(np.dtype(f"{kind}{x.dtype.itemsize}")))


def _divide(a: Value, b: Value) -> Value:
    if a.dtype.kind == "f":
        return a / b
    return where(b.equals(0), functions.bitwise_not(a.builder.constant(0, a.dtype)), a / b)


def _remainder(a: Value, b: Value) -> Value:
    rest = a.builder.map(scalar.REM, a, b)
    return rest if a.dtype.kind == "f" else where(b.equals(0), a, rest)


def _population_count(x: Value) -> Value:
    """Sums the bits in pairs, then in fours, then in bytes, and a product then sums the bytes."""
    count, ones = _bits(x, "u"), (1 << 8 * x.dtype.itemsize) - 1
    for scale in (2, 4, 16):
        mask = ones // (scale + 1)
        count = (count & mask) + (count / scale & mask)
    return cast(count * (ones // 255) / (1 << 8 * x.dtype.itemsize - 8), x.dtype)


def _leading_zeros(x: Value) -> Value:
    smeared = _bits(x, "u")
    for step in range((8 * x.dtype.itemsize).bit_length() - 1):
        smeared = smeared | smeared / (1 << (1 << step))
    return cast(_population_count(functions.bitwise_not(smeared)), x.dtype)


def _shift(op: ScalarOp, kind: str, x: Value, count: Value) -> Value:
    """`kind` says whether the sign is shifted in. The instruction is undefined for a count beyond the width."""
    most, count = 8 * x.dtype.itemsize - 1, _bits(count, "u")
    shifted = x.builder.map(op, _bits(x, kind), _bits(clamp(count, None, most), kind))
    return _bits(shifted if kind == "i" else where(count <= most, shifted, 0), x.dtype.kind)


_COMPOSITES: dict[str, Callable[..., Value]] = {
    "atan2": functions.atan2,
    "cbrt": functions.cube_root,
    "clamp": lambda low, x, high: clamp(x, low, high),
    "count_leading_zeros": _leading_zeros,
    "divide": _divide,
    "exponential_minus_one": functions.expm1,
    "imag": lambda x: x.builder.broadcast(x.builder.constant(0, x.dtype), x.shape),
    "is_finite": functions.is_finite,
    "log_plus_one": functions.log1p,
    "logistic": sigmoid,
    "not": functions.bitwise_not,
    "popcnt": _population_count,
    "real": lambda x: x,
    "remainder": _remainder,
    "round_nearest_afz": rounding.round_half_away,
    "rsqrt": widened(lambda x: 1 / unary(scalar.SQRT, x)),
    "shift_left": functools.partial(_shift, scalar.SHL, "u"),
    "shift_right_arithmetic": functools.partial(_shift, scalar.SHR, "i"),
    "shift_right_logical": functools.partial(_shift, scalar.SHR, "u"),
    "sign": functions.sign,
}


@converts(*_COMPOSITES)
def apply_composite(call: HloCall, *operands: Value) -> Value:
    _check_accuracy(call)
    return _COMPOSITES[call.operation.name](*_alike(operands))
