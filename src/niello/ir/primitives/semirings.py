"""Primitives that reduce over the entries of a sparse pattern: the three ways to run a product."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from niello.ir import dims, terms
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import BOOL, INT64, Array
from niello.ir.node import Node, Primitive, Reader, Type
from niello.ir.primitives.sweeps import refill, slab_types
from niello.ir.primitives.traversals import (
    Monoid,
    Segment,
    Traversal,
    bundle,
    coordinates,
    entries_of_rows,
    find,
    rows_of_entries,
)
from niello.ir.signature import Signature
from niello.ir.terms import Term


@dataclass(frozen=True)
class RowReduce(Primitive):
    """(offsets, wanted, keep, values): the kept values of each wanted row, combined. Other rows are not visited.

    `values` may have further axes, such as features, and the result then has them too.
    """

    monoid: Monoid

    def infer(self, *operands: Node) -> Type:
        return self.monoid.dtype, (*operands[1].shape, *operands[3].shape[1:])

    def reference(self, offsets: Array, wanted: Array, keep: Array, values: Array) -> Array:
        rows = rows_of_entries(offsets)
        used = keep & wanted[rows]
        return self.monoid.reduce_groups(values[used], rows[used], len(wanted))

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        offsets, wanted, keep, values = node.inputs
        entry = read.entries(offsets, index[0], values.shape[0])
        row, *features = index
        begin = read(offsets, [row])
        end = terms.select(read(wanted, [row]), read(offsets, [row + 1]), begin)
        return Segment(
            node.dtype, self.monoid, entry, begin, end, read(keep, [entry]), read(values, [entry, *features])
        )


@dataclass(frozen=True)
class Push(Traversal):
    """(a slab, offsets, columns, a listing of rows, keep, values, allowed): the slab, holding each allowed column's
    combination of the kept values in those rows. A slab is as in `Relist`.
    """

    monoid: Monoid
    on_demand = (8, 9, 10)
    walks = 4
    overwrites = 3

    def parts(self, *operands: Node) -> list[Type]:
        return slab_types(operands)

    def reference(self, *operands: Array) -> Array:
        offsets, columns, rows, count, keep, values, allowed = operands[4:]
        entries, _ = entries_of_rows(offsets, rows[: count[0]])
        entries = entries[keep[entries] & allowed[columns[entries]]]
        targets = columns[entries]
        order = np.argsort(targets, kind="stable")
        sums = self.monoid.reduce_groups(values[entries][order], targets[order], len(allowed))
        return refill(operands[:4], targets[np.sort(np.unique(targets, return_index=True)[1])], sums)


@dataclass(frozen=True)
class MaskedProduct(Traversal):
    """(a pattern, a matrix, a matrix): the values and the presence of the product at that pattern's entries.

    A matrix is offsets, columns and values. `multiply` takes two values, then the row, the inner index and the column
    as int64. With `by_dots` the second matrix is stored transposed. `width` is the number of columns as it is stored.
    """

    monoid: Monoid
    multiply: Signature
    by_dots: bool
    width: Dim
    on_demand = (4, 7)

    def parts(self, *operands: Node) -> list[Type]:
        return [(self.monoid.dtype, operands[1].shape), (BOOL, operands[1].shape)]

    def reference(self, *operands: Array) -> Array:
        offsets, columns, left_offsets, inner, left_values, right_offsets, right_columns, right_values = operands
        if self.by_dots:
            order = np.argsort(right_columns, kind="stable")
            starts = np.searchsorted(right_columns[order], np.arange(dims.evaluate(self.width, {}) + 1))
            right_offsets, right_columns = starts, rows_of_entries(right_offsets)[order]
            right_values = right_values[order]
        right, left = entries_of_rows(right_offsets, inner)
        indices = rows_of_entries(left_offsets)[left], inner[left], right_columns[right]
        targets = find(coordinates(rows_of_entries(offsets), columns), coordinates(indices[0], indices[2]))
        used = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
        factors = [left_values[left][used], right_values[right][used], *(x[used].astype(INT64) for x in indices)]
        products = np.broadcast_to(self.multiply.evaluate((), factors)[0], used.shape)
        present = np.bincount(targets[used], minlength=len(columns)) > 0
        return bundle(self.monoid.reduce_groups(products, targets[used], len(columns)), present)
