"""Sparse vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from niello.engine import lazy
from niello.graphblas.core import arrays, building, moving
from niello.graphblas.core.collection import Collection, offset_operand, shape_operand
from niello.graphblas.core.expressions import PLUS_TIMES, Expression, ewise_shape, expression, product_shape
from niello.graphblas.core.operand import Operand, collection_operand, describe, number_of, scalar_operand
from niello.graphblas.core.operators import registry
from niello.graphblas.core.operators.catalog import BINARY, MONOIDS
from niello.graphblas.core.recipes import networks, pointers, products, shapes
from niello.graphblas.core.scalar import Scalar
from niello.graphblas.dtypes import FP64, INT64, lookup_dtype, unify
from niello.graphblas.exceptions import DimensionMismatch, InvalidValue, OutOfMemory
from niello.ir.dtypes import Number

_KINDS = Operand.kinds
_MIN_PLUS = registry.SEMIRINGS.attribute("min_plus")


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

    def relax(self, other: Any, best: Any, op: Any = _MIN_PLUS) -> Expression:
        """The entries of `self.vxm(other, op)` that would change `best` if the monoid of `op` accumulated them.

        Other terms are dropped as they are made, which is what keeps a search from doing them again.
        """
        other, best = collection_operand(other, "the matrix of relax", 2), collection_operand(best, "`best`", 1)
        if (shape := product_shape("relax", self, other)) != best.shape:
            raise DimensionMismatch(f"relax: the product has the size {shape[0]}, but `best` has {best.size}")
        recipe = products.matvec("relax", op, self.dtype, other.dtype, other._is_transposed)
        return expression(recipe, (other, self, best), shape)

    def closure(self, other: Any, width: Any = 1.0) -> Self:
        """The least `x` with `x = min(self, min_plus(x @ other))`: the distances from these entries along those edges.

        No weight may be negative. It is in INT64 unless an operand is of floats, and a distance past that is absent. On
        the CPU it is one kernel, which takes the vertices within `width` of the nearest at a time.
        """
        other = collection_operand(other, "the matrix of closure", 2)
        if other.shape != self.shape * 2:
            raise DimensionMismatch(f"closure takes a square Matrix that fits {describe(self)}, not {describe(other)}")
        if not 0 < float(width) < np.inf:
            raise InvalidValue(f"the width must be positive and finite, not {width}")
        if other.dtype.np_type.kind in "if" and not other.apply(BINARY["ge"], False).reduce_scalar(MONOIDS["land"]).get(
            True
        ):
            raise InvalidValue("closure takes no weight that is negative or NaN; for those, repeat a relax")
        dtype = common if (common := unify(self.dtype, other.dtype)).np_type.kind == "f" else INT64
        if lazy.is_on_the_host():
            operands = other, self, scalar_operand(float(width), "the width")
            result: Self = expression(networks.closure(dtype, other._is_transposed), operands, self.shape).new()
            return result
        distance: Self = self.dup(dtype)
        frontier = distance.dup()
        while frontier.nvals:
            frontier << frontier.relax(other, distance, _MIN_PLUS[dtype])
            distance(BINARY["second"]) << frontier
        return distance

    def inner(self, other: Any, op: Any = PLUS_TIMES) -> Expression:
        other = collection_operand(other, "the other operand of inner", 1)
        shape = product_shape("inner", self, other)
        return expression(products.inner(op, self.dtype, other.dtype), (self, other), shape)

    def outer(self, other: Any, op: Any = BINARY["times"]) -> Expression:
        other = collection_operand(other, "the other operand of outer", 1)
        recipe = products.outer(registry.cacheable(op), self.dtype, other.dtype)
        return expression(recipe, (self, other), (self.size, other.size))

    def reduce(self, op: Any = MONOIDS["plus"], *, allow_empty: bool = True) -> Any:
        """Without entries, the result is an empty Scalar, or else the monoid's identity."""
        return self._reduce("reduce", op, allow_empty)

    def gather(self, indices: Any) -> Any:
        """`self[indices[i]]` at each `i` where both have an entry. Unlike a list, `indices` may still be pending."""
        indices = collection_operand(indices, "the indices of gather", 1)
        recipe = pointers.gather(self.dtype, indices.dtype)
        if moving.is_needed((), self, indices):
            return moving.Moved(indices.shape, self.dtype, moving.gather, self, indices)
        return expression(recipe, (self, indices), indices.shape)

    def scatter(self, indices: Any, op: Any = MONOIDS["plus"]) -> Any:
        """Move the entry at each `i` to `indices[i]`, if there is one. `op` combines those that meet."""
        indices = collection_operand(indices, "the indices of scatter", 1)
        recipe = pointers.scatter(registry.cacheable(op), self.dtype, indices.dtype)
        shape = ewise_shape("scatter", self, indices)
        if moving.is_needed((), self, indices) and recipe.op:
            return moving.Moved(shape, recipe.op.type, moving.scatter, self, indices, recipe.op)
        return expression(recipe, (self, indices), shape)

    def diag(self, k: Any = 0, *, name: str | None = None) -> Any:
        """The square matrix with these entries on its `k`th diagonal above the main one."""
        k = arrays.integer(k, "k")
        side = arrays.extent(self.size + abs(k), "the side of the diagonal matrix")
        return self._on_diagonal(k, (side, side)).new(name=name)

    def _on_diagonal(self, k: int, shape: tuple[int, ...]) -> Any:
        if moving.is_needed(shape, self):
            return moving.Moved(shape, self.dtype, moving.diag, self, k)
        return expression(shapes.diagonal_matrix(self.dtype), (self, offset_operand(k), shape_operand(*shape)), shape)

    def reposition(self, offset: Any, *, size: Any = None) -> Any:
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
        if type(keys) is int and 0 <= keys < self.shape[0] and not isinstance(source, Operand) and not lazy.recordings:
            self._set_element((keys,), arrays.cast_number(*number_of(source, "an element"), self.dtype))
        else:
            super().__setitem__(keys, source)

    def _set_element(self, keys: tuple[int], element: Number | None) -> None:
        self._lazy = lazy.set_element(self._lazy, keys[0], element)

    def _get_element(self, keys: tuple[int]) -> Number | None:
        return lazy.get_element(self._lazy, keys[0])

    def __iter__(self) -> Iterator[int]:
        return iter(lazy.read_entries(self._lazy)[0].tolist())

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (*self.to_coo(), self.size, self.name)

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
        return cls._of(lazy.from_entries((size,), keys, values), lookup_dtype(values.dtype), name)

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
        arrays.require_room(len(array))
        if len(array) > lazy.LONGEST_STORED_AXIS:
            raise OutOfMemory(f"a Vector may have at most {lazy.LONGEST_STORED_AXIS} entries, not {len(array)}")
        return cls._of(lazy.full_vector(array), lookup_dtype(array.dtype), name)._without(missing_value)

    def to_coo(self, dtype: Any = None, *, indices: bool = True, values: bool = True, sort: bool = True) -> Any:
        """The uint64 indices in ascending order, and the values. None stands for what is not asked for."""
        where, what = lazy.read_entries(self._lazy)
        if dtype is not None:
            what = self._exported(what, dtype)
        return where.view(np.uint64) if indices else None, what if values else None

    def to_dict(self) -> dict[int, Any]:
        indices, values = self.to_coo()
        return dict(zip(indices.tolist(), values.tolist()))


def _restore(indices: Any, values: Any, size: int, name: str | None) -> Vector:
    return Vector.from_coo(indices, values, size=size, name=name)


Vector._register(1)
