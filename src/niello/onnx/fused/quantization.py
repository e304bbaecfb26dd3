"""Products with quantised weights, and look-ups in them."""

from __future__ import annotations

import numpy as np

from niello.errors import DataTypeError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, products, shapes
from niello.ir.composites.codes import convert
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.quantization import dequantize
from niello.ir.dims import Dim
from niello.ir.dtypes import CODED, FLOAT32, INT64, UINT8, is_float
from niello.ir.narrow import CHUNK
from niello.ir.primitives import Bitcast
from niello.onnx import blocks
from niello.onnx.bits import Packed, PackedConstant
from niello.onnx.fused.layers import biased
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall, checked_axis
from niello.onnx.operators.quantization import integer_product, quantize_dynamically

_INT8_ACCURACY = 4
# What the codes of bitsandbytes stand for: a 4-bit float, and quantiles of the normal distribution.
_FP4 = [sign * level / 12 for sign in (1, -1) for level in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4_BELOW = [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_BNB4_LEVELS = {0: _FP4, 1: [*_NF4_BELOW, 0, *_NF4_ABOVE]}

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
    depth, width, block = map(call.positive, ("K", "N", "block_size"))
    a, bits, count = call.ranked(0, 1), _bits(call), -(-depth // block)
    # Activations are rounded in blocks of their own, which may be finer than the weights' but no coarser.
    allows_rounding = call.get("accuracy_level") == _INT8_ACCURACY and block >= CHUNK
    if not is_float(a.dtype):
        raise DataTypeError(f"it multiplies floats, not {a.dtype}")
    a = call.builder.conform(a, (*a.shape[:-1], depth), f"K is {depth}, but input 0 has shape {list(a.shape)}")
    if 0 in call[1].shape:  # A projection that is left out.
        call.disregard(2, 3, 4)
        return biased(
            call.builder.broadcast(call.builder.constant(0, a.dtype), (*a.shape[:-1], width)), call.optional(5)
        )
    x = _fields(shapes.reshape(call[1], [width, -(-count * block * bits // 8)]), bits, depth)
    scales, zeros, groups = shapes.reshape(call[2], [width, count]), call.optional(3), call.optional(4)
    if zeros is None:
        zeros = call.builder.constant(1 << bits - 1, UINT8)
    elif is_float(zeros.dtype):
        zeros = shapes.reshape(zeros, [width, count])
    else:
        zeros = _fields(shapes.reshape(zeros, [width, -(-count * bits // 8)]), bits, count)
    left = cast(a, FLOAT32)
    if groups is None:
        weights = blocks.as_view(x, scales, zeros, 1, block, allows_rounding) or blocks.expanded(
            x, scales, zeros, 1, block
        )
    else:
        left, weights = _regrouped(left, x, scales, zeros, block, allows_rounding, groups)
    product, bias = products.matmul(left, shapes.transpose(weights, [1, 0])), call.optional(5)
    return cast(biased(product, None if bias is None else cast(bias, FLOAT32)), a.dtype)


def _regrouped(
    left: Value, x: Value, scales: Value, zeros: Value, block: int, allows_rounding: bool, groups: Value
) -> tuple[Value, Value]:
    """Both operands, where `groups` names the block of each row. If all are full, sorting makes them consecutive."""
    depth = dims.evaluate(x.shape[1], {})
    if groups.rank != 1 or groups.dtype.kind != "i" or not x.builder.decide(depth, "<=", groups.shape[0]):
        raise ShapeError(f"g_idx is {groups.dtype}{list(groups.shape)}, but must be {depth} integers")
    groups = cast(shapes.narrow(groups, 0, 0, depth), INT64)
    if (known := groups.known) is not None and np.array_equal(np.sort(known), np.arange(depth) // block):
        order = np.argsort(known, kind="stable")
        if view := blocks.as_view(x, scales, zeros, 1, block, allows_rounding, order):
            return indexing.take(left, x.builder.constant(order), left.rank - 1), view
    scales, zeros = (indexing.take(part, groups, 1) if part.rank else part for part in (scales, zeros))
    return left, blocks.expanded(x, scales, zeros, 1, 1)


@TABLE.converts("MatMulBnb4", K=0, N=0, block_size=0, quant_type=0, transB=1, training_mode=0)
def matmul_bnb4(call: OnnxCall) -> Value:
    """Its blocks run on from one row into the next, and a byte has its first code in the high half."""
    depth, width, block = map(call.positive, ("K", "N", "block_size"))
    a, count = call.ranked(0, 1), depth * width
    pairs = _fields(shapes.reshape(call[1], [-(-count // 2), 1]), 4, 2)
    codes = shapes.narrow(shapes.reshape(shapes.reverse(pairs, [1]), [count + count % 2]), 0, 0, count)
    levels = call.builder.constant(call.choice("quant_type", _BNB4_LEVELS), FLOAT32)
    steps = shapes.pad(indexing.take(levels, convert(codes, INT64), 0), [0], [-count % block])
    scales = shapes.reshape(cast(call[2], FLOAT32), [-(-count // block), 1])
    flat = shapes.reshape(shapes.reshape(steps, [scales.shape[0], block]) * scales, steps.shape)
    weights = shapes.reshape(shapes.narrow(flat, 0, 0, count), [width, depth])
    return cast(products.matmul(cast(a, FLOAT32), shapes.transpose(weights, [1, 0])), a.dtype)


@TABLE.converts("GatherBlockQuantized", bits=4, block_size=128, gather_axis=0, quantize_axis=1)
def gather_block_quantized(call: OnnxCall) -> Value:
    x, scales, zeros = call.ranked(0, 1), call.ranked(2, call[0].rank, call[0].rank), call.optional(3)
    axis, blocked = (checked_axis(call.get(name), x.rank) for name in ("gather_axis", "quantize_axis"))
    if x.dtype == UINT8:
        bits = _bits(call)
        x = _fields(x, bits, x.shape[-1] * (8 // bits))
        zeros = call.builder.constant(1 << bits - 1, UINT8) if zeros is None else _fields(zeros, bits, scales.shape[-1])
    elif x.dtype not in CODED:
        raise DataTypeError(f"its data must be uint8 or of a narrower type, not {x.dtype}")
    call.disregard("bits")
    block = call.positive("block_size") if call.get("block_size") else max(call.fixed(x.shape[blocked]), 1)
    if not is_float(scales.dtype) or (zeros is not None and zeros.rank and zeros.dtype != x.dtype):
        raise DataTypeError("its scales must be floats, and its zero points of the data's type")
    every = shapes.replaced(x.shape, blocked, dims.ceil_div(x.shape[blocked], block))
    scales, indices = call.builder.broadcast(scales, every), indexing.from_start(call[1], x.shape[axis])
    is_inside = (indices >= 0) & (indices < call.builder.sizes(x.shape[axis]))
    indices = where(is_inside, indices, 0)
    if view := blocks.as_view(x, scales, zeros, blocked, block):
        found = indexing.take(view, indices, axis)
    else:
        # Only what is looked up is dequantised.
        at, found = indices / block if axis == blocked else indices, indexing.take(x, indices, axis)
        scales = indexing.take(scales, at, axis)
        if zeros is not None and zeros.rank:
            zeros = indexing.take(blocks.per_block(zeros, x.shape, blocked, block), at, axis)
        if axis == blocked:
            found = dequantize(found, cast(scales, FLOAT32), zeros)
        else:
            found = blocks.expanded(found, scales, zeros, blocked + (indices.rank - 1) * (blocked > axis), block)
    around = [*range(axis), *range(axis + indices.rank, found.rank)]
    return cast(where(shapes.unsqueeze(is_inside, around), found, 0), scales.dtype)


def _bits(call: OnnxCall) -> int:
    bits: int = call.choice("bits", {2: 2, 4: 4, 8: 8})
    return bits


def _bytes(x: Value) -> Value:
    if x.dtype not in (np.int8, np.uint8):
        raise DataTypeError(f"quantised values must be int8 or uint8, not {x.dtype}")
    return x


def _fields(packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` unsigned integers of so many bits in each row of bytes."""
    if packed.dtype != UINT8 or not packed.rank:
        raise DataTypeError(f"packed values must be rows of uint8, not {packed.dtype}{list(packed.shape)}")
    builder, dtype, (*outer, length) = packed.builder, np.dtype(f"uint{bits}"), packed.shape
    builder.require(
        dims.ceil_div(count * bits, 8), "<=", length, f"{list(packed.shape)} bytes do not hold {count} in a row"
    )
    if (known := packed.known) is not None and known.size and isinstance(count, int):
        return PackedConstant(
            builder, Packed(known.reshape(-1, known.shape[-1]), dtype, (*known.shape[:-1], count), bits)
        )
    shifts = builder.constant(range(0, 8, bits), UINT8)
    fields = builder.map(scalar.SHR, shapes.unsqueeze(packed, [packed.rank]), shifts) & (1 << bits) - 1
    return shapes.narrow(shapes.reshape(fields, [*outer, length * (8 // bits)]), len(outer), 0, count).then(
        Bitcast(dtype)
    )
