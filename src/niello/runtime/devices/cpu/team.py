"""The threads that run a submission, and the working memory that goes with them."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import time
from typing import NamedTuple

import numpy as np

from niello import locks, settings
from niello.errors import DeviceError
from niello.ir.dtypes import Array
from niello.runtime.devices import garbage
from niello.runtime.devices.cpu import abi, loader
from niello.runtime.devices.host import aligned_bytes
from niello.runtime.plan import Code

_WORD = 8
_PAGE = 4096
_LINE_PAIR = 16  # In words.
_DISMISS = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SERVE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


class Lender(NamedTuple):
    """The addresses of an OpenMP runtime's `GOMP_parallel_start` and `GOMP_parallel_end`."""

    borrow: int
    give_back: int


class Crew(NamedTuple):
    """Which threads. Idle ones spin for a while, so two pools that take turns would keep each other from the cores."""

    threads: int
    lender: Lender | None = None


class Team:
    """The caller is thread 0. The others live in native code, where they sleep when there is nothing to do.

    Hold `lock` from `reserve` until the results of `launch` have been read.
    """

    def __init__(self, launcher: Code, threads: int, lender: Lender | None = None) -> None:
        self.lock = threading.Lock()  # A forked child makes teams of its own.
        self.arena_bytes = self.scratch_bytes = self.argument_count = -1
        self._threads, self.is_checked = threads, settings.checks()
        self._library = loader.load(launcher, "launch", "serve", "visit", "dismiss", "fork")
        self._words = _zeros(abi.Team.SHARES + threads * abi.SHARE_STRIDE)
        self.address = self._words.ctypes.data
        launch = ctypes.CFUNCTYPE(ctypes.c_int64)(self._library.address("launch"))
        launch.argtypes = None  # type: ignore[assignment]  # Then ctypes converts no argument at each call.
        self.launch, self.pointer = launch, ctypes.c_void_p(self.address)
        self._words[abi.Team.THREADS] = threads
        self._words[abi.Team.CLOCK_ID] = time.CLOCK_MONOTONIC
        self._pthread("mutex_init", abi.Team.MUTEX)
        self._pthread("cond_init", abi.Team.CONDITION)
        self._common = aligned_bytes(abi.Common.END * _WORD).view(np.int64)
        self._common[abi.Common.ITEMS_DONE] = 0
        self.reserve(0, 0, 0)
        self._workers: list[threading.Thread] = []
        if lender:
            self._words[[abi.Team.BORROW, abi.Team.GIVE_BACK, abi.Team.VISIT]] = *lender, self._library.address("visit")
        elif threads > 1:
            self._start_workers()

    def _start_workers(self) -> None:
        _started.append(self)  # Its workers need its memory, even if starting them is interrupted.
        serve = _SERVE(self._library.address("serve"))
        for number in range(1, self._threads):
            worker = threading.Thread(target=serve, args=(self.address, number), name=f"niello-{number}", daemon=True)
            try:
                worker.start()
            except RuntimeError as error:
                self.stop()
                raise DeviceError(f"cannot run on {self._threads} threads: {error}; ask for fewer") from None
            self._workers.append(worker)

    def reserve(self, arena_bytes: int, scratch_bytes: int, argument_count: int) -> None:
        if arena_bytes > self.arena_bytes:
            self._arena = aligned_bytes(arena_bytes)
            self.arena_bytes, self._words[abi.Team.ARENA] = arena_bytes, self._arena.ctypes.data
        if scratch_bytes > self.scratch_bytes:
            stride = (abi.Scratch.PAYLOAD * _WORD + scratch_bytes) // _PAGE * _PAGE + _PAGE
            self._scratch = aligned_bytes(stride * self._threads).view(np.int64).reshape(self._threads, -1)
            self._scratch[:, : abi.Scratch.PAYLOAD] = 0
            self._scratch[:, abi.Scratch.COMMON] = self._common.ctypes.data
            self._scratch[:, [abi.Scratch.TEAM, abi.Scratch.FORK]] = self.address, self._library.address("fork")
            self.scratch_bytes, self._words[abi.Team.SCRATCH] = scratch_bytes, self._scratch.ctypes.data
            self._words[abi.Team.SCRATCH_STRIDE] = stride
        if argument_count > self.argument_count:
            self._calls = _zeros(2 * ((abi.Call.ARGUMENTS + argument_count) // _LINE_PAIR + 1) * _LINE_PAIR).reshape(
                2, -1
            )
            self._words[[abi.Team.SHARED_CALL, abi.Team.OWN_CALL]] = [call.ctypes.data for call in self._calls]
            self.argument_count = argument_count

    def fault(self) -> tuple[int, int, int]:
        """The check that failed in the last launch, the index that it met, and the extent that it allows."""
        offset = self._words[abi.Team.FAULTY_SCRATCH] - self._words[abi.Team.SCRATCH]
        head = self._scratch[offset // self._words[abi.Team.SCRATCH_STRIDE]].tolist()
        return head[abi.Scratch.FAULT_CHECK] - 1, head[abi.Scratch.FAULT_INDEX], head[abi.Scratch.FAULT_EXTENT]

    def stop(self) -> None:
        _DISMISS(self._library.address("dismiss"))(self.address)
        for worker in self._workers:
            worker.join()

    def spoil(self) -> None:
        garbage.spoil(self._arena)
        garbage.spoil(self._scratch[:, abi.Scratch.PAYLOAD :])

    def _pthread(self, function: str, word: int) -> None:
        getattr(_libc, f"pthread_{function}")(ctypes.c_void_p(self.address + word * _WORD), None)


def _zeros(count: int) -> Array:
    words = aligned_bytes(count * _WORD).view(np.int64)
    words[:] = 0
    return words


_libc = ctypes.CDLL(None)
shared_teams: dict[Crew, Team] = {}
_started: list[Team] = []
_own = threading.local()
_creating = locks.new()
_first_process = os.getpid()


def team_of(crew: Crew, launcher: Code) -> Team:
    """All models share one team for each crew. A team of one is each caller's own, so such callers never queue."""
    if crew.threads == 1:
        own: Team | None = getattr(_own, "team", None)
        if own is None:
            own = _own.team = Team(launcher, 1)
        return own
    with _creating:
        if crew not in shared_teams:
            # In a forked child, GNU OpenMP waits for ever for its parent's threads.
            shared_teams[crew] = Team(launcher, crew.threads, crew.lender if os.getpid() == _first_process else None)
        return shared_teams[crew]


@atexit.register
def _stop_all() -> None:
    # A worker that is still spinning would crash when the interpreter unloads its code.
    for team in _started:
        team.stop()


def _forget_all() -> None:
    # A forked child has none of its parent's threads.
    shared_teams.clear()
    _started.clear()


os.register_at_fork(after_in_child=_forget_all)
