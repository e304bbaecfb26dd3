"""Products with a matrix whose rows are full or empty. They run on the dense kernels, and on those for features."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from niello.ir.builder import Value
from niello.ir.composites import products, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64
from niello.ir.primitives import Broadcast, Gather, Monoid, Reshape, RowReduce
from niello.ir.sparse import restructuring
from niello.ir.sparse.collections import Matrix
from niello.ir.sparse.functions import both, disjunction, is_uniform, spread, sum_of, take, trace, truth


class DenseRows(NamedTuple):
    values: Value  # [height, width]
    present: Value  # For each row.


def as_dense_rows(matrix: Matrix) -> DenseRows | None:
    pattern, builder = matrix.pattern, matrix.builder
    height, width = pattern.height, pattern.width
    present = matrix.present if matrix.has_no_gaps else _row_presence(matrix)
    if pattern.fullness is None or present is None:
        return None
    values = spread(matrix.values, matrix.length)
    if pattern.fullness == "all":
        table = values.then(Reshape((height, width)))
    else:
        begins, ends = (shapes.narrow(pattern.offsets, 0, start, height) for start in (0, 1))
        present, ranks = begins < ends, cast(begins, INT64) / builder.sizes([width])
        table = _rows_at(values.then(Reshape((matrix.length // width, width))), ranks, Gather("zero"))
    if not matrix.by_columns:
        return DenseRows(table, present)
    return DenseRows(shapes.transpose(table, [1, 0]), present) if truth(present) else None


def multiply_dense(a: Matrix, b: DenseRows, monoid: Monoid, multiply: Callable[..., Value]) -> Matrix:
    builder, height, width = a.builder, a.shape[0], b.values.shape[1]
    left = as_dense_rows(a)
    if left and truth(b.present) and _is_arithmetic(monoid, multiply, a, b):
        values, present = products.matmul(left.values, b.values), left.present
    else:
        values, present = _sparse_times_dense(restructuring.by_rows(a), b, monoid, multiply)
    if truth(present) is None:
        present = _flatten(shapes.unsqueeze(present, [1]), height, width)
    return Matrix(_flatten(values, height, width), present, restructuring.full_pattern(builder, height, width))


def _sparse_times_dense(a: Matrix, b: DenseRows, monoid: Monoid, multiply: Callable[..., Value]) -> DenseRows:
    builder, offsets, shape = a.builder, a.pattern.offsets, (a.length, b.values.shape[1])
    row, inner = a.indices
    left, row_column, inner_column = (x if is_uniform(x) else shapes.unsqueeze(x, [1]) for x in (a.values, row, inner))
    right = _rows_at(b.values, inner, Gather("impossible"))
    terms = cast(multiply(left, right, row_column, inner_column, builder.iota(shape, 1)), monoid.dtype)
    yes, keep = builder.constant([True]), spread(both(a.present, take(b.present, inner)), a.length)
    every_row = spread(yes, a.shape[0])
    values = offsets.then(RowReduce(monoid), every_row, keep, builder.broadcast(terms, shape))
    return DenseRows(values, offsets.then(RowReduce(disjunction()), every_row, spread(yes, a.length), keep))


def _is_arithmetic(monoid: Monoid, multiply: Callable[..., Value], a: Matrix, b: DenseRows) -> bool:
    dtype, types = monoid.dtype, (a.dtype, b.values.dtype, INT64, INT64, INT64)
    if dtype.kind != "f" or types[:2] != (dtype, dtype) or monoid.combine != sum_of(dtype).combine:
        return False
    return trace(multiply, *types) == trace(lambda x, y, *_: operator.mul(x, y), *types)


def _rows_at(table: Value, rows: Value, gather: Gather) -> Value:
    shape = (rows.shape[0], table.shape[1])
    return table.then(gather, table.builder.broadcast(shapes.unsqueeze(rows, [1]), shape), table.builder.iota(shape, 1))


def _flatten(x: Value, height: Dim, width: Dim) -> Value:
    return x.builder.broadcast(x, (height, width)).then(Reshape((height * width,)))


def _row_presence(matrix: Matrix) -> Value | None:
    """Undoes what `multiply_dense` does to it."""
    node = matrix.present.node
    if matrix.pattern.fullness != "all" or not isinstance(node.op, Reshape):
        return None
    (table,) = node.inputs
    if not isinstance(table.op, Broadcast) or table.rank != 2 or table.inputs[0].shape[1] != 1:
        return None
    return shapes.squeeze(Value(matrix.builder, table.inputs[0]), [1])
