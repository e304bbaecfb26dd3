"""The fused operators that ONNX Runtime's optimisers and quantisers write into models, by domain and op type."""

from niello.onnx.fused import attention, grouped_attention, layers, qlinear, quantization
from niello.onnx.fused.table import Fused

_FAMILIES = attention, grouped_attention, layers, qlinear, quantization
FUSED: dict[tuple[str, str], Fused] = {key: fused for family in _FAMILIES for key, fused in family.TABLE.items()}
