"""Conversions to and from the 8-bit floats and the types narrower than a byte, as arithmetic on their codes."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import ml_dtypes
import numpy as np

from niello.errors import DataTypeError
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast, clamp, is_nan, maximum, minimum, unary, where
from niello.ir.dtypes import CODED, CODED_INTEGERS, FLOAT32, FLOAT64, INT8, INT32, UINT8, DType
from niello.ir.graph import Graph, Region
from niello.ir.node import Node
from niello.ir.primitives import Bitcast, Concat, Constant, Gather, Input, Pad, Result, Scatter, View

Rounding = Literal["up", "down", "nearest"]

_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)
_LARGEST_POWER = 127


def convert(x: Value, dtype: DType, saturates: bool = True, rounding: Rounding = "up") -> Value:
    """`cast` for any two types. Integers wrap. Floats round to the nearest, but `rounding` picks a power of two.

    What is too large for a float that has an infinity or a NaN becomes that, unless it `saturates`.
    """
    if x.dtype == dtype:
        return x
    if dtype not in CODED:
        return cast(decode(x), dtype)
    x = decode(x)
    if dtype in CODED_INTEGERS:
        codes = cast(x, INT32) & (1 << CODED[dtype]) - 1
    else:
        x = cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
        codes = _power_codes(x, saturates, rounding) if dtype == _POWERS_OF_TWO else _float_codes(x, dtype, saturates)
    return cast(codes, UINT8).then(Bitcast(dtype))


def decode(x: Value) -> Value:
    """The numbers that codes stand for, as int8, uint8 or float32. Any other tensor stays as it is."""
    if x.dtype not in CODED:
        return x
    count = 1 << CODED[x.dtype]
    codes = x.then(Bitcast(UINT8)) & count - 1
    if x.dtype not in CODED_INTEGERS:
        numbers = x.builder.constant(np.arange(count, dtype=UINT8).view(x.dtype).astype(FLOAT32))
        return numbers.then(Gather("impossible"), cast(codes, INT32))
    return (cast(codes, INT8) ^ count // 2) - count // 2 if ml_dtypes.iinfo(x.dtype).min else codes


def saturated(x: Value, dtype: DType) -> Value:
    """Whole numbers as the nearest of a narrow integer type."""
    limits = ml_dtypes.iinfo(dtype)
    return convert(clamp(x, limits.min, limits.max), dtype)


def _float_codes(x: Value, dtype: DType, saturates: bool) -> Value:
    def code(number: float) -> int:
        return int(np.array(number, FLOAT32).astype(dtype).view(UINT8))

    info, wide = ml_dtypes.finfo(dtype), np.finfo(x.dtype)
    largest, magnitude = float(info.max), minimum(abs(x), 2 * float(info.max))
    exponent = maximum(_exponent(magnitude), info.minexp)
    inverse_step = x.builder.map(scalar.SHL, info.nmant - exponent + (wide.maxexp - 1), wide.nmant).then(
        Bitcast(x.dtype)
    )
    # The steps include the leading 1, so one that rounds up to the next power of two carries into the exponent.
    steps = cast(unary(scalar.ROUND_EVEN, magnitude * inverse_step), exponent.dtype)
    codes = (exponent - info.minexp) * (1 << info.nmant) + steps
    codes = where(codes <= code(largest), codes, code(largest if saturates else np.inf))
    is_signed = (_bits(x) < 0) & (codes.differs(0) | bool(code(-0.0)))
    return where(is_nan(x), code(np.nan), where(is_signed, codes | 1 << CODED[dtype] - 1, codes))


def _power_codes(x: Value, saturates: bool, rounding: Rounding) -> Value:
    wide, least, most = np.finfo(x.dtype), 2.0**-_LARGEST_POWER, 2.0**_LARGEST_POWER
    magnitude = clamp(abs(x), least, most)
    exponent = _exponent(magnitude)
    below = maximum(x.builder.map(scalar.SHL, exponent + (wide.maxexp - 1), wide.nmant).then(Bitcast(x.dtype)), least)
    codes = exponent + _LARGEST_POWER
    if rounding != "down":
        codes = codes + cast(magnitude > below if rounding == "up" else magnitude >= 1.5 * below, codes.dtype)
    return where(is_nan(x) if saturates else magnitude.differs(abs(x)), 2 * _LARGEST_POWER + 1, codes)


def _bits(x: Value) -> Value:
    return x.then(Bitcast(np.dtype(f"i{x.dtype.itemsize}")))


def _exponent(magnitude: Value) -> Value:
    info = np.finfo(magnitude.dtype)
    return magnitude.builder.map(scalar.SHR, _bits(magnitude), info.nmant) - (info.maxexp - 1)


def as_bytes(graph: Graph) -> Graph:
    """The same graph with uint8 for each type of codes, which the compiler and the devices then need not know."""

    def erase(node: Node) -> Node:
        op = node.op
        if isinstance(op, Region):
            return replace(node, op=replace(op, bodies=tuple(map(as_bytes, op.bodies))))
        if node.dtype not in CODED:
            return node
        match op:
            case Constant(array):
                op = Constant(array.view(UINT8))
            case Input() | Result() | Bitcast():
                op = replace(op, dtype=UINT8)
            case View() | Concat() | Pad() | Gather() | Scatter(None):
                pass
            case _:
                raise DataTypeError(f"{node.label}: nothing can be computed in {node.dtype}; cast it first")
        return replace(node, op=op, dtype=UINT8)

    types = {spec.name: spec.dtype for spec in graph.inputs} | {name: x.dtype for name, x in graph.outputs.items()}
    inputs = tuple(replace(spec, dtype=UINT8) if spec.dtype in CODED else spec for spec in graph.inputs)
    coded = tuple((name, dtype) for name, dtype in types.items() if dtype in CODED)
    return replace(graph.map_nodes(erase), inputs=inputs, coded=coded)
