"""Contractions and convolutions."""

from __future__ import annotations

import numpy as np

from niello.errors import UnsupportedError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import products, reductions, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.composites.windows import Window
from niello.ir.dtypes import BOOL, INT32
from niello.stablehlo.hlo_call import HloCall, converts
from niello.stablehlo.operations.shapes import padded
from niello.stablehlo.reader import ELEMENTS


@converts("dot_general")
def dot_general(call: HloCall, lhs: Value, rhs: Value) -> Value:
    def matrices(x: Value, side: str) -> tuple[Value, dims.Shape]:
        """`x` as [*batch, rows, columns], and the sizes of the axes that it neither batches nor contracts."""
        batch, summed = call[f"{side}_batching_dimensions"], call[f"{side}_contracting_dimensions"]
        free = [axis for axis in range(x.rank) if axis not in (*batch, *summed)]
        groups = [*([axis] for axis in batch), *((free, summed) if side == "lhs" else (summed, free))]
        ordered = shapes.transpose(_widen(call, x, side), [axis for group in groups for axis in group])
        merged = [dims.product(x.shape[axis] for axis in group) for group in groups]
        return shapes.reshape(ordered, merged), tuple(x.shape[axis] for axis in free)

    (a, rows), (b, columns) = matrices(lhs, "lhs"), matrices(rhs, "rhs")
    b = call.builder.conform(b, (*a.shape[:-2], *b.shape[-2:]), "the batch sizes differ")
    return cast(shapes.reshape(products.matmul(a, b), [*a.shape[:-2], *rows, *columns]), call.dtype)


@converts("dot")
def dot(call: HloCall, lhs: Value, rhs: Value) -> Value:
    return cast(products.matmul(_widen(call, lhs, "lhs"), _widen(call, rhs, "rhs")), call.dtype)


@converts("convolution")
def convolution(call: HloCall, lhs: Value, rhs: Value) -> Value:
    def axes(side: str) -> list[int]:
        return [call[f"{side}_batch_dimension"], *call[f"{side}_spatial_dimensions"], call[f"{side}_feature_dimension"]]

    space = lhs.rank - 2
    channel_axes = call["kernel_input_feature_dimension"], call["kernel_output_feature_dimension"]
    image = shapes.transpose(_widen(call, lhs, "lhs"), axes("input"))
    filter_ = shapes.transpose(_widen(call, rhs, "rhs"), [*call["kernel_spatial_dimensions"], *channel_axes])
    filter_ = shapes.reverse(filter_, [axis for axis, flips in enumerate(call.get("window_reversal", ())) if flips])
    if (batch_groups := call["batch_group_count"]) > 1:
        # Each part of the batch meets its own part of the filter, just as a group of channels does.
        parts = shapes.reshape(image, [batch_groups, image.shape[0] // batch_groups, *image.shape[1:]])
        parts = shapes.move_axis(parts, 0, space + 1)
        image = shapes.reshape(parts, [*parts.shape[:-2], batch_groups * image.shape[-1]])

    # The primitive pads by itself, so only cutting and spacing out happen here.
    padding = call.get("padding", np.zeros((space, 2), int)).T
    cut_before, cut_after = ([0, *side, 0] for side in np.minimum(padding, 0).tolist())
    before, after = map(tuple, np.maximum(padding, 0).tolist())
    strides, spacing, dilations = (
        call.get(x, (1,) * space) for x in ("window_strides", "lhs_dilation", "rhs_dilation")
    )
    zero = call.builder.constant(0, image.dtype)
    image = padded(image, zero, cut_before, cut_after, [0, *(distance - 1 for distance in spacing), 0])
    window = Window(filter_.shape[:space], strides, dilations, before, after)
    result = products.conv(image, filter_, window, batch_groups * call["feature_group_count"])
    return cast(shapes.transpose(result, np.argsort(axes("output")).tolist()), call.dtype)


@converts("batch_norm_inference")
def batch_norm_inference(call: HloCall, x: Value, scale: Value, offset: Value, mean: Value, variance: Value) -> Value:
    return reductions.batch_norm(x, call["feature_index"], mean, variance, call["epsilon"], scale, offset)


def _widen(call: HloCall, x: Value, side: str) -> Value:
    """Sums are taken in the result's type, unless that would lose some of an operand."""
    call.disregard("precision_config")  # Each of its levels is served by the highest.
    if call.get("accumulation_type", None):
        return _as_the_algorithm_asks(call, x, side)
    widest = max(call.operation.operands, key=lambda operand: operand.dtype.itemsize).dtype
    dtype = widest if widest.kind == "f" and not np.can_cast(widest, call.dtype) else call.dtype
    return cast(x, INT32 if dtype == BOOL else dtype)


def _as_the_algorithm_asks(call: HloCall, x: Value, side: str) -> Value:
    call.disregard("allow_imprecise_accumulation")
    rounded, summed = call[f"{side}_precision_type"], call["accumulation_type"]
    if {rounded, summed} - ELEMENTS.keys() or {call[f"{side}_component_count"], call["num_primitive_operations"]} != {
        1
    }:
        raise UnsupportedError(f"an algorithm that rounds to {rounded} and sums in {summed} is not supported")
    return cast(cast(x, ELEMENTS[rounded]), ELEMENTS[summed])
