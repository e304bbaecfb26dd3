"""Turns what a caller feeds into arrays of the types that a model takes."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from niello.errors import ArgumentError, DataTypeError
from niello.ir.dtypes import BFLOAT16, Array, DType, kind
from niello.ir.specs import TensorSpec
from niello.runtime.devices import Device
from niello.runtime.devices.host import HostMemory
from niello.runtime.tensor import Tensor


def to_inputs(specs: Sequence[TensorSpec], feeds: Mapping[str, Any], device: Device | None = None) -> list[Any]:
    """Arrays, and those Tensors that are on `device` already."""
    if not isinstance(feeds, Mapping):
        names = [spec.name for spec in specs]
        raise ArgumentError(f"feeds must map the input names {names} to arrays, but are a {type(feeds).__name__}")
    check_names([spec.name for spec in specs], feeds)
    pairs = ((spec, feeds[spec.name]) for spec in specs)
    return [x if _is_on(x, device) and x.dtype == spec.dtype else to_array(spec, x) for spec, x in pairs]


def destinations(
    specs: Sequence[TensorSpec], into: Mapping[str, Tensor] | None, device: Device
) -> Mapping[str, Tensor]:
    if into is None:
        return {}
    if not isinstance(into, Mapping):
        raise ArgumentError(f"into must map output names to Tensors, but is a {type(into).__name__}")
    types = {spec.name: spec.dtype for spec in specs}
    check_names(list(types), {**types, **into}, "output")
    names: dict[int, str] = {}
    for name, tensor in into.items():
        if not isinstance(tensor, Tensor):
            raise ArgumentError(f"output {name!r} can go into a niello.Tensor, but not a {type(tensor).__name__}")
        if not _is_on(tensor, device):
            raise ArgumentError(f"the tensor for output {name!r} is on another device than the model")
        if tensor.dtype != types[name]:
            raise DataTypeError(f"output {name!r} is {types[name]}, but its tensor is {tensor.dtype}")
        if names.setdefault(id(tensor), name) != name:
            raise ArgumentError(f"the outputs {names[id(tensor)]!r} and {name!r} cannot go into one tensor")
    return into


def _is_on(value: object, device: Device | None) -> bool:
    if not isinstance(value, Tensor):
        return False
    return type(value._device) is type(device) or all(isinstance(x, HostMemory) for x in (value._device, device))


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
    if feeds.keys() == set(names):
        return
    missing = [name for name in names if name not in feeds]
    problems = []
    for name in feeds:
        if name not in names:
            close = difflib.get_close_matches(str(name), missing, n=1)
            problems.append(f"there is no {side} {name!r}" + (f" (did you mean {close[0]!r}?)" if close else ""))
    problems += [f"{side} {name!r} is missing" for name in missing]
    if problems:
        raise ArgumentError(f"{'; '.join(problems)}. The model's {side}s are {', '.join(map(repr, names)) or 'none'}")
