"""PyTorch's tensors and types as Niello's."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from niello.errors import UnsupportedError
from niello.ir import dtypes
from niello.ir.dtypes import Array, DType

TORCH_TYPES: dict[DType, torch.dtype] = {
    dtype: getattr(torch, dtype.name) for dtype in dtypes.SUPPORTED - {dtypes.BFLOAT16}
}
NUMPY_TYPES = {theirs: ours for ours, theirs in TORCH_TYPES.items()}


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


def shared(tensor: torch.Tensor) -> Array:
    """The same memory. `Tensor.numpy` would forbid ever resizing the caller's tensor."""
    return np.from_dlpack(tensor.detach().resolve_neg())


def memory_order(example: torch.Tensor) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost. Those that take up no room stay where they are."""

    def typical(size: int | torch.SymInt) -> int:
        if isinstance(size, int):
            return size
        return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, 1024)))

    strides = list(map(typical, example.stride()))
    spread = [axis for axis, stride in enumerate(strides) if stride and typical(example.shape[axis]) != 1]
    ordered = iter(sorted(spread, key=lambda axis: -strides[axis]))
    return tuple(next(ordered) if axis in spread else axis for axis in range(example.ndim))


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))
