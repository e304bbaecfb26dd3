"""Operations that take a square matrix as a graph."""

from __future__ import annotations

from niello.engine.lazy import Sure
from niello.graphblas import dtypes
from niello.graphblas.core.recipes.base import Recipe, converted, interned
from niello.ir import sparse
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, clamp
from niello.ir.dtypes import FLOAT64, INT32, INT64
from niello.ir.primitives import Closure, Copy, Input, Link, LocalMoves, Triangles
from niello.ir.sparse import Matrix, Vector
from niello.ir.sparse.collections import parts
from niello.ir.sparse.functions import choose, spread, sum_of


def _stored(matrix: Matrix) -> Matrix:
    return sparse.compact(sparse.by_rows(matrix))


def _vertices(matrix: Matrix, given: Vector | None) -> Value:
    """Each index stands for an entry that is missing. What does not fit int32 stays out of range."""
    size = matrix.shape[0]
    own = matrix.builder.iota([size])
    if given is None:
        return cast(own, INT32)
    matrix.builder.require(size, "==", given.size, "the vector does not fit the matrix")
    return spread(_narrowed(choose(given.present, cast(given.values, INT64), own)), size)


def _narrowed(x: Value) -> Value:
    return cast(clamp(cast(x, INT64), -(2**31), 2**31 - 1), INT32)


@interned
def closure(dtype: dtypes.DataType, is_transposed: bool) -> Recipe:
    def compute(matrix: Matrix, start: Vector, stride: Vector) -> Vector:
        builder, start = matrix.builder, converted(start, dtype)
        builder.require(matrix.shape[0], "==", start.size, "the vector does not fit the matrix")
        if matrix.is_empty or start.is_empty:
            return start
        stored = _stored(matrix)
        weights = spread(cast(stored.values, start.dtype), stored.length)
        operands = (
            weights,
            spread(start.values, start.size),
            spread(start.present, start.size),
            cast(stride.values, FLOAT64),
        )
        distance, present = parts(stored.pattern.offsets.then(Closure(), stored.pattern.columns, *operands))
        return Vector(distance, present, start.size)

    return Recipe("closure", dtype, compute, transposed=[is_transposed])


@interned
def link(is_transposed: bool) -> Recipe:
    def compute(matrix: Matrix, most: Vector, *given: Vector) -> Vector:
        pattern, earlier = _stored(matrix).pattern, []
        if given:
            labels, skipped = given
            is_ready = labels.has_no_gaps and labels.dtype == INT32
            matrix.builder.require(pattern.height, "==", labels.size, "the labels do not fit the matrix")
            earlier = [
                spread(labels.values, labels.size) if is_ready else _vertices(matrix, labels),
                _narrowed(skipped.values),
            ]
        return Vector.full(
            pattern.offsets.then(Link(), pattern.columns, _narrowed(most.values), *earlier), pattern.height
        )

    return Recipe("link", dtypes.INT32, compute, transposed=[is_transposed], sure=lambda *_: Sure.ALL, addresses=True)


@interned
def triangles(is_transposed: bool) -> Recipe:
    def compute(matrix: Matrix) -> Vector:
        if matrix.is_empty:
            return Vector.full(matrix.builder.constant([0], INT64), 1)
        pattern = _stored(matrix).pattern
        # The kernel reads whole vectors of them.
        columns = pattern.columns if isinstance(pattern.columns.node.op, Input) else pattern.columns.then(Copy())
        return Vector.full(pattern.offsets.then(Triangles(), columns), 1)

    return Recipe("triangles", dtypes.INT64, compute, transposed=[is_transposed], sure=lambda _: Sure.ALL)


@interned
def local_moves(is_transposed: bool) -> Recipe:
    def compute(matrix: Matrix, resolution: Vector, order: Vector | None = None) -> Vector:
        size = matrix.shape[0]
        if matrix.is_empty:
            return Vector.full(_vertices(matrix, None), size)
        stored = _stored(matrix)
        weights = stored.with_entries(cast(stored.values, FLOAT64), stored.present)
        strengths = sparse.reduce_rows(weights, sum_of(FLOAT64))
        scale = cast(resolution.values, FLOAT64) / sparse.reduce(strengths, sum_of(FLOAT64)).values
        operands = (
            spread(weights.values, stored.length),
            spread(strengths.values, size),
            scale,
            _vertices(matrix, order),
        )
        return Vector.full(stored.pattern.offsets.then(LocalMoves(), stored.pattern.columns, *operands), size)

    return Recipe(
        "local_moves", dtypes.INT32, compute, transposed=[is_transposed], sure=lambda *_: Sure.ALL, addresses=True
    )
