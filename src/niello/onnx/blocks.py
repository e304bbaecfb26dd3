"""Block-quantised tensors. A constant matrix becomes a view of its packed codes, and is never in memory as floats."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from niello.engine.model.sharing import shared
from niello.ir import dims, dtypes, narrow
from niello.ir.builder import Value
from niello.ir.composites import codes, shapes
from niello.ir.composites.quantization import Blocked, dequantize
from niello.ir.dims import Shape
from niello.ir.dtypes import CODED_INTEGERS, FLOAT32, HALF_FLOATS, INT8, UINT8, Array
from niello.ir.narrow import CHUNK, Columns, Field, Format
from niello.ir.primitives import Dequantize
from niello.onnx.bits import Packed, PackedConstant
from niello.runtime.devices.host import aligned_empty, release

_SHORTEST_SPAN = 16


def per_block(parameter: Value, shape: Shape, axis: int, block: int) -> Value:
    """A scale or zero point, checked to have an element for each block of a tensor of that shape."""
    blocks = shapes.replaced(shape, axis, dims.ceil_div(shape[axis], block))
    problem = f"blocks of {block} call for parameters of shape {list(blocks)}, not {list(parameter.shape)}"
    return parameter.builder.conform(parameter, blocks, problem)


def per_element(parameter: Value, shape: Shape, axis: int, block: int) -> Value:
    return shapes.narrow(shapes.repeat(per_block(parameter, shape, axis, block), axis, block), axis, 0, shape[axis])


def expanded(x: Value, scales: Value, zeros: Value | None, axis: int, block: int) -> Value:
    """As float32, of any rank and any block, and whatever arrives as data."""

    def spread(parameter: Value) -> Value:
        return parameter if parameter.rank == 0 else per_element(parameter, x.shape, axis, block)

    steps = x if zeros is None or not dtypes.is_float(zeros.dtype) else codes.convert(x, FLOAT32)
    return dequantize(steps, spread(codes.convert(scales, FLOAT32)), None if zeros is None else spread(zeros))


def as_view(
    x: Value,
    scales: Value,
    zeros: Value | None,
    axis: int,
    block: int,
    allows_rounding: bool = False,
    order: Array | slice = slice(None),
) -> Value | None:
    """What `expanded` gives for `x` with its `axis` taken in that `order`, if it is a matrix that can stay packed."""
    builder, stored = x.builder, _integer_matrix(x)
    if stored is None:
        return None
    depth, columns = stored.shape[axis], stored.shape[1 - axis]
    block = -(-depth // CHUNK) * CHUNK if block >= depth else block
    span = block if block % CHUNK == 0 else _SHORTEST_SPAN
    zeros = builder.constant(0, UINT8) if zeros is None else zeros
    scale, zero = (_by_columns(parameter, x.shape, axis, block) for parameter in (scales, zeros))
    if block % span or scale is None or zero is None:
        return None
    bits = dtypes.bits(x.dtype)
    bias = -int(ml_dtypes.iinfo(x.dtype).min)  # A packed code has no sign.
    zero = _as_field(zero) if dtypes.is_float(zero.dtype) else zero.astype(UINT8) + UINT8.type(bias)
    is_uniform = zero.dtype == UINT8 and zero.min() == zero.max()
    scale = _as_field(scale)
    form = Format(bits, (Field(scale.dtype, span),), int(zero.flat[0]) if is_uniform else Field(zero.dtype, span))
    rows = -(-depth // form.depth) * form.depth
    blocks = np.minimum(np.arange(0, rows, span) // block, len(scale) - 1)

    def read(part: slice) -> Columns:
        lines = np.zeros((part.stop - part.start, rows), UINT8)
        lines[:, :depth] = stored.lines(1 - axis, part)[:, order]
        if axis:
            release(stored.data)
        lines = (lines ^ bias) & (1 << bits) - 1
        return Columns([field[:, part][blocks] for field in (scale, zero)[: len(form.fields)]], narrow.steps_of(lines))

    words = narrow.pack(form, aligned_empty(form.packed_shape(rows, columns), narrow.WORD), columns, read)
    release(stored.data)
    packed = builder.constant(shared(words)).then(Dequantize(form, columns, allows_rounding))
    return shapes.move_axis(Blocked(builder, shapes.narrow(packed, 0, 0, depth).node, packed), 0, axis)


def _as_field(numbers: Array) -> Array:
    return numbers if numbers.dtype in HALF_FLOATS else numbers.astype(FLOAT32, copy=False)


def _integer_matrix(x: Value) -> Packed | None:
    if x.rank != 2 or 0 in x.shape or x.dtype not in (INT8, UINT8, *CODED_INTEGERS):
        return None
    if isinstance(x, PackedConstant) and len(x.packed.data) == x.shape[0]:
        return x.packed
    return None if (known := x.known) is None else Packed(known.view(UINT8), x.dtype, known.shape, 8)


def _by_columns(parameter: Value, shape: Shape, axis: int, block: int) -> Array | None:
    """[blocks, columns]"""
    known = (per_block(parameter, shape, axis, block) if parameter.rank else parameter).known
    blocks = dims.concrete(shapes.replaced(shape, axis, dims.ceil_div(shape[axis], block)))
    return None if known is None else np.moveaxis(np.broadcast_to(known, blocks), axis, 0)
