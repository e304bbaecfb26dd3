"""A module as a saved model holds it: a portable artifact, which later versions of StableHLO promise to read."""

from __future__ import annotations

import contextlib
from typing import Any

from niello.engine.model.saved import Portable
from niello.ir.dtypes import Array, is_float
from niello.stablehlo import reader

_SMALLEST_DETACHED = 1024  # Bytes.


def to_portable(source: str | bytes) -> Portable:
    """A module that no artifact can hold, as it has attributes of other dialects, is kept as it was given."""
    module = reader.parse_module(source)
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    tensors: list[Array] = []

    def detach(operation: Any) -> Any:
        if operation.name == "stablehlo.constant" and not (value := operation.attributes["value"]).is_splat:
            array = reader.array_of(operation, value)
            if array.nbytes >= _SMALLEST_DETACHED:
                element = value.type.element_type
                zero = ir.FloatAttr.get(element, 0) if is_float(array.dtype) else ir.IntegerAttr.get(element, 0)
                operation.attributes["value"] = ir.DenseElementsAttr.get_splat(value.type, zero)
                operation.attributes[reader.DETACHED] = ir.IntegerAttr.get(
                    ir.IntegerType.get_signless(64), len(tensors)
                )
                tensors.append(array)
        return ir.WalkResult.ADVANCE

    with module.context, ir.Location.unknown():
        reader.spell_out_chlo(module)
        module.operation.walk(detach)
        with contextlib.suppress(ValueError, ir.MLIRError):
            artifact = stablehlo.serialize_portable_artifact(module, stablehlo.get_current_version())
            return Portable("stablehlo", artifact, tensors)
    return Portable("stablehlo", source.encode() if isinstance(source, str) else source)
