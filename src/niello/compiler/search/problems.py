"""Watches one run of a plan, to learn what each kernel is given and how much of the time it takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from niello.ir import dims
from niello.ir.dtypes import Array
from niello.ir.signature import Signature
from niello.runtime.devices.host import HostMemory, aligned_bytes, aligned_copy
from niello.runtime.executable import Executable
from niello.runtime.kernel import Kernel, StreamConfig
from niello.runtime.plan import Job, Place, Plan, Stage, Step, bucket_of


@dataclass(eq=False)
class Problem:
    """A signature at one bucket of sizes, with the operands of its first launch."""

    kernel: Kernel  # The one in use.
    sizes: tuple[int, ...]
    inputs: list[Array]
    constants: frozenset[int]  # Which of the inputs.
    ops: tuple[str, ...]
    launches: list[int] = field(default_factory=list)  # Their positions among all the launches of a run.

    @property
    def signature(self) -> Signature:
        return self.kernel.signature

    @property
    def key(self) -> tuple[Signature, tuple[int, ...]]:
        return self.signature, bucket_of(self.sizes)

    def operands(self) -> tuple[list[Array], list[Array]]:
        """Inputs and outputs that a kernel is free to run on."""
        overwritten = {source for _, source in self.signature.updates}
        inputs = [aligned_copy(x) if k in overwritten else x for k, x in enumerate(self.inputs)]
        return inputs, _outputs(self.signature, self.sizes, inputs)


def observe(plan: Plan, sizes: Mapping[str, int], arrays: Sequence[Array]) -> list[Problem]:
    device = _Observer()
    call = Executable(plan, device).bind(sizes)
    # Kept stages run only the first time, so they are not worth tuning.
    for _ in range(2 if plan.kept_stages else 1):
        device.problems, device.launches = {}, 0
        call.compute(arrays)
    return list(device.problems.values())


@dataclass(frozen=True)
class _Program:
    stage: Stage
    constants: Sequence[Array]
    sizes: Mapping[str, int]

    def bind(self, sizes: Mapping[str, int]) -> _Program:
        return replace(self, sizes=sizes)


class _Observer(HostMemory):
    """A device that runs one kernel at a time, each into arrays of its own."""

    target = None

    def __init__(self) -> None:
        self.problems: dict[tuple[Signature, tuple[int, ...]], Problem] = {}
        self.launches = 0

    def load(self, stage: Stage, constants: Sequence[Array]) -> _Program:
        return _Program(stage, constants, {})

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        for program, buffers in jobs:
            values = {Place("tensor", k): x for k, x in enumerate(buffers)}
            values |= {Place("constant", k): x for k, x in enumerate(program.constants)}
            for step in program.stage.steps:
                self._run(step, tuple(program.sizes[name] for name in step.sizes), values)

    def _run(self, step: Step, sizes: tuple[int, ...], values: dict[Place, Array]) -> None:
        kernel, signature = step.kernel, step.kernel.signature
        assert isinstance(kernel, Kernel)
        sources, destinations = step.operands[: len(signature.inputs)], step.operands[len(signature.inputs) :]
        inputs, key = [values[place] for place in sources], (signature, bucket_of(sizes))
        if key not in self.problems:
            constants = frozenset(k for k, place in enumerate(sources) if place.kind == "constant")
            kept = [x if k in constants else aligned_copy(x) for k, x in enumerate(inputs)]
            self.problems[key] = Problem(kernel, sizes, kept, constants, step.ops)
        self.problems[key].launches.append(self.launches)
        self.launches += 1
        outputs = _outputs(signature, sizes, inputs)
        kernel.run(sizes, inputs, outputs, StreamConfig(threads=1))
        for place, output in zip(destinations, outputs):
            if place.kind == "slot":
                values[place] = output
            else:
                values[place][...] = output


def _outputs(signature: Signature, sizes: Sequence[int], inputs: Sequence[Array]) -> list[Array]:
    named, updates = dict(zip(signature.sizes, sizes)), dict(signature.updates)

    def blank(shape: Sequence[int], dtype: np.dtype) -> Array:
        # A kernel that skips an element must not find the right value left there by the one before.
        raw = aligned_bytes(dtype.itemsize * int(np.prod(shape)))
        raw[:] = dtype.kind != "b" and 0xFF
        return raw.view(dtype).reshape(shape)

    return [
        inputs[updates[k]] if k in updates else blank([dims.evaluate(dim, named) for dim in node.shape], node.dtype)
        for k, node in enumerate(signature.outputs)
    ]
