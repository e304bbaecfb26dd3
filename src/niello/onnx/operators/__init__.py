"""The table of operators. One that is not here is inlined if the standard defines it by others."""

from niello.onnx.call import Converter
from niello.onnx.operators import (
    control,
    detection,
    elementwise,
    indexing,
    products,
    quantization,
    random,
    ranking,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
    sources,
    windows,
)

_FAMILIES = (
    control,
    detection,
    elementwise,
    indexing,
    products,
    quantization,
    random,
    ranking,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
    sources,
    windows,
)
CONVERTERS: dict[str, Converter] = {name: converter for family in _FAMILIES for name, converter in family.TABLE.items()}
