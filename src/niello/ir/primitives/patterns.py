"""Primitives that read or make sparse patterns. A new pattern takes two: one counts each row, and one fills it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import terms
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import INT32, Array
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.primitives.traversals import Traversal, bundle, coordinates, entries_of_rows, find, rows_of_entries
from niello.ir.terms import Bisect, Term


@dataclass(frozen=True)
class EntryRows(Traversal):
    """(offsets): the row of each of `count` entries. Inside a loop over a row's entries it costs nothing."""

    count: Dim
    has_own_loops = False  # Inside a walk along the rows, it is an expression.
    starts_kernel = True

    def infer(self, *operands: Node) -> Type:
        return INT32, (self.count,)

    def reference(self, offsets: Array) -> Array:
        return rows_of_entries(offsets)

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        return terms.convert(terms.position(read.row_of(node.inputs[0], index[0])), INT32)


@dataclass(frozen=True)
class Search(Primitive):
    """(offsets, columns, wanted rows, wanted columns): the entry at each wanted place, or -1."""

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, operands[2].shape

    def reference(self, offsets: Array, columns: Array, wanted_rows: Array, wanted_columns: Array) -> Array:
        return find(
            coordinates(rows_of_entries(offsets), columns), coordinates(wanted_rows, wanted_columns), offsets.dtype
        )

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        offsets, columns, rows, keys = node.inputs
        key = read(keys, index)

        def search(at: Shape) -> Term:
            entry = read.entries(offsets, at[0], columns.shape[0])
            bounds = read(offsets, at), read(offsets, [at[0] + 1])
            return Bisect(node.dtype, entry, *bounds, key, read(columns, [entry]), not isinstance(self, InsertionPoint))

        return read.lookup(node, [read(rows, index)], (offsets.shape[0] - 1,), search)


@dataclass(frozen=True)
class InsertionPoint(Search):
    """Where there is no such entry, the one that would follow it."""

    def reference(self, offsets: Array, columns: Array, wanted_rows: Array, wanted_columns: Array) -> Array:
        entries, wanted = coordinates(rows_of_entries(offsets), columns), coordinates(wanted_rows, wanted_columns)
        return np.asarray(np.searchsorted(entries, wanted), offsets.dtype)


@dataclass(frozen=True)
class KeptEntries(Traversal):
    """(offsets, new offsets, keep): the positions of the `count` entries to keep."""

    count: Dim
    on_demand = (2,)
    walks = 0

    def infer(self, *operands: Node) -> Type:
        return operands[0].dtype, (self.count,)

    def reference(self, offsets: Array, new_offsets: Array, keep: Array) -> Array:
        return np.flatnonzero(keep).astype(offsets.dtype)


@dataclass(frozen=True)
class CountingOrder(Traversal):
    """(keys, starts): the positions that sort `keys` stably, given where each key's run will start."""

    def infer(self, *operands: Node) -> Type:
        return operands[1].dtype, operands[0].shape

    def reference(self, keys: Array, starts: Array) -> Array:
        return np.argsort(keys, kind="stable").astype(starts.dtype)


@dataclass(frozen=True)
class UnionCounts(Traversal):
    """(two patterns): the length of each row of their union."""

    def infer(self, *operands: Node) -> Type:
        return INT32, (operands[0].shape[0] - 1,)

    def reference(self, *patterns: Array) -> Array:
        return _row_lengths(np.union1d(*_both_coordinates(*patterns)), patterns[0])


@dataclass(frozen=True)
class UnionEntries(Traversal):
    """(two patterns, their union's offsets): its columns, and each entry's position in either pattern, or -1."""

    count: Dim

    def parts(self, *operands: Node) -> list[Type]:
        return [(dtype, (self.count,)) for dtype in (INT32, operands[0].dtype, operands[2].dtype)]

    def reference(self, *operands: Array) -> Array:
        left, right = _both_coordinates(*operands[:4])
        union = np.union1d(left, right)
        return bundle(union.astype(INT32), find(left, union, operands[0].dtype), find(right, union, operands[2].dtype))


@dataclass(frozen=True)
class ProductCounts(Traversal):
    """(two patterns): the length of each row of their product, which is `width` columns wide."""

    width: Dim

    def infer(self, *operands: Node) -> Type:
        return INT32, (operands[0].shape[0] - 1,)

    def reference(self, *patterns: Array) -> Array:
        return _row_lengths(_product_coordinates(*patterns), patterns[0])


@dataclass(frozen=True)
class ProductColumns(Traversal):
    """(two patterns, their product's offsets): its `count` columns."""

    width: Dim
    count: Dim

    def infer(self, *operands: Node) -> Type:
        return INT32, (self.count,)

    def reference(self, *operands: Array) -> Array:
        return _product_coordinates(*operands[:4]).astype(INT32)


def _both_coordinates(*patterns: Array) -> tuple[Array, Array]:
    left, right = (coordinates(rows_of_entries(patterns[k]), patterns[k + 1]) for k in (0, 2))
    return left, right


def _product_coordinates(*patterns: Array) -> Array:
    left_offsets, left_columns, right_offsets, right_columns = patterns
    right, left = entries_of_rows(right_offsets, left_columns)
    return np.unique(coordinates(rows_of_entries(left_offsets)[left], right_columns[right]))


def _row_lengths(entries: Array, offsets: Array) -> Array:
    return np.bincount(entries >> 32, minlength=len(offsets) - 1).astype(INT32)
