"""Operators that work on each element by itself. Operands broadcast as in NumPy, and no type is ever promoted."""

from __future__ import annotations

import math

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
from niello.webnn.recording import Recorder, operator, shaped

_QUANTIZED = Limit(("int8", "uint8", "int32", "uint32"))


class ElementwiseOperators(Recorder):
    @operator(ANY)
    def add(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a + b`. Integers wrap around."""
        return MLOperand(a._value + b._value)

    @operator(ANY)
    def sub(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a - b`. Integers wrap around."""
        return MLOperand(a._value - b._value)

    @operator(ANY)
    def mul(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a * b`. Integers wrap around."""
        return MLOperand(a._value * b._value)

    @operator(ANY)
    def div(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a / b`. Integers round toward zero, and give 0 where `b` is 0."""
        return MLOperand(a._value / b._value)

    @operator(ANY)
    def max(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The larger of `a` and `b`, or NaN if either is."""
        return MLOperand(elementwise.maximum(a._value, b._value))

    @operator(ANY)
    def min(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The smaller of `a` and `b`, or NaN if either is."""
        return MLOperand(elementwise.minimum(a._value, b._value))

    @operator(ANY)
    def pow(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """`a` to the power of `b`."""
        return MLOperand(functions.power(a._value, b._value))

    @operator(ANY, output=TRUTH)
    def equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a == b` and otherwise 0, as uint8."""
        return MLOperand(_flags(a._value.equals(b._value)))

    @operator(ANY, output=TRUTH)
    def not_equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a != b` and otherwise 0, as uint8."""
        return MLOperand(_flags(a._value.differs(b._value)))

    @operator(ANY, output=TRUTH)
    def greater(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a > b` and otherwise 0, as uint8."""
        return MLOperand(_flags(a._value > b._value))

    @operator(ANY, output=TRUTH)
    def greater_or_equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a >= b` and otherwise 0, as uint8."""
        return MLOperand(_flags(a._value >= b._value))

    @operator(ANY, output=TRUTH)
    def lesser(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a < b` and otherwise 0, as uint8."""
        return MLOperand(_flags(a._value < b._value))

    @operator(ANY, output=TRUTH)
    def lesser_or_equal(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a <= b` and otherwise 0, as uint8."""
        return MLOperand(_flags(a._value <= b._value))

    @operator(TRUTH)
    def logical_and(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where both `a` and `b` are not 0."""
        return MLOperand(_flags(_truth(a) & _truth(b)))

    @operator(TRUTH)
    def logical_or(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a` or `b` is not 0."""
        return MLOperand(_flags(_truth(a) | _truth(b)))

    @operator(TRUTH)
    def logical_xor(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """1 where exactly one of `a` and `b` is not 0."""
        return MLOperand(_flags(_truth(a) ^ _truth(b)))

    @operator(TRUTH)
    def logical_not(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a` is 0."""
        return MLOperand(_flags(a._value.equals(0)))

    @operator(ANY, output=TRUTH)
    def is_nan(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a` is NaN, as uint8."""
        return MLOperand(_flags(elementwise.is_nan(a._value)))

    @operator(ANY, output=TRUTH)
    def is_infinite(self, a: MLOperand, *, label: str = "") -> MLOperand:
        """1 where `a` is an infinity of either sign, as uint8."""
        return MLOperand(_flags(functions.is_infinite(a._value)))

    @operator(SIGNED)
    def abs(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The absolute value."""
        return MLOperand(abs(input._value))

    @operator(SIGNED)
    def neg(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`-x`."""
        return MLOperand(-input._value)

    @operator(SIGNED)
    def sign(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """-1, 0 or 1."""
        return MLOperand(functions.sign(input._value))

    @operator(SIGNED)
    def relu(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`max(x, 0)`."""
        return MLOperand(elementwise.relu(input._value))

    @operator(FLOATS)
    def ceil(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """Round up."""
        return MLOperand(unary(scalar.CEIL, input._value))

    @operator(FLOATS)
    def floor(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """Round down."""
        return MLOperand(unary(scalar.FLOOR, input._value))

    @operator(FLOATS)
    def round_even(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """Round to the nearest whole number, and halves to the even one."""
        return MLOperand(unary(scalar.ROUND_EVEN, input._value))

    @operator(FLOATS)
    def cos(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The cosine of an angle in radians."""
        return MLOperand(unary(scalar.COS, input._value))

    @operator(FLOATS)
    def sin(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The sine of an angle in radians."""
        return MLOperand(unary(scalar.SIN, input._value))

    @operator(FLOATS)
    def tan(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The tangent of an angle in radians."""
        return MLOperand(unary(scalar.TAN, input._value))

    @operator(FLOATS)
    def erf(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The error function."""
        return MLOperand(unary(scalar.ERF, input._value))

    @operator(FLOATS)
    def exp(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """e to the power of `x`."""
        return MLOperand(unary(scalar.EXP, input._value))

    @operator(FLOATS)
    def log(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The natural logarithm."""
        return MLOperand(unary(scalar.LOG, input._value))

    @operator(FLOATS)
    def sqrt(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The square root."""
        return MLOperand(unary(scalar.SQRT, input._value))

    @operator(FLOATS)
    def tanh(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The hyperbolic tangent."""
        return MLOperand(unary(scalar.TANH, input._value))

    @operator(FLOATS)
    def reciprocal(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`1 / x`."""
        return MLOperand(1 / input._value)

    @operator(FLOATS)
    def gelu(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`x * (1 + erf(x / sqrt(2))) / 2`."""
        return MLOperand(elementwise.gelu(input._value))

    @operator(FLOATS)
    def hard_swish(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`x * clamp(x + 3, 0, 6) / 6`."""
        return MLOperand(activations.hard_swish(input._value))

    @operator(FLOATS)
    def sigmoid(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`1 / (1 + exp(-x))`."""
        return MLOperand(elementwise.sigmoid(input._value))

    @operator(FLOATS)
    def softplus(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`log(1 + exp(x))`."""
        return MLOperand(activations.softplus(input._value))

    @operator(FLOATS)
    def softsign(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """`x / (1 + abs(x))`."""
        return MLOperand(activations.softsign(input._value))

    @operator(ANY)
    def identity(self, input: MLOperand, *, label: str = "") -> MLOperand:
        """The same values. It lets an input or a constant be an output."""
        return MLOperand(input._value)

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
        return MLOperand(elementwise.where(_truth(condition), true_value._value, false_value._value))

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


def _truth(operand: MLOperand) -> Value:
    return cast(operand._value, BOOL)


def _flags(truth: Value) -> Value:
    return cast(truth, np.uint8)


def _bound(name: str, bound: float | None, x: Value) -> float | None:
    """Nothing compares with NaN, so it bounds nothing."""
    converted = None if bound is None else arguments.number(name, bound, x.dtype)
    return None if converted is None or math.isnan(converted) else converted


def _per_block(input: MLOperand, scale: MLOperand, zero_point: MLOperand) -> list[Value]:
    parameters = scale._value, shaped("zero_point", zero_point, scale._value.shape)
    return [quantization.spread_over_blocks(parameter, input._value.shape) for parameter in parameters]
