"""Reductions, normalisations and sorts."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from niello.errors import UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import reductions, shapes, sorting
from niello.ir.composites.elementwise import cast, maximum, where
from niello.ir.composites.functions import power
from niello.ir.composites.reductions import reduce
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL
from niello.ir.scalar import ScalarOp
from niello.torch.aten_call import AtenCall, Converter, Table, axis_of

Dims = int | Sequence[int] | None


def _axes(x: Value, dim: Dims) -> list[int]:
    """Naming none means all."""
    named = [dim] if isinstance(dim, int) else dim
    return [axis_of(x, each) for each in named] if named and x.rank else list(range(x.rank))


def _kept(result: Value, axes: Sequence[int], keepdim: bool) -> Value:
    return result if keepdim else shapes.squeeze(result, axes)


def _reducing(function: Callable[[Value, list[int]], Value]) -> Converter:
    def convert(call: AtenCall, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        return _kept(function(call.promoted(x), _axes(x, dim)), _axes(x, dim), keepdim)

    return convert


def _extreme(op: ScalarOp) -> Converter:
    return _reducing(lambda x, axes: reduce(_filled(x, axes), op, axes))


def _filled(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        x.builder.require(x.shape[axis], "!=", 0, "an axis without elements has no largest or smallest")
    return x


def _logical(op: ScalarOp) -> Converter:
    def convert(call: AtenCall, x: Value, dim: Dims = None, keepdim: bool = False) -> Value:
        axes = [] if dim in ([], ()) else _axes(x, dim)
        return _kept(reduce(cast(x, BOOL), op, axes), axes, keepdim)

    return convert


def _position_of(op: ScalarOp) -> Converter:
    def convert(call: AtenCall, x: Value, dim: int | None, keepdim: bool) -> Value:
        x = _filled(x, _axes(x, dim))
        if dim is None or not x.rank:
            position = reductions.arg_extreme(shapes.reshape(x, [dims.product(x.shape)]), op, 0)
            return shapes.reshape(position, (1,) * x.rank if keepdim else ())
        return _kept(reductions.arg_extreme(x, op, axis_of(x, dim)), [axis_of(x, dim)], keepdim)

    return convert


def _with_position(op: ScalarOp) -> Converter:
    return lambda call, *arguments: (_extreme(op)(call, *arguments), _position_of(op)(call, *arguments))


def _scanning(op: ScalarOp) -> Converter:
    return lambda call, x, dim: reductions.scan(call.value(x), op, axis_of(x, dim)) if x.rank else call.value(x)


TABLE = Table(
    {
        **dict.fromkeys(("amax", "max.default"), _extreme(scalar.MAX)),
        **dict.fromkeys(("amin", "min.default"), _extreme(scalar.MIN)),
        "max.dim": _with_position(scalar.MAX),
        "min.dim": _with_position(scalar.MIN),
    },
    sum=_reducing(reductions.by(scalar.ADD)),
    prod=_reducing(reductions.by(scalar.MUL)),
    mean=_reducing(reductions.mean),
    any=_logical(scalar.MAX),
    all=_logical(scalar.MIN),
    argmax=_position_of(scalar.MAX),
    argmin=_position_of(scalar.MIN),
    cumsum=_scanning(scalar.ADD),
    cumprod=_scanning(scalar.MUL),
    _softmax=lambda call, x, dim: reductions.softmax(call.promoted(x), _axes(x, dim)),
    _log_softmax=lambda call, x, dim: reductions.log_softmax(call.promoted(x), _axes(x, dim)),
)


@TABLE.converts("_safe_softmax")
def safe_softmax(call: AtenCall, x: Value, dim: int) -> Value:
    """Zeros where all of a row is masked."""
    x, axes = call.promoted(x), _axes(x, dim)
    return where(reduce(x, scalar.MAX, axes).equals(-math.inf), 0, reductions.softmax(x, axes))


@TABLE.converts("var.correction")
def variance(call: AtenCall, x: Value, dim: Dims) -> Value:
    x, axes, correction = call.promoted(x), _axes(x, dim), call.get("correction")
    count = reductions.size_as(dims.product(x.shape[axis] for axis in axes), x)
    freedom = maximum(count - call.promoted(1 if correction is None else correction), 0)
    return _kept(reductions.sum_of_squares(x - reductions.mean(x, axes), axes) / freedom, axes, call.get("keepdim"))


@TABLE.converts("var_mean.correction")
def variance_and_mean(call: AtenCall, x: Value, dim: Dims) -> tuple[Value, Value]:
    return variance(call, x, dim), _reducing(reductions.mean)(call, x, dim, call.get("keepdim"))


@TABLE.converts("linalg_vector_norm")
def norm(call: AtenCall, x: Value, order: float, dim: Dims, keepdim: bool) -> Value:
    x, axes = call.promoted(x), _axes(x, dim)
    if order in (1, 2):
        result = (reductions.l1_norm if order == 1 else reductions.l2_norm)(x, axes)
    elif order == 0:
        result = reduce(cast(x.differs(0), x.dtype), scalar.ADD, axes)
    elif math.isinf(order):
        result = reduce(abs(_filled(x, axes)), scalar.MAX if order > 0 else scalar.MIN, axes)
    else:
        result = power(reduce(power(abs(x), call.promoted(order)), scalar.ADD, axes), call.promoted(1 / order))
    return _kept(result, axes, keepdim)


def _optional(call: AtenCall, *values: Value | None) -> list[Value | None]:
    return [None if value is None else call.promoted(value) for value in values]


def _statistics(x: Value, axes: Collection[int], epsilon: float, shape: Sequence[Dim] | None = None) -> list[Value]:
    """The mean and the reciprocal of the deviation, which the backward pass reads."""
    return [shapes.reshape(each, shape or each.shape) for each in reductions.moments(x, axes, epsilon)]


@TABLE.converts("native_layer_norm")
def layer_norm(
    call: AtenCall, x: Value, shape: Sequence[Dim], scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    x, axes = call.promoted(x), range(x.rank - len(shape), x.rank)
    return [reductions.normalize(x, axes, epsilon, *_optional(call, scale, bias)), *_statistics(x, axes, epsilon)]


@TABLE.converts("native_group_norm")
def group_norm(
    call: AtenCall, x: Value, scale: Value | None, bias: Value | None, *sizes_and_epsilon: Any
) -> list[Value]:
    batch, channels, pixels, groups, epsilon = sizes_and_epsilon
    grouped = shapes.reshape(call.promoted(x), [batch, groups, channels // groups * pixels])
    result = shapes.reshape(reductions.normalize(grouped, [2], epsilon), x.shape)
    result = result if scale is None else result * shapes.along(call.promoted(scale), 1, x.rank)
    result = result if bias is None else result + shapes.along(call.promoted(bias), 1, x.rank)
    return [result, *_statistics(grouped, [2], epsilon, [batch, groups])]


@TABLE.converts("_native_batch_norm_legit_no_training")
def batch_norm(
    call: AtenCall, x: Value, scale: Value | None, bias: Value | None, mean: Value, spread: Value
) -> tuple[Value, None, None]:
    call.disregard("momentum")
    x, mean, spread = map(call.promoted, (x, mean, spread))
    return reductions.folded_batch_norm(x, 1, mean, spread, call.get("eps"), *_optional(call, scale, bias)), None, None


@TABLE.converts("_native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    call: AtenCall, x: Value, scale: Value | None, bias: Value | None, training: bool
) -> list[Value]:
    if not training:
        raise UnsupportedError("outside training it needs running statistics")
    call.disregard("momentum")
    spread = [None if vector is None else shapes.along(vector, 1, x.rank) for vector in _optional(call, scale, bias)]
    x, axes, epsilon = call.promoted(x), [0, *range(2, x.rank)], call.get("eps")
    return [reductions.normalize(x, axes, epsilon, *spread), *_statistics(x, axes, epsilon, x.shape[1:2])]


@TABLE.converts("_weight_norm_interface_backward")
def weight_norm_backward(
    call: AtenCall, gradient: Value, direction: Value, length: Value, norms: Value, dim: int
) -> list[Value]:
    gradient, direction, length, norms = map(call.promoted, (gradient, direction, length, norms))
    of_length = reduce(gradient * direction, scalar.ADD, set(range(direction.rank)) - {axis_of(direction, dim)}) / norms
    return [(gradient - direction * (of_length / norms)) * (length / norms), of_length]


@TABLE.converts("sort.default", "sort.stable")
def sort(call: AtenCall, x: Value, dim: int = -1, descending: bool = False) -> list[Value]:
    call.disregard("stable")  # It always is.
    return top(call, x, None, call.get("dim", dim), call.get("descending", descending))


@TABLE.converts("topk")
def top(call: AtenCall, x: Value, count: Dim | None, dim: int, largest: bool) -> list[Value]:
    if not x.rank:
        raise UnsupportedError("sorting needs an axis")
    call.disregard("sorted")  # It always is.
    axis = axis_of(x, dim)
    return sorting.top_k(x, x.shape[axis] if count is None else count, axis, largest, nan_is_largest=True)
