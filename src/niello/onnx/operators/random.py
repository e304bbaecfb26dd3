"""Operators that draw random numbers."""

from __future__ import annotations

import zlib

import numpy as np

from niello.errors import DataTypeError, ShapeError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import random, reductions, shapes
from niello.ir.composites.elementwise import cast, minimum, where
from niello.ir.dims import Shape
from niello.ir.dtypes import FLOAT32, FLOAT64, INT64, DType, is_float
from niello.ir.specs import ENTROPY, RUN_NUMBER
from niello.onnx import sizes
from niello.onnx.onnx_call import OnnxCall, Table

TABLE = Table()


def _key(call: OnnxCall) -> Value:
    """A node's stream goes by its seed, or else by its outputs' names. Each run, call and round gets its own."""
    key = call.builder.constant(zlib.crc32(repr(call.get("seed", call.outputs)).encode()), np.uint64)
    if "seed" in call.attributes:
        key += call.draws[RUN_NUMBER] * 2**32  # Above the checksum's bits.
    else:
        key = random.bits(call.draws[ENTROPY], key)
    for turn in call.path:
        key = random.bits(key, turn if isinstance(turn, Value) else zlib.crc32(turn.encode()))
    return key


def _shape_and_type(call: OnnxCall) -> tuple[Shape, DType]:
    shape = call[0].shape if call.inputs else tuple(call.get("shape"))
    dtype = call.dtype("dtype", call[0].dtype if call.inputs else FLOAT32)
    if any(isinstance(extent, int) and extent < 0 for extent in shape):
        raise ShapeError(f"the shape {list(shape)} has a negative size")
    if not is_float(dtype):
        raise DataTypeError(f"its dtype must be a float type, not {dtype}")
    return shape, dtype


@TABLE.converts("RandomUniform", "RandomUniformLike")
def random_uniform(call: OnnxCall) -> Value:
    low, high = float(call.get("low")), float(call.get("high"))
    return random.uniform(_key(call), *_shape_and_type(call)) * (high - low) + low


@TABLE.converts("RandomNormal", "RandomNormalLike")
def random_normal(call: OnnxCall) -> Value:
    return random.normal(_key(call), *_shape_and_type(call)) * float(call.get("scale")) + float(call.get("mean"))


@TABLE.converts("Bernoulli")
def bernoulli(call: OnnxCall) -> Value:
    chance = cast(call[0], np.promote_types(call[0].dtype, FLOAT32))
    return cast(random.uniform(_key(call), chance.shape, chance.dtype) < chance, call.dtype("dtype", call[0].dtype))


@TABLE.converts("Multinomial")
def multinomial(call: OnnxCall) -> Value:
    logits, count = cast(call.ranked(0, 2, 2), FLOAT64), call.get("sample_size")
    if count < 0:
        raise ShapeError(f"sample_size may not be negative, but is {count}")
    bounds = shapes.unsqueeze(reductions.scan(reductions.softmax(logits, [1]), scalar.ADD, 1), [1])
    drawn = random.uniform(_key(call), (logits.shape[0], count, 1), FLOAT64)
    passed = shapes.squeeze(reductions.reduce(cast(bounds <= drawn, INT64), scalar.ADD, [2]), [2])
    return cast(minimum(passed, call.builder.sizes(logits.shape[1] - 1)), call.dtype("dtype", INT64))


@TABLE.converts("Dropout")
def dropout(call: OnnxCall) -> list[Value]:
    x, builder, ratio, training = call[0], call.builder, call.scalar(1), call.scalar(2)
    if training is None or sizes.truth(training) is False:
        call.disregard("ratio", "seed")  # They are for training.
        return [x, builder.broadcast(builder.constant(True, bool if call.opset >= 10 else x.dtype), x.shape)]
    ratio = where(training, builder.constant(0.5, FLOAT32) if ratio is None else cast(ratio, FLOAT32), 0)
    kept = random.uniform(_key(call), x.shape, FLOAT32) >= ratio
    return [where(kept, x * cast(1 / (1 - ratio), x.dtype), 0), kept]
