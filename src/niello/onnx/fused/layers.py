"""Activations, normalisations and products with their neighbours folded in."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from niello.errors import FormatError, UnsupportedError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import elementwise, indexing, products, reductions, shapes
from niello.ir.composites.elementwise import cast, wide
from niello.ir.composites.quantization import dequantize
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
    def operand(x: Value, side: str) -> Value:
        if call.get(f"transBatch{side}") and x.rank > 2:
            x = shapes.move_axis(x, 0, x.rank - 2)
        return shapes.move_axis(x, x.rank - 1, x.rank - 2) if call.get(f"trans{side}") and x.rank > 1 else x

    return products.gemm(operand(call[0], "A"), operand(call[1], "B"), alpha=call.get("alpha"))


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
    total = _wide_sum(call.ranked(0, 1), call[1], call.optional(4))
    return _with_sum(call, _normalize(call, total, call[2], call.optional(3)), total)


@TABLE.converts("SkipSimplifiedLayerNormalization", epsilon=1e-12)
def skip_simplified_layer_normalization(call: OnnxCall) -> list[Value | None]:
    total = _wide_sum(call.ranked(0, 1), call[1], call.optional(3))
    normal = reductions.rms_normalize(total, [total.rank - 1], call.get("epsilon"))
    return _with_sum(call, normal * call.builder.broadcast(wide(call[2]), total.shape), total)


@TABLE.converts("EmbedLayerNormalization", epsilon=1e-12, mask_index_type=1)
def embed_layer_normalization(call: OnnxCall) -> list[Value]:
    call.disregard("mask_index_type")  # It only tells shape inference whether the second output is wanted.
    normal, lengths, total = _embed(call, call.optional(8), lambda _, x: x)
    return [cast(normal, call[2].dtype), lengths, cast(total, call[2].dtype)]


@TABLE.converts("QEmbedLayerNormalization", epsilon=1e-12)
def quantized_embed_layer_normalization(call: OnnxCall) -> list[Value]:
    def as_floats(position: int, x: Value) -> Value:
        return dequantize(x, shapes.reshape(call[position + 6], ()), call.scalar(position + 11))

    return _embed(call, None, as_floats)[:2]


def _embed(call: OnnxCall, positions: Value | None, as_floats: Callable[[int, Value], Value]) -> list[Value]:
    """`as_floats` takes the position of an input, and some of its elements."""
    builder, ids, mask = call.builder, call.ranked(0, 2, 2), call.optional(7)
    wanted = {2: ids, 3: builder.iota(ids.shape[1:]) if positions is None else positions, 4: call.optional(1)}
    rows = {k: indexing.gather(call.ranked(k, 2, 2), at, 0) for k, at in wanted.items() if at is not None}
    total = _wide_sum(*map(as_floats, rows, rows.values()))
    seen = builder.broadcast(builder.constant(0, INT32) if mask is None else cast(mask.equals(1), INT32), ids.shape)
    lengths = shapes.squeeze(reductions.reduce(seen, scalar.ADD, [1]), [1])
    return [_normalize(call, total, as_floats(5, call[5]), as_floats(6, call[6])), lengths, total]


def _wide_sum(first: Value, *others: Value | None) -> Value:
    """In float16 a sum may overflow, or lose the digits that its normalisation keeps."""
    return functools.reduce(biased, (wide(x) for x in others if x is not None), wide(first))


def _normalize(call: OnnxCall, x: Value, scale: Value, bias: Value | None) -> Value:
    return reductions.normalize(x, [x.rank - 1], call.get("epsilon"), wide(scale), None if bias is None else wide(bias))


def _with_sum(call: OnnxCall, normal: Value, total: Value) -> list[Value | None]:
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("its mean and variance, which only training needs, are not supported")
    return [cast(normal, call[0].dtype), None, None, cast(total, call[0].dtype)]
