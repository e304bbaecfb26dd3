"""PyTorch's tensors and types as Niello's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from niello.errors import UnsupportedError
from niello.ir import dtypes
from niello.ir.dtypes import BFLOAT16, INT16, Array, DType

TORCH_TYPES: dict[DType, torch.dtype] = {dtype: getattr(torch, dtype.name) for dtype in dtypes.SUPPORTED}
NUMPY_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}
_NAMES = {dtype: dtype.str for dtype in TORCH_TYPES} | {BFLOAT16: INT16.str}  # The array interface has no bfloat16.
_NOWHERE = np.empty(1)  # An empty tensor has no address, and NumPy wants one.


def check_supported(example: Any) -> None:
    """Raise if `example` is or holds a tensor that has no counterpart."""
    if isinstance(example, list | tuple):
        for part in example:
            check_supported(part)
    elif isinstance(example, torch.Tensor):
        if example.dtype not in NUMPY_TYPES:
            raise UnsupportedError(f"{example.dtype} is not supported")
        if example.layout != torch.strided:
            raise UnsupportedError(f"{example.layout} is not supported")
        if example.device.type != "cpu":
            raise UnsupportedError(f"tensors on {example.device} are not supported")


class _Memory:
    """What NumPy makes an array of. That array keeps the `owner` alive."""

    __slots__ = "__array_interface__", "owner"
    __array_interface__: dict[str, Any]
    owner: Any


def array_in(
    owner: Any, address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...] | None = None
) -> Array:
    """An array in memory that `owner` holds. Without `strides`, it is dense."""
    memory, data = _Memory(), (address or _NOWHERE.ctypes.data, False)
    memory.owner = owner
    memory.__array_interface__ = {"data": data, "typestr": _NAMES[dtype], "shape": shape, "strides": strides}
    return np.asarray(memory).view(dtype) if dtype == BFLOAT16 else np.asarray(memory)


def owner_or_copy(array: Array) -> torch.Tensor:
    """The tensor that `array` was made of, or else a new one with its contents."""
    is_bfloat16 = array.dtype == BFLOAT16
    memory = getattr(array.base, "base", None) if is_bfloat16 else array.base
    if isinstance(memory, _Memory):
        owner: torch.Tensor = memory.owner
        return owner
    return torch.from_numpy(array.view(INT16) if is_bfloat16 else array).view(TORCH_TYPES[array.dtype]).clone()


def shared(tensor: torch.Tensor) -> Array:
    """The same memory, for reading. PyTorch takes `numpy()` and DLPack for writes, and the first forbids resizing."""
    tensor, dtype = tensor.resolve_neg() if tensor.is_neg() else tensor, NUMPY_TYPES[tensor.dtype]
    strides = None if tensor.is_contiguous() else tuple([step * dtype.itemsize for step in tensor.stride()])
    return array_in(tensor.untyped_storage(), tensor.const_data_ptr(), dtype, tensor.shape, strides)


def span(tensor: torch.Tensor) -> tuple[int, int]:
    """The address of its first byte, and the one after its last."""
    first = tensor.const_data_ptr()
    if tensor.is_contiguous():
        return first, first + tensor.nbytes
    return first, first + tensor.itemsize * (1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride())))


def memory_order(example: torch.Tensor) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost. Those that take up no room stay where they are."""
    strides = list(map(_typical, example.stride()))
    spread = [axis for axis, stride in enumerate(strides) if stride and _typical(example.shape[axis]) != 1]
    ordered = iter(sorted(spread, key=lambda axis: -strides[axis]))
    return tuple(next(ordered) if axis in spread else axis for axis in range(example.ndim))


class Strides(NamedTuple):
    """For each axis, its stride if that is fixed, or else the axes that lie inside it."""

    axes: tuple[int | tuple[int, ...], ...]

    def __call__(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(x if isinstance(x, int) else math.prod(max(shape[other], 1) for other in x) for x in self.axes)


def strides_like(example: torch.Tensor) -> Strides:
    """From a shape to the strides of a dense tensor in the `memory_order` of `example`."""
    sizes, steps = list(map(_typical, example.shape)), list(map(_typical, example.stride()))
    spread = [axis for axis in memory_order(example) if sizes[axis] != 1]
    # No element depends on the stride of an axis of size 1, or on any of an empty tensor, but programs look at them.
    idle = [axis for axis, size in enumerate(sizes) if size == 1 or 0 in sizes]
    fixed = {axis: step for axis in idle if isinstance(step := example.stride(axis), int)}
    inside = [
        spread[spread.index(axis) + 1 :] if axis in spread else [other for other in spread if steps[other] < step]
        for axis, step in enumerate(steps)
    ]
    return Strides(tuple(fixed.get(axis, tuple(others)) for axis, others in enumerate(inside)))


def fills_storage(example: torch.Tensor) -> bool:
    """Whether it has no offset, and no gaps between its elements."""
    sizes, steps = list(map(_typical, example.shape)), list(map(_typical, example.stride()))
    last = sum((size - 1) * step for size, step in zip(sizes, steps))
    return _typical(example.storage_offset()) == 0 and last < math.prod(sizes)


def _typical(size: int | torch.SymInt) -> int:
    """Large sizes in the traced proportions. One that varies, such as `a // b`, is never taken for 0 or 1."""
    if isinstance(size, int) or (expr := size.node.expr).is_number:
        return int(size)
    hints = size.node.shape_env.backed_var_to_val
    return max(int(expr.subs({name: 1024 * max(int(hints.get(name, 1)), 1) for name in expr.free_symbols})), 2)


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))
