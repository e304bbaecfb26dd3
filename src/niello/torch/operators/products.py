"""Matrix products and attention."""

from __future__ import annotations

import math
from typing import Any

from niello.errors import UnsupportedError
from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import attention, gradients, products, reductions, shapes
from niello.ir.composites.elementwise import unary, where
from niello.ir.dims import Dim
from niello.torch.aten_call import AtenCall, Table

TABLE = Table(dict.fromkeys(("mm.default", "bmm.default"), lambda call, a, b: products.matmul(a, b)))


@TABLE.converts("addmm.default", "addmv.default")
def add_product(call: AtenCall, c: Value, a: Value, b: Value) -> Value:
    alpha, beta = call.get("alpha"), call.get("beta")
    if not dtypes.is_float(call.dtype) and (alpha, beta) != (1, 1):  # The factors wrap around, as the products do.
        return products.matmul(a, b) * call.value(call.fitting(alpha)) + c * call.value(call.fitting(beta))
    return products.gemm(a, b, c, alpha, beta)


def _attention_operands(call: AtenCall, dropout: float, *operands: Value) -> tuple[list[Value], Value]:
    """The queries, keys and values, all with as many heads, and the scale."""
    if dropout:
        raise UnsupportedError("dropout is not supported")
    (queries, keys, values), scale = map(call.promoted, operands), call.get("scale")
    if not call.builder.decide(queries.shape[1], "==", keys.shape[1]):
        keys, values = (shapes.repeat(x, 1, queries.shape[1] // x.shape[1]) for x in (keys, values))
    scale = 1 / unary(scalar.SQRT, call.promoted(queries.shape[3])) if scale is None else call.promoted(scale)
    return [queries, keys, values], scale


@TABLE.converts("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    call: AtenCall, queries: Value, keys: Value, values: Value, dropout: float, is_causal: bool
) -> list[Value]:
    """The operands are [batch, heads, length, depth]. Groups of query heads may share a head of the others."""
    (queries, keys, values), scale = _attention_operands(call, dropout, queries, keys, values)
    scores, mask, attends = attention.scores(queries, keys, scale), call.get("attn_mask"), None
    if mask is not None:
        mask = call.promoted(attention.causal(mask, scores.shape[2:]) if is_causal else mask)
        scores, attends = scores + mask, attention.attends(mask)
    elif is_causal:
        scores = attention.causal(scores, scores.shape[2:])
    log_sums = reductions.log_sum_exp(scores, [3])
    return [attention.mix(scores, values, attends), shapes.squeeze(where(log_sums > -math.inf, log_sums, 0), [3])]


@TABLE.converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(call: AtenCall, gradient: Value, *arguments: Any) -> list[Value]:
    *given, result, _, dropout, is_causal = arguments
    (operands, scale), mask = _attention_operands(call, dropout, *given), call.get("attn_mask")
    bias = None if mask is None else call.promoted(mask)
    found = gradients.of_attention(call.promoted(gradient), call.promoted(result), operands, scale, bias, is_causal)

    def by_groups(x: Value, heads: Dim) -> Value:
        grouped = shapes.reshape(x, shapes.replaced(x.shape, 1, heads, x.shape[1] // heads))
        return shapes.squeeze(reductions.reduce(grouped, scalar.ADD, [2]), [2])

    return [x if x.shape[1] == own.shape[1] else by_groups(x, own.shape[1]) for x, own in zip(found, given)]
