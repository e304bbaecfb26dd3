"""What a plan's kept stages left, for the graphs that it has lately been run on."""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from niello import locks
from niello.ir.dtypes import Array

_MOST_GRAPHS = 64
_MOST_BYTES = 128 << 20  # Of the inputs of all graphs but the latest. Their patterns take about as much again.
_SAMPLED = 16
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.pythonapi)
)

T = TypeVar("T")


class _Entry(NamedTuple):
    inputs: Sequence[Array]  # Copies, since a caller may change an array in ways that nothing else shows.
    value: Any


class KeptGraphs(Generic[T]):
    """It holds the latest, and those that come back in turn, as the relations of one graph do. A stream leaves none."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}  # The least recently used comes first.
        self._passing: Hashable = None  # The key of an entry that has not come back yet.
        self._seen: deque[Hashable] = deque(maxlen=_MOST_GRAPHS)
        self._lock = locks.new()

    def find(self, sizes: Mapping[str, int], inputs: Sequence[Array]) -> T | None:
        """With none, it also makes room for the one to be added."""
        key = _key(sizes, inputs)
        entry = self._entries.get(key)
        is_same = entry is not None and all(map(_are_equal, inputs, entry.inputs))
        with self._lock:
            self._entries.pop(key, None)
            if entry and is_same:
                self._entries[key] = entry
                value: T = entry.value
                return value
            self._entries.pop(self._passing, None)
            while len(self._entries) >= _MOST_GRAPHS or self._bytes() > _MOST_BYTES:
                del self._entries[next(iter(self._entries))]
        return None

    def add(self, sizes: Mapping[str, int], inputs: Sequence[Array], value: T) -> None:
        key, entry = _key(sizes, inputs), _Entry([array.copy() for array in inputs], value)
        with self._lock:
            self._entries.pop(self._passing, None)
            self._entries[key], self._passing = entry, None if key in self._seen else key
            if key not in self._seen:
                self._seen.append(key)

    def _bytes(self) -> int:
        return sum(array.nbytes for entry in self._entries.values() for array in entry.inputs)


def _key(sizes: Mapping[str, int], inputs: Sequence[Array]) -> Hashable:
    """It tells most graphs apart at a glance."""
    return *sizes.values(), *(array.flat[:: array.size // _SAMPLED + 1].tobytes() for array in inputs)


def _are_equal(array: Array, copy: Array) -> bool:
    if array.flags.c_contiguous and array.nbytes == copy.nbytes:  # NumPy would first store each comparison.
        return not _memcmp(array.ctypes.data, copy.ctypes.data, copy.nbytes)
    return np.array_equal(array, copy)
