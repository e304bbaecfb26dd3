"""Locks that are safe across a fork.

A forked child has only the thread that forked. So a fork waits until no other thread is inside any of these locks, and
the child finds each of them free, and all that it guards whole.
"""

from __future__ import annotations

# Hooks run before a fork in the reverse order of their imports. This module's and `logging`'s take locks that a thread
# inside one of ours may need in order to leave it, so they must run after ours.
import concurrent.futures.thread  # noqa: F401
import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeVar

_PATIENCE_SECONDS = 0.05

_registering = threading.RLock()
_awaited: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_unawaited: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_forking = threading.local()
T = TypeVar("T")


def new(is_awaited: bool = True) -> threading.RLock:
    """A reentrant lock. It is Python's own, so it costs no more to take.

    A fork need not wait for one that guards what is whole at every moment, or of no use to a child. It frees it there.
    """
    lock = threading.RLock()
    with _registering:
        (_awaited if is_awaited else _unawaited).add(lock)
    return lock


class cached_property(functools.cached_property[T]):
    """In Python 3.11, that of `functools` computes under one lock for all instances."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = new(is_awaited=False)


def _take_all() -> None:
    """Threads nest locks in orders of their own, so this never waits long for one while it holds another."""
    busy: threading.RLock | None = _registering
    while busy:
        with ExitStack() as held:
            held.enter_context(busy)
            busy = _first_busy([_registering], held) or _first_busy(list(_awaited), held)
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


def _free_all() -> None:
    for lock in list(_unawaited):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # type: ignore[attr-defined]
    _release_all()


os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_free_all)
