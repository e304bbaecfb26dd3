"""Where work runs, and with which kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Self

from niello.engine import lazy
from niello.errors import ArgumentError
from niello.settings import checked_seconds

if TYPE_CHECKING:
    from niello.engine.lazy.tuning import JobReport


class use:
    """Run later work on `device` ("cpu", "gpu" or "reference") with `threads`. What is left out stays as it is.

    In a `with` statement, the earlier setting returns at the end. Work that is pending runs before either change.
    """

    def __init__(self, device: str | None = None, threads: int | None = None) -> None:
        self._earlier = lazy.setting()
        lazy.use(device or self._earlier[0], self._earlier[1] if threads is None else threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lazy.use(*self._earlier)


def tune(job: Callable[[], object], seconds: float = 60) -> JobReport:
    """Search for about `seconds` for the kernels, and the points between push and pull, that run `job()` fastest.

    It is called many times, so it must do the same work each time. Winners are stored in the perf-db, and used.
    """
    from niello.engine.lazy.tuning import JobTuner

    if not callable(job):
        raise ArgumentError(f"tune takes a function that does the work, not a {type(job).__name__}")
    return JobTuner(job, checked_seconds(seconds)).run()
