"""Typed memory in generated code for the GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from mlir import ir
from mlir.dialects import spirv

from niello.compiler.emit.control import Local, repeat, when
from niello.compiler.emit.registers import Reg, constant, mlir_type, word
from niello.ir import scalar
from niello.ir.dtypes import BOOL, DType, Number
from niello.ir.scalar import ScalarOp
from niello.runtime.devices.gpu import abi

Space = Literal["StorageBuffer", "Workgroup", "Function"]

# By kinds of operand. wgpu would run the signed minimum and maximum as unsigned.
_ATOMICS = {
    scalar.ADD: ("iu", "spirv.AtomicIAdd"),
    scalar.MIN: ("bu", "spirv.AtomicUMin"),
    scalar.MAX: ("bu", "spirv.AtomicUMax"),
    scalar.AND: ("biu", "spirv.AtomicAnd"),
    scalar.OR: ("biu", "spirv.AtomicOr"),
    scalar.XOR: ("biu", "spirv.AtomicXor"),
}


def pointer_type(pointee: ir.Type | str, space: Space) -> ir.Type:
    # The bindings have no constructors for SPIR-V's types.
    return ir.Type.parse(f"!spirv.ptr<{pointee}, {space}>")


def cell(dtype: DType) -> DType:
    """Memory is declared as unsigned integers whatever it holds, since only they have atomics."""
    return np.dtype(f"u{abi.stored(dtype).itemsize}")


def has_atomic(op: ScalarOp, dtype: DType) -> bool:
    would_not_wrap = op is scalar.ADD and dtype.itemsize < 4
    return op in _ATOMICS and dtype.kind in _ATOMICS[op][0] and not would_not_wrap


@dataclass(frozen=True, eq=False)
class Buffer:
    """A storage buffer or an array in workgroup memory. Offsets count elements.

    There is no compare-and-exchange, because wgpu's translator aborts on it. `combine` does without.
    """

    locate: Callable[[bool], tuple[ir.Value, Reg | None]]  # Its variable and its start; told whether it is to write.
    dtype: DType
    space: Space = "StorageBuffer"
    offset: Reg | None = None

    def __add__(self, offset: Reg | int) -> Buffer:
        return replace(self, offset=_plus(offset, self.offset))

    def __getitem__(self, offset: Reg | int) -> Reg:
        return self._decoded(spirv.Load(mlir_type(cell(self.dtype)), self._address(offset, False)))

    def __setitem__(self, offset: Reg | int, value: Reg | Number) -> None:
        spirv.Store(self._address(offset, True), self._encoded(value).value)

    def exchange(self, offset: Reg | int, value: Reg | Number) -> Reg:
        """Atomically. Returns what was there."""
        return self._atomic("spirv.AtomicExchange", offset, value)

    def fetch(self, op: ScalarOp, offset: Reg | int, value: Reg | Number) -> Reg:
        """Apply an operation for which `has_atomic` holds. Returns what was there."""
        assert has_atomic(op, self.dtype), f"there is no atomic {op} on {self.dtype}"
        return self._atomic(_ATOMICS[op][1], offset, value)

    def combine(self, offset: Reg | int, value: Reg, function: Callable[[Reg, Reg], Reg], identity: Number) -> None:
        """Fold `value` into an element with any commutative monoid, while other threads do the same.

        A thread takes the element out, leaving the identity, and puts the combination back. If that displaces
        another thread's, it goes round again with that. So the element means nothing until all have finished.
        """
        pending, part = Local(value), self[offset]
        # What leaves a part of the total as it is leaves the whole so. For a minimum, that is most values.
        with when(self._encoded(function(part, value)).differs(self._encoded(part))), repeat() as again:
            displaced = self.exchange(offset, function(self.exchange(offset, identity), pending.get()))
            pending.set(displaced)
            again.set(self._encoded(displaced).differs(self._encoded(identity)))

    def _atomic(self, name: str, offset: Reg | int, value: Reg | Number) -> Reg:
        attributes = {
            "memory_scope": ir.Attribute.parse(
                f"#spirv.scope<{'Workgroup' if self.space == 'Workgroup' else 'Device'}>"
            ),
            "semantics": ir.Attribute.parse("#spirv.memory_semantics<None>"),
        }
        operands = [self._address(offset, True), self._encoded(value).value]
        return self._decoded(ir.Operation.create(name, [operands[1].type], operands, attributes).result)

    def _address(self, offset: Reg | int, writes: bool) -> ir.Value:
        variable, start = self.locate(writes)
        position = _plus(_plus(offset, self.offset), start).value
        # A storage buffer is a structure whose one member is the array.
        member = [spirv.Constant(position.type, ir.IntegerAttr.get(position.type, 0))] * (self.space != "Workgroup")
        return spirv.AccessChain(pointer_type(mlir_type(cell(self.dtype)), self.space), variable, [*member, position])

    def _encoded(self, value: Reg | Number) -> Reg:
        register = value if isinstance(value, Reg) else constant(value, self.dtype)
        return register.to(self.dtype).to(abi.stored(self.dtype)).bits_as(cell(self.dtype))

    def _decoded(self, value: ir.Value) -> Reg:
        stored = Reg(value, cell(self.dtype)).bits_as(abi.stored(self.dtype))
        return stored.to(BOOL) if self.dtype == BOOL else Reg(stored.value, self.dtype)


def _plus(a: Reg | int, b: Reg | None) -> Reg:
    return word(a) if b is None else word(a) + b
