"""64-bit integers as pairs of words, which is how most GPUs hold them anyway, and needs no feature of the adapter.

An index is int64 in the IR, but starts out as a word and ends as one. So a pair remembers when its high half only
repeats the sign, and is then compared, chosen and converted in 32 bits. The driver drops a half that nobody reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import spirv

from niello.compiler.backends.gpu.kernels import functions
from niello.compiler.emit.control import Local, branches, each
from niello.compiler.emit.expansions import Expansion
from niello.compiler.emit.registers import Reg, apply, constant
from niello.ir import dtypes, scalar
from niello.ir.dtypes import FLOAT32, INT32, DType, Number
from niello.ir.scalar import ScalarOp

UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
PAIR = "vector<2xi32>"


class _Halves(NamedTuple):
    low: Reg  # Both are unsigned.
    high: Reg
    is_word: bool = False  # Whether `high` is known to repeat the top bit of `low`.


def is_wide(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


class Pairs:
    def __init__(self) -> None:
        self._made: dict[ir.Value, _Halves] = {}

    def constant(self, value: Number, dtype: DType) -> Reg:
        bits = int(value) % 2**64
        low, high = (constant(half, UINT32) for half in (bits % 2**32, bits >> 32))
        return replace(self._join(low, high, dtype, is_word=(bits + 2**31) % 2**64 < 2**32), literal=value)

    def convert(self, x: Reg, dtype: DType) -> Reg:
        """From or to a pair. The other type is no bool if it is `dtype`, and no narrow one if it is that of `x`."""
        if x.dtype == FLOAT32:
            return self._from_float(x, dtype)
        if x.dtype == INT32:
            return self._extended(x, dtype)
        if not is_wide(x.dtype):
            return self._join(x.to(UINT32), constant(0, UINT32), dtype)
        if dtypes.is_float(dtype):
            return self._to_float(x).to(dtype)
        return Reg(x.value, dtype) if is_wide(dtype) else self._split(x).low.to(dtype)

    def expansion(self, op: ScalarOp) -> Expansion | None:
        """The others are written in terms of these."""
        if op in (scalar.AND, scalar.OR, scalar.XOR):
            return functools.partial(self._by_halves, functools.partial(apply, op))
        own: dict[ScalarOp, Expansion] = {
            scalar.ADD: self._add,
            scalar.SUB: self._subtract,
            scalar.MUL: self._multiply,
            scalar.RAW_DIV: self._divide,
            scalar.SHL: functools.partial(self._shift, True),
            scalar.SHR: functools.partial(self._shift, False),
            scalar.SELECT: lambda condition, a, b: self._by_halves(condition.select, a, b),
            scalar.MIN: lambda a, b: (a < b).select(a, b),
            scalar.MAX: lambda a, b: (a < b).select(b, a),
            scalar.LT: self._is_less,
            scalar.LE: lambda a, b: ~(b < a),
            scalar.EQ: self._equals,
            scalar.NE: lambda a, b: ~a.equals(b),
        }
        return own.get(op)

    def _join(self, low: Reg, high: Reg, dtype: DType, is_word: bool = False) -> Reg:
        value = spirv.CompositeConstruct(ir.Type.parse(PAIR), [low.value, high.value])
        self._made[value] = _Halves(low.to(UINT32), high.to(UINT32), is_word)
        return Reg(value, dtype)

    def _split(self, x: Reg) -> _Halves:
        if x.value in self._made:
            return self._made[x.value]
        low, high = (Reg(spirv.CompositeExtract(x.value.type.element_type, x.value, [k]), UINT32) for k in (0, 1))
        return _Halves(low, high)

    def _extended(self, word: Reg, dtype: DType) -> Reg:
        return self._join(word, word.to(INT32) >> 31, dtype, is_word=True)

    def _by_halves(self, function: Callable[[Reg, Reg], Reg], a: Reg, b: Reg) -> Reg:
        x, y = self._split(a), self._split(b)
        low = function(x.low, y.low)
        return (
            self._extended(low, a.dtype)
            if x.is_word and y.is_word
            else self._join(low, function(x.high, y.high), a.dtype)
        )

    def _equals(self, a: Reg, b: Reg) -> Reg:
        x, y = self._split(a), self._split(b)
        return x.low.equals(y.low) if x.is_word and y.is_word else x.low.equals(y.low) & x.high.equals(y.high)

    def _is_less(self, a: Reg, b: Reg) -> Reg:
        x, y, half = self._split(a), self._split(b), _half_type(a)
        if x.is_word and y.is_word:
            return x.low.to(half) < y.low.to(half)
        return (x.high.to(half) < y.high.to(half)) | (x.high.equals(y.high) & (x.low < y.low))

    def _add(self, a: Reg, b: Reg) -> Reg:
        x, y = self._split(a), self._split(b)
        low = x.low + y.low
        return self._join(low, x.high + y.high + (low < x.low).to(UINT32), a.dtype)

    def _subtract(self, a: Reg, b: Reg) -> Reg:
        x, y = self._split(a), self._split(b)
        return self._join(x.low - y.low, x.high - y.high - (x.low < y.low).to(UINT32), a.dtype)

    def _multiply(self, a: Reg, b: Reg) -> Reg:
        x, y = self._split(a), self._split(b)
        high = functions.high_product(x.low, y.low) + x.low * y.high + x.high * y.low
        return self._join(x.low * y.low, high, a.dtype)

    def _divide(self, a: Reg, b: Reg) -> Reg:
        if a.dtype.kind == "i":
            size = abs(a).to(UINT64).call(scalar.RAW_DIV, abs(b).to(UINT64)).to(a.dtype)
            return ((a < 0) ^ (b < 0)).select(-size, size)
        x, y, quotient = self._split(a), self._split(b), Local(a)
        for are_words in branches((x.high | y.high).equals(0)):
            if are_words:
                quotient.set((x.low // y.low).to(UINT64))
                continue
            rest = Local(a.like(0))
            for _ in each(0, 64):  # The dividend's bits leave at the top as the quotient's enter.
                grown = rest.get() << 1 | quotient.get() >> 63
                fits = (rest.get() >= 2**63) | (grown >= b)
                rest.set(fits.select(grown - b, grown))
                quotient.set(quotient.get() << 1 | fits.to(UINT64))
        return quotient.get()

    def _shift(self, is_left: bool, a: Reg, b: Reg) -> Reg:
        x, amount = self._split(a), self._split(b).low
        is_far, bits = amount >= 32, amount & 31
        if is_left:
            moved, filler, joined = x.low << bits, x.low.like(0), x.high << bits | x.low >> 1 >> (31 - bits)
            return self._join(is_far.select(filler, moved), is_far.select(moved, joined), a.dtype)
        top = x.high.to(_half_type(a))
        moved, filler = (top >> bits.to(top.dtype)).to(UINT32), (top >> 31 >> 1).to(UINT32)
        joined = x.low >> bits | x.high << 1 << (31 - bits)
        return self._join(is_far.select(moved, joined), is_far.select(filler, moved), a.dtype)

    def _to_float(self, a: Reg) -> Reg:
        if a.dtype.kind == "i":
            if (x := self._split(a)).is_word:
                return x.low.to(INT32).to(FLOAT32)
            size = abs(a).to(UINT64).to(FLOAT32)
            return (a < 0).select(-size, size)
        # The leading word, with a last bit that says whether any other is set, rounds as the whole would.
        high = self._split(a).high
        count = high.equals(0).select(0, ((high.to(FLOAT32).bits_as(UINT32) >> 23) - 126).min(32))
        leading = a >> count.to(UINT64)
        is_inexact = (leading << count.to(UINT64)).differs(a)
        return (leading.to(UINT32) | is_inexact.to(UINT32)).to(FLOAT32) * ((count + 127) << 23).bits_as(FLOAT32)

    def _from_float(self, x: Reg, dtype: DType) -> Reg:
        """It saturates, and NaN gives 0."""
        high = (abs(x) * 2.0**-32).call(scalar.FLOOR)
        size = self._join((abs(x) - high * 2.0**32).to(UINT32), high.to(UINT32), dtype)
        lowest, highest = dtypes.lowest(dtype), dtypes.highest(dtype)
        whole = (x <= float(lowest)).select(
            lowest, (x >= float(highest + 1)).select(highest, (x < 0).select(-size, size))
        )
        return functions.is_nan(x).select(0, whole)


def _half_type(x: Reg) -> DType:
    return INT32 if x.dtype.kind == "i" else UINT32
