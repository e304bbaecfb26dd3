"""Casts, selection and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy.typing as npt

from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.dtypes import FLOAT32, HALF_FLOATS, Number
from niello.ir.primitives import Cast

P = ParamSpec("P")


def cast(x: Value, dtype: npt.DTypeLike) -> Value:
    wanted = dtypes.supported(dtype)
    return x if dtypes.supported(x.dtype) == wanted else x.then(Cast(wanted))


def wide(x: Value) -> Value:
    """16-bit floats as float32. Any other tensor stays as it is."""
    return cast(x, FLOAT32) if x.dtype in HALF_FLOATS else x


def widened(function: Callable[P, Value]) -> Callable[P, Value]:
    """Make a composite work in float32 on 16-bit floats, and round only its result."""

    def widen(argument: Any) -> Any:
        return wide(argument) if isinstance(argument, Value) else argument

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Value:
        if not isinstance(first := args[0], Value) or first.dtype not in HALF_FLOATS:
            return function(*args, **kwargs)
        call: Callable[..., Value] = function
        return cast(call(*map(widen, args), **{name: widen(value) for name, value in kwargs.items()}), first.dtype)

    return wrapper


def unary(op: scalar.ScalarOp, x: Value) -> Value:
    return x.builder.map(op, x)


def where(condition: Value, chosen: Value | Number, otherwise: Value | Number) -> Value:
    return condition.builder.map(scalar.SELECT, condition, chosen, otherwise)


def logical_not(x: Value) -> Value:
    return x ^ True


def is_nan(x: Value) -> Value:
    return x.differs(x)


def maximum(a: Value, b: Value | Number) -> Value:
    return a.builder.map(scalar.MAX, a, b)


def minimum(a: Value, b: Value | Number) -> Value:
    return a.builder.map(scalar.MIN, a, b)


def clamp(x: Value, low: Value | Number | None, high: Value | Number | None) -> Value:
    """Where the bounds cross, `high` wins."""
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def relu(x: Value) -> Value:
    return maximum(x, 0)


def leaky_relu(x: Value, slope: Value | float) -> Value:
    return where(x < 0, x * slope, x)


@widened
def sigmoid(x: Value) -> Value:
    return 1 / (1 + unary(scalar.EXP, -x))


@widened
def gelu(x: Value) -> Value:
    return 0.5 * x * (1 + unary(scalar.ERF, x * math.sqrt(0.5)))


@widened
def gelu_tanh(x: Value) -> Value:
    scale = math.sqrt(2 / math.pi)
    return 0.5 * x * (1 + unary(scalar.TANH, x * (scale + 0.044715 * scale * (x * x))))
