"""A worker's main loop: tasks come pickled through one pipe, and their results leave through another."""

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
from io import BufferedReader
from typing import BinaryIO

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
    """The arguments are four descriptors for each worker: its tasks, its answers, its lifeline and its log."""
    descriptors = list(map(int, sys.argv[1:]))
    die_with_parent(descriptors[2])
    sys.setrecursionlimit(10_000)
    for module in ("codegen", "kernels.attention", "kernels.nests", "kernels.products"):  # While it is still idle.
        importlib.import_module(f"niello.compiler.backends.cpu.{module}")
    gc.freeze()
    gc.enable()
    own = next((descriptors[k : k + 4] for k in range(0, len(descriptors), 4) if not os.fork()), [])
    for other in {*descriptors} - {*own}:
        os.close(other)
    if own:
        _work(*own)
    else:
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
    os._exit(0)


def _work(tasks: int, answers: int, lifeline: int, log: int) -> None:
    die_with_parent(lifeline)
    for stream in (1, 2):
        os.dup2(log, stream)
    with open(tasks, "rb") as reader, open(answers, "wb") as writer:
        _serve(reader, writer)


def _serve(tasks: BufferedReader, answers: BinaryIO) -> None:
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        while select.select([tasks], [], [], IDLE_SECONDS)[0] and tasks.peek(1):
            answer: object
            try:
                answer = perform(pickle.load(tasks))
            except NielloError as error:
                answer = error
            except Exception:
                answer = CompileError(traceback.format_exc())
            pickle.dump(answer, answers)
            answers.flush()
