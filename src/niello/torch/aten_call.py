"""What a converter is given, and the tables that hold converters."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from niello.errors import ArgumentError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.composites.reductions import reduce
from niello.ir.conversion import Converters, OperatorCall
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, HALF_FLOATS, INT64, DType, Number
from niello.ir.node import Node
from niello.torch.tensors import NUMPY_TYPES

# A symbolic float is a float64 value without axes. A symbolic integer is a size, or such a value; see `numbers`.
Operand = Value | dims.Expr | Number

# It takes the call and then the operator's leading arguments, defaults included, all of which it reads. The others are
# the call's attributes. A result that it does not compute is None. It need not round results to their final types.
Converter = Callable[..., Any]
Table = Converters[Converter]  # By ATen's name: "add" serves every overload, and "max.dim" just one.
N = TypeVar("N")


class Body(Protocol):
    """A graph that a branch or a loop runs. Calling it converts it, and gives its results as tensors."""

    @property
    def shapes(self) -> Sequence[Any]:
        """Those of its results when it was traced."""

    def __call__(self, operands: Sequence[Operand], is_repeated: bool = False) -> list[Value]: ...


@dataclass(frozen=True)
class AtenCall(OperatorCall):
    example: Any  # What it gave when PyTorch traced it.
    selections: dict[Value, Value]  # Where each mask is set, so that all it selects has one size.
    updated: Collection[Node]  # The inputs that may be written in place.
    is_repeated: bool  # Whether it is inside a loop.
    only_steers: bool  # Whether its result is a number that only chooses branches or ends loops.

    _refusal = "its argument {name!r} is not supported"

    def _asks_for_nothing(self, name: str, value: Any) -> bool:
        default = self.defaults.get(name)
        return value is None or value == default or (value is False and default is None)

    @property
    def dtype(self) -> DType:
        """That of the first result, which is what a `dtype` argument asks for."""
        self.disregard("dtype")
        results = self.example if isinstance(self.example, list | tuple) else [self.example]
        first = next(result for result in results if result is not None)
        return NUMPY_TYPES[first.dtype]

    def value(self, operand: Operand, dtype: DType | None = None) -> Value:
        """`operand` as a tensor, by default of the result's type."""
        dtype = dtype or self.dtype
        if isinstance(operand, dims.Expr):
            operand = self.builder.sizes(operand)
        if not isinstance(operand, Value):
            with np.errstate(over="ignore", invalid="ignore"):
                return self.builder.constant(np.array(operand).astype(dtype))
        if dtypes.is_float(operand.dtype) and dtype.kind in "iu" and dtype.itemsize < 4:
            operand = cast(operand, INT64)  # It wraps, where a direct cast would saturate.
        return cast(operand, dtype)

    def promoted(self, operand: Operand) -> Value:
        """`operand` in the type that PyTorch computes the result in."""
        return self.value(operand, FLOAT32 if self.dtype in HALF_FLOATS else self.dtype)

    def filled(self, shape: Sequence[Dim], fill: Operand) -> Value:
        return self.builder.broadcast(self.value(self.fitting(fill)), tuple(shape))

    def fitting(self, number: N) -> N:
        """A number that PyTorch refuses if it overflows the result's type. Those that are fixed were rehearsed."""
        if isinstance(number, dims.Expr) and self.dtype.kind in "iu" and self.dtype.itemsize < 8:
            most = int(dtypes.highest(self.dtype))
            least = int(dtypes.lowest(self.dtype)) or -most  # Unsigned types wrap a negative number around.
            if not self.builder.decide(least, "<=", number) or not self.builder.decide(number, "<=", most):
                raise ArgumentError(f"a value cannot be converted to {self.dtype} without overflow")
        return number

    def refuse_any(self, wrong: Value, problem: str) -> None:
        """Raise if any element is set, even one that no result needs. If that depends on data, a stage ends here."""
        found = shapes.reshape(reduce(cast(wrong, INT64), scalar.ADD, range(wrong.rank)), ())
        if not self.builder.decide(self.builder.measure(found), "==", 0):
            raise ArgumentError(problem)


def axis_of(x: Value, dim: int) -> int:
    """PyTorch lets a tensor without axes be addressed as if it had one."""
    return dim % max(x.rank, 1)
