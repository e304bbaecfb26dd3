"""Compiles a user's own MLIR module. This side holds only text and plain data; `codegen.modules` does the work."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from niello.compiler import workers
from niello.errors import ArgumentError, CompileError
from niello.ir.dims import Shape
from niello.ir.guards import Guard
from niello.runtime import trace
from niello.runtime.devices.cpu.target import CpuTarget
from niello.runtime.plan import Code
from niello.runtime.storage import cache

STAGES = ("payload", "schedule", "scheduled", "bufferized", "lowered", "llvm", "asm")
ENTRY_POINT = "niello_packed"  # (void **arguments) -> 0, or the address of the message of an assertion that failed
_WORKER_SIDE = "niello.compiler.mlir_modules.jobs"
_NO_FILE = "<dynamic-code>"  # What cloudpickle leaves as the file of a function.


@dataclass(frozen=True)
class Request:
    """A schedule of None is the module's own, or else the default one. An empty one is the plain lowering."""

    source: str
    filename: str
    entry: str | None
    schedule: str | None
    pipeline: str | None
    target: CpuTarget

    def __str__(self) -> str:
        return f"{self.source}\n// schedule\n{self.schedule}\n// pipeline\n{self.pipeline}\n// {self.target}"


class Pickled(NamedTuple):
    function: bytes
    path: tuple[str, ...]  # Where the modules that it uses are found.


class Parameter(NamedTuple):
    """An argument or a result. Sizes that must be equal have one name."""

    kind: Literal["tensor", "memref", "scalar"]
    element: str  # In MLIR's spelling.
    shape: Shape
    strides: tuple[int | None, ...] | None = None  # None is row-major as a whole, and any stride for one axis.
    offset: int = 0
    is_written: bool = False


class Compiled(NamedTuple):
    name: str
    arguments: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    guards: tuple[tuple[Guard, str], ...]  # Each with the operation that needs it.
    operations: tuple[str, ...]
    schedule: Literal["default", "own", "none"]
    has_assertions: bool
    code: Code


def restore(stored: tuple[Any, ...]) -> Compiled:
    """An archive keeps plain tuples."""
    name, arguments, results, *rest = stored
    return Compiled(name, tuple(map(Parameter._make, arguments)), tuple(map(Parameter._make, results)), *rest)


def build(request: Request) -> Compiled:
    key = cache.key(request)
    if stored := cache.load("kernels", key):
        return restore(stored)
    compiled: Compiled = _in_worker("build", request)
    trace.note_compiled(1)
    cache.store("kernels", key, compiled)
    return compiled


def listing(request: Request, stage: str) -> str:
    if stage not in STAGES:
        raise ArgumentError(f"there is no stage {stage!r}; the stages are {', '.join(STAGES)}")
    return str(_in_worker("listing", request, stage))


def built_by(function: Callable[..., Any], what: Literal["payload", "schedule"]) -> str:
    """The text of what `function` builds. The cache goes by that, since the function's code may change."""
    import cloudpickle

    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    module = sys.modules.get(getattr(inner, "__module__", ""))
    with contextlib.ExitStack() as undo:
        # A worker could not import a test or a script, or would have an older version of it.
        if module and _is_users_own(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            undo.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            pickled = cloudpickle.dumps(function)
        except Exception as error:  # An object's own __reduce__ may raise anything.
            raise ArgumentError(f"the {what} function cannot be sent to the compiler's process: {error}") from None
    filename = getattr(module, "__file__", None) or _NO_FILE
    try:
        text: str = _in_worker(f"build_{what}", Pickled(pickled, tuple(sys.path)))
    except CompileError as error:
        raise CompileError(str(error).replace(_NO_FILE, filename)) from None
    return text.replace(f'"{_NO_FILE}"', json.dumps(filename, ensure_ascii=False))


def _is_users_own(module: Any) -> bool:
    file = getattr(module, "__file__", None) or ""
    is_installed = file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")))
    return not is_installed and module.__name__.partition(".")[0] not in ("niello", "builtins")


def _in_worker(function: str, *arguments: object) -> Any:
    (result,) = workers.run([workers.Errand(f"{_WORKER_SIDE}:{function}", arguments)])
    return result
