"""Results lie in memory that PyTorch allocated, since only that can be resized."""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from niello import locks, settings
from niello.ir.dtypes import Array, DType
from niello.runtime.devices import Device, garbage
from niello.runtime.devices.cpu import recycling
from niello.runtime.devices.host import HostMemory, check_room
from niello.torch import tensors

_SMALLEST_IN_HUGE_PAGES = 4 << 20  # As in NumPy.
_CPU = torch.device("cpu")


def allocating_tensors(device: Device) -> Any:
    """`device`, whose buffers are tensors if they are in the host's memory."""
    return _TensorBuffers(device) if isinstance(device, HostMemory) else device


class _TensorBuffers(HostMemory):
    def __init__(self, device: Device) -> None:
        self._device, self._checks = device, settings.checks()
        self._lent: list[torch.UntypedStorage] = []
        self._lock = locks.new()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._device, name)

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Array:
        count, kind = math.prod(shape) * dtype.itemsize, tensors.TORCH_TYPES[dtype]
        if count < _SMALLEST_IN_HUGE_PAGES:
            tensor = torch.empty(shape, dtype=kind, device=_CPU)
        else:
            storage = self._recycled(count) if count >= recycling.SMALLEST_BYTES else _in_huge_pages(count)
            tensor = torch.empty(0, dtype=kind, device=_CPU).set_(storage, 0, shape)
        array = tensors.array_in(tensor, tensor.const_data_ptr(), dtype, shape)
        return garbage.spoil(array) if self._checks else array

    def _recycled(self, count: int) -> torch.UntypedStorage:
        """Fresh pages cost a fault and a zeroing each, so a large buffer takes the place of one that was dropped."""
        with self._lock:
            idle = [k for k in range(len(self._lent)) if self._is_idle(k)]
            for k in idle:
                if (storage := self._lent[k]).nbytes() == count and storage.resizable() and not storage.is_shared():
                    return storage
            storage = _in_huge_pages(count)
            self._lent = [storage, *(other for k, other in enumerate(self._lent) if k not in idle)]
            while sum(other.nbytes() for other in self._lent) > recycling.most_spare_bytes():
                self._lent.pop()
            return storage

    def _is_idle(self, number: int) -> bool:
        """Whether no tensor has it, and no name in Python but the list's and this call's."""
        return torch._C._storage_Use_Count(self._lent[number]._cdata) == 1 and sys.getrefcount(self._lent[number]) == 2


def _in_huge_pages(count: int) -> torch.UntypedStorage:
    check_room(count)
    storage = torch.UntypedStorage(count, device=_CPU)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -storage.data_ptr() % mmap.PAGESIZE
        start, length = ctypes.c_void_p(storage.data_ptr() + skipped), ctypes.c_size_t(count - skipped)
        ctypes.pythonapi.madvise(start, length, mmap.MADV_HUGEPAGE)
    return storage


def writers(examples: Sequence[Any]) -> list[Callable[[Array], Any]]:
    """Each turns an output, whose axes are in their `memory_order`, into the like of its example.

    Outputs that are laid out alike, as a decoder's caches are, share the working out of their strides.
    """
    for_tensors = functools.cache(_tensor_writer)

    def writer(example: Any) -> Callable[[Array], Any]:
        if isinstance(example, torch.Tensor):
            return for_tensors(tensors.inverse(tensors.memory_order(example)), tensors.strides_like(example))
        return bool if isinstance(example, bool | torch.SymBool) else np.ndarray.item

    return list(map(writer, examples))


def _tensor_writer(order: tuple[int, ...], strides: tensors.Strides) -> Callable[[Array], torch.Tensor]:
    last: tuple[Any, Any, Any] = None, None, None

    def write(array: Array) -> torch.Tensor:
        nonlocal last
        tensor = tensors.owner_or_copy(array)
        if (layout := last)[0] != array.shape:
            shape = tuple(array.shape[axis] for axis in order)
            is_ready = shape == array.shape and strides(shape) == tensor.stride()
            layout = last = array.shape, shape, None if is_ready else strides(shape)
        return tensor if layout[2] is None else tensor.as_strided_(*layout[1:])

    return write
