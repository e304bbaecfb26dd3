"""The buffers behind computed values, and the pools that hand them out again."""

from __future__ import annotations

import functools
import itertools
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from niello.ir.dtypes import Array, DType

if TYPE_CHECKING:
    from niello.engine.lazy.values import Lazy

_MOST_SPARES = 4
_serials = itertools.count(1)


class VectorStore:
    """If it is `listed`, the first `used` indices name exactly the bits that are set. Untouched pages cost nothing."""

    __slots__ = ("indices", "listed", "pool", "present", "serial", "used", "values")

    def __init__(self, pool: Pool) -> None:
        self.serial = next(_serials)
        self.values = np.zeros(pool.size, pool.dtype)
        self.present = np.zeros(pool.size, bool)
        self.indices = np.zeros(pool.size, np.int32)
        self.listed, self.used = True, 0
        self.pool = pool.key


class Pool:
    """Spare stores of one type and size."""

    __slots__ = ("dtype", "key", "listed", "size", "unlisted")

    def __init__(self, dtype: DType, size: int) -> None:
        self.dtype, self.size, self.key = dtype, size, (dtype.char, size)
        self.listed: list[VectorStore] = []
        self.unlisted: list[VectorStore] = []

    def take(self, listed: bool) -> VectorStore:
        spares = self.listed if listed else self.unlisted
        store = spares.pop() if spares else VectorStore(self)
        store.listed = listed
        return store

    def give(self, store: VectorStore) -> None:
        spares = self.listed if store.listed else self.unlisted
        if len(spares) < _MOST_SPARES:
            spares.append(store)


@functools.lru_cache(maxsize=12)
def pool_of(type_code: str, size: int) -> Pool:
    """Only the pools used last are kept, which bounds the memory that they hold."""
    return Pool(np.dtype(type_code), size)


class PatternStore:
    """Matrices with the same entries share one."""

    def __init__(self, offsets: Array, columns: Array) -> None:
        self.offsets, self.columns = offsets, columns

    @cached_property
    def degrees(self) -> Array:
        return np.diff(self.offsets)

    @cached_property
    def largest_degree(self) -> int:
        return int(self.degrees.max(initial=0))


class MatrixStore:
    """`values` has one element if all entries have the same. A matrix is never changed in place."""

    __slots__ = ("by_columns", "pattern", "serial", "values")

    def __init__(self, pattern: PatternStore, values: Array) -> None:
        self.serial = next(_serials)
        self.pattern, self.values = pattern, values
        self.by_columns: Lazy | None = None  # The same matrix stored the other way, once that has been needed.
