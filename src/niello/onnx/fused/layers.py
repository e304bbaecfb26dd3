"""Activations, normalisations and products with their neighbours folded in."""

from __future__ import annotations

from niello.errors import UnsupportedError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import elementwise, indexing, products, reductions, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import INT32
from niello.onnx.call import Call
from niello.onnx.fused.table import FusedTable

TABLE = FusedTable()


def biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + x.builder.broadcast(bias, x.shape)


@TABLE.converts("Gelu", inputs=1)
@TABLE.converts("BiasGelu", inputs=2)
def gelu(call: Call) -> Value:
    return elementwise.gelu(biased(call[0], call.optional(1)))


@TABLE.converts("FastGelu", inputs=2)
def fast_gelu(call: Call) -> Value:
    return elementwise.gelu_tanh(biased(call[0], call.optional(1)))


@TABLE.converts("QuickGelu", inputs=1, alpha=1.702)
def quick_gelu(call: Call) -> Value:
    return call[0] * elementwise.sigmoid(call[0] * float(call.get("alpha")))


@TABLE.converts("FusedMatMul", inputs=2, alpha=1.0, transA=0, transB=0)
def fused_matmul(call: Call) -> Value:
    a, b = (
        shapes.move_axis(x, x.rank - 1, x.rank - 2) if call.get(flag) and x.rank > 1 else x
        for x, flag in [(call[0], "transA"), (call[1], "transB")]
    )
    return products.gemm(a, b, alpha=call.get("alpha"))


@TABLE.converts("SimplifiedLayerNormalization", inputs=2, domain="", axis=-1, epsilon=1e-5, stash_type=1)
def simplified_layer_normalization(call: Call) -> Value:
    x, scale = call[0], call[1]
    normal = reductions.rms_normalize(x, range(call.axis(x.rank), x.rank), call.get("epsilon"))
    return cast(normal, scale.dtype) * call.builder.broadcast(scale, x.shape)


@TABLE.converts("SkipLayerNormalization", inputs=5, epsilon=1e-12)
def skip_layer_normalization(call: Call) -> list[Value | None]:
    total = biased(biased(call.ranked(0, 1), call[1]), call.optional(4))
    return _with_sum(call, _normalize(call, total, call[2], call.optional(3)), total)


@TABLE.converts("SkipSimplifiedLayerNormalization", inputs=4, epsilon=1e-12)
def skip_simplified_layer_normalization(call: Call) -> list[Value | None]:
    total = biased(biased(call.ranked(0, 1), call[1]), call.optional(3))
    normal = reductions.rms_normalize(total, [total.rank - 1], call.get("epsilon"))
    return _with_sum(call, normal * call.builder.broadcast(call[2], total.shape), total)


@TABLE.converts("EmbedLayerNormalization", inputs=9, epsilon=1e-12, mask_index_type=1)
def embed_layer_normalization(call: Call) -> list[Value]:
    builder, ids, positions, mask = call.builder, call.ranked(0, 2, 2), call.optional(8), call.optional(7)
    total = indexing.gather(call.ranked(2, 2, 2), ids, 0)
    positions = builder.iota(ids.shape[1:]) if positions is None else positions
    total = biased(total, indexing.gather(call.ranked(3, 2, 2), positions, 0))
    if call.optional(1) is not None:
        total = biased(total, indexing.gather(call.ranked(4, 2, 2), call[1], 0))
    seen = builder.broadcast(builder.constant(0, INT32) if mask is None else cast(mask.equals(1), INT32), ids.shape)
    lengths = shapes.squeeze(reductions.reduce(seen, scalar.ADD, [1]), [1])
    return [_normalize(call, total, call[5], call[6]), lengths, total]


def _normalize(call: Call, x: Value, scale: Value, bias: Value | None) -> Value:
    return reductions.normalize(x, [x.rank - 1], call.get("epsilon"), scale, bias)


def _with_sum(call: Call, normal: Value, total: Value) -> list[Value | None]:
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("its mean and variance, which only training needs, are not supported")
    return [normal, None, None, total]
