"""Fourier transforms and mel filters. A complex number is a last axis of 2, and a real one a last axis of 1."""

from __future__ import annotations

import numpy as np

from niello.errors import ShapeError, UnsupportedError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, indexing, products, shapes
from niello.ir.composites.elementwise import cast, unary, where
from niello.ir.dtypes import FLOAT32, FLOAT64, Array
from niello.onnx.onnx_call import OnnxCall, Table, checked_axis
from niello.onnx.sizes import as_count, as_sizes

_LONGEST_TRANSFORM = 4096  # A transform is a product with a matrix, which grows with the square of this.

TABLE = Table()


def _number(call: OnnxCall, position: int, default: int) -> int:
    given = call.scalar(position)
    return default if given is None else call.fixed(as_sizes(given)[0], default)


def _matrix(length: int, inverse: bool, onesided: bool) -> Array:
    """The transform as [points, 2, results, 2], or with one real result for an inverse of half a spectrum."""
    if length < 1:
        raise ShapeError(f"a transform cannot have {length} points")
    if length > _LONGEST_TRANSFORM:
        raise UnsupportedError(f"a transform may have up to {_LONGEST_TRANSFORM} points, not {length}")
    points = np.arange(length)
    bins = points[: length // 2 + 1] if onesided else points
    roots = np.exp((2j if inverse else -2j) * np.pi * points / length)
    # A bin that must be real then is, and its phase does not jump by a whole turn with the sign of a rounding error.
    roots = np.where(4 * points % length == 0, roots.round(), roots)
    factors = roots[np.outer(bins, points) % length] / length if inverse else roots[np.outer(points, bins) % length]
    matrix = np.stack([factors, factors * 1j], 1)[..., None].view(FLOAT64)
    if inverse and onesided:
        # All bins but the first and the middle one also stand for their mirror images.
        return matrix[..., :1] * np.where(2 * bins % length == 0, 1, 2).reshape(-1, 1, 1, 1)
    return matrix


def _transform(call: OnnxCall, x: Value, matrix: Array) -> Value:
    """Along the last axis but one, which is cut to the matrix's length, or counts as padded with zeros."""
    points, parts = min(call.fixed(x.shape[-2]), len(matrix)), call.fixed(x.shape[-1])
    if parts not in (1, 2):
        raise ShapeError(f"the last axis of a signal must have size 1 or 2, not {parts}")
    rows = shapes.reshape(shapes.narrow(cast(x, FLOAT64), x.rank - 2, 0, points), [*x.shape[:-2], points * parts])
    weights = call.builder.constant(matrix[:points, :parts].reshape(points * parts, matrix[0, 0].size))
    return cast(shapes.reshape(products.matmul(rows, weights), [*x.shape[:-2], *matrix.shape[2:]]), x.dtype)


@TABLE.converts("DFT")
def dft(call: OnnxCall) -> Value:
    x, inverse, onesided = call.ranked(0, 2), bool(call.get("inverse")), bool(call.get("onesided"))
    axis = checked_axis(call.get("axis", 1) if call.opset < 20 else _number(call, 2, -2), x.rank)
    if axis == x.rank - 1:
        raise ShapeError("the last axis holds real and imaginary parts, and cannot be transformed")
    extent = call.fixed(x.shape[axis], 2)
    matrix = _matrix(_number(call, 1, 2 * (extent - 1) if inverse and onesided else extent), inverse, onesided)
    return shapes.move_axis(_transform(call, shapes.move_axis(x, axis, x.rank - 2), matrix), x.rank - 2, axis)


@TABLE.converts("STFT")
def stft(call: OnnxCall) -> Value:
    builder, x, window = call.builder, call.ranked(0, 2, 3), call.optional(2)
    x = shapes.unsqueeze(x, [2]) if x.rank == 2 else x
    if window is not None:
        length = _number(call, 3, call.fixed(call.ranked(2, 1, 1).shape[0]))
    else:
        length = _number(call, 3, 1) if call.optional(3) else call.fixed(x.shape[1])
    if (step := _number(call, 1, 1)) < 1:
        raise ShapeError(f"frame_step must be positive, not {step}")
    matrix = _matrix(length, False, bool(call.get("onesided")))
    builder.require(length, "<=", x.shape[1], f"a frame of {length} points is longer than the signal")
    shape = [(x.shape[1] - length) // step + 1, length]
    frames = indexing.take(x, builder.iota(shape, 0) * step + builder.iota(shape, 1), 1)
    return _transform(call, frames if window is None else frames * shapes.reshape(window, [length, 1]), matrix)


@TABLE.converts("MelWeightMatrix")
def mel_weight_matrix(call: OnnxCall) -> Value:
    builder = call.builder
    count, length, rate, lowest, highest = (shapes.reshape(cast(x, FLOAT64), ()) for x in call.operands)
    filters, points = (as_count(shapes.reshape(cast(call[k], np.int64), ())) for k in range(2))
    low, high = functions.log1p(lowest / 700), functions.log1p(highest / 700)

    def edge(offset: int) -> Value:
        mel = low + cast(builder.iota([1, filters], 1) + offset, FLOAT64) * ((high - low) / (count + 2))
        return unary(scalar.FLOOR, (length + 1) * (700 * functions.expm1(mel)) / rate)

    left, peak, right = map(edge, range(3))
    at = cast(builder.iota([points // 2 + 1, 1]), FLOAT64)
    slope = where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    weights = where(at.equals(peak), 1, where((at > left) & (at < right), slope, 0))
    return cast(weights, call.dtype("output_datatype", FLOAT32))
