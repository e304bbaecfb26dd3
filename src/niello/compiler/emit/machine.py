"""What the emitter needs to know about the machine that it writes for.

Like MLIR's insertion point, the machine is ambient. It is the CPU unless a generator says otherwise.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, Protocol, TypeVar

from niello.ir.dtypes import INT64, DType, Number
from niello.ir.scalar import ScalarOp

R = TypeVar("R")  # A register.

# What `expansions` registers, by the operation and the name or the kind of its type.
EXPANSIONS: dict[tuple[ScalarOp, str], Callable[..., Any]] = {}


class Slot(Protocol[R]):
    """Where a mutable register lives."""

    def get(self) -> R: ...

    def set(self, value: R) -> None: ...


class Machine(Generic[R]):
    """The CPU. Another machine overrides what it does differently, and answers None where the usual way will do."""

    word: DType = INT64  # The type of offsets and of loop variables.
    has_vectors = True

    def carrier(self, dtype: DType) -> DType:
        """The type of the registers that hold values of `dtype`."""
        return dtype

    def expansion(self, op: ScalarOp, dtype: DType) -> Callable[..., R] | None:
        return EXPANSIONS.get((op, dtype.name)) or EXPANSIONS.get((op, dtype.kind))

    def constant(self, value: Number, dtype: DType) -> R | None:
        return None

    def convert(self, value: R, dtype: DType) -> R | None:
        return None

    def reinterpret(self, value: R, dtype: DType) -> R | None:
        return None

    def slot(self, dtype: DType) -> Slot[R] | None:
        return None


_CPU = Machine[Any]()
_current = ContextVar("machine", default=_CPU)
current = _current.get


@contextmanager
def using(machine: Machine[Any]) -> Iterator[None]:
    token = _current.set(machine)
    try:
        yield
    finally:
        _current.reset(token)
