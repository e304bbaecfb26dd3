"""The table of operators. One that is not here is inlined if the standard defines it by others."""

from niello.onnx.call import Converter
from niello.onnx.operators import (
    elementwise,
    indexing,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    shapes,
    sources,
    windows,
)

_FAMILIES = (elementwise, indexing, products, quantization, recurrent, reductions, resampling, shapes, sources, windows)
CONVERTERS: dict[str, Converter] = {name: converter for family in _FAMILIES for name, converter in family.TABLE.items()}
