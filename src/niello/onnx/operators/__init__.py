"""The table of operators. One that is not here is inlined if the standard defines it by others."""

import importlib
import pkgutil

from niello.onnx.onnx_call import Converter

_FAMILIES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
CONVERTERS: dict[str, Converter] = {name: converter for family in _FAMILIES for name, converter in family.TABLE.items()}
