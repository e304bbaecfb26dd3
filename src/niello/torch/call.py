"""What a converter is given, and the tables that hold converters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from niello.ir import dims
from niello.ir.builder import Builder, Value
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT16, FLOAT32, INT64, DType, Number
from niello.torch.tensors import NUMPY_TYPES

# A symbolic integer is a size, and a symbolic float is a float64 value without axes.
Operand = Value | dims.Expr | Number

# It takes the call and then the operator's positional arguments, defaults included. A result that it does not
# compute is None. It need not round results to their final types.
Converter = Callable[..., Any]
C = TypeVar("C", bound=Converter)


@dataclass(frozen=True)
class Call:
    builder: Builder
    options: Mapping[str, Any]  # The operator's keyword-only arguments.
    example: Any  # What it gave when PyTorch traced it.
    selections: dict[Value, Value]  # Where each mask is set, so that all it selects has one size.

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        first = self.example[0] if isinstance(self.example, list | tuple) else self.example
        return NUMPY_TYPES[first.dtype]

    def value(self, operand: Operand, dtype: DType | None = None) -> Value:
        """`operand` as a tensor, by default of the result's type."""
        dtype = dtype or self.dtype
        if isinstance(operand, dims.Expr):
            operand = self.builder.sizes(operand)
        if not isinstance(operand, Value):
            with np.errstate(over="ignore", invalid="ignore"):
                return self.builder.constant(np.array(operand).astype(dtype))
        if operand.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
            operand = cast(operand, INT64)  # It wraps, where a direct cast would saturate.
        return cast(operand, dtype)

    def promoted(self, operand: Operand) -> Value:
        """`operand` in the type that PyTorch computes the result in."""
        return self.value(operand, FLOAT32 if self.dtype == FLOAT16 else self.dtype)

    def filled(self, shape: Sequence[Dim], fill: Operand) -> Value:
        return self.builder.broadcast(self.value(fill), tuple(shape))


class Table(dict[str, Converter]):
    """Converters by ATen's name: "add" serves every overload, and "max.dim" just one."""

    def converts(self, *names: str) -> Callable[[C], C]:
        def register(converter: C) -> C:
            self.update(dict.fromkeys(names, converter))
            return converter

        return register


def axis_of(x: Value, dim: int) -> int:
    """PyTorch lets a tensor without axes be addressed as if it had one."""
    return dim % max(x.rank, 1)


def as_size(number: Value) -> Dim:
    """An integer that arrives as data. Free sizes are never negative, so its sign is measured apart."""
    builder = number.builder
    is_negative, magnitude = builder.measure(cast(number < 0, INT64)), builder.measure(abs(number))
    return magnitude if builder.decide(is_negative, "==", 0) else -magnitude
