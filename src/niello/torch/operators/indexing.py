"""Gathers and scatters. Only subscripts count from the end; elsewhere a negative index is an error."""

from __future__ import annotations

from collections.abc import Sequence

from niello.errors import UnsupportedError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, shapes
from niello.ir.composites.elementwise import cast, maximum, where
from niello.ir.composites.functions import floored_remainder
from niello.ir.dtypes import BOOL, FLOAT32, HALF_FLOATS, INT64
from niello.ir.primitives import Broadcast, Gather, Scatter
from niello.ir.scalar import ScalarOp
from niello.torch.aten_call import AtenCall, Operand, Table, axis_of

_REDUCTIONS = {"sum": scalar.ADD, "mean": scalar.ADD, "prod": scalar.MUL, "amax": scalar.MAX, "amin": scalar.MIN}

TABLE = Table(nonzero=lambda call, x: shapes.transpose(_where_set(call, x), [1, 0]))


@TABLE.converts("embedding")
def embedding(call: AtenCall, table: Value, index: Value) -> Value:
    call.disregard("padding_idx", "scale_grad_by_freq", "sparse")  # These are for gradients.
    return indexing.take(table, cast(index, INT64), 0)


def _with_an_axis(x: Value) -> Value:
    return x if x.rank else shapes.reshape(x, [1])


@TABLE.converts("index_select")
def index_select(call: AtenCall, x: Value, dim: int, index: Value) -> Value:
    taken = indexing.take(_with_an_axis(x), cast(_with_an_axis(index), INT64), axis_of(x, dim))
    return taken if x.rank else shapes.reshape(taken, ())


@TABLE.converts("gather")
def gather(call: AtenCall, x: Value, dim: int, index: Value) -> Value:
    call.disregard("sparse_grad")
    taken = indexing.gather_elements(_with_an_axis(x), _with_an_axis(index), axis_of(x, dim), from_end=False)
    return shapes.reshape(taken, index.shape)


@TABLE.converts("scatter.src", "scatter.value")
def scatter(
    call: AtenCall, base: Value, dim: int, index: Value, source: Operand, combine: ScalarOp | None = None
) -> Value:
    index = _with_an_axis(index)
    if 0 in index.shape:
        return base
    updates = call.value(call.fitting(source), base.dtype)
    if not updates.rank:
        updates = call.builder.broadcast(updates, index.shape)
    for axis, extent in enumerate(index.shape):  # The source may be larger than the index.
        call.builder.require(extent, "<=", updates.shape[axis], "the index is larger than the source")
        updates = shapes.narrow(updates, axis, 0, extent)
    if base.dtype == BOOL and combine:
        combine = {scalar.ADD: scalar.MAX, scalar.MUL: scalar.MIN}.get(combine, combine)
    if combine and base.dtype in HALF_FLOATS and base.node not in call.updated:  # Or each step would round.
        base, updates = cast(base, FLOAT32), cast(updates, FLOAT32)
    scattered = indexing.scatter_elements(_with_an_axis(base), index, updates, axis_of(base, dim), combine, False)
    return shapes.reshape(scattered, base.shape)


@TABLE.converts("scatter_add")
def scatter_add(call: AtenCall, base: Value, dim: int, index: Value, source: Value) -> Value:
    return scatter(call, base, dim, index, source, scalar.ADD)


@TABLE.converts("scatter_reduce.two")
def scatter_reduce(call: AtenCall, base: Value, dim: int, index: Value, source: Value, reduction: str) -> Value:
    op, includes_base = _REDUCTIONS[reduction], call.get("include_self")
    start = base if includes_base else call.filled(base.shape, op.start(base.dtype))
    result = scatter(call, start, dim, index, source, op)
    if includes_base and reduction != "mean":
        return result
    counts = _arrivals(call, base, axis_of(base, dim), index)
    if reduction == "mean":
        divisor = cast(counts + 1 if includes_base else maximum(counts, 1), result.dtype)
        result = (result if dtypes.is_float(base.dtype) else result - floored_remainder(result, divisor)) / divisor
    return result if includes_base else where(counts > 0, result, cast(base, result.dtype))


