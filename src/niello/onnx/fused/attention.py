"""Attention in two of its spellings, and rotary embeddings. Inside, tensors are [batch, heads, positions, size]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from niello.errors import FormatError, ShapeError, UnsupportedError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import attention, indexing, products, shapes
from niello.ir.composites.elementwise import cast, where, wide, widened
from niello.ir.composites.quantization import dequantize
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.onnx.fused.layers import biased
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall

TABLE = FusedTable()

_MASKING: dict[str, Any] = {"num_heads": 0, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
_PACKED: dict[str, Any] = _MASKING | {"do_rotary": 0, "past_present_share_buffer": 0}


@TABLE.converts("Attention", qkv_hidden_sizes=(), rotary_embedding_dim=0, **_PACKED)
def packed_attention(call: OnnxCall) -> list[Value]:
    call.disregard("rotary_embedding_dim")  # It is for do_rotary.
    projected = products.gemm(call.ranked(0, 3, 3), call.ranked(1, 2, 2), call.optional(2))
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
    query, keys, values = (split_heads(x, call.positive("num_heads")) for x in shapes.split(projected, 2, widths))
    if past is None:
        result = _attend_masked(call, query, keys, values, 0, mask, bias)
        return [result, shapes.stack([keys, values], 0)] if call.wants(1) else [result]
    if past.rank != 5:
        raise ShapeError(f"the past has shape {list(past.shape)}, but its rank must be 5")
    present = shapes.concat([past, shapes.stack([keys, values], 0)], 3)
    keys, values = shapes.unstack(present, 2)
    return [_attend_masked(call, query, keys, values, past.shape[3], mask, bias), present]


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
        x if x.rank == 4 else split_heads(biased(x, b), call.positive("num_heads")) for x, b in zip(parts, biases)
    )
    earlier: Dim = 0
    if call.optional(6) is not None:
        keys, values = shapes.concat([call[6], keys], 2), shapes.concat([call[7], values], 2)
        earlier = call[6].shape[2]
    return [_attend_masked(call, query, keys, values, earlier, call.optional(4), call.optional(5)), keys, values]


@TABLE.converts("RotaryEmbedding", interleaved=0, num_heads=0, rotary_embedding_dim=0, scale=1.0, is_packed_batching=0)
def rotary_embedding(call: OnnxCall) -> Value:
    x, given, half = call.ranked(0, 3, 4), cast(call.ranked(1, 0, 2), INT64), call.ranked(2, 2, 2).shape[1]
    heads = call.get("num_heads")  # An input of rank 4 shows them itself.
    if x.rank == 3:
        x = split_heads(x, heads or call.fixed(dims.floor_div(x.shape[2], 2 * half)))
    if given.rank == 2:
        problem = f"position_ids of {list(given.shape)} do not fit {x.shape[2]} positions"
        positions = shapes.unsqueeze(call.builder.conform(given, (given.shape[0], x.shape[2]), problem), [1, 3])
    else:
        positions = shapes.reshape(given, ()) + call.builder.iota([1, 1, x.shape[2], 1], 2)
    turned = call.get("rotary_embedding_dim") // 2 or half
    cosines, sines = (angles_at(_in_rows_of(turned, call.ranked(k, 2, 2)), positions) for k in (2, 3))
    rotated = rotate(x, cosines, sines, call.get("interleaved"))
    return rotated if call[0].rank == 4 else join_heads(rotated)


def _in_rows_of(length: Dim, table: Value) -> Value:
    """ONNX Runtime reads a table's rows as if they had no more angles than it turns."""
    rows, declared = table.shape
    if table.builder.decide(declared, "==", length):
        return table
    table.builder.require(length, "<=", declared, f"a table of {list(table.shape)} has fewer than {length} angles")
    return shapes.reshape(shapes.narrow(shapes.reshape(table, [rows * declared]), 0, 0, rows * length), [rows, length])


def split_heads(x: Value, heads: int) -> Value:
    if x.rank != 3:
        raise ShapeError(f"only [batch, positions, width] can be split into heads, not {list(x.shape)}")
    return shapes.transpose(shapes.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), [0, 2, 1, 3])


def join_heads(x: Value) -> Value:
    batch, heads, length, size = x.shape
    return shapes.reshape(shapes.transpose(x, [0, 2, 1, 3]), [batch, length, heads * size])


def scaled_scores(call: OnnxCall, query: Value, keys: Value) -> Value:
    scale: float = call.get("scale") or max(call.fixed(query.shape[3]), 1) ** -0.5
    return attention.scores(query, keys, scale)


def _attend_masked(
    call: OnnxCall, query: Value, keys: Value, values: Value, earlier: Dim, mask: Value | None, bias: Value | None
) -> Value:
    """So many of the keys are from `earlier` calls. Scores are float32, in which the mask's penalty is finite."""
    builder, penalty = call.builder, call.get("mask_filter_value")
    scores = biased(scaled_scores(call, wide(query), wide(keys)), None if bias is None else wide(bias))
    batch, _, length, total = scores.shape
    if mask is not None:
        scores = where(builder.broadcast(_visible(mask, batch, total), scores.shape), scores, scores + penalty)
    if call.get("unidirectional"):
        causal = attention.causal(scores, (length, total), earlier)
        is_last = builder.iota([length, 1]).equals(builder.sizes(length - 1))  # It sees all keys, however many are new.
        scores = causal if builder.decide(earlier + length, "==", total) else where(is_last, scores, causal)
    return cast(join_heads(attention.mix(scores, wide(values))), query.dtype)


def _visible(mask: Value, batch: Dim, total: Dim) -> Value:
    """`mask` is positive at the keys that a row or a query may see. A vector has the rows' ends, then any starts."""
    builder, mask = mask.builder, cast(mask, INT64)
    if mask.rank in (2, 3):
        return shapes.unsqueeze(mask, range(1, 5 - mask.rank)) > 0
    seen = builder.iota([1, 1, 1, total], 3)
    if mask.rank == 1 and builder.decide(mask.shape[0], "==", batch):
        return seen < shapes.along(mask, 0, 4)
    if mask.rank == 1 and builder.decide(mask.shape[0], "==", 2 * batch):
        ends, starts = (shapes.along(x, 0, 4) for x in shapes.split(mask, 0, [batch, batch]))
        return (starts <= seen) & (seen < ends)
    raise UnsupportedError(f"a mask of shape {list(mask.shape)} is not supported")


def angles_at(table: Value, positions: Value) -> Value:
    return indexing.take(table, shapes.squeeze(positions, [3]), 0)


@widened
def rotate(x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Turn as many pairs at the front of each head as there are angles."""
    half = cosines.shape[3]
    front, rest = shapes.split(x, 3, [2 * half, x.shape[3] - 2 * half])
    return shapes.concat([attention.rotate(front, cosines, sines, interleaved), rest], 3)
