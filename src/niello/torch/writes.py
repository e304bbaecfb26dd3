"""Tells whether anything has written to a tensor, without reading its elements.

A tensor's `_version` misses fused optimisers, batch norm's statistics, and writes through `.data` or NumPy. Two kinds
of copy-on-write miss nothing: PyTorch's, for memory that it allocated, and Linux's, for a privately mapped file.
"""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from niello import locks
from niello.ir.dtypes import Array
from niello.torch import mappings
from niello.torch.mappings import Mapping, any_written, stamp
from niello.torch.tensors import shared, span


class _Mark:
    """A stretch of a storage's life without writes. Watches share it, since each would hide a write from the others."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.has_ended = False
        self._storage = weakref.ref(storage, self.end)  # Another may come to lie at its address.

    def end(self, _: object = None) -> None:
        self.has_ended = True


class _Mapped(NamedTuple):
    pages: range
    mapping: Mapping


_marks: weakref.WeakKeyDictionary[torch.UntypedStorage, _Mark] = weakref.WeakKeyDictionary()
_marking = locks.new()


class Watch:
    """Watches those of the numbered `tensors` whose every write can be seen. `watched` has their numbers."""

    def __init__(self, tensors: dict[int, torch.Tensor]) -> None:
        self._places: list[tuple[int, int, _Mark, bool]] = []
        self._mapped: dict[int, _Mapped] = {}
        users = Counter(tensor.untyped_storage() for tensor in set(tensors.values()))
        files = functools.cache(mappings.private_files)
        with _marking:
            for number, tensor in tensors.items():
                storage = tensor.untyped_storage()
                if not (is_own := _copy_on_write(tensor, users[storage])):
                    pages = mappings.pages_of(*span(tensor))
                    mapping = next((x for x in files() if pages.start in x.pages and pages[-1] in x.pages), None)
                    if mapping is None or any_written([pages]):
                        continue
                    self._mapped[number] = _Mapped(pages, mapping)
                mark = _marks.setdefault(storage, _Mark(storage))
                self._places.append((number, tensor.const_data_ptr(), mark, is_own))
        self.watched = [number for number, *_ in self._places]
        self._runs = mappings.joined(mapped.pages for mapped in self._mapped.values())
        self._faults: tuple[int, ...] = ()  # When the pages were last found unwritten.
        # Pages that this process has not written follow the file.
        self._files = {file: stamp(file) for file in {mapped.mapping.file for mapped in self._mapped.values()}}

    def contents(self, number: int, tensor: torch.Tensor) -> Array:
        """Of a watched tensor. A mapped one is read through another mapping, so its own pages stay quick to check."""
        array, mapped = shared(tensor), self._mapped.get(number)
        if not mapped or tensor.is_neg() or (file := mapped.mapping.reopened()) is None:
            return array
        first, stop = (address - mapped.mapping.origin for address in span(tensor))
        return np.ndarray(array.shape, array.dtype, file, first, array.strides) if stop <= len(file) else array

    def written(self, tensors: Sequence[torch.Tensor]) -> list[int]:
        """The numbers of those that may no longer hold what they held."""
        is_shared = torch._C._is_cow_tensor
        found = [
            number
            for number, address, mark, is_own in self._places
            if (is_own and not is_shared(tensors[number]))
            or mark.has_ended
            or tensors[number].const_data_ptr() != address
        ]
        if self._mapped:
            changed = [file for file, known in self._files.items() if stamp(file) != known]
            # The first write to a page is a fault, so with no new fault of any kind the page table need not be read.
            faults = mappings.fault_counts()
            if changed or (faults != self._faults and any_written(self._runs)):
                found += [k for k, (pages, x) in self._mapped.items() if x.file in changed or any_written([pages])]
            else:
                self._faults = faults
        return found


def _copy_on_write(tensor: torch.Tensor, known_users: int) -> bool:
    """Have PyTorch note the next write, if none can pass it by."""
    storage = tensor.untyped_storage()
    if torch._C._is_cow_tensor(tensor):
        return True
    # Any other user may be an array from `numpy()` or DLPack, which has the bare address. The storage's Python object
    # counts as one user. Autograd holds on to a tensor that needs gradients, but such a tensor cannot be exported.
    is_exported = tensor._use_count() > 1 and not tensor.requires_grad
    if is_exported or torch._C._storage_Use_Count(storage._cdata) > known_users + 1:
        return False
    try:
        # With the clone gone, a write finds nobody to copy for. It clears the flag, and the data stays where it is.
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # PyTorch did not allocate it.
        return False
    if mark := _marks.pop(storage, None):
        mark.end()
    return True