def _arrivals(call: AtenCall, base: Value, axis: int, index: Value) -> Value:
    """How many updates reach each element. Along an axis where the index only repeats, one count serves for all."""
    builder, shape = call.builder, base.shape
    if isinstance(index.node.op, Broadcast) and index.rank == base.rank:
        source = Value(builder, index.node.inputs[0])
        same = [other != axis and source.shape[other] == 1 and index.shape[other] == n for other, n in enumerate(shape)]
        shape = tuple(1 if repeats else extent for repeats, extent in zip(same, shape))
        index = builder.broadcast(source, tuple(1 if repeats else n for repeats, n in zip(same, index.shape)))
    return scatter(call, builder.broadcast(builder.constant(0, INT64), shape), axis, index, 1, scalar.ADD)


@TABLE.converts("index_add")
def index_add(call: AtenCall, base: Value, dim: int, index: Value, source: Value) -> Value:
    if (alpha := call.get("alpha")) != 1:
        source = source * call.value(call.fitting(alpha))
    return _scatter_slices(call, base, dim, index, source, scalar.ADD)


@TABLE.converts("index_copy.default")
def index_copy(call: AtenCall, base: Value, dim: int, index: Value, source: Value) -> Value:
    return _scatter_slices(call, base, dim, index, source, None)


def _scatter_slices(
    call: AtenCall, base: Value, dim: int, index: Value, source: Value, combine: ScalarOp | None
) -> Value:
    source = _with_an_axis(source)
    spread = call.builder.broadcast(shapes.along(index, axis_of(base, dim), source.rank), source.shape)
    return scatter(call, base, dim, spread, source, combine)


def _where_set(call: AtenCall, mask: Value) -> Value:
    if not mask.rank:
        raise UnsupportedError("a mask needs an axis")
    if mask not in call.selections:
        call.selections[mask] = indexing.nonzero(mask)
    return call.selections[mask]


def _is_mask(subscript: Value) -> bool:
    return subscript.dtype.kind in "bu"


def _subscripted(call: AtenCall, x: Value, subscripts: Sequence[Value | None]) -> list[Value]:
    """For each axis of `x`, the positions that `x[subscripts]` reads, by NumPy's rules."""
    builder = call.builder
    given: list[Value | None] = []
    for subscript in subscripts:
        if subscript is None:
            given.append(None)
        elif _is_mask(subscript):
            given += shapes.unstack(_where_set(call, subscript), subscript.rank)
        else:
            given.append(indexing.from_start(subscript, x.shape[len(given)]))
    looked_up = {axis: positions for axis, positions in enumerate(given) if positions is not None}
    block = builder.broadcast_shapes(*(positions.shape for positions in looked_up.values()))
    # The block of looked-up positions takes the place of their axes if those are adjacent, and otherwise goes first.
    at = min(looked_up) if max(looked_up) - min(looked_up) == len(looked_up) - 1 else 0
    others = [axis for axis in range(x.rank) if axis not in looked_up]
    shape = (*(x.shape[axis] for axis in others[:at]), *block, *(x.shape[axis] for axis in others[at:]))
    index = {axis: builder.iota(shape, k if k < at else k + len(block)) for k, axis in enumerate(others)}
    for axis, positions in looked_up.items():
        index[axis] = builder.broadcast(shapes.reshape(positions, positions.shape + (1,) * len(others[at:])), shape)
    return [index[axis] for axis in range(x.rank)]


@TABLE.converts("index.Tensor", "_unsafe_index.Tensor")
def subscript(call: AtenCall, x: Value, subscripts: Sequence[Value | None]) -> Value:
    return x.then(Gather(), *_subscripted(call, x, subscripts))


@TABLE.converts("index_put", "_unsafe_index_put")
def assign(call: AtenCall, x: Value, subscripts: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values, combine = call.value(values), scalar.MAX if x.dtype == BOOL else scalar.ADD
    mask = subscripts[0]
    if (
        len(subscripts) == 1
        and mask is not None
        and _is_mask(mask)
        and not accumulate
        and dims.product(values.shape) == 1
    ):
        mask = shapes.reshape(cast(mask, BOOL), mask.shape + (1,) * (x.rank - mask.rank))
        return where(mask, shapes.reshape(values, ()), x)
    index = _subscripted(call, x, subscripts)
    values = shapes.squeeze(values, range(values.rank - index[0].rank))
    return x.then(Scatter(combine if accumulate else None), call.builder.broadcast(values, index[0].shape), *index)
