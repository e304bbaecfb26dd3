"""Operators that work element by element, with PyTorch's type promotion."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

from niello.errors import ArgumentError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import activations, elementwise, functions, reductions, rounding, shapes
from niello.ir.composites.elementwise import unary, where
from niello.ir.dtypes import BOOL, FLOAT64
from niello.torch.aten_call import AtenCall, Converter, Operand, Table
from niello.torch.tensors import NUMPY_TYPES, TORCH_TYPES


def _promoting(function: Callable[..., Value]) -> Converter:
    return lambda call, *operands: function(*(None if x is None else call.promoted(x) for x in operands))


def _logical(function: Callable[..., Value]) -> Converter:
    return lambda call, *operands: function(*(call.value(x, BOOL) for x in operands))


def _comparing(function: Callable[[Value, Value], Value]) -> Converter:
    def stand_in(x: Operand) -> Any:
        if isinstance(x, Value):
            return torch.empty((0,) * min(x.rank, 1), dtype=TORCH_TYPES[x.dtype], device="meta")
        return 0 if isinstance(x, dims.Expr) else x

    def convert(call: AtenCall, a: Operand, b: Operand) -> Value:
        common = NUMPY_TYPES[torch.result_type(stand_in(a), stand_in(b))]
        return function(call.value(a, common), call.value(b, common))

    return convert


def _rounding(op: scalar.ScalarOp) -> Callable[[Value], Value]:
    return lambda x: unary(op, x) if dtypes.is_float(x.dtype) else x


def _reciprocal_root(x: Value) -> Value:
    return 1 / unary(scalar.SQRT, x)


def _ignoring_nan(pick: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    return where(elementwise.is_nan(a), b, where(elementwise.is_nan(b), a, pick(a, b)))


_PRIMITIVES = (scalar.EXP, scalar.LOG, scalar.SQRT, scalar.TANH, scalar.ERF, scalar.SIN, scalar.COS, scalar.TAN)
_NAMESAKES = ("log1p", "expm1", "sinh", "cosh", "asinh", "acosh", "atanh", "asin", "acos", "atan")
_ARITHMETIC: dict[str, Callable[..., Value]] = {
    **{op.name: functools.partial(unary, op) for op in _PRIMITIVES},
    **{name: getattr(functions, name) for name in _NAMESAKES},
    "abs": abs,
    "neg": operator.neg,
    "sign": lambda x: x if x.dtype == BOOL else where(x.equals(x), functions.sign(x), 0),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": _reciprocal_root,
    "log2": lambda x: functions.logarithm(x, 2),
    "log10": lambda x: functions.logarithm(x, 10),
    "exp2": lambda x: functions.power(x.builder.constant(2, x.dtype), x),
    "copysign": functions.copy_sign,
    "fmax": functools.partial(_ignoring_nan, elementwise.maximum),
    "fmin": functools.partial(_ignoring_nan, elementwise.minimum),
    "floor": _rounding(scalar.FLOOR),
    "ceil": _rounding(scalar.CEIL),
    "round.default": _rounding(scalar.ROUND_EVEN),
    "trunc": rounding.truncate,
    "mul": lambda a, b: a & b if a.dtype == BOOL else a * b,
    "atan2": functions.atan2,
    "maximum": elementwise.maximum,
    "minimum": elementwise.minimum,
    "relu": elementwise.relu,
    "leaky_relu": elementwise.leaky_relu,
    "sigmoid": elementwise.sigmoid,
    "silu": activations.swish,
    "mish": activations.mish,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": functions.bitwise_not,
}

TABLE = Table(
    {name: _promoting(function) for name, function in _ARITHMETIC.items()},
    eq=_comparing(Value.equals),
    ne=_comparing(Value.differs),
    lt=_comparing(operator.lt),
    le=_comparing(operator.le),
    gt=_comparing(operator.gt),
    ge=_comparing(operator.ge),
    logical_and=_logical(operator.and_),
    logical_or=_logical(operator.or_),
    logical_xor=_logical(operator.xor),
    logical_not=_logical(elementwise.logical_not),
    isnan=lambda call, x: elementwise.is_nan(x),
    isinf=lambda call, x: functions.is_infinite(x),
)


def _scaled(call: AtenCall, x: Operand, alpha: Operand) -> Value:
    alpha = call.get("alpha", alpha)  # Some overloads take it by keyword.
    if alpha == 1:
        return call.promoted(x)
    return _ARITHMETIC["mul"](call.promoted(x), call.promoted(call.fitting(alpha)))


@TABLE.converts("add.Tensor", "add.Scalar")
def add(call: AtenCall, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    left, right = call.promoted(a), _scaled(call, b, alpha)
    return left | right if call.dtype == BOOL else left + right


@TABLE.converts("sub.Tensor", "sub.Scalar")
def subtract(call: AtenCall, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    return call.promoted(a) - _scaled(call, b, alpha)


@TABLE.converts("clamp", "hardtanh")
def clamp(call: AtenCall, x: Value, low: Operand | None, high: Operand | None) -> Value:
    low, high = (None if bound is None else call.promoted(call.fitting(bound)) for bound in (low, high))
    return elementwise.clamp(call.promoted(x), low, high)


def _dividing(call: AtenCall, a: Operand, b: Operand) -> tuple[Value, Value]:
    a, b = call.promoted(a), call.promoted(b)
    is_safe = dtypes.is_float(b.dtype) or (b.known is not None and b.known.dtype != object and b.known.all())
    if not is_safe and call.builder.decide(dims.product(a.shape), "!=", 0):
        call.refuse_any(b.equals(0), "ZeroDivisionError: an integer is divided by zero")
    return a, b


@TABLE.converts("fmod")
def truncated_remainder(call: AtenCall, a: Operand, b: Operand) -> Value:
    return call.builder.map(scalar.REM, *_dividing(call, a, b))


@TABLE.converts("remainder")
def floored_remainder(call: AtenCall, a: Operand, b: Operand) -> Value:
    return functions.floored_remainder(*_dividing(call, a, b))


@TABLE.converts("div", "true_divide")
def divide(call: AtenCall, a: Operand, b: Operand) -> Value:
    (a, b), mode = _dividing(call, a, b), call.get("rounding_mode")
    if mode == "floor":
        return rounding.floor_divide(a, b)
    return rounding.truncate(a / b) if mode == "trunc" else a / b


@TABLE.converts("pow")
def power(call: AtenCall, base: Operand, exponent: Operand) -> Value:
    x = call.promoted(base)
    if dtypes.is_float(x.dtype) and exponent in _POWERS:
        return _POWERS[exponent](x)
    if not dtypes.is_float(x.dtype) and isinstance(exponent, dims.Expr) and not call.builder.decide(0, "<=", exponent):
        raise ArgumentError("integers cannot be raised to negative powers")
    return functions.power(x, call.promoted(call.fitting(exponent)))


# PyTorch computes these so too.
_POWERS: dict[Operand, Callable[[Value], Value]] = {
    0.5: _ARITHMETIC["sqrt"],
    -0.5: _reciprocal_root,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@TABLE.converts("where.self")
def choose(call: AtenCall, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return where(call.value(condition, BOOL), call.value(chosen), call.value(otherwise))


@TABLE.converts("masked_fill.Tensor")
def fill_where(call: AtenCall, x: Value, mask: Value, fill: Value) -> Value:
    """PyTorch reads the tensor as a number, which must fit."""
    if x.dtype != BOOL and not np.can_cast(fill.dtype, x.dtype):
        number, is_float = call.value(fill, FLOAT64), dtypes.is_float(x.dtype)
        most = float(ml_dtypes.finfo(x.dtype).max if is_float else np.iinfo(x.dtype).max)
        least = (
            -most
            if is_float or (x.dtype.kind == "u" and not dtypes.is_float(fill.dtype))
            else float(np.iinfo(x.dtype).min)
        )
        fits = (number >= least) & (number <= most)
        fits = fits | elementwise.is_nan(number) | functions.is_infinite(number) if is_float else fits
        call.refuse_any(elementwise.logical_not(fits), f"a value cannot be converted to {x.dtype} without overflow")
    return choose(call, mask, fill, x)


@TABLE.converts("gelu")
def gelu(call: AtenCall, x: Value) -> Value:
    return elementwise.gelu_tanh(x) if call.get("approximate") == "tanh" else elementwise.gelu(x)


@TABLE.converts("elu")
def elu(call: AtenCall, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    x = call.promoted(x)
    return where(x < 0, functions.expm1(x * input_scale) * (alpha * scale), x * scale)


@TABLE.converts("binary_cross_entropy.default")
def cross_entropy(call: AtenCall, x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    """PyTorch's decomposition takes any numbers for probabilities."""
    x, target = call.promoted(x), call.promoted(target)
    for chances in (x, target):
        call.refuse_any(elementwise.logical_not((chances >= 0) & (chances <= 1)), "a probability is outside 0 to 1")
    miss, hit = (elementwise.maximum(log, -100) for log in (functions.log1p(-x), unary(scalar.LOG, x)))
    loss = ((target - 1) * miss - target * hit) * (1 if weight is None else call.promoted(weight))
    if reduction == 0:
        return loss
    axes = range(loss.rank)
    return shapes.reshape(
        reductions.mean(loss, axes) if reduction == 1 else reductions.reduce(loss, scalar.ADD, axes), ()
    )
