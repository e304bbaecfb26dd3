"""Random numbers as a pure function of a key and each element's position, so they fuse and need no state.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), whose n-th number can be computed directly.
"""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, unary
from niello.ir.dims import Shape
from niello.ir.dtypes import DType

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
_MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


def bits(key: Value, position: Value | int) -> Value:
    """The number at `position` in the stream of a uint64 `key`. It also serves as the key of another stream."""
    builder = key.builder
    count = cast(position, np.uint64) if isinstance(position, Value) else builder.constant(position, np.uint64)
    x = key + (count + 1) * _GOLDEN_GAMMA
    for distance, factor in _MIXING_ROUNDS:
        x = (x ^ builder.map(scalar.SHR, x, distance)) * factor
    return x ^ builder.map(scalar.SHR, x, 31)


def stream(seed: Value, number: int) -> Value:
    """The key of one of an integer seed's streams."""
    return bits(cast(seed, np.uint64), number)


def _drawn(key: Value, shape: Shape) -> Value:
    return bits(key, shapes.reshape(key.builder.iota([dims.product(shape)]), shape))


def uniform(key: Value, shape: Shape, dtype: DType) -> Value:
    """Floats in [0, 1)."""
    precision = ml_dtypes.finfo(dtype).nmant + 1
    return cast(key.builder.map(scalar.SHR, _drawn(key, shape), 64 - precision), dtype) * 2.0**-precision


def bernoulli(key: Value, shape: Shape, chance: float) -> Value:
    """Truth values, each of which holds with that chance."""
    if chance >= 1:
        return key.builder.broadcast(key.builder.constant(True), shape)
    return _drawn(key, shape) < int(chance * 2**64)


def normal(key: Value, shape: Shape, dtype: DType) -> Value:
    """Floats with mean 0 and variance 1, by the Box-Muller transform."""
    radius, angle = (uniform(bits(key, part), shape, np.promote_types(dtype, np.float32)) for part in range(2))
    length = unary(scalar.SQRT, -2 * unary(scalar.LOG, 1 - radius))
    return cast(length * unary(scalar.COS, angle * math.tau), dtype)
