"""Sparse vectors and matrices as tensors, and the algebra of GraphBLAS as composites over them.

A function that a caller supplies maps Values to a Value element by element. It may get a Value of size 1 in place of
one that is the same everywhere, and it also sees the undefined values of absent entries.
"""

from niello.ir.primitives import Monoid
from niello.ir.sparse.algebra import apply, fill, intersect, reduce, select, transpose, union, write
from niello.ir.sparse.collections import Listing, Mask, Matrix, Pattern, Slab, SparseBuilder, Vector
from niello.ir.sparse.functions import any_of, monoid
from niello.ir.sparse.products import matmul, matvec, reduce_rows
from niello.ir.sparse.restructuring import MOST_ENTRIES, build, by_rows, compact, entries

__all__ = [
    "MOST_ENTRIES",
    "Listing",
    "Mask",
    "Matrix",
    "Monoid",
    "Pattern",
    "Slab",
    "SparseBuilder",
    "Vector",
    "any_of",
    "apply",
    "build",
    "by_rows",
    "compact",
    "entries",
    "fill",
    "intersect",
    "matmul",
    "matvec",
    "monoid",
    "reduce",
    "reduce_rows",
    "select",
    "transpose",
    "union",
    "write",
]
