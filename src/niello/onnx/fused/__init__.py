"""The fused operators that ONNX Runtime's optimisers write into transformer models, by domain and op type."""

from niello.onnx.fused import attention, layers, quantization
from niello.onnx.fused.table import Fused

FUSED: dict[tuple[str, str], Fused] = {**attention.TABLE, **layers.TABLE, **quantization.TABLE}
