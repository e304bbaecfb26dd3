"""The buffers behind computed values, and the pools that hand them out again."""

from __future__ import annotations

import itertools
import weakref

import numpy as np

from niello import settings
from niello.engine.lazy.memory import HOST, Frozen, Memory
from niello.engine.lazy.values import Form, Layout, Lazy
from niello.ir.dtypes import BOOL, INT32, Array, DType
from niello.ir.sparse import restructuring
from niello.ir.sparse.collections import Fullness
from niello.locks import cached_property
from niello.runtime.devices import garbage
from niello.runtime.devices.host import memory_bytes

_MOST_SPARES = 8
_MOST_STOCKED_POOLS = 12
_BYTES_PER_COMPUTED_ENTRY = 32  # A column, a value, and the temporaries that they are made from.
_serials = itertools.count(1)


class VectorStore:
    """If it is `listed`, the first `used` indices name exactly the bits that are set. Untouched pages cost nothing.

    That holds while it is a spare too, and is all that a pool promises. Its buffers are in its pool's memory.
    """

    __slots__ = ("indices", "listed", "pool", "present", "serial", "used", "values")

    def __init__(self, pool: Pool, listed: bool) -> None:
        self.serial = next(_serials)
        self.values, self.present, self.indices = pool.memory.allocate(pool.size, pool.dtype, BOOL, INT32)
        self.pool, self.listed, self.used = pool, listed, 0

    def form_for(self, count: int) -> Form:
        """The form of a vector with so many entries here. A listing that has grown too long is given up."""
        pool = self.pool
        if self.listed and count <= pool.longest_listing:
            return pool.list_form
        self.listed = False
        return pool.full_form if count == pool.size else pool.bitmap_form

    def copy_to(self, memory: Memory, layout: Layout) -> tuple[Form, VectorStore]:
        pool = pool_of(self.pool.dtype, self.pool.size, memory)
        copy, forms = pool.take(listed=False), (pool.full_form, pool.bitmap_form, pool.list_form)
        rank = [form.layout for form in forms].index(layout)
        for field in ("values", "present", "indices")[: rank + 1]:
            memory.write(getattr(copy, field), self.pool.memory.download(getattr(self, field)))
        copy.listed, copy.used = self.listed, self.used
        return forms[rank], copy

    def recycle(self) -> None:
        spares = self.pool.spares[self.listed]
        if len(spares) < _MOST_SPARES:
            spares.append(self)


class Pool:
    """The spare stores of one type and size in one memory: those that are not listed, and those that are."""

    def __init__(self, dtype: DType, size: int, memory: Memory) -> None:
        self.dtype, self.size, self.memory = dtype, size, memory
        self.spares: tuple[list[VectorStore], list[VectorStore]] = [], []
        # Past an eighth of the size, a pass over everything on all threads beats walking a list.
        self.longest_listing = min(max(size // 8, 64), size - 1)
        self.list_form, self.bitmap_form = Form("list", (size,), dtype), Form("bitmap", (size,), dtype)
        self.full_form = Form("full", (size,), dtype)

    def take(self, listed: bool) -> VectorStore:
        try:
            return self.spares[listed].pop()
        except IndexError:
            return self._find_another(listed)

    def _find_another(self, listed: bool) -> VectorStore:
        """Wiping a bitmap costs far less than faulting in new pages."""
        try:
            store = self.spares[not listed].pop()
        except IndexError:
            _note_allocation(self)
            return VectorStore(self, listed)
        if listed:
            self.memory.clear(store.present, self.size)
        store.listed, store.used = listed, 0
        return store


class _SpoilingPool(Pool):
    """For NIELLO_CHECK. All is garbage, but for the bitmap of a listed store and the listing that clears it."""

    def take(self, listed: bool) -> VectorStore:
        store = super().take(listed)
        values, indices = (garbage.spoil(np.empty(self.size, dtype)) for dtype in (self.dtype, INT32))
        if listed:
            indices[: store.used] = self.memory.download(store.indices)[: store.used]
        else:
            self.memory.write(store.present, np.ones(self.size, BOOL))
        # Even the value of an absent entry is read, and only 0 and 1 are bools.
        self.memory.write(store.values, values.view(np.uint8) > 1 if self.dtype == BOOL else values)
        self.memory.write(store.indices, indices)
        return store


_pools: weakref.WeakValueDictionary[tuple[DType, int, Memory], Pool] = weakref.WeakValueDictionary()
_stocked: dict[Pool, None] = {}


def pool_of(dtype: DType, size: int, memory: Memory = HOST) -> Pool:
    key = dtype, size, memory
    return _pools.get(key) or _pools.setdefault(key, (_SpoilingPool if settings.checks() else Pool)(*key))


def _note_allocation(pool: Pool) -> None:
    """Only the pools that allocated last keep their spares, which bounds the memory that is held idle."""
    _stocked.pop(pool, None)
    _stocked[pool] = None
    for oldest in list(_stocked)[:-_MOST_STOCKED_POOLS]:
        _stocked.pop(oldest, None)
        for spares in oldest.spares:
            spares.clear()


def most_entries() -> int:
    """That a computed matrix may have. With more, the system would end the process before any allocation failed."""
    return max(restructuring.MOST_ENTRIES, memory_bytes() // _BYTES_PER_COMPUTED_ENTRY)


class PatternStore:
    """Matrices with the same entries share one."""

    def __init__(self, offsets: Frozen, columns: Frozen, is_long: bool) -> None:
        self.offsets, self.columns, self.is_long = offsets, columns, is_long  # A long one has int64 offsets.

    # Before Python 3.12 these share a lock, which a fork could leave taken. So they are for use under the queue's.
    @cached_property
    def degrees(self) -> Array:
        return np.diff(self.offsets.array)

    @cached_property
    def largest_degree(self) -> int:
        return int(self.degrees.max(initial=0))

    def equals(self, other: PatternStore) -> bool:
        pairs = (self.offsets, other.offsets), (self.columns, other.columns)
        return self.is_long == other.is_long and all(np.array_equal(own.array, others.array) for own, others in pairs)

    def fullness(self, width: int) -> Fullness:
        if self.columns.length % width:
            return None
        if self.columns.length == (self.offsets.length - 1) * width:
            return "all"
        return "rows" if np.count_nonzero(np.diff(self.offsets.array)) * width == self.columns.length else None


class MatrixStore:
    """`values` has one element if all entries have the same. It never changes, and has a Form of its own."""

    __slots__ = ("by_columns", "pattern", "values")

    def __init__(self, pattern: PatternStore, values: Frozen) -> None:
        self.pattern, self.values = pattern, values
        self.by_columns: Lazy | None = None  # The same matrix stored the other way, once that has been needed.
