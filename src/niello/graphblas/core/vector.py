"""Sparse vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from niello.engine import lazy
from niello.graphblas.core import arrays, building
from niello.graphblas.core.collection import Collection, offset_operand, shape_operand
from niello.graphblas.core.expressions import PLUS_TIMES, Expression, ewise_shape, expression, product_shape
from niello.graphblas.core.operand import Operand, collection_operand, number_of
from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.catalog import BINARY, MONOIDS
from niello.graphblas.core.recipes import pointers, products, shapes
from niello.graphblas.core.scalar import Scalar
from niello.graphblas.dtypes import FP64, lookup_dtype
from niello.graphblas.exceptions import DimensionMismatch, InvalidValue
from niello.ir.dtypes import Number

_KINDS = Operand.kinds


class Vector(Collection):
    """`size` positions, of which some hold a value of type `dtype`."""

    __slots__ = ()

    def __new__(cls, dtype: Any = FP64, size: Any = 0, *, name: str | None = None) -> Self:
        found = lookup_dtype(dtype)
        return cls._of(lazy.empty((arrays.extent(size, "size"),), found.np_type), found, name)

    @property
    def size(self) -> int:
        return self.shape[0]

    def vxm(self, other: Any, op: Any = PLUS_TIMES) -> Expression:
        """The product with a matrix on the right."""
        if type(other) is not _KINDS[2]:
            other = collection_operand(other, "the other operand of vxm", 2)
        height, width = other.shape
        if height != self.shape[0]:
            product_shape("vxm", self, other)
        recipe = products.matvec("vxm", op, self.dtype, other.dtype, other._is_transposed)
        return expression(recipe, (other, self), (width,))

    def inner(self, other: Any, op: Any = PLUS_TIMES) -> Expression:
        other = collection_operand(other, "the other operand of inner", 1)
        shape = product_shape("inner", self, other)
        return expression(products.inner(op, self.dtype, other.dtype), (self, other), shape)

    def outer(self, other: Any, op: Any = BINARY["times"]) -> Expression:
        other = collection_operand(other, "the other operand of outer", 1)
        recipe = products.outer(registry.cacheable(op), self.dtype, other.dtype)
        return expression(recipe, (self, other), (self.size, other.size))

    def reduce(self, op: Any = MONOIDS["plus"], *, allow_empty: bool = True) -> Expression:
        """Without entries, the result is an empty Scalar, or else the monoid's identity."""
        return self._reduce("reduce", op, allow_empty)

    def gather(self, indices: Any) -> Expression:
        """`self[indices[i]]` at each `i` where both have an entry. Unlike a list, `indices` may still be pending."""
        indices = collection_operand(indices, "the indices of gather", 1)
        return expression(pointers.gather(self.dtype, indices.dtype), (self, indices), indices.shape)

    def scatter(self, indices: Any, op: Any = MONOIDS["plus"]) -> Expression:
        """Move the entry at each `i` to `indices[i]`, if there is one. `op` combines those that meet."""
        indices = collection_operand(indices, "the indices of scatter", 1)
        recipe = pointers.scatter(registry.cacheable(op), self.dtype, indices.dtype)
        return expression(recipe, (self, indices), ewise_shape("scatter", self, indices))

    def diag(self, k: Any = 0, *, name: str | None = None) -> Any:
        """The square matrix with these entries on its `k`th diagonal above the main one."""
        k = arrays.integer(k, "k")
        side = arrays.extent(self.size + abs(k), "the side of the diagonal matrix")
        return self._on_diagonal(k, (side, side)).new(name=name)

    def _on_diagonal(self, k: int, shape: tuple[int, ...]) -> Expression:
        return expression(shapes.diagonal_matrix(self.dtype), (self, offset_operand(k), shape_operand(*shape)), shape)

    def reposition(self, offset: Any, *, size: Any = None) -> Expression:
        """Add `offset` to every index, and drop the entries that then lie outside."""
        return self._repositioned(
            "reposition", (offset,), (self.size if size is None else arrays.extent(size, "size"),)
        )

    def resize(self, size: Any) -> None:
        self._resize((arrays.extent(size, "size"),))

    def get(self, index: Any, default: Any = None) -> Any:
        element = self._element(index)
        return default if element is None else element

    def __setitem__(self, keys: Any, source: Any) -> None:
        if type(keys) is int and 0 <= keys < self.shape[0] and not isinstance(source, Operand):
            self._set_element((keys,), arrays.cast_number(*number_of(source, "an element"), self.dtype))
        else:
            super().__setitem__(keys, source)

    def _set_element(self, keys: tuple[int], element: Number) -> None:
        self._lazy = lazy.set_element(self._lazy, keys[0], element)

    def _get_element(self, keys: tuple[int]) -> Number | None:
        return lazy.get_element(self._lazy, keys[0])

    def __iter__(self) -> Iterator[int]:
        return iter(lazy.read_vector(self._lazy)[0].tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (*self.to_coo(), self.size, self._name)

    @classmethod
    def from_coo(
        cls,
        indices: Any,
        values: Any = 1.0,
        dtype: Any = None,
        *,
        size: Any = None,
        dup_op: Any = None,
        name: str | None = None,
    ) -> Self:
        """`values` may be one number for all. Otherwise an index may repeat only if `dup_op` says how to merge."""
        indices, size = arrays.bounded(indices, size, "size")
        keys, values = building.sorted_entries(indices.astype(np.int64), arrays.values_of(values, dtype), dup_op, int)
        return cls._of(lazy.vector(size, keys, values), lookup_dtype(values.dtype), name)

    def build(self, indices: Any, values: Any, *, dup_op: Any = None, clear: bool = False, size: Any = None) -> None:
        """As `from_coo`, into this vector, which must be empty unless `clear` is set."""
        built = self.from_coo(indices, values, self.dtype, size=self.size if size is None else size, dup_op=dup_op)
        self._rebuild(built, clear)

    @classmethod
    def from_pairs(cls, pairs: Iterable[Any], dtype: Any = None, **options: Any) -> Self:
        """From (index, value) pairs, with the options of `from_coo`."""
        listed = list(pairs)
        if any(len(pair) != 2 for pair in listed):
            raise InvalidValue("each pair must be an index and a value")
        return cls.from_coo([pair[0] for pair in listed], [pair[1] for pair in listed], dtype, **options)

    @classmethod
    def from_dict(cls, d: Mapping[Any, Any], dtype: Any = None, *, size: Any = None, name: str | None = None) -> Self:
        return cls.from_coo(list(d), list(d.values()), dtype, size=0 if size is None and not d else size, name=name)

    @classmethod
    def from_scalar(cls, value: Any, size: Any, dtype: Any = None, *, name: str | None = None) -> Self:
        """The full vector with one value throughout."""
        scalar = Scalar.from_value(value, dtype)
        vector = cls(scalar.dtype, size, name=name)
        vector._update(scalar)
        return vector

    @classmethod
    def from_dense(cls, values: Any, missing_value: Any = None, *, dtype: Any = None, name: str | None = None) -> Self:
        """Every element becomes an entry, except those that equal `missing_value`."""
        array = arrays.values_of(values, dtype)
        if array.ndim != 1:
            raise DimensionMismatch(f"a Vector is made from an array with one axis, not one of shape {array.shape}")
        arrays.extent(len(array), "size")
        return cls._of(lazy.full_vector(array), lookup_dtype(array.dtype), name)._without(missing_value)

    def to_coo(self, dtype: Any = None, *, indices: bool = True, values: bool = True, sort: bool = True) -> Any:
        """The uint64 indices in ascending order, and the values. None stands for what is not asked for."""
        where, what = lazy.read_vector(self._lazy)
        if dtype is not None:
            what = self._exported(what, dtype)
        return where.view(np.uint64) if indices else None, what if values else None

    def to_dict(self) -> dict[int, Any]:
        indices, values = self.to_coo()
        return dict(zip(indices.tolist(), values.tolist()))


def _restore(indices: Any, values: Any, size: int, name: str | None) -> Vector:
    return Vector.from_coo(indices, values, size=size, name=name)


Vector._register(1)
