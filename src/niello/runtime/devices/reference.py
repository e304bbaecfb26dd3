"""The device that runs signatures with NumPy."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from niello.ir.dtypes import Array
from niello.runtime.devices.host import HostMemory
from niello.runtime.plan import Job, Place, Stage


@dataclass(frozen=True)
class ReferenceProgram:
    stage: Stage
    constants: Sequence[Array]
    sizes: Mapping[str, int] = field(default_factory=dict)

    def bind(self, sizes: Mapping[str, int]) -> ReferenceProgram:
        return replace(self, sizes=sizes)

    def run(self, tensors: Sequence[Array], seconds: list[float] | None) -> None:
        slots: dict[int, Array] = {}

        def fetch(place: Place) -> Array:
            if place.kind == "slot":
                return slots[place.number]
            return (tensors if place.kind == "tensor" else self.constants)[place.number]

        for step in self.stage.steps:
            start = time.perf_counter()
            signature = step.kernel.signature
            inputs, outputs = step.operands[: len(signature.inputs)], step.operands[len(signature.inputs) :]
            results = signature.evaluate([self.sizes[name] for name in step.sizes], list(map(fetch, inputs)))
            for place, result in zip(outputs, results):
                if place.kind == "slot":
                    slots[place.number] = result
                else:
                    tensors[place.number][...] = result
            if seconds is not None:
                seconds.append(time.perf_counter() - start)


class ReferenceDevice(HostMemory):
    target = None

    def load(self, stage: Stage, constants: Sequence[Array]) -> ReferenceProgram:
        return ReferenceProgram(stage, constants)

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        for program, buffers in jobs:
            program.run(buffers, seconds)
