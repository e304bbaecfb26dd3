"""Operators that work on each element by itself. Operands broadcast as in NumPy, and no type is ever promoted."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from niello.errors import ArgumentError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import activations, elementwise, functions, quantization
from niello.ir.composites.elementwise import cast, unary
from niello.ir.dtypes import BOOL
from niello.webnn import arguments, descriptors
from niello.webnn.arguments import finite
from niello.webnn.descriptors import DataType
from niello.webnn.limits import ANY, FLOATS, SIGNED, TRUTH, Limit
from niello.webnn.operand import MLOperand
from niello.webnn.recording import Family, Recorder, operator, shaped

Unary = Callable[[Value], Value]
Binary = Callable[[Value, Value], Value]

_QUANTIZED = Limit(("int8", "uint8", "int32", "uint32"))


@Family
def _unary(formula: Unary, self: Recorder, input: MLOperand, *, label: str = "") -> MLOperand:
    return MLOperand(formula(input._value))


@Family
def _binary(formula: Binary, self: Recorder, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
    return MLOperand(formula(a._value, b._value))


@Family
def _test(holds: Unary, self: Recorder, a: MLOperand, *, label: str = "") -> MLOperand:
    return MLOperand(cast(holds(a._value), np.uint8))


@Family
def _comparison(holds: Binary, self: Recorder, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
    return MLOperand(cast(holds(a._value, b._value), np.uint8))


class ElementwiseOperators(Recorder):
    add = _binary(ANY, lambda a, b: a + b, "`a + b`. Integers wrap around.")
    sub = _binary(ANY, lambda a, b: a - b, "`a - b`. Integers wrap around.")
    mul = _binary(ANY, lambda a, b: a * b, "`a * b`. Integers wrap around.")
    div = _binary(ANY, lambda a, b: a / b, "`a / b`. Integers round toward zero, and give 0 where `b` is 0.")
    max = _binary(ANY, elementwise.maximum, "The larger of `a` and `b`, or NaN if either is.")
    min = _binary(ANY, elementwise.minimum, "The smaller of `a` and `b`, or NaN if either is.")
    pow = _binary(ANY, functions.power, "`a` to the power of `b`.")

    equal = _comparison(ANY, Value.equals, "1 where `a == b` and otherwise 0, as uint8.", output=TRUTH)
    not_equal = _comparison(ANY, Value.differs, "1 where `a != b` and otherwise 0, as uint8.", output=TRUTH)
    greater = _comparison(ANY, lambda a, b: a > b, "1 where `a > b` and otherwise 0, as uint8.", output=TRUTH)
    greater_or_equal = _comparison(
        ANY, lambda a, b: a >= b, "1 where `a >= b` and otherwise 0, as uint8.", output=TRUTH
    )
    lesser = _comparison(ANY, lambda a, b: a < b, "1 where `a < b` and otherwise 0, as uint8.", output=TRUTH)
    lesser_or_equal = _comparison(ANY, lambda a, b: a <= b, "1 where `a <= b` and otherwise 0, as uint8.", output=TRUTH)
    logical_and = _comparison(TRUTH, lambda a, b: _truth(a) & _truth(b), "1 where both `a` and `b` are not 0.")
    logical_or = _comparison(TRUTH, lambda a, b: _truth(a) | _truth(b), "1 where `a` or `b` is not 0.")
    logical_xor = _comparison(TRUTH, lambda a, b: _truth(a) ^ _truth(b), "1 where exactly one of `a` and `b` is not 0.")
    logical_not = _test(TRUTH, lambda a: a.equals(0), "1 where `a` is 0.")
    is_nan = _test(ANY, elementwise.is_nan, "1 where `a` is NaN, as uint8.", output=TRUTH)
    is_infinite = _test(
        ANY, functions.is_infinite, "1 where `a` is an infinity of either sign, as uint8.", output=TRUTH
    )

    abs = _unary(SIGNED, abs, "The absolute value.")
    neg = _unary(SIGNED, lambda x: -x, "`-x`.")
    sign = _unary(SIGNED, functions.sign, "-1, 0 or 1.")
    relu = _unary(SIGNED, elementwise.relu, "`max(x, 0)`.")
    ceil = _unary(FLOATS, partial(unary, scalar.CEIL), "Round up.")
    floor = _unary(FLOATS, partial(unary, scalar.FLOOR), "Round down.")
    round_even = _unary(
        FLOATS, partial(unary, scalar.ROUND_EVEN), "Round to the nearest whole number, and halves to the even one."
    )
    cos = _unary(FLOATS, partial(unary, scalar.COS), "The cosine of an angle in radians.")
    sin = _unary(FLOATS, partial(unary, scalar.SIN), "The sine of an angle in radians.")
    tan = _unary(FLOATS, partial(unary, scalar.TAN), "The tangent of an angle in radians.")
    erf = _unary(FLOATS, partial(unary, scalar.ERF), "The error function.")
    exp = _unary(FLOATS, partial(unary, scalar.EXP), "e to the power of `x`.")
    log = _unary(FLOATS, partial(unary, scalar.LOG), "The natural logarithm.")
    sqrt = _unary(FLOATS, partial(unary, scalar.SQRT), "The square root.")
    tanh = _unary(FLOATS, partial(unary, scalar.TANH), "The hyperbolic tangent.")
    reciprocal = _unary(FLOATS, lambda x: 1 / x, "`1 / x`.")
    gelu = _unary(FLOATS, elementwise.gelu, "`x * (1 + erf(x / sqrt(2))) / 2`.")
    hard_swish = _unary(FLOATS, activations.hard_swish, "`x * clamp(x + 3, 0, 6) / 6`.")
    sigmoid = _unary(FLOATS, elementwise.sigmoid, "`1 / (1 + exp(-x))`.")
    softplus = _unary(FLOATS, activations.softplus, "`log(1 + exp(x))`.")
    softsign = _unary(FLOATS, activations.softsign, "`x / (1 + abs(x))`.")
    identity = _unary(ANY, lambda x: x, "The same values. It lets an input or a constant be an output.")

    @operator(FLOATS)
    def elu(self, input: MLOperand, *, alpha: float = 1.0, label: str = "") -> MLOperand:
        """`alpha * (exp(x) - 1)` where `x` is negative, and otherwise `x`."""
        return MLOperand(activations.elu(input._value, finite("alpha", alpha)))

    @operator(FLOATS)
    def leaky_relu(self, input: MLOperand, *, alpha: float = 0.01, label: str = "") -> MLOperand:
        """`alpha * x` where `x` is negative, and otherwise `x`."""
        return MLOperand(elementwise.leaky_relu(input._value, finite("alpha", alpha)))

    @operator(FLOATS)
    def hard_sigmoid(self, input: MLOperand, *, alpha: float = 0.2, beta: float = 0.5, label: str = "") -> MLOperand:
        """`clamp(alpha * x + beta, 0, 1)`."""
        return MLOperand(activations.hard_sigmoid(input._value, finite("alpha", alpha), finite("beta", beta)))

    @operator(FLOATS)
    def linear(self, input: MLOperand, *, alpha: float = 1.0, beta: float = 0.0, label: str = "") -> MLOperand:
        """`alpha * x + beta`."""
        return MLOperand(activations.linear(input._value, finite("alpha", alpha), finite("beta", beta)))

    @operator(SIGNED)
    def prelu(self, input: MLOperand, slope: MLOperand, *, label: str = "") -> MLOperand:
        """`slope * x` where `x` is negative, and otherwise `x`."""
        return MLOperand(elementwise.leaky_relu(input._value, slope._value))

    @operator(ANY, condition=TRUTH)
    def where(
        self, condition: MLOperand, true_value: MLOperand, false_value: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`true_value` where `condition` is not 0, and otherwise `false_value`."""
        return MLOperand(elementwise.where(_truth(condition._value), true_value._value, false_value._value))

    @operator(FLOATS, zero_point=_QUANTIZED, output=_QUANTIZED)
    def quantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`round_even(x / scale) + zero_point`, saturated to the type of `zero_point`.

        `scale` and `zero_point` have one shape, of the input's rank. Each of their elements covers one of equal blocks.
        """
        return MLOperand(quantization.quantize(input._value, *_per_block(input, scale, zero_point)))

    @operator(_QUANTIZED, scale=FLOATS, output=FLOATS)
    def dequantize_linear(
        self, input: MLOperand, scale: MLOperand, zero_point: MLOperand, *, label: str = ""
    ) -> MLOperand:
        """`(x - zero_point) * scale` in the type of `scale`, with blocks as in `quantize_linear`."""
        return MLOperand(quantization.dequantize(input._value, *_per_block(input, scale, zero_point)))

    @operator(ANY)
    def clamp(
        self, input: MLOperand, *, min_value: float | None = None, max_value: float | None = None, label: str = ""
    ) -> MLOperand:
        """Limit each element to the bounds, which are first converted to the input's type."""
        x = input._value
        low, high = _bound("min_value", min_value, x), _bound("max_value", max_value, x)
        if low is not None and high is not None and low > high:
            raise ArgumentError(f"min_value {low} is above max_value {high}")
        return MLOperand(elementwise.clamp(x, low, high))

    @operator(ANY)
    def cast(self, input: MLOperand, data_type: DataType, *, label: str = "") -> MLOperand:
        """Convert. Floats become integers by truncating and saturating, with 0 for NaN; integers wrap around."""
        return MLOperand(cast(input._value, descriptors.to_dtype(data_type)))


def _truth(x: Value) -> Value:
    return cast(x, BOOL)


def _bound(name: str, bound: float | None, x: Value) -> float | None:
    """Nothing compares with NaN, so it bounds nothing."""
    converted = None if bound is None else arguments.number(name, bound, x.dtype)
    return None if converted is None or math.isnan(converted) else converted


def _per_block(input: MLOperand, scale: MLOperand, zero_point: MLOperand) -> list[Value]:
    parameters = scale._value, shaped("zero_point", zero_point, scale._value.shape)
    return [quantization.spread_over_blocks(parameter, input._value.shape) for parameter in parameters]
