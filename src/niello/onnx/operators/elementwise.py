"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import functools
import math
import operator
import typing
from collections.abc import Callable

from niello.errors import DataTypeError
from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import activations, codes, functions
from niello.ir.composites import elementwise as maps
from niello.ir.dtypes import BOOL, FLOAT64, UINT8, DType, is_float
from niello.ir.primitives import Bitcast
from niello.onnx.onnx_call import Converter, OnnxCall, Table
from niello.onnx.tensors import element_type


def _plain(function: Callable[..., Value]) -> Converter:
    """For a composite whose parameters are the operator's inputs, and then its attributes by name."""
    return lambda call: function(*call.operands, **call.options)


def _scalar(op: scalar.ScalarOp) -> Converter:
    return lambda call: call.builder.map(op, *call.operands)


def _variadic(function: Callable[[Value, Value], Value]) -> Converter:
    return lambda call: functools.reduce(function, call.operands)


def _cast(call: OnnxCall, dtype: DType) -> Value:
    rounding = call.choice("round_mode", {mode: mode for mode in typing.get_args(codes.Rounding)}, "up")
    return codes.convert(call[0], dtype, bool(call.get("saturate", True)), rounding)


TABLE = Table(
    Abs=_scalar(scalar.ABS),
    Acos=_plain(functions.acos),
    Acosh=_plain(functions.acosh),
    Add=_scalar(scalar.ADD),
    And=_scalar(scalar.AND),
    Asin=_plain(functions.asin),
    Asinh=_plain(functions.asinh),
    Atan=_plain(functions.atan),
    Atanh=_plain(functions.atanh),
    BitwiseAnd=_scalar(scalar.AND),
    BitwiseNot=_plain(functions.bitwise_not),
    BitwiseOr=_scalar(scalar.OR),
    BitwiseXor=_scalar(scalar.XOR),
    Cast=lambda call: _cast(call, element_type(call.get("to"))),
    CastLike=lambda call: _cast(call, call[1].dtype),
    Ceil=_scalar(scalar.CEIL),
    Celu=_plain(activations.celu),
    Cos=_scalar(scalar.COS),
    Cosh=_plain(functions.cosh),
    Div=_scalar(scalar.DIV),
    Elu=_plain(activations.elu),
    Equal=_scalar(scalar.EQ),
    Erf=_scalar(scalar.ERF),
    Exp=_scalar(scalar.EXP),
    Expm1=_plain(functions.expm1),
    Floor=_scalar(scalar.FLOOR),
    Gelu=lambda call: call.choice("approximate", {"none": maps.gelu, "tanh": maps.gelu_tanh})(call[0]),
    Greater=_plain(operator.gt),
    GreaterOrEqual=_plain(operator.ge),
    HardSigmoid=_plain(activations.hard_sigmoid),
    HardSwish=_plain(activations.hard_swish),
    IsNaN=lambda call: maps.is_nan(codes.decode(call[0])),
    LeakyRelu=lambda call: maps.leaky_relu(call[0], call.get("alpha")),
    Less=_scalar(scalar.LT),
    LessOrEqual=_scalar(scalar.LE),
    Log=_scalar(scalar.LOG),
    Log1p=_plain(functions.log1p),
    Max=_variadic(maps.maximum),
    Mean=lambda call: functools.reduce(operator.add, call.operands) / len(call.operands),
    Min=_variadic(maps.minimum),
    Mish=_plain(activations.mish),
    Mul=_scalar(scalar.MUL),
    Neg=_scalar(scalar.NEG),
    Not=_plain(maps.logical_not),
    Or=_scalar(scalar.OR),
    Pow=_plain(functions.power),
    PRelu=lambda call: maps.leaky_relu(call[0], call.builder.broadcast(call[1], call[0].shape)),
    Reciprocal=lambda call: 1 / call[0],
    Relu=_plain(maps.relu),
    Round=_scalar(scalar.ROUND_EVEN),
    Selu=_plain(activations.selu),
    Sigmoid=_plain(maps.sigmoid),
    Sign=_plain(functions.sign),
    Sin=_scalar(scalar.SIN),
    Sinh=_plain(functions.sinh),
    Softplus=_plain(activations.softplus),
    Softsign=_plain(activations.softsign),
    Sqrt=_scalar(scalar.SQRT),
    Sub=_scalar(scalar.SUB),
    Sum=_variadic(operator.add),
    Swish=_plain(activations.swish),
    Tan=_scalar(scalar.TAN),
    Tanh=_scalar(scalar.TANH),
    ThresholdedRelu=_plain(activations.thresholded_relu),
    Where=_scalar(scalar.SELECT),
    Xor=_scalar(scalar.XOR),
)


@TABLE.converts("BitShift")
def bit_shift(call: OnnxCall) -> Value:
    return call.choice("direction", {"LEFT": functions.shift_left, "RIGHT": functions.shift_right})(call[0], call[1])


@TABLE.converts("Clip")
def clip(call: OnnxCall) -> Value:
    return maps.clamp(call[0], call.get("min", call.scalar(1)), call.get("max", call.scalar(2)))


@TABLE.converts("BitCast")
def bit_cast(call: OnnxCall) -> Value:
    x, dtype = call[0], element_type(call.get("to"))
    if dtypes.bits(x.dtype) != dtypes.bits(dtype):
        raise DataTypeError(f"{x.dtype} and {dtype} are not equally wide")
    # A bool is one bit wide in a kernel.
    if dtype == BOOL:
        return maps.cast(x if x.dtype == BOOL else x.then(Bitcast(UINT8)), BOOL)
    return (maps.cast(x, UINT8) if x.dtype == BOOL else x).then(Bitcast(dtype))


@TABLE.converts("IsInf")
def is_inf(call: OnnxCall) -> Value:
    x = codes.decode(call[0])
    positive = x.equals(math.inf) & bool(call.get("detect_positive"))
    return positive | (x.equals(-math.inf) & bool(call.get("detect_negative")))


@TABLE.converts("Mod")
def mod(call: OnnxCall) -> Value:
    a, b = call.operands
    # Where nothing is negative the two remainders agree, and the plain one folds on sizes.
    if call.get("fmod") or (_is_nonnegative(a) and _is_nonnegative(b)):
        return call.builder.map(scalar.REM, a, b)
    return functions.floored_remainder(a, b)


@TABLE.converts("Shrink")
def shrink(call: OnnxCall) -> Value:
    x = call[0] if is_float(call[0].dtype) else maps.cast(call[0], FLOAT64)
    bias, limit = call.get("bias"), call.get("lambd")
    return maps.cast(maps.where(x < -limit, x + bias, maps.where(x > limit, x - bias, 0)), call[0].dtype)


def _is_nonnegative(x: Value) -> bool:
    known = None if x.known is None or is_float(x.dtype) else (x >= 0).known
    return known is not None and bool(known.all())
