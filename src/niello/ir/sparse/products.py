"""Products over a semiring. How the matrix is stored decides how each runs.

`multiply` takes the two values, and then the row, the inner index and the column as int64.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import BOOL, INT64
from niello.ir.primitives import MaskedProduct, Monoid, Push, RowReduce
from niello.ir.sparse import dense, restructuring
from niello.ir.sparse.collections import Mask, Matrix, SparseBuilder, Vector, parts, where_listed
from niello.ir.sparse.functions import both, disjunction, is_uniform, spread, sum_of, take, trace

Multiply = Callable[[Value, Value, Value, Value, Value], Value]


def reduce_rows(matrix: Matrix, monoid: Monoid, mask: Mask | None = None) -> Vector:
    builder, size = matrix.builder, matrix.shape[0]
    if matrix.is_empty:
        return Vector.empty(builder, monoid.dtype, size)
    matrix = restructuring.by_rows(matrix)
    offsets, values = matrix.pattern.offsets, cast(matrix.values, monoid.dtype)
    wanted, keep = _allowed(mask, matrix), spread(matrix.present, matrix.length)
    if matrix.has_no_gaps:
        lengths = shapes.narrow(offsets, 0, 1, size) - shapes.narrow(offsets, 0, 0, size)
        present = both(wanted, lengths > 0)
        if is_uniform(values) and values.dtype != BOOL and monoid.combine == sum_of(values.dtype).combine:
            return Vector(values * cast(lengths, values.dtype), present, size, masked_by=mask)
    else:
        everything = spread(builder.constant([True]), matrix.length)
        wanted = present = offsets.then(RowReduce(disjunction()), spread(wanted, size), everything, keep)
    if not (monoid.takes_any and is_uniform(values)):
        values = offsets.then(RowReduce(monoid), spread(wanted, size), keep, spread(values, matrix.length))
    return Vector(values, present, size, masked_by=mask)


def matvec(
    matrix: Matrix,
    vector: Vector,
    monoid: Monoid,
    multiply: Multiply,
    mask: Mask | None = None,
    keeps: Callable[[Value, Value], Value] | None = None,
) -> Vector:
    """It pushes if the matrix is stored by columns and the vector has a listing, and otherwise pulls.

    Entries that `mask` forbids are never computed. The column index is 0. `keeps` takes a term and its row, and says
    whether it counts.
    """
    builder, (size, depth) = matrix.builder, matrix.shape
    builder.require(depth, "==", vector.size, f"a matrix of {matrix.shape} cannot multiply a vector of {vector.size}")
    if matrix.is_empty or vector.is_empty:
        return Vector.empty(builder, monoid.dtype, size)
    vector = vector.stored or vector
    listing = vector.support if matrix.by_columns else None
    matrix = matrix if listing else restructuring.by_rows(matrix)
    (row, inner), present = matrix.indices, where_listed(vector.present, listing or ())
    products = multiply(matrix.values, take(vector.values, inner), row, inner, builder.constant([0], INT64))
    terms = matrix.with_entries(cast(products, monoid.dtype), both(matrix.present, take(present, inner)))
    if keeps:
        terms = terms.with_entries(terms.values, both(terms.present, keeps(terms.values, row)))
    if listing is None:
        return reduce_rows(terms, monoid, mask)
    assert isinstance(builder, SparseBuilder)
    pattern, allowed = matrix.pattern, spread(_allowed(mask, matrix), size)
    operands = spread(terms.present, pattern.length), spread(terms.values, pattern.length), allowed
    pushed = builder.fill_slab(Push(monoid), monoid.dtype, size, pattern.offsets, pattern.columns, *listing, *operands)
    return replace(pushed, masked_by=mask)


def matmul(a: Matrix, b: Matrix, monoid: Monoid, multiply: Multiply, mask: Mask | None = None) -> Matrix:
    """Under a mask that is not complemented, only its entries are computed: by dot products if `b` is stored by
    columns, and otherwise by adding up rows of `b`.
    """
    builder = a.builder
    builder.require(a.shape[1], "==", b.shape[0], f"matrices of {a.shape} and {b.shape} cannot be multiplied")
    places = mask.source if mask and not mask.is_complemented else None
    if a.is_empty or b.is_empty or (places and places.is_empty):
        return Matrix.empty(builder, monoid.dtype, a.shape[0], b.shape[1])
    if not places and (rows := dense.as_dense_rows(b)):
        return dense.multiply_dense(a, rows, monoid, multiply)
    a = restructuring.compact(restructuring.by_rows(a))
    b = restructuring.compact(b if places else restructuring.by_rows(b))
    if mask and isinstance(places, Matrix):
        builder.require(a.shape[0], "==", places.shape[0], "the mask does not fit the product")
        builder.require(b.shape[1], "==", places.shape[1], "the mask does not fit the product")
        places = restructuring.by_rows(places)
        marked = restructuring.compact(places.with_entries(places.values, mask.marks(places.values, places.present)))
        pattern = marked.pattern
    else:
        pattern = restructuring.product_pattern(a.pattern, b.pattern)
    function = trace(lambda *factors: cast(multiply(*factors), monoid.dtype), a.dtype, b.dtype, INT64, INT64, INT64)
    operands = [x for m in (a, b) for x in (m.pattern.offsets, m.pattern.columns, spread(m.values, m.length))]
    op = MaskedProduct(monoid, function, b.by_columns, b.pattern.width)
    values, present = parts(builder.apply(op, pattern.offsets, pattern.columns, *operands))
    return Matrix(values, present, pattern, masked_by=mask) if places else Matrix(values, a.present, pattern)


def _allowed(mask: Mask | None, like: Matrix) -> Value:
    if mask is None:
        return like.builder.constant([True])
    assert isinstance(mask.source, Vector)
    source = mask.source.stored or mask.source
    like.builder.require(like.shape[0], "==", source.size, "the mask does not fit the product")
    return mask.allows(source.values, source.present)
