"""Turns what a caller feeds into arrays of the types that a model takes."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from niello.errors import ArgumentError, DataTypeError
from niello.ir.dtypes import BFLOAT16, Array, DType, kind
from niello.ir.specs import TensorSpec


def to_arrays(specs: Sequence[TensorSpec], feeds: Mapping[str, Any]) -> list[Array]:
    if not isinstance(feeds, Mapping):
        names = [spec.name for spec in specs]
        raise ArgumentError(f"feeds must map the input names {names} to arrays, but are a {type(feeds).__name__}")
    check_names([spec.name for spec in specs], feeds)
    return [to_array(spec, feeds[spec.name]) for spec in specs]


def to_array(spec: TensorSpec, value: Any) -> Array:
    """Arrays must have the right type already."""
    array = read_array(value, spec.dtype, f"input {spec.name!r}")
    if array.dtype not in (spec.dtype, spec.dtype.newbyteorder()):
        actual = type(value).__name__ if array.dtype == object and value is not array else array.dtype
        raise DataTypeError(f"input {spec.name!r} has type {actual}, but the model takes {spec.dtype}")
    return array.astype(spec.dtype, copy=False)


def read_array(value: Any, dtype: DType, what: str) -> Array:
    """An array keeps its own type. Python's numbers have none, so they become `dtype` if they are of its kind."""
    is_untyped = type(value) in (list, tuple, bool, int, float)
    try:
        has_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # PyTorch hands NumPy no such tensor.
            return np.asarray(value.float()).astype(BFLOAT16)
        array = np.from_dlpack(value) if has_only_dlpack else np.asarray(value)
        fitting_kinds = {"f": "fiu", "i": "iu", "u": "iu", "b": "b"}.get(kind(dtype), "cfiu")
        if not is_untyped or (array.size and array.dtype.kind not in fitting_kinds):
            return array
        # Only for Python's own integers does NumPy refuse to wrap around.
        return np.array(array.tolist() if dtype.kind in "iu" else array, dtype).reshape(array.shape)
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        raise DataTypeError(f"{what} cannot be read as an array of {dtype}: {error}") from None


def check_names(names: Sequence[str], feeds: Mapping[str, Any], side: str = "input") -> None:
    missing = [name for name in names if name not in feeds]
    problems = []
    for name in feeds:
        if name not in names:
            close = difflib.get_close_matches(str(name), missing, n=1)
            problems.append(f"there is no {side} {name!r}" + (f" (did you mean {close[0]!r}?)" if close else ""))
    problems += [f"{side} {name!r} is missing" for name in missing]
    if problems:
        raise ArgumentError(f"{'; '.join(problems)}. The model's {side}s are {', '.join(map(repr, names)) or 'none'}")
