"""Activations beyond the few in `elementwise`."""

from __future__ import annotations

from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites.elementwise import clamp, maximum, sigmoid, unary, where, widened
from niello.ir.composites.functions import expm1, log1p


def tanh(x: Value) -> Value:
    return unary(scalar.TANH, x)


@widened
def linear(x: Value, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return alpha * x + beta


@widened
def elu(x: Value, alpha: float = 1.0) -> Value:
    return where(x < 0, alpha * expm1(x), x)


@widened
def selu(x: Value, alpha: float, gamma: float) -> Value:
    return gamma * elu(x, alpha)


@widened
def celu(x: Value, alpha: float = 1.0) -> Value:
    return where(x < 0, alpha * expm1(x / alpha), x)


@widened
def hard_sigmoid(x: Value, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return clamp(alpha * x + beta, 0, 1)


@widened
def hard_swish(x: Value) -> Value:
    return x * (clamp(x + 3, 0, 6) * (1 / 6))


@widened
def swish(x: Value, alpha: float = 1.0) -> Value:
    return x * sigmoid(x if alpha == 1 else alpha * x)


@widened
def softplus(x: Value) -> Value:
    return maximum(x, 0) + log1p(unary(scalar.EXP, -abs(x)))


@widened
def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


@widened
def mish(x: Value) -> Value:
    return x * tanh(softplus(x))


def thresholded_relu(x: Value, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)
