"""Quantising, dequantising, and products of quantised tensors."""

from __future__ import annotations

import numpy as np

from niello.errors import DataTypeError, FormatError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import codes, products, shapes
from niello.ir.composites.elementwise import cast, maximum, minimum, unary, where
from niello.ir.composites.quantization import centred, dequantize, quantize
from niello.ir.composites.reductions import reduce
from niello.ir.dtypes import FLOAT32, is_float
from niello.onnx import blocks
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.operators.windows import convolve

TABLE = Table(
    ConvInteger=lambda call: _convolve(call, call[0], call.optional(2), call[1], call.optional(3), None),
    DynamicQuantizeLinear=lambda call: quantize_dynamically(call[0]),
    MatMulInteger=lambda call: integer_product(call[0], call.optional(2), call[1], call.optional(3)),
)


def _spread(call: OnnxCall, parameter: Value) -> Value:
    """Shape a scale or zero point that is for the whole tensor, for each position on an axis, or for each block."""
    x, block = call[0], _block_size(call)
    if dims.product(parameter.shape) == 1:
        call.disregard("axis")
        return shapes.reshape(parameter, ())
    axis = call.axis(x.rank, default=1)
    return blocks.per_element(parameter, x.shape, axis, block) if block else shapes.along(parameter, axis, x.rank)


def _block_size(call: OnnxCall) -> int:
    block: int = call.get("block_size", 0)
    if block < 0:
        raise FormatError(f"block_size may not be negative, but is {block}")
    return block


@TABLE.converts("QuantizeLinear")
def quantize_linear(call: OnnxCall) -> Value:
    x, scale, zero_point = call[0], codes.decode(call[1]), call.optional(2)
    if zero_point is None:
        zero_point = call.builder.constant(0, call.dtype("output_dtype", np.dtype(np.uint8)))
    dtype, precision = call.dtype("output_dtype", zero_point.dtype), call.dtype("precision", scale.dtype)
    if dtypes.kind(dtype) in "bf" or dtype != zero_point.dtype:
        raise DataTypeError(f"output_dtype is {dtype}, but must be an integer or a narrow float, and the zero point's")
    x, scale = (cast(value, precision if is_float(precision) else FLOAT32) for value in (x, scale))
    return quantize(x, _spread(call, scale), _spread(call, zero_point), saturates=bool(call.get("saturate", True)))


@TABLE.converts("DequantizeLinear")
def dequantize_linear(call: OnnxCall) -> Value:
    x, scale, zero_point, block = call[0], codes.decode(call[1]), call.optional(2), _block_size(call)
    dtype = call.dtype("output_dtype", scale.dtype)
    is_blocked = block and all(part is None or part.rank == x.rank == 2 for part in (scale, zero_point))
    if is_blocked and (view := blocks.as_view(x, scale, zero_point, call.axis(2, default=1), block)) is not None:
        return cast(view, dtype)
    zero_point = None if zero_point is None else _spread(call, zero_point)
    return cast(dequantize(x, _spread(call, cast(scale, FLOAT32)), zero_point), dtype)


def quantize_dynamically(x: Value) -> list[Value]:
    """`x` as uint8, with the scale and the zero point that cover its range."""
    low, high = minimum(_extreme(x, scalar.MIN), 0), maximum(_extreme(x, scalar.MAX), 0)
    scale = where(high.equals(low), 1, (high - low) / 255)
    zero_point = cast(unary(scalar.ROUND_EVEN, -low / scale), np.uint8)
    return [quantize(x, scale, zero_point), scale, zero_point]


def _extreme(x: Value, op: scalar.ScalarOp) -> Value:
    return shapes.reshape(reduce(x, op, range(x.rank)), ())


@TABLE.converts("QLinearMatMul")
def qlinear_matmul(call: OnnxCall) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero_point = call.operands
    factor = _by_row(cast(a_scale, FLOAT32)) * cast(b_scale, FLOAT32)
    return _requantize(
        integer_product(a, a_zero, b, b_zero), factor / _by_row(cast(scale, FLOAT32)), _by_row(zero_point)
    )


@TABLE.converts("QLinearConv")
def qlinear_conv(call: OnnxCall) -> Value:
    total = _convolve(call, call[0], call[2], call[3], call[5], call.optional(8))
    factor = shapes.reshape(call[1], ()) * shapes.along(call[4], 1, total.rank) / shapes.reshape(call[6], ())
    return _requantize(total, factor, shapes.reshape(call[7], ()))


def _by_row(parameter: Value) -> Value:
    if dims.product(parameter.shape) == 1:
        return shapes.reshape(parameter, ())
    return shapes.unsqueeze(parameter, [1]) if parameter.rank == 1 else parameter


def integer_product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    return products.matmul(centred(a, None if a_zero is None else _by_row(a_zero)), centred(b, b_zero))


def _convolve(
    call: OnnxCall, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, bias: Value | None
) -> Value:
    x = centred(x, None if x_zero is None else shapes.reshape(x_zero, ()))
    return convolve(call, x, centred(w, None if w_zero is None else shapes.along(w_zero, 0, w.rank)), bias)


def _requantize(total: Value, factor: Value, zero_point: Value) -> Value:
    scaled = cast(total, FLOAT32) * total.builder.broadcast(factor, total.shape)
    return quantize(scaled, total.builder.constant(1, FLOAT32), zero_point)
