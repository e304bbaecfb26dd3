"""Matrix products and attention."""

from __future__ import annotations

import math

from niello.errors import UnsupportedError
from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import attention, products, reductions, shapes
from niello.ir.composites.elementwise import unary
from niello.torch.aten_call import AtenCall, Table

TABLE = Table(dict.fromkeys(("mm.default", "bmm.default"), lambda call, a, b: products.matmul(a, b)))


@TABLE.converts("addmm.default")
def add_product(call: AtenCall, c: Value, a: Value, b: Value) -> Value:
    alpha, beta = call.get("alpha"), call.get("beta")
    if not dtypes.is_float(call.dtype) and (alpha, beta) != (1, 1):  # The factors wrap around, as the products do.
        return products.matmul(a, b) * call.value(call.fitting(alpha)) + c * call.value(call.fitting(beta))
    return products.gemm(a, b, c, alpha, beta)


@TABLE.converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    call: AtenCall, queries: Value, keys: Value, values: Value, dropout: float, is_causal: bool
) -> list[Value | None]:
    """The operands are [batch, heads, length, depth]. Groups of query heads may share a head of the others."""
    if dropout:
        raise UnsupportedError("dropout is not supported")
    builder, mask, scale = call.builder, call.get("attn_mask"), call.get("scale")
    queries, keys, values = map(call.promoted, (queries, keys, values))
    if not builder.decide(queries.shape[1], "==", keys.shape[1]):
        keys, values = (shapes.repeat(x, 1, queries.shape[1] // x.shape[1]) for x in (keys, values))
    scale = 1 / unary(scalar.SQRT, call.promoted(queries.shape[3])) if scale is None else call.promoted(scale)
    scores = attention.scores(queries, keys, scale)
    if mask is None:
        return [attention.mix(attention.causal(scores, scores.shape[2:]) if is_causal else scores, values), None]
    mask = call.promoted(attention.causal(mask, scores.shape[2:]) if is_causal else mask)
    # A query that may attend to nothing gets zeros. Telling that from the mask keeps the scores inside one kernel.
    attends = reductions.reduce(mask.differs(-math.inf), scalar.MAX, [mask.rank - 1])
    return [attention.mix(scores + mask, values, attends), None]
