"""Sparse collections in a graph: a tensor of `values`, and a bool tensor that says which are `present`.

Either may have size 1, and is then the same everywhere. So maps, masks and accumulators are ordinary maps.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from niello.ir.builder import Builder, Value
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT32, INT64, DType
from niello.ir.node import Node
from niello.ir.primitives import Elementwise, EntryRows, Part, Slice, Traversal
from niello.ir.sparse.functions import both, spread, truth
from niello.locks import cached_property

# Whether "all" of a pattern's places have an entry, or each of its "rows" is either full or empty.
Fullness = Literal["all", "rows"] | None


class Listing(NamedTuple):
    indices: Value
    used: Value


class Slab(NamedTuple):
    """The buffers of a vector with few entries. The listing names exactly those that are present."""

    values: Value
    present: Value
    indices: Value
    used: Value


class SparseBuilder(Builder):
    """It asks its caller for a spare slab wherever a kernel fills one.

    The patterns that it makes have int64 offsets if it is given the `most_entries` that they may have.
    """

    def __init__(self, most_entries: int | None = None) -> None:
        super().__init__()
        self.most_entries = most_entries
        self.keys: dict[
            Dim, Value
        ] = {}  # For an axis that stands for a longer one, the index that each place has there.
        self.slabs: list[tuple[Slab, Slab]] = []  # Each as it arrives, and as it is left.
        self.bitmaps: dict[Node, Node] = {}  # For a listing's indices, the bitmap that has just those set.

    @property
    def measured(self) -> list[Node]:
        """These are computed even if no result needs them."""
        return list(self._measures.values())

    def fill_slab(self, op: Traversal, dtype: DType, size: Dim, *operands: Value) -> Vector:
        types = (dtype, size), (BOOL, size), (INT32, size), (INT32, 1)
        names = (f"slab{len(self.slabs)}.{field}" for field in Slab._fields)
        spare = Slab(*(self.input(name, kind, [extent]) for name, (kind, extent) in zip(names, types)))
        filled = Slab(*parts(self.apply(op, *spare, *operands)))
        self.slabs.append((spare, filled))
        self.bitmaps[filled.indices.node] = filled.present.node
        return Vector(filled.values, filled.present, size, Listing(filled.indices, filled.used), slab=filled)


def where_listed(x: Value, listing: Sequence[Value]) -> Value:
    """`x`, for a reader that visits only the listing, and so need not look at its bitmap."""
    builder = x.builder
    if (
        not listing
        or not isinstance(builder, SparseBuilder)
        or (bitmap := builder.bitmaps.get(listing[0].node)) is None
    ):
        return x

    @functools.cache
    def rebuilt(node: Node) -> Node:
        if node is bitmap:
            return spread(builder.constant([True]), node.shape[0]).node
        # A whole slice is how an operand's size comes to be spelled like another's.
        is_aligned = isinstance(node.op, Elementwise) or node.op == Slice((0,), (1,), node.shape)
        return node.with_inputs(list(map(rebuilt, node.inputs))) if is_aligned else node

    return builder.constant([True]) if x.node is bitmap else Value(builder, rebuilt(x.node))


def parts(results: Value) -> list[Value]:
    op = results.node.op
    assert isinstance(op, Traversal)
    return [results.then(Part(number, *kind)) for number, kind in enumerate(op.parts(*results.node.inputs))]


@dataclass(frozen=True, eq=False)
class Collection:
    values: Value
    present: Value

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def builder(self) -> Builder:
        return self.values.builder

    @property
    def is_empty(self) -> bool:
        """Whether it is known to be, whatever the data."""
        return truth(self.present) is False

    @property
    def has_no_gaps(self) -> bool:
        return truth(self.present) is True

    def with_entries(self, values: Value, present: Value) -> Self:
        """Other values, at some or all of the places that this one has."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Vector(Collection):
    """A scalar is a vector of size 1. The optional fields say how it can be computed without visiting every index."""

    size: Dim
    support: Listing | None = None  # Every entry is among these.
    base: Vector | None = None  # An input that it equals...
    changes: Listing | None = None  # ...except at these indices.
    only_adds: bool = False  # Whether it has all the entries of `base`.
    slab: Slab | None = None  # Where it is already stored.
    stored: Vector | None = None  # The same vector, read back from memory.
    masked_by: Mask | None = None  # It has no entry that this forbids.

    @staticmethod
    def empty(builder: Builder, dtype: DType, size: Dim) -> Vector:
        return Vector(builder.constant([0], dtype), builder.constant([False]), size)

    @staticmethod
    def full(values: Value, size: Dim) -> Vector:
        return Vector(values, values.builder.constant([True]), size)

    @property
    def shape(self) -> tuple[Dim]:
        return (self.size,)

    @property
    def length(self) -> Dim:
        """Of `values` and `present`."""
        return self.size

    @property
    def indices(self) -> tuple[Value]:
        return (self.builder.iota([self.size]),)

    def with_entries(self, values: Value, present: Value) -> Vector:
        if values.node is self.values.node and present.node is self.present.node:
            return self
        return Vector(values, present, self.size, self.support, masked_by=self.masked_by)


@dataclass(frozen=True, eq=False)
class Pattern:
    offsets: Value
    columns: Value
    height: Dim
    width: Dim
    fullness: Fullness = None

    @property
    def length(self) -> Dim:
        return self.columns.shape[0]

    @cached_property
    def rows(self) -> Value:
        return self.offsets.then(EntryRows(self.length))


@dataclass(frozen=True, eq=False)
class Matrix(Collection):
    """Its values follow the entries of `pattern`, which is that of its transpose if it is stored `by_columns`."""

    pattern: Pattern
    by_columns: bool = False
    masked_by: Mask | None = None
    stored: Matrix | None = None  # The same matrix without its gaps, if that is being made anyway.

    @staticmethod
    def empty(builder: Builder, dtype: DType, height: Dim, width: Dim) -> Matrix:
        pattern = Pattern(spread(builder.constant([0], INT32), height + 1), builder.constant([], INT32), height, width)
        return Matrix(builder.constant([0], dtype), builder.constant([False]), pattern)

    @property
    def shape(self) -> tuple[Dim, Dim]:
        pattern = self.pattern
        return (pattern.width, pattern.height) if self.by_columns else (pattern.height, pattern.width)

    @property
    def length(self) -> Dim:
        return self.pattern.length

    @property
    def indices(self) -> tuple[Value, Value]:
        major, minor = cast(self.pattern.rows, INT64), cast(self.pattern.columns, INT64)
        return (minor, major) if self.by_columns else (major, minor)

    def with_entries(self, values: Value, present: Value) -> Matrix:
        if truth(present) is False:
            # A matrix without entries lends its values to any pattern, so they may not have this one's length.
            values = self.builder.constant([0], values.dtype)
        return Matrix(values, present, self.pattern, self.by_columns, self.masked_by)


@dataclass(frozen=True, eq=False)
class Mask:
    source: Vector | Matrix
    is_structural: bool = False
    is_complemented: bool = False

    def marks(self, values: Value, present: Value) -> Value:
        """Where the mask is set, before any complement, given its source's entries at some places."""
        return present if self.is_structural else both(present, cast(values, BOOL))

    def allows(self, values: Value, present: Value) -> Value:
        marks = self.marks(values, present)
        return marks ^ True if self.is_complemented else marks
