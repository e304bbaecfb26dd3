"""Fits a caller's arrays to a function's parameters, and takes over the memory of its results."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from niello.compiler.mlir_modules.compiling import Parameter
from niello.ir.dtypes import Array, DType
from niello.mlir.arguments import descriptor_type, view

_OTHER_NAMES = {"i1": "bool", "index": "int64", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_PREFIXES = {"i": "int", "si": "int", "ui": "uint", "f": "float"}
_STATIC = 0xDEADBEEF  # What MLIR gives as the allocation of a global.

_free = ctypes.CDLL(None).free
_free.argtypes, _free.restype = [ctypes.c_void_p], None


@functools.cache
def dtype_of(element: str) -> DType:
    if element == "bf16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    prefix = element.rstrip("0123456789")
    return np.dtype(_OTHER_NAMES.get(element) or _PREFIXES[prefix] + element.removeprefix(prefix))


def laid_out(array: Array, parameter: Parameter) -> Array:
    """`array` if the parameter's layout can describe it, and otherwise a copy that it can."""
    if parameter.strides is None:
        return array if array.flags.c_contiguous and array.flags.aligned else array.copy()
    fits = (
        actual % array.itemsize == 0 if wanted is None else actual == wanted * array.itemsize
        for actual, wanted in zip(array.strides, parameter.strides)
    )
    if array.flags.aligned and all(fits):
        return array
    # Each free stride steps over all that the others span.
    strides = [stride or 0 for stride in parameter.strides]
    reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, array.shape)]
    first, span = -sum(reach for reach in reaches if reach < 0), 1 + sum(map(abs, reaches))
    for axis in reversed(range(array.ndim)):
        if parameter.strides[axis] is None:
            strides[axis], span = span, span * max(array.shape[axis], 1)
    steps = [stride * array.itemsize for stride in strides]
    copy: Array = np.ndarray(
        array.shape, array.dtype, np.zeros(span * array.itemsize, np.uint8), first * array.itemsize, steps
    )
    copy[...] = array
    return copy


def results_type(results: Sequence[Parameter]) -> type[ctypes.Structure]:
    """The structure in which a function returns these."""

    def field(result: Parameter) -> Any:
        if result.kind != "scalar":
            return descriptor_type(len(result.shape))
        dtype = dtype_of(result.element)
        unit = np.ctypeslib.as_ctypes_type(np.dtype(f"u{dtype.alignment}"))
        return unit * (dtype.itemsize // dtype.alignment)

    return type("Results", (ctypes.Structure,), {"_fields_": [(f"r{k}", field(x)) for k, x in enumerate(results)]})


def take_results(returned: Any, results: Sequence[Parameter], arguments: Sequence[Any]) -> list[Any]:
    """Each allocation becomes one array's own. A result in any other memory, such as an argument's, is copied."""
    borrowed = {None, _STATIC, *(x.allocated for x in arguments if isinstance(x, ctypes.Structure))}
    taken = []
    for number, result in enumerate(results):
        dtype, field = dtype_of(result.element), getattr(returned, f"r{number}")
        if result.kind == "scalar":
            taken.append(np.bool_(field[0] & 1) if result.element == "i1" else np.frombuffer(field, dtype)[0])
        elif field.allocated in borrowed:
            taken.append(view(field, dtype, None).copy())
        else:
            borrowed.add(field.allocated)
            weakref.finalize(field, _free, field.allocated).atexit = False
            taken.append(view(field, dtype, field))
    return taken
