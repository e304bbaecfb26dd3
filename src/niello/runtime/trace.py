"""A record of what was compiled and what ran."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from niello.runtime.plan import Step


@dataclass(frozen=True)
class Launch:
    """One run of one kernel. `ops` are the user's names for the operations fused into it."""

    solver: str
    config: str
    ops: tuple[str, ...]
    seconds: float
    start: float = field(default=0, repr=False)  # By `time.perf_counter`.
    thread: int = field(default=0, repr=False)  # The one that submitted it.
    frontier: int | None = None  # For a sparse matrix times a vector, how many entries the vector had.
    _step: Step | None = field(default=None, repr=False, compare=False)


@dataclass(eq=False)
class Record:
    launches: list[Launch] = field(default_factory=list)
    compiled: int = 0  # Kernels taken from a cache do not count.
    submissions: int = 0
    _inputs: Collection[Path] = field(default=(), repr=False)  # The files of the models that ran.


R = TypeVar("R", bound=Record)
active: list[Record] = []
_frontiers: ContextVar[dict[str, int] | None] = ContextVar("frontiers", default=None)


@contextmanager
def recording(record: R) -> Iterator[R]:
    active.append(record)
    try:
        yield record
    finally:
        active.remove(record)


@contextmanager
def expecting(frontiers: dict[str, int]) -> Iterator[None]:
    """Give each frontier to this thread's first push or pull in the block that runs the operation of that name."""
    token = _frontiers.set(frontiers)
    try:
        yield
    finally:
        _frontiers.reset(token)


def note_compiled(count: int) -> None:
    for record in active:
        record.compiled += count


def note_inputs(files: Collection[Path]) -> None:
    for record in active:
        record._inputs = {*record._inputs, *files}


def note_submission(steps: Iterable[Step], seconds: Sequence[float]) -> None:
    """The steps ran one after another, and have just ended."""
    starts = itertools.accumulate(seconds, initial=time.perf_counter() - sum(seconds))
    thread = threading.get_native_id()
    launches = [
        Launch(step.kernel.solver, step.kernel.config, step.ops, took, start, thread, _take_frontier(step), step)
        for step, took, start in zip(steps, seconds, starts)
    ]
    for record in active:
        record.submissions += 1
        record.launches += launches


def _take_frontier(step: Step) -> int | None:
    """The largest, if several products share the kernel."""
    waiting, solver = _frontiers.get(), step.kernel.solver
    if not waiting or not ("push" in solver or "pull" in solver):
        return None
    return max([waiting.pop(name) for name in step.ops if name in waiting], default=None)
