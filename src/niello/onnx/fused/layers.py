"""Activations, normalisations and products with their neighbours folded in."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from niello.errors import FormatError, UnsupportedError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import elementwise, indexing, products, reductions, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import INT32
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall
from niello.onnx.operators import CONVERTERS
from niello.onnx.schemas import find_schema
from niello.onnx.structure import plain

WINDOW_DEFAULTS: dict[str, Any] = {"auto_pad": "NOTSET", "dilations": (), "kernel_shape": (), "pads": (), "strides": ()}

# Those that may follow a convolution or a product, with the names of their parameters.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
}

TABLE = FusedTable()
TABLE.converts("SimplifiedLayerNormalization", "", axis=-1, epsilon=1e-5, stash_type=1)(CONVERTERS["RMSNormalization"])


def as_standard(
    call: OnnxCall, op_type: str, *operands: Value | None, opset: int | None = None, **overrides: Any
) -> Value:
    """The standard's operator, with those of the call's attributes that it has."""
    opset = opset or call.opset
    schema = find_schema(op_type, opset)
    assert schema is not None
    schema.check_values(operands, 1)
    attributes = {name: call.get(name) for name in {**call.defaults, **call.attributes} if schema.has_attribute(name)}
    attributes, defaults = attributes | overrides, plain(schema.defaults)
    standard = replace(call, opset=opset, inputs=operands, attributes=attributes, defaults=defaults)
    (result,) = standard.convert(CONVERTERS[op_type])
    assert isinstance(result, Value)
    return result


def biased(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + x.builder.broadcast(bias, x.shape)


@TABLE.converts("Gelu")
def gelu(call: OnnxCall) -> Value:
    return elementwise.gelu(call[0])


@TABLE.converts("BiasGelu")
def bias_gelu(call: OnnxCall) -> Value:
    return elementwise.gelu(biased(call[0], call.optional(1)))


@TABLE.converts("FastGelu")
def fast_gelu(call: OnnxCall) -> Value:
    return elementwise.gelu_tanh(biased(call[0], call.optional(1)))


@TABLE.converts("QuickGelu", alpha=1.702)
def quick_gelu(call: OnnxCall) -> Value:
    return call[0] * elementwise.sigmoid(call[0] * float(call.get("alpha")))


@TABLE.converts("FusedMatMul", alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0)
def fused_matmul(call: OnnxCall) -> Value:
    a, b = (
        shapes.move_axis(x, x.rank - 1, x.rank - 2) if call.get(flag) and x.rank > 1 else x
        for x, flag in [(call[0], "transA"), (call[1], "transB")]
    )
    return products.gemm(a, b, alpha=call.get("alpha"))


@TABLE.converts("FusedConv", activation="", activation_params=(), group=1, **WINDOW_DEFAULTS)
def fused_conv(call: OnnxCall) -> Value:
    total = biased(as_standard(call, "Conv", call[0], call[1], call.optional(2)), call.optional(3))
    names, parameters = call.choice("activation", _ACTIVATIONS), call.get("activation_params")
    if len(parameters) > len(names):
        raise FormatError(f"{call.get('activation')} takes {len(names)} activation_params, not {len(parameters)}")
    return _activated(call, total, dict(zip(names, parameters)))


@TABLE.converts(
    "FusedGemm",
    activation="",
    alpha=1.0,
    beta=1.0,
    transA=0,
    transB=0,
    activation_alpha=math.nan,
    activation_beta=math.nan,
    activation_gamma=math.nan,
)
def fused_gemm(call: OnnxCall) -> Value:
    given = {name: call.get(f"activation_{name}", math.nan) for name in call.choice("activation", _ACTIVATIONS)}
    total = as_standard(call, "Gemm", call[0], call[1], call.optional(2))
    return _activated(call, total, {name: value for name, value in given.items() if not math.isnan(value)})


def _activated(call: OnnxCall, x: Value, parameters: dict[str, Any]) -> Value:
    return as_standard(replace(call, attributes={}, defaults={}), call.get("activation"), x, **parameters)


@TABLE.converts("SkipLayerNormalization", epsilon=1e-12)
def skip_layer_normalization(call: OnnxCall) -> list[Value | None]:
    total = biased(biased(call.ranked(0, 1), call[1]), call.optional(4))
    return _with_sum(call, _normalize(call, total, call[2], call.optional(3)), total)


@TABLE.converts("SkipSimplifiedLayerNormalization", epsilon=1e-12)
def skip_simplified_layer_normalization(call: OnnxCall) -> list[Value | None]:
    total = biased(biased(call.ranked(0, 1), call[1]), call.optional(3))
    return _with_sum(call, _rms_normalize(total, call[2], call.get("epsilon")), total)


@elementwise.widened
def _rms_normalize(x: Value, scale: Value, epsilon: float) -> Value:
    return reductions.rms_normalize(x, [x.rank - 1], epsilon) * x.builder.broadcast(scale, x.shape)


@TABLE.converts("EmbedLayerNormalization", epsilon=1e-12, mask_index_type=1)
def embed_layer_normalization(call: OnnxCall) -> list[Value]:
    builder, ids, positions, mask = call.builder, call.ranked(0, 2, 2), call.optional(8), call.optional(7)
    call.disregard("mask_index_type")  # It only tells shape inference whether the second output is wanted.
    total = indexing.gather(call.ranked(2, 2, 2), ids, 0)
    positions = builder.iota(ids.shape[1:]) if positions is None else positions
    total = biased(total, indexing.gather(call.ranked(3, 2, 2), positions, 0))
    if call.optional(1) is not None:
        total = biased(total, indexing.gather(call.ranked(4, 2, 2), call[1], 0))
    seen = builder.broadcast(builder.constant(0, INT32) if mask is None else cast(mask.equals(1), INT32), ids.shape)
    lengths = shapes.squeeze(reductions.reduce(seen, scalar.ADD, [1]), [1])
    return [_normalize(call, total, call[5], call[6]), lengths, total]


def _normalize(call: OnnxCall, x: Value, scale: Value, bias: Value | None) -> Value:
    return reductions.normalize(x, [x.rank - 1], call.get("epsilon"), scale, bias)


def _with_sum(call: OnnxCall, normal: Value, total: Value) -> list[Value | None]:
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("its mean and variance, which only training needs, are not supported")
    return [normal, None, None, total]
