"""Checks what users hand in as sizes, numbers and arrays."""

from __future__ import annotations

import operator
from numbers import Real
from typing import Any

import numpy as np

from niello.engine.lazy import LARGEST_SIZE, most_entries
from niello.errors import ArgumentError, DataTypeError
from niello.graphblas.dtypes import DataType, lookup_dtype
from niello.graphblas.exceptions import IndexOutOfBound, InvalidValue, OutOfMemory
from niello.ir.dtypes import Array, Number, convert
from niello.runtime.devices.host import memory_bytes


class _TooLargeError(OutOfMemory, InvalidValue, OverflowError):
    """python-graphblas raises each of these for some size past the limit."""


def integer(value: Any, role: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"{role} must be an integer, not {value!r}") from None


def extent(value: Any, role: str) -> int:
    size = integer(value, role)
    if size < 0:
        raise InvalidValue(f"{role} may not be negative, but is {size}")
    if size > LARGEST_SIZE:
        raise _TooLargeError(f"{role} may be at most 2^60, not {size}")
    return size


def require_room(count: int) -> None:
    """For entries that are yet to be computed."""
    if count > most_entries():
        raise OutOfMemory(f"there is room for at most {most_entries()} entries, and this collection would have {count}")


def cast_number(number: Number, source: DataType, target: DataType) -> Number:
    if source is target:
        return number
    with np.errstate(over="ignore"):
        result: Number = convert(np.array(number, source.np_type), target.np_type).item()
    return result


def _as_array(given: Any) -> Array:
    if hasattr(given, "__dlpack__") and not hasattr(given, "__array__"):
        return np.from_dlpack(given)
    try:
        return np.asarray(given)
    except ValueError:
        raise InvalidValue("the rows of a nested list differ in length, so it is not rectangular") from None


def values_of(given: Any, dtype: Any = None) -> Array:
    """An array of a supported type. It may be the caller's own."""
    array = _as_array(given)
    if array.nbytes > memory_bytes():  # Then it is a broadcast.
        require_room(array.size)
    wanted = lookup_dtype(array.dtype if dtype is None else dtype).np_type
    if array.dtype.kind not in "biuf" and not (array.dtype == object and all(isinstance(x, Real) for x in array.flat)):
        raise DataTypeError(f"values must be real numbers, not {array.dtype}")
    try:
        # Python's integers go straight to the type: on their own, large and small ones together would be floats.
        return np.asarray(given if isinstance(given, list | tuple | int) else array, wanted)
    except (OverflowError, TypeError, ValueError) as error:
        raise DataTypeError(f"the values do not fit {lookup_dtype(wanted)}: {error}") from None


def integers_of(given: Any, role: str) -> Array:
    array = _as_array(given)
    if array.ndim != 1:
        raise ArgumentError(f"{role} must be a list or an array with one axis, not one of shape {array.shape}")
    # NumPy makes floats or objects of a list in which some integer does not fit int64.
    if array.dtype.kind in "fO" and array.size and all(isinstance(x, int | np.integer) for x in given):
        if (highest := max(map(int, given))) > LARGEST_SIZE:
            raise _TooLargeError(f"{role} must be below 2^60, and one is {highest}")
        return np.array([max(int(x), -LARGEST_SIZE - 1) for x in given], np.int64)
    if array.dtype.kind not in "iu" and array.size:
        raise DataTypeError(f"{role} must be integers of at most 64 bits, not {array.dtype}")
    return array if array.size else np.empty(0, np.int64)


def bounded(given: Any, size: int | None, axis: str, error: type[Exception] = IndexOutOfBound) -> tuple[Array, int]:
    """Indices along an axis, and its size, which is inferred if it is None."""
    indices = integers_of(given, f"the indices along {axis}")
    if size is None and not len(indices):
        raise InvalidValue(f"{axis} cannot be inferred without any indices")
    low, high = (int(indices.min()), int(indices.max())) if len(indices) else (0, -1)
    size = extent(max(high + 1, 0) if size is None else size, axis)
    if low < 0 or high >= size:
        raise error(f"index {low if low < 0 else high} is out of range for {axis} = {size}")
    return indices, size
