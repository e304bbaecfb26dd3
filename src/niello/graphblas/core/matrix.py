"""Sparse matrices and their transposes."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Self

from niello.engine import lazy
from niello.graphblas.core import arrays, moving, statements
from niello.graphblas.core.collection import Collection, offset_operand, shape_operand
from niello.graphblas.core.exchange import Exports, Imports
from niello.graphblas.core.expressions import PLUS_TIMES, Expression, expression, product_shape
from niello.graphblas.core.masks import Mask, as_mask
from niello.graphblas.core.operand import collection_operand, describe, scalar_operand
from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.aggregators import Composite
from niello.graphblas.core.operators.catalog import BINARY, MONOIDS
from niello.graphblas.core.recipes import networks, products, shapes
from niello.graphblas.core.vector import Vector
from niello.graphblas.dtypes import FP64, DataType, lookup_dtype
from niello.graphblas.exceptions import DimensionMismatch, DomainMismatch, InvalidIndex, InvalidValue
from niello.ir.dtypes import Number


class _MatrixMethods(Exports):
    """Those that only read, which a transpose has too."""

    __slots__ = ()

    @property
    def nrows(self) -> int:
        return self.shape[0]

    @property
    def ncols(self) -> int:
        return self.shape[1]

    def mxv(self, other: Any, op: Any = PLUS_TIMES) -> Expression:
        """The product with a vector on the right."""
        if type(other) is not Vector:
            other = collection_operand(other, "the other operand of mxv", 1)
        height, width = self.shape
        if width != other.shape[0]:
            product_shape("mxv", self, other)
        recipe = products.matvec("mxv", op, self.dtype, other.dtype, self._is_transposed)
        return expression(recipe, (self, other), (height,))

    def mxm(self, other: Any, op: Any = PLUS_TIMES) -> Expression:
        """The product with a matrix on the right. Under a mask, `A.mxm(B.T)` runs as dot products."""
        other = collection_operand(other, "the other operand of mxm", 2)
        shape = product_shape("mxm", self, other)
        recipe = products.mxm(op, self.dtype, other.dtype, self._is_transposed, other._is_transposed)
        return expression(recipe, (self, other), shape)

    def kronecker(self, other: Any, op: Any = BINARY["times"]) -> Any:
        other = collection_operand(other, "the other operand of kronecker", 2)
        shape = tuple(arrays.extent(a * b, "a side of the Kronecker product") for a, b in zip(self.shape, other.shape))
        op = registry.cacheable(op)
        recipe = products.kronecker(op, self.dtype, other.dtype, self._is_transposed, other._is_transposed)
        if moving.is_needed(shape, self, other) and recipe.op:
            return moving.Moved(shape, recipe.op.return_type, moving.kronecker, self, other, recipe.op)
        return expression(recipe, (self, other), shape)

    def power(self, n: Any, op: Any = PLUS_TIMES) -> Any:
        """The product of `n` copies, by repeated squaring."""
        self._require_square("power")
        if (n := arrays.integer(n, "the exponent")) < 0:
            raise InvalidValue(f"the exponent may not be negative, but is {n}")
        semiring = registry.typed_semiring(op, "the operator of power", self.dtype, self.dtype)
        if n == 0:
            if semiring.binaryop.monoid is None:
                raise InvalidValue(f"the power 0 needs an identity, and {semiring.binaryop} has none")
            result = Vector.from_scalar(semiring.binaryop.monoid.identity, self.nrows, self.dtype).diag()
        else:
            result = self
        for bit in f"{n:b}"[1:]:
            result = result.mxm(result, semiring).new()
            result = result.mxm(self, semiring).new() if bit == "1" else result
        recipe = shapes.unchanged("power", self.dtype, result._is_transposed)
        return expression(recipe, (result,), self.shape)

    @property
    def has_symmetric_pattern(self) -> bool:
        """Whether there is an entry at (j, i) for each at (i, j). Only the first call costs anything."""
        return lazy.has_symmetric_pattern(self._lazy)

    @property
    def longest_row(self) -> int:
        """The most entries that any row has. Only the first call costs anything."""
        return lazy.longest_row(self._lazy, self._is_transposed)

    def link(self, labels: Any = None, *, most: Any = None, skip: Any = None) -> Expression:
        """For each vertex, as INT32, the lowest one that the entries join it to, in whichever direction they point.

        Only the first `most` entries of each row count. `labels` are those of an earlier call, and stay joined. A row
        whose label is `skip` does not count.
        """
        self._require_square("link")
        if (most := 2**31 - 1 if most is None else arrays.integer(most, "most")) < 0:
            raise InvalidValue(f"most may not be negative, but is {most}")
        operands = [self, scalar_operand(min(most, 2**31 - 1), "most")]
        if labels is not None:
            operands += self._for_vertices(labels, "labels"), scalar_operand(-1 if skip is None else skip, "skip")
        elif skip is not None:
            raise InvalidValue("`skip` is a label, so it needs `labels`")
        return expression(networks.link(self._is_transposed), tuple(operands), self.shape[:1])

    def triangles(self) -> Expression:
        """How many i > j > k have entries at (i, j), (i, k) and (j, k). Nothing is copied, and no value is read."""
        self._require_square("triangles")
        return expression(networks.triangles(self._is_transposed), (self,), ())

    def local_moves(self, resolution: Any = 1.0, order: Any = None) -> Expression:
        """For each vertex of a symmetric matrix of weights, as INT32, its group after Louvain's first phase.

        Each starts alone, and moves to a neighbour's group while that raises the modularity. `order` lists the vertices
        as they are to be visited.
        """
        self._require_square("local_moves")
        given = [] if order is None else [self._for_vertices(order, "order")]
        operands = self, scalar_operand(resolution, "resolution"), *given
        return expression(networks.local_moves(self._is_transposed), operands, self.shape[:1])

    def _require_square(self, method: str) -> None:
        if self.nrows != self.ncols:
            raise DimensionMismatch(f"{method} takes a square Matrix, not {describe(self)}")

    def _for_vertices(self, vector: Any, role: str) -> Any:
        vector = collection_operand(vector, f"`{role}`", 1)
        if vector.size != self.nrows:
            raise DimensionMismatch(f"`{role}` must have the size {self.nrows}, not {vector.size}")
        if vector.dtype.np_type.kind not in "iu":
            raise DomainMismatch(f"`{role}` must hold integers, not {vector.dtype}")
        return vector

    def reduce_rowwise(self, op: Any = MONOIDS["plus"]) -> Any:
        """Each row's entries, combined. A row without any gives no entry."""
        return self._reduce_lines("reduce_rowwise", 0, op)

    def reduce_columnwise(self, op: Any = MONOIDS["plus"]) -> Any:
        return self._reduce_lines("reduce_columnwise", 1, op)

    def _reduce_lines(self, name: str, axis: int, op: Any) -> Any:
        if type(op) is Composite:
            return op.over(lambda part: self._reduce_lines(name, axis, part))
        recipe = products.reduce_rows(name, op, self.dtype, self._is_transposed != bool(axis))
        return expression(recipe, (self,), (self.shape[axis],))

    def reduce_scalar(self, op: Any = MONOIDS["plus"], *, allow_empty: bool = True) -> Any:
        """Without entries, the result is an empty Scalar, or else the monoid's identity."""
        return self._reduce("reduce_scalar", op, allow_empty)

    def diag(self, k: Any = 0, dtype: Any = None, *, name: str | None = None) -> Any:
        """The `k`th diagonal above the main one, as a Vector."""
        k = arrays.integer(k, "k")
        size = self._diagonal_size(k)
        if moving.is_needed((size,), self):
            return moving.Moved((size,), self.dtype, moving.diag, self, k).new(dtype, name=name)
        operands = self, offset_operand(-k if self._is_transposed else k), shape_operand(size)
        return expression(shapes.diagonal_vector(self.dtype), operands, (size,)).new(dtype, name=name)

    def _diagonal_size(self, k: int) -> int:
        return max(0, min(self.nrows + min(k, 0), self.ncols - max(k, 0)))

    def reposition(self, row_offset: Any, column_offset: Any, *, nrows: Any = None, ncols: Any = None) -> Any:
        """Add the offsets to every entry's indices, and drop those that then lie outside."""
        return self._repositioned("reposition", (row_offset, column_offset), self._shape_with(nrows, ncols))

    def _shape_with(self, nrows: Any, ncols: Any) -> tuple[int, int]:
        height = self.nrows if nrows is None else arrays.extent(nrows, "nrows")
        return height, self.ncols if ncols is None else arrays.extent(ncols, "ncols")

    def get(self, row: Any, col: Any, default: Any = None) -> Any:
        element = self._element((row, col))
        return default if element is None else element

    def __iter__(self) -> Iterator[tuple[int, int]]:
        rows, columns, _ = self.to_coo(values=False)
        return zip(rows.tolist(), columns.tolist())


