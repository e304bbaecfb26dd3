"""The element types, and how two of them meet."""

from __future__ import annotations

from typing import Any

import numpy as np

from niello.errors import DataTypeError

__all__ = [
    *("BOOL", "FP32", "FP64", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
    *("DataType", "lookup_dtype", "unify"),
]

_SPELLINGS: dict[Any, DataType] = {}


class DataType:
    """There is one instance for each type. It equals every other spelling of that type."""

    __slots__ = ("name", "np_type")

    def __init__(self, name: str, scalar_type: type[np.generic], *aliases: object) -> None:
        self.name = name
        self.np_type = np.dtype(scalar_type)
        for spelling in (self, name, name.lower(), scalar_type, self.np_type, *aliases):
            _SPELLINGS[spelling] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        try:
            return self is lookup_dtype(other)
        except DataTypeError:
            return False

    __hash__ = object.__hash__


BOOL = DataType("BOOL", np.bool_, bool)
INT8 = DataType("INT8", np.int8)
INT16 = DataType("INT16", np.int16)
INT32 = DataType("INT32", np.int32)
INT64 = DataType("INT64", np.int64, int, "int")
UINT8 = DataType("UINT8", np.uint8)
UINT16 = DataType("UINT16", np.uint16)
UINT32 = DataType("UINT32", np.uint32)
UINT64 = DataType("UINT64", np.uint64)
FP32 = DataType("FP32", np.float32)
FP64 = DataType("FP64", np.float64, float, "float")

ALL = (BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64, FP32, FP64)


def lookup_dtype(key: Any) -> DataType:
    """The type that a name, a Python type or a NumPy type stands for."""
    try:
        return _SPELLINGS[key]
    except (KeyError, TypeError):
        pass
    try:
        # NumPy reads None as float64, and would hide a forgotten argument.
        return _SPELLINGS[None if key is None else np.dtype(key).newbyteorder("=")]
    except (KeyError, TypeError, ValueError):
        raise DataTypeError(f"the type {key!r} is not supported; use one of {', '.join(map(str, ALL))}") from None


def unify(left: DataType, right: DataType) -> DataType:
    """The type that NumPy gives to an operation on both."""
    return left if left is right else lookup_dtype(np.promote_types(left.np_type, right.np_type))
