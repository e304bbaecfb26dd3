"""Turns integer tensors into sizes: by folding where possible, else under guards, else by measuring at run time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from niello.errors import IndexRangeError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Builder, Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT64, Array, is_float
from niello.ir.folding import is_plain, known_values
from niello.ir.graph import in_order
from niello.ir.node import Node
from niello.ir.primitives import Cast, Concat, Gather, Input, Map, Reduce, View

_MOST_SIZES = 1024
# Floats with few significant bits, such as 0.5 or 3.0, multiply with sizes of any realistic tensor without rounding.
_LARGEST_EXACT_FACTOR = 1024


def as_sizes(value: Value) -> list[Dim]:
    """The elements of a short integer tensor. They may be negative."""
    count = pinned(value.builder, dims.product(value.shape), 1)
    if count > _MOST_SIZES:
        raise ShapeError(f"a list of sizes or axes cannot have {count} entries")
    integers = cast(value, INT64)
    if (known := integers.known) is not None:
        return [value.builder.resolve(size) for size in known.ravel().tolist()]
    if (derived := _derived(integers)) is not None:
        return derived
    flat = shapes.reshape(integers, [count])
    return [shapes.signed_size(number) for number in shapes.unstack(flat, count)]


def as_count(number: Value) -> Dim:
    """An int64 scalar as a size, or 0 if it is negative."""
    if (known := number.known) is not None:
        return dims.maximum(number.builder.resolve(known.item()), 0)
    if (derived := _derived(number)) is not None:
        return dims.maximum(derived[0], 0)
    return number.builder.measure(where(number < 0, 0, number))


def truth(condition: Value) -> bool | None:
    """The value of a bool of one element, or None if it depends on more than sizes that hold for the whole run."""
    number = cast(shapes.reshape(condition, ()), INT64)
    order = in_order([number.node])
    names = {name for node in order for size in node.symbolic_sizes for name in dims.free(size)}
    if any(isinstance(node.op, Input) for node in order) or any(map(number.builder.is_measured_in_body, names)):
        return None
    return number.builder.decide(as_sizes(number)[0], "!=", 0)


def pinned(builder: Builder, size: Dim, guess: int) -> int:
    """The number that `size` is, under a guard. Until a dispatch tells better, it is taken to be `guess`."""
    size = builder.resolve(size)
    if isinstance(size, int):
        return size
    if builder.decide(size, "==", guess):
        return guess
    low, high = -1, 1
    while not builder.decide(size, "<=", high):
        low, high = high + 1, high * 2
    while not builder.decide(low, "<=", size):
        low, high = low * 2, low - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if builder.decide(size, "<=", middle) else (middle + 1, high)
    builder.require(size, "==", low, f"{size} has no single value")
    return low


class _NoClosedFormError(Exception):
    pass


@dataclass(frozen=True)
class _Ratio:
    """A number computed from sizes. The denominator is positive."""

    top: Dim
    bottom: int = 1

    def __post_init__(self) -> None:
        if isinstance(self.top, dims.Expr) and not is_plain(self.top):
            raise _NoClosedFormError

    @staticmethod
    def of(number: Any) -> _Ratio:
        if not isinstance(number, float):
            return _Ratio(int(number) if isinstance(number, bool) else number)
        if not math.isfinite(number) or max(map(abs, number.as_integer_ratio())) > _LARGEST_EXACT_FACTOR:
            raise _NoClosedFormError
        return _Ratio(*number.as_integer_ratio())

    @property
    def exact(self) -> _Ratio:
        """Itself, if a float holds it without rounding. Any other quotient may only be rounded to an integer."""
        if self.bottom.bit_count() > 1:
            raise _NoClosedFormError
        return self

    def __add__(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.exact.top * other.bottom + other.exact.top * self.bottom, self.bottom * other.bottom)

    def __neg__(self) -> _Ratio:
        return _Ratio(-self.top, self.bottom)

    def __sub__(self, other: _Ratio) -> _Ratio:
        return self + -other

    def __mul__(self, other: _Ratio) -> _Ratio:
        return _Ratio(self.exact.top * other.exact.top, self.bottom * other.bottom)

    def __truediv__(self, other: _Ratio) -> _Ratio:
        if not isinstance(other.top, int) or other.top <= 0:
            raise _NoClosedFormError
        return _Ratio(self.exact.top * other.exact.bottom, self.bottom * other.top)


class _Arithmetic:
    """Scalar operations on ratios. Truth values are 0 and 1, and each comparison becomes a guard."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def truncate(self, a: _Ratio) -> _Ratio:
        if a.bottom == 1:
            return a
        return _Ratio(a.top // a.bottom if self._builder.decide(0, "<=", a.top) else -(-a.top // a.bottom))

    def floor(self, a: _Ratio) -> _Ratio:
        return self.truncate(a) if self.at_most(_Ratio(0), a) else -self.ceil(-a)

    def ceil(self, a: _Ratio) -> _Ratio:
        return _Ratio(dims.ceil_div(a.top, a.bottom)) if self.at_most(_Ratio(0), a) else -self.truncate(-a)

    def at_most(self, a: _Ratio, b: _Ratio) -> bool:
        return self._builder.decide(a.top * b.bottom, "<=", b.top * a.bottom)

    def equal(self, a: _Ratio, b: _Ratio) -> bool:
        left, right = a.top * b.bottom, b.top * a.bottom
        return self._builder.decide(left, "==", right, likely=not isinstance(left, int) and not isinstance(right, int))

    def function(self, op: scalar.ScalarOp, is_float: bool) -> Callable[..., _Ratio]:
        functions: dict[scalar.ScalarOp, Callable[..., _Ratio]] = {
            scalar.ADD: _Ratio.__add__,
            scalar.SUB: _Ratio.__sub__,
            scalar.MUL: _Ratio.__mul__,
            scalar.NEG: _Ratio.__neg__,
            scalar.DIV: lambda a, b: a / b if is_float else self.truncate(a / b),
            scalar.REM: lambda a, b: a - self.truncate(a / b) * b,
            scalar.FLOOR: self.floor,
            scalar.CEIL: self.ceil,
            scalar.MAX: lambda a, b: _Ratio(dims.maximum(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom),
            scalar.MIN: lambda a, b: _Ratio(dims.minimum(a.top * b.bottom, b.top * a.bottom), a.bottom * b.bottom),
            scalar.EQ: lambda a, b: _Ratio.of(self.equal(a, b)),
            scalar.NE: lambda a, b: _Ratio.of(not self.equal(a, b)),
            scalar.LE: lambda a, b: _Ratio.of(self.at_most(a, b)),
            scalar.LT: lambda a, b: _Ratio.of(not self.at_most(b, a)),
            scalar.SELECT: lambda condition, a, b: a if condition.top else b,
            scalar.AND: lambda a, b: _Ratio(_number(a) & _number(b)),
            scalar.OR: lambda a, b: _Ratio(_number(a) | _number(b)),
            scalar.XOR: lambda a, b: _Ratio(_number(a) ^ _number(b)),
        }
        if op not in functions:
            raise _NoClosedFormError
        return functions[op]

    def evaluate(self, node: Node, operands: list[Array]) -> Array:
        if (known := known_values(node)) is not None:
            return _each(_Ratio.of, known.astype(object))
        if node.symbolic_sizes:
            raise _NoClosedFormError
        match node.op:
            case Cast(dtype) if dtype == BOOL:
                return _each(lambda a: _Ratio.of(not self.equal(a, _Ratio(0))), *operands)
            case Cast(dtype) if dtype.itemsize >= 4 and dtype.kind != "u":
                return _each(lambda a: a.exact if is_float(dtype) else self.truncate(a), *operands)
            case Map(op):
                return _each(self.function(op, is_float(node.dtype)), *operands)
            case Reduce(op, axes) if operands[0].size:
                pairwise = np.frompyfunc(self.function(op, is_float(node.dtype)), 2, 1)
                return functools.reduce(lambda x, axis: pairwise.reduce(x, axis, keepdims=True), axes, operands[0])
            case View() | Concat() if node.dtype == node.inputs[0].dtype:
                return np.asarray(node.op.reference(*operands), object)
            case Gather():
                return node.op.reference(operands[0], *(_each(_number, index).astype(INT64) for index in operands[1:]))
        raise _NoClosedFormError


def _number(a: _Ratio) -> int:
    if not isinstance(a.top, int) or a.bottom != 1:
        raise _NoClosedFormError
    return a.top


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _derived(integers: Value) -> list[Dim] | None:
    """Closed forms for what plain folding leaves: arithmetic on sizes in floats or int32, and choices by size."""
    order = in_order([integers.node])
    if any(isinstance(node.op, Input) or not dims.at_most(node.size, _MOST_SIZES) for node in order):
        return None
    arithmetic = _Arithmetic(integers.builder)
    values: dict[Node, Array] = {}
    try:
        for node in order:
            values[node] = arithmetic.evaluate(node, [values[operand] for operand in node.inputs])
    except (_NoClosedFormError, IndexRangeError):
        return None
    return [integers.builder.resolve(ratio.top) for ratio in values[integers.node].flat]
