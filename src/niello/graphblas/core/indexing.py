"""`x[keys]`, which extracts on the right of `<<` and assigns on the left."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.graphblas.core import arrays, moving, statements
from niello.graphblas.core.expressions import Deferred, expression
from niello.graphblas.core.masks import Mask, as_mask
from niello.graphblas.core.moving import Key
from niello.graphblas.core.operand import Operand, collection_operand, describe, scalar_operand
from niello.graphblas.core.operators.registry import SEMIRINGS
from niello.graphblas.core.recipes import indexing
from niello.graphblas.core.statements import InputMaskedUpdater, Updater
from niello.graphblas.dtypes import BOOL, INT32, DataType
from niello.graphblas.exceptions import DimensionMismatch, IndexOutOfBound, InvalidIndex
from niello.ir.dtypes import Array, Number

_ANY_FIRST, _ANY_SECOND = SEMIRINGS.attribute("any_first"), SEMIRINGS.attribute("any_second")


def parse_keys(keys: Any, shape: tuple[int, ...]) -> tuple[Key, ...]:
    if keys is Ellipsis:
        return tuple(map(range, shape))
    given = keys if type(keys) is tuple else (keys,)
    if len(given) != len(shape) or (len(shape) == 1 and given is keys):
        raise ArgumentError(("a Vector takes one index, not a tuple", "a Matrix takes two indices")[len(shape) - 1])
    return tuple(map(_parse_key, given, shape))


def _parse_key(key: Any, size: int) -> Key:
    if type(key) is int and 0 <= key < size:
        return key
    if isinstance(key, slice):
        try:
            return range(size)[key]
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"{key} is no index: {error}") from None
    if isinstance(key, Mask | bool | tuple | str) or (isinstance(key, Operand) and key.shape):
        hint = "; to apply a mask, write x.dup(mask=m) or x(m) << y" if isinstance(key, Mask | Operand) else ""
        raise ArgumentError(f"an index must be an integer, a list or a slice, not {describe(key)}{hint}")
    if isinstance(key, Operand) or not isinstance(key, Iterable) or getattr(key, "ndim", 1) == 0:
        index = arrays.integer(key, "an index")
        if not -size <= index < size:
            raise InvalidIndex(f"index {index} is out of range for an axis of size {size}")
        return index % size
    indices = arrays.integers_of(key if hasattr(key, "__array__") else list(key), "a list of indices")
    lowest, highest = (int(indices.min()), int(indices.max())) if len(indices) else (0, 0)
    for index in (lowest, highest) if len(indices) else ():
        if not -size <= index < size:
            raise IndexOutOfBound(f"index {index} is out of range for an axis of size {size}")
    return indices.astype(np.int64) % size if lowest < 0 else indices.astype(np.int32 if size < 2**31 else np.int64)


def _is_whole(key: Key, size: int) -> bool:
    return isinstance(key, range) and key == range(size)


def _as_array(key: Key) -> Array:
    return np.arange(key.start, key.stop, key.step) if isinstance(key, range) else np.atleast_1d(key)


def _as_vector(key: Key) -> Any:
    return Operand.kinds[1].from_dense(_as_array(key), dtype=np.int32)


class Selection(Deferred):
    __slots__ = ("_keys", "parent")

    def __init__(self, parent: Any, keys: tuple[Key, ...]) -> None:
        self.parent, self._keys, self._value = parent, keys, None
        self.shape = tuple([len(key) for key in keys if not isinstance(key, int)])

    @property
    def dtype(self) -> DataType:  # type: ignore[override]
        dtype: DataType = self.parent.dtype
        return dtype

    @property
    def value(self) -> Any:
        if self.shape:
            raise AttributeError(f"{describe(self)} has no one value")
        return self.parent._get_element(self._keys)

    def new(self, dtype: Any = None, *, mask: Any = None, input_mask: Any = None, **options: Any) -> Any:
        """`input_mask` has the shape of what is indexed, and `mask` that of the result."""
        if input_mask is not None:
            if mask is not None:
                raise ArgumentError("`mask` and `input_mask` may not both be given")
            mask = self._mask_of_part(input_mask)
        return super().new(dtype, mask=mask, **options)

    def _mask_of_part(self, input_mask: Any) -> Mask:
        mask, keys, shape = as_mask(input_mask), self._keys, self.parent.shape
        if mask.parent.ndim == 1 == self.ndim:
            ((keys, shape),) = [((key,), (size,)) for key, size in zip(keys, shape) if not isinstance(key, int)]
        if mask.parent.shape != shape or not self.shape:
            raise statements.mask_mismatch(mask, shape if self.shape else ())
        part = type(mask)()
        part.parent = Selection(mask.parent, keys).new()
        return part

    def _expression(self) -> Any:
        parent, keys = self.parent, self._keys
        if not self.shape:
            element = parent._get_element(keys)
            np_type = parent.dtype.np_type
            value = lazy.empty((), np_type) if element is None else lazy.scalar(element, np_type)
            return self.kinds[0]._of(value, parent.dtype)
        if 0 in self.shape:
            return self.kinds[self.ndim](parent.dtype, *self.shape)
        if self.ndim < parent.ndim:
            return self._line()
        if moving.is_needed((), parent) and not all(map(_is_whole, keys, parent.shape)):
            return moving.Moved(self.shape, parent.dtype, moving.extract, parent, keys)._expression()
        lists = [None if _is_whole(key, size) else _as_vector(key) for key, size in zip(keys, parent.shape)]
        given = [x for x in lists if x is not None]
        if not given:
            return parent
        if self.ndim == 1:
            return expression(indexing.extract_from_vector(parent.dtype), (parent, *given), self.shape)
        recipe = indexing.extract_from_matrix(parent.dtype, parent._is_transposed, *(x is not None for x in lists))
        return expression(recipe, (parent, *given), self.shape)

    def _line(self) -> Any:
        """A row or a column is the product with a vector of one entry."""
        matrix, axis = self.parent, 0 if isinstance(self._keys[0], int) else 1
        unit = self.kinds[1](BOOL, matrix.shape[axis])
        unit[self._keys[axis]] = True
        line = matrix.mxv(unit, _ANY_FIRST[self.dtype]) if axis else unit.vxm(matrix, _ANY_SECOND[self.dtype])
        along = self._keys[1 - axis]
        return line if _is_whole(along, line.shape[0]) else Selection(line.new(), (along,))._expression()

    def _source(self) -> str:
        def spell(key: Key) -> str:
            if isinstance(key, range):
                return f"{key.start}:{'' if key.stop < 0 else key.stop}" + f":{key.step}" * (key.step != 1)
            return str(key) if isinstance(key, int) else np.array2string(key, separator=", ", threshold=6)

        return f"{self.parent.name}[{', '.join(map(spell, self._keys))}]"

    def __call__(self, *parts: Any, **options: Any) -> Assigner:
        """As calling the output itself, but a mask has the shape of this part."""
        return self._through(self._output()(*parts, **options), masks_part=True)

    def _through(self, updater: Updater, masks_part: bool) -> Assigner:
        if type(updater) is InputMaskedUpdater:
            raise ArgumentError("`input_mask` goes only with extracting")
        return Assigner(self, updater, masks_part)

    def update(self, source: Any) -> None:
        self._assign(source, None, None, False)

    __lshift__ = update

    def _output(self) -> Any:
        if self.parent._is_transposed:
            raise ArgumentError("a transpose cannot be assigned to; assign to the Matrix, or call .new() first")
        return self.parent

    def _source_operand(self, source: Any) -> Any:
        role = "what is assigned"
        if self.shape and not isinstance(source, Operand) and np.ndim(source):
            if np.shape(source) != self.shape:
                raise DimensionMismatch(f"an array of shape {np.shape(source)} cannot be assigned to {describe(self)}")
            return self.kinds[self.ndim].from_dense(source)
        if not self.shape or not isinstance(source, Operand) or not source.shape:
            return scalar_operand(source, role, may_be_empty=True)
        source = collection_operand(source, role, 0, self.ndim)
        if source.shape != self.shape:
            raise DimensionMismatch(f"{describe(source)} cannot be assigned to a part of shape {self.shape}")
        return source

    def _assign(self, source: Any, mask: Mask | None, accum: Any, replace: bool) -> None:
        """The mask has the shape of the output, or of the whole row or column that this part lies in."""
        output, keys = self._output(), self._keys
        if all(map(_is_whole, keys, output.shape)) and (isinstance(source, Operand) or not np.ndim(source)):
            output._update(source, mask, accum, replace)
            return
        source = self._source_operand(source)
        if mask is not None and mask.parent.ndim == self.ndim == 1 < output.ndim:
            whole = Selection(output, tuple(k if isinstance(k, int) else range(n) for k, n in zip(keys, output.shape)))
            line = whole.new()
            Selection(line, tuple(key for key in keys if not isinstance(key, int)))._assign(
                source, mask, accum, replace
            )
            whole.update(line)
        elif 0 in self.shape:
            output._update(output, mask, None, replace)
        elif not self.shape and mask is lazy.current_recording() is None and self._is_set_directly(source, accum):
            output._set_element(keys, self._next_element(source, accum))
        else:
            output._update(self._placed(source, overwrites=accum is None), mask, accum, replace)

    def _is_set_directly(self, source: Any, accum: Any) -> bool:
        """Only a plain vector can take one element from a statement without being stored anew, and so need not wait."""
        is_known = accum is None and source._lazy.form is not None
        return is_known or self.parent.ndim == 2 or self.parent._lazy.is_hypersparse

    def _next_element(self, source: Any, accum: Any) -> Number | None:
        if accum is not None:
            total = self._expression()
            total._update(self.kinds[0]._of(lazy.hold(source._lazy), source.dtype), None, accum)
            source = total
        element = lazy.read_scalar(source._lazy)
        return None if element is None else arrays.cast_number(element, source.dtype, self.dtype)

    def _placed(self, source: Any, overwrites: bool) -> Any:
        output, keys = self.parent, self._keys
        if moving.is_needed((), output, source):
            return moving.assign(output, keys, source, overwrites)
        if output.ndim == 1:
            # Where an index repeats, the last wins.
            listed = _as_array(keys[0])
            targets, from_end = np.unique(listed[::-1], return_index=True)
            origins = lazy.from_entries(
                output.shape, targets.astype(np.int64), (len(listed) - 1 - from_end).astype(np.int32)
            )
            operands = (source, type(output)._of(origins, INT32), output)[: 2 + overwrites]
            return expression(indexing.assign_to_vector(overwrites), operands, output.shape)
        if not source.shape and lazy.has_entries(source._lazy):
            arrays.require_room(math.prod(self.shape))
        is_transposed = isinstance(keys[1], int) if source.ndim == 1 else source._is_transposed
        recipe = indexing.assign_to_matrix(source.ndim, is_transposed, overwrites)
        return expression(recipe, (source, *map(_as_vector, keys), output), output.shape)


class Assigner(statements.Unfinished):
    """`output(...)[keys]` or `output[keys](...)`, which waits for `<<`."""

    __slots__ = ("_masks_part", "_part", "_updater")

    def __init__(self, part: Selection, updater: Updater, masks_part: bool) -> None:
        self._part, self._updater, self._masks_part = part, updater, masks_part

    def update(self, source: Any) -> None:
        part, updater = self._part, self._updater
        if not self._masks_part or updater._mask is None:
            part._assign(source, updater._mask, updater._style.accum, updater._style.replace)
            return
        changed = part.new()
        changed._update(part._source_operand(source), updater._mask, updater._style.accum, updater._style.replace)
        part.update(changed)

    __lshift__ = update
