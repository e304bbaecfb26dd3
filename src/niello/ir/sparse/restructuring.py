"""Composites that make new patterns. Each ends a stage, since the number of entries depends on the data."""

from __future__ import annotations

from niello.ir import scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import reductions, shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import INT32, INT64, DType
from niello.ir.primitives import (
    CountingOrder,
    KeptEntries,
    ProductColumns,
    ProductCounts,
    RowReduce,
    Scatter,
    Search,
    UnionCounts,
    UnionEntries,
)
from niello.ir.sparse.collections import Matrix, Pattern, SparseBuilder, Vector, parts
from niello.ir.sparse.functions import both, spread, sum_of, take, take_found

MOST_ENTRIES = 2**31 - 1  # With int32 offsets.


def compact(matrix: Matrix) -> Matrix:
    """The same matrix without the absent entries of its pattern."""
    if matrix.is_empty:
        return Matrix.empty(matrix.builder, matrix.dtype, *matrix.shape)
    if matrix.has_no_gaps or matrix.stored:
        return matrix.stored or matrix
    old, yes = matrix.pattern, matrix.builder.constant([True])
    keep = spread(matrix.present, old.length)
    operands = spread(yes, old.height), spread(yes, old.length), cast(keep, INT32)
    offsets, count = _offsets(old.offsets.then(RowReduce(sum_of(INT32)), *operands))
    kept = old.offsets.then(KeptEntries(count), offsets, keep)
    pattern = Pattern(offsets, take(old.columns, kept), old.height, old.width)
    return Matrix(take(matrix.values, kept), yes, pattern, matrix.by_columns, matrix.masked_by)


def by_rows(matrix: Matrix) -> Matrix:
    return reorient(matrix) if matrix.by_columns else matrix


def reorient(matrix: Matrix) -> Matrix:
    """The same matrix, stored the other way."""
    if matrix.is_empty:
        return compact(matrix)
    old = matrix.pattern
    offsets, order = counting_sort(old.columns, old.width)
    pattern = Pattern(offsets, take(old.rows, order), old.width, old.height)
    return Matrix(take(matrix.values, order), take(matrix.present, order), pattern, not matrix.by_columns)


def look_up(source: Matrix, places: Matrix) -> tuple[Value, Value]:
    """The values and the presence of `source` at the entries of the pattern of `places`."""
    same_storage = source.pattern is places.pattern and source.by_columns == places.by_columns
    if same_storage or source.is_empty:
        return source.values, source.present
    wanted = (places.pattern.rows, places.pattern.columns)[:: 1 if source.by_columns == places.by_columns else -1]
    found = source.pattern.offsets.then(Search(), source.pattern.columns, *wanted)
    return take_found(source.values, found), both(found >= 0, take_found(source.present, found))


def align(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix]:
    """Both on one pattern, the union of theirs."""
    if a.is_empty or b.is_empty or (a.pattern is b.pattern and a.by_columns == b.by_columns):
        shared = b if a.is_empty else a
    else:
        if a.by_columns != b.by_columns:
            a, b = by_rows(a), by_rows(b)
        operands = a.pattern.offsets, a.pattern.columns, b.pattern.offsets, b.pattern.columns
        offsets, count = _offsets(a.builder.apply(UnionCounts(), *operands))
        columns, *sources = parts(a.builder.apply(UnionEntries(count), *operands, offsets))
        shared = Matrix(a.values, a.present, Pattern(offsets, columns, a.pattern.height, a.pattern.width), a.by_columns)
        a, b = (
            shared.with_entries(take_found(side.values, found), both(found >= 0, take_found(side.present, found)))
            for side, found in zip((a, b), sources)
        )
    left, right = (Matrix(side.values, side.present, shared.pattern, shared.by_columns) for side in (a, b))
    return left, right


def product_pattern(a: Pattern, b: Pattern) -> Pattern:
    operands = a.offsets, a.columns, b.offsets, b.columns
    builder = a.offsets.builder
    offsets, count = _offsets(builder.apply(ProductCounts(b.width), *operands))
    return Pattern(offsets, builder.apply(ProductColumns(b.width, count), *operands, offsets), a.height, b.width)


def full_pattern(builder: Builder, height: Dim, width: Dim) -> Pattern:
    _limit_entries(builder, height * width)
    offsets = builder.iota([height + 1]) * builder.sizes([width])
    columns = shapes.reshape(builder.iota([height, width], 1), [height * width])
    return Pattern(cast(offsets, _offset_type(builder)), cast(columns, INT32), height, width, "all")


def entries(x: Vector | Matrix) -> tuple[tuple[Value, ...], Value]:
    """The int64 indices and the values of the entries that are present, row by row."""
    if isinstance(x, Vector):
        builder = x.builder
        one_row = Pattern(cast(builder.sizes([0, x.size]), INT32), cast(builder.iota([x.size]), INT32), 1, x.size)
        (_, indices), values = entries(Matrix(x.values, x.present, one_row))
        return (indices,), values
    packed = compact(by_rows(x))
    return packed.indices, spread(packed.values, packed.length)


def build(shape: tuple[Dim, ...], indices: tuple[Value, ...], values: Value) -> Vector | Matrix:
    """A collection from its entries in any order. Indices must be in range. A matrix's may not repeat, and where a
    vector's do, the last wins.
    """
    builder, count = values.builder, indices[0].shape[0]
    yes = builder.constant([True])
    if len(shape) == 1:
        blank = Vector.empty(builder, values.dtype, shape[0])
        scattered = (
            spread(base, shape[0]).then(Scatter(), spread(new, count), cast(indices[0], INT64))
            for base, new in ((blank.values, values), (blank.present, yes))
        )
        return Vector(*scattered, shape[0])  # type: ignore[call-arg, arg-type]
    _limit_entries(builder, count)
    rows, columns = (cast(spread(index, count), INT32) for index in indices)
    offsets, order = counting_sort(columns, shape[1])
    unsorted = Pattern(offsets, take(rows, order), shape[1], shape[0])
    return reorient(Matrix(take(values, order), yes, unsorted, by_columns=True))


def _limit_entries(builder: Builder, count: Dim) -> None:
    builder.require(count, "<=", _most_entries(builder) or MOST_ENTRIES, "the matrix would have too many entries")


def _most_entries(builder: Builder) -> int | None:
    return builder.most_entries if isinstance(builder, SparseBuilder) else None


def _offset_type(builder: Builder) -> DType:
    return INT64 if _most_entries(builder) else INT32


def _offsets(lengths: Value) -> tuple[Value, Dim]:
    builder = lengths.builder
    count = builder.measure(shapes.reshape(reductions.reduce(cast(lengths, INT64), scalar.ADD, [0]), ()))
    _limit_entries(builder, count)
    return _starts(lengths), count


def _starts(lengths: Value) -> Value:
    return reductions.scan(shapes.pad(cast(lengths, _offset_type(lengths.builder)), [1], [0]), scalar.ADD, 0)


def counting_sort(keys: Value, limit: Dim) -> tuple[Value, Value]:
    """For keys below `limit`: where each key's run starts, and the positions in order."""
    zero, one = (keys.builder.constant([number], _offset_type(keys.builder)) for number in (0, 1))
    starts = _starts(spread(zero, limit).then(Scatter(scalar.ADD), spread(one, keys.shape[0]), cast(keys, INT64)))
    return starts, keys.then(CountingOrder(), starts)
