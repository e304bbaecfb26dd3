"""The buffers behind computed values, and the pools that hand them out again."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from niello.ir.dtypes import BOOL, INT32, Array, DType
from niello.ir.sparse.collections import Fullness
from niello.runtime.devices.host import zeroed

if TYPE_CHECKING:
    from niello.engine.lazy.values import Lazy

Layout = Literal["empty", "scalar", "full", "bitmap", "list", "rows", "columns"]

_MOST_SPARES = 8
_MOST_STOCKED_POOLS = 12
_serials = itertools.count(1)


@dataclass(frozen=True, eq=False, slots=True)
class Form:
    """How a value is stored. Values share these objects where they can, as plans are found by their identity."""

    layout: Layout
    shape: tuple[int, ...]
    dtype: DType
    is_uniform: bool = False  # Whether a matrix stores one value for all its entries.
    fullness: Fullness = None


class VectorStore:
    """If it is `listed`, the first `used` indices name exactly the bits that are set. Untouched pages cost nothing."""

    __slots__ = ("indices", "listed", "pool", "present", "serial", "used", "values")

    def __init__(self, pool: Pool, listed: bool) -> None:
        self.serial = next(_serials)
        self.values, self.present, self.indices = zeroed(*((pool.size, x) for x in (pool.dtype, BOOL, INT32)))
        self.pool, self.listed, self.used = pool, listed, 0

    def form_for(self, count: int) -> Form:
        """The form of a vector with so many entries here. A listing that has grown too long is given up."""
        pool = self.pool
        if self.listed and count <= pool.longest_listing:
            return pool.list_form
        self.listed = False
        return pool.full_form if count == pool.size else pool.bitmap_form

    def recycle(self) -> None:
        spares = self.pool.spares[self.listed]
        if len(spares) < _MOST_SPARES:
            spares.append(self)


class Pool:
    """The spare stores of one type and size: those that are not listed, and those that are."""

    def __init__(self, dtype: DType, size: int) -> None:
        self.dtype, self.size = dtype, size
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
            store.present.fill(False)
        store.listed, store.used = listed, 0
        return store


_pools: weakref.WeakValueDictionary[tuple[DType, int], Pool] = weakref.WeakValueDictionary()
_stocked: dict[Pool, None] = {}


def pool_of(dtype: DType, size: int) -> Pool:
    return _pools.get((dtype, size)) or _pools.setdefault((dtype, size), Pool(dtype, size))


def _note_allocation(pool: Pool) -> None:
    """Only the pools that allocated last keep their spares, which bounds the memory that is held idle."""
    _stocked.pop(pool, None)
    _stocked[pool] = None
    for oldest in list(_stocked)[:-_MOST_STOCKED_POOLS]:
        _stocked.pop(oldest, None)
        for spares in oldest.spares:
            spares.clear()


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

    def equals(self, other: PatternStore) -> bool:
        return np.array_equal(self.offsets, other.offsets) and np.array_equal(self.columns, other.columns)

    def fullness(self, width: int) -> Fullness:
        if len(self.columns) % width:
            return None
        if len(self.columns) == (len(self.offsets) - 1) * width:
            return "all"
        return "rows" if np.count_nonzero(self.degrees) * width == len(self.columns) else None


class MatrixStore:
    """`values` has one element if all entries have the same. It never changes, and has a Form of its own."""

    __slots__ = ("by_columns", "pattern", "values")

    def __init__(self, pattern: PatternStore, values: Array) -> None:
        self.pattern, self.values = pattern, values
        self.by_columns: Lazy | None = None  # The same matrix stored the other way, once that has been needed.
