"""Buffers in the host's memory, which are plain dense arrays."""

import numpy as np

from niello.ir.dtypes import Array, DType
from niello.runtime.plan import ALIGNMENT


class HostMemory:
    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array:
        try:
            return np.empty(shape, dtype)
        except ValueError:  # NumPy's answer when even the count of bytes overflows.
            raise MemoryError(f"cannot allocate {dtype}{list(shape)}") from None

    def upload(self, array: Array) -> Array:
        flags = array.flags
        return array if flags.c_contiguous and flags.aligned else array.copy()

    def write(self, buffer: Array, array: Array) -> None:
        buffer[...] = array

    def download(self, buffer: Array) -> Array:
        return buffer


def aligned_bytes(count: int) -> Array:
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def aligned(array: Array) -> Array:
    """`array`, dense and starting on a cache line. It is copied only if it is not so already."""
    return array if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0 else aligned_copy(array)


def aligned_copy(array: Array) -> Array:
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
