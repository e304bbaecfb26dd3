"""Reductions, normalisations and matrix products.

Each `reduce_*` works over `axes`: all of them by default, and none for `[]`. `keep_dimensions` leaves them at size 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from niello.errors import DataTypeError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import products, reductions, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.composites.reductions import Reducer
from niello.ir.scalar import ScalarOp
from niello.webnn import arguments, descriptors
from niello.webnn.arguments import finite
from niello.webnn.limits import ANY, FLOATS, SUMMABLE, Limit
from niello.webnn.operand import MLOperand
from niello.webnn.recording import Family, Recorder, operator, shaped, shaped_if_given, value_of

_POSITIONS = Limit(("int32", "int64"))
_VECTOR = FLOATS.of_rank(1)


@Family
def _reduction(
    reducer: Reducer,
    self: Recorder,
    input: MLOperand,
    *,
    axes: Sequence[int] | None = None,
    keep_dimensions: bool = False,
    label: str = "",
) -> MLOperand:
    axes = arguments.axes(axes, input._value.rank)
    reduced = reducer(input._value, axes)
    return MLOperand(reduced if keep_dimensions else shapes.squeeze(reduced, axes))


@Family
def _position(
    op: ScalarOp,
    self: Recorder,
    input: MLOperand,
    axis: int,
    *,
    keep_dimensions: bool = False,
    output_data_type: Literal["int32", "int64"] = "int32",
    label: str = "",
) -> MLOperand:
    if (dtype := descriptors.to_dtype(output_data_type)).name not in _POSITIONS.data_types:
        raise DataTypeError(f"output_data_type must be int32 or int64, not {dtype}")
    (axis,) = arguments.axes([axis], input._value.rank)
    position = reductions.arg_extreme(input._value, op, axis)
    return MLOperand(cast(position if keep_dimensions else shapes.squeeze(position, [axis]), dtype))


class ReductionOperators(Recorder):
    reduce_max = _reduction(ANY, reductions.by(scalar.MAX), "The largest element over `axes`, which default to all.")
    reduce_min = _reduction(ANY, reductions.by(scalar.MIN), "The smallest element over `axes`, which default to all.")
    reduce_sum = _reduction(SUMMABLE, reductions.by(scalar.ADD), "The sum over `axes`, which default to all.")
    reduce_product = _reduction(SUMMABLE, reductions.by(scalar.MUL), "The product over `axes`, which default to all.")
    reduce_sum_square = _reduction(
        SUMMABLE, reductions.sum_of_squares, "The sum of the squares over `axes`, which default to all."
    )
    reduce_l1 = _reduction(
        SUMMABLE, reductions.l1_norm, "The sum of the absolute values over `axes`, which default to all."
    )
    reduce_l2 = _reduction(
        FLOATS, reductions.l2_norm, "The root of the sum of the squares over `axes`, which default to all."
    )
    reduce_mean = _reduction(FLOATS, reductions.mean, "The mean over `axes`, which default to all.")
    reduce_log_sum = _reduction(
        FLOATS, reductions.log_sum, "The logarithm of the sum over `axes`, which default to all."
    )
    reduce_log_sum_exp = _reduction(
        FLOATS,
        reductions.log_sum_exp,
        "The logarithm of the sum of the exponentials over `axes`, which default to all.",
    )
    arg_min = _position(
        ANY.from_rank(1), scalar.MIN, "The position of the first smallest element along `axis`.", output=_POSITIONS
    )
    arg_max = _position(
        ANY.from_rank(1), scalar.MAX, "The position of the first largest element along `axis`.", output=_POSITIONS
    )

    @operator(SUMMABLE.from_rank(1))
    def cumulative_sum(
        self, input: MLOperand, axis: int, *, exclusive: bool = False, reversed: bool = False, label: str = ""
    ) -> MLOperand:
        """The running sum along `axis`. `exclusive` leaves each element out of its own; `reversed` runs backward."""
        x = input._value
        return MLOperand(reductions.cumulative(x, scalar.ADD, arguments.axis(axis, x.rank), exclusive, reversed))

    @operator(FLOATS.from_rank(1))
    def softmax(self, input: MLOperand, axis: int, *, label: str = "") -> MLOperand:
        """`exp(x)`, scaled to add up to 1 along `axis`."""
        return MLOperand(reductions.softmax(input._value, [arguments.axis(axis, input._value.rank)]))

    @operator(FLOATS.from_rank(1), mean=_VECTOR, variance=_VECTOR, scale=_VECTOR, bias=_VECTOR)
    def batch_normalization(
        self,
        input: MLOperand,
        mean: MLOperand,
        variance: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        axis: int = 1,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, where the other operands are vectors along `axis`."""
        x = input._value
        axis = arguments.axis(axis, x.rank)
        vector = [x.shape[axis]]
        statistics = shaped("mean", mean, vector), shaped("variance", variance, vector)
        affine = shaped_if_given("scale", scale, vector), shaped_if_given("bias", bias, vector)
        return MLOperand(reductions.batch_norm(x, axis, *statistics, finite("epsilon", epsilon), *affine))

    @operator(FLOATS.of_rank(4), scale=_VECTOR, bias=_VECTOR)
    def instance_normalization(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        epsilon: float = 1e-5,
        layout: Literal["nchw", "nhwc"] = "nchw",
        label: str = "",
    ) -> MLOperand:
        """Zero mean and unit variance over each channel of each image, then a `scale` and `bias` for each channel."""
        height, width, channel = map(arguments.choice("layout", layout, ("nchw", "nhwc")).index, "hwc")
        return MLOperand(_normalize(input._value, [height, width], epsilon, [channel], scale, bias))

    @operator(FLOATS)
    def layer_normalization(
        self,
        input: MLOperand,
        *,
        scale: MLOperand | None = None,
        bias: MLOperand | None = None,
        axes: Sequence[int] | None = None,
        epsilon: float = 1e-5,
        label: str = "",
    ) -> MLOperand:
        """Zero mean and unit variance over `axes`, by default all but the first.

        `scale` and `bias` have the dimensions of those axes, in the order in which `axes` lists them.
        """
        x = input._value
        axes = arguments.axes(range(1, x.rank) if axes is None else axes, x.rank)
        return MLOperand(_normalize(x, axes, epsilon, axes, scale, bias))

    @operator(FLOATS.from_rank(2))
    def matmul(self, a: MLOperand, b: MLOperand, *, label: str = "") -> MLOperand:
        """The matrix product over the last two axes. The others broadcast."""
        return MLOperand(products.matmul(a._value, b._value))

    @operator(FLOATS.of_rank(2), c=Limit(FLOATS.data_types, 0, 2))
    def gemm(
        self,
        a: MLOperand,
        b: MLOperand,
        *,
        c: MLOperand | None = None,
        alpha: float = 1.0,
        beta: float = 1.0,
        a_transpose: bool = False,
        b_transpose: bool = False,
        label: str = "",
    ) -> MLOperand:
        """`alpha * a @ b + beta * c`, where `c` broadcasts to the product."""
        left = shapes.transpose(a._value, [1, 0] if a_transpose else [0, 1])
        right = shapes.transpose(b._value, [1, 0] if b_transpose else [0, 1])
        product = products.gemm(left, right, value_of(c), finite("alpha", alpha), finite("beta", beta))
        if c is not None:
            self._ir.broadcast(c._value, product.shape)  # It has to fit even where `beta` is 0.
        return MLOperand(product)


def _normalize(
    x: Value,
    axes: Sequence[int],
    epsilon: float,
    affine_axes: Sequence[int],
    scale: MLOperand | None,
    bias: MLOperand | None,
) -> Value:
    def aligned(name: str, operand: MLOperand | None) -> Value | None:
        if operand is None:
            return None
        value = shaped(name, operand, [x.shape[axis] for axis in affine_axes])
        ordered = shapes.transpose(value, [affine_axes.index(axis) for axis in sorted(affine_axes)])
        return shapes.unsqueeze(ordered, set(range(x.rank)).difference(affine_axes))

    return reductions.normalize(x, axes, finite("epsilon", epsilon), aligned("scale", scale), aligned("bias", bias))
