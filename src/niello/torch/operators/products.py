"""Matrix products and attention."""

from __future__ import annotations

import math

from niello.errors import UnsupportedError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import products, reductions, shapes
from niello.ir.composites.elementwise import unary, where
from niello.torch.call import Call, Table

TABLE = Table(dict.fromkeys(("mm.default", "bmm.default"), lambda call, a, b: products.matmul(a, b)))


@TABLE.converts("addmm.default")
def add_product(call: Call, c: Value, a: Value, b: Value) -> Value:
    alpha, beta = call.options["alpha"], call.options["beta"]
    if call.dtype.kind != "f" and (alpha, beta) != (1, 1):  # The factors wrap around, as the products do.
        return products.matmul(a, b) * call.value(call.fitting(alpha)) + c * call.value(call.fitting(beta))
    return products.gemm(a, b, c, alpha, beta)


@TABLE.converts("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call, queries: Value, keys: Value, values: Value, dropout: float, is_causal: bool
) -> list[Value | None]:
    """The operands are [batch, heads, length, depth]. Groups of query heads may share a head of the others."""
    if dropout:
        raise UnsupportedError("dropout is not supported")
    builder, mask, scale = call.builder, call.options["attn_mask"], call.options["scale"]
    queries, keys, values = map(call.promoted, (queries, keys, values))
    if not builder.decide(queries.shape[1], "==", keys.shape[1]):
        keys, values = (shapes.repeat(x, 1, queries.shape[1] // x.shape[1]) for x in (keys, values))
    scale = 1 / unary(scalar.SQRT, call.promoted(queries.shape[3])) if scale is None else call.promoted(scale)
    scores = products.matmul(queries, shapes.transpose(keys, [0, 1, 3, 2])) * scale
    if is_causal:
        square = scores.shape[2:]
        causal = builder.iota(square, 1) <= builder.iota(square, 0)
        if mask is None:
            scores = where(causal, scores, -math.inf)
        else:
            mask = where(causal, mask, -math.inf)
    if mask is None:
        return [products.matmul(reductions.softmax(scores, [3]), values), None]
    mask = call.promoted(mask)
    # A query that may attend to nothing gets zeros. Telling that from the mask keeps the scores inside one kernel.
    attends = reductions.reduce(mask.differs(-math.inf), scalar.MAX, [mask.rank - 1])
    return [products.matmul(where(attends, reductions.softmax(scores + mask, [3]), 0), values), None]