class Matrix(_MatrixMethods, Imports, Collection):
    """`nrows` by `ncols` positions, of which some hold a value of type `dtype`."""

    __slots__ = ("_edits", "_unedited")
    _edits: dict[tuple[int, ...], Number | None] | None  # With None for an element that was deleted.
    _unedited: lazy.Lazy

    def __new__(cls, dtype: Any = FP64, nrows: Any = 0, ncols: Any = 0, *, name: str | None = None) -> Self:
        found, shape = lookup_dtype(dtype), (arrays.extent(nrows, "nrows"), arrays.extent(ncols, "ncols"))
        return cls._of(lazy.empty(shape, found.np_type), found, name)

    @property
    def T(self) -> TransposedMatrix:
        """A view. A product reads it without a copy where it can, and otherwise makes one that the matrix keeps."""
        return TransposedMatrix(self)

    def resize(self, nrows: Any, ncols: Any) -> None:
        self._resize((arrays.extent(nrows, "nrows"), arrays.extent(ncols, "ncols")))

    def build(
        self,
        rows: Any,
        columns: Any,
        values: Any,
        *,
        dup_op: Any = None,
        clear: bool = False,
        nrows: Any = None,
        ncols: Any = None,
    ) -> None:
        """As `from_coo`, into this matrix, which must be empty unless `clear` is set."""
        nrows, ncols = self._shape_with(nrows, ncols)
        self._rebuild(self.from_coo(rows, columns, values, self.dtype, nrows=nrows, ncols=ncols, dup_op=dup_op), clear)

    def setdiag(self, values: Any, k: Any = 0, *, mask: Any = None, accum: Any = None) -> None:
        """Write a scalar, a Vector or an array to the `k`th diagonal. The mask is a Vector, or has this shape."""
        k = arrays.integer(k, "k")
        if k and not -self.nrows < k < self.ncols:
            raise InvalidIndex(f"{describe(self)} has no diagonal {k}")
        if mask is not None and (given := as_mask(mask)).parent.ndim == 2:
            if given.parent.shape != self.shape:
                raise statements.mask_mismatch(given, self.shape)
            mask = type(given)()
            mask.parent = given.parent.diag(k)
        diagonal = self.diag(k)
        diagonal(mask=mask, accum=accum)[:] << values
        rest = self.select("offdiag", k)
        self._update(rest.ewise_add(diagonal._on_diagonal(k, self.shape), BINARY["second"]))

    @property
    def _lazy(self) -> lazy.Lazy:
        if self._edits:
            with lazy.lock, lazy.recording_into(None):  # They were made before any loop that now reads the matrix.
                self._merge_edits()
        return self._unedited

    @_lazy.setter
    def _lazy(self, value: lazy.Lazy) -> None:
        self._unedited, self._edits = value, None

    def __del__(self) -> None:
        lazy.release(self._unedited)

    def _merge_edits(self) -> None:
        """They stay until the result takes their place, since other threads may be reading the matrix too."""
        if not self._edits:
            return
        old, sizes = self._unedited, dict[str, Any](nrows=self.nrows, ncols=self.ncols)
        merged = Matrix._of(lazy.hold(old), self.dtype)
        if deleted := [keys for keys, element in self._edits.items() if element is None]:
            merged = merged.dup(mask=~Matrix.from_edgelist(deleted, True, **sizes).S)
        if new := {keys: element for keys, element in self._edits.items() if element is not None}:
            merged(BINARY["second"]) << Matrix.from_edgelist(new, list(new.values()), self.dtype, **sizes)
        self._lazy = lazy.hold(merged._lazy)
        lazy.release(old)

    def _set_element(self, keys: tuple[int, ...], element: Number | None) -> None:
        """A new pattern for each element would take quadratic time, so they are merged in when the matrix is used."""
        if self._edits is None:
            self._edits = {}
        self._edits[keys] = element

    def _get_element(self, keys: tuple[int, ...]) -> Number | None:
        edits = self._edits
        return edits[keys] if edits and keys in edits else lazy.get_element(self._unedited, *keys)

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._lazy.is_hypersparse:
            return _restore, (*self.to_csr(), self.ncols, self.name)
        return functools.partial(Matrix.from_coo, nrows=self.nrows, ncols=self.ncols, name=self.name), self.to_coo()


def _restore(indptr: Any, columns: Any, values: Any, ncols: int, name: str | None) -> Matrix:
    return Matrix.from_csr(indptr, columns, values, ncols=ncols, name=name)


class TransposedMatrix(_MatrixMethods):
    """`A.T`, which follows later changes to `A`."""

    __slots__ = ("T", "__weakref__")
    _is_transposed = True

    def __init__(self, matrix: Matrix) -> None:
        self.T = matrix

    @property
    def _lazy(self) -> lazy.Lazy:
        return self.T._lazy

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.T.shape[::-1]

    @property
    def dtype(self) -> DataType:  # type: ignore[override]
        return self.T.dtype

    @property
    def name(self) -> str:
        return f"{self.T.name}.T"

    @property
    def S(self) -> Mask:
        return as_mask(self.new().S)

    @property
    def V(self) -> Mask:
        return as_mask(self.new().V)

    def _get_element(self, keys: tuple[int, ...]) -> Number | None:
        return self.T._get_element(keys[::-1])

    def new(self, dtype: Any = None, *, mask: Any = None, name: str | None = None) -> Any:
        return self.dup(dtype, mask=mask, name=name)


Matrix._register(2)
