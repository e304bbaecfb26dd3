"""A loaded model."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from niello.engine import feeds as feeding
from niello.engine.plans import Planner, Source
from niello.engine.variants import Variants
from niello.errors import ArgumentError
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.ir.signature import Signature
from niello.ir.specs import TensorSpec
from niello.runtime.devices import Device

if TYPE_CHECKING:
    from niello.compiler.search.tuner import TuningReport
    from niello.engine.explanation import Explanation


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A free size is a string."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]


class Model:
    """A compiled graph, made by `niello.load`. Threads may share one."""

    def __init__(self, source: Source, device: Device, allows_bfloat16: bool = False) -> None:
        self._device = device
        self._planner = Planner(source, device.target, allows_bfloat16)
        self._variants = Variants(self._planner, device)
        self._plan = self._variants.plan
        self._expected = [(spec.name, spec.dtype) for spec in self._plan.inputs]

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(map(describe, self._plan.inputs))

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(map(describe, self._plan.outputs))

    @property
    def signatures(self) -> list[Signature]:
        """What each of its distinct kernels computes."""
        return list(dict.fromkeys(step.kernel.signature for step in self._plan.steps))

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. Feeds may be anything with the array or DLPack protocol."""
        return self._variants.run(self._ready_arrays(feeds) or feeding.to_arrays(self._plan.inputs, feeds))

    def explain(self, feeds: Mapping[str, Any] | None = None) -> Explanation:
        """The fused groups with their solvers and configs, and their times if there are `feeds` to run on."""
        from niello.engine.explanation import Explanation, time_steps

        if feeds is None:
            return Explanation(self._variants.plan.at_sizes({}), self._planner, self._device)
        self.run(feeds)
        shapes = tuple(array.shape for array in feeding.to_arrays(self._plan.inputs, feeds))
        call = self._variants.bind(shapes)
        plan = call.executable.plan.at_sizes(call.sizes)
        return Explanation(plan, self._planner, self._device, time_steps(lambda: self.run(feeds), plan), call.sizes)

    def tune(self, feeds: Mapping[str, Any], seconds: float = 60) -> TuningReport:
        """Search for about `seconds` for faster kernels at the sizes of `feeds`. Winners are stored, and used."""
        if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
            raise ArgumentError(f"seconds must be a number that is not negative, not {seconds!r}")
        return self._variants.tune(feeding.to_arrays(self._plan.inputs, feeds), float(seconds))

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


def describe(spec: TensorSpec) -> TensorInfo:
    def extent(dim: Dim) -> int | str:
        atom = dims.as_atom(dim)
        return dim if isinstance(dim, int) else atom.name if isinstance(atom, dims.Symbol) else str(dim)

    return TensorInfo(spec.name, spec.dtype, tuple(map(extent, spec.shape)))
