"""Buffers in the host's memory, which are plain dense arrays."""

import contextlib
import functools
import math
import mmap

import numpy as np

from niello import cgroups
from niello.ir.dtypes import Array, DType
from niello.runtime.plan import ALIGNMENT

_HUGE_PAGE = 2**21
# A larger block may be a huge vector with few entries, each of which would then take a huge page.
_MOST_BYTES_IN_HUGE_PAGES = 2**29
_FEWEST_CHECKED_BYTES = 2**25

memory_bytes = functools.cache(cgroups.memory_bytes)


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


def check_room(count: int) -> None:
    """The system grants more than a cgroup allows, and then kills the process when it uses that."""
    if count >= _FEWEST_CHECKED_BYTES and count > memory_bytes():
        raise MemoryError(f"cannot allocate {count:,} bytes: this process may use {memory_bytes():,}")


def aligned_bytes(count: int) -> Array:
    check_room(count)
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + count]


def fresh_pages(count: int, may_be_huge: bool) -> mmap.mmap:
    """So many bytes of zeros, of which only the pages that are written take memory."""
    try:
        pages = mmap.mmap(-1, count, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot allocate {count:,} bytes: {error.strerror}") from None
    with contextlib.suppress(AttributeError, OSError):  # The system has no huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE if may_be_huge else mmap.MADV_NOHUGEPAGE)
    return pages


def zeroed(*kinds: tuple[int, DType]) -> list[Array]:
    """Arrays of these lengths and types that are read at random, so they share huge pages where the system has them."""
    starts = [0]
    for length, dtype in kinds:
        starts.append(starts[-1] + (length * dtype.itemsize // ALIGNMENT + 1) * ALIGNMENT)
    if starts[-1] < _HUGE_PAGE // 2 or not hasattr(mmap, "MADV_HUGEPAGE"):
        return [np.zeros(length, dtype) for length, dtype in kinds]
    pages = fresh_pages((starts[-1] // _HUGE_PAGE + 2) * _HUGE_PAGE, starts[-1] <= _MOST_BYTES_IN_HUGE_PAGES)
    first = -np.frombuffer(pages, np.uint8).ctypes.data % _HUGE_PAGE
    return [np.frombuffer(pages, dtype, length, first + start) for (length, dtype), start in zip(kinds, starts)]


def release(array: Array) -> None:
    """If the array maps a file, what was read of that file no longer counts as this process's memory."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)


def aligned(array: Array) -> Array:
    """`array`, dense and starting on a cache line. It is copied only if it is not so already."""
    return array if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0 else aligned_copy(array)


def aligned_empty(shape: tuple[int, ...], dtype: DType) -> Array:
    return aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
