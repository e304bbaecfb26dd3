"""The operators of statically quantised models. Each dequantises its operands, works in float32, and quantises."""

from __future__ import annotations

from typing import Any

from niello.errors import FormatError
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.composites.quantization import dequantize, quantize
from niello.ir.composites.windows import channels_first, channels_last
from niello.ir.dtypes import FLOAT32, DType
from niello.onnx.fused.layers import WINDOW_DEFAULTS, as_standard
from niello.onnx.fused.table import FusedTable
from niello.onnx.onnx_call import OnnxCall
from niello.onnx.operators import CONVERTERS
from niello.onnx.operators.windows import average_of_whole_windows

TABLE = FusedTable()
TABLE.converts("QuantizeLinear", axis=1)(CONVERTERS["QuantizeLinear"])
TABLE.converts("DequantizeLinear", axis=1)(CONVERTERS["DequantizeLinear"])


def _operand(call: OnnxCall, first: int) -> Value:
    """From a tensor, its scale and its zero point."""
    return dequantize(call[first], shapes.reshape(call[first + 1], ()), call.scalar(first + 2))


def _result(call: OnnxCall, x: Value, first: int, dtype: DType) -> Value:
    """By a scale and a zero point."""
    zero_point = call.scalar(first + 1)
    zero_point = call.builder.constant(0, dtype) if zero_point is None else zero_point
    return quantize(x, shapes.reshape(call[first], ()), zero_point)


def _like(op_type: str, operand_count: int, **defaults: Any) -> None:
    @TABLE.converts(f"QLinear{op_type}", **defaults)
    def convert(call: OnnxCall) -> Value:
        operands = [_operand(call, 3 * k) for k in range(operand_count)]
        is_turned = "channels_last" in defaults and call.get("channels_last")
        operands = list(map(channels_first, operands)) if is_turned else operands
        result = as_standard(call, op_type, *operands, opset=call.get("opset") if "opset" in defaults else None)
        return _result(call, channels_last(result) if is_turned else result, 3 * operand_count, call[0].dtype)


_like("Add", 2)
_like("Mul", 2)
_like("Sigmoid", 1)
_like("LeakyRelu", 1, alpha=0.01)
_like("Softmax", 1, axis=-1, opset=13)
_like("GlobalAveragePool", 1, channels_last=0)


@TABLE.converts("QLinearAveragePool", channels_last=0, ceil_mode=0, count_include_pad=0, **WINDOW_DEFAULTS)
def qlinear_average_pool(call: OnnxCall) -> Value:
    x, is_turned = _operand(call, 0), call.get("channels_last")
    if call.get("count_include_pad"):
        image = average_of_whole_windows(call, x if is_turned else channels_last(x))
    else:
        image = channels_last(as_standard(call, "AveragePool", channels_first(x) if is_turned else x))
    return _result(call, image if is_turned else channels_first(image), 3, call[0].dtype)


@TABLE.converts("QLinearConcat", axis=0)
def qlinear_concat(call: OnnxCall) -> Value:
    if len(call.inputs) < 5 or len(call.inputs) % 3 != 2:
        raise FormatError("it needs a scale and a zero point for its result and for each of its parts")
    parts = [_operand(call, first) for first in range(2, len(call.inputs), 3)]
    return _result(call, as_standard(call, "Concat", *parts), 0, call[2].dtype)


@TABLE.converts("QLinearWhere")
def qlinear_where(call: OnnxCall) -> Value:
    return _result(call, as_standard(call, "Where", call[0], _operand(call, 1), _operand(call, 4)), 7, call[1].dtype)


@TABLE.converts("QGemm", alpha=1.0, transA=0, transB=0)
def qgemm(call: OnnxCall) -> Value:
    """The bias is an integer at the scale of the product. Without a scale for it, the result stays float32."""
    axis = 0 if call.get("transB") else 1
    scale, zero_point = shapes.along(call[4], axis, 2), shapes.along(call[5], axis, 2)
    result = as_standard(call, "Gemm", _operand(call, 0), dequantize(call.ranked(3, 2, 2), scale, zero_point))
    if call.optional(6) is not None:
        result += call.builder.broadcast(cast(call[6], FLOAT32) * (call[1] * call[4] * call.get("alpha")), result.shape)
    return result if call.optional(7) is None else _result(call, result, 7, call[0].dtype)
