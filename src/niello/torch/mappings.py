"""What Linux tells of the files that this process has mapped privately, as `from_pretrained` does its weights."""

from __future__ import annotations

import functools
import mmap
import os
import resource
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PAGE_MAP, _MAPPINGS = "/proc/self/pagemap", Path("/proc/self/maps")
_ENTRY_BYTES = 8
_PAGES_AT_ONCE = 4096  # A larger buffer would come from the system, and so cause faults itself.
# An entry's top byte says whether its page is present, swapped out, and the file's own. A write makes it the process's.
_UNWRITTEN = bytes(flags for flags in range(256) if flags & 0x20 or not flags & 0xC0)

_reopened: weakref.WeakValueDictionary[tuple[object, ...], mmap.mmap] = weakref.WeakValueDictionary()


class Mapping(NamedTuple):
    pages: range
    file: str
    inode: int
    origin: int  # The address at which the file would start.

    def reopened(self) -> mmap.mmap | None:
        """Another mapping, of the whole file, unless that has lost its name."""
        try:
            with open(self.file, "rb") as file:
                key = self.file, stamp(file.fileno())
                if os.fstat(file.fileno()).st_ino != self.inode:
                    return None
                if (mapping := _reopened.get(key)) is None:
                    mapping = _reopened[key] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                return mapping
        except (OSError, ValueError):
            return None


def private_files() -> list[Mapping]:
    if not _has_page_map():
        return []
    found = []
    for line in _MAPPINGS.read_bytes().splitlines():
        addresses, permissions, offset, _, inode, *path = line.split(maxsplit=5)
        if permissions.endswith(b"p") and int(inode):
            first, stop = (int(address, 16) for address in addresses.split(b"-"))
            found.append(
                Mapping(pages_of(first, stop), os.fsdecode(b"".join(path)), int(inode), first - int(offset, 16))
            )
    return found


def pages_of(first: int, stop: int) -> range:
    return range(first // mmap.PAGESIZE, max(first, stop - 1) // mmap.PAGESIZE + 1)


@functools.cache
def _has_page_map() -> bool:
    """Some sandboxes have the file, and fill it with zeros."""
    written = np.ones(1)
    return os.access(_PAGE_MAP, os.R_OK) and any_written([pages_of(written.ctypes.data, 0)])


def any_written(runs: Sequence[range]) -> bool:
    """It takes about 10 ms for a gigabyte that has been read, and a tenth of that for one that has not."""
    try:
        with open(_PAGE_MAP, "rb", buffering=0) as file:  # Each time, since after a fork it would be the parent's.
            pieces = (run[k : k + _PAGES_AT_ONCE] for run in runs for k in range(0, len(run), _PAGES_AT_ONCE))
            entries = (os.pread(file.fileno(), len(x) * _ENTRY_BYTES, x.start * _ENTRY_BYTES) for x in pieces)
            return any(each[_ENTRY_BYTES - 1 :: _ENTRY_BYTES].translate(None, _UNWRITTEN) for each in entries)
    except OSError:
        return True


def fault_counts() -> tuple[int, ...]:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return os.getpid(), usage.ru_minflt, usage.ru_majflt


def joined(runs: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for run in sorted(runs, key=lambda run: run.start):
        if merged and run.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, run.stop))
        else:
            merged.append(run)
    return merged


def stamp(file: str | int) -> tuple[int, ...] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
