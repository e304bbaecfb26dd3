"""An `.mlir` file as a Model, for `niello.load` and the command line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

from niello.compiler.mlir_modules import compiling
from niello.engine.model import Model, TensorInfo, describe, saved
from niello.engine.model import feeds as feeding
from niello.errors import ArgumentError, DeviceError, FormatError, MissingFileError, UnsupportedError
from niello.ir.dtypes import Array
from niello.ir.signature import Signature
from niello.mlir.function import Function
from niello.reports import pages, plans
from niello.reports.traces import trace
from niello.runtime.devices.cpu import target
from niello.runtime.plan import Place, Plan, Stage
from niello.runtime.trace import note_inputs


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise MissingFileError(f"there is no file {path}") from None
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FormatError(f"{path} is not MLIR text") from None


class ModuleModel(Model):
    """One kernel and no plan, since a result's size may be known only once it has run.

    Its reference device is the plain lowering. The memrefs that it writes are copied first, and are outputs too.
    """

    def __init__(
        self,
        text: str,
        filename: str,
        device: str,
        threads: int | None,
        allows_bfloat16: bool,
        stored: saved.SavedModel | None = None,
    ) -> None:
        if device not in ("cpu", "reference"):
            raise DeviceError(f"a linalg or tosa module runs on the devices 'cpu' and 'reference', not on {device!r}")
        if threads not in (None, 1):
            raise ArgumentError(f"a linalg or tosa module runs on one thread, so threads must be 1, not {threads!r}")
        if allows_bfloat16:
            raise ArgumentError("a linalg or tosa module states its own types, so precision 'bf16' does not apply")
        self._placement, self._text = (device, 1), text
        self._files = [file] if (file := stored.file if stored else Path(filename)) else []
        self._target, compiled = target.current(), None
        if device == "cpu" and (code := stored and stored.code()) and code[0].suits(self._target):
            assert isinstance(code[0], target.CpuTarget)
            self._target, compiled = code[0], compiling.restore(code[1])
        schedule = "" if device == "reference" else None
        self._function = Function(compiling.Request(text, filename, None, schedule, None, self._target), compiled)
        self._kernel = self._function.kernel

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(map(describe, self._kernel.inputs))

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(map(describe, self._kernel.outputs))

    @property
    def signatures(self) -> list[Signature]:
        return [self._kernel.signature]

    def run(self, feeds: Mapping[str, Any], into: Mapping[str, Any] | None = None) -> dict[str, Array]:
        if into:
            raise UnsupportedError("a linalg or tosa module updates its memrefs through niello.mlir.jit, not `into`")
        note_inputs(self._files)
        return self._function.outputs(feeding.to_inputs(self._kernel.inputs, feeds))

    def explain(self, feeds: Mapping[str, Any] | None = None) -> Any:
        if feeds is None:
            return _Explanation(self._function, None, self._files)
        with trace() as record:
            for _ in range(3):
                self.run(feeds)
        return _Explanation(self._function, min(launch.seconds for launch in record.launches), self._files)

    def tune(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError("a linalg or tosa module is tuned through its schedule; see niello.mlir.jit")

    def _with_threads(self, threads: int | None) -> Self:
        return self.__copy__()  # It runs on the caller's thread.

    def _file(self) -> list[Any]:
        code = (self._target, self._kernel.compiled) if self._placement[0] == "cpu" else None
        return saved.pieces(saved.Portable("mlir", self._text.encode()), False, code)

    def __repr__(self) -> str:
        return repr(self._function)


class _Explanation(pages.Page):
    title = "MLIR module"

    def __init__(self, function: Function, seconds: float | None, inputs: Sequence[Path]) -> None:
        self._function, self._seconds, self._inputs, self.ir = function, seconds, inputs, function.ir

    def html(self) -> str:
        kernel = self._function.kernel
        places = tuple(Place("tensor", number) for number in range(len(kernel.inputs + kernel.outputs)))
        stage = Stage((replace(kernel.step, operands=places),))
        plan = Plan(tuple(kernel.inputs), tuple(kernel.outputs), (), (), (stage,), ())
        listings = {name: self.ir(name) for name in compiling.STAGES}
        timings = [] if self._seconds is None else [plans.Timing(self._seconds, 1)]
        # What the module computes is not known, so neither is its share of the peak.
        return plans.draw(self.title, plan, {}, {kernel: listings}, timings, {}, target.current().name, None)

    def __repr__(self) -> str:
        kernel = self._function.kernel
        time = "" if self._seconds is None else f", {self._seconds * 1e3:.3f} ms"
        operations = ", ".join(kernel.compiled.operations)
        return f"{self._function!r}\n1 launch of {kernel.solver} {kernel.config}{time}: {operations}"
