"""The GPU as the emitter sees it: scalars of 32 or 64 bits, and a compiler that takes liberties with NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from mlir import ir
from mlir.dialects import spirv

from niello.compiler.backends.gpu.kernels import functions, memory
from niello.compiler.backends.gpu.kernels.functions import is_nan
from niello.compiler.backends.gpu.kernels.pairs import PAIR, Pairs, is_wide
from niello.compiler.emit import expansions
from niello.compiler.emit.machine import Machine, Slot
from niello.compiler.emit.registers import Reg, constant, mlir_type, nearest_bfloat16, round_to_odd
from niello.errors import UnsupportedError
from niello.ir import dtypes, scalar
from niello.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, DType, Number
from niello.ir.scalar import ScalarOp

_SIGN = -(2**31)
_DROPPED_BITS = 13  # A float32's mantissa has so many more than a float16's.
_EXPONENT_GAP = (127 - 15) << 23


class Gpu(Machine[Reg]):
    """A wider type carries each narrow one, and every result is wrapped or rounded to fit."""

    word = INT32
    has_vectors = False

    def __init__(self, entry: ir.Block, has_int64: bool, has_float16: bool) -> None:
        self._entry, self._pairs, self._has_float16 = entry, None if has_int64 else Pairs(), has_float16
        self._half_bits: dict[ir.Value, Reg] = {}  # So that a float16 which is only moved is not converted.
        self.zero: Reg  # One that the driver cannot know to be zero.

    def carrier(self, dtype: DType) -> DType:
        return dtype if dtype == BOOL else memory.carrier(dtype)

    def register_type(self, dtype: DType) -> ir.Type:
        return ir.Type.parse(PAIR) if self._pairs and is_wide(dtype) else mlir_type(dtype)

    def expansion(self, op: ScalarOp, dtype: DType) -> expansions.Expansion | None:
        if dtype.kind == "f" and op in (scalar.NEG, scalar.SUB):
            return self._negated if op is scalar.NEG else lambda a, b: a + self._negated(b)
        if self._pairs and is_wide(dtype):
            return self._pairs.expansion(op) or super().expansion(op, dtype)
        own = _EXPANSIONS.get((op, dtype.kind)) or functions.find(op, dtype, self._settled)
        return own or super().expansion(op, dtype)

    def constant(self, value: Number, dtype: DType) -> Reg | None:
        if dtype == INT32 and not -(2**31) <= value < 2**32:
            raise UnsupportedError(f"the GPU computes sizes and offsets in 32 bits, which cannot hold {value}")
        if self._pairs and is_wide(dtype):
            return self._pairs.constant(value, dtype)
        if self.carrier(dtype) == dtype:
            return None
        exact = dtypes.exactly(value, dtype) if dtypes.is_float(dtype) else np.array(int(value)).astype(dtype).item()
        return replace(constant(exact, self.carrier(dtype)), dtype=dtype)

    def convert(self, value: Reg, dtype: DType) -> Reg | None:
        if self.carrier(value.dtype) != value.dtype:
            return replace(value, dtype=self.carrier(value.dtype)).to(dtype)
        if self._pairs and (is_wide(value.dtype) or is_wide(dtype)) and dtype != BOOL:
            return self._pairs.convert(value, dtype)
        if value.dtype.kind == "f" and dtype.kind in "iu":
            return _saturated(value, dtype, self.carrier(dtype))
        if value.dtype == INT32 and dtype.kind in "iu" and dtype.itemsize == 8:
            # Mesa 22 concludes that a widened int32 is never below 0.
            return value.cast_by("arith.extsi", dtype) | self.zero.cast_by("arith.extui", dtype)
        if self.carrier(dtype) == dtype:
            return None
        if dtype == FLOAT16:
            wide = _rounded_to_half(round_to_odd(value, self._settled) if value.dtype == FLOAT64 else value.to(FLOAT32))
        elif dtype == BFLOAT16:
            wide = (nearest_bfloat16(value.to(FLOAT32)) << 16).bits_as(FLOAT32)
        else:
            spare = 32 - 8 * dtype.itemsize
            wide = value.to(self.carrier(dtype)) << spare >> spare
        return Reg(wide.value, dtype)

    def reinterpret(self, value: Reg, dtype: DType) -> Reg | None:
        if self.carrier(dtype) == dtype:
            return None
        if value.dtype == BFLOAT16:
            bits = value.to(FLOAT32).bits_as(INT32) >> 16
        else:
            bits = self._bits_of_half(value.to(FLOAT32)) if value.dtype == FLOAT16 else value.to(INT32)
        if dtypes.is_float(dtype):
            return Reg((self._half_from_bits(bits) if dtype == FLOAT16 else (bits << 16).bits_as(FLOAT32)).value, dtype)
        return bits.to(dtype)

    def slot(self, dtype: DType) -> Slot[Reg]:
        with ir.InsertionPoint.at_block_begin(self._entry):
            return _Variable(dtype, self.register_type(dtype))

    def _bits_of_half(self, x: Reg) -> Reg:
        if x.value in self._half_bits:
            return self._half_bits[x.value]
        if self._has_float16:  # No rounding is left to do, so the driver's way of it does not matter.
            return Reg(spirv.GL_PackHalf2x16(memory.vector_of([x.value] * 2)), INT32) & 0xFFFF
        return _bits_of_half(x)

    def _half_from_bits(self, bits: Reg) -> Reg:
        """Any adapter can unpack one, but those without float16 may flush its subnormal numbers."""
        if self._has_float16:
            both = spirv.GL_UnpackHalf2x16(ir.VectorType.get([2], mlir_type(FLOAT32)), bits.value)
            half = Reg(memory.components(both)[0], FLOAT32)
        else:
            half = _half_from_bits(bits)
        self._half_bits[half.value] = bits
        return half

    def _negated(self, x: Reg) -> Reg:
        """Unknown to the driver, which would take `x - x` for 0 even where `x` is NaN."""
        bits = functions.bits_of(x)
        return (bits ^ (self.zero.to(bits.dtype) | dtypes.lowest(bits.dtype))).bits_as(x.dtype)

    def _settled(self, x: Reg) -> Reg:
        """`x`, in such a way that the driver cannot reassociate the arithmetic before it with that after it."""
        bits = functions.bits_of(x)
        return (bits | self.zero.to(bits.dtype)).bits_as(x.dtype)


class _Variable:
    def __init__(self, dtype: DType, kind: ir.Type) -> None:
        storage = ir.Attribute.parse("#spirv.storage_class<Function>")
        self._dtype, self._kind, self._address = (
            dtype,
            kind,
            spirv.Variable(memory.pointer_type(kind, "Function"), storage),
        )

    def get(self) -> Reg:
        return Reg(spirv.Load(self._kind, self._address), self._dtype)

    def set(self, value: Reg) -> None:
        spirv.Store(self._address, value.value)


def _saturated(x: Reg, dtype: DType, carrier: DType) -> Reg:
    """SPIR-V leaves the cast of a float that does not fit undefined."""
    lowest, highest = dtypes.lowest(dtype), dtypes.highest(dtype)
    is_low, is_high = x <= float(lowest), x >= float(highest + 1)
    inside = (is_low | is_high | is_nan(x)).select(0, x)
    whole = inside.cast_by("arith.fptosi" if dtype.kind == "i" else "arith.fptoui", carrier)
    return Reg(is_nan(x).select(0, is_low.select(lowest, is_high.select(highest, whole))).value, dtype)


def _rounded_to_half(x: Reg) -> Reg:
    """The nearest float16, with ties to even."""
    bits = x.bits_as(INT32)
    size = bits & ~_SIGN
    normal = (size + ((size >> _DROPPED_BITS) & 1) + (2 ** (_DROPPED_BITS - 1) - 1)) & -(2**_DROPPED_BITS)
    subnormal = ((abs(x) * 2.0**24).call(scalar.ROUND_EVEN) * 2.0**-24).bits_as(INT32)
    rounded = (abs(x) < 2.0**-14).select(subnormal, (abs(x) >= 65520).select(0x7F800000, normal))
    return is_nan(x).select(x, (rounded | (bits & _SIGN)).bits_as(FLOAT32))


def _bits_of_half(x: Reg) -> Reg:
    bits = x.bits_as(INT32)
    size = bits & ~_SIGN
    normal = ((size >= 0x7F800000).select(size, size - _EXPONENT_GAP) >> _DROPPED_BITS) & 0x7FFF
    return ((bits >> 16) & 0x8000) | (size < (127 - 14) << 23).select((abs(x) * 2.0**24).to(INT32), normal)


def _half_from_bits(bits: Reg) -> Reg:
    size = bits & 0x7FFF
    normal = (size << _DROPPED_BITS) + (size >= 0x7C00).select(2 * _EXPONENT_GAP, _EXPONENT_GAP)
    subnormal = (size.to(FLOAT32) * 2.0**-24).bits_as(INT32)
    return ((size < 0x400).select(subnormal, normal) | ((bits & 0x8000) << 16)).bits_as(FLOAT32)


def _extreme(beats: Callable[[Reg, Reg], Reg]) -> expansions.Expansion:
    """A driver may turn compare-and-select into an instruction that drops NaN."""

    def choose(a: Reg, b: Reg) -> Reg:
        chosen = beats(a, b).select(a, b)
        for operand in (a, b):
            if operand.literal is None or math.isnan(operand.literal):
                chosen = is_nan(operand).select(operand, chosen)
        return chosen

    return choose


def _differs(a: Reg, b: Reg) -> Reg:
    """wgpu makes every float comparison an ordered one, which is false for NaN."""
    return is_nan(a) if a.value == b.value else ~a.equals(b)


def _equals(a: Reg, b: Reg) -> Reg:
    return ~is_nan(a) if a.value == b.value else (a <= b) & (b <= a)


_EXPANSIONS: dict[tuple[ScalarOp, str], expansions.Expansion] = {
    (scalar.MAX, "f"): _extreme(lambda a, b: a > b),
    (scalar.MIN, "f"): _extreme(lambda a, b: a < b),
    (scalar.NE, "f"): _differs,
    (scalar.EQ, "f"): _equals,
    # SPIR-V's bools are not numbers.
    (scalar.MAX, "b"): lambda a, b: a | b,
    (scalar.MIN, "b"): lambda a, b: a & b,
    (scalar.LT, "b"): lambda a, b: ~a & b,
    (scalar.LE, "b"): lambda a, b: ~a | b,
}
