"""Products with quantised weights."""

from __future__ import annotations

import numpy as np

from niello.errors import DataTypeError, FormatError, UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import products, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import FLOAT32, is_float
from niello.onnx.fused.layers import biased
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall
from niello.onnx.operators.quantization import integer_product, quantize_dynamically

TABLE = FusedTable()


@TABLE.converts("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(call: OnnxCall) -> Value:
    a, scale, zero_point = quantize_dynamically(call[0])
    total = integer_product(a, zero_point, _bytes(call[1]), call.optional(3))
    return biased(cast(total, FLOAT32) * (scale * call[2]), call.optional(4))


@TABLE.converts("MatMulIntegerToFloat")
def matmul_integer_to_float(call: OnnxCall) -> Value:
    total = integer_product(_bytes(call[0]), call.optional(4), _bytes(call[1]), call.optional(5))
    scale = cast(call[2], FLOAT32) * cast(call[3], FLOAT32)
    return biased(cast(cast(total, FLOAT32) * scale, call[2].dtype), call.optional(6))


@TABLE.converts("MatMulNBits", K=0, N=0, bits=4, block_size=0, accuracy_level=0, weight_prepacked=0)
def matmul_n_bits(call: OnnxCall) -> Value:
    """The weights are expanded to floats."""
    call.disregard("accuracy_level")  # It only permits rounding.
    depth, width, bits, block = map(call.get, ("K", "N", "bits", "block_size"))
    if min(depth, width, block) < 1:
        raise FormatError(f"K, N and block_size must be positive, not {depth}, {width} and {block}")
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"only weights of 2, 4 or 8 bits are supported, not of {bits}")
    blocks, zero_points = dims.ceil_div(depth, block), call.optional(3)
    steps = _unpacked(call[1], bits, [width, blocks, block])
    if zero_points is None:
        steps = steps - 2 ** (bits - 1)
    elif is_float(zero_points.dtype):
        steps = steps - shapes.reshape(cast(zero_points, FLOAT32), [width, blocks, 1])
    else:
        rows = _unpacked(zero_points, bits, [width, dims.ceil_div(blocks * bits, 8) * 8 // bits, 1])
        steps = steps - shapes.narrow(rows, 1, 0, blocks)
    scaled = steps * shapes.reshape(cast(call[2], FLOAT32), [width, blocks, 1])
    weights = shapes.transpose(shapes.narrow(shapes.reshape(scaled, [width, blocks * block]), 1, 0, depth), [1, 0])
    return biased(cast(products.matmul(cast(call[0], FLOAT32), weights), call[0].dtype), call.optional(5))


def _bytes(x: Value) -> Value:
    if x.dtype not in (np.int8, np.uint8):
        raise DataTypeError(f"quantised values must be int8 or uint8, not {x.dtype}")
    return x


def _unpacked(packed: Value, bits: int, shape: list[dims.Dim]) -> Value:
    """The fields of each byte as floats, the lowest first."""
    column = shapes.reshape(cast(_bytes(packed), np.uint8), [dims.product(packed.shape), 1])
    # A broadcast of the bytes would not be folded, and the weights would be unpacked in every run.
    fields = [packed.builder.map(scalar.SHR, column, shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return shapes.reshape(cast(shapes.concat(fields, 1), FLOAT32), shape)
