"""Vectors as matrices, diagonals, and shifts. An operand called `like` only lends its shape."""

from __future__ import annotations

from typing import Any

from niello.graphblas.core.recipes.base import Recipe, blank, converted, interned
from niello.graphblas.dtypes import DataType
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, clamp, maximum
from niello.ir.dims import Dim
from niello.ir.dtypes import INT32
from niello.ir.sparse import Matrix, Pattern, Vector, restructuring
from niello.ir.sparse.functions import both, spread, take, take_found


def one_in_each_row(columns: Value, height: Dim, width: Dim) -> Pattern:
    offsets = columns.builder.iota([height + 1])
    return Pattern(cast(offsets, INT32), spread(cast(columns, INT32), height), height, width)


def as_column(v: Vector) -> Matrix:
    return Matrix(v.values, v.present, one_in_each_row(v.builder.constant([0], INT32), v.size, 1))


def repeated_rows(v: Vector, height: Dim) -> Any:
    """The matrix whose every row is `v`."""
    builder = v.builder
    if v.is_empty:
        return blank(v, v.dtype, (height, v.size))
    whole = Pattern(cast(builder.sizes([0, v.size]), INT32), cast(builder.iota([v.size]), INT32), 1, v.size)
    row = Matrix(v.values, v.present, whole)
    if height == 1:
        return row
    return picked_rows(row, builder.constant([0], INT32), height)


def picked_rows(matrix: Matrix, rows: Value, height: Dim) -> Matrix:
    """The rows with these numbers, which may repeat."""
    yes = matrix.builder.constant([True])
    picker = Matrix(yes, yes, one_in_each_row(rows, height, matrix.shape[0]))
    return sparse.matmul(picker, matrix, sparse.any_of(matrix.dtype), lambda _, entry, *indices: entry)


def at_entries_of(matrix: Matrix, v: Vector, axis: int) -> Matrix:
    """On the pattern of `matrix`, the entry of `v` that each entry's row (axis 0) or column names."""
    index = matrix.indices[axis]
    return Matrix(take(v.values, index), take(v.present, index), matrix.pattern, matrix.by_columns)


def _diagonal(size: Dim, k: Value, height: Dim, width: Dim) -> Pattern:
    builder = k.builder
    offsets = clamp(builder.iota([height + 1]) - maximum(-k, 0), 0, builder.sizes([size]))
    return Pattern(cast(offsets, INT32), cast(builder.iota([size]) + maximum(k, 0), INT32), height, width)


@interned
def unchanged(name: str, dtype: DataType, is_transposed: bool) -> Recipe:
    return Recipe(name, dtype, lambda x: converted(x, dtype), transposed=[is_transposed])


@interned
def diagonal_matrix(dtype: DataType) -> Recipe:
    def compute(v: Vector, k: Vector, like: Matrix) -> Matrix:
        return Matrix(v.values, v.present, _diagonal(v.size, k.values, *like.shape))

    return Recipe("diag", dtype, compute, addresses=True)


@interned
def diagonal_vector(dtype: DataType) -> Recipe:
    def compute(matrix: Matrix, k: Vector, like: Vector) -> Vector:
        places = Matrix(k.values, k.present, _diagonal(like.size, k.values, *matrix.shape))
        return Vector(*restructuring.look_up(matrix, places), like.size)

    return Recipe("diag", dtype, compute, addresses=True)


@interned
def reposition(name: str, rank: int, dtype: DataType, is_transposed: bool) -> Recipe:
    def inside(index: Value, extent: Dim) -> Value:
        return (index >= 0) & (index < index.builder.sizes([extent]))

    def compute(x: Any, like: Any, *offsets: Vector) -> Any:
        if x.is_empty:
            return blank(x, x.dtype, like.shape)
        if rank == 1:
            source = like.indices[0] - offsets[0].values
            present = both(inside(source, x.size), take_found(x.present, source))
            return Vector(take_found(x.values, source), present, like.size)

        def moved(part: Any) -> tuple[Value, ...]:
            return tuple(index + offset.values for index, offset in zip(part.indices, offsets))

        kept = sparse.compact(sparse.select(x, lambda x: both(*map(inside, moved(x), like.shape))))
        return sparse.build(like.shape, moved(kept), kept.values)

    return Recipe(name, dtype, compute, transposed=[is_transposed], addresses=True)
