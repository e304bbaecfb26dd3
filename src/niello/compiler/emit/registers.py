"""A typed scalar or vector in generated code. Python's operators on it emit instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir
from mlir.dialects import arith, llvm, vector

from niello.compiler.emit import machine
from niello.ir import scalar
from niello.ir.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    HALF_FLOATS,
    INT16,
    INT32,
    INT64,
    DType,
    Number,
    highest,
    lowest,
)
from niello.ir.operators import Operators
from niello.ir.scalar import ScalarOp

SCALAR = 0  # As a width.


def mlir_type(dtype: DType, width: int = SCALAR) -> ir.Type:
    """A bfloat16 is held as its bits, since few CPUs can do anything with one."""
    dtype = machine.current().carrier(dtype)
    if dtype.kind == "f":
        element = {2: ir.F16Type, 4: ir.F32Type, 8: ir.F64Type}[dtype.itemsize].get()
    else:
        element = ir.IntegerType.get_signless(_bits(dtype))
    return ir.VectorType.get([width], element) if width else element


def constant(value: Number, dtype: DType | None = None, width: int = SCALAR) -> Reg:
    """With no type, it is a word."""
    dtype = machine.current().word if dtype is None else dtype
    if special := machine.current().constant(value, dtype):
        return special
    element = mlir_type(dtype)
    if dtype.kind == "f":
        attribute = ir.FloatAttr.get(element, float(value))
    elif dtype == BFLOAT16:
        attribute = ir.IntegerAttr.get(element, np.array(value, dtype).view(INT16).item())
    elif dtype == BOOL:
        attribute = ir.BoolAttr.get(bool(value))
    else:
        half = 1 << (_bits(dtype) - 1)
        attribute = ir.IntegerAttr.get(element, (int(value) + half) % (2 * half) - half)
    if width:
        attribute = ir.DenseElementsAttr.get_splat(mlir_type(dtype, width), attribute)
    return Reg(_create("arith.constant", mlir_type(dtype, width), [], value=attribute), dtype, width, value)


def word(value: Reg | int) -> Reg:
    return value if isinstance(value, Reg) else constant(value)


def lane_numbers(width: int) -> Reg:
    numbers = ir.DenseElementsAttr.get(np.arange(width, dtype=np.int64), type=mlir_type(INT64, width))
    return Reg(arith.constant(mlir_type(INT64, width), numbers), INT64, width)


def transpose(rows: Sequence[Reg]) -> list[Reg]:
    """Transpose a square of vectors, by exchanging the off-diagonal blocks of each size in turn."""
    count = len(rows)
    square = [row.spread(count) for row in rows]
    for size in (1 << power for power in range(count.bit_length() - 1)):
        for k in (k for k in range(count) if not k & size):
            square[k], square[k + size] = _exchange(square[k], square[k + size], size)
    return square


def sum_each(rows: Sequence[Reg]) -> Reg:
    """For a square of vectors, the vector of their sums."""
    size = 1
    while len(rows) > 1:
        rows = [apply(scalar.ADD, *_exchange(a, b, size)) for a, b in zip(rows[::2], rows[1::2])]
        size *= 2
    return rows[0]


def _exchange(a: Reg, b: Reg, size: int) -> tuple[Reg, Reg]:
    low = [a.width + lane - size if lane & size else lane for lane in range(a.width)]
    return a.shuffle(b, low), a.shuffle(b, [lane + size for lane in low])


def pack(lanes: Sequence[Reg]) -> Reg:
    dtype, width = lanes[0].dtype, len(lanes)
    return Reg(vector.from_elements(mlir_type(dtype, width), [lane.value for lane in lanes]), dtype, width)


def apply(op: ScalarOp, *operands: Reg | Number) -> Reg:
    """Python numbers take the type of the last register, and scalars are spread to the width of any vector."""
    registers = [operand for operand in operands if isinstance(operand, Reg)]
    dtype, width = registers[-1].dtype, max(register.width for register in registers)
    values = [x.spread(width) if isinstance(x, Reg) else constant(x, dtype, width) for x in operands]
    dtype = values[-1].dtype
    wide = FLOAT32 if dtype in HALF_FLOATS else machine.current().carrier(dtype)
    if wide != dtype and op is not scalar.SELECT:
        result = apply(op, *(value.to(wide) for value in values))
        return result if op.compares else result.to(dtype)
    if expansion := machine.current().expansion(op, dtype):
        return expansion(*values)
    instruction = op.instruction(dtype)
    assert instruction is not None, f"{op} has no instruction for {dtype}"
    name, _, test = instruction.partition(" ")
    attributes = {}
    if test:
        predicates = arith.CmpFPredicate if dtype.kind == "f" else arith.CmpIPredicate
        attributes["predicate"] = ir.IntegerAttr.get(
            mlir_type(INT64), predicates[test.upper() if dtype.kind == "f" else test]
        )
    result_type = BOOL if op.compares else dtype
    return Reg(
        _create(name, mlir_type(result_type, width), [x.value for x in values], **attributes), result_type, width
    )


@dataclass(frozen=True, eq=False)
class Reg(Operators):
    value: ir.Value
    dtype: DType
    width: int = SCALAR
    literal: Number | None = None  # Its value, if it is a constant.

    def _apply(self, op: ScalarOp, *operands: Any) -> Reg:
        return apply(op, *operands)

    def __invert__(self) -> Reg:
        return self ^ (True if self.dtype == BOOL else -1)

    def __lshift__(self, other: Reg | int) -> Reg:
        return apply(scalar.SHL, self, other)

    def __rshift__(self, other: Reg | int) -> Reg:
        return apply(scalar.SHR, self, other)

    def __floordiv__(self, other: Reg | int) -> Reg:
        """For counts: neither side is negative, and the divisor is 0 only in code that an empty tensor never runs."""
        return self._divide("arith.divui", other)

    def __mod__(self, other: Reg | int) -> Reg:
        return self._divide("arith.remui", other)

    def call(self, op: ScalarOp, *others: Reg | Number) -> Reg:
        return apply(op, self, *others)

    def min(self, other: Reg | Number) -> Reg:
        return apply(scalar.MIN, self, other)

    def max(self, other: Reg | Number) -> Reg:
        return apply(scalar.MAX, self, other)

    def fma(self, factor: Reg | Number, addend: Reg | Number) -> Reg:
        return apply(scalar.FMA, self, factor, addend)

    def select(self, chosen: Reg | Number, otherwise: Reg | Number) -> Reg:
        if not isinstance(chosen, Reg) and not isinstance(otherwise, Reg):
            chosen = constant(chosen)
        return apply(scalar.SELECT, self, chosen, otherwise)

    def like(self, value: Number) -> Reg:
        return constant(value, self.dtype, self.width)

    def spread(self, width: int) -> Reg:
        if self.width == width:
            return self
        if self.literal is not None:
            return constant(self.literal, self.dtype, width)
        return Reg(vector.broadcast(mlir_type(self.dtype, width), self.value), self.dtype, width)

    def bits_as(self, dtype: DType) -> Reg:
        if special := machine.current().reinterpret(self, dtype):
            return special
        is_free = dtype.kind != "f" and self.dtype.kind != "f"
        return Reg(self.value, dtype, self.width) if is_free else self.cast_by("arith.bitcast", dtype)

    def to(self, dtype: DType) -> Reg:
        """A cast, with the meaning of `dtypes.convert`."""
        source = self.dtype
        if source == dtype:
            return self
        if special := machine.current().convert(self, dtype):
            return special
        if source == BFLOAT16:
            return (self.bits_as(INT16).to(INT32) << 16).bits_as(FLOAT32).to(dtype)
        if dtype == BFLOAT16:
            return nearest_bfloat16(self.to(FLOAT32)).to(INT16).bits_as(dtype)
        if (source, dtype) == (FLOAT64, FLOAT16):
            return round_to_odd(self).to(dtype)
        if FLOAT16 in (source, dtype) and FLOAT32 not in (source, dtype):
            return self.to(FLOAT32).to(dtype)
        if dtype == BOOL:
            return self.differs(0)
        sign = "s" if "i" in (source.kind if source.kind != "f" else dtype.kind) else "u"
        if source.kind == "f" and dtype.kind == "f":
            return self.cast_by("arith.extf" if dtype.itemsize > source.itemsize else "arith.truncf", dtype)
        if dtype.kind == "f":
            return self.cast_by(f"arith.{sign}itofp", dtype)
        if source.kind == "f" and dtype.itemsize <= 2:
            # LLVM saturates one lane at a time.
            raised = (
                (self > 0).select(self, 0) if sign == "u" else self.differs(self).select(0, self).max(lowest(dtype))
            )
            return raised.min(highest(dtype)).cast_by("arith.fptosi", INT32).to(dtype)
        if source.kind == "f":
            result = mlir_type(dtype, self.width)
            return Reg(llvm.call_intrinsic(result, f"llvm.fpto{sign}i.sat", [self.value], [], []), dtype, self.width)
        if _bits(dtype) == _bits(source):
            return self.bits_as(dtype)
        return self.cast_by(f"arith.ext{sign}i" if _bits(dtype) > _bits(source) else "arith.trunci", dtype)

    def shuffle(self, other: Reg, lanes: Sequence[int]) -> Reg:
        return Reg(vector.shuffle(self.value, other.value, list(lanes)), self.dtype, len(lanes))

    def first_lane(self) -> Reg:
        return Reg(vector.extract(self.value, [], [0]), self.dtype) if self.width else self

    def lane(self, number: Reg) -> Reg:
        return Reg(llvm.extractelement(self.value, number.value), self.dtype)

    def reduce(self, op: ScalarOp) -> Reg:
        """Combine the lanes pairwise."""
        if self.width <= 1:
            return self.first_lane()
        half = self.width // 2
        paired = apply(op, self.shuffle(self, range(half)), self.shuffle(self, range(half, 2 * half))).reduce(op)
        return apply(op, paired, self.shuffle(self, [2 * half]).reduce(op)) if self.width % 2 else paired

    def any(self) -> Reg:
        if not self.width:
            return self
        return Reg(vector.reduction(mlir_type(BOOL), vector.CombiningKind.OR, self.value), BOOL)

    def cast_by(self, name: str, dtype: DType) -> Reg:
        return Reg(_create(name, mlir_type(dtype, self.width), [self.value]), dtype, self.width)

    def _divide(self, name: str, other: Reg | int) -> Reg:
        # LLVM would drop a whole kernel that divides by a constant 0, and the linker aborts on one with no code.
        other = 1 if (other.literal if isinstance(other, Reg) else other) == 0 else other
        width = max(self.width, word(other).width)
        operands = [self.spread(width).value, word(other).spread(width).value]
        return Reg(_create(name, mlir_type(self.dtype, width), operands), self.dtype, width)


def _bits(dtype: DType) -> int:
    return 1 if dtype == BOOL else dtype.itemsize * 8


def _create(name: str, result: ir.Type, operands: list[ir.Value], **attributes: ir.Attribute) -> ir.Value:
    # Scalar operations name their instructions as text, so these go through the generic builder.
    return ir.Operation.create(name, [result], operands, attributes).result


def round_to_odd(x: Reg, settled: Callable[[Reg], Reg] = lambda nearest: nearest) -> Reg:
    """float64 to float32 in such a way that rounding on to float16 is as if done in one step.

    `settled` keeps a driver from taking the way there and back for the identity.
    """
    nearest = settled(x.to(FLOAT32))
    back = nearest.to(FLOAT64)
    bits = nearest.bits_as(INT32)
    toward_zero = (abs(back) > abs(x)).select(bits - 1, bits)
    return ((back < x) | (back > x)).select(toward_zero | 1, bits).bits_as(FLOAT32)


def nearest_bfloat16(x: Reg) -> Reg:
    """Its bits, in the low half of an int32. Ties go to even."""
    bits = x.bits_as(INT32)
    return x.differs(x).select(0x7FC0, (bits + (((bits >> 16) & 1) + 0x7FFF)) >> 16)


def native_bfloat16(x: Reg) -> Reg:
    """By AVX-512's instruction, for whole vectors. LLVM's own `fptrunc` crashes it before a masked store."""
    lanes = 16
    if x.width.bit_count() != 1 or x.width < lanes:
        return x.to(BFLOAT16)
    if x.width > 2 * lanes:
        low, high = (native_bfloat16(x.shuffle(x, range(k, k + x.width // 2))) for k in (0, x.width // 2))
        return low.shuffle(high, range(x.width))
    parts = [x.shuffle(x, range(k, k + lanes)).value for k in reversed(range(0, x.width, lanes))]
    name = f"llvm.x86.avx512bf16.{'cvtne2ps2bf16' if parts[1:] else 'cvtneps2bf16'}.512"
    halves = llvm.call_intrinsic(ir.VectorType.get([x.width], ir.BF16Type.get()), name, parts, [], [])
    return Reg(llvm.bitcast(mlir_type(BFLOAT16, x.width), halves), BFLOAT16, x.width)
