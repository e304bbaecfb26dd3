"""Python's arithmetic on sizes, and the assertions that PyTorch makes about them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from niello.errors import ShapeError, UnsupportedError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, shapes
from niello.ir.composites.elementwise import cast, maximum, minimum, unary
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT64, INT64
from niello.ir.guards import Relation
from niello.torch.aten_call import AtenCall, Converter, Operand, Table

TABLE = Table(
    {
        "sym_size.int": lambda call, x, dim: x.shape[dim],
        "sym_numel": lambda call, x: dims.product(x.shape),
    }
)


@TABLE.converts("sym_constrain_range_for_size")
def constrain_size(call: AtenCall, size: Dim) -> None:
    least, most = call.get("min") or 0, call.get("max")
    call.builder.require(least, "<=", size, f"a size must be at least {least}")
    if most is not None:
        call.builder.require(size, "<=", most, f"a size must be at most {most}")


@TABLE.converts("_assert_tensor_metadata")
def assert_metadata(call: AtenCall) -> None:
    call.disregard("a", "size", "stride", "dtype")  # It restates what tracing found.


@TABLE.converts("_assert_scalar")
def assert_scalar(call: AtenCall, holds: bool, message: str) -> None:
    if not holds:
        raise ShapeError(message)


@TABLE.converts("_local_scalar_dense")
def item(call: AtenCall, x: Value) -> Operand:
    x = shapes.reshape(x, ())
    if x.dtype.kind == "b":
        return call.builder.decide(call.builder.measure(cast(x, INT64)), "!=", 0)
    return cast(x, FLOAT64) if x.dtype.kind == "f" else shapes.signed_size(cast(x, INT64))


def _arithmetic(on_sizes: Callable[..., Any] | None, on_floats: Callable[..., Value] | None = None) -> Converter:
    def convert(call: AtenCall, *operands: Operand) -> Any:
        if on_sizes and all(isinstance(x, int | dims.Expr) for x in operands):
            return on_sizes(*operands)
        if on_floats and isinstance(call.example, float | torch.SymFloat):
            return on_floats(*(call.value(x, FLOAT64) for x in operands))
        raise UnsupportedError("it is not supported on these numbers")

    return convert


def _division(function: Callable[[Dim, Dim], Dim]) -> Converter:
    def convert(call: AtenCall, a: Dim, b: Dim) -> Dim:
        if isinstance(a, Value | float) or isinstance(b, Value | float) or not call.builder.decide(0, "<=", b):
            raise UnsupportedError("it is supported only on sizes")
        return function(a, b)

    return convert


def _comparison(relation: Relation, offset: int = 0, swapped: bool = False) -> Converter:
    def convert(call: AtenCall, a: Dim, b: Dim) -> bool:
        if isinstance(a, Value | float) or isinstance(b, Value | float):
            raise UnsupportedError("it is supported only on sizes")
        a, b = (b, a) if swapped else (a, b)
        return call.builder.decide(a + offset, relation, b, likely=relation != "==" or 0 not in (a, b))

    return convert


def _rounding(op: scalar.ScalarOp | None) -> Converter:
    def convert(call: AtenCall, x: Operand) -> Dim:
        number = call.value(x, FLOAT64)
        return shapes.signed_size(cast(unary(op, number) if op else number, INT64))

    return convert


def _power(call: AtenCall, base: Operand, exponent: Operand) -> Operand:
    if isinstance(base, dims.Expr) and isinstance(exponent, int) and exponent >= 0:
        return dims.product([base] * exponent)
    result: Operand = _arithmetic(None, functions.power)(call, base, exponent)
    return result


FUNCTIONS: dict[Any, Converter] = {
    operator.add: _arithmetic(operator.add, operator.add),
    operator.sub: _arithmetic(operator.sub, operator.sub),
    operator.mul: _arithmetic(operator.mul, operator.mul),
    operator.neg: _arithmetic(operator.neg, operator.neg),
    operator.truediv: _arithmetic(None, operator.truediv),
    operator.floordiv: _division(dims.floor_div),
    operator.mod: _division(dims.mod),
    operator.pow: _power,
    operator.eq: _comparison("=="),
    operator.ne: _comparison("!="),
    operator.le: _comparison("<="),
    operator.lt: _comparison("<=", offset=1),
    operator.ge: _comparison("<=", swapped=True),
    operator.gt: _comparison("<=", offset=1, swapped=True),
    operator.and_: lambda call, a, b: _on_truths(operator.and_, a, b),
    operator.or_: lambda call, a, b: _on_truths(operator.or_, a, b),
    math.floor: _rounding(scalar.FLOOR),
    math.ceil: _rounding(scalar.CEIL),
    math.trunc: _rounding(None),
    torch.sym_int: _rounding(None),
    torch.sym_not: lambda call, holds: not holds,
    torch.sym_sum: lambda call, *sizes: sum(sizes[0] if isinstance(sizes[0], list | tuple) else sizes),
    torch.sym_max: _arithmetic(dims.maximum, maximum),
    torch.sym_min: _arithmetic(dims.minimum, minimum),
    torch.sym_float: _arithmetic(None, lambda x: x),
    torch.sym_sqrt: _arithmetic(None, lambda x: unary(scalar.SQRT, x)),
}


def _on_truths(function: Callable[[bool, bool], bool], a: Operand, b: Operand) -> bool:
    if not isinstance(a, bool) or not isinstance(b, bool):
        raise UnsupportedError("it is not supported on sizes")
    return function(a, b)
