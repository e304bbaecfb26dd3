"""The fused operators that ONNX Runtime's optimisers and quantisers write into models, by domain and op type."""

from niello.onnx.fused import attention, layers, qlinear, quantization
from niello.onnx.fused.table import Fused

FUSED: dict[tuple[str, str], Fused] = {**attention.TABLE, **layers.TABLE, **qlinear.TABLE, **quantization.TABLE}
