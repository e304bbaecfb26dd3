"""`GroupQueryAttention`, and its cache. Each row of the batch has a length of its own, which arrives as data."""

from __future__ import annotations

import math
from typing import NamedTuple

from niello.errors import DataTypeError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import activations, attention, indexing, reductions, shapes
from niello.ir.composites.elementwise import cast, minimum, where
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, INT32, INT64, is_float
from niello.ir.primitives import Spare
from niello.onnx.fused.attention import angles_at, join_heads, rotate, scaled_scores, split_heads
from niello.onnx.fused.layers import biased
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall
from niello.onnx.sizes import as_count

_WIDEST_WINDOW = 2**31 - 1

TABLE = FusedTable()


class _Progress(NamedTuple):
    """How far the rows have come, which is the same for every layer. Tensors are [batch, 1, positions, 1]."""

    total: Dim  # The longest row's positions, with the new ones.
    is_first: Value  # Whether this is the first prompt.
    last: Value  # Each row's last position that is not padding.
    positions: Value  # Of the new tokens.
    gaps: Value  # Those between a shorter row's new tokens and `total`. Where there are fewer, its first stands in.


def _progress(last: Value, total: Value, batch: Dim, length: Dim) -> _Progress:
    builder, count = last.builder, as_count(shapes.reshape(cast(total, INT64), ()))
    last, is_first = (
        shapes.reshape(cast(last, INT64), [batch, 1, 1, 1]),
        builder.sizes(count).equals(builder.sizes(length)),
    )
    # A first prompt starts at 0 and may be padded. Later tokens end at their row's last position.
    end = where(is_first, builder.sizes(length), last + 1)
    start = end - builder.sizes(length)
    widest = as_count(shapes.reshape(reductions.reduce(builder.sizes(count) - end, scalar.MAX, range(4)), ()))
    gaps = end + builder.iota([1, 1, dims.minimum(widest, count), 1], 2)
    positions = start + builder.iota([1, 1, length, 1], 2)
    return _Progress(count, is_first, last, positions, where(gaps < builder.sizes(count), gaps, start))


