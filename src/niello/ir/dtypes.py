"""Element types. They are NumPy's own."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from niello.errors import UnsupportedError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]
Number: TypeAlias = bool | int | float

BOOL = np.dtype(np.bool_)
INT8 = np.dtype(np.int8)
UINT8 = np.dtype(np.uint8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
SUPPORTED = frozenset([BOOL, *_INTEGERS, FLOAT16, FLOAT32, FLOAT64])


def supported(dtype: npt.DTypeLike) -> DType:
    found = np.dtype(dtype)
    if found not in SUPPORTED:
        raise UnsupportedError(f"the element type {found} is not supported")
    return found


def lowest(dtype: DType) -> Number:
    return {"f": -np.inf, "b": False}[dtype.kind] if dtype.kind in "fb" else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> Number:
    return {"f": np.inf, "b": True}[dtype.kind] if dtype.kind in "fb" else int(np.iinfo(dtype).max)


def exactly(value: Any, dtype: DType) -> Number:
    """The Python number that `value` becomes when stored as `dtype`."""
    with np.errstate(over="ignore"):
        stored: Number = np.array(value, dtype).item()
    return stored


def convert(array: Array, dtype: DType) -> Array:
    """Cast. Floats become integers by truncating and saturating, and NaN becomes 0; integers wrap."""
    if array.dtype.kind != "f" or dtype.kind not in "iu":
        return array.astype(dtype)
    wide = np.nan_to_num(array.astype(np.float64), nan=0, posinf=np.inf, neginf=-np.inf)
    too_low, too_high = wide <= float(lowest(dtype)), wide >= float(highest(dtype))
    inside = np.where(too_low | too_high, 0, wide).astype(dtype)
    return np.where(too_low, dtype.type(lowest(dtype)), np.where(too_high, dtype.type(highest(dtype)), inside))
