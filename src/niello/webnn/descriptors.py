"""Data types and shapes as the standard allows them, and the caller's data checked against them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np

from niello.engine.model.feeds import read_array
from niello.errors import ArgumentError, DataTypeError, ShapeError
from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.webnn import arguments

DataType = Literal["float32", "float16", "int32", "uint32", "int64", "uint64", "int8", "uint8"]
DATA_TYPES: tuple[str, ...] = get_args(DataType)

MOST_AXES = 8
MOST_ELEMENTS = 2**31 - 1
MOST_BYTES = 2**32


def to_dtype(data_type: Any) -> DType:
    """NumPy's types are accepted beside their names."""
    if isinstance(data_type, np.dtype) or (isinstance(data_type, type) and issubclass(data_type, np.number)):
        data_type = np.dtype(data_type).name
    if not isinstance(data_type, str) or data_type not in DATA_TYPES:
        raise DataTypeError(f"{data_type!r} is not a data type of WebNN, which has {', '.join(DATA_TYPES)}")
    return np.dtype(data_type)


def to_shape(shape: Any, dtype: DType) -> tuple[int, ...]:
    found = arguments.wholes("the dimensions", shape, least=1)
    check_size(found, dtype)
    return found


def check_size(shape: Sequence[Dim], dtype: DType) -> None:
    """A named dimension counts as 1."""
    fixed = [extent for extent in shape if isinstance(extent, int)]
    if len(shape) > MOST_AXES:
        raise ShapeError(f"{dtype}{list(shape)} has rank {len(shape)}, and the limit is {MOST_AXES}")
    if any(extent < 1 for extent in fixed):
        raise ShapeError(f"{dtype}{list(shape)} has a dimension below 1")
    if math.prod(fixed) > min(MOST_ELEMENTS, MOST_BYTES // dtype.itemsize):
        raise ShapeError(f"{dtype}{list(shape)} is over the limit of {MOST_ELEMENTS} elements or {MOST_BYTES} bytes")


def contents(data: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    """`data` as an array of that type and shape, which may share its memory. Bytes are taken as they are."""
    array = as_array(data, dtype)
    if array.dtype.newbyteorder("=") != dtype and array.dtype != np.uint8:
        raise DataTypeError(f"{dtype}{list(shape)} cannot take data of type {array.dtype}")
    if array.nbytes != (wanted := math.prod(shape) * dtype.itemsize):
        given = f"{array.dtype}{list(array.shape)}"
        raise ShapeError(f"{dtype}{list(shape)} takes {wanted} bytes, but the data is {given}, of {array.nbytes} bytes")
    typed = array.ravel().view(dtype) if array.dtype == np.uint8 != dtype else array.astype(dtype, copy=False)
    return typed.reshape(shape)


def described_contents(data: Any, data_type: Any, shape: Any) -> Array:
    """Like `contents`, with the data's own type and shape where none is given."""
    if data is None:
        raise ArgumentError("a constant needs data")
    dtype = None if data_type is None else to_dtype(data_type)
    array = as_array(data, dtype or np.dtype(np.float32))
    dtype = dtype or to_dtype(array.dtype)
    return contents(array, dtype, to_shape(array.shape if shape is None else shape, dtype))


def as_array(data: Any, dtype: DType) -> Array:
    """`dtype` is for Python's own numbers."""
    return read_array(memoryview(data) if isinstance(data, bytes) else data, dtype, "the data")
