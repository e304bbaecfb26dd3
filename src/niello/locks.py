"""Locks that are safe across a fork.

A forked child has only the thread that forked. So a fork waits until no other thread is inside any of these locks, and
the child finds each of them free, and all that it guards whole.
"""

from __future__ import annotations

# Hooks run before a fork in the reverse order of their imports. This module's and `logging`'s take locks that a thread
# inside one of ours may need in order to leave it, so they must run after ours.
import concurrent.futures.thread  # noqa: F401
import os
import threading
import weakref
from contextlib import ExitStack

_PATIENCE_SECONDS = 0.05

_registering = threading.RLock()
_all: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_forking = threading.local()


def new() -> threading.RLock:
    """A reentrant lock. It is Python's own, so it costs no more to take."""
    lock = threading.RLock()
    with _registering:
        _all.add(lock)
    return lock


def _take_all() -> None:
    """Threads nest locks in orders of their own, so this never waits long for one while it holds another."""
    busy: threading.RLock | None = _registering
    while busy:
        with ExitStack() as held:
            held.enter_context(busy)
            busy = _first_busy([_registering], held) or _first_busy(list(_all), held)
            if not busy:
                _forking.held = held.pop_all()


def _first_busy(locks: list[threading.RLock], held: ExitStack) -> threading.RLock | None:
    """Those before it are taken, and left to `held` to release."""
    for lock in locks:
        if not lock.acquire(timeout=_PATIENCE_SECONDS):
            return lock
        held.callback(lock.release)
    return None


def _release_all() -> None:
    _forking.held.close()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
