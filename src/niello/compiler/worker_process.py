"""A worker's main loop: tasks come pickled on standard input, and their results leave on standard output."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import importlib
import os
import pickle
import select
import signal
import sys
import traceback
from typing import Any

from mlir import ir

from niello.compiler.backends.cpu import codegen  # noqa: F401 (imported while still idle)
from niello.compiler.backends.cpu.kernels import (
    attention,  # noqa: F401 (imported while still idle)
    nests,  # noqa: F401 (imported while still idle)
    products,  # noqa: F401 (imported while still idle)
)
from niello.compiler.workers import IDLE_SECONDS, Errand, Task
from niello.errors import CompileError, NielloError
from niello.runtime.kernel import Binary
from niello.runtime.target import GpuTarget


def _function(name: str) -> Any:
    module, _, function = name.partition(":")
    return getattr(importlib.import_module(module), function)


def perform(task: Task | Errand) -> object:
    if isinstance(task, Errand):
        return _function(task.function)(*task.arguments)
    solution = task.solution
    generated = _function(solution.generator)(solution.signature, solution.target, **solution.build_options)
    if isinstance(solution.target, GpuTarget):
        from niello.compiler.backends.gpu import codegen as gpu

        return (
            gpu.listing(generated, solution.target, task.listing)
            if task.listing
            else gpu.binary(generated, solution.target)
        )
    if task.listing:
        return codegen.listing(generated, solution.target, task.listing)
    code = codegen.object_code(generated, solution.target)
    return Binary(code, generated.config, generated.items, generated.work, generated.scratch)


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


if __name__ == "__main__":
    main()
