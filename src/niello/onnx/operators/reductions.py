"""Reductions, scans, softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from niello.errors import UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, reductions, shapes, windows
from niello.ir.composites.elementwise import cast, unary, where, widened
from niello.ir.composites.reductions import Reducer
from niello.ir.dtypes import FLOAT32, FLOAT64, INT64, is_float
from niello.onnx.onnx_call import Converter, OnnxCall, Table
from niello.onnx.sizes import as_sizes
from niello.onnx.tensors import element_type


def _in_floats(reducer: Reducer) -> Reducer:
    return lambda x, axes: reducer(x, axes) if is_float(x.dtype) else cast(reducer(cast(x, FLOAT64), axes), x.dtype)


def _mean(x: Value, axes: Collection[int]) -> Value:
    """The sum of 32-bit integers may not fit where their mean does."""
    is_narrow_integer = not is_float(x.dtype) and x.dtype.itemsize < 8
    return cast(reductions.mean(cast(x, INT64) if is_narrow_integer else x, axes), x.dtype)


def _reduction(reducer: Reducer) -> Converter:
    def convert(call: OnnxCall) -> Value:
        x = call[0]
        unless_given = [] if call.get("noop_with_empty_axes") else range(x.rank)
        axes = call.axes(1, x.rank) or unless_given
        result = reducer(x, axes)
        return result if call.get("keepdims") else shapes.squeeze(result, axes)

    return convert


def _arg_extreme(op: scalar.ScalarOp) -> Converter:
    def convert(call: OnnxCall) -> Value:
        axis = call.axis(call[0].rank)
        result = reductions.arg_extreme(call[0], op, axis, bool(call.get("select_last_index")))
        return result if call.get("keepdims") else shapes.squeeze(result, [axis])

    return convert


def _cumulative(op: scalar.ScalarOp) -> Converter:
    def convert(call: OnnxCall) -> Value:
        (axis,) = call.fixed_axes(as_sizes(shapes.reshape(call[1], ())), call[0].rank)
        return reductions.cumulative(call[0], op, axis, bool(call.get("exclusive")), bool(call.get("reverse")))

    return convert


def _along_rows(function: Reducer) -> Converter:
    """Before opset 13, a row is everything from the axis on."""

    def convert(call: OnnxCall) -> Value:
        x = call[0]
        axis = call.axis(x.rank)
        if call.opset >= 13:
            return function(x, [axis])
        rows = shapes.reshape(x, [*x.shape[:axis], dims.product(x.shape[axis:])])
        return shapes.reshape(function(rows, [axis]), x.shape)

    return convert


def _hardmax(x: Value, axes: Collection[int]) -> Value:
    (axis,) = axes
    if x.shape[axis] == 0:
        return x
    return cast(x.builder.iota(x.shape, axis).equals(reductions.arg_extreme(x, scalar.MAX, axis)), x.dtype)


TABLE = Table(
    ArgMax=_arg_extreme(scalar.MAX),
    ArgMin=_arg_extreme(scalar.MIN),
    CumProd=_cumulative(scalar.MUL),
    CumSum=_cumulative(scalar.ADD),
    Hardmax=_along_rows(_hardmax),
    LogSoftmax=_along_rows(reductions.log_softmax),
    ReduceL1=_reduction(reductions.l1_norm),
    ReduceL2=_reduction(_in_floats(reductions.l2_norm)),
    ReduceLogSum=_reduction(_in_floats(reductions.log_sum)),
    ReduceLogSumExp=_reduction(_in_floats(reductions.log_sum_exp)),
    ReduceMax=_reduction(reductions.by(scalar.MAX)),
    ReduceMean=_reduction(_mean),
    ReduceMin=_reduction(reductions.by(scalar.MIN)),
    ReduceProd=_reduction(reductions.by(scalar.MUL)),
    ReduceSum=_reduction(reductions.by(scalar.ADD)),
    ReduceSumSquare=_reduction(reductions.sum_of_squares),
    Softmax=_along_rows(reductions.softmax),
)


def _stashed(call: OnnxCall, *operands: Value | None) -> list[Any]:
    """In the type that `stash_type` asks for. A normalisation never works in less than float32 anyway."""
    is_wide = call.dtype("stash_type", FLOAT32) == FLOAT64
    return [cast(x, FLOAT64) if x is not None and is_wide else x for x in operands]


@TABLE.converts("LayerNormalization")
def layer_normalization(call: OnnxCall) -> list[Value]:
    x, epsilon = call[0], call.get("epsilon")
    axes = range(call.axis(x.rank), x.rank)
    wide, scale, bias = _stashed(call, x, call[1], call.optional(2))
    result = cast(reductions.normalize(wide, axes, epsilon, scale, bias), x.dtype)
    if not call.wants(1) and not call.wants(2):
        return [result]
    centre, variance = _moments(cast(x, element_type(call.get("stash_type"))), axes)
    return [result, centre, 1 / unary(scalar.SQRT, variance + epsilon)]


@TABLE.converts("RMSNormalization")
def rms_normalization(call: OnnxCall) -> Value:
    (x,), scale = _stashed(call, call[0]), call[1]
    result = reductions.rms_normalize(x, range(call.axis(x.rank), x.rank), call.get("epsilon"))
    return cast(result, scale.dtype) * call.builder.broadcast(scale, x.shape)


@TABLE.converts("InstanceNormalization")
def instance_normalization(call: OnnxCall) -> Value:
    x = call.ranked(0, 3)
    scale, bias = (shapes.along(call[position], 1, x.rank) for position in (1, 2))
    return reductions.normalize(x, range(2, x.rank), call.get("epsilon"), scale, bias)


@TABLE.converts("GroupNormalization")
def group_normalization(call: OnnxCall) -> Value:
    x, groups = call.ranked(0, 2), call.positive("num_groups")
    batch, channels, *space = x.shape
    call.builder.require(channels % groups, "==", 0, f"{channels} channels cannot form {groups} groups")
    grouped = shapes.reshape(x, [batch, groups, channels // groups, dims.product(space)])
    # Before opset 21 there is one scale and bias for each group, and since then one for each channel.
    each = [groups, channels // groups if call.opset >= 21 else 1, 1]
    wide, scale, bias = _stashed(call, grouped, *(shapes.reshape(call[position], each) for position in (1, 2)))
    return cast(shapes.reshape(reductions.normalize(wide, [2, 3], call.get("epsilon"), scale, bias), x.shape), x.dtype)


@TABLE.converts("BatchNormalization")
def batch_normalization(call: OnnxCall) -> list[Value]:
    x, epsilon, kept = call.ranked(0, 1), call.get("epsilon"), call.get("momentum")
    if not call.get("spatial", 1) or x.rank == 1:
        x = shapes.reshape(x, [x.shape[0], dims.product(x.shape[1:])])
    scale, bias, centre, variance = (shapes.reshape(value, [x.shape[1]]) for value in call.operands[1:])
    running = []
    if call.get("training_mode"):
        moments = _moments(x, [axis for axis in range(x.rank) if axis != 1])
        old = centre, variance
        centre, variance = (shapes.reshape(moment, [x.shape[1]]) for moment in moments)
        running = [a * kept + cast(b, a.dtype) * (1 - kept) for a, b in zip(old, (centre, variance))]
    scale, bias, centre, variance = (cast(value, x.dtype) for value in (scale, bias, centre, variance))
    result = reductions.batch_norm(x, 1, centre, variance, epsilon, scale, bias)
    return [shapes.reshape(result, call[0].shape), *running]


@TABLE.converts("LpNormalization")
def lp_normalization(call: OnnxCall) -> Value:
    x, order = call[0], call.get("p")
    if order not in (1, 2):
        raise UnsupportedError(f"p must be 1 or 2, not {order}")
    norm = (reductions.l1_norm if order == 1 else reductions.l2_norm)(x, [call.axis(x.rank)])
    return where(norm.equals(0), 0, x / norm)


@TABLE.converts("MeanVarianceNormalization")
def mean_variance_normalization(call: OnnxCall) -> Value:
    @widened
    def normalize(x: Value) -> Value:
        centre, variance = _moments(x, call.axes(1, x.rank) or range(x.rank))
        return (x - centre) / (unary(scalar.SQRT, variance) + call.get("epsilon", 1e-9))

    return normalize(call[0])


@TABLE.converts("LRN")
def local_response_normalization(call: OnnxCall) -> Value:
    return _across_channels(call.ranked(0, 2), *(call.get(name) for name in ("size", "alpha", "beta", "bias")))


@widened
def _across_channels(x: Value, size: int, alpha: float, beta: float, bias: float) -> Value:
    window = windows.Window((size,), (1,), (1,), ((size - 1) // 2,), (size // 2,))
    squares = shapes.reshape(x * x, [*x.shape[:2], dims.product(x.shape[2:])])
    total = shapes.reshape(windows.pool(squares, scalar.ADD, window), x.shape)
    return x / functions.power(bias + alpha / size * total, x.builder.constant(beta, x.dtype))


def _moments(x: Value, axes: Collection[int]) -> tuple[Value, Value]:
    centre = reductions.mean(x, axes)
    centred = x - centre
    return centre, reductions.mean(centred * centred, axes)
