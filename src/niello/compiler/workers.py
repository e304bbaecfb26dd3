"""The processes in which MLIR runs. When it aborts, only a worker dies, and the caller gets a CompileError."""

from __future__ import annotations

import atexit
import contextlib
import fcntl
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

from niello import cgroups, locks
from niello.compiler.backends.solver import Solution
from niello.errors import CompileError, NielloError, NoCompilerError
from niello.runtime.devices.cpu import cores

LISTINGS = ("payload", "schedule", "scheduled", "llvm", "asm")
IDLE_SECONDS = 30  # After which a worker exits, to give its memory back.
# Collecting garbage would be a fifth of the time that the imports take, and they make none.
_START = "import gc; gc.disable(); import niello.compiler.worker_process as worker; worker.main()"
_MOST_WORKERS = 8
_SECONDS_TO_END = 1
_BYTES_FOR_A_WORKER = 512 << 20  # About twice what one takes, which leaves room for the model.


@dataclass(frozen=True)
class Task:
    """Build a solution into a Binary, or into the text of the stage that `listing` names, or build its `routine`."""

    solution: Solution
    codegen: str  # As in `Backend`.
    listing: str | None = None
    routine: bytes = b""


@dataclass(frozen=True)
class Errand:
    """Call "module:function" on a user's own MLIR. Its errors are the user's to read, and pass unchanged."""

    function: str
    arguments: tuple[object, ...]


class _Worker:
    """It adds the worker's own descriptors to `theirs`, in the order that `worker_process.main` takes them."""

    def __init__(self, brood: _Brood, theirs: list[int]) -> None:
        self._brood, self._log = brood, _nameless_file()
        (tasks, our_tasks), (our_answers, answers), (lifeline, our_lifeline) = os.pipe(), os.pipe(), os.pipe()
        self._tasks, self._answers = open(our_tasks, "wb"), open(our_answers, "rb")  # noqa: SIM115
        # The worker dies when this pipe closes, so no other process may keep our end of it.
        self.lifeline = open(our_lifeline, "wb", buffering=0)  # noqa: SIM115
        _living.add(self)
        for descriptor in (tasks, answers, lifeline, os.dup(self._log.fileno())):
            # Its number must not be that of a standard stream, which a daemon may have closed.
            theirs.append(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3))
            os.close(descriptor)

    def ask(self, task: Task | Errand) -> Any:
        """The result or the exception. Raises EOFError if the worker has died."""
        try:
            self._tasks.write(pickle.dumps(task))
            self._tasks.flush()
            return pickle.load(self._answers)
        except (OSError, pickle.UnpicklingError) as error:
            raise EOFError from error

    def close(self) -> str:
        """End the process, and return the last of what it printed."""
        for pipe in (self.lifeline, self._tasks, self._answers):
            with contextlib.suppress(OSError):
                pipe.close()
        self._brood.reap()
        with self._log:
            self._log.seek(0)
            return self._log.read()[-2000:].decode(errors="replace").strip()


class _Brood:
    """A process that does the imports, which take as long as several kernels, and forks the workers. Hold `_lock`."""

    def __init__(self, count: int) -> None:
        # A script that is called mlir.py would hide the package from it.
        path = [folder for folder in sys.path if folder and not os.path.isfile(os.path.join(folder, "mlir.py"))]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path), "OPENBLAS_NUM_THREADS": "1"}
        theirs: list[int] = []
        try:
            self.workers = [_Worker(self, theirs) for _ in range(count)]
            # A plain subprocess, unlike multiprocessing, never runs the user's script again.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *map(str, theirs)],
                stdin=subprocess.DEVNULL,
                stdout=theirs[3],
                stderr=theirs[3],
                pass_fds=theirs,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the parent.
            )
        finally:
            for descriptor in theirs:
                os.close(descriptor)

    def reap(self) -> None:
        """It ends after its last worker. Killed first, it would leave that one to an `init`, which may be absent."""
        if all(worker.lifeline.closed for worker in self.workers):
            try:
                self._process.wait(_SECONDS_TO_END)
            except subprocess.TimeoutExpired:
                os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()


def _nameless_file() -> IO[bytes]:
    """In memory if possible, so that compiling needs no room on any disk."""
    with contextlib.suppress(AttributeError, OSError):
        return open(os.memfd_create("niello-log"), "w+b")
    return tempfile.TemporaryFile()


_idle: list[_Worker] = []
_living: weakref.WeakSet[_Worker] = weakref.WeakSet()
_lock = locks.new()


def prestart(wanted: int = _MOST_WORKERS) -> None:
    """Start workers now, so that they import MLIR while the caller reads its model."""
    with _lock:
        if (lacking := min(_most_workers(), wanted) - len(_idle)) > 0:
            _idle.extend(_Brood(lacking).workers)


def run(tasks: Sequence[Task | Errand]) -> Iterator[Any]:
    """The tasks' results, in order."""
    if missing := [name for name in ("mlir", "llvmlite") if not importlib.util.find_spec(name)]:
        raise NoCompilerError(f"compiling a kernel needs {' and '.join(missing)}")
    prestart(len(tasks))
    pool, batch = ThreadPoolExecutor(_most_workers()), _Batch()
    try:
        yield from pool.map(batch.perform, tasks)
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        batch.abandon()  # Python would wait for the pool before it exits.
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _most_workers() -> int:
    return max(1, min(cores.available(), _MOST_WORKERS, cgroups.memory_bytes() // _BYTES_FOR_A_WORKER))


class _Batch:
    """The workers that are busy for one caller."""

    def __init__(self) -> None:
        self._busy: set[_Worker] = set()
        self._is_abandoned = False

    def perform(self, task: Task | Errand) -> Any:
        # An idle worker may have timed out or been killed, so a death is blamed on the task only in a new one.
        for is_last_try in (False, True):
            with _lock:
                if self._is_abandoned:
                    return None
                self._busy.add(worker := _idle.pop() if _idle and not is_last_try else _Brood(1).workers[0])
            try:
                result = worker.ask(task)
            except EOFError:
                output = worker.close()
                continue
            with _lock:
                self._busy.remove(worker)
                _idle.append(worker)
            return _checked(task, result)
        if not self._is_abandoned:
            raise _failure(task, f"the compiler's process died\n{output}")
        return None

    def abandon(self) -> None:
        with _lock:
            self._is_abandoned = True
            for worker in self._busy:
                worker.lifeline.close()


def _checked(task: Task | Errand, result: Any) -> Any:
    if isinstance(result, CompileError) and isinstance(task, Task):
        raise _failure(task, str(result))
    if isinstance(result, NielloError):
        raise result
    return result


def _failure(task: Task | Errand, cause: str) -> CompileError:
    if isinstance(task, Errand):
        report = "\n\n".join(map(str, (task.function, *task.arguments, cause)))
    else:
        solution = task.solution
        report = f"{solution.generator} {dict(solution.build_options)}\n{solution.target}\n\n{solution.signature}"
        report += f"\n\n{cause}\n"
    try:
        with tempfile.NamedTemporaryFile("wb", prefix="niello-reproducer-", suffix=".txt", delete=False) as file:
            file.write(report.encode(errors="replace"))
        where = f"\nA reproducer is in {file.name}"
    except OSError:
        where = ""
    return CompileError(f"a kernel could not be compiled: {cause[-1500:]}{where}")


@atexit.register
def _close_all() -> None:
    while _idle:
        _idle.pop().close()


def _disown_all() -> None:
    # A forked child must not talk on its parent's pipes.
    for worker in _living:
        worker.lifeline.close()
    _idle.clear()


os.register_at_fork(after_in_child=_disown_all)
