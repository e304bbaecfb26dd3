"""Attention in its three spellings, and rotary embeddings. Inside, tensors are [batch, heads, positions, size]."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from niello.errors import FormatError, ShapeError, UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import activations, attention, indexing, products, reductions, shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.quantization import dequantize
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.onnx.fused.layers import biased
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall
from niello.onnx.sizes import as_count

TABLE = FusedTable()

_MASKING: dict[str, Any] = {"num_heads": 0, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
_PACKED: dict[str, Any] = _MASKING | {"do_rotary": 0, "past_present_share_buffer": 0}


@TABLE.converts("Attention", qkv_hidden_sizes=(), rotary_embedding_dim=0, **_PACKED)
def packed_attention(call: OnnxCall) -> list[Value]:
    call.disregard("rotary_embedding_dim")  # It is for do_rotary.
    projected = biased(products.matmul(call.ranked(0, 3, 3), call.ranked(1, 2, 2)), call.optional(2))
    return _attend_packed(call, projected, call.optional(3), call.optional(4), call.optional(5))


@TABLE.converts("QAttention", **_PACKED)
def quantized_attention(call: OnnxCall) -> list[Value]:
    x = dequantize(call.ranked(0, 3, 3), call[3], call.optional(6))
    projected = biased(products.matmul(x, dequantize(call.ranked(1, 2, 2), call[4], call.optional(7))), call[2])
    return _attend_packed(call, projected, call.optional(5), call.optional(8), None)


def _attend_packed(
    call: OnnxCall, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> list[Value]:
    widths = call.get("qkv_hidden_sizes") or [projected.shape[2] // 3] * 3
    if len(widths) != 3:
        raise FormatError(f"qkv_hidden_sizes must have 3 entries, not {len(widths)}")
    query, keys, values = (_split_heads(x, call.positive("num_heads")) for x in shapes.split(projected, 2, widths))
    if past is None:
        result = _attend_masked(call, query, keys, values, mask, bias)
        return [result, shapes.stack([keys, values], 0)] if call.wants(1) else [result]
    if past.rank != 5:
        raise ShapeError(f"the past has shape {list(past.shape)}, but its rank must be 5")
    present = shapes.concat([past, shapes.stack([keys, values], 0)], 3)
    keys, values = shapes.unstack(present, 2)
    return [_attend_masked(call, query, keys, values, mask, bias), present]


@TABLE.converts("MultiHeadAttention", **_MASKING)
def multi_head_attention(call: OnnxCall) -> list[Value]:
    if call.optional(1) is None or call.optional(2) is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    parts = [call.ranked(0, 3, 3), call.ranked(1, 3, 4), call.ranked(2, 3, 4)]
    biases: Sequence[Value | None] = [None] * 3
    if call.optional(3) is not None:
        width, bias = parts[0].shape[2], call.ranked(3, 1, 1)
        biases = shapes.split(bias, 0, [width, width, bias.shape[0] - 2 * width])
    # Keys and values that come split into heads are from a cache, and have their bias already.
    query, keys, values = (
        x if x.rank == 4 else _split_heads(biased(x, b), call.positive("num_heads")) for x, b in zip(parts, biases)
    )
    if call.optional(6) is not None:
        keys, values = shapes.concat([call[6], keys], 2), shapes.concat([call[7], values], 2)
    return [_attend_masked(call, query, keys, values, call.optional(4), call.optional(5)), keys, values]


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
    builder, heads, shared = call.builder, call.positive("num_heads"), call.positive("kv_num_heads")
    call.disregard("qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")  # They are for the inputs 14 and 15.
    if heads % shared:
        raise ShapeError(f"{heads} heads cannot share {shared} keys evenly")
    if call.optional(1) is None:
        query, keys, values = shapes.split(_split_heads(call[0], heads + 2 * shared), 1, [heads, shared, shared])
    else:
        query, keys, values = (_split_heads(call[k], count) for k, count in enumerate([heads, shared, shared]))
    batch, _, length, _ = query.shape
    total = shapes.reshape(cast(call[6], INT64), ())
    last = shapes.reshape(cast(call[5], INT64), [batch, 1, 1, 1])
    # A first prompt starts at 0 and may be padded. Later tokens end at their row's last position.
    start = where(total.equals(builder.sizes(length)), 0, last + 1 - builder.sizes(length))
    positions = start + builder.iota([1, 1, length, 1], 2)
    if call.get("do_rotary"):
        cosines, sines = (_angles(call.ranked(k, 2, 2), positions) for k in (7, 8))
        query, keys = (_rotate(x, cosines, sines, call.get("rotary_interleaved")) for x in (query, keys))
    else:
        call.disregard(7, 8, "rotary_interleaved")
    pasts = [
        shapes.narrow(new, 2, 0, 0) if call.optional(k) is None else call.ranked(k, 4, 4)
        for k, new in [(3, keys), (4, values)]
    ]
    count = as_count(total)
    presents = _presents(pasts, [keys, values], start, positions, count)
    keys, values = (shapes.narrow(x, 2, 0, count) for x in presents)
    scores = _scores(call, query, shapes.repeat(keys, 1, heads // shared))
    if cap := call.get("softcap"):
        scores = activations.tanh(scores / cap) * cap
    scores = where(_visible(call, builder.iota([1, 1, 1, keys.shape[2]], 3), positions, last), scores, -math.inf)
    mixed = _mix(scores, shapes.repeat(values, 1, heads // shared), is_smooth=call.get("smooth_softmax") == 1)
    return [mixed, *presents]


def _presents(pasts: Sequence[Value], news: Sequence[Value], start: Value, positions: Value, count: Dim) -> list[Value]:
    """The caches, with room for `count` positions. From its `start` on, a row has what is new, and then zeros.

    What is right already is spelled as the front of the past, so that a resident cache gets nothing but the new.
    """
    builder, room = start.builder, pasts[0].shape[2]
    earliest = _least(start, room)
    problem = f"the past keys have shape {list(pasts[0].shape)}, but the past values {list(pasts[1].shape)}"
    pasts = [builder.conform(past, pasts[0].shape, problem) for past in pasts]
    unused = [shapes.narrow(past, 2, earliest, room - earliest) for past in pasts]
    at = builder.iota(unused[0].shape, 2) + builder.sizes(earliest)
    is_right = (at < start) | (unused[0].equals(0) & unused[1].equals(0))
    kept = _least(where(is_right, builder.sizes(room), at), room)

    def present(past: Value, new: Value) -> Value:
        rest = shapes.narrow(past, 2, kept, room - kept)
        rest = where(builder.iota(rest.shape, 2) + builder.sizes(kept) < start, rest, 0)
        rest = shapes.pad(rest, [0] * 4, [0, 0, dims.maximum(count - room, 0), 0])
        cleared = shapes.concat([shapes.narrow(past, 2, 0, kept), rest], 2)
        return indexing.scatter_elements(cleared, builder.broadcast(positions, new.shape), new, 2)

    return list(map(present, pasts, news))


def _least(positions: Value, most: Dim) -> Dim:
    builder, least = positions.builder, reductions.reduce(positions, scalar.MIN, range(positions.rank))
    # Bounded twice: the least of nothing is too large for a size, and only a Dim's bound is known to proofs.
    return dims.minimum(as_count(builder.map(scalar.MIN, shapes.reshape(least, ()), builder.sizes(most))), most)


def _visible(call: OnnxCall, seen: Value, positions: Value, last: Value) -> Value:
    """Whether the queries at `positions` may see the keys at `seen`, in rows that end at `last`."""
    if not call.choice("causal", {0: False, 1: True}):
        return seen <= last
    window = call.get("local_window_size")
    return seen <= positions if window < 0 else (seen <= positions) & (seen > positions - window)


@TABLE.converts("RotaryEmbedding", interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0, is_packed_batching=0)
def rotary_embedding(call: OnnxCall) -> Value:
    x, given, half = call.ranked(0, 3, 4), cast(call.ranked(1, 0, 2), INT64), call.ranked(2, 2, 2).shape[1]
    heads = call.get("num_heads")  # An input of rank 4 shows them itself.
    if x.rank == 3:
        x = _split_heads(x, heads or call.fixed(dims.floor_div(x.shape[2], 2 * half)))
    if given.rank == 2:
        positions = shapes.unsqueeze(given, [1, 3])
    else:
        positions = shapes.reshape(given, ()) + call.builder.iota([1, 1, x.shape[2], 1], 2)
    turned = call.get("rotary_embedding_dim") // 2 or half
    cosines, sines = (_angles(shapes.narrow(call.ranked(k, 2, 2), 1, 0, turned), positions) for k in (2, 3))
    rotated = _rotate(x, cosines, sines, call.get("interleaved"))
    return rotated if call[0].rank == 4 else _join_heads(rotated)


def _split_heads(x: Value, heads: int) -> Value:
    if x.rank != 3:
        raise ShapeError(f"only [batch, positions, width] can be split into heads, not {list(x.shape)}")
    return shapes.transpose(shapes.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), [0, 2, 1, 3])


def _join_heads(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return shapes.reshape(shapes.transpose(x, [0, 2, 1, 3]), [batch, length, heads * size])


def _scores(call: OnnxCall, query: Value, keys: Value) -> Value:
    scale: float = call.get("scale") or max(call.fixed(query.shape[3]), 1) ** -0.5
    return attention.scores(query, keys, scale)


def _mix(scores: Value, values: Value, is_smooth: bool = False) -> Value:
    if is_smooth:  # One more key, whose score and value are 0.
        scores, values = shapes.pad(scores, [0] * 4, [0, 0, 0, 1]), shapes.pad(values, [0] * 4, [0, 0, 1, 0])
    return _join_heads(attention.mix(scores, values))


def _attend_masked(
    call: OnnxCall, query: Value, keys: Value, values: Value, mask: Value | None, bias: Value | None
) -> Value:
    """`mask` is each row's length, or is not zero at the keys that a row, or each of its queries, may see."""
    builder, scores = call.builder, biased(_scores(call, query, keys), bias)
    batch, _, length, total = scores.shape
    seen, penalty = builder.iota([1, 1, 1, total], 3), call.get("mask_filter_value")
    if mask is not None:
        if not 1 <= mask.rank <= 3 or (mask.rank == 1 and not builder.decide(mask.shape[0], "==", batch)):
            raise UnsupportedError(f"a mask of shape {list(mask.shape)} is not supported")
        spread = shapes.unsqueeze(cast(mask, INT64), range(1, 5 - mask.rank))
        visible = builder.broadcast(seen < spread if mask.rank == 1 else spread > 0, scores.shape)
        scores = where(visible, scores, scores + penalty)
    if call.get("unidirectional"):
        scores = attention.causal(scores, (length, total), total - length)
    return _mix(scores, values)


def _angles(table: Value, positions: Value) -> Value:
    return indexing.take(table, shapes.squeeze(positions, [3]), 0)


def _rotate(x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Turn as many pairs at the front of each head as there are angles."""
    half = cosines.shape[3]
    front, rest = shapes.split(x, 3, [2 * half, x.shape[3] - 2 * half])
    return shapes.concat([attention.rotate(front, cosines, sines, interleaved), rest], 3)
