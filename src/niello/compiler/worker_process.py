"""A worker's main loop: tasks come pickled on standard input, and their results leave on standard output."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import importlib
import os
import pickle
import pkgutil
import select
import signal
import sys
import traceback

from mlir import ir

from niello.compiler.workers import IDLE_SECONDS, Errand, Task
from niello.errors import CompileError, NielloError


def perform(task: Task | Errand) -> object:
    if isinstance(task, Errand):
        return pkgutil.resolve_name(task.function)(*task.arguments)
    solution, codegen = task.solution, importlib.import_module(task.codegen)
    if task.routine:
        return codegen.routine(task.routine, solution.target)
    generated = pkgutil.resolve_name(solution.generator)(solution.signature, solution.target, **solution.build_options)
    if task.listing:
        return codegen.listing(generated, solution.target, task.listing)
    return codegen.binary(generated, solution.target)


def die_with_parent(lifeline: int) -> None:
    """Have the system end this process when the pipe closes. No thread could, since MLIR holds the GIL as it works."""
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGIO, libc._exit)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGIO])
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)
        sys.exit()  # It had closed already.


def main() -> None:
    die_with_parent(int(sys.argv[1]))
    sys.setrecursionlimit(10_000)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not mix with the answers.
    for module in ("codegen", "kernels.attention", "kernels.nests", "kernels.products"):  # While it is still idle.
        importlib.import_module(f"niello.compiler.backends.cpu.{module}")
    gc.freeze()
    gc.enable()
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        while select.select([sys.stdin], [], [], IDLE_SECONDS)[0] and sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            answer: object
            try:
                answer = perform(pickle.load(sys.stdin.buffer))
            except NielloError as error:
                answer = error
            except Exception:
                answer = CompileError(traceback.format_exc())
            pickle.dump(answer, answers)
            answers.flush()
