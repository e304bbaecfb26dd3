"""Extracting and assigning by lists of indices, which arrive as full vectors."""

from __future__ import annotations

from typing import Any

from niello.graphblas.core.recipes import shapes
from niello.graphblas.core.recipes.base import Recipe, blank, interned
from niello.graphblas.dtypes import DataType
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, logical_not
from niello.ir.dims import Dim
from niello.ir.sparse import Matrix, Vector
from niello.ir.sparse.functions import both, take, take_found


@interned
def extract_from_vector(dtype: DataType) -> Recipe:
    def compute(v: Vector, indices: Vector) -> Vector:
        v = v.stored or v
        return Vector(take(v.values, indices.values), take(v.present, indices.values), indices.size)

    return Recipe("extract", dtype, compute, keeps_dense=True, addresses=True)


@interned
def extract_from_matrix(dtype: DataType, is_transposed: bool, picks_rows: bool, picks_columns: bool) -> Recipe:
    """An axis that is taken whole has no list."""

    def compute(matrix: Matrix, *lists: Vector) -> Matrix:
        if picks_rows:
            matrix = shapes.picked_rows(matrix, lists[0].values, lists[0].size)
        if picks_columns:
            matrix = sparse.transpose(shapes.picked_rows(sparse.transpose(matrix), lists[-1].values, lists[-1].size))
        return matrix

    return Recipe("extract", dtype, compute, transposed=[is_transposed], addresses=True)


@interned
def assign_to_vector(overwrites: bool) -> Recipe:
    """Its operands are the source, a vector that has the source's index at each target, and the output if it
    `overwrites`. The result is then the whole output; otherwise it is just the new entries, for an accumulator.
    """

    def compute(source: Vector, origins: Vector, *old: Vector) -> Vector:
        source = source.stored or source
        values, present = (take_found(x, origins.values) for x in (source.values, source.present))
        placed = Vector(values, both(origins.present, present), origins.size, origins.support)
        return sparse.write(old[0], placed, sparse.Mask(origins, is_structural=True)) if overwrites else placed

    return Recipe("assign", None, compute, addresses=True)


@interned
def assign_to_matrix(source_rank: int, is_transposed: bool, overwrites: bool) -> Recipe:
    """Its operands are the source, the rows, the columns and the output. The result is as in `assign_to_vector`.

    A vector is a row, unless it `is_transposed`.
    """

    def compute(source: Any, rows: Vector, columns: Vector, old: Matrix) -> Any:
        if source_rank == 0:
            source = sparse.fill(blank(source, source.dtype, (rows.size, columns.size)), source)
        elif source_rank == 1:
            source = shapes.as_column(source) if is_transposed else shapes.repeated_rows(source, 1)
        lists = rows, columns
        origins = [_origins(*pair) for pair in zip(lists, old.shape)]

        def targets(x: Matrix) -> tuple[Value, ...]:
            return tuple(take(indices.values, index) for indices, index in zip(lists, x.indices))

        def is_last_for_its_target(x: Matrix) -> Value:
            return both(*(take(o.values, at).equals(index) for o, at, index in zip(origins, targets(x), x.indices)))

        def is_outside(x: Matrix) -> Value:
            return logical_not(both(*(take(o.present, index) for o, index in zip(origins, x.indices))))

        if source.is_empty:
            placed = blank(source, source.dtype, old.shape)
        else:
            source = sparse.compact(sparse.select(source, is_last_for_its_target))
            placed = sparse.build(old.shape, targets(source), source.values)
        if not overwrites:
            return placed
        return sparse.union(sparse.select(old, is_outside), placed, lambda _, new: cast(new.values, old.dtype))

    return Recipe("assign", None, compute, transposed=[is_transposed and source_rank == 2], addresses=True)


def _origins(indices: Vector, extent: Dim) -> Any:
    """For each index of the axis, the last place in the list that names it."""
    return sparse.build((extent,), (indices.values,), indices.indices[0])
