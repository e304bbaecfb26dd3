"""A record of what was compiled and what ran."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from niello.runtime.plan import Step


@dataclass(frozen=True)
class Launch:
    """One run of one kernel. `ops` are the user's names for the operations fused into it."""

    solver: str
    config: str
    ops: tuple[str, ...]
    seconds: float
    _step: Step | None = field(default=None, repr=False, compare=False)


@dataclass(eq=False)
class Trace:
    launches: list[Launch] = field(default_factory=list)
    compiled: int = 0  # Kernels taken from a cache do not count.
    submissions: int = 0


active: list[Trace] = []


@contextmanager
def trace() -> Iterator[Trace]:
    """Record the work that any thread compiles or submits inside the block."""
    record = Trace()
    active.append(record)
    try:
        yield record
    finally:
        active.remove(record)


def note_compiled(count: int) -> None:
    for record in active:
        record.compiled += count


def note_submission(steps: Iterable[Step], seconds: Iterable[float]) -> None:
    launches = [Launch(x.kernel.solver, x.kernel.config, x.ops, time, x) for x, time in zip(steps, seconds)]
    for record in active:
        record.submissions += 1
        record.launches += launches
