"""Tells whether anything has written to a tensor, without reading its elements.

A tensor's `_version` misses fused optimisers, batch norm's statistics, and writes through `.data` or NumPy. Two kinds
of copy-on-write miss nothing: PyTorch's, for memory that it allocated, and Linux's, for a privately mapped file.
"""

from __future__ import annotations

import functools
import mmap
import os
import resource
import weakref
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from niello import locks
from niello.torch.tensors import span

_PAGE_MAP, _MAPPINGS = "/proc/self/pagemap", Path("/proc/self/maps")
_ENTRY_BYTES = 8
_PAGES_AT_ONCE = 4096  # A larger buffer would come from the system, and so cause faults itself.
# An entry's top byte says whether its page is present, swapped out, and the file's own. A write makes it the process's.
_UNWRITTEN = bytes(flags for flags in range(256) if flags & 0x20 or not flags & 0xC0)


class _Mark:
    """A stretch of a storage's life without writes. Watches share it, since each would hide a write from the others."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.has_ended = False
        self._storage = weakref.ref(storage, self.end)  # Another may come to lie at its address.

    def end(self, _: object = None) -> None:
        self.has_ended = True


class _Mapped(NamedTuple):
    pages: range
    file: str


_marks: weakref.WeakKeyDictionary[torch.UntypedStorage, _Mark] = weakref.WeakKeyDictionary()
_marking = locks.new()


class Watch:
    """Watches those of the numbered `tensors` whose every write can be seen. `watched` has their numbers."""

    def __init__(self, tensors: Mapping[int, torch.Tensor]) -> None:
        self._places: list[tuple[int, int, _Mark, bool]] = []
        self._mapped: dict[int, _Mapped] = {}
        users = Counter(tensor.untyped_storage() for tensor in set(tensors.values()))
        files = functools.cache(_private_files)
        with _marking:
            for number, tensor in tensors.items():
                storage = tensor.untyped_storage()
                if not (is_own := _copy_on_write(tensor, users[storage])):
                    pages = _pages(tensor)
                    file = next((x.file for x in files() if pages.start in x.pages and pages[-1] in x.pages), None)
                    if file is None or _any_written([pages]):
                        continue
                    self._mapped[number] = _Mapped(pages, file)
                mark = _marks.setdefault(storage, _Mark(storage))
                self._places.append((number, tensor.const_data_ptr(), mark, is_own))
        self.watched = [number for number, *_ in self._places]
        self._runs = _joined(mapped.pages for mapped in self._mapped.values())
        self._faults: tuple[int, ...] = ()  # When the pages were last found unwritten.
        # Pages that this process has not written follow the file.
        self._files = {file: _stamp(file) for file in {mapped.file for mapped in self._mapped.values()}}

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
            changed = [file for file, stamp in self._files.items() if _stamp(file) != stamp]
            # Reading the page table takes about 15 ms a gigabyte. The first write to a page is a fault, so with no
            # new fault of any kind there is no need to.
            faults = _fault_counts()
            if changed or (faults != self._faults and _any_written(self._runs)):
                found += [k for k, (pages, file) in self._mapped.items() if file in changed or _any_written([pages])]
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


def _pages(tensor: torch.Tensor) -> range:
    first, stop = span(tensor)
    return range(first // mmap.PAGESIZE, max(first, stop - 1) // mmap.PAGESIZE + 1)


def _private_files() -> list[_Mapped]:
    if not _has_page_map():
        return []
    found = []
    for line in _MAPPINGS.read_bytes().splitlines():
        addresses, permissions, _, _, inode, *path = line.split(maxsplit=5)
        if permissions.endswith(b"p") and int(inode):
            pages = range(*(int(address, 16) // mmap.PAGESIZE for address in addresses.split(b"-")))
            found.append(_Mapped(pages, os.fsdecode(b"".join(path))))
    return found


@functools.cache
def _has_page_map() -> bool:
    """Some sandboxes have the file, and fill it with zeros."""
    written = np.ones(1)
    page = written.ctypes.data // mmap.PAGESIZE
    return os.access(_PAGE_MAP, os.R_OK) and _any_written([range(page, page + 1)])


def _any_written(runs: Sequence[range]) -> bool:
    try:
        with open(_PAGE_MAP, "rb", buffering=0) as file:  # Each time, since after a fork it would be the parent's.
            pieces = (run[k : k + _PAGES_AT_ONCE] for run in runs for k in range(0, len(run), _PAGES_AT_ONCE))
            entries = (os.pread(file.fileno(), len(x) * _ENTRY_BYTES, x.start * _ENTRY_BYTES) for x in pieces)
            return any(each[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(None, _UNWRITTEN) for each in entries)
    except OSError:
        return True


def _fault_counts() -> tuple[int, ...]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return os.getpid(), usage.ru_minflt, usage.ru_majflt


def _joined(runs: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for run in sorted(runs, key=lambda run: run.start):
        if joined and run.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(joined[-1].stop, run.stop))
        else:
            joined.append(run)
    return joined


def _stamp(file: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
