"""A record of what was compiled and what ran."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from niello.runtime.plan import Step


@dataclass(frozen=True)
class Launch:
    """One run of a kernel, or all its `runs` in a loop. `ops` are the user's names for the operations fused in it."""

    solver: str
    config: str
    ops: tuple[str, ...]
    seconds: float
    start: float = field(default=0, repr=False)  # By `time.perf_counter`.
    thread: int = field(default=0, repr=False)  # The one that submitted it.
    frontier: int | None = None  # For a sparse matrix times a vector, how many entries the vector had.
    runs: int = 1
    _step: Step | None = field(default=None, repr=False, compare=False)


@dataclass(eq=False)
class Record:
    launches: list[Launch] = field(default_factory=list)
    compiled: int = 0  # Kernels taken from a cache do not count.
    submissions: int = 0
    _inputs: Collection[Path] = field(default=(), repr=False)  # The files of the models that ran.


R = TypeVar("R", bound=Record)
Frontiers = dict[tuple[str, str], int]  # By "push" or "pull", and by the name of the operation.
active: list[Record] = []
_frontiers: ContextVar[Frontiers | None] = ContextVar("frontiers", default=None)
_rounds: ContextVar[dict[int, Launch] | None] = ContextVar("rounds", default=None)


@contextmanager
def recording(record: R) -> Iterator[R]:
    active.append(record)
    try:
        yield record
    finally:
        active.remove(record)


@contextmanager
def expecting(frontiers: Frontiers) -> Iterator[None]:
    """Give each frontier to this thread's first push or pull in the block that runs the operation of that name."""
    token = _frontiers.set(frontiers)
    try:
        yield
    finally:
        _frontiers.reset(token)


@contextmanager
def merging_rounds() -> Iterator[None]:
    """All of this thread's runs of one step in the block become one launch."""
    if _rounds.get() is not None:
        yield
        return
    merged: dict[int, Launch] = {}
    token = _rounds.set(merged)
    try:
        yield
    finally:
        _rounds.reset(token)
        totals = merged.values()
        _add(_launches([x._step for x in totals if x._step], [x.seconds for x in totals], [x.runs for x in totals]))


def note_compiled(count: int) -> None:
    for record in active:
        record.compiled += count


def note_inputs(files: Collection[Path]) -> None:
    for record in active:
        record._inputs = {*record._inputs, *files}


def note_submission(steps: Iterable[Step], seconds: Sequence[float], runs: Iterable[int] | None = None) -> None:
    """The steps ran one after another, and have just ended."""
    for record in active:
        record.submissions += 1
    note_launches(steps, seconds, itertools.repeat(1) if runs is None else runs)


def note_launches(steps: Iterable[Step], seconds: Sequence[float], runs: Iterable[int]) -> None:
    """A part of a submission that is still running."""
    launches = _launches(steps, seconds, runs)
    if (merged := _rounds.get()) is None:
        _add(launches)
        return
    for launch in launches:
        if earlier := merged.get(id(launch._step)):
            launch = replace(launch, seconds=earlier.seconds + launch.seconds, runs=earlier.runs + launch.runs)
        merged[id(launch._step)] = launch


def _launches(steps: Iterable[Step], seconds: Sequence[float], runs: Iterable[int]) -> list[Launch]:
    starts = itertools.accumulate(seconds, initial=time.perf_counter() - sum(seconds))
    thread = threading.get_native_id()
    return [
        Launch(step.kernel.solver, step.kernel.config, step.ops, took, start, thread, _take_frontier(step), count, step)
        for step, took, start, count in zip(steps, seconds, starts, runs)
        if count
    ]


def _add(launches: Sequence[Launch]) -> None:
    for record in active:
        record.launches += launches


def _take_frontier(step: Step) -> int | None:
    """The largest, if several products share the kernel. What two have in common bears the first one's name."""
    if not (waiting := _frontiers.get()):
        return None
    own = [
        key
        for name in step.ops
        for way in ("push", "pull")
        if way in step.kernel.solver and (key := (way, name)) in waiting
    ]
    return max([waiting.pop(key) for key in (own[-1:] if "push" in step.kernel.solver else own)], default=None)
