"""Holds off Python's garbage collector while a graph is compiled."""

import contextlib
import gc
import os
from collections.abc import Iterator

_pauses: list[None] = []


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    """Compiling makes many objects and few cycles. With PyTorch loaded, a full collection takes most of a second."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume)  # The thread that is compiling does not live on there.
