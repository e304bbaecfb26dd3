"""What vectors and matrices share, and scalars lack."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.graphblas.core import arrays, moving
from niello.graphblas.core.base import Container, Readable
from niello.graphblas.core.expressions import Expression, expression
from niello.graphblas.core.indexing import Selection, parse_keys
from niello.graphblas.core.masks import Mask, StructuralMask, ValueMask
from niello.graphblas.core.operand import LITERALS, collection_operand, given, scalar_operand
from niello.graphblas.core.operators.aggregators import Composite
from niello.graphblas.core.operators.catalog import BINARY, MONOIDS
from niello.graphblas.core.recipes import elementwise, products, shapes
from niello.graphblas.dtypes import INT64, lookup_dtype, unify
from niello.graphblas.exceptions import OutOfMemory, OutputNotEmpty
from niello.ir.dtypes import Array

_WHOLE = slice(None)


def offset_operand(offset: int) -> Any:
    """No axis is longer than this bound, so an offset beyond it moves everything out just the same."""
    return given(lazy.scalar(max(-(2**32), min(offset, 2**32)), INT64.np_type))


def shape_operand(*shape: int) -> Any:
    return given(lazy.empty(shape, INT64.np_type))


class Indexable(Readable):
    """A Vector, a Matrix, or the transpose of one."""

    __slots__ = ()

    def __getitem__(self, keys: Any) -> Selection:
        return Selection(self, parse_keys(keys, self.shape))

    def __contains__(self, keys: Any) -> bool:
        return self._element(keys) is not None

    def _element(self, keys: Any) -> Any:
        indices: Any = parse_keys(keys, self.shape)
        if not all(isinstance(index, int) for index in indices):
            raise ArgumentError(f"one entry is named by integers, not by {keys!r}")
        return self._get_element(indices)

    def isequal(self, other: Any, *, check_dtype: bool = False) -> bool:
        """Whether both have the same shape, the same entries and equal values."""
        other = collection_operand(other, "the other operand of isequal", self.ndim)
        return self._is_alike(other, check_dtype) and self._all_true(self.ewise_mult(other, BINARY["eq"]))

    def isclose(self, other: Any, *, rel_tol: float = 1e-7, abs_tol: float = 0.0, check_dtype: bool = False) -> bool:
        """As `isequal`, with values compared as by `math.isclose`."""
        other = collection_operand(other, "the other operand of isclose", self.ndim)
        recipe = elementwise.is_close(unify(self.dtype, other.dtype), self._is_transposed, other._is_transposed)
        tolerances = (scalar_operand(float(tolerance), "a tolerance") for tolerance in (rel_tol, abs_tol))
        matches = expression(recipe, (self, other, *tolerances), self.shape)
        return self._is_alike(other, check_dtype) and self._all_true(matches)

    def _is_alike(self, other: Any, check_dtype: bool) -> bool:
        return bool(
            (self.dtype is other.dtype or not check_dtype) and self.shape == other.shape and self.nvals == other.nvals
        )

    def _all_true(self, matches: Expression) -> bool:
        count = matches.new()._reduce("isequal", MONOIDS["plus"][INT64], allow_empty=False).new()
        return bool(count.value == self.nvals)

    def _reduce(self, name: str, op: Any, allow_empty: bool) -> Any:
        if type(op) is Composite:
            return op.over(lambda part: self._reduce(name, part, allow_empty))
        return expression(products.reduce(name, op, self.dtype, bool(allow_empty)), (self,), ())

    def _repositioned(self, name: str, offsets: tuple[Any, ...], shape: tuple[int, ...]) -> Any:
        offsets = tuple(arrays.integer(offset, "an offset") for offset in offsets)
        if moving.is_needed(shape, self):
            return moving.Moved(shape, self.dtype, moving.reposition, self, offsets, shape)
        moves = map(offset_operand, offsets)
        recipe = shapes.reposition(name, self.ndim, self.dtype, self._is_transposed)
        return expression(recipe, (self, shape_operand(*shape), *moves), shape)

    def to_dense(self, fill_value: Any = None, dtype: Any = None) -> Array:
        """An array with `fill_value` wherever there is no entry."""
        if self.nvals == math.prod(self.shape):
            stored = lazy.read_full_vector(self._lazy) if self.ndim == 1 else lazy.read_matrix(self._lazy)[-1]
            values = self._exported(stored, dtype)
            return values.reshape(self.shape[::-1]).T if self._is_transposed else values.reshape(self.shape)
        if fill_value is None:
            raise ArgumentError("to_dense needs a fill_value, since some entries are missing")
        fill = self.kinds[0].from_value(fill_value)
        wanted = unify(fill.dtype, self.dtype) if dtype is None else lookup_dtype(dtype)
        number = arrays.cast_number(fill._number(), fill.dtype, wanted)
        try:
            dense = np.full(self.shape, number, wanted.np_type)
        except (MemoryError, ValueError):
            raise OutOfMemory(f"a dense array of the shape {self.shape} does not fit the memory") from None
        *indices, values = self.to_coo(wanted)
        dense[tuple(indices)] = values
        return dense

    def _exported(self, values: Array, dtype: Any) -> Array:
        """The caller's own copy."""
        return values.astype(self.dtype.np_type if dtype is None else lookup_dtype(dtype).np_type)


class Collection(Indexable, Container):
    __slots__ = ()

    @property
    def S(self) -> Mask:
        """The mask that lets a value through wherever there is an entry."""
        mask = StructuralMask()
        mask.parent = self
        return mask

    @property
    def V(self) -> Mask:
        """The mask that lets a value through wherever there is an entry other than zero."""
        mask = ValueMask()
        mask.parent = self
        return mask

    def __setitem__(self, keys: Any, source: Any) -> None:
        if type(keys) is slice and keys == _WHOLE and type(source) in LITERALS and len(self.shape) == 1:
            self._update(source)
        else:
            self[keys].update(source)

    def __delitem__(self, keys: Any) -> None:
        self[keys].update(self.kinds[0](self.dtype))

    def _resize(self, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            self._adopt(self._repositioned("resize", (0,) * self.ndim, shape).new())

    def _adopt(self, other: Container) -> None:
        self._become(lazy.hold(other._lazy))

    def _rebuild(self, built: Container, clear: bool) -> None:
        if not clear and self.nvals:
            raise OutputNotEmpty(f"build needs an empty output, and {self.name} has entries; pass clear=True")
        self._adopt(built)

    def _without(self, missing_value: Any) -> Self:
        if missing_value is not None:
            self._update(self.select("valuene", missing_value))
        return self
