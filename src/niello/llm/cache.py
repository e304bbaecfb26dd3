"""The keys and values that a decoder keeps on its device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from niello.ir.dtypes import Array
from niello.llm.architecture import Architecture
from niello.llm.graph import CACHE_TYPE
from niello.runtime.devices import Device
from niello.runtime.devices.host import fresh_pages

LEAST_ROOM = 256


class Row(NamedTuple):
    """The first `length` positions of one row."""

    cache: Cache
    number: int
    length: int


class Cache:
    """Each buffer is [rows, heads, room, size]. What lies beyond a row's tokens is finite, and is never attended to."""

    def __init__(self, device: Device, model: Architecture) -> None:
        self._device, self._model = device, model
        self.shape = 1, model.key_heads, 0, model.head_size
        self._empty = device.upload(np.zeros(self.shape, CACHE_TYPE))
        self.buffers: list[Any] = [self._empty] * (2 * len(model.layers))

    def reserve(self, lengths: Sequence[int], needed: int) -> None:
        """Make room for so many positions, and keep so many of each row."""
        if needed > self.shape[2]:
            self.take([Row(self, number, length) for number, length in enumerate(lengths)], needed)

    def take(self, rows: Sequence[Row], needed: int = 0) -> None:
        """Hold just these from now on. The other caches that they come from are left empty."""
        ample = min(2 * max(row.length for row in rows), self._model.context)
        shape = len(rows), self._model.key_heads, max(needed, ample, LEAST_ROOM), self._model.head_size
        caches = {self, *(row.cache for row in rows)}
        # Until all is moved they count as having no room, so that the next step mends what an interrupt leaves.
        for cache in caches:
            cache.shape = *cache.shape[:2], 0, cache.shape[3]
        for buffer in range(len(self.buffers)):  # One at a time, so that there are never two whole caches.
            whole = _unwritten_zeros(shape)
            for own, (cache, number, length) in zip(whole, rows):
                own[:, :length] = self._device.download(cache.buffers[buffer])[number, :, :length]
            self.buffers[buffer] = self._device.upload(whole)
            for cache in caches - {self}:
                cache.buffers[buffer] = self._empty
        self.shape = shape


def _unwritten_zeros(shape: tuple[int, ...]) -> Array:
    """NumPy would ask for huge pages, which soon span all spare room."""
    pages = fresh_pages(math.prod(shape) * CACHE_TYPE.itemsize, may_be_huge=False)
    return np.frombuffer(pages, CACHE_TYPE).reshape(shape)
