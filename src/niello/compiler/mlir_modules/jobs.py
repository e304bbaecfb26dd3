"""What a worker does with a user's module, stage by stage. Each job has an MLIR context to itself."""

from __future__ import annotations

import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from mlir import ir
from mlir._mlir_libs._mlir import globals as mlir_globals

from niello import errors
from niello.compiler.backends.cpu import codegen
from niello.compiler.emit import schedules
from niello.compiler.emit.operations import walk
from niello.compiler.mlir_modules import default_schedule, interface, linking, lowering, narrow_types, reading
from niello.compiler.mlir_modules.compiling import Compiled, Pickled, Request
from niello.compiler.mlir_modules.reading import stage
from niello.errors import CompileError

# Naming these would only hide the operations that do the work.
_PLUMBING = "func.", "builtin.", "arith.", "tensor.empty", "tensor.dim", "memref.dim", "tosa.const", "linalg.yield"


def build(request: Request) -> Compiled:
    with _context():
        job = _Job(request)
        code = dict(job.stages())["llvm"]
        return job.describe(bytes(codegen.machine(request.target).emit_object(code)))


def listing(request: Request, wanted: str) -> str:
    with _context():
        for name, result in _Job(request).stages():
            if name == wanted:
                return str(result)
        return str(codegen.machine(request.target).emit_assembly(result))


def build_payload(pickled: Pickled) -> str:
    """The function makes functions in a new module, or returns a module of its own."""
    with _context(), _users_function(pickled) as function:
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            return _text(function(), module)


def build_schedule(pickled: Pickled) -> str:
    """The function takes the payload's handle, or takes nothing and returns a whole schedule."""
    with _context(), _users_function(pickled) as function:
        module = ir.Module.create()
        with schedules.sequence(module) as payload:
            returned = function(payload) if inspect.signature(function).parameters else function()
        return _text(returned, module)


class _Job:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._payload = reading.parse(request.source, request.filename)
        embedded = reading.take_schedule(self._payload)
        self._schedule = embedded if request.schedule is None else reading.parse_schedule(request.schedule)
        self._is_default = request.schedule is None and embedded is None
        names = (operation.name for operation in walk(self._payload))
        self._operations = tuple(dict.fromkeys(name for name in names if not name.startswith(_PLUMBING)))
        self._name = reading.open_entry(self._payload, request.entry)
        reading.lower_tosa(self._payload)
        self._interface = interface.describe(self._payload, self._name)
        self._has_assertions = False

    def stages(self) -> Iterator[tuple[str, Any]]:
        """The module is changed in place, so each is valid only until the next."""
        payload, request = self._payload, self._request
        yield "payload", payload
        with stage("applying the schedule"):
            if self._is_default:
                self._schedule = default_schedule.build(payload, request.target)
            yield "schedule", self._schedule or "// none"
            if self._schedule:
                reading.apply_schedule(self._schedule, payload, must_match=not self._is_default)
        yield "scheduled", payload
        with stage("lowering the module"):
            if request.pipeline is None:
                lowering.bufferize(payload, expand_math=self._schedule is not None)
                yield "bufferized", payload
                lowering.to_llvm_dialect(payload)
            else:
                yield "bufferized", "// The pipeline is the user's own, and runs as a whole."
                lowering.run_passes(payload, request.pipeline)
            narrow_types.widen_in_memory(payload)
            yield "lowered", payload
            self._has_assertions = linking.add_entry_point(payload, self._name, *self._interface[:2])
            code = codegen.optimize(codegen.translate(payload), request.target, vectorize=self._is_default)
        yield "llvm", code

    def describe(self, code: bytes) -> Compiled:
        schedule: Any = "default" if self._is_default else "own" if self._schedule else "none"
        return Compiled(self._name, *self._interface, self._operations, schedule, self._has_assertions, (code,))


@contextmanager
def _context() -> Iterator[None]:
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        yield


@contextmanager
def _users_function(pickled: Pickled) -> Iterator[Callable[..., Any]]:
    """What it builds has the Python lines that built it as its location."""
    sys.path += [folder for folder in pickled.path if folder not in sys.path]
    for package in (ir, errors):
        mlir_globals.register_traceback_file_exclusion(os.path.dirname(str(package.__file__)) + os.sep)
    try:
        with ir.loc_tracebacks(max_depth=1):
            yield pickle.loads(pickled.function)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        report = "".join([*traceback.format_list(frames), *traceback.format_exception_only(error)])
        raise CompileError(f"the function that builds the MLIR failed:\n{report.rstrip()}") from None


def _text(returned: object, built: ir.Module) -> str:
    if isinstance(returned, str):
        return returned
    module = returned if isinstance(returned, ir.Module) else built
    return str(module.operation.get_asm(enable_debug_info=True))
