"""Matrices from and to arrays: COO, CSR, CSC and their doubly compressed forms, dense arrays, and dicts."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.graphblas.core import arrays, building
from niello.graphblas.core.collection import Collection, Indexable
from niello.graphblas.core.scalar import Scalar
from niello.graphblas.dtypes import lookup_dtype
from niello.graphblas.exceptions import DimensionMismatch, InvalidObject, InvalidValue
from niello.ir.dtypes import Array


def _is_columnwise(order: str) -> bool:
    if str(order).lower() in ("rowwise", "row", "rows", "c"):
        return False
    if str(order).lower() in ("columnwise", "colwise", "col", "cols", "column", "columns", "f"):
        return True
    raise ArgumentError(f'order must be "rowwise" or "columnwise", not {order!r}')


def _offsets_of(indptr: Any, count: int) -> Array:
    offsets = arrays.integers_of(indptr, "indptr")
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
        raise InvalidValue(f"indptr must start at 0, never fall, and end at the number of indices, which is {count}")
    return offsets.astype(np.int64)


def _is_canonical(offsets: Array, columns: Array) -> bool:
    """Whether the columns of each row ascend without repeats."""
    is_fine = np.ones(len(columns) + 1, bool)
    np.greater(columns[1:], columns[:-1], out=is_fine[1:-1])
    is_fine[offsets] = True
    return bool(is_fine.all())


class Imports(Collection):
    __slots__ = ()

    @classmethod
    def from_coo(
        cls,
        rows: Any,
        columns: Any,
        values: Any = 1.0,
        dtype: Any = None,
        *,
        nrows: Any = None,
        ncols: Any = None,
        dup_op: Any = None,
        name: str | None = None,
    ) -> Self:
        """`values` may be one number for all. Otherwise a position may repeat only if `dup_op` says how to merge."""
        (rows, nrows), (columns, ncols) = arrays.bounded(rows, nrows, "nrows"), arrays.bounded(columns, ncols, "ncols")
        if len(rows) != len(columns):
            raise InvalidValue(f"there are {len(rows)} row indices but {len(columns)} column indices")
        bits, names = ncols.bit_length(), None
        if nrows.bit_length() + bits > 63:  # A position must fit one word, so the indices are numbered first.
            (row_names, rows), (column_names, columns) = (np.unique(x, return_inverse=True) for x in (rows, columns))
            bits, names = len(column_names).bit_length(), (row_names.astype(np.int64), column_names.astype(np.int64))

        def position(keys: Any) -> tuple[Any, Any]:
            row, column = keys >> bits, keys & ((1 << bits) - 1)
            return (names[0][row], names[1][column]) if names else (row, column)

        keys = rows.astype(np.int64) << bits
        np.bitwise_or(keys, columns, out=keys, dtype=np.int64, casting="unsafe")
        given = arrays.values_of(values, dtype)
        keys, values = building.sorted_entries(keys, given, dup_op, lambda key: tuple(map(int, position(key))))
        return cls._of(lazy.from_entries((nrows, ncols), *position(keys), values), lookup_dtype(values.dtype), name)

    @classmethod
    def _from_canonical(cls, shape: Any, offsets: Array, columns: Array, values: Array, name: str | None) -> Self:
        return cls._of(lazy.matrix(shape, offsets, columns, values), lookup_dtype(values.dtype), name)

    @classmethod
    def from_edgelist(cls, edgelist: Any, values: Any = None, dtype: Any = None, **options: Any) -> Self:
        """From (row, column) pairs or (row, column, value) triples, with the options of `from_coo`."""
        if isinstance(edgelist, np.ndarray):
            if edgelist.ndim != 2 or edgelist.shape[1] != 2:
                raise InvalidValue(f"an array of edges must have two columns, not shape {edgelist.shape}")
            fields = list(edgelist.T)
        else:
            edges = list(edgelist)
            if {len(edge) for edge in edges} not in (set(), {2}, {3}):
                raise InvalidValue("the edges must all be (row, column), or all (row, column, value)")
            fields = list(zip(*edges)) or [(), ()]
        if len(fields) == 3 and values is not None:
            raise ArgumentError("the edges have values, so `values` may not be given too")
        rows, columns, values, *_ = *fields, 1.0 if values is None else values
        return cls.from_coo(rows, columns, values, dtype, **options)

    @classmethod
    def from_csr(
        cls,
        indptr: Any,
        col_indices: Any,
        values: Any = 1.0,
        dtype: Any = None,
        *,
        nrows: Any = None,
        ncols: Any = None,
        name: str | None = None,
    ) -> Self:
        """The columns of a row may come in any order."""
        ncols = 0 if ncols is None and not len(col_indices) else ncols
        columns, ncols = arrays.bounded(col_indices, ncols, "ncols", InvalidObject)
        offsets, values = _offsets_of(indptr, len(columns)), arrays.values_of(values, dtype)
        shape = (_lines_of(offsets, nrows, "nrows"), ncols)
        if values.shape in ((), columns.shape) and _is_canonical(offsets, columns):
            return cls._from_canonical(shape, offsets, columns, np.atleast_1d(values), name)
        return cls.from_dcsr(np.arange(shape[0]), offsets, columns, values, nrows=shape[0], ncols=ncols, name=name)

    @classmethod
    def from_csc(
        cls, indptr: Any, row_indices: Any, values: Any = 1.0, dtype: Any = None, *, ncols: Any = None, **options: Any
    ) -> Self:
        """The other options are `nrows` and `name`."""
        ncols = _lines_of(_offsets_of(indptr, len(row_indices)), ncols, "ncols")
        return cls.from_dcsc(np.arange(ncols), indptr, row_indices, values, dtype, ncols=ncols, **options)

    @classmethod
    def from_dcsr(
        cls, compressed_rows: Any, indptr: Any, col_indices: Any, values: Any = 1.0, dtype: Any = None, **options: Any
    ) -> Self:
        """CSR for only the rows that are listed. The options are `nrows`, `ncols` and `name`."""
        rows = _expanded(compressed_rows, indptr, col_indices, options, "nrows", "ncols")
        return cls.from_coo(rows, col_indices, values, dtype, **options)

    @classmethod
    def from_dcsc(
        cls, compressed_cols: Any, indptr: Any, row_indices: Any, values: Any = 1.0, dtype: Any = None, **options: Any
    ) -> Self:
        columns = _expanded(compressed_cols, indptr, row_indices, options, "ncols", "nrows")
        return cls.from_coo(row_indices, columns, values, dtype, **options)

    @classmethod
    def from_dicts(cls, nested_dicts: Any, dtype: Any = None, *, order: str = "rowwise", **options: Any) -> Self:
        """From `{row: {column: value}}`, or from a list of such inner dicts."""
        lines = nested_dicts if isinstance(nested_dicts, Mapping) else dict(enumerate(nested_dicts))
        major = "ncols" if _is_columnwise(order) else "nrows"
        if lines is not nested_dicts and options.get(major) is not None and options[major] != len(lines):
            raise InvalidValue(f"{major} must be the length of the list, which is {len(lines)}, not {options[major]}")
        indptr = [0, *itertools.accumulate(map(len, lines.values()))]
        indices = [index for line in lines.values() for index in line]
        values = [value for line in lines.values() for value in line.values()]
        make: Any = cls.from_dcsc if _is_columnwise(order) else cls.from_dcsr
        matrix: Self = make(list(lines), indptr, indices, values, dtype, **options)
        return matrix

    @classmethod
    def from_scalar(cls, value: Any, nrows: Any, ncols: Any, dtype: Any = None, *, name: str | None = None) -> Self:
        """The full matrix with one value throughout."""
        scalar = Scalar.from_value(value, dtype)
        matrix: Self = cls.kinds[2](scalar.dtype, nrows, ncols, name=name)
        matrix._update(scalar)
        return matrix

    @classmethod
    def from_dense(cls, values: Any, missing_value: Any = None, *, dtype: Any = None, name: str | None = None) -> Self:
        """Every element becomes an entry, except those that equal `missing_value`."""
        array = arrays.values_of(values, dtype)
        if array.ndim != 2:
            raise DimensionMismatch(f"a Matrix is made from an array with two axes, not one of shape {array.shape}")
        height, width = arrays.extent(array.shape[0], "nrows"), arrays.extent(array.shape[1], "ncols")
        arrays.require_room(array.size)
        offsets, columns = np.arange(height + 1) * width, np.tile(np.arange(width, dtype=np.int32), height)
        return cls._from_canonical(array.shape, offsets, columns, array.ravel(), name)._without(missing_value)


def _lines_of(offsets: Array, given: Any, axis: str) -> int:
    if given is not None and given != len(offsets) - 1:
        raise InvalidValue(f"{axis} is {given}, but indptr describes {len(offsets) - 1}")
    return arrays.extent(len(offsets) - 1, axis)


def _expanded(lines: Any, indptr: Any, indices: Any, sizes: dict[str, Any], major: str, minor: str) -> Array:
    """The major index of each entry. It also fills in the `sizes` that `from_coo` could not infer."""
    for axis, given in ((major, lines), (minor, indices)):
        if sizes.get(axis) is None and not len(given):
            sizes[axis] = 0
    lines, sizes[major] = arrays.bounded(lines, sizes.get(major), major)
    _, sizes[minor] = arrays.bounded(indices, sizes.get(minor), minor, InvalidObject)
    offsets = _offsets_of(indptr, len(indices))
    if len(lines) != len(offsets) - 1:
        raise InvalidValue(f"indptr describes {len(offsets) - 1} rows or columns, but {len(lines)} are listed")
    return np.repeat(lines, np.diff(offsets))


class Exports(Indexable):
    """Indices come as uint64 and in order, whatever `sort` says. The arrays are the caller's own."""

    __slots__ = ()

    def _compressed(self, by_columns: bool, dtype: Any, index_type: Any = np.uint64) -> tuple[Array, Array, Array]:
        offsets, indices, values = lazy.read_matrix(self._lazy, by_columns != self._is_transposed)
        return offsets.astype(index_type), indices.astype(index_type), self._exported(values, dtype)

    def _doubly_compressed(self, by_columns: bool, dtype: Any) -> tuple[Array, Array, Array, Array]:
        lines, offsets, indices, values = lazy.read_rows(self._lazy, by_columns != self._is_transposed)
        return (
            lines.astype(np.uint64),
            offsets.astype(np.uint64),
            indices.astype(np.uint64),
            self._exported(values, dtype),
        )

    def to_csr(self, dtype: Any = None, *, sort: bool = True) -> tuple[Array, Array, Array]:
        return self._compressed(False, dtype)

    def to_csc(self, dtype: Any = None, *, sort: bool = True) -> tuple[Array, Array, Array]:
        return self._compressed(True, dtype)

    def to_dcsr(self, dtype: Any = None, *, sort: bool = True) -> tuple[Array, Array, Array, Array]:
        return self._doubly_compressed(False, dtype)

    def to_dcsc(self, dtype: Any = None, *, sort: bool = True) -> tuple[Array, Array, Array, Array]:
        return self._doubly_compressed(True, dtype)

    def to_coo(
        self, dtype: Any = None, *, rows: bool = True, columns: bool = True, values: bool = True, sort: bool = True
    ) -> Any:
        """Rows, columns and values, in the order in which the matrix is stored: a transpose's come column by column.

        None stands for what is not asked for.
        """
        lines, offsets, minor, entries = self._doubly_compressed(self._is_transposed, dtype)
        major = np.repeat(lines, np.diff(offsets).astype(np.int64))
        i, j = (minor, major) if self._is_transposed else (major, minor)
        return i if rows else None, j if columns else None, entries if values else None

    def to_edgelist(self, dtype: Any = None, *, values: bool = True, sort: bool = True) -> tuple[Array, Array | None]:
        rows, columns, entries = self.to_coo(dtype, values=values)
        return np.column_stack([rows, columns]), entries

    def to_dicts(self, order: str = "rowwise") -> dict[int, dict[int, Any]]:
        lines, offsets, indices, values = (x.tolist() for x in self._doubly_compressed(_is_columnwise(order), None))
        spans = (slice(*span) for span in itertools.pairwise(offsets))
        return {line: dict(zip(indices[span], values[span])) for line, span in zip(lines, spans)}
