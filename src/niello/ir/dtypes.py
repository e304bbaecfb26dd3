"""Element types. They are NumPy's own, and the narrow ones of `ml_dtypes`."""

from typing import Any, TypeAlias

import ml_dtypes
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
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

_INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
HALF_FLOATS = (BFLOAT16, FLOAT16)  # Arithmetic on these is done in float32.
SUPPORTED = frozenset([BOOL, *_INTEGERS, *HALF_FLOATS, FLOAT32, FLOAT64])

# An element of these is a code of so many bits, at the low end of a byte. It can only be moved and converted.
CODED_INTEGERS = {np.dtype(f"{sign}int{bits}"): bits for sign in ("", "u") for bits in (2, 4)}
_SMALL_FLOATS = {4: "e2m1fn", 6: "e2m3fn e3m2fn", 8: "e4m3fn e4m3fnuz e5m2 e5m2fnuz e8m0fnu"}
CODED = CODED_INTEGERS | {
    np.dtype(f"float{bits}_{x}"): bits for bits, names in _SMALL_FLOATS.items() for x in names.split()
}


def kind(dtype: DType) -> str:
    """NumPy's letter for it, except that bfloat16 is a float too, and that a code is no number."""
    return "f" if dtype == BFLOAT16 else "V" if dtype in CODED else dtype.kind


def bits(dtype: DType) -> int:
    return CODED.get(dtype, 8 * dtype.itemsize)


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def supported(dtype: npt.DTypeLike) -> DType:
    found = np.dtype(dtype)
    if found not in SUPPORTED:
        raise UnsupportedError(f"the element type {found} is not supported")
    return found


def storable(dtype: npt.DTypeLike) -> DType:
    return found if (found := np.dtype(dtype)) in CODED else supported(found)


def lowest(dtype: DType) -> Number:
    return {"f": -np.inf, "b": False}[kind(dtype)] if kind(dtype) in "fb" else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> Number:
    return {"f": np.inf, "b": True}[kind(dtype)] if kind(dtype) in "fb" else int(np.iinfo(dtype).max)


def exactly(value: Any, dtype: DType) -> Number:
    """The Python number that `value` becomes when stored as `dtype`."""
    with np.errstate(over="ignore"):
        stored: Number = np.array(value, dtype).item()
    return stored


def convert(array: Array, dtype: DType) -> Array:
    """Cast. Floats become integers by truncating and saturating, and NaN becomes 0; integers wrap.

    Anything becomes bfloat16 by way of float32.
    """
    if dtype == BFLOAT16:
        return array.astype(FLOAT32, copy=False).astype(dtype)
    if not is_float(array.dtype) or dtype.kind not in "iu":
        return array.astype(dtype)
    wide = np.nan_to_num(array.astype(np.float64), nan=0, posinf=np.inf, neginf=-np.inf)
    too_low, too_high = wide <= float(lowest(dtype)), wide >= float(highest(dtype))
    inside = np.where(too_low | too_high, 0, wide).astype(dtype)
    return np.where(too_low, dtype.type(lowest(dtype)), np.where(too_high, dtype.type(highest(dtype)), inside))
