"""Lets a caller, such as the command line, watch slow work."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, int, int | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(watcher: Watcher) -> Iterator[None]:
    """Call `watcher(task, done, total)` as work inside the block advances."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def reporter(task: str) -> Callable[[int, int | None], None]:
    """A function of (done, total), which any thread may call."""
    watcher = _watcher.get()
    return lambda done, total: watcher(task, done, total) if watcher else None
