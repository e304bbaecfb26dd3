"""One round of a loop, as statements on values that are not known yet."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from niello.engine.lazy.values import Lazy, Operation, hold, lost
from niello.errors import ArgumentError
from niello.ir.dtypes import INT64, DType

_LOOK = (
    "the step of repeat is recorded, so neither it nor anyone else can look at a value that it computes; "
    "keep the value in a Vector or Scalar from outside the step, or write a plain loop"
)


class Recorded(NamedTuple):
    result: Lazy
    operation: Operation
    operands: tuple[Lazy, ...]


class Recording:
    """It holds each of its `inputs` once. Whoever makes it fills in the state and the condition."""

    def __init__(self) -> None:
        self.statements: list[Recorded] = []
        self.unknown: set[Lazy] = set()
        self.inputs: dict[Lazy, None] = {}  # Values that are the same in every round.
        self.required: dict[Lazy, Callable[[], Exception]] = {}  # Scalars that may not be empty.
        self.written: dict[int, Any] = {}  # For the front end.
        self._look = ArgumentError(_LOOK)
        self.number = self.placeholder((), INT64)
        self.state: list[Lazy] = []
        self.following: list[Lazy] = []  # For each part of the state, the result that it is in the next round.
        self.condition: Lazy | None = (
            None  # A result: a bool Scalar, or a collection that goes on while it has entries.
        )

    def placeholder(self, shape: tuple[int, ...], dtype: DType) -> Lazy:
        self.unknown.add(value := lost(shape, dtype, self._look))
        return value

    def add(self, operation: Operation, operands: tuple[Lazy, ...], shape: tuple[int, ...], dtype: DType) -> Lazy:
        for operand in operands:
            if operand not in self.unknown and operand not in self.inputs:
                self.inputs[hold(operand)] = None
        self.statements.append(Recorded(result := self.placeholder(shape, dtype), operation, operands))
        return result

    def require(self, value: Lazy, error: Callable[[], Exception] | None) -> None:
        if error:
            self.required[value] = error


recordings: dict[
    int, Recording | None
] = {}  # By thread. It is empty unless some thread records, which is quick to test.


def current_recording() -> Recording | None:
    return recordings.get(threading.get_ident()) if recordings else None


@contextmanager
def recording_into(recording: Recording | None) -> Iterator[None]:
    """With None, statements are queued as usual."""
    thread, outer = threading.get_ident(), current_recording()
    recordings[thread] = recording
    try:
        yield
    finally:
        if outer:
            recordings[thread] = outer
        else:
            recordings.pop(thread, None)
