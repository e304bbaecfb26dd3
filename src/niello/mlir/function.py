"""What `jit` returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from niello.compiler.mlir_modules import compiling
from niello.engine.model import feeds
from niello.errors import ArgumentError, VerificationError
from niello.ir.dtypes import Array
from niello.locks import cached_property
from niello.mlir.kernel import ModuleKernel
from niello.runtime.comparison import worst_difference
from niello.runtime.storage import cache


class Function:
    """One function of a module, compiled. Threads may share it."""

    def __init__(self, request: compiling.Request, compiled: compiling.Compiled | None = None) -> None:
        self._request = request
        self.kernel = ModuleKernel(compiled or compiling.build(request), cache.key(request.source)[:12], request.target)

    def __call__(self, *arguments: Any) -> Any:
        """Returns None, the one result, or a tuple. A memref is changed in place, and a tensor never."""
        arrays = self._arrays(arguments)
        for number in self.kernel.written:
            if arrays[number].size and not np.may_share_memory(arrays[number], arguments[number]):
                raise ArgumentError(f"input 'arg{number}' is written to, so it must be an array in native byte order")
        results, _ = self.kernel.call(arrays)
        return None if not results else results[0] if len(results) == 1 else tuple(results)

    def ir(self, stage: str) -> str:
        """The text at a stage: "payload", "schedule", "scheduled", "bufferized", "lowered", "llvm" or "asm"."""
        return compiling.listing(self._request, stage)

    def verify(self, *arguments: Any, tolerance: float | None = None) -> float:
        """Compare with the plain lowering, on copies of the arguments, and raise a VerificationError if they differ.

        Returns the largest error, as a share of that output's largest value. Integers must be equal.
        """
        actual, expected = self.outputs(arguments), self._plain.outputs(arguments)
        worst = 0.0
        for name, wanted in expected.items():
            allowed = tolerance if tolerance is not None else 1e-2 if wanted.itemsize <= 2 else 1e-4
            difference = worst_difference({name: _comparable(actual[name])}, {name: _comparable(wanted)})
            if difference > allowed:
                raise VerificationError(
                    f"{name} differs from the plain lowering by {difference:.1e} of its largest value, "
                    f"and {allowed:.0e} is allowed"
                )
            worst = max(worst, difference)
        return worst

    def outputs(self, arguments: Sequence[Any]) -> dict[str, Array]:
        """The results and the written memrefs by name. The arguments stay as they are."""
        kernel = self.kernel
        arrays = [x.copy() if k in kernel.written else x for k, x in enumerate(self._arrays(arguments))]
        values = [*kernel.call(arrays)[0], *(arrays[number] for number in kernel.written)]
        return {spec.name: np.asarray(value) for spec, value in zip(kernel.outputs, values)}

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self.kernel.inputs, self.kernel.outputs[: len(self.kernel.compiled.results)])
        )
        return f"<niello.mlir function @{self.kernel.compiled.name}({inputs}) -> ({outputs})>"

    @cached_property
    def _plain(self) -> Function:
        return Function(replace(self._request, schedule="", pipeline=None))

    def _arrays(self, arguments: Sequence[Any]) -> list[Array]:
        if len(arguments) != len(self.kernel.inputs):
            raise ArgumentError(f"{self!r} takes {len(self.kernel.inputs)} arguments, not {len(arguments)}")
        arrays = []
        for spec, value in zip(self.kernel.inputs, arguments):
            is_ready = type(value) is np.ndarray and value.dtype == spec.dtype
            arrays.append(value if is_ready else feeds.to_array(spec, value))
        return arrays


def _comparable(array: Array) -> Array:
    if array.dtype.kind == "c":
        return np.stack([array.real, array.imag])
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)
