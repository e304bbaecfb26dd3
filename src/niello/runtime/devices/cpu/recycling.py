"""Keeps the memory of large results for the next run, since fresh pages cost a fault and a zeroing each."""

from __future__ import annotations

import weakref

import numpy as np

from niello.ir.dtypes import Array
from niello.runtime.devices.host import memory_bytes

SMALLEST_BYTES = 32 << 20  # Below this, glibc's allocator reuses memory itself.
_MOST_SPARE_BYTES = 512 << 20


def most_spare_bytes() -> int:
    return min(_MOST_SPARE_BYTES, memory_bytes() // 8)


class Recycler:
    """It takes no lock, since a block may come back at any moment and in any thread."""

    def __init__(self) -> None:
        self._spare: dict[int, list[Array]] = {}

    def replace(self, fresh: Array) -> Array:
        """An array like the untouched `fresh`, whose memory comes back once it and all its views are gone."""
        try:
            block = self._spare[fresh.nbytes].pop()
        except LookupError:
            self._spare.clear()  # The sizes have changed, or the caller keeps its results.
            block = fresh.reshape(-1).view(np.uint8)
        # Views keep this array alive, because what it rests on is not an array.
        flat = np.frombuffer(block.data, fresh.dtype)
        weakref.finalize(flat, self._take_back, block).atexit = False
        return flat.reshape(fresh.shape)

    def _take_back(self, block: Array) -> None:
        held = sum(size * len(blocks) for size, blocks in self._spare.copy().items())
        if held + block.size <= most_spare_bytes():
            self._spare.setdefault(block.size, []).append(block)
