"""A loaded model."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from niello.engine import feeds as feeding
from niello.engine.plans import Planner, Source
from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.ir.guards import GuardError
from niello.ir.signature import Signature
from niello.ir.specs import TensorSpec, bind_sizes
from niello.runtime.devices import Device
from niello.runtime.executable import Call, Executable

if TYPE_CHECKING:
    from niello.engine.explanation import Explanation

_MOST_PLANS = 16
_MOST_REMEMBERED_SHAPES = 1024

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A free size is a string."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]


class Model:
    """A compiled graph, made by `niello.load`. Threads may share one."""

    def __init__(self, source: Source, device: Device) -> None:
        self._device = device
        self._planner = Planner(source, device.target)
        self._plan = self._planner.plan({})
        self._executables: list[Executable] = []
        self._calls: dict[Shapes, Call] = {}
        self._lock = threading.RLock()
        self._expected = [(spec.name, spec.dtype) for spec in self._plan.inputs]

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(map(_describe, self._plan.inputs))

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(map(_describe, self._plan.outputs))

    @property
    def signatures(self) -> list[Signature]:
        """What each of its distinct kernels computes."""
        return list(dict.fromkeys(step.kernel.signature for step in self._plan.steps))

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. Feeds may be anything with the array or DLPack protocol."""
        arrays = self._ready_arrays(feeds) or feeding.to_arrays(self._plan.inputs, feeds)
        shapes = tuple([array.shape for array in arrays])
        if call := self._calls.get(shapes):
            try:
                return call.compute(arrays)
            except GuardError:
                pass  # A size that depends on the data needs another plan.
        return self._run_new_shapes(arrays, shapes)

    def explain(self, feeds: Mapping[str, Any] | None = None) -> Explanation:
        """The fused groups with their solvers and configs, and their times if there are `feeds` to run on."""
        from niello.engine.explanation import Explanation, time_steps

        if feeds is None:
            return Explanation(self._plan, self._planner, self._device.target)
        seconds = time_steps(lambda: self.run(feeds))
        shapes = tuple(array.shape for array in feeding.to_arrays(self._plan.inputs, feeds))
        return Explanation(self._calls[shapes].executable.plan, self._planner, self._device.target, seconds)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self._plan.inputs, self._plan.outputs)
        )
        return f"<niello.Model ({inputs}) -> ({outputs})>"

    def _ready_arrays(self, feeds: Mapping[str, Any]) -> list[Array] | None:
        """The usual case, done quickly: a dict of plain arrays of the right types."""
        if type(feeds) is not dict or len(feeds) != len(self._expected):
            return None
        arrays = []
        for name, dtype in self._expected:
            array = feeds.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype:
                return None
            arrays.append(array)
        return arrays

    def _run_new_shapes(self, arrays: list[Array], shapes: Shapes) -> dict[str, Array]:
        """Try each plan, and then make new ones from the sizes that broke their guards."""
        sizes = hints = bind_sizes(self._plan.inputs, shapes)
        with self._lock:
            if not self._executables:
                self._executables.append(Executable(self._plan, self._device))
            waiting = list(self._executables)
            used_hints: list[dict[str, int]] = []
            while waiting or (hints not in used_hints and len(used_hints) < _MOST_PLANS):
                if not waiting:
                    used_hints.append(hints)
                    waiting.append(self._add_plan(hints))
                try:
                    call = waiting.pop(0).bind(sizes)
                    results = call.compute(arrays)
                except GuardError as failure:
                    hints = max(failure.sizes, hints, key=len)
                    continue
                if len(self._calls) >= _MOST_REMEMBERED_SHAPES:
                    self._calls.clear()
                self._calls[shapes] = call
                return results
        raise ShapeError(f"the model cannot run with the sizes {hints}")

    def _add_plan(self, hints: Mapping[str, int]) -> Executable:
        executable = Executable(self._planner.plan(hints), self._device)
        if len(self._executables) >= _MOST_PLANS:
            del self._executables[1]
            self._calls.clear()
        self._executables.append(executable)
        return executable


def _describe(spec: TensorSpec) -> TensorInfo:
    def extent(dim: Dim) -> int | str:
        atom = dims.as_atom(dim)
        return dim if isinstance(dim, int) else atom.name if isinstance(atom, dims.Symbol) else str(dim)

    return TensorInfo(spec.name, spec.dtype, tuple(map(extent, spec.shape)))
