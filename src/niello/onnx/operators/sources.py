"""Constants, ranges, and shapes as values."""

from __future__ import annotations

import numpy as np

from niello.errors import FormatError, UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, maximum, unary, widened
from niello.ir.composites.functions import sign
from niello.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float
from niello.onnx import sizes
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.tensors import element_type

TABLE = Table(
    Shape=lambda call: call.builder.sizes(call[0].shape[call.get("start") : call.get("end")]),
    Size=lambda call: call.builder.sizes(dims.product(call[0].shape)),
)


@TABLE.converts("Constant")
def constant(call: OnnxCall) -> Value:
    if len(call.attributes) != 1:
        raise FormatError(f"it needs exactly one attribute with its value, but has {len(call.attributes)}")
    ((name, value),) = call.options.items()
    if name.startswith("value_string"):
        raise UnsupportedError("the element type string is not supported")
    return call.builder.constant(value, None if name == "value" else INT64 if "int" in name else FLOAT32)


@TABLE.converts("ConstantOfShape")
def constant_of_shape(call: OnnxCall) -> Value:
    fill = call.builder.constant(call.get("value", np.float32(0)))
    shape = tuple(sizes.as_sizes(call[0]))
    for extent in shape:
        call.builder.require(0, "<=", extent, f"the shape {list(shape)} has a negative size")
    return call.builder.broadcast(shapes.reshape(fill, ()), shape)


@TABLE.converts("EyeLike")
def eye_like(call: OnnxCall) -> Value:
    x = call.ranked(0, 2, 2)
    ones = (call.builder.iota(x.shape, 1) - call.builder.iota(x.shape, 0)).equals(call.get("k"))
    return cast(ones, element_type(call.get("dtype")) if "dtype" in call.attributes else x.dtype)


@TABLE.converts("Range")
def range_(call: OnnxCall) -> Value:
    start, limit, delta = (shapes.reshape(value, ()) for value in call.operands)
    if delta.known is not None and delta.known.item() == 0:
        raise FormatError("delta may not be 0")
    is_wide = call.dtype("stash_type", FLOAT32) == FLOAT64  # Narrow floats are widened to float32 anyway.
    if is_float(start.dtype):
        return cast(_float_range(*(cast(x, FLOAT64) if is_wide else x for x in (start, limit, delta))), start.dtype)
    step = delta.known.item() if delta.known is not None else None
    if isinstance(step, int):
        (distance,) = sizes.as_sizes((cast(limit, INT64) - cast(start, INT64)) * (1 if step > 0 else -1))
        count = dims.ceil_div(dims.maximum(distance, 0), abs(step))
    else:
        distance_ahead = (cast(limit, INT64) - cast(start, INT64)) * sign(cast(delta, INT64))
        stride = abs(cast(delta, INT64))
        count = call.builder.measure((maximum(distance_ahead, 0) + stride - 1) / stride)
    positions = cast(call.builder.iota([count]), start.dtype)
    scaled = positions if step == 1 else positions * delta
    # Adding even a zero folds a short range into a constant, which can then serve as axes or sizes.
    return scaled if not isinstance(count, int) and start.known == 0 else scaled + start


@widened
def _float_range(start: Value, limit: Value, delta: Value) -> Value:
    steps = (cast(limit, FLOAT64) - cast(start, FLOAT64)) / cast(delta, FLOAT64)
    (count,) = sizes.as_sizes(unary(scalar.CEIL, steps))
    return start + cast(start.builder.iota([dims.maximum(count, 0)]), start.dtype) * delta
