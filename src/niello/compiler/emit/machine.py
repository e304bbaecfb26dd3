"""What the emitter needs to know about the machine that it writes for.

Like MLIR's insertion point, the machine is ambient. It is the CPU unless a generator says otherwise.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

from niello.compiler.emit import expansions
from niello.ir.dtypes import INT64, DType, Number
from niello.ir.scalar import ScalarOp

if TYPE_CHECKING:
    from niello.compiler.emit.registers import Reg


class Memory(Protocol):
    """Elements of one type, at offsets that count them."""

    def __add__(self, offset: Reg | int) -> Memory: ...

    def __getitem__(self, offset: Reg | int) -> Reg: ...

    def __setitem__(self, offset: Reg | int, value: Reg | Number) -> None: ...


class Slot(Protocol):
    """Where a mutable register lives."""

    def get(self) -> Reg: ...

    def set(self, value: Reg) -> None: ...


class Machine:
    """The CPU. Another machine overrides what it does differently, and answers None where the usual way will do."""

    word: DType = INT64  # The type of offsets and of loop variables.
    has_vectors = True

    def carrier(self, dtype: DType) -> DType:
        """The type of the registers that hold values of `dtype`."""
        return dtype

    def expansion(self, op: ScalarOp, dtype: DType) -> expansions.Expansion | None:
        return expansions.find(op, dtype)

    def constant(self, value: Number, dtype: DType) -> Reg | None:
        return None

    def convert(self, value: Reg, dtype: DType) -> Reg | None:
        return None

    def reinterpret(self, value: Reg, dtype: DType) -> Reg | None:
        return None

    def slot(self, dtype: DType) -> Slot | None:
        return None


_CPU = Machine()
_current = ContextVar("machine", default=_CPU)
current = _current.get


@contextmanager
def using(machine: Machine) -> Iterator[None]:
    token = _current.set(machine)
    try:
        yield
    finally:
        _current.reset(token)
