"""Scalar functions as attributes of primitives, and logic that folds what is known."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from niello.ir import dtypes
from niello.ir.builder import Builder, Value
from niello.ir.composites.elementwise import cast, maximum, where
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, INT64, DType, Number
from niello.ir.primitives import Gather, Monoid
from niello.ir.signature import Signature


def trace(function: Callable[..., Value], *types: DType) -> Signature:
    builder = Builder()
    parameters = [builder.input(str(number), dtype, ()) for number, dtype in enumerate(types)]
    return Signature.extract([parameter.node for parameter in parameters], [function(*parameters).node])[0]


def monoid(
    combine: Callable[[Value, Value], Value], dtype: DType, identity: Number, terminal: Number | None = None
) -> Monoid:
    """Give a `terminal` only if reductions are likely to reach it: looking for it costs a little at each step."""
    terminal = None if terminal is None else dtypes.exactly(terminal, dtype)
    return Monoid(trace(combine, dtype, dtype), dtypes.exactly(identity, dtype), terminal)


@functools.cache
def any_of(dtype: DType) -> Monoid:
    """Where a kernel cannot stop at the first value, the largest will do."""
    return Monoid(trace(maximum, dtype, dtype), dtypes.lowest(dtype), takes_any=True)


@functools.cache
def sum_of(dtype: DType) -> Monoid:
    return monoid(operator.add, dtype, 0)


@functools.cache
def disjunction() -> Monoid:
    return monoid(operator.or_, BOOL, False, terminal=True)


def truth(condition: Value) -> bool | None:
    """The value of a condition that is the same constant everywhere."""
    known = condition.known
    return bool(known.item()) if known is not None and known.size == 1 else None


def both(a: Value, b: Value) -> Value:
    if a.node is b.node or truth(a) is False or truth(b):
        return a
    return b if truth(a) or truth(b) is False else a & b


def either(a: Value, b: Value) -> Value:
    if a.node is b.node or truth(a) or truth(b) is False:
        return a
    return b if truth(b) or truth(a) is False else a | b


def choose(condition: Value, a: Value, b: Value) -> Value:
    if truth(condition) is not None:
        return a if truth(condition) else b
    if a.node is b.node or (a.dtype == BOOL and truth(a) is not None and truth(a) == truth(b)):
        return a
    return where(condition, a, b)


def is_uniform(x: Value) -> bool:
    return x.shape in ((), (1,))


def spread(x: Value, count: Dim) -> Value:
    return x.builder.broadcast(x, (count,))


def take(x: Value, positions: Value) -> Value:
    """`x` at positions that are known to be in range."""
    return x if is_uniform(x) else x.then(Gather("impossible"), cast(positions, INT64))


def take_found(x: Value, positions: Value) -> Value:
    """`x` at positions of which some may be -1."""
    return x if is_uniform(x) else x.then(Gather("zero"), cast(positions, INT64))
