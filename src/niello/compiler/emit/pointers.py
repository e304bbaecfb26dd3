"""Typed memory in generated code for the CPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from mlir import ir
from mlir.dialects import llvm

from niello.compiler.emit.registers import SCALAR, Reg, constant, mlir_type, word
from niello.ir.dtypes import BOOL, INT64, DType, Number

BYTE = np.dtype(np.uint8)
_DYNAMIC_INDEX = -(2**31)  # How getelementptr says "see the operands".


def pointer_type() -> ir.Type:
    return llvm.PointerType.get()


class Memory(Protocol):
    """Elements of one type, at offsets that count them."""

    def __add__(self, offset: Reg | int) -> Memory: ...

    def __getitem__(self, offset: Reg | int) -> Reg: ...

    def __setitem__(self, offset: Reg | int, value: Reg | Number) -> None: ...


@dataclass(frozen=True, eq=False)
class Pointer:
    """Offsets count elements. A bool is a byte in memory. Masked-off lanes are never touched, and load as 0."""

    value: ir.Value
    dtype: DType = INT64

    @staticmethod
    def at(address: Reg, dtype: DType = INT64) -> Pointer:
        return Pointer(llvm.inttoptr(pointer_type(), address.value), dtype)

    @property
    def address(self) -> Reg:
        return Reg(llvm.ptrtoint(mlir_type(INT64), self.value), INT64)

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(self.value, dtype)

    def where(self, condition: Reg, otherwise: Pointer) -> Pointer:
        """This pointer if `condition` holds."""
        return Pointer(llvm.select(condition.value, self.value, otherwise.value), self.dtype)

    def __add__(self, offset: Reg | int) -> Pointer:
        return Pointer(self._step(word(offset)), self.dtype)

    def __getitem__(self, offset: Reg | int) -> Reg:
        return (self + offset).load()

    def __setitem__(self, offset: Reg | int, value: Reg | Number) -> None:
        (self + offset).store(value if isinstance(value, Reg) else constant(value, self.dtype))

    def load(self, width: int = SCALAR, mask: Reg | None = None) -> Reg:
        result, alignment = mlir_type(self._stored, width), self.dtype.itemsize
        if mask is None:
            return self._from_memory(llvm.load(result, self.value, alignment=alignment), width)
        zeros = constant(0, self._stored, width).value
        return self._from_memory(
            llvm.intr_masked_load(result, self.value, mask.value, alignment, pass_thru=zeros), width
        )

    def store(self, value: Reg, mask: Reg | None = None) -> None:
        stored = value.to(self._stored).value
        if mask is None:
            llvm.store(stored, self.value, alignment=self.dtype.itemsize)
        else:
            llvm.intr_masked_store(stored, self.value, mask.value, self.dtype.itemsize)

    def gather(self, offsets: Reg, mask: Reg | None = None) -> Reg:
        width = offsets.width
        lanes, zeros = mask or constant(True, BOOL, width), constant(0, self._stored, width)
        result = mlir_type(self._stored, width)
        loaded = llvm.intr_masked_gather(result, self._step(offsets), lanes.value, [zeros.value], self.dtype.itemsize)
        return self._from_memory(loaded, width)

    def scatter(self, offsets: Reg, value: Reg, mask: Reg | None = None) -> None:
        lanes = mask or constant(True, BOOL, offsets.width)
        llvm.intr_masked_scatter(value.to(self._stored).value, self._step(offsets), lanes.value, self.dtype.itemsize)

    def prefetch(self, keep: int = 3) -> None:
        """Into L1, or with a `keep` of 2 only as far as L2."""
        read, locality, data = (ir.IntegerAttr.get(ir.IntegerType.get_signless(32), code) for code in (0, keep, 1))
        llvm.intr_prefetch(self.value, read, locality, data)

    def acquire(self) -> Reg:
        """An atomic load that sees all that was written before the matching `release`."""
        ordering, alignment = llvm.AtomicOrdering.acquire, self.dtype.itemsize
        return Reg(llvm.load(mlir_type(self.dtype), self.value, alignment=alignment, ordering=ordering), self.dtype)

    def release(self, value: Reg | int) -> None:
        llvm.store(word(value).value, self.value, alignment=self.dtype.itemsize, ordering=llvm.AtomicOrdering.release)

    def fetch_add(self, amount: Reg) -> Reg:
        return Reg(
            llvm.atomicrmw(llvm.AtomicBinOp.add, self.value, amount.value, llvm.AtomicOrdering.acq_rel), self.dtype
        )

    def compare_exchange(self, expected: Reg, desired: Reg) -> Reg:
        """Whether the exchange happened."""
        orderings = llvm.AtomicOrdering.acq_rel, llvm.AtomicOrdering.acquire
        outcome = llvm.cmpxchg(self.value, expected.value, desired.value, *orderings)
        return Reg(llvm.extractvalue(mlir_type(BOOL), outcome, [1]), BOOL)

    @property
    def _stored(self) -> DType:
        return BYTE if self.dtype == BOOL else self.dtype

    def _from_memory(self, value: ir.Value, width: int) -> Reg:
        return Reg(value, self._stored, width).to(self.dtype)

    def _step(self, offset: Reg) -> ir.Value:
        result = ir.VectorType.get([offset.width], pointer_type()) if offset.width else pointer_type()
        return llvm.getelementptr(result, self.value, [offset.value], [_DYNAMIC_INDEX], mlir_type(self._stored), None)