@TABLE.converts(
    "GroupQueryAttention",
    num_heads=0,
    kv_num_heads=0,
    scale=0.0,
    softcap=0.0,
    local_window_size=-1,
    do_rotary=0,
    rotary_interleaved=0,
    causal=1,
    smooth_softmax=-1,
    qk_output=0,
    sliding_window_cache=0,
    k_quant_type="NONE",
    v_quant_type="NONE",
    kv_cache_bit_width=0,
)
def group_query_attention(call: OnnxCall) -> list[Value]:
    heads, shared, dtype = call.positive("num_heads"), call.positive("kv_num_heads"), call[0].dtype
    call.disregard("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")  # They are for the inputs 14 and 15.
    if heads % shared:
        raise ShapeError(f"{heads} heads cannot share {shared} keys evenly")
    if not is_float(dtype):
        raise DataTypeError(f"its queries must be floats, not {dtype}")
    if call.optional(1) is None:
        parts = shapes.split(split_heads(call[0], heads + 2 * shared), 1, [heads, shared, shared])
    else:
        parts = [split_heads(call[k], count) for k, count in enumerate([heads, shared, shared])]
    query, keys, values = (cast(x, FLOAT32) for x in parts)
    progress = call.builder.once(_progress, call[5], call[6], query.shape[0], query.shape[2])
    # A layer that reads another's cache brings no keys and values of its own.
    is_borrowing = not call.builder.decide(keys.shape[2], "==", query.shape[2])
    if is_borrowing:
        call.builder.require(keys.shape[2], "==", 0, f"{keys.shape[2]} keys do not fit {query.shape[2]} queries")
    if call.get("do_rotary"):
        positions = _rotary_positions(call.optional(9), progress)
        cosines, sines = (cast(angles_at(call.ranked(k, 2, 2), positions), FLOAT32) for k in (7, 8))
        query = rotate(query, cosines, sines, call.get("rotary_interleaved"))
        keys = keys if is_borrowing else rotate(keys, cosines, sines, call.get("rotary_interleaved"))
    else:
        call.disregard(7, 8, 9, "rotary_interleaved")
    pairs = [
        (_past(call, k, new, progress.total), new) for k, new in [(3, cast(keys, dtype)), (4, cast(values, dtype))]
    ]
    presents = [past if is_borrowing else _present(past, new, progress) for past, new in pairs]
    keys, values = (
        shapes.repeat(cast(shapes.narrow(x, 2, 0, progress.total), FLOAT32), 1, heads // shared) for x in presents
    )
    return [cast(join_heads(_attend(call, query, keys, values, progress)), dtype), *presents]


def _rotary_positions(given: Value | None, progress: _Progress) -> Value:
    """Of those that are given for a first prompt, only the very first counts."""
    if given is None:
        return progress.positions
    given = shapes.reshape(cast(given, INT64), progress.positions.shape)
    flat = shapes.reshape(given, [dims.product(given.shape)])
    first = indexing.take(flat, given.builder.broadcast(given.builder.constant(0, INT64), given.shape), 0)
    return where(progress.is_first, first + progress.positions, given)


def _past(call: OnnxCall, position: int, new: Value, total: Dim) -> Value:
    past = shapes.narrow(new, 2, 0, 0) if call.optional(position) is None else call.ranked(position, 4, 4)
    held = past.shape[2] + new.shape[2]
    call.builder.require(total, "<=", held, f"total_sequence_length is {total}, but there are only {held} positions")
    problem = f"a past of shape {list(past.shape)} does not fit new heads of shape {list(new.shape)}"
    return call.builder.conform(past, shapes.replaced(new.shape, 2, past.shape[2]), problem)


def _present(past: Value, new: Value, progress: _Progress) -> Value:
    """The past with room for `total` positions, in which each row has its new tokens and then zeros."""
    builder, count = past.builder, progress.total
    kept, room = dims.minimum(past.shape[2], count), dims.maximum(past.shape[2], count)
    spare = builder.apply(Spare(new.dtype, shapes.replaced(new.shape, 2, room - kept)))
    cache = shapes.concat([shapes.narrow(past, 2, 0, kept), spare], 2)
    # A hidden value still meets its weight of 0, so it must be finite.
    gaps = builder.broadcast(progress.gaps, shapes.replaced(new.shape, 2, progress.gaps.shape[2]))
    zeros = builder.broadcast(builder.constant(0, new.dtype), gaps.shape)
    return indexing.place(indexing.scatter_elements(cache, gaps, zeros, 2, from_end=False), progress.positions, new, 2)


def _attend(call: OnnxCall, query: Value, keys: Value, values: Value, progress: _Progress) -> Value:
    scores = scaled_scores(call, query, keys)
    if (cap := call.get("softcap")) > 0:
        scores = activations.tanh(scores / cap) * cap
    if call.optional(10) is not None:
        bias = call.ranked(10, 4, 4)
        call.builder.require(progress.total, "<=", bias.shape[3], f"a bias of {list(bias.shape)} has too few keys")
        scores = biased(scores, cast(shapes.narrow(bias, 3, 0, progress.total), FLOAT32))
    is_causal = call.choice("causal", {0: False, 1: True})
    latest = minimum(progress.positions, progress.last) if is_causal else progress.last
    window = min(call.get("local_window_size"), _WIDEST_WINDOW) if is_causal else -1
    earliest = None if window < 0 else progress.positions + 1 - window
    seen = cast(call.builder.iota([1, 1, 1, progress.total], 3), INT32)
    is_visible = seen <= cast(latest, INT32)
    if earliest is not None:
        is_visible = is_visible & (seen >= cast(minimum(earliest, latest), INT32))
    scores = where(is_visible, scores, -math.inf)
    sinks = call.optional(11)
    if call.get("smooth_softmax") == 1 or sinks is not None:  # One more key, whose value is 0.
        sinks = call.builder.constant([0], FLOAT32) if sinks is None else cast(sinks, FLOAT32)
        column = call.builder.broadcast(shapes.along(sinks, 1, 4), (*scores.shape[:3], 1))
        scores, values = shapes.concat([scores, column], 3), shapes.pad(values, [0] * 4, [0, 0, 1, 0])
    mixed = attention.mix(scores, values)
    return mixed if earliest is None else where(earliest <= latest, mixed, 0)  # Padding may see no key at all.
