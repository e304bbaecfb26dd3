"""A user's compiled function as a Kernel."""

from __future__ import annotations

import contextlib
import ctypes
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from niello import locks
from niello.compiler.mlir_modules.compiling import ENTRY_POINT, Compiled, Parameter
from niello.errors import ArgumentError, DeviceError, ShapeError, VerificationError
from niello.ir import dims
from niello.ir.dims import Shape
from niello.ir.dtypes import Array, DType
from niello.ir.node import Node, Primitive, Type
from niello.ir.primitives import Input
from niello.ir.signature import Signature
from niello.ir.specs import TensorSpec, bind_sizes
from niello.mlir import binding
from niello.mlir.arguments import memref_descriptor, packed_arguments
from niello.runtime import trace
from niello.runtime.devices.cpu import loader, target
from niello.runtime.devices.cpu.target import CpuTarget
from niello.runtime.kernel import Kernel, StreamConfig
from niello.runtime.plan import Step

_PACKED = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p)
_asserting = locks.new(is_awaited=False)


@dataclass(frozen=True)
class Opaque(Primitive):
    """One result of a function that only its module describes."""

    function: str
    result: str
    dtype: DType
    shape: Shape

    def infer(self, *_: Node) -> Type:
        return self.dtype, self.shape


class ModuleKernel(Kernel):
    """Its outputs are the function's results, and then the memrefs that it may write. It runs on one thread."""

    def __init__(self, compiled: Compiled, identity: str, built_for: CpuTarget) -> None:
        self.compiled, self._target = compiled, built_for
        self.inputs = [_spec(f"arg{k}", x) for k, x in enumerate(compiled.arguments)]
        self.written = [k for k, x in enumerate(compiled.arguments) if x.is_written]
        self.outputs = [_spec(f"result{k}", x) for k, x in enumerate(compiled.results)]
        self.outputs += [self.inputs[k] for k in self.written]
        operands = [Node.of(Input(x.name, x.dtype, x.shape)) for x in self.inputs]
        results = [
            Node.of(Opaque(f"{compiled.name} {identity}", x.name, x.dtype, x.shape), *operands) for x in self.outputs
        ]
        updates = list(enumerate(self.written, len(compiled.results)))
        signature, sizes = Signature.extract(operands, results, updates)
        super().__init__(signature, "mlir", f"schedule={compiled.schedule}")
        self.step = Step(self, (), sizes, compiled.operations, ())
        self._results_type = binding.results_type(compiled.results)
        self._entry: Any = None

    def _time(
        self, args: Sequence[int], inputs: Sequence[Array], outputs: Sequence[Array], stream: StreamConfig, runs: int
    ) -> list[float]:
        times = []
        for _ in range(runs):
            results, seconds = self.call(inputs)
            times.append(seconds)
        for output, result in zip(outputs, results):
            output[...] = result
        return times

    def call(self, arrays: Sequence[Array]) -> tuple[list[Any], float]:
        """The function's results and its time, for arrays of the right types."""
        self._check_arrays(arrays)
        parameters, results = self.compiled.arguments, self.compiled.results
        staged = list(map(binding.laid_out, arrays, parameters))
        passed = list(map(_passed, staged, parameters))
        returned = self._results_type()
        if len(results) == 1 and results[0].kind == "scalar":
            packed = packed_arguments(*passed, returned.r0)
        else:
            packed = packed_arguments(*[returned] * bool(results), *passed)
        entry = self._entry or self._load()
        with _asserting if self.compiled.has_assertions else contextlib.nullcontext():
            start = time.perf_counter()
            failure = entry(packed)
            seconds = time.perf_counter() - start
        if failure is not None:
            raise VerificationError(f"an assertion in @{self.compiled.name} failed: {failure.decode(errors='replace')}")
        for number in self.written:
            if staged[number] is not arrays[number]:
                arrays[number][...] = staged[number]
        if trace.active:
            trace.note_submission([self.step], [seconds])
        return binding.take_results(returned, results, passed), seconds

    def _check_arrays(self, arrays: Sequence[Array]) -> None:
        sizes = bind_sizes(self.inputs, [array.shape for array in arrays])
        for guard, where in self.compiled.guards:
            if not guard.holds(sizes):
                shapes = ", ".join(str(list(array.shape)) for array in arrays)
                left, right = (dims.evaluate(side, sizes) for side in (guard.left, guard.right))
                raise ShapeError(f"the shapes {shapes} do not fit {where}, which needs {left} {guard.relation} {right}")
        for number in self.written:
            if not arrays[number].flags.writeable:
                raise ArgumentError(f"@{self.compiled.name} writes to input 'arg{number}', but that array is read-only")

    def _load(self) -> Any:
        if missing := self._target.missing_on(target.host()):
            raise DeviceError(f"this machine cannot run code for {self._target.name}: it lacks {' '.join(missing)}")
        self._library = loader.load(self.compiled.code, ENTRY_POINT)
        self._entry = _PACKED(self._library.address(ENTRY_POINT))
        return self._entry


def _spec(name: str, parameter: Parameter) -> TensorSpec:
    return TensorSpec(name, binding.dtype_of(parameter.element), parameter.shape)


def _passed(array: Array, parameter: Parameter) -> Any:
    if parameter.kind == "scalar":
        return array[()]
    descriptor = memref_descriptor(array)
    descriptor.aligned -= parameter.offset * array.itemsize
    descriptor.offset = parameter.offset
    return descriptor
