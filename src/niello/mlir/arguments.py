"""NumPy arrays as the ctypes arguments of a jitted MLIR function, and back."""

from __future__ import annotations

import ctypes
import functools
import math
from typing import Any

import numpy as np
import numpy.typing as npt

from niello.errors import ArgumentError
from niello.ir.dtypes import Array


@functools.cache
def descriptor_type(rank: int) -> type[ctypes.Structure]:
    """MLIR's layout of a ranked memref. The offset and the strides count elements."""
    addresses = [(name, ctypes.c_void_p) for name in ("allocated", "aligned")]
    extents = [(name, ctypes.c_int64 * rank) for name in ("sizes", "strides")]
    return type(f"MemRef{rank}D", (ctypes.Structure,), {"_fields_": [*addresses, ("offset", ctypes.c_int64), *extents]})


def memref_descriptor(array: Array) -> Any:
    """A ctypes structure that describes `array` where it lies, and keeps it alive.

    Only a memref type with a matching `strided<...>` layout reads the strides. Any other needs a C-contiguous array.
    """
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"a memref descriptor describes a NumPy array, not a {type(array).__name__}")
    shape, address = array.shape, array.ctypes.data
    if array.flags.c_contiguous:  # NumPy leaves any stride on an axis of size 1.
        strides = tuple(math.prod(shape[axis:]) for axis in range(1, len(shape) + 1))
    elif any(stride % array.itemsize for stride in array.strides):
        raise ArgumentError(f"the strides {array.strides} are no multiples of the {array.itemsize} bytes of an element")
    else:
        strides = tuple(stride // array.itemsize for stride in array.strides)
    descriptor = descriptor_type(len(shape))(address, address, 0, shape, strides)
    descriptor.array = array
    return descriptor


def memref_array(descriptor: Any, dtype: npt.DTypeLike) -> Array:
    """A view of the memory that `descriptor` describes. It keeps the descriptor alive, and never frees the memory."""
    return view(descriptor, np.dtype(dtype), descriptor)


def packed_arguments(*arguments: Any) -> Any:
    """The `void **` that an ExecutionEngine passes to a function with `llvm.emit_c_interface`. It keeps them alive.

    Each is an array, a structure such as a descriptor, a NumPy scalar or a ctypes scalar. A structure for the
    results goes first, but a lone scalar result last.
    """
    cells = list(map(_cell, arguments))
    packed: Any = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
    packed.kept_alive = cells
    return packed


def view(descriptor: Any, dtype: np.dtype[Any], owner: object) -> Array:
    """An array on a descriptor's memory, which keeps `owner` alive."""
    if 0 in descriptor.sizes:
        return np.empty(tuple(descriptor.sizes), dtype)
    return np.asarray(_Memory(descriptor, dtype.itemsize, owner)).view(dtype)


class _Memory:
    def __init__(self, descriptor: Any, itemsize: int, owner: object) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{itemsize}",
            "data": (descriptor.aligned + descriptor.offset * itemsize, False),
            "shape": tuple(descriptor.sizes),
            "strides": tuple(stride * itemsize for stride in descriptor.strides),
        }


def _cell(argument: Any) -> Any:
    """The ctypes object that holds what the function is passed."""
    if isinstance(argument, np.ndarray):
        argument = memref_descriptor(argument)
    if isinstance(argument, ctypes.Structure):
        return ctypes.pointer(argument)
    if isinstance(argument, np.generic):
        return ctypes.create_string_buffer(argument.tobytes(), 16)
    if isinstance(argument, ctypes._SimpleCData | ctypes.Array):
        return argument
    raise ArgumentError(f"a {type(argument).__name__} has no C type; pass an array, or a scalar such as np.float32(1)")
