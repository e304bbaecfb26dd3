"""Shows how slow work advances."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, int, int | None], None]

quiet_seconds = 0.5  # Work that ends sooner shows no bar.

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(watcher: Watcher) -> Iterator[None]:
    """Call `watcher(task, done, total)` as work inside the block advances."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def reporting(task: str) -> Iterator[Callable[[int, int | None], object]]:
    """A function of (done, total), which any thread may call. With no watcher, slow work gets a bar on a terminal."""
    if (watcher := _watcher.get()) or not (sys.stderr and sys.stderr.isatty()):
        yield lambda done, total: watcher and watcher(task, done, total)
        return
    from tqdm import tqdm

    def advance(done: int, total: int | None) -> None:
        bar.total = total
        bar.update(done - bar.n)

    columns, lines = shutil.get_terminal_size()  # tqdm would take a terminal that states no size for one with no room.
    looks = {"ncols": columns - 1, "nrows": lines, "bar_format": "{l_bar}{bar}| {elapsed}", "leave": False}
    with tqdm(desc=task, delay=quiet_seconds, mininterval=0, miniters=0, **looks) as bar:
        yield advance
