"""Python's arithmetic on sizes, and the assertions that PyTorch makes about them."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from niello.errors import ShapeError, UnsupportedError
from niello.ir import dims, dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, rounding, shapes
from niello.ir.composites.elementwise import cast, logical_not, maximum, minimum, unary, where
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, FLOAT64, INT64
from niello.ir.guards import Relation
from niello.torch import numbers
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
def assert_scalar(call: AtenCall, holds: bool | Value, message: str) -> None:
    if isinstance(holds, Value):
        holds = call.builder.decide(call.builder.measure(cast(logical_not(holds), INT64)), "==", 0)
    if not holds:
        raise ShapeError(message)


@TABLE.converts("_local_scalar_dense")
def item(call: AtenCall, x: Value) -> Operand:
    x = shapes.reshape(x, ())
    return cast(x, FLOAT64) if dtypes.is_float(x.dtype) else _whole(call, x if x.dtype == BOOL else cast(x, INT64))


def _whole(call: AtenCall, number: Value) -> Operand:
    return number if call.is_repeated or call.only_steers else numbers.settled(number)


def _is_float(number: Operand) -> bool:
    return isinstance(number, float) or (isinstance(number, Value) and dtypes.is_float(number.dtype))


def _arithmetic(on_sizes: Callable[..., Any] | None, on_data: Callable[..., Value]) -> Converter:
    def convert(call: AtenCall, *operands: Operand) -> Any:
        if on_sizes and all(isinstance(x, int | dims.Expr) for x in operands):
            return on_sizes(*operands)
        if isinstance(call.example, float | torch.SymFloat):
            return on_data(*(call.value(x, FLOAT64) for x in operands))
        if on_sizes and not any(map(_is_float, operands)):
            return on_data(*(call.value(x, INT64) for x in operands))
        raise UnsupportedError("it is not supported on these numbers")

    return convert


def _division(on_sizes: Callable[[Dim, Dim], Dim], on_data: Callable[[Value, Value], Value]) -> Converter:
    def convert(call: AtenCall, a: Any, b: Any) -> Operand:
        if _is_float(a) or _is_float(b):
            raise UnsupportedError("it is supported only on integers")
        if isinstance(a, Value) or isinstance(b, Value):
            divisor = call.value(b, INT64)
            call.refuse_any(divisor.equals(0), "ZeroDivisionError: an integer is divided by zero")
            return on_data(call.value(a, INT64), divisor)
        if not call.builder.decide(0, "<=", b):
            raise UnsupportedError("it is supported only on sizes")
        return on_sizes(a, b)

    return convert


def _comparison(
    on_data: Callable[[Value, Value], Value], relation: Relation, offset: int = 0, swapped: bool = False
) -> Converter:
    def convert(call: AtenCall, a: Any, b: Any) -> bool | Value:
        if call.only_steers or isinstance(a, Value | float) or isinstance(b, Value | float):
            dtype = FLOAT64 if _is_float(a) or _is_float(b) else INT64
            return on_data(call.value(a, dtype), call.value(b, dtype))
        a, b = (b, a) if swapped else (a, b)
        return call.builder.decide(a + offset, relation, b, likely=relation != "==" or 0 not in (a, b))

    return convert


def _rounding(op: scalar.ScalarOp | None) -> Converter:
    def convert(call: AtenCall, x: Operand) -> Operand:
        number = call.value(x, FLOAT64)
        return _whole(call, cast(unary(op, number) if op else number, INT64))

    return convert


def _power(call: AtenCall, base: Operand, exponent: Operand) -> Operand:
    if isinstance(base, dims.Expr | Value) and not _is_float(base) and isinstance(exponent, int) and exponent >= 0:
        return functools.reduce(operator.mul, [base] * exponent, 1)
    result: Operand = _arithmetic(None, functions.power)(call, base, exponent)
    return result


def _choice(call: AtenCall, holds: bool | Value, a: Operand, b: Operand) -> Operand:
    if not isinstance(holds, Value):
        return a if holds else b
    return where(holds, numbers.as_data(call.builder, a), numbers.as_data(call.builder, b))


_sum = _arithmetic(lambda *sizes: sum(sizes), lambda *terms: functools.reduce(operator.add, terms))

FUNCTIONS: dict[Any, Converter] = {
    operator.add: _arithmetic(operator.add, operator.add),
    operator.sub: _arithmetic(operator.sub, operator.sub),
    operator.mul: _arithmetic(operator.mul, operator.mul),
    operator.neg: _arithmetic(operator.neg, operator.neg),
    operator.truediv: _arithmetic(None, operator.truediv),
    operator.floordiv: _division(dims.floor_div, rounding.floor_divide),
    operator.mod: _division(dims.mod, functions.floored_remainder),
    operator.pow: _power,
    operator.eq: _comparison(Value.equals, "=="),
    operator.ne: _comparison(Value.differs, "!="),
    operator.le: _comparison(operator.le, "<="),
    operator.lt: _comparison(operator.lt, "<=", offset=1),
    operator.ge: _comparison(operator.ge, "<=", swapped=True),
    operator.gt: _comparison(operator.gt, "<=", offset=1, swapped=True),
    operator.and_: lambda call, a, b: _on_truths(call, operator.and_, a, b),
    operator.or_: lambda call, a, b: _on_truths(call, operator.or_, a, b),
    math.floor: _rounding(scalar.FLOOR),
    math.ceil: _rounding(scalar.CEIL),
    math.trunc: _rounding(None),
    torch.sym_int: _rounding(None),
    torch.sym_ite: _choice,
    torch.sym_not: lambda call, holds: logical_not(holds) if isinstance(holds, Value) else not holds,
    torch.sym_sum: lambda call, *terms: _sum(call, *(terms[0] if isinstance(terms[0], list | tuple) else terms)),
    torch.sym_max: _arithmetic(dims.maximum, maximum),
    torch.sym_min: _arithmetic(dims.minimum, minimum),
    torch.sym_float: _arithmetic(None, lambda x: x),
    torch.sym_sqrt: _arithmetic(None, lambda x: unary(scalar.SQRT, x)),
}


def _on_truths(call: AtenCall, function: Callable[[Any, Any], Any], a: Operand, b: Operand) -> Any:
    if not isinstance(call.example, bool | torch.SymBool):
        raise UnsupportedError("it is not supported on sizes")
    if isinstance(a, bool) and isinstance(b, bool):
        return function(a, b)
    return function(call.value(a, BOOL), call.value(b, BOOL))
